//! Short-lived memory contexts.

use pgrx::pg_sys;

/// A memory context for one iteration of a loop, reset after each.
pub struct TempMemoryContext(pg_sys::MemoryContext);

impl TempMemoryContext {
    pub fn new() -> Self {
        // SAFETY: the name is static. The parent outlives this value or is reset by an abort, when `drop` does nothing.
        Self(unsafe {
            pg_sys::AllocSetContextCreateInternal(
                pg_sys::CurrentMemoryContext,
                c"pg_bench_lab".as_ptr(),
                0,
                8 << 10,
                8 << 20,
            )
        })
    }

    pub fn run_and_reset<T>(&self, operation: impl FnOnce() -> T) -> T {
        // SAFETY: no safe wrapper in this crate returns a pointer to palloc'd memory.
        unsafe {
            let previous_context = pg_sys::MemoryContextSwitchTo(self.0);
            let result = operation();
            pg_sys::MemoryContextSwitchTo(previous_context);
            pg_sys::MemoryContextReset(self.0);
            result
        }
    }
}

impl Drop for TempMemoryContext {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            // SAFETY: this value owns the context, which is not current outside `run_and_reset`.
            unsafe { pg_sys::MemoryContextDelete(self.0) }
        }
    }
}
