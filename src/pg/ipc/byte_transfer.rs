//! Passes a byte string of any size to another process, in a DSM segment of its own.

use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::time::Duration;

use bytemuck::Zeroable;

use super::interrupt;
use super::latch::SharedLatch;
use super::shared_memory::DsmSegment;

/// For one sender and one receiver, and used once.
#[derive(Zeroable)]
pub struct ByteTransfer {
    /// 0, which is DSM_HANDLE_INVALID, unless a segment awaits the receiver.
    segment_handle: AtomicU32,
    is_received: AtomicBool,
    sender_latch: SharedLatch,
}

impl ByteTransfer {
    /// Returns once the receiver has copied `bytes`, because the segment ends with its last mapping.
    pub fn send(&self, bytes: &[u8], receiver_latch: &SharedLatch) {
        let segment = DsmSegment::<()>::create(0, bytes);
        self.sender_latch.register();
        self.segment_handle.store(segment.handle(), Ordering::SeqCst);
        receiver_latch.set();
        while !self.is_received.load(Ordering::SeqCst) {
            interrupt::wait_latch(Duration::from_secs(1));
        }
    }

    /// `None` if nothing has been sent, or if the sender has exited.
    pub fn try_receive(&self) -> Option<Vec<u8>> {
        let handle = Some(self.segment_handle.swap(0, Ordering::SeqCst)).filter(|&handle| handle != 0)?;
        // SAFETY: only `send` stores a handle, and it creates a segment of this type.
        let bytes = unsafe { DsmSegment::<()>::attach(handle) }?.payload().to_vec();
        self.is_received.store(true, Ordering::SeqCst);
        self.sender_latch.set();
        Some(bytes)
    }
}
