//! Allocates a scan's blocks to its processes in chunks, and estimates how many parallel workers would speed it up.

use std::cell::{Cell, LazyCell};
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use common::ids::BlockNumber;

/// A worker must start, map each buffer that it reads, and exit, so less work does not amortize it.
const MIN_WORK_PER_PROCESS: Duration = Duration::from_millis(16);
const CHUNKS_PER_SCAN: u32 = 128;
pub const MIN_CHUNK_BLOCKS: u32 = 256;

/// Times each chunk of a serial scan. The first chunk is not enough: often only the start of a table is cached.
pub struct WorkerCountEstimator {
    max_workers: usize,
    is_forced: bool,
    /// Lazy, because counting cores reads cgroup files, which a scan that needs no worker can skip.
    core_count: LazyCell<usize>,
    chunk_start_time: Cell<Instant>,
    last_chunk_duration: Cell<Duration>,
    requested_workers: Cell<usize>,
}

impl WorkerCountEstimator {
    pub fn start(max_workers: usize, is_forced: bool, count_cores: fn() -> usize) -> Self {
        let (chunk_start_time, last_chunk_duration) = (Cell::new(Instant::now()), Cell::new(Duration::MAX));
        Self {
            max_workers,
            is_forced,
            core_count: LazyCell::new(count_cores),
            chunk_start_time,
            last_chunk_duration,
            requested_workers: Cell::new(0),
        }
    }

    pub fn requested_workers(&self) -> usize {
        self.requested_workers.get()
    }

    fn finish_chunk(&self, now: Instant, remaining_chunks: u32) {
        let chunk_duration = now - self.chunk_start_time.replace(now);
        // A single slow chunk may be due to preemption, so use the faster of the last two.
        let remaining_work =
            chunk_duration.min(self.last_chunk_duration.replace(chunk_duration)).saturating_mul(remaining_chunks);
        let process_count =
            if self.is_forced { usize::MAX } else { remaining_work.div_duration_f32(MIN_WORK_PER_PROCESS) as usize };
        if let worker_count @ 1.. = self.max_workers.min(process_count.saturating_sub(1)) {
            let spare_cores = (*self.core_count - 1).max(usize::from(self.is_forced));
            self.requested_workers.set(worker_count.min(spare_cores));
        }
    }
}

/// Iterates over the blocks allocated to this process, in ascending chunks.
pub struct ParallelBlockScan<'a> {
    next_block: &'a AtomicU64,
    block_count: u32,
    chunk_size: u32,
    current_chunk: Range<u32>,
    estimator: Option<&'a WorkerCountEstimator>,
}

impl<'a> ParallelBlockScan<'a> {
    /// The iteration ends early once `estimator` requests workers.
    pub(in crate::pg) fn new_serial(
        next_block: &'a AtomicU64,
        block_count: u32,
        estimator: &'a WorkerCountEstimator,
    ) -> Self {
        let chunk_size = (block_count / CHUNKS_PER_SCAN).clamp(MIN_CHUNK_BLOCKS, 4096);
        Self { next_block, block_count, chunk_size, current_chunk: 0..0, estimator: Some(estimator) }
    }

    pub(in crate::pg) fn new_parallel(next_block: &'a AtomicU64, block_count: u32) -> Self {
        // Large chunks sustain kernel read-ahead; many chunks balance the load between processes.
        Self {
            next_block,
            block_count,
            chunk_size: (block_count / CHUNKS_PER_SCAN).clamp(64, 8192),
            current_chunk: 0..0,
            estimator: None,
        }
    }

    #[cold]
    fn allocate_chunk(&mut self) {
        if let Some(estimator) = self.estimator {
            if estimator.requested_workers() == 0 && (1..self.block_count).contains(&self.current_chunk.end) {
                estimator.finish_chunk(Instant::now(), (self.block_count - self.current_chunk.end) / self.chunk_size);
            }
            if estimator.requested_workers() > 0 {
                return;
            }
        }
        let (block_count, chunk_size) = (u64::from(self.block_count), u64::from(self.chunk_size));
        let start = self.next_block.fetch_add(chunk_size, Ordering::Relaxed);
        self.current_chunk = start.min(block_count) as u32..(start + chunk_size).min(block_count) as u32;
    }
}

impl Iterator for ParallelBlockScan<'_> {
    type Item = BlockNumber;

    #[inline]
    fn next(&mut self) -> Option<BlockNumber> {
        if self.current_chunk.is_empty() {
            self.allocate_chunk();
        }
        self.current_chunk.next().map(BlockNumber)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn workers_are_requested_after_two_consecutive_slow_chunks() {
        let estimator = WorkerCountEstimator::start(4, false, || 8);
        let worker_counts = [50, 5000, 50, 500, 500].map(|micros| {
            estimator.finish_chunk(estimator.chunk_start_time.get() + Duration::from_micros(micros), 100);
            estimator.requested_workers()
        });
        assert_eq!(worker_counts, [0, 0, 0, 0, 2]);
    }

    #[test]
    fn each_block_is_allocated_once_across_the_switch_to_parallel() {
        for (block_count, max_workers) in [(0, 1), (256, 1), (257, 1), (100_000, 1), (100_000, 0)] {
            let (next_block, estimator) = (AtomicU64::new(0), WorkerCountEstimator::start(max_workers, true, || 1));
            let mut serial_scan = ParallelBlockScan::new_serial(&next_block, block_count, &estimator);
            let mut blocks: Vec<BlockNumber> = serial_scan.by_ref().collect();
            assert_eq!(
                (serial_scan.next(), estimator.requested_workers() > 0),
                (None, blocks.len() < block_count as usize)
            );
            blocks.extend(ParallelBlockScan::new_parallel(&next_block, block_count));
            assert!(blocks.into_iter().eq((0..block_count).map(BlockNumber)));
        }
    }
}
