//! Checks for interrupts, and waits that a query cancel ends.

use std::time::{Duration, Instant};

use pgrx::pg_sys;

/// Waits until the latch is set or `timeout` (at most 1 s) has elapsed, then checks for interrupts.
pub fn wait_latch(timeout: Duration) {
    let events = pg_sys::WL_LATCH_SET | pg_sys::WL_TIMEOUT | pg_sys::WL_EXIT_ON_PM_DEATH;
    // SAFETY: the process's own latch.
    unsafe {
        let timeout_ms = timeout.as_millis().min(1000) as i64;
        pg_sys::WaitLatch(pg_sys::MyLatch, events as i32, timeout_ms, pg_sys::PG_WAIT_EXTENSION);
        pg_sys::ResetLatch(pg_sys::MyLatch);
    }
    check_for_interrupts();
}

/// WaitLatch has millisecond resolution, so the remainder is a plain sleep.
pub fn sleep_until(deadline: Instant) {
    while let Some(remaining) = deadline.checked_duration_since(Instant::now()) {
        if remaining < Duration::from_millis(1) { std::thread::sleep(remaining) } else { wait_latch(remaining) }
    }
}

#[inline]
pub fn check_for_interrupts() {
    // SAFETY: the flag is written by signal handlers, hence the volatile read.
    unsafe {
        if (&raw const pg_sys::InterruptPending).read_volatile() != 0 {
            pg_sys::ProcessInterrupts();
        }
    }
}
