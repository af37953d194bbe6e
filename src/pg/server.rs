//! The state of this backend and of the server.

use common::ids::Oid;
use pgrx::pg_sys;

pub fn get_database_oid() -> Oid {
    // SAFETY: a read of backend-local state.
    unsafe { Oid(pg_sys::MyDatabaseId.to_u32()) }
}

pub fn in_recovery() -> bool {
    // SAFETY: callable at any time.
    unsafe { pg_sys::RecoveryInProgress() }
}

/// The current time as a TimestampTz: microseconds since 2000-01-01.
pub fn get_current_timestamp() -> i64 {
    // SAFETY: callable at any time.
    unsafe { pg_sys::GetCurrentTimestamp() }
}

/// Whether a shutdown has been requested. A backend can detect a smart shutdown only from postmaster.pid.
pub fn is_shutting_down() -> bool {
    const STATUS_LINE_INDEX: usize = 7;
    let Ok(lock_file) = std::fs::read("postmaster.pid") else { return false };
    lock_file.split(|&byte| byte == b'\n').nth(STATUS_LINE_INDEX).is_some_and(|status| status.starts_with(b"stopping"))
}

/// The WAL that this process and its finished parallel workers have written, with average padding and page headers.
pub fn get_written_wal_bytes() -> u64 {
    // SAFETY: a read of backend-local state.
    let usage = unsafe { pg_sys::pgWalUsage };
    let record_bytes = usage.wal_bytes + 4 * usage.wal_records as u64;
    record_bytes + record_bytes * 24 / u64::from(pg_sys::XLOG_BLCKSZ)
}

/// Until an asynchronous commit is flushed, VACUUM cannot mark its rows all-visible.
pub fn flush_last_commit() {
    // SAFETY: the position is 0, or the end of a record that this process has inserted.
    unsafe { pg_sys::XLogFlush(pg_sys::XactLastCommitEnd) }
}

/// The first change to a page whose LSN is at most this writes a full-page image.
pub fn get_redo_position() -> u64 {
    // SAFETY: callable at any time.
    unsafe { pg_sys::GetRedoRecPtr() }
}
