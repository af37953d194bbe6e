//! Clocks that `std::time` lacks.

use std::time::Duration;

/// CLOCK_MONOTONIC_COARSE: a read costs a few nanoseconds, and the resolution is a few milliseconds.
#[inline]
pub fn get_coarse_time() -> Duration {
    let time = rustix::time::clock_gettime(rustix::time::ClockId::MonotonicCoarse);
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

/// The CPU time that this process has used.
pub fn get_cpu_time() -> Duration {
    Duration::try_from(rustix::time::clock_gettime(rustix::time::ClockId::ProcessCPUTime)).unwrap_or_default()
}
