//! Since 18, a read stream passes its reads to I/O workers, which doubles the cost of reads from the OS page cache.
//! So block ranges are read synchronously, and the read stream is used once reads wait for the disk.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use common::ids::BlockNumber;
use pgrx::pg_sys;

use super::{BlockBatch, stream};
use crate::pg::buffer::pin::{BufferRing, PinnedBuffer};

const MAX_RANGE_BLOCKS: usize = 16;
/// About five times the duration of reading `MAX_RANGE_BLOCKS` blocks from the OS page cache.
const SLOW_READ_DURATION: Duration = Duration::from_micros(150);
/// Fewer consecutive slow reads may be due to preemption, or to the page fault on a buffer's first use.
const MAX_SLOW_READS: u8 = 3;

pub struct BatchReader<'a, I: Iterator> {
    ring: &'a BufferRing<'a>,
    stream: stream::BatchReader<'a, I>,
    /// At `MAX_SLOW_READS`, the read stream reads the rest of the batch.
    slow_read_count: u8,
    pinned_buffers: VecDeque<PinnedBuffer>,
}

impl<'a, I: Iterator<Item = u32>> BatchReader<'a, I> {
    pub fn new(ring: &'a BufferRing<'a>, batch: BlockBatch<I>) -> Self {
        Self {
            ring,
            stream: stream::BatchReader::new(ring, batch),
            slow_read_count: 0,
            pinned_buffers: VecDeque::new(),
        }
    }

    pub fn batch(&mut self) -> &mut BlockBatch<I> {
        self.stream.batch()
    }

    #[inline]
    pub fn next(&mut self) -> Option<PinnedBuffer> {
        if self.pinned_buffers.is_empty() {
            if self.slow_read_count == MAX_SLOW_READS || self.ring.relation.is_temporary() {
                let pinned = self.stream.next();
                self.slow_read_count = if pinned.is_some() { MAX_SLOW_READS } else { MAX_SLOW_READS - 1 };
                return pinned;
            }
            let (range, start_time) = (self.take_block_range()?, Instant::now());
            self.read_block_range(range);
            self.slow_read_count = if start_time.elapsed() > SLOW_READ_DURATION { self.slow_read_count + 1 } else { 0 };
        }
        self.pinned_buffers.pop_front()
    }

    fn take_block_range(&mut self) -> Option<std::ops::Range<u32>> {
        // SAFETY: reads of backend-local state.
        let max_blocks = unsafe { pg_sys::GetAdditionalPinLimit().min(pg_sys::io_combine_limit as u32) }
            .min(MAX_RANGE_BLOCKS as u32);
        let batch = self.batch();
        let first_block = batch.next()?;
        let mut end_block = first_block + 1;
        while end_block - first_block < max_blocks && batch.blocks.peek() == Some(&end_block) && batch.next().is_some()
        {
            end_block += 1;
        }
        Some(first_block..end_block)
    }

    fn read_block_range(&mut self, range: std::ops::Range<u32>) {
        let (relation, mut buffers, mut read_count) = (self.ring.relation, [0; MAX_RANGE_BLOCKS], 0);
        while read_count < range.len() {
            let (first_block, mut block_count) = (range.start + read_count as u32, (range.len() - read_count) as i32);
            // SAFETY: the steps of ReadBuffer, for blocks of an open relation. `block_count` entries are free.
            // StartReadBuffers may read fewer, and leave the next ones pinned in the array for the following call.
            unsafe {
                let mut operation = pg_sys::ReadBuffersOperation {
                    rel: relation.0,
                    smgr: pg_sys::smgropen(relation.data().rd_locator, relation.data().rd_backend),
                    persistence: relation.class_form().relpersistence,
                    forknum: pg_sys::ForkNumber::MAIN_FORKNUM,
                    strategy: self.ring.strategy,
                    ..Default::default()
                };
                let (remaining_buffers, flags) =
                    (buffers[read_count..].as_mut_ptr(), pg_sys::READ_BUFFERS_SYNCHRONOUSLY as i32);
                if pg_sys::StartReadBuffers(&raw mut operation, remaining_buffers, first_block, &mut block_count, flags)
                {
                    pg_sys::WaitReadBuffers(&raw mut operation);
                }
            }
            read_count += block_count as usize;
        }
        self.pinned_buffers
            .extend(range.zip(buffers).map(|(block, buffer)| PinnedBuffer { block: BlockNumber(block), buffer }));
    }
}
