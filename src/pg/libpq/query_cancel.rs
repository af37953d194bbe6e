//! Cancels the query of a connection that is being closed. PQcancel has no timeout and ignores signals, and libpq has
//! no alternative before 17, so it runs in a thread that calls only PQcancel and PQfinish.

use std::ffi::c_int;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Mutex, Once};
use std::time::{Duration, Instant};

use pq_sys as pq;

use crate::pg::ipc::{exit, thread};

/// How long an exiting process waits for its pending cancel requests.
const EXIT_TIMEOUT: Duration = Duration::from_millis(500);

static PENDING_COUNT: AtomicUsize = AtomicUsize::new(0);
/// Held while a thread uses OpenSSL, which the process cleans up as it exits.
static CLOSE_LOCK: Mutex<()> = Mutex::new(());
static EXIT_HOOK: Once = Once::new();

fn wait_for_pending_cancels() {
    let deadline = Instant::now() + EXIT_TIMEOUT;
    while PENDING_COUNT.load(SeqCst) > 0 && Instant::now() < deadline {
        std::thread::sleep(Duration::from_millis(1));
    }
    std::mem::forget(CLOSE_LOCK.lock());
}

/// The connection stays open until the cancel request completes, because a pooler finds the query by its client.
///
/// # Safety
/// The caller transfers ownership of `connection`.
pub(in crate::pg) unsafe fn cancel_and_close(connection: *mut pq::PGconn) {
    EXIT_HOOK.call_once(|| exit::register_exit_callback(wait_for_pending_cancels));
    let address = connection.expose_provenance();
    let cancel = move || {
        // SAFETY: only this thread uses the connection, and each object is freed once.
        unsafe {
            let connection = std::ptr::with_exposed_provenance_mut(address);
            let (request, mut message) = (pq::PQgetCancel(connection), [0; 256]);
            pq::PQcancel(request, message.as_mut_ptr(), message.len() as c_int);
            pq::PQfreeCancel(request);
            let _guard = CLOSE_LOCK.lock();
            pq::PQfinish(connection);
        }
        PENDING_COUNT.fetch_sub(1, SeqCst);
    };
    PENDING_COUNT.fetch_add(1, SeqCst);
    if thread::spawn_without_signals(cancel).is_err() {
        PENDING_COUNT.fetch_sub(1, SeqCst);
        // SAFETY: no thread has taken over the connection.
        unsafe { pq::PQfinish(connection) }
    }
}
