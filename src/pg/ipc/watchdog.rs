//! Cancels this process's own statement, such as a VACUUM, which has no hook between its pages.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use common::error::{Error, Result};
use common::sqlstate::SqlState;
use pgrx::pg_sys;

use super::thread;
use crate::pg::xact::session_lock::WaitQueue;

const CHECK_INTERVAL: Duration = Duration::from_millis(10);

/// Cancels `statement` at `deadline`, or when a lock request enters one of `queues`. The error then has the SQLSTATE
/// BUDGET_EXCEEDED or LOCK_NOT_AVAILABLE. `statement` must return server errors as values.
pub fn run_with_watchdog<T>(
    deadline: Option<Instant>,
    queues: Vec<WaitQueue>,
    statement: impl FnOnce() -> Result<T>,
) -> Result<T> {
    let (sender, receiver) = mpsc::channel::<()>();
    // SAFETY: callable at any time.
    let main_thread = unsafe { libc::pthread_self() };
    let watchdog = thread::spawn_without_signals(move || {
        while receiver.recv_timeout(CHECK_INTERVAL) == Err(RecvTimeoutError::Timeout) {
            let reason = if deadline.is_some_and(|deadline| Instant::now() >= deadline) {
                Error::new(SqlState::BUDGET_EXCEEDED, "max_duration has elapsed")
            } else if queues.iter().any(WaitQueue::has_waiters) {
                Error::new(SqlState::LOCK_NOT_AVAILABLE, "another session has requested a lock on the table")
            } else {
                continue;
            };
            // SAFETY: the process ends with its main thread. The server's own timeouts send the same signal.
            unsafe { libc::pthread_kill(main_thread, libc::SIGINT) };
            return Some(reason);
        }
        None
    })?;
    let result = statement();
    drop(sender);
    let Ok(Some(reason)) = watchdog.join() else { return result };
    // SAFETY: a backend-local flag. The signal may have arrived after the statement's last check for interrupts, and
    // is delivered at the latest when this system call returns.
    unsafe {
        libc::sched_yield();
        (&raw mut pg_sys::QueryCancelPending).write_volatile(0);
    }
    result.map_err(|error| if error.state == SqlState::QUERY_CANCELED { reason } else { error })
}
