//! Server functions without pgrx's guard. The guards together would add 10% to the time of a short statement.

use std::ffi::{c_char, c_int, c_long};
use std::ptr::null_mut;

use pgrx::pg_sys::{
    self, BackendState, CachedPlan, CommandTag, DestReceiver, List, ParamListInfo, PlannedStmt, Portal,
    QueryCompletion, QueryDesc, QueryEnvironment, ScanDirection, Snapshot,
};

/// Declares each function again, and has the compiler check it against pgrx's binding.
macro_rules! unguarded {
    ($($(#[$version:meta])? $visibility:vis fn $name:ident($($kind:ty),*) $(-> $result:ty)?;)*) => {$(
        $(#[$version])?
        unsafe extern "C-unwind" {
            $visibility fn $name($(_: $kind),*) $(-> $result)?;
        }
        $(#[$version])?
        const _: unsafe fn($($kind),*) $(-> $result)? = pg_sys::$name;
    )*};
}

// These never raise an error.
unguarded! {
    pub fn IsTransactionBlock() -> bool;
    pub fn SetCurrentStatementStartTimestamp();
    pub fn pgstat_report_activity(BackendState::Type, *const c_char);
    pub fn PopActiveSnapshot();
    pub fn PortalDefineQuery(Portal, *const c_char, *const c_char, CommandTag::Type, *mut List, *mut CachedPlan);
}

// These can raise an error, so they are private and called only under a guard.
unguarded! {
    fn GetTransactionSnapshot() -> Snapshot;
    fn PushActiveSnapshot(Snapshot);
    fn GetActiveSnapshot() -> Snapshot;
    fn CreateQueryDesc(
        *mut PlannedStmt, *const c_char, Snapshot, Snapshot, *mut DestReceiver, ParamListInfo, *mut QueryEnvironment, c_int
    ) -> *mut QueryDesc;
    fn ExecutorStart(*mut QueryDesc, c_int);
    #[cfg(feature = "since18")]
    fn ExecutorRun(*mut QueryDesc, ScanDirection::Type, u64);
    #[cfg(not(feature = "since18"))]
    fn ExecutorRun(*mut QueryDesc, ScanDirection::Type, u64, bool);
    fn ExecutorFinish(*mut QueryDesc);
    fn ExecutorEnd(*mut QueryDesc);
    fn FreeQueryDesc(*mut QueryDesc);
    fn PortalStart(Portal, ParamListInfo, c_int, Snapshot);
    #[cfg(feature = "since18")]
    fn PortalRun(Portal, c_long, bool, *mut DestReceiver, *mut DestReceiver, *mut QueryCompletion) -> bool;
    #[cfg(not(feature = "since18"))]
    fn PortalRun(Portal, c_long, bool, bool, *mut DestReceiver, *mut DestReceiver, *mut QueryCompletion) -> bool;
    fn PortalDrop(Portal, bool);
}

/// Runs one plan to completion, under a new snapshot and a single guard.
///
/// # Safety
/// `plan` is not a utility command and was planned from `sql`, and `parameters` match it.
pub unsafe fn run_plan(
    plan: *mut PlannedStmt,
    sql: *const c_char,
    parameters: ParamListInfo,
    receiver: *mut DestReceiver,
) {
    // SAFETY: the closure cannot panic, and has no destructors that a longjmp would skip.
    unsafe {
        pg_sys::ffi::pg_guard_ffi_boundary(|| {
            PushActiveSnapshot(GetTransactionSnapshot());
            let query =
                CreateQueryDesc(plan, sql, GetActiveSnapshot(), null_mut(), receiver, parameters, null_mut(), 0);
            ExecutorStart(query, 0);
            #[cfg(feature = "since18")]
            ExecutorRun(query, ScanDirection::ForwardScanDirection, 0);
            #[cfg(not(feature = "since18"))]
            ExecutorRun(query, ScanDirection::ForwardScanDirection, 0, true);
            ExecutorFinish(query);
            ExecutorEnd(query);
            FreeQueryDesc(query);
            PopActiveSnapshot();
        });
    }
}

/// Starts, runs and drops a portal under one guard.
///
/// # Safety
/// The portal's query is defined, and `parameters` match it.
pub unsafe fn run_portal(portal: Portal, parameters: ParamListInfo, receiver: *mut DestReceiver) {
    let completion = &mut QueryCompletion::default();
    // SAFETY: as in `run_plan`.
    unsafe {
        pg_sys::ffi::pg_guard_ffi_boundary(|| {
            PortalStart(portal, parameters, 0, null_mut());
            #[cfg(feature = "since18")]
            PortalRun(portal, c_long::MAX, true, receiver, receiver, completion);
            #[cfg(not(feature = "since18"))]
            PortalRun(portal, c_long::MAX, true, true, receiver, receiver, completion);
            PortalDrop(portal, false);
        });
    }
}
