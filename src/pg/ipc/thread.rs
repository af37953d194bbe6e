//! Threads beside a backend. They must not call the server.

use std::thread::{Builder, JoinHandle};

const STACK_BYTES: usize = 256 << 10;

/// The thread blocks all signals, so the server's signal handlers never run in it.
pub fn spawn_without_signals<T: Send + 'static>(
    main: impl FnOnce() -> T + Send + 'static,
) -> std::io::Result<JoinHandle<T>> {
    // SAFETY: a thread inherits the signal mask, which is then restored.
    unsafe {
        let (mut all_signals, mut previous) = (std::mem::zeroed(), std::mem::zeroed());
        libc::sigfillset(&mut all_signals);
        libc::pthread_sigmask(libc::SIG_SETMASK, &all_signals, &mut previous);
        let thread = Builder::new().stack_size(STACK_BYTES).spawn(main);
        libc::pthread_sigmask(libc::SIG_SETMASK, &previous, std::ptr::null_mut());
        thread
    }
}
