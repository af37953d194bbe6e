//! Predicts the gain, the disk space and the work of the steps that shrink a table in place.

use common::error::Result;
use page::{PAGE_SIZE, pages_to_bytes};
use rebuild::toast::index::INDEX_ITEM_BYTES;

use super::survey::{HeapSurvey, IndexSurvey, survey_heap, survey_index};
use super::work::Work;
use crate::diagnostics::bloat::{self, BloatRow, RelationPart};
use crate::diagnostics::scan::targets::ScanStatus;
use crate::maintenance::compaction::can_rebuild_index;
use crate::maintenance::live_size::measure_live_size;
use crate::pg::catalog::relation::Relation;
use crate::pg::executor::spi;
use crate::pg::utils::guc;
use crate::pg::xact::lock_waiters::lock_conflict_error;

/// Covers the error of the model of page splits.
const GROWTH_MARGIN: f64 = 1.15;
/// The smallest free space map and visibility map.
const MAP_PAGES: [(&str, u32); 2] = [("fsm", 3), ("vm", 1)];
/// Ascending inserts fill the leaves of a TOAST index to 90%.
const TOAST_INDEX_DENSITY: f64 = 0.9;

pub struct CompactionPrediction {
    /// Of the heap and the TOAST relation.
    pub data_gain_bytes: u64,
    pub gain_bytes: u64,
    pub peak_disk_bytes: u64,
    pub work: Work,
}

pub fn open_part<'a>(table: &Relation<'a>, row: &BloatRow) -> Result<Relation<'a>> {
    Relation::open_without_waiting(table.snapshot(), row.relation)
        .map_err(|_| lock_conflict_error(table.snapshot(), row.relation))
}

/// Whether the index of `row` is sorted in memory, on a heap of `page_count` pages. The workers of a parallel build always
/// pass their runs through files. Follows `plan_create_index_workers` (planner.c), where the storage parameter
/// parallel_workers overrides both minimums.
pub fn builds_without_sort_files(table: &Relation, page_count: u32, row: &BloatRow, row_count: u64) -> bool {
    const MIN_PARALLEL_MEMORY_BYTES: usize = 64 << 20;
    let meets_minimums = guc::get_maintenance_memory() >= MIN_PARALLEL_MEMORY_BYTES
        && page_count as usize >= guc::get_integer_setting(c"min_parallel_table_scan_size");
    let may_be_parallel = guc::get_integer_setting(c"max_parallel_maintenance_workers") > 0
        && (meets_minimums || table.requests_parallel_workers());
    !may_be_parallel && row.can_sort_in_memory(row_count, guc::get_maintenance_memory() as u64)
}

fn filter_parts(rows: &[BloatRow], part: RelationPart) -> impl Iterator<Item = &BloatRow> {
    rows.iter().filter(move |row| row.part == part && row.status == ScanStatus::Ok)
}

fn survey_indexes(
    table: &Relation,
    rows: &[BloatRow],
    part: RelationPart,
    heap: &HeapSurvey,
    updated_fraction: f64,
) -> Result<Vec<IndexSurvey>> {
    filter_parts(rows, part).map(|row| survey_index(&open_part(table, row)?, heap, updated_fraction)).collect()
}

fn get_gain_bytes(heap: &HeapSurvey) -> u64 {
    pages_to_bytes(heap.page_count - heap.end_block)
}

/// The maps that VACUUM may create for the nonempty relations of `parts`. An index has no visibility map.
pub fn sum_missing_map_bytes(table: &Relation, rows: &[BloatRow], parts: &[RelationPart]) -> Result<u64> {
    let mut bytes = 0;
    for row in rows.iter().filter(|row| parts.contains(&row.part) && row.size_bytes > Some(PAGE_SIZE as u64)) {
        let map_count = if matches!(row.part, RelationPart::Heap | RelationPart::Toast) { 2 } else { 1 };
        for &(fork, page_count) in &MAP_PAGES[..map_count] {
            let fork_bytes = spi::query_value(
                table.snapshot(),
                "SELECT pg_relation_size($1::oid, $2)",
                &[row.relation.into(), fork.into()],
            )?;
            bytes += if fork_bytes == Some(0) { pages_to_bytes(page_count) } else { 0 };
        }
    }
    Ok(bytes)
}

pub fn predict_truncation(table: &Relation, rows: &[BloatRow]) -> Result<Work> {
    let mut work = Work::default();
    for (part, index_part) in
        [(RelationPart::Heap, RelationPart::Index), (RelationPart::Toast, RelationPart::ToastIndex)]
    {
        for row in filter_parts(rows, part) {
            let relation = open_part(table, row)?;
            let empty_page_count = (row.get_trailing_empty_bytes() / PAGE_SIZE as u64) as u32;
            let heap = survey_heap(&relation, relation.block_count().saturating_sub(empty_page_count))?;
            work = work + Work::for_cleanup(&heap, &survey_indexes(table, rows, index_part, &heap, 0.0)?);
        }
    }
    Ok(work)
}

pub fn predict_compaction(table: &Relation, rows: &[BloatRow]) -> Result<CompactionPrediction> {
    let size = measure_live_size(table)?;
    let heap = survey_heap(table, size.heap_boundary)?;
    let toast = match filter_parts(rows, RelationPart::Toast).next() {
        Some(row) => survey_heap(&open_part(table, row)?, size.toast_boundary)?,
        None => HeapSurvey::default(),
    };
    // Rows are assumed to have equal shares of the chunks.
    let updated_fraction =
        (toast.moved_count / toast.live_count.max(1.0)).min(toast.moved_count / heap.live_count.max(1.0));
    let mut toast_indexes = survey_indexes(table, rows, RelationPart::ToastIndex, &toast, 0.0)?;
    for index in &mut toast_indexes {
        // A moved value has a new OID, so its entries are appended.
        index.new_page_count =
            index.new_entry_count * INDEX_ITEM_BYTES as f64 / (TOAST_INDEX_DENSITY * PAGE_SIZE as f64);
    }
    // An update that stays on its page adds no index entry.
    let (updated_bytes, free_bytes) = (heap.live_bytes * updated_fraction, get_gain_bytes(&heap) as f64);
    let heap_growth_bytes = (updated_bytes - free_bytes).max(0.0);
    let indexes =
        survey_indexes(table, rows, RelationPart::Index, &heap, heap_growth_bytes / heap.live_bytes.max(1.0))?;
    let mut work = Work::for_cleanup(&heap, &indexes)
        + Work::for_cleanup(&toast, &toast_indexes)
        + Work::for_heap_moves(&heap)
        + Work::for_chunk_moves(&toast)
        + Work::for_row_updates(heap.live_count * updated_fraction, updated_bytes + heap_growth_bytes)
        + indexes.iter().chain(&toast_indexes).map(Work::for_index_entries).sum();

    // Disk usage relative to the start, in the order of the step. The first VACUUM truncates before any row moves.
    let get_growth =
        |indexes: &[IndexSurvey]| indexes.iter().map(|index| index.new_page_count).sum::<f64>() * PAGE_SIZE as f64;
    let get_trailing_bytes =
        |part| filter_parts(rows, part).map(BloatRow::get_trailing_empty_bytes).sum::<u64>() as f64;
    let (heap_trailing_bytes, toast_trailing_bytes) =
        (get_trailing_bytes(RelationPart::Heap), get_trailing_bytes(RelationPart::Toast));
    let (toast_growth, index_growth) =
        (GROWTH_MARGIN * get_growth(&toast_indexes), GROWTH_MARGIN * get_growth(&indexes));
    let toast_pass_growth =
        toast_growth + if heap_growth_bytes > 0.0 { GROWTH_MARGIN * heap_growth_bytes + index_growth } else { 0.0 };
    let toast_pass_peak = toast_pass_growth - toast_trailing_bytes - heap_trailing_bytes;
    let heap_pass_peak = toast_growth + index_growth - get_gain_bytes(&toast) as f64 - heap_trailing_bytes;
    let data_gain_bytes = get_gain_bytes(&heap) + get_gain_bytes(&toast);
    let mut peak_bytes = toast_pass_peak.max(heap_pass_peak);
    let mut gain_bytes = data_gain_bytes as f64 - get_growth(&indexes) - get_growth(&toast_indexes);

    let index_rows = filter_parts(rows, RelationPart::Index).zip(&indexes).map(|(row, index)| (row, index, &heap));
    let toast_index_rows =
        filter_parts(rows, RelationPart::ToastIndex).zip(&toast_indexes).map(|(row, index)| (row, index, &toast));
    let mut rebuilt_indexes: Vec<_> =
        index_rows.chain(toast_index_rows).filter(|(row, ..)| can_rebuild_index(table, row)).collect();
    rebuilt_indexes.sort_by_key(|(row, ..)| row.get_reindexed_bytes());
    for (row, index, indexed_heap) in rebuilt_indexes {
        let grown_bytes = (index.page_count + index.new_page_count) * PAGE_SIZE as f64;
        let new_bytes = row.get_reindexed_bytes().or(row.size_bytes).unwrap_or(0);
        if grown_bytes > new_bytes as f64 {
            let action = bloat::build_reindex_action(table, &open_part(table, row)?, row);
            // The heap has shrunk by then, to at most 3% above its prediction.
            let (page_count, row_count) =
                (indexed_heap.end_block + indexed_heap.end_block / 32, indexed_heap.live_count as u64);
            let unused_bytes =
                if builds_without_sort_files(table, page_count, row, row_count) { row.details.sort_bytes } else { 0 };
            peak_bytes = peak_bytes.max(action.cost.peak_disk_bytes.saturating_sub(unused_bytes) as f64 - gain_bytes);
            gain_bytes += grown_bytes - new_bytes as f64;
            work = work + Work::for_index_build(indexed_heap.end_block.into(), indexed_heap.live_count, new_bytes);
        }
    }
    let all_parts = [RelationPart::Heap, RelationPart::Toast, RelationPart::Index, RelationPart::ToastIndex];
    let map_bytes = sum_missing_map_bytes(table, rows, &all_parts)?;
    Ok(CompactionPrediction {
        data_gain_bytes,
        gain_bytes: gain_bytes as u64,
        peak_disk_bytes: peak_bytes as u64 + map_bytes,
        work,
    })
}
