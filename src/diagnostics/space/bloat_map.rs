//! The distribution of dead tuples and free space over a heap's block ranges.

use common::error::Result;
use common::ids::{BlockNumber, Oid};
use page::pages_to_bytes;
use page::space_usage::SpaceUsage;
use page::visibility::TupleStatus;
use serde::Serialize;
use stats::sampling::BlockSample;

use crate::diagnostics::scan::targets;
use crate::pg::buffer::reader::PageReader;
use crate::pg::catalog::relation::Relation;
use crate::pg::xact::{MvccSnapshot, xact_status};

const MAX_BLOCK_RANGES: u32 = 100;
const SAMPLE_PAGES_PER_RANGE: f64 = 32.0;

/// Fractions of the bytes in one block range.
#[derive(Serialize)]
pub struct BlockRangeUsage {
    dead: f64,
    held: f64,
    free: f64,
}

/// Returns no ranges if the relation is not a heap or cannot be read.
pub fn build_bloat_map(snapshot: &MvccSnapshot, oid: Oid) -> Result<Vec<BlockRangeUsage>> {
    Ok(targets::try_scan_heap(snapshot, oid, measure_block_ranges)?.1.unwrap_or_default())
}

fn measure_block_ranges(relation: &Relation) -> Result<Vec<BlockRangeUsage>> {
    let page_count = relation.block_count();
    let range_count = page_count.min(MAX_BLOCK_RANGES);
    let (reader, mut checker) = (
        PageReader::new(relation),
        xact_status::create_visibility_checker(relation.snapshot(), relation.get_current_horizon()),
    );
    let get_range_start =
        |range_index: u32| (u64::from(range_index) * u64::from(page_count) / u64::from(range_count)) as u32;
    let measure_range = |range_index: u32| {
        let (first_block, block_count, mut usage) = (
            get_range_start(range_index),
            get_range_start(range_index + 1) - get_range_start(range_index),
            SpaceUsage::default(),
        );
        let blocks = BlockSample::new(block_count, SAMPLE_PAGES_PER_RANGE / f64::from(block_count), range_index.into())
            .iter_blocks();
        reader.scan_pages(blocks.map(|block| BlockNumber(first_block + block.0)), |_, page| {
            usage.add_heap_page(page, |tuple| checker.get_status(tuple))
        })?;
        let to_fraction = |bytes: u64| bytes as f64 / pages_to_bytes(usage.page_count) as f64;
        Ok(BlockRangeUsage {
            dead: to_fraction(
                usage.sum_tuples(&[TupleStatus::Dead, TupleStatus::Aborted]).bytes + usage.dead_line_pointers.bytes,
            ),
            held: to_fraction(usage.sum_tuples(&[TupleStatus::RecentlyDead]).bytes),
            free: to_fraction(usage.free_bytes + usage.zero_pages.bytes),
        })
    };
    (0..range_count).map(measure_range).collect()
}
