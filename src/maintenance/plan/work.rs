//! Converts counts of pages and tuples into WAL and time.

use std::ops::Add;
use std::time::{Duration, Instant};

use common::error::Result;
use page::PAGE_SIZE;

use super::survey::{HeapSurvey, IndexSurvey};
use crate::pg::executor::spi;
use crate::pg::utils::guc;
use crate::pg::xact::Transaction;

/// A record with one block reference and a few bytes of data, such as a row lock.
const RECORD_BYTES: f64 = 56.0;
/// Starting a worker, its catalog changes and its commits.
pub const STEP_OVERHEAD: Work = Work { wal_bytes: 2000.0, micros: 30_000.0 };
const CALIBRATION_SQL: &str =
    "SELECT count(*) FROM (SELECT FROM generate_series(1, 10000) i ORDER BY hashint4(i) OFFSET 0) sorted";
/// What that query took on the machine on which the times below were measured.
const CALIBRATION_MICROS: f64 = 2550.0;

#[derive(Clone, Copy, Default)]
pub struct Work {
    pub wal_bytes: f64,
    /// On an idle server, with the table cached.
    pub micros: f64,
}

impl Add for Work {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { wal_bytes: self.wal_bytes + other.wal_bytes, micros: self.micros + other.micros }
    }
}

impl std::iter::Sum for Work {
    fn sum<I: Iterator<Item = Self>>(parts: I) -> Self {
        parts.fold(Self::default(), Add::add)
    }
}

/// How much longer this server takes than the reference machine.
pub fn measure_slowdown(transaction: &Transaction) -> Result<f64> {
    let mut shortest = Duration::MAX;
    for _ in 0..4 {
        let start_time = Instant::now();
        guc::with_setting(c"work_mem", "4096", || spi::execute(transaction, CALIBRATION_SQL, &[]))?;
        shortest = shortest.min(start_time.elapsed());
    }
    Ok(shortest.as_secs_f64() * 1e6 / CALIBRATION_MICROS)
}

impl Work {
    /// Pruning and the second heap pass each log 2 bytes for a tuple, and the visibility map has a record of its own.
    fn for_heap_vacuum(page_count: f64, dead_count: f64) -> Self {
        Self {
            wal_bytes: 3.0 * RECORD_BYTES * page_count + 4.0 * dead_count,
            micros: 6.0 * page_count + 0.15 * dead_count,
        }
    }

    fn for_index_vacuum(index: &IndexSurvey, dead_count: f64) -> Self {
        let wal_bytes = RECORD_BYTES * index.changed_page_count + 2.0 * dead_count;
        if dead_count > 0.0 {
            Self { wal_bytes, micros: 3.0 * index.page_count + 0.1 * (index.entry_count + index.new_entry_count) }
        } else {
            Self::default()
        }
    }

    /// The first VACUUM and the truncation, with the full-page images of the whole step.
    pub fn for_cleanup(heap: &HeapSurvey, indexes: &[IndexSurvey]) -> Self {
        let image_bytes = heap.image_bytes + indexes.iter().map(|index| index.image_bytes).sum::<f64>();
        let truncated_page_count = f64::from(heap.page_count - heap.end_block);
        Self { wal_bytes: image_bytes, micros: image_bytes / 1000.0 + 3.0 * truncated_page_count }
            + Self::for_heap_vacuum(heap.unvacuumed_page_count, heap.dead_count)
            + indexes.iter().map(|index| Self::for_index_vacuum(index, heap.dead_count)).sum()
    }

    /// Inserts the new entries, and removes the old ones.
    pub fn for_index_entries(index: &IndexSurvey) -> Self {
        let wal_bytes = (RECORD_BYTES - 8.0) * index.new_entry_count
            + index.new_entry_bytes
            + index.new_page_count * PAGE_SIZE as f64 / 2.0;
        Self { wal_bytes, micros: 3.0 * index.new_entry_count } + Self::for_index_vacuum(index, index.new_entry_count)
    }

    /// A move locks its row twice, and logs the whole tuple.
    pub fn for_row_updates(row_count: f64, row_bytes: f64) -> Self {
        Self { wal_bytes: 3.0 * RECORD_BYTES * row_count + row_bytes, micros: 2.8 * row_count + row_bytes / 1000.0 }
    }

    pub fn for_heap_moves(heap: &HeapSurvey) -> Self {
        // An update within a page logs only the bytes that differ, unless it may be decoded.
        let filler_data_bytes = if guc::get_setting(c"wal_level") == "logical" { heap.filler_bytes } else { 0.0 };
        let fillers = Self {
            wal_bytes: (RECORD_BYTES + 16.0) * heap.filler_count + filler_data_bytes,
            micros: 1.0 * heap.filler_count,
        };
        fillers
            + Self::for_row_updates(heap.moved_count, heap.moved_bytes)
            + Self::for_heap_vacuum(heap.changed_page_count, heap.moved_count + heap.filler_count)
            + Self::for_scan(heap.page_count.into(), heap.live_count)
    }

    /// Each chunk is inserted and deleted. The server also tries again to compress an incompressible value.
    pub fn for_chunk_moves(toast: &HeapSurvey) -> Self {
        Self {
            wal_bytes: (2.0 * RECORD_BYTES - 24.0) * toast.moved_count + toast.moved_bytes,
            micros: 4.0 * toast.moved_count + toast.moved_bytes / 200.0,
        } + Self::for_heap_vacuum(toast.changed_page_count, toast.moved_count)
    }

    fn for_scan(page_count: f64, row_count: f64) -> Self {
        Self { wal_bytes: 0.0, micros: 1.5 * page_count + 0.03 * row_count }
    }

    /// A concurrent build scans the heap twice. The WAL omits the free space of each page.
    pub fn for_index_build(heap_page_count: f64, row_count: f64, index_bytes: u64) -> Self {
        let scan = Self::for_scan(heap_page_count, row_count);
        Self {
            wal_bytes: 0.9 * index_bytes as f64 + 20_000.0,
            micros: 10_000.0 + 0.6 * row_count + index_bytes as f64 / 300.0,
        } + scan
            + scan
    }

    /// Without its index builds.
    pub fn for_table_copy(page_count: f64, row_count: f64, new_bytes: u64) -> Self {
        Self { wal_bytes: new_bytes as f64, micros: 0.3 * row_count + new_bytes as f64 / 300.0 }
            + Self::for_scan(page_count, row_count)
    }
}
