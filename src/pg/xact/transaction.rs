//! Starting and ending transactions and subtransactions.

use std::cell::Cell;

use common::error::{Error, Result};
use common::ids::Xid;
use pgrx::pg_sys;

use super::token::{MvccSnapshot, Transaction};
use crate::pg::executor::unguarded;
use crate::pg::utils::memory_context::TempMemoryContext;
use crate::pg::utils::{elog, guc};
use crate::pg::{compat, server};

/// Runs `operation` in a new transaction. For background workers, between transactions.
/// Here and below, `Send` keeps a `TempMemoryContext` from outliving the (sub)transaction that owns it, and a `Relation`
/// from outliving its subtransaction.
pub fn run_in_transaction<T: Send>(operation: impl FnOnce(&Transaction) -> Result<T>) -> Result<T> {
    // SAFETY: a read of backend-local state. The abort below would end an open transaction while its tokens are lent.
    if unsafe { pg_sys::IsTransactionOrTransactionBlock() } {
        return Err(Error::internal("cannot start a transaction while another is in progress"));
    }
    // SAFETY: no transaction is open, and the one started here ends on both paths.
    unsafe {
        let run_and_commit = || {
            pg_sys::SetCurrentStatementStartTimestamp();
            pg_sys::StartTransactionCommand();
            let result = operation(Transaction::assume_in_progress())?;
            pg_sys::CommitTransactionCommand();
            pg_sys::pgstat_report_stat(false);
            Ok(result)
        };
        catch_and_abort(run_and_commit)
    }
}

/// Runs `operation` in the current transaction, or in a new one if none is open.
pub fn with_transaction<T: Send>(operation: impl FnOnce(&Transaction) -> Result<T>) -> Result<T> {
    // SAFETY: only a `NonAtomicContext` ends a transaction that `run_in_transaction` has not started, and it starts another.
    unsafe {
        if pg_sys::IsTransactionState() {
            operation(Transaction::assume_in_progress())
        } else {
            run_in_transaction(operation)
        }
    }
}

/// Runs `operation` with the transaction snapshot as the active snapshot.
pub fn with_snapshot<T>(_: &Transaction, operation: impl FnOnce(&MvccSnapshot) -> T) -> T {
    // SAFETY: after an error, the abort pops the snapshot.
    unsafe {
        pg_sys::PushActiveSnapshot(pg_sys::GetTransactionSnapshot());
        let result = operation(MvccSnapshot::assume_active());
        unguarded::PopActiveSnapshot();
        result
    }
}

/// After an error, leaves no transaction open.
pub(in crate::pg) fn catch_and_abort<T>(operation: impl FnOnce() -> Result<T>) -> Result<T> {
    // SAFETY: the recovery steps of PostgresMain. The empty transaction lets the message's encoding be converted.
    unsafe {
        let result = elog::catch_and_recover(operation, || {
            pg_sys::InterruptHoldoffCount += 1;
            compat::disable_timeouts();
            pg_sys::QueryCancelPending = 0;
            pg_sys::AbortCurrentTransaction();
            pg_sys::AbortOutOfAnyTransaction();
            pg_sys::PortalErrorCleanup();
            if !pg_sys::MyReplicationSlot.is_null() {
                pg_sys::ReplicationSlotRelease();
            }
            pg_sys::jit_reset_after_error();
            pg_sys::StartTransactionCommand();
            pg_sys::InterruptHoldoffCount -= 1;
        });
        if result.is_err() {
            pg_sys::AbortCurrentTransaction();
        }
        result
    }
}

/// Runs `operation` in a subtransaction. Calls `end_subxact` on success, and rolls back on error.
fn run_in_subtransaction<T>(operation: impl FnOnce() -> Result<T>, end_subxact: unsafe fn()) -> Result<T> {
    // SAFETY: the steps of a PL/pgSQL exception block.
    unsafe {
        let (context, owner) = (pg_sys::CurrentMemoryContext, pg_sys::CurrentResourceOwner);
        let end_and_restore = |end_subxact: unsafe fn()| {
            end_subxact();
            pg_sys::CurrentMemoryContext = context;
            pg_sys::CurrentResourceOwner = owner;
        };
        pg_sys::BeginInternalSubTransaction(std::ptr::null());
        let result =
            elog::catch_and_recover(operation, || end_and_restore(pg_sys::RollbackAndReleaseCurrentSubTransaction))?;
        end_and_restore(end_subxact);
        Ok(result)
    }
}

/// Runs `operation` in a subtransaction that is always rolled back, which also releases its locks and memory.
/// Server errors, including a query cancel, are returned as `Err`: the caller must propagate unexpected ones.
pub fn run_in_subxact_and_rollback<T: Send>(_: &Transaction, operation: impl FnOnce() -> Result<T>) -> Result<T> {
    run_in_subtransaction(operation, pg_sys::RollbackAndReleaseCurrentSubTransaction)
}

/// Like `run_in_subxact_and_rollback`, but commits the subtransaction if `operation` succeeds.
pub fn run_in_subxact_and_commit<T: Send>(_: &Transaction, operation: impl FnOnce() -> Result<T>) -> Result<T> {
    run_in_subtransaction(operation, pg_sys::ReleaseCurrentSubTransaction)
}

thread_local! {
    static IS_SUBTRANSACTION_DEFERRED: Cell<bool> = const { Cell::new(false) };
}

/// Parallel workers and SPI connections are cleaned up only by the abort of the subtransaction that started them.
pub(in crate::pg) fn can_clean_up_workers() -> bool {
    !IS_SUBTRANSACTION_DEFERRED.get()
}

/// Like `run_in_subxact_and_rollback`, for an operation that only reads pages and syscache tuples, and runs no SQL.
///
/// A recovery conflict inside a subtransaction terminates the connection (ProcessRecoveryConflictInterrupt). So on a
/// standby `operation` gets only a resource owner, and a subtransaction starts after an error, to clean up.
pub fn try_scan<T: Send>(transaction: &Transaction, operation: impl FnOnce() -> Result<T>) -> Result<T> {
    if !server::in_recovery() {
        return run_in_subxact_and_rollback(transaction, operation);
    }
    let (memory_context, was_deferred) = (TempMemoryContext::new(), IS_SUBTRANSACTION_DEFERRED.replace(true));
    // SAFETY: the abort releases LWLocks, unfinished I/O, and all that its resource owner's children hold.
    // After success, the destructors have released everything, and the last steps are those of a commit.
    let result = memory_context.run_and_reset(|| unsafe {
        let (context, parent) = (pg_sys::CurrentMemoryContext, pg_sys::CurrentResourceOwner);
        let owner = pg_sys::ResourceOwnerCreate(parent, c"pg_bench_lab".as_ptr());
        pg_sys::CurrentResourceOwner = owner;
        let result = elog::catch_and_recover(operation, || {
            pg_sys::CurrentResourceOwner = parent;
            pg_sys::BeginInternalSubTransaction(std::ptr::null());
            pg_sys::ResourceOwnerNewParent(owner, pg_sys::CurrentResourceOwner);
            pg_sys::RollbackAndReleaseCurrentSubTransaction();
        });
        (pg_sys::CurrentMemoryContext, pg_sys::CurrentResourceOwner) = (context, parent);
        if result.is_ok() {
            use pg_sys::ResourceReleasePhase::*;
            for phase in [RESOURCE_RELEASE_BEFORE_LOCKS, RESOURCE_RELEASE_LOCKS, RESOURCE_RELEASE_AFTER_LOCKS] {
                pg_sys::ResourceOwnerRelease(owner, phase, true, false);
            }
            pg_sys::ResourceOwnerDelete(owner);
        }
        result
    });
    IS_SUBTRANSACTION_DEFERRED.set(was_deferred);
    result
}

/// Assigns an XID to the current subtransaction, and returns it. Subtransactions started later get higher XIDs.
pub fn assign_xid(_: &Transaction) -> Xid {
    // SAFETY: the token proves a transaction. The server raises an error on a standby.
    unsafe { Xid(pg_sys::GetCurrentTransactionId().into_inner()) }
}

/// Runs DDL as if outside CREATE EXTENSION, which would add a pg_depend row for each object.
pub fn run_outside_extension_script<T>(operation: impl FnOnce() -> Result<T>) -> Result<T> {
    // SAFETY: a backend-local flag. After an error, CREATE EXTENSION clears it anyway.
    unsafe {
        let was_creating = (&raw mut pg_sys::creating_extension).replace(false);
        let result = operation();
        pg_sys::creating_extension = was_creating;
        result
    }
}

/// Call it before the transaction's first MVCC snapshot.
pub fn set_serializable(_: &Transaction) {
    guc::set_local_setting(c"transaction_isolation", c"serializable");
}
