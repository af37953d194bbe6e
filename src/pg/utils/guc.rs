//! Reads, sets and defines configuration parameters.

use std::ffi::CStr;

use pgrx::pg_sys;

use super::encoding;
use crate::pg::version;
use crate::pg::xact::Transaction;

/// A query for the non-default settings of a new session, except those that may contain a secret.
/// It is safe under any search path.
pub const CHANGED_SETTINGS_QUERY: &str = "SELECT pg_catalog.jsonb_object_agg(name, pg_catalog.current_setting(name))
    FROM pg_catalog.pg_settings
    WHERE source OPERATOR(pg_catalog.!~) '^(default|override|session)$'
      AND name OPERATOR(pg_catalog.!~) 'command|conninfo|passphrase|[.]|^(application_name|client_encoding)$'
      AND (source OPERATOR(pg_catalog.<>) 'client' OR (setting OPERATOR(pg_catalog.=) boot_val) IS NOT TRUE)";

/// A setting's value in its base unit, such as kB.
pub fn get_setting(name: &CStr) -> String {
    // SAFETY: an unknown name raises an error; otherwise the result is a C string.
    encoding::from_server_lossy(unsafe { CStr::from_ptr(pg_sys::GetConfigOption(name.as_ptr(), false, false)) })
}

pub fn get_integer_setting(name: &CStr) -> usize {
    get_setting(name).parse().unwrap_or(0)
}

/// maintenance_work_mem in bytes: the memory limit of a diagnostic function.
pub fn get_maintenance_memory() -> usize {
    // SAFETY: a read of backend-local state.
    (unsafe { pg_sys::maintenance_work_mem } as usize) << 10
}

static mut PUBLISH_PGBENCH_TABLES: bool = false;

pub(in crate::pg) fn define_publication_setting() {
    // SAFETY: the strings and the variable are static.
    unsafe {
        pg_sys::DefineCustomBoolVariable(
            c"pg_bench_lab.publish_pgbench_tables".as_ptr(),
            c"Allows bench_init to load tables that are part of a publication.".as_ptr(),
            c"Every subscriber must have the same tables.".as_ptr(),
            &raw mut PUBLISH_PGBENCH_TABLES,
            false,
            pg_sys::GucContext::PGC_USERSET,
            0,
            None,
            None,
            None,
        );
    }
}

pub fn is_pgbench_publication_enabled() -> bool {
    // SAFETY: only this backend's main thread reads or writes the variable.
    unsafe { PUBLISH_PGBENCH_TABLES }
}

/// In milliseconds. 0 if disabled, and before 17.
pub fn get_transaction_timeout() -> usize {
    if version::HAS_TRANSACTION_TIMEOUT { get_integer_setting(c"transaction_timeout") } else { 0 }
}

/// Whether an unprivileged user could set `name` to `value`. The setting is not changed.
pub fn is_valid_setting(name: &CStr, value: &CStr) -> bool {
    let (context, source) = (pg_sys::GucContext::PGC_USERSET, pg_sys::GucSource::PGC_S_TEST);
    let (action, level) = (pg_sys::GucAction::GUC_ACTION_SET, pg_sys::DEBUG5 as i32);
    // SAFETY: the arguments are C strings. With elevel DEBUG5, an invalid value returns 0 and raises no error.
    unsafe {
        pg_sys::set_config_option(name.as_ptr(), value.as_ptr(), context, source, action, false, level, false) != 0
    }
}

/// Sets a session default as a connection's startup options do, with the current role's privileges.
pub fn set_session_default(_: &Transaction, name: &str, value: &str) {
    // SAFETY: the arguments are C strings, and the server checks the privileges for `context`.
    unsafe {
        let context = if pg_sys::superuser() { pg_sys::GucContext::PGC_SUSET } else { pg_sys::GucContext::PGC_USERSET };
        pg_sys::SetConfigOption(
            encoding::to_server(name),
            encoding::to_server(value),
            context,
            pg_sys::GucSource::PGC_S_CLIENT,
        );
    }
}

/// Equivalent to SET LOCAL.
pub(in crate::pg) fn set_local_setting(name: &CStr, value: &CStr) {
    let (context, source) = (pg_sys::GucContext::PGC_USERSET, pg_sys::GucSource::PGC_S_SESSION);
    let action = pg_sys::GucAction::GUC_ACTION_LOCAL;
    // SAFETY: the arguments are C strings.
    unsafe { pg_sys::set_config_option(name.as_ptr(), value.as_ptr(), context, source, action, true, 0, false) };
}

/// Runs `operation` with `name` set to `value`, even if it is superuser-only. After an error, the abort restores it.
pub fn with_setting<T>(name: &CStr, value: &str, operation: impl FnOnce() -> T) -> T {
    run_in_nest_level(name, value, true, operation)
}

/// Like `with_setting`, and also undoes every SET that `operation` executes.
pub(in crate::pg) fn with_rolled_back_settings<T>(name: &CStr, value: &str, operation: impl FnOnce() -> T) -> T {
    run_in_nest_level(name, value, false, operation)
}

fn run_in_nest_level<T>(name: &CStr, value: &str, keeps_changes: bool, operation: impl FnOnce() -> T) -> T {
    // SAFETY: the steps that a function's SET clause takes.
    unsafe {
        let level = pg_sys::NewGUCNestLevel();
        let (context, source) = (pg_sys::GucContext::PGC_SUSET, pg_sys::GucSource::PGC_S_SESSION);
        let action = pg_sys::GucAction::GUC_ACTION_SAVE;
        pg_sys::set_config_option(name.as_ptr(), encoding::to_server(value), context, source, action, true, 0, false);
        let result = operation();
        pg_sys::AtEOXact_GUC(keeps_changes, level);
        result
    }
}
