//! Pins the blocks of a scan in order, by the cheapest available method.
//!
//! For a cached page, the buffer mapping table lookup dominates the cost. Pages that were read in together are in
//! adjacent buffers, so `last_buffer + 1` is tried first.

#[cfg_attr(feature = "since18", path = "ranges.rs")]
#[cfg_attr(all(feature = "since17", not(feature = "since18")), path = "stream.rs")]
#[cfg_attr(not(feature = "since17"), path = "single.rs")]
mod reads;
#[cfg(feature = "since18")]
mod stream;

use common::ids::BlockNumber;
use pgrx::pg_sys;

use super::pin::{BufferRing, PinnedBuffer};
use crate::pg::compat;

use reads::BatchReader;

/// Each consecutive miss doubles the number of blocks read without trying the adjacent buffer, up to this limit.
const MAX_BACKOFF_BLOCKS: u32 = 4096;

pub(super) struct BufferSource<'a, I: Iterator<Item = u32>> {
    ring: &'a BufferRing<'a>,
    batch_reader: BatchReader<'a, I>,
    is_reading: bool,
    last_buffer: pg_sys::Buffer,
    backoff_blocks: u32,
}

/// The blocks not yet read. The batch reader may consume `remaining_blocks` of them.
struct BlockBatch<I: Iterator> {
    blocks: std::iter::Peekable<I>,
    remaining_blocks: u32,
}

impl<I: Iterator<Item = u32>> Iterator for BlockBatch<I> {
    type Item = u32;

    fn next(&mut self) -> Option<u32> {
        self.remaining_blocks = self.remaining_blocks.checked_sub(1)?;
        self.blocks.next()
    }
}

impl<'a, I: Iterator<Item = u32>> BufferSource<'a, I> {
    pub fn new(ring: &'a BufferRing<'a>, blocks: I) -> Self {
        let batch_reader = BatchReader::new(ring, BlockBatch { blocks: blocks.peekable(), remaining_blocks: 0 });
        Self { ring, batch_reader, is_reading: false, last_buffer: 0, backoff_blocks: 1 }
    }

    #[inline]
    pub fn next(&mut self) -> Option<PinnedBuffer> {
        loop {
            if self.is_reading {
                if let Some(pinned) = self.batch_reader.next() {
                    self.last_buffer = pinned.buffer;
                    return Some(pinned);
                }
                self.is_reading = false;
            }
            let batch = self.batch_reader.batch();
            let (block, buffer) = (*batch.blocks.peek()?, self.last_buffer + 1);
            // SAFETY: the range excludes the local buffers of a temporary table, whose numbers are negative.
            if unsafe {
                (2..=pg_sys::NBuffers).contains(&buffer)
                    && compat::try_pin_recent_buffer(self.ring.relation.data(), block, buffer)
            } {
                batch.blocks.next();
                (self.last_buffer, self.backoff_blocks) = (buffer, 1);
                return Some(PinnedBuffer { block: BlockNumber(block), buffer });
            }
            if self.backoff_blocks == 1 {
                // A single miss is often only a gap in the buffer sequence, which does not justify a read stream.
                batch.blocks.next();
                let pinned = self.ring.pin_block(BlockNumber(block));
                (self.last_buffer, self.backoff_blocks) = (pinned.buffer, 2);
                return Some(pinned);
            }
            batch.remaining_blocks = self.backoff_blocks;
            (self.is_reading, self.backoff_blocks) = (true, MAX_BACKOFF_BLOCKS.min(self.backoff_blocks * 2));
        }
    }
}
