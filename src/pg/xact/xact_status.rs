//! Transaction status from the procarray and the commit log. Sets no hint bits.

use common::error::Result;
use common::ids::{MultiXactId, Xid};
use page::corruption_error;
use page::visibility::{VisibilityChecker, XidStatus, XidStatusProvider};
use pgrx::pg_sys;

use crate::pg::compat;
use crate::pg::xact::MvccSnapshot;

pub use crate::pg::compat::{get_next_oid, is_horizon_participant};

const CACHE_SLOTS: usize = 256;

/// Use only while the page is locked: afterwards VACUUM may freeze the tuple and truncate the commit log.
pub struct XidStatusCache<'tx> {
    _snapshot: &'tx MvccSnapshot,
    cache: [(Xid, XidStatus); CACHE_SLOTS],
    /// Every transaction that committed with an earlier XID is visible to the active snapshot.
    snapshot_xmin: Xid,
}

pub fn create_visibility_checker(
    snapshot: &MvccSnapshot,
    horizon: impl Into<Xid>,
) -> VisibilityChecker<XidStatusCache<'_>> {
    // SAFETY: the token proves an active snapshot.
    let snapshot_xmin = Xid(unsafe { (*pg_sys::GetActiveSnapshot()).xmin.into_inner() });
    // XID 0 marks a killed speculative insertion, so the initial cache entries are correct for it.
    VisibilityChecker {
        transactions: XidStatusCache {
            _snapshot: snapshot,
            cache: [(Xid::INVALID, XidStatus::Aborted); CACHE_SLOTS],
            snapshot_xmin,
        },
        xmin_horizon: horizon.into(),
    }
}

impl XidStatusCache<'_> {
    #[inline(never)]
    fn look_up_status(xid: Xid) -> Result<XidStatus> {
        let transaction_id = pg_sys::TransactionId::from(xid.0);
        // SAFETY: the cache borrows a transaction token. The commit log is checked last, as a commit updates it before the procarray.
        unsafe {
            Ok(if pg_sys::TransactionIdIsCurrentTransactionId(transaction_id) {
                XidStatus::Current
            } else if pg_sys::TransactionIdIsInProgress(transaction_id) {
                if !xid.precedes(get_next_xid()) {
                    return Err(corruption_error(&format!(
                        "tuple has transaction ID {xid}, which equals or exceeds the next transaction ID {}",
                        get_next_xid()
                    )));
                }
                XidStatus::InProgress
            } else if xid.precedes(compat::get_oldest_clog_xid()) && xid.is_normal() {
                return Err(corruption_error(&format!(
                    "tuple has transaction ID {xid}, which precedes the oldest valid transaction ID {}",
                    compat::get_oldest_clog_xid()
                )));
            } else if pg_sys::TransactionIdDidCommit(transaction_id) {
                XidStatus::Committed
            } else {
                XidStatus::Aborted
            })
        }
    }
}

impl XidStatusProvider for XidStatusCache<'_> {
    #[inline]
    fn get_xid_status(&mut self, xid: Xid) -> Result<XidStatus> {
        let slot = &mut self.cache[xid.0 as usize % CACHE_SLOTS];
        if slot.0 != xid {
            *slot = (xid, Self::look_up_status(xid)?);
        }
        Ok(slot.1)
    }

    #[inline]
    fn is_after_snapshot(&mut self, xid: Xid) -> bool {
        // SAFETY: as in `create_visibility_checker`. XIDs below 3 (FirstNormalTransactionId) are permanent.
        xid.is_normal()
            && !xid.precedes(self.snapshot_xmin)
            && unsafe { pg_sys::XidInMVCCSnapshot(xid.0.into(), pg_sys::GetActiveSnapshot()) }
    }

    #[inline(never)]
    fn get_update_xid(&mut self, multixact: MultiXactId) -> Xid {
        let mut members = std::ptr::null_mut();
        // SAFETY: with a positive count, the server returns a palloc'd array of that many members.
        unsafe {
            let member_count = pg_sys::GetMultiXactIdMembers(multixact.0.into(), &mut members, false, false);
            if member_count <= 0 {
                return Xid::INVALID;
            }
            let updater = (std::slice::from_raw_parts(members, member_count as usize).iter())
                .find(|member| member.status > pg_sys::MultiXactStatus::MultiXactStatusForUpdate)
                .map_or(Xid::INVALID, |member| Xid(member.xid.into_inner()));
            pg_sys::pfree(members.cast());
            updater
        }
    }
}

pub fn get_next_xid() -> Xid {
    // SAFETY: callable in any backend.
    Xid(unsafe { pg_sys::ReadNextFullTransactionId().value as u32 })
}

/// This backend's TransactionXmin, if it is released at the end of the statement: below REPEATABLE READ, with no XID.
pub fn get_statement_only_xmin() -> Option<Xid> {
    // SAFETY: reads of backend-local state.
    unsafe {
        let is_statement_scoped = pg_sys::XactIsoLevel < pg_sys::XACT_REPEATABLE_READ as i32
            && pg_sys::GetTopTransactionIdIfAny().into_inner() == 0;
        is_statement_scoped.then(|| Xid(pg_sys::TransactionXmin.into_inner()))
    }
}

pub fn get_statement_start() -> i64 {
    // SAFETY: a read of backend-local state.
    unsafe { pg_sys::GetCurrentStatementStartTimestamp() }
}
