//! The distribution of tuples per heap page.

use common::error::Result;
use common::ids::Oid;
use common::text_bar::format_bar;
use page::{LINE_POINTER_SIZE, PAGE_SIZE, heap};
use serde::{Deserialize, Serialize};

use crate::diagnostics::scan::targets::{self, AcceptedKinds};
use crate::pg::buffer::parallel::{self, ParallelBlockScan, ParallelScanJob, export_job};
use crate::pg::buffer::reader::PageReader;
use crate::pg::catalog::relation::Relation;
use crate::pg::xact::MvccSnapshot;

/// Exceeds MaxHeapTuplesPerPage, because a corrupted page may have this many line pointers.
const HISTOGRAM_SIZE: usize = PAGE_SIZE / LINE_POINTER_SIZE;

#[derive(Serialize, Deserialize)]
struct CountTuples;

export_job!(CountTuples);

impl ParallelScanJob for CountTuples {
    type PartialResult = Vec<u64>;

    fn scan_blocks(&self, relation: &Relation, blocks: ParallelBlockScan<'_>) -> Result<Vec<u64>> {
        let mut page_counts = vec![0; HISTOGRAM_SIZE];
        PageReader::new(relation).scan_pages(blocks, |_, page| {
            page_counts[heap::count_tuples(page) as usize] += 1;
            Ok(())
        })?;
        Ok(page_counts)
    }
}

#[derive(Serialize)]
pub struct DensityHistogramRow {
    tuples: u64,
    pages: u64,
    bar: String,
}

pub fn build_histogram(snapshot: &MvccSnapshot, oid: Oid) -> Result<Vec<DensityHistogramRow>> {
    let mut page_counts = vec![0; HISTOGRAM_SIZE];
    targets::for_each_leaf_relation(snapshot, oid, &AcceptedKinds::HEAPS, |relation| {
        for part in parallel::scan_relation(&CountTuples, relation)? {
            page_counts.iter_mut().zip(part).for_each(|(sum, count)| *sum += count);
        }
        Ok(())
    })?;
    let max_page_count = page_counts.iter().copied().max().unwrap_or(0);
    let build_row = |(tuples, pages): (u64, u64)| DensityHistogramRow {
        tuples,
        pages,
        bar: format_bar(pages as f64, max_page_count as f64),
    };
    Ok((0..).zip(page_counts).filter(|&(_, pages)| pages > 0).map(build_row).collect())
}

#[derive(Serialize)]
pub struct DensitySummary {
    pages_total: u64,
    min_tuples_per_page: Option<u64>,
    max_tuples_per_page: Option<u64>,
    avg_tuples_per_page: Option<f64>,
    mode_tuples_per_page: Option<u64>,
}

pub fn summarize_density(snapshot: &MvccSnapshot, oid: Oid) -> Result<DensitySummary> {
    let rows = build_histogram(snapshot, oid)?;
    let get_nonempty_rows = || rows.iter().filter(|row| row.tuples > 0);
    let page_count: u64 = get_nonempty_rows().map(|row| row.pages).sum();
    let tuple_count: u64 = get_nonempty_rows().map(|row| row.tuples * row.pages).sum();
    Ok(DensitySummary {
        pages_total: rows.iter().map(|row| row.pages).sum(),
        min_tuples_per_page: get_nonempty_rows().map(|row| row.tuples).min(),
        max_tuples_per_page: get_nonempty_rows().map(|row| row.tuples).max(),
        // Integer arithmetic, so that a half rounds up as it does in SQL.
        avg_tuples_per_page: (200 * tuple_count + page_count)
            .checked_div(2 * page_count)
            .map(|hundredths| hundredths as f64 / 100.0),
        // Ties go to the smallest count, as in SQL's mode().
        mode_tuples_per_page: get_nonempty_rows().min_by_key(|row| std::cmp::Reverse(row.pages)).map(|row| row.tuples),
    })
}
