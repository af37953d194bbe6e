//! Limits the relcache, catcache and malloc memory that a call over many relations leaves in the backend.

use std::cell::Cell;
use std::time::Duration;

use pgrx::pg_sys;

use crate::pg::os::clock;
use crate::pg::utils::guc;

/// The average size of one relation's relcache and catcache entries.
const BYTES_PER_RELATION: usize = 4 << 10;
/// Freed cache entries are reused but never returned to the OS, so the peak entry count must stay low.
const RELATIONS_PER_RESET: usize = 2048;
/// A shorter call cannot have allocated enough to justify `malloc_trim`.
const MIN_DURATION_FOR_TRIM: Duration = Duration::from_millis(50);

thread_local! {
    /// The relations opened since the last reset, in a call that limits the caches.
    static OPENED_COUNT: Cell<Option<usize>> = const { Cell::new(None) };
}

/// Enables periodic cache resets for this call if `relation_count` entries would exceed 1.5 * maintenance_work_mem.
pub fn set_expected_relation_count(relation_count: usize) {
    if relation_count * BYTES_PER_RELATION > guc::get_maintenance_memory() * 3 / 2 {
        OPENED_COUNT.set(OPENED_COUNT.get().or(Some(0)));
    }
}

/// Call it just before taking a lock or a catalog lookup, where the server may process invalidations in any case.
pub(in crate::pg) fn record_relation_access() {
    match OPENED_COUNT.get() {
        Some(RELATIONS_PER_RESET..) => {
            OPENED_COUNT.set(Some(0));
            // SAFETY: equivalent to a sinval queue overflow. The relcache entries of open relations do not move.
            unsafe { pg_sys::InvalidateSystemCaches() }
        }
        count => OPENED_COUNT.set(count.map(|count| count + 1)),
    }
}

/// Runs one SQL-callable function, then returns free heap memory to the OS.
#[inline]
pub(in crate::pg) fn run_and_trim<T>(function: impl FnOnce() -> T) -> T {
    let (start_time, outer_count) = (clock::get_coarse_time(), OPENED_COUNT.take());
    let result = function();
    OPENED_COUNT.set(outer_count);
    #[cfg(target_env = "gnu")]
    if clock::get_coarse_time() - start_time > MIN_DURATION_FOR_TRIM {
        // SAFETY: only releases free pages.
        unsafe { libc::malloc_trim(0) };
    }
    result
}
