//! Shared memory, typed. `Zeroable + Sync` in practice means structs of atomics, so access needs no lock.

use std::ffi::CStr;
use std::marker::PhantomData;

use bytemuck::Zeroable;
use pgrx::pg_sys;

/// The index of AddinShmemInitLock in MainLWLockArray, the same on 13 to 19.
const ADDIN_SHMEM_INIT_LOCK: usize = 21;

/// A small struct in the main shared memory segment, allocated on first use from its spare space, so that
/// shared_preload_libraries is not required.
pub fn get_or_init_shmem_struct<T: Zeroable + Sync>(name: &'static CStr) -> &'static T {
    // SAFETY: the lock makes allocation and zeroing atomic. The server rejects an existing name with another size.
    unsafe {
        let lock = &raw mut (*pg_sys::MainLWLockArray.add(ADDIN_SHMEM_INIT_LOCK)).lock;
        pg_sys::LWLockAcquire(lock, pg_sys::LWLockMode::LW_EXCLUSIVE);
        let mut found = false;
        let address = pg_sys::ShmemInitStruct(name.as_ptr(), size_of::<T>(), &mut found).cast::<T>();
        if !found {
            address.write_bytes(0, 1);
        }
        pg_sys::LWLockRelease(lock);
        &*address
    }
}

#[repr(C, align(128))]
struct SegmentHeader<H> {
    slot_count: usize,
    payload_bytes: usize,
    state: H,
}

/// A DSM segment with a state `H`, an array of slots `S`, and an immutable payload. It exists until the last detach.
pub struct DsmSegment<H, S = ()> {
    raw: *mut pg_sys::dsm_segment,
    header: *mut SegmentHeader<H>,
    slots: PhantomData<S>,
}

impl<H: Zeroable + Sync, S: Zeroable + Sync> DsmSegment<H, S> {
    pub fn create(slot_count: usize, payload: &[u8]) -> Self {
        let size = size_of::<SegmentHeader<H>>() + slot_count * size_of::<S>() + payload.len();
        // SAFETY: the segment has `size` bytes, and no other process has its handle yet.
        unsafe {
            let segment = Self::pin_mapping(pg_sys::dsm_create(size, 0));
            segment.header.cast::<u8>().write_bytes(0, size);
            (*segment.header).slot_count = slot_count;
            (*segment.header).payload_bytes = payload.len();
            segment.payload_address().copy_from_nonoverlapping(payload.as_ptr(), payload.len());
            segment
        }
    }

    /// # Safety
    /// `handle` is that of a segment with the same `H` and `S`.
    pub(in crate::pg) unsafe fn attach(handle: u32) -> Option<Self> {
        // SAFETY: guaranteed by the caller.
        unsafe {
            let raw = pg_sys::dsm_attach(handle);
            (!raw.is_null()).then(|| Self::pin_mapping(raw))
        }
    }

    /// A pinned mapping outlives the transaction.
    unsafe fn pin_mapping(raw: *mut pg_sys::dsm_segment) -> Self {
        const { assert!(align_of::<S>() <= align_of::<SegmentHeader<H>>()) };
        // SAFETY: callers pass a segment that is attached.
        unsafe {
            pg_sys::dsm_pin_mapping(raw);
            Self { raw, header: pg_sys::dsm_segment_address(raw).cast(), slots: PhantomData }
        }
    }

    pub(in crate::pg) fn handle(&self) -> u32 {
        // SAFETY: attached.
        unsafe { pg_sys::dsm_segment_handle(self.raw) }
    }

    pub fn state(&self) -> &H {
        // SAFETY: mapped while `self` lives, and valid since it was zeroed.
        unsafe { &(*self.header).state }
    }

    pub fn slots(&self) -> &[S] {
        // SAFETY: as in `state`; the slots follow the header.
        unsafe { std::slice::from_raw_parts(self.header.add(1).cast(), (*self.header).slot_count) }
    }

    fn payload_address(&self) -> *mut u8 {
        // SAFETY: the payload follows the slots.
        unsafe { self.header.add(1).cast::<S>().add((*self.header).slot_count).cast() }
    }

    pub fn payload(&self) -> &[u8] {
        // SAFETY: written once, before any other process attached.
        unsafe { std::slice::from_raw_parts(self.payload_address(), (*self.header).payload_bytes) }
    }
}

impl<H, S> Drop for DsmSegment<H, S> {
    fn drop(&mut self) {
        // SAFETY: detached once. An abort does not detach a pinned mapping, so this also runs during unwinding.
        unsafe { pg_sys::dsm_detach(self.raw) }
    }
}
