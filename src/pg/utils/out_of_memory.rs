//! Keeps a failed allocation from aborting the process, which would restart the whole cluster.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::ptr::null_mut;

use pgrx::pg_sys;
use pgrx::pg_sys::errcodes::PgSqlErrorCode;
use rustix::mm::{MapFlags, ProtFlags, mmap_anonymous, munmap};

// Declared again without the guard of pgrx, which may allocate.
unsafe extern "C-unwind" {
    pub(super) fn ThrowErrorData(data: *mut pg_sys::ErrorData);
}

/// AllocSet retries a failed block allocation with smaller sizes, down to 1 MB.
const RESERVE_BYTES: usize = 4 << 20;
const OUT_OF_MEMORY: c_int = PgSqlErrorCode::ERRCODE_OUT_OF_MEMORY as c_int;

unsafe extern "C-unwind" {
    fn geterrcode() -> c_int;
}

thread_local! {
    /// Untouched address space. Releasing it lets an out-of-memory error be copied and unwound.
    static RESERVE: Cell<*mut c_void> = const { Cell::new(null_mut()) };
}

#[inline]
pub(in crate::pg) fn restore_reserve() {
    if RESERVE.get().is_null() {
        // SAFETY: a new private mapping.
        let reserve =
            unsafe { mmap_anonymous(null_mut(), RESERVE_BYTES, ProtFlags::READ | ProtFlags::WRITE, MapFlags::PRIVATE) };
        RESERVE.set(reserve.unwrap_or(null_mut()));
    }
}

/// False if it had been released already.
fn release_reserve() -> bool {
    let reserve = RESERVE.replace(null_mut());
    // SAFETY: mapped by `restore_reserve`, and never read or written.
    !reserve.is_null() && unsafe { munmap(reserve, RESERVE_BYTES) }.is_ok()
}

/// An error context callback. It runs for every message, also in a critical section, so it must not allocate.
/// pgrx copies each server error, and would not survive a second error from that copy.
pub(in crate::pg) unsafe extern "C-unwind" fn capture_error_callback(_: *mut c_void) {
    // SAFETY: a message is being reported.
    if unsafe { geterrcode() } == OUT_OF_MEMORY && !release_reserve() {
        terminate_backend();
    }
}

/// FATAL neither returns nor longjmps, so it is safe at any point in Rust code.
#[cold]
fn terminate_backend() {
    let mut data = pg_sys::ErrorData {
        elevel: pg_sys::FATAL as c_int,
        sqlerrcode: OUT_OF_MEMORY,
        filename: c"pg_bench_lab".as_ptr(),
        message: c"out of memory".as_ptr().cast_mut(),
        detail: c"An allocation failed in pg_bench_lab.".as_ptr().cast_mut(),
        ..Default::default()
    };
    // SAFETY: the server copies the strings into ErrorContext. The context callbacks are cleared to avoid recursion.
    unsafe {
        pg_sys::error_context_stack = null_mut();
        ThrowErrorData(&raw mut data);
    }
}

/// An allocator may not unwind, so it cannot raise an ERROR.
struct BackendAllocator;

#[cfg_attr(not(test), global_allocator)]
#[cfg_attr(test, expect(dead_code))]
static ALLOCATOR: BackendAllocator = BackendAllocator;

#[inline]
fn allocate_or_terminate(allocate: impl Fn() -> *mut u8) -> *mut u8 {
    let mut address = allocate();
    if address.is_null() && release_reserve() {
        address = allocate();
    }
    // A query cancel thread must not call server functions, so it retries instead.
    while address.is_null() && rustix::thread::gettid() != rustix::process::getpid() {
        std::thread::sleep(std::time::Duration::from_millis(10));
        address = allocate();
    }
    if address.is_null() {
        terminate_backend();
    }
    address
}

// SAFETY: each method forwards its arguments to the system allocator, whose failures have no side effects.
unsafe impl GlobalAlloc for BackendAllocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: guaranteed by the caller.
        allocate_or_terminate(|| unsafe { System.alloc(layout) })
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: guaranteed by the caller.
        allocate_or_terminate(|| unsafe { System.alloc_zeroed(layout) })
    }

    unsafe fn realloc(&self, address: *mut u8, layout: Layout, new_size: usize) -> *mut u8 {
        // SAFETY: guaranteed by the caller.
        allocate_or_terminate(|| unsafe { System.realloc(address, layout, new_size) })
    }

    unsafe fn dealloc(&self, address: *mut u8, layout: Layout) {
        // SAFETY: guaranteed by the caller.
        unsafe { System.dealloc(address, layout) }
    }
}
