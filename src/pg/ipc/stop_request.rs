//! Stop requests for a worker that shuts down gracefully. SIGINT and SIGTERM set a flag, which its waits check. They also
//! cancel its statement, but only inside `run_cancelable`, so that no other code has to expect a server error.

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicU32};
use std::time::Duration;

use bytemuck::Zeroable;
use common::error::{Error, Result};
use common::sqlstate::SqlState;
use pgrx::pg_sys;
use rustix::process::{Pid, Signal};

use super::interrupt;
use crate::pg::os::clock;
use crate::pg::{compat, server};

pub const POLL_INTERVAL: Duration = Duration::from_millis(50);
const SHUTDOWN_CHECK_INTERVAL: Duration = Duration::from_millis(250);
/// How long a cleanup may delay a shutdown.
const SHUTDOWN_GRACE_PERIOD: Duration = Duration::from_millis(1500);

// Redeclared without pgrx's guard, which is not async-signal-safe.
unsafe extern "C-unwind" {
    fn SetLatch(latch: *mut pg_sys::Latch);
}

static HAS_RECEIVED_SIGINT: AtomicBool = AtomicBool::new(false);
static HAS_RECEIVED_SIGTERM: AtomicBool = AtomicBool::new(false);
static IS_CANCELABLE: AtomicBool = AtomicBool::new(false);

thread_local! {
    static IS_CLEANING_UP: Cell<bool> = const { Cell::new(false) };
    static IGNORES_SIGINT: Cell<bool> = const { Cell::new(false) };
    static HAS_DETECTED_SHUTDOWN: Cell<bool> = const { Cell::new(false) };
    static NEXT_SHUTDOWN_CHECK: Cell<Duration> = const { Cell::new(Duration::MAX) };
    static SIGTERM_IGNORED_UNTIL: Cell<Duration> = const { Cell::new(Duration::ZERO) };
}

unsafe extern "C" fn handle_signal(signal: c_int, info: *const libc::siginfo_t, _: *mut c_void) {
    // SAFETY: with SA_SIGINFO the kernel passes `info`. The server calls both functions from its own signal handlers.
    // errno belongs to the interrupted code.
    unsafe {
        let saved_errno = *libc::__errno_location();
        // The server enforces lock_timeout and statement_timeout by sending SIGINT to its own process.
        let is_timeout = signal == libc::SIGINT && (*info).si_pid() == libc::getpid();
        if !is_timeout {
            let flag = if signal == libc::SIGINT { &HAS_RECEIVED_SIGINT } else { &HAS_RECEIVED_SIGTERM };
            flag.store(true, SeqCst);
        }
        if is_timeout || IS_CANCELABLE.swap(false, SeqCst) {
            compat::set_query_cancel_pending();
        }
        SetLatch(pg_sys::MyLatch);
        *libc::__errno_location() = saved_errno;
    }
}

/// pqsignal cannot install a handler that receives the sender's PID.
pub(super) fn install_signal_handlers() {
    // SAFETY: a zeroed sigaction has an empty mask, and the handler is async-signal-safe.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        action.sa_sigaction = handle_signal as *const () as usize;
        action.sa_flags = libc::SA_SIGINFO | libc::SA_RESTART;
        for signal in [libc::SIGINT, libc::SIGTERM] {
            libc::sigaction(signal, &action, std::ptr::null_mut());
        }
    }
}

/// A smart shutdown sends no signal, and would wait for the job's connections to close.
pub fn enable_shutdown_polling() {
    NEXT_SHUTDOWN_CHECK.set(Duration::ZERO);
}

/// Always false in a process that has not installed the handlers, where the server raises its own errors.
pub fn is_stop_requested() -> bool {
    let now = clock::get_coarse_time();
    if now >= NEXT_SHUTDOWN_CHECK.get() {
        NEXT_SHUTDOWN_CHECK.set(now + SHUTDOWN_CHECK_INTERVAL);
        HAS_DETECTED_SHUTDOWN.set(server::is_shutting_down());
    }
    HAS_DETECTED_SHUTDOWN.get()
        || (HAS_RECEIVED_SIGINT.load(SeqCst) && !IGNORES_SIGINT.get())
        || (HAS_RECEIVED_SIGTERM.load(SeqCst) && now >= SIGTERM_IGNORED_UNTIL.get())
}

pub fn stop_requested_error() -> Error {
    Error::new(SqlState::QUERY_CANCELED, "canceled by a stop request")
}

pub fn check_for_stop_request() -> Result<()> {
    if is_stop_requested() { Err(stop_requested_error()) } else { Ok(()) }
}

/// Every wait uses this function, so that a stop request or a query cancel interrupts it.
pub fn wait_interruptibly(timeout: Duration) -> Result<()> {
    interrupt::wait_latch(timeout);
    check_for_stop_request()
}

/// Lets a stop request cancel the statements of `operation`, as a server error. It has no effect during the cleanup.
pub fn run_cancelable<T>(operation: impl FnOnce() -> Result<T>) -> Result<T> {
    struct CancelableSection;

    impl Drop for CancelableSection {
        fn drop(&mut self) {
            if !IS_CANCELABLE.swap(false, SeqCst) {
                // SAFETY: a backend-local flag. The handler has set it, perhaps after the last check for interrupts.
                unsafe { (&raw mut pg_sys::QueryCancelPending).write_volatile(0) }
            }
        }
    }

    if IS_CLEANING_UP.get() {
        return operation();
    }
    // In this order, a signal either is seen by the check or cancels the statement.
    IS_CANCELABLE.store(true, SeqCst);
    let _section = CancelableSection;
    check_for_stop_request()?;
    operation()
}

/// From now on no statement is canceled. A new SIGTERM, or a shutdown after its grace period, ends a wait. SIGINT does so
/// only unless `is_stopped`, since a stopped job's cleanup has short timeouts.
pub fn begin_cleanup(is_stopped: bool) {
    IGNORES_SIGINT.set(is_stopped);
    IS_CLEANING_UP.set(true);
    HAS_RECEIVED_SIGTERM.store(false, SeqCst);
    HAS_DETECTED_SHUTDOWN.set(false);
    let grace_end = clock::get_coarse_time() + SHUTDOWN_GRACE_PERIOD;
    NEXT_SHUTDOWN_CHECK.set(grace_end);
    if server::is_shutting_down() {
        // A smart shutdown sends its SIGTERM once the run's connections have closed, which may be during the cleanup.
        SIGTERM_IGNORED_UNTIL.set(grace_end);
    }
}

/// A process that others may send a query cancel to, in shared memory. It cannot unregister, and so cannot exit, between a
/// sender's read of its PID and the kill(), so the signal never reaches a process that has reused the PID.
#[derive(Zeroable)]
pub struct CancelRecipient {
    pid: AtomicI32,
    sender_count: AtomicU32,
}

impl CancelRecipient {
    pub fn register(&self) {
        self.pid.store(std::process::id() as i32, SeqCst);
    }

    /// The registered process must call it before it exits.
    pub fn unregister(&self) {
        self.pid.store(0, SeqCst);
        while self.sender_count.load(SeqCst) > 0 {
            std::thread::yield_now();
        }
    }

    /// Sends SIGINT if `predicate` is true, and returns whether it did. The recipient cannot change during `predicate`,
    /// which must not block or raise an error.
    pub fn send_cancel_if(&self, predicate: impl FnOnce() -> bool) -> bool {
        self.sender_count.fetch_add(1, SeqCst);
        let is_sent = match Pid::from_raw(self.pid.load(SeqCst)) {
            Some(pid) if predicate() => rustix::process::kill_process(pid, Signal::INT).is_ok(),
            _ => false,
        };
        self.sender_count.fetch_sub(1, SeqCst);
        is_sent
    }
}
