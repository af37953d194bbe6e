//! The checks before each page read: interrupts, lock waiters, max_scan_rate, and the call's deadline.

use std::cell::{Cell, OnceCell};
use std::time::{Duration, Instant};

use common::error::{Error, Result};
use common::sqlstate::SqlState;
use page::PAGE_SIZE;
use pgrx::pg_sys;

use crate::pg::ipc::interrupt;
use crate::pg::xact::Transaction;
use crate::pg::xact::lock_waiters;

/// A shorter sleep costs more in overhead than it gains in smoothness.
const MIN_SLEEP: Duration = Duration::from_millis(2);
/// The maximum delay, such as an overlong sleep, that later reads may compensate for.
const MAX_CREDIT: Duration = Duration::from_millis(10);

static mut MAX_SCAN_RATE: i32 = 0;

thread_local! {
    static DEADLINE: Cell<Option<Instant>> = const { Cell::new(None) };
    /// The earliest time of the next read under max_scan_rate. It spans relations, so small ones are throttled too.
    static NEXT_READ_AT: Cell<Option<Instant>> = const { Cell::new(None) };
}

pub(in crate::pg) fn define_scan_rate_setting() {
    // SAFETY: the strings and the variable are static.
    unsafe {
        pg_sys::DefineCustomIntVariable(
            c"pg_bench_lab.max_scan_rate".as_ptr(),
            c"Sets the maximum number of bytes per second that a diagnostic function reads.".as_ptr(),
            c"0 disables the limit.".as_ptr(),
            &raw mut MAX_SCAN_RATE,
            0,
            0,
            i32::MAX,
            pg_sys::GucContext::PGC_USERSET,
            pg_sys::GUC_UNIT_BYTE as i32,
            None,
            None,
            None,
        );
    }
}

/// While this guard lives, reading a page after the deadline fails with `OVER_BUDGET`.
pub struct ScanDeadline {
    /// The scan time that `reserve_time` cannot reduce, so that repeated calls make progress.
    min_scan_time: Duration,
    /// `min_scan_time` after the first call of `reserve_time`.
    earliest_deadline: OnceCell<Instant>,
}

impl ScanDeadline {
    pub fn start(budget: Option<Duration>) -> Self {
        DEADLINE.set(budget.and_then(|budget| Instant::now().checked_add(budget)));
        Self { min_scan_time: budget.unwrap_or_default() / 4, earliest_deadline: OnceCell::new() }
    }

    /// Moves the deadline earlier by `duration`, for work that must follow the scans.
    pub fn reserve_time(&self, duration: Duration) {
        if let Some(deadline) = DEADLINE.get() {
            let earliest = *self.earliest_deadline.get_or_init(|| Instant::now() + self.min_scan_time);
            DEADLINE.set(Some(deadline.checked_sub(duration).unwrap_or(earliest).max(earliest).min(deadline)));
        }
    }

    pub fn is_expired(&self) -> bool {
        DEADLINE.get().is_some_and(|deadline| Instant::now() >= deadline)
    }
}

impl Drop for ScanDeadline {
    fn drop(&mut self) {
        DEADLINE.set(None);
    }
}

#[derive(Clone, Copy)]
pub(in crate::pg) struct ScanThrottle {
    delay_per_page: Option<Duration>,
    deadline: Option<Instant>,
}

impl ScanThrottle {
    pub fn from_settings() -> Self {
        // SAFETY: only this backend's main thread reads or writes the variable.
        let rate = unsafe { MAX_SCAN_RATE };
        Self {
            delay_per_page: (rate > 0).then(|| Duration::from_secs_f64(PAGE_SIZE as f64 / f64::from(rate))),
            deadline: DEADLINE.get(),
        }
    }

    /// Whether a rate limit or a deadline applies. Parallel workers would enforce neither.
    pub fn is_limited(self) -> bool {
        self.delay_per_page.is_some() || self.deadline.is_some()
    }

    /// No buffer lock may be held.
    #[inline]
    pub fn check_before_read(self, transaction: &Transaction) -> Result<()> {
        interrupt::check_for_interrupts();
        lock_waiters::check_lock_waiters(transaction)?;
        if self.is_limited() { self.delay_point(transaction) } else { Ok(()) }
    }

    fn delay_point(self, transaction: &Transaction) -> Result<()> {
        let now = Instant::now();
        let earliest = now.checked_sub(MAX_CREDIT).unwrap_or(now);
        let next_read_at = self
            .delay_per_page
            .map_or(now, |delay_per_page| NEXT_READ_AT.get().unwrap_or(now).max(earliest) + delay_per_page);
        if self.deadline.is_some_and(|deadline| next_read_at.max(now) >= deadline) {
            return Err(Error::new(SqlState::BUDGET_EXCEEDED, "scan exceeded its time budget"));
        }
        while next_read_at > Instant::now() + MIN_SLEEP {
            interrupt::sleep_until(next_read_at.min(Instant::now() + lock_waiters::CHECK_INTERVAL));
            lock_waiters::check_lock_waiters(transaction)?;
        }
        NEXT_READ_AT.set(Some(next_read_at));
        Ok(())
    }
}
