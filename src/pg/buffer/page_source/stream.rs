//! Since 17: a read stream, which combines and overlaps reads.

use std::ffi::c_void;

use common::ids::BlockNumber;
use pgrx::pg_sys;

use super::BlockBatch;
use crate::pg::buffer::pin::{BufferRing, PinnedBuffer};

/// READ_STREAM_USE_BATCHING, on 18. It is allowed because the callback takes no lock.
const USE_BATCHING: u32 = if cfg!(feature = "since18") { 8 } else { 0 };

pub struct BatchReader<'a, I: Iterator> {
    ring: &'a BufferRing<'a>,
    /// From a `Box`, so that the stream can point to it.
    batch: *mut BlockBatch<I>,
    /// Null until the first read.
    stream: *mut pg_sys::ReadStream,
}

unsafe extern "C-unwind" fn next_block_callback<I: Iterator<Item = u32>>(
    _: *mut pg_sys::ReadStream,
    batch: *mut c_void,
    per_buffer_data: *mut c_void,
) -> pg_sys::BlockNumber {
    // SAFETY: `next` passed the iterator, and requested per-buffer data of the size of a block number.
    unsafe {
        let block = (*batch.cast::<BlockBatch<I>>()).next().unwrap_or(pg_sys::InvalidBlockNumber);
        per_buffer_data.cast::<u32>().write(block);
        block
    }
}

impl<'a, I: Iterator<Item = u32>> BatchReader<'a, I> {
    pub fn new(ring: &'a BufferRing<'a>, batch: BlockBatch<I>) -> Self {
        Self { ring, batch: Box::into_raw(Box::new(batch)), stream: std::ptr::null_mut() }
    }

    pub fn batch(&mut self) -> &mut BlockBatch<I> {
        // SAFETY: the stream uses it only inside `next`.
        unsafe { &mut *self.batch }
    }

    /// After returning `None`, the next call resumes from the iterator.
    #[inline]
    pub fn next(&mut self) -> Option<PinnedBuffer> {
        let mut per_buffer_data = std::ptr::null_mut();
        // SAFETY: the iterator and the ring outlive the stream. A valid buffer's per-buffer data is its block number.
        unsafe {
            if self.stream.is_null() {
                self.stream = pg_sys::read_stream_begin_relation(
                    (pg_sys::READ_STREAM_MAINTENANCE | USE_BATCHING) as i32,
                    self.ring.strategy,
                    self.ring.relation.0,
                    pg_sys::ForkNumber::MAIN_FORKNUM,
                    Some(next_block_callback::<I>),
                    self.batch.cast(),
                    size_of::<u32>(),
                );
            }
            let buffer = pg_sys::read_stream_next_buffer(self.stream, &mut per_buffer_data);
            if buffer == 0 {
                pg_sys::read_stream_reset(self.stream);
                return None;
            }
            Some(PinnedBuffer { block: BlockNumber(per_buffer_data.cast::<u32>().read()), buffer })
        }
    }
}

impl<I: Iterator> Drop for BatchReader<'_, I> {
    fn drop(&mut self) {
        // SAFETY: each is released once, the stream first.
        unsafe {
            if !self.stream.is_null() && !std::thread::panicking() {
                pg_sys::read_stream_end(self.stream);
            }
            drop(Box::from_raw(self.batch));
        }
    }
}
