//! The locks of a maintenance step. A session lock outlasts commits; the abort of a top-level transaction releases it.

use common::ids::Oid;
use pgrx::pg_sys;

use super::{Transaction, lock_waiters};
use crate::pg::compat;

/// The objsubid of the lock that marks a table as under maintenance. The view bench_lab.maintenance_log tests it too.
const MAINTENANCE_SUBID: u16 = 15_898;

/// The lock modes that the application's statements wait for.
#[derive(Clone, Copy)]
pub enum BlockingLockMode {
    Share,
    AccessExclusive,
}

/// Waits for up to lock_timeout. The lock is held until the transaction ends.
pub fn lock_relation(_: &Transaction, relation: Oid, mode: BlockingLockMode) {
    let mode = match mode {
        BlockingLockMode::Share => pg_sys::ShareLock,
        BlockingLockMode::AccessExclusive => pg_sys::AccessExclusiveLock,
    };
    // SAFETY: the token proves a transaction. The relation need not exist.
    unsafe { pg_sys::LockRelationOid(relation.0.into(), mode as pg_sys::LOCKMODE) }
}

/// It is requested without waiting, so it never enters a lock queue.
pub struct SessionLock {
    tag: pg_sys::LOCKTAG,
    mode: pg_sys::LOCKMODE,
}

impl SessionLock {
    /// SHARE UPDATE EXCLUSIVE, which excludes DDL and autovacuum, but not DML.
    pub fn for_relation(relation: Oid) -> Self {
        Self { tag: compat::build_relation_lock_tag(relation.0.into()), mode: pg_sys::ShareUpdateExclusiveLock as _ }
    }

    /// Conflicts only with itself.
    pub fn for_maintenance(table: Oid) -> Self {
        let tag = pg_sys::LOCKTAG {
            locktag_field2: pg_sys::RelationRelationId.to_u32(),
            locktag_field3: table.0,
            locktag_field4: MAINTENANCE_SUBID,
            locktag_type: pg_sys::LockTagType::LOCKTAG_OBJECT as u8,
            ..compat::build_relation_lock_tag(table.0.into())
        };
        Self { tag, mode: pg_sys::ExclusiveLock as _ }
    }

    /// Returns whether the lock is now held.
    pub fn try_acquire(&self, _: &Transaction) -> bool {
        // SAFETY: the tag is complete. DDL that has committed while the lock was free must be seen.
        unsafe {
            let is_held = compat::holds_lock(&self.tag, self.mode)
                || pg_sys::LockAcquire(&self.tag, self.mode, true, true)
                    != pg_sys::LockAcquireResult::LOCKACQUIRE_NOT_AVAIL;
            pg_sys::AcceptInvalidationMessages();
            is_held
        }
    }

    pub fn release(&self) {
        if compat::holds_lock(&self.tag, self.mode) {
            // SAFETY: a session lock has no resource owner, so this requires no transaction.
            unsafe { pg_sys::LockRelease(&self.tag, self.mode, true) };
        }
    }

    /// `None` unless this is a relation lock that is held.
    pub fn find_wait_queue(&self) -> Option<WaitQueue> {
        let mut queue = None;
        lock_waiters::for_each_relation_lock(|relation, proclock| {
            if relation.0 == self.tag.locktag_field2 {
                // SAFETY: a PROCLOCK points to its LOCK.
                queue = Some(WaitQueue(unsafe { &raw const (*proclock.tag.myLock).waitMask }.expose_provenance()));
            }
        });
        queue
    }
}

impl Drop for SessionLock {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            self.release();
        }
    }
}

/// The address of a lock's waitMask, which any thread may read.
pub struct WaitQueue(usize);

impl WaitQueue {
    /// Meaningless once the lock has been released.
    pub fn has_waiters(&self) -> bool {
        // SAFETY: one aligned read, which may be stale. The lock table's memory is reused, but never unmapped.
        unsafe { std::ptr::with_exposed_provenance::<pg_sys::LOCKMASK>(self.0).read_volatile() != 0 }
    }
}
