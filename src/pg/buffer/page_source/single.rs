//! Before 17: one block per read. Kernel read-ahead covers sequential blocks, and PrefetchBuffer covers the others.

use std::collections::VecDeque;

use common::ids::BlockNumber;
use pgrx::pg_sys;

use super::BlockBatch;
use crate::pg::buffer::pin::{BufferRing, PinnedBuffer};

const PREFETCH_DISTANCE: usize = 32;

pub struct BatchReader<'a, I: Iterator> {
    ring: &'a BufferRing<'a>,
    batch: BlockBatch<I>,
    prefetch_queue: VecDeque<u32>,
    expected_block: u32,
}

impl<'a, I: Iterator<Item = u32>> BatchReader<'a, I> {
    pub fn new(ring: &'a BufferRing<'a>, batch: BlockBatch<I>) -> Self {
        Self { ring, batch, prefetch_queue: VecDeque::new(), expected_block: 0 }
    }

    pub fn batch(&mut self) -> &mut BlockBatch<I> {
        &mut self.batch
    }

    #[inline]
    pub fn next(&mut self) -> Option<PinnedBuffer> {
        while self.prefetch_queue.len() < PREFETCH_DISTANCE
            && let Some(block) = self.batch.next()
        {
            if block != self.expected_block && !self.prefetch_queue.is_empty() {
                // SAFETY: a prefetch hint for a block of an open relation.
                unsafe { pg_sys::PrefetchBuffer(self.ring.relation.0, pg_sys::ForkNumber::MAIN_FORKNUM, block) };
            }
            self.expected_block = block.wrapping_add(1);
            self.prefetch_queue.push_back(block);
        }
        self.prefetch_queue.pop_front().map(|block| self.ring.pin_block(BlockNumber(block)))
    }
}
