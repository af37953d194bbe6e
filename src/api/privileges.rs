//! The functions behind privilege checks in SQL.

use common::error::{Error, Result};
use common::sqlstate::SqlState;

use crate::pg::catalog::acl::{self, check_execute_privilege};
use crate::pg::fmgr::call::{FunctionCall, FunctionResult, export_functions};

export_functions!(get_calling_role);
export_functions!(get_dumping_role);
// These symbols cannot be renamed: pg_upgrade and the planner look them up for every installed version of the SQL objects.
export_functions!(
    explain_scan_rights = explain_scan_privileges,
    explain_bench_rights = explain_bench_privileges,
    explain_monitor_rights = explain_monitor_privileges,
);

/// REFRESH and ANALYZE evaluate a table owner's expressions in another role's session, whose privileges must not count.
fn get_dumping_role(call: &FunctionCall) -> Result<FunctionResult> {
    if acl::in_security_restricted_operation() {
        let message = "cannot read pg_bench_lab tables within a security-restricted operation";
        return Err(Error::new(SqlState::INSUFFICIENT_PRIVILEGE, message));
    }
    call.return_value(acl::get_outer_user())
}

/// Like `get_dumping_role`, for a function that can do without a role.
fn get_calling_role(call: &FunctionCall) -> Result<FunctionResult> {
    call.return_value((!acl::in_security_restricted_operation()).then(acl::get_outer_user))
}

fn explain_scan_privileges(call: &FunctionCall) -> Result<FunctionResult> {
    check_execute_privilege(
        call,
        "Diagnostic functions require privileges of the pg_stat_scan_tables or pg_monitor role.",
    )
}

fn explain_bench_privileges(call: &FunctionCall) -> Result<FunctionResult> {
    check_execute_privilege(call, "A superuser can grant the privilege with SELECT bench_grant('role').")
}

fn explain_monitor_privileges(call: &FunctionCall) -> Result<FunctionResult> {
    check_execute_privilege(call, "A superuser can grant the privilege with SELECT bench_grant('role', 'monitor').")
}
