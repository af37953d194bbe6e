//! Determines a tuple's status from its hint bits or, without them, from transaction status. Sets no hint bits.

use common::error::Result;
use common::ids::{MultiXactId, Xid};

use crate::heap::{HeapTuple, XMAX_IS_MULTI};

const XMAX_KEY_SHARE_LOCK: u16 = 0x0010;
const XMAX_EXCLUSIVE_LOCK: u16 = 0x0040;
const XMAX_LOCK_ONLY: u16 = 0x0080;
const XMIN_COMMITTED: u16 = 0x0100;
const XMIN_INVALID: u16 = 0x0200;
const XMAX_COMMITTED: u16 = 0x0400;
const XMAX_INVALID: u16 = 0x0800;
const MOVED_OFF: u16 = 0x4000;
const MOVED_IN: u16 = 0x8000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum XidStatus {
    Committed,
    Aborted,
    InProgress,
    /// The current transaction, or a subtransaction of it that has not been rolled back.
    Current,
}

pub trait XidStatusProvider {
    fn get_xid_status(&mut self, xid: Xid) -> Result<XidStatus>;
    /// The member of `multixact` that updates or deletes the tuple, or `Xid::INVALID`: `MultiXactIdGetUpdateXid` (heapam.c).
    fn get_update_xid(&mut self, multixact: MultiXactId) -> Xid;
    /// Whether the committed `xid` committed after the statement's MVCC snapshot: `XidInMVCCSnapshot` (snapmgr.c).
    fn is_after_snapshot(&mut self, xid: Xid) -> bool;
}

/// `HTSV_Result` (heapam.h), with separate values for aborted tuples and the current transaction's deletes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TupleStatus {
    Live,
    InsertInProgress,
    DeleteInProgress,
    /// Deleted by the scanning transaction, so invisible to it and visible to others.
    DeletedByCurrentXact,
    /// Dead but not yet removable: the deleting transaction does not precede the xmin horizon.
    RecentlyDead,
    Dead,
    /// Its insert or update was rolled back.
    Aborted,
}

impl TupleStatus {
    pub const COUNT: usize = Self::Aborted as usize + 1;

    /// For a status from `VisibilityChecker::get_status_in_snapshot`: whether a query would return the tuple.
    #[inline]
    pub fn is_visible(self) -> bool {
        matches!(self, Self::Live | Self::DeleteInProgress)
    }
}

/// The visibility rules of heapam_visibility.c, without hint bit writes.
pub struct VisibilityChecker<T> {
    pub transactions: T,
    /// A tuple is removable if its deleter committed and precedes this transaction ID.
    pub xmin_horizon: Xid,
}

impl<T: XidStatusProvider> VisibilityChecker<T> {
    /// Mirrors `HeapTupleSatisfiesVacuum` (heapam_visibility.c).
    #[inline(always)]
    pub fn get_status(&mut self, tuple: HeapTuple<'_>) -> Result<TupleStatus> {
        let infomask = tuple.infomask();
        if infomask & (XMIN_COMMITTED | XMAX_INVALID) == XMIN_COMMITTED | XMAX_INVALID {
            return Ok(TupleStatus::Live);
        }
        let xmin_status = self.get_xmin_status(tuple, infomask)?;
        Ok(match xmin_status {
            XidStatus::Aborted => TupleStatus::Aborted,
            XidStatus::InProgress => TupleStatus::InsertInProgress,
            XidStatus::Committed | XidStatus::Current => match self.get_xmax_status(tuple, infomask)? {
                (XidStatus::Current, _) => TupleStatus::DeletedByCurrentXact,
                _ if xmin_status == XidStatus::Current => TupleStatus::InsertInProgress,
                (XidStatus::Aborted, _) => TupleStatus::Live,
                (XidStatus::InProgress, _) => TupleStatus::DeleteInProgress,
                (XidStatus::Committed, xid) if xid.precedes(self.xmin_horizon) => TupleStatus::Dead,
                (XidStatus::Committed, _) => TupleStatus::RecentlyDead,
            },
        })
    }

    /// Like `get_status`, but a transaction that committed after the statement's MVCC snapshot is in progress.
    /// Follows `HeapTupleSatisfiesMVCC` (heapam_visibility.c), without its command ID tests.
    #[inline]
    pub fn get_status_in_snapshot(&mut self, tuple: HeapTuple<'_>) -> Result<TupleStatus> {
        let infomask = tuple.infomask();
        let is_frozen = infomask & (XMIN_COMMITTED | XMIN_INVALID) == XMIN_COMMITTED | XMIN_INVALID;
        Ok(match self.get_status(tuple)? {
            TupleStatus::InsertInProgress if self.get_xmin_status(tuple, infomask)? == XidStatus::Current => {
                TupleStatus::Live
            }
            TupleStatus::Live | TupleStatus::DeleteInProgress | TupleStatus::RecentlyDead
                if !is_frozen && self.transactions.is_after_snapshot(tuple.xmin()) =>
            {
                TupleStatus::InsertInProgress
            }
            TupleStatus::RecentlyDead => {
                let (_, deleter_xid) = self.get_xmax_status(tuple, infomask)?;
                if self.transactions.is_after_snapshot(deleter_xid) {
                    TupleStatus::DeleteInProgress
                } else {
                    TupleStatus::RecentlyDead
                }
            }
            status => status,
        })
    }

    /// Returns whether the current transaction (inserted, deleted) `tuple` with an XID at or after `first_xid`.
    pub fn get_current_xact_changes(&mut self, tuple: HeapTuple<'_>, first_xid: Xid) -> Result<(bool, bool)> {
        let is_current_since_first_xid =
            |(xid_status, xid): (XidStatus, Xid)| xid_status == XidStatus::Current && !xid.precedes(first_xid);
        let infomask = tuple.infomask();
        let xmin_status = self.get_xmin_status(tuple, infomask)?;
        Ok((
            is_current_since_first_xid((xmin_status, tuple.xmin())),
            xmin_status != XidStatus::Aborted && is_current_since_first_xid(self.get_xmax_status(tuple, infomask)?),
        ))
    }

    #[inline]
    fn get_xmin_status(&mut self, tuple: HeapTuple<'_>, infomask: u16) -> Result<XidStatus> {
        // A frozen tuple has both XMIN_COMMITTED and XMIN_INVALID, so the order of these tests matters.
        if infomask & XMIN_COMMITTED != 0 {
            Ok(XidStatus::Committed)
        } else if infomask & XMIN_INVALID != 0 {
            Ok(XidStatus::Aborted)
        } else if infomask & (MOVED_OFF | MOVED_IN) != 0 {
            // Only servers before 9.0 set these flags, so xvac cannot be in progress.
            let was_moved = self.transactions.get_xid_status(tuple.xvac())? == XidStatus::Committed;
            Ok(if was_moved == (infomask & MOVED_IN != 0) { XidStatus::Committed } else { XidStatus::Aborted })
        } else {
            self.transactions.get_xid_status(tuple.xmin())
        }
    }

    /// Returns the deleter's status and XID. An invalid or lock-only xmax is reported as aborted.
    #[inline]
    fn get_xmax_status(&mut self, tuple: HeapTuple<'_>, infomask: u16) -> Result<(XidStatus, Xid)> {
        // HEAP_XMAX_IS_LOCKED_ONLY (htup_details.h)
        let is_lock_from_before_9_3 =
            infomask & (XMAX_IS_MULTI | XMAX_KEY_SHARE_LOCK | XMAX_EXCLUSIVE_LOCK) == XMAX_EXCLUSIVE_LOCK;
        if infomask & (XMAX_INVALID | XMAX_LOCK_ONLY) != 0 || is_lock_from_before_9_3 {
            return Ok((XidStatus::Aborted, Xid::INVALID));
        }
        if infomask & (XMAX_COMMITTED | XMAX_IS_MULTI) == XMAX_COMMITTED {
            return Ok((XidStatus::Committed, tuple.xmax()));
        }
        let xid = if infomask & XMAX_IS_MULTI != 0 {
            self.transactions.get_update_xid(MultiXactId(tuple.xmax().0))
        } else {
            tuple.xmax()
        };
        Ok((self.transactions.get_xid_status(xid)?, xid))
    }
}
