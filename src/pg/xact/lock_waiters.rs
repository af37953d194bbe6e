//! Detects lock requests that wait for a relation that a scan has open. Every later query on that relation queues
//! behind such a request, so the scan must release its lock.

use std::cell::{Cell, RefCell};
use std::time::Duration;

use common::error::{Error, Result};
use common::ids::Oid;
use common::sqlstate::SqlState;
use pgrx::pg_sys;

use crate::pg::catalog::syscache;
use crate::pg::compat;
use crate::pg::ipc::interrupt;
use crate::pg::os::clock;
use crate::pg::xact::Transaction;

pub const CHECK_INTERVAL: Duration = Duration::from_millis(20);
const MAX_SCAN_ATTEMPTS: usize = 10;
const RETRY_DELAY: Duration = Duration::from_millis(100);

thread_local! {
    /// A `None` entry matches every relation.
    static MONITORED_RELATIONS: RefCell<Vec<Option<Oid>>> = const { RefCell::new(Vec::new()) };
    static NEXT_CHECK_AT: Cell<Duration> = const { Cell::new(Duration::ZERO) };
}

/// While this guard lives, `check_lock_waiters` fails if a lock request is waiting for the relation.
pub struct LockWaiterGuard(Option<Oid>);

impl LockWaiterGuard {
    fn register(relation: Option<Oid>) -> Self {
        MONITORED_RELATIONS.with_borrow_mut(|monitored| monitored.push(relation));
        Self(relation)
    }

    /// For locks that a user's statement has taken.
    pub fn for_all_relations() -> Self {
        Self::register(None)
    }

    /// Call it before locking. `None` if closing the relation would unblock no waiter: the transaction already holds
    /// a lock on it, or this is a parallel worker, whose leader does the check.
    pub(in crate::pg) fn for_new_lock(relation: Oid) -> Option<Self> {
        // SAFETY: a read of backend-local state.
        let is_worker = unsafe { pg_sys::ParallelWorkerNumber } >= 0;
        (!is_worker && !compat::holds_relation_lock(relation.0.into())).then(|| Self::register(Some(relation)))
    }
}

impl Drop for LockWaiterGuard {
    fn drop(&mut self) {
        MONITORED_RELATIONS.with_borrow_mut(|monitored| {
            if let Some(index) = monitored.iter().rposition(|&relation| relation == self.0) {
                monitored.remove(index);
            }
        });
    }
}

pub fn lock_conflict_error(transaction: &Transaction, relation: Oid) -> Error {
    let name = syscache::get_qualified_name(transaction, relation);
    Error::new(
        SqlState::LOCK_NOT_AVAILABLE,
        format!("scan canceled because another session is waiting for a lock on {name}"),
    )
    .hint("Retry after that session's transaction has ended.")
}

/// Cheap enough to call for each page. No buffer lock may be held.
#[inline]
pub fn check_lock_waiters(transaction: &Transaction) -> Result<()> {
    let now = clock::get_coarse_time();
    if now < NEXT_CHECK_AT.get() {
        return Ok(());
    }
    let is_monitored =
        |oid| MONITORED_RELATIONS.with_borrow(|monitored| monitored.contains(&Some(oid)) || monitored.contains(&None));
    // After a conflict NEXT_CHECK_AT is not advanced, so that scans of the table's other relations fail immediately.
    if let Some(relation) = find_contended_relation(is_monitored) {
        return Err(lock_conflict_error(transaction, relation));
    }
    NEXT_CHECK_AT.set(now + CHECK_INTERVAL);
    Ok(())
}

/// Retries `scan` after it has released its locks for a waiter. `scan` must keep no state between attempts.
pub fn retry_after_lock_conflict<T>(mut scan: impl FnMut() -> Result<T>) -> Result<T> {
    for _ in 1..MAX_SCAN_ATTEMPTS {
        match scan() {
            Err(error) if error.state == SqlState::LOCK_NOT_AVAILABLE => interrupt::wait_latch(RETRY_DELAY),
            result => return result,
        }
    }
    scan()
}

/// LockHasWaiters dereferences a null pointer for a fast-path lock. A conflicting request first moves such a lock to
/// the shared lock table, so that is read instead.
#[cold]
fn find_contended_relation(is_monitored: impl Fn(Oid) -> bool) -> Option<Oid> {
    let mut contended_relation = None;
    for_each_relation_lock(|relation, proclock| {
        // SAFETY: the visitor runs under the partition lock.
        if unsafe { blocks_waiter(proclock) } && is_monitored(relation) {
            contended_relation = Some(relation);
        }
    });
    contended_relation
}

/// Visits this process's relation locks in the shared lock table. `visit` runs under a partition lock of the lock
/// manager, and must not raise an error.
pub(super) fn for_each_relation_lock(mut visit: impl FnMut(Oid, &pg_sys::PROCLOCK)) {
    for partition in 0..pg_sys::NUM_LOCK_PARTITIONS as usize {
        // SAFETY: the partition's lock protects its list, whose nodes are the procLink fields of PROCLOCKs, and their
        // LOCKs. Nothing raises an error while it is held.
        unsafe {
            let lock_index = pg_sys::LOCK_MANAGER_LWLOCK_OFFSET as usize + partition;
            let partition_lock = &raw mut (*pg_sys::MainLWLockArray.add(lock_index)).lock;
            pg_sys::LWLockAcquire(partition_lock, pg_sys::LWLockMode::LW_SHARED);
            let head = (&raw mut (*pg_sys::MyProc).myProcLocks[partition]).cast::<compat::ListNode>();
            let mut node = (*head).next;
            while !node.is_null() && node != head {
                let proclock =
                    &*node.byte_sub(std::mem::offset_of!(pg_sys::PROCLOCK, procLink)).cast::<pg_sys::PROCLOCK>();
                let tag = (*proclock.tag.myLock).tag;
                if u32::from(tag.locktag_type) == pg_sys::LockTagType::LOCKTAG_RELATION {
                    visit(Oid(tag.locktag_field2), proclock);
                }
                node = (*node).next;
            }
            pg_sys::LWLockRelease(partition_lock);
        }
    }
}

/// # Safety
/// The caller holds the lock manager partition lock for `proclock`.
unsafe fn blocks_waiter(proclock: &pg_sys::PROCLOCK) -> bool {
    // SAFETY: guaranteed by the caller. The conflict table has an entry for each mode.
    unsafe {
        let (lock, method) = (&*proclock.tag.myLock, &*pg_sys::GetLocksMethodTable(proclock.tag.myLock));
        let is_blocking =
            |mode| proclock.holdMask & (1 << mode) != 0 && *method.conflictTab.add(mode as usize) & lock.waitMask != 0;
        (1..=method.numLockModes).any(is_blocking)
    }
}
