//! Sets another process's latch.

use bytemuck::Zeroable;
use pgrx::pg_sys;

/// Another process's latch, to wake it from `wait_latch`. Setting it after that process has exited is harmless.
#[derive(Zeroable)]
pub struct SharedLatch(std::sync::atomic::AtomicUsize);

impl SharedLatch {
    pub fn register(&self) {
        // SAFETY: a read of backend-local state.
        self.0.store(unsafe { pg_sys::MyLatch } as usize, std::sync::atomic::Ordering::SeqCst);
    }

    pub fn set(&self) {
        let latch = self.0.load(std::sync::atomic::Ordering::SeqCst) as *mut pg_sys::Latch;
        if !latch.is_null() {
            // SAFETY: a connected process's latch is in its PGPROC, at the same address in every process.
            unsafe { pg_sys::SetLatch(latch) }
        }
    }
}
