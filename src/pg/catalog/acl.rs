//! The current role and its privileges.

use std::ffi::CStr;

use common::error::{Error, Result};
use common::ids::Oid;
use common::sqlstate::SqlState;
use pgrx::pg_sys::{self, Datum};

use crate::pg::compat;
use crate::pg::executor::spi;
use crate::pg::fmgr::call::{FunctionCall, FunctionResult};
use crate::pg::utils::encoding;
use crate::pg::xact::Transaction;

const BOOTSTRAP_SUPERUSER: Oid = Oid(10);

pub fn get_current_user() -> Oid {
    // SAFETY: a read of backend-local state.
    unsafe { Oid(pg_sys::GetUserId().to_u32()) }
}

pub fn is_superuser(_: &Transaction) -> bool {
    // SAFETY: the token proves a transaction.
    unsafe { pg_sys::superuser() }
}

/// True inside SECURITY DEFINER code, and inside maintenance that runs as a table's owner.
pub fn in_security_restricted_context() -> bool {
    // SAFETY: reads of backend-local state.
    unsafe { pg_sys::InLocalUserIdChange() || pg_sys::InSecurityRestrictedOperation() }
}

/// Whether row-level security may hide some of the table's rows from the current role.
pub fn is_row_security_active(_: &Transaction, table: Oid) -> bool {
    // SAFETY: the function takes an OID.
    unsafe { call_privilege_function(pg_sys::row_security_active, [table.0.into()]) }
}

/// Whether the current role has SELECT privilege on column `column_index`, or on the whole table if that is `None`.
pub fn has_select_privilege(_: &Transaction, table: Oid, column_index: Option<usize>) -> bool {
    // SAFETY: each function gets the types that its name states, and a privilege as text.
    unsafe {
        let [usage, select] =
            [c"USAGE", c"SELECT"].map(|privilege| Datum::from(pg_sys::cstring_to_text(privilege.as_ptr())));
        call_privilege_function(
            pg_sys::has_schema_privilege_id,
            [pg_sys::get_rel_namespace(table.0.into()).into(), usage],
        ) && match column_index {
            Some(index) => call_privilege_function(
                pg_sys::has_column_privilege_id_attnum,
                [table.0.into(), (index + 1).into(), select],
            ),
            None => call_privilege_function(pg_sys::has_table_privilege_id, [table.0.into(), select]),
        }
    }
}

/// The SQL-callable privilege functions return NULL for a dropped object, where the aclcheck functions raise an error.
///
/// # Safety
/// `function` takes these arguments, and returns a boolean.
unsafe fn call_privilege_function<const N: usize>(
    function: unsafe fn(pg_sys::FunctionCallInfo) -> Datum,
    arguments: [Datum; N],
) -> bool {
    // SAFETY: guaranteed by the caller.
    unsafe { pgrx::direct_function_call(function, &arguments.map(Some)) }.unwrap_or(false)
}

/// Runs `operation` as the extension's owner, the only role that may write its tables. An abort also restores the user.
pub fn run_as_extension_owner<T>(transaction: &Transaction, operation: impl FnOnce() -> Result<T>) -> Result<T> {
    run_restricted(transaction, get_extension_owner(transaction)?, operation)
}

/// For fixed queries on the server's statistics views, which also run in databases without the extension.
pub fn run_as_superuser<T>(transaction: &Transaction, operation: impl FnOnce() -> Result<T>) -> Result<T> {
    run_restricted(transaction, BOOTSTRAP_SUPERUSER, operation)
}

pub fn get_extension_owner(transaction: &Transaction) -> Result<Oid> {
    spi::query_value(transaction, "SELECT extowner FROM pg_extension WHERE extname = 'pg_bench_lab'", &[])?
        .ok_or_else(|| Error::new(SqlState::UNDEFINED_OBJECT, "extension \"pg_bench_lab\" has been dropped"))
}

/// Runs `operation` as `role`, in a security-restricted operation.
pub(in crate::pg) fn run_restricted<T>(_: &Transaction, role: Oid, operation: impl FnOnce() -> T) -> T {
    run_as_role(role, pg_sys::SECURITY_LOCAL_USERID_CHANGE | pg_sys::SECURITY_RESTRICTED_OPERATION, operation)
}

/// For a worker between transactions. `operation` must return server errors as values, and run no user's code.
pub fn run_transactions_as<T>(role: Oid, operation: impl FnOnce() -> T) -> T {
    run_as_role(role, 0, operation)
}

fn run_as_role<T>(role: Oid, security_flags: u32, operation: impl FnOnce() -> T) -> T {
    let (mut saved_user, mut saved_flags) = (pg_sys::Oid::INVALID, 0);
    // SAFETY: the steps of a SECURITY DEFINER call.
    unsafe {
        pg_sys::GetUserIdAndSecContext(&mut saved_user, &mut saved_flags);
        pg_sys::SetUserIdAndSecContext(role.0.into(), saved_flags | security_flags as i32);
        let result = operation();
        pg_sys::SetUserIdAndSecContext(saved_user, saved_flags);
        result
    }
}

pub fn in_security_restricted_operation() -> bool {
    // SAFETY: a read of backend-local state.
    unsafe { pg_sys::InSecurityRestrictedOperation() }
}

/// The role of the session, outside any SECURITY DEFINER function.
pub fn get_outer_user() -> Oid {
    // SAFETY: a read of backend-local state.
    unsafe { Oid(pg_sys::GetOuterUserId().to_u32()) }
}

/// A planner support function. The executor's permission error has no hint, so this raises it earlier with `hint`.
pub fn check_execute_privilege(call: &FunctionCall, hint: &str) -> Result<FunctionResult> {
    // SAFETY: the one argument of a support function is a request node, whose tag identifies its type.
    unsafe {
        let request = call.raw_arguments()[0].value.cast_mut_ptr::<pg_sys::SupportRequestSimplify>();
        if (*request).type_ == pg_sys::NodeTag::T_SupportRequestSimplify {
            let function = (*(*request).fcall).funcid;
            if !compat::has_execute_privilege(function) {
                let name = encoding::from_server_lossy(CStr::from_ptr(pg_sys::get_func_name(function)));
                let message = format!("permission denied for function {name}");
                return Err(Error::new(SqlState::INSUFFICIENT_PRIVILEGE, message).hint(hint));
            }
        }
    }
    Ok(FunctionResult(Some(Datum::null())))
}
