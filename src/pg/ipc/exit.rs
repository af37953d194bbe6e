//! Callbacks at process exit.

use std::ffi::c_int;

use pgrx::pg_sys::{self, Datum};

use crate::pg::utils::elog;

/// Runs `action` when the process exits, also through FATAL, which skips destructors.
pub fn register_exit_callback(action: fn()) {
    unsafe extern "C-unwind" fn callback(_: c_int, action: Datum) {
        // SAFETY: the argument is the function pointer registered below.
        let action = unsafe { std::mem::transmute::<usize, fn()>(action.value()) };
        elog::guard_entry_point(|| {
            action();
            Ok(())
        });
    }
    // SAFETY: registers a callback. before_shmem_exit is unsuitable, as its callbacks must be removed in LIFO order.
    unsafe { pg_sys::on_shmem_exit(Some(callback), Datum::from(action as usize)) }
}
