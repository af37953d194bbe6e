//! Executes a client's planned statement, directly or through a portal.

use std::ffi::c_char;
use std::ptr::{null, null_mut};

use pgrx::pg_sys::{self, CmdType};

use super::unguarded;
use crate::pg::compat;
use crate::pg::utils::list::list_as_slice;

pub(in crate::pg) struct PlannedQuery {
    pub sql: *const c_char,
    pub command_tag: pg_sys::CommandTag::Type,
    pub plans: *mut pg_sys::List,
    /// Null, or a reference that this value releases.
    pub cached_plan: *mut pg_sys::CachedPlan,
    pub parameters: pg_sys::ParamListInfo,
}

impl PlannedQuery {
    /// # Safety
    /// A transaction command is started, and all fields belong to the same statement.
    #[inline]
    pub unsafe fn execute(mut self, receiver: *mut pg_sys::DestReceiver) {
        // SAFETY: guaranteed by the caller. The portal takes ownership of `cached_plan`, since a CALL may commit.
        unsafe {
            match list_as_slice::<pg_sys::PlannedStmt>(self.plans) {
                &[plan] if !needs_portal(&*plan) => unguarded::run_plan(plan, self.sql, self.parameters, receiver),
                _ => {
                    let portal = pg_sys::CreatePortal(c"".as_ptr(), true, true);
                    (*portal).visible = false;
                    let cached_plan = std::mem::replace(&mut self.cached_plan, null_mut());
                    unguarded::PortalDefineQuery(portal, null(), self.sql, self.command_tag, self.plans, cached_plan);
                    unguarded::run_portal(portal, self.parameters, receiver);
                }
            }
        }
    }
}

impl Drop for PlannedQuery {
    #[inline]
    fn drop(&mut self) {
        // Also during unwinding: no resource owner tracks this reference, so the abort does not release it.
        if !self.cached_plan.is_null() {
            // SAFETY: this value owns the reference. After an error, nothing reads the plan again.
            unsafe { compat::release_cached_plan(self.cached_plan) }
        }
    }
}

/// For these plans a portal dispatches the command or buffers its rows. For any other it only calls the executor.
fn needs_portal(plan: &pg_sys::PlannedStmt) -> bool {
    plan.commandType == CmdType::CMD_UTILITY || plan.hasReturning || plan.hasModifyingCTE || !plan.canSetTag
}
