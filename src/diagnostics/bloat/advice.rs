//! Chooses the cheapest statements that reclaim a table's space, if the savings justify their locks.

use common::error::Result;
use page::{PAGE_SIZE, pages_to_bytes};

use super::cause::BloatCause;
use super::listing::RelationPart;
use super::row::{Advice, BloatRow};
use crate::diagnostics::action::{self, ActionKind, MaintenanceAction, MaintenanceCost, build_plain_vacuum_sql};
use crate::diagnostics::logical_decoding;
use crate::diagnostics::scan::targets::ScanStatus;
use crate::pg::catalog::relation::Relation;
use crate::pg::utils::guc;
use crate::pg::{server, version};

pub const MIN_RECLAIMED_BYTES: i64 = 1 << 20;
/// Of the heap and its TOAST relation. With autovacuum's defaults, an updated table reuses about a fifth of its size.
pub const MIN_REWRITE_PERCENT: i64 = 33;
/// Of the table with its indexes, all of which a rewrite copies under its lock.
const MIN_TOTAL_PERCENT: i64 = 10;
const MIN_REINDEX_PERCENT: i64 = 20;
const MIN_LOCKING_REINDEX_PERCENT: i64 = 40;
/// A split leaves two half-full pages, and a build fills them to 90%.
const MAX_SPLIT_SLACK_RATIO: f64 = 0.8;
/// REL_TRUNCATE_MINIMUM and REL_TRUNCATE_FRACTION of `should_attempt_truncation`.
const MIN_TRUNCATED_PAGES: u32 = 1000;
const TRUNCATED_PAGES_DIVISOR: u32 = 16;
/// Covers the free space map, the partial blocks of sort tapes and the 1% tolerance of an exact estimate.
const DISK_MARGIN_PERCENT: u64 = 3;
const DISK_MARGIN_BYTES: u64 = 256 << 10;
/// How much larger than after a rewrite a compacted relation may be.
pub const COMPACTION_MARGIN_PERCENT: u64 = 3;
/// MAX_BUFFERS_TO_EXTEND_BY of `RelationAddBlocks` (hio.c).
const MAX_BULK_EXTENSION_PAGES: u32 = 64;
/// What a row's own XLOG_HEAP_INSERT record takes beyond the row's share of a logged page.
const INSERT_RECORD_OVERHEAD_BYTES: u64 = 24;

fn get_size_bytes(row: &BloatRow) -> i64 {
    row.size_bytes.unwrap_or(0) as i64
}

fn exceeds_threshold(reclaimed_bytes: i64, size_bytes: i64, min_percent: i64) -> bool {
    reclaimed_bytes >= MIN_RECLAIMED_BYTES && reclaimed_bytes * 100 >= size_bytes * min_percent
}

/// The rebuilt relations are written one after the other, so only the largest sort counts.
fn estimate_cost<'a>(rows: impl Iterator<Item = &'a BloatRow> + Clone, extra_bytes: u64) -> MaintenanceCost {
    let sum = |get_bytes: fn(&BloatRow) -> Option<u64>| {
        rows.clone().filter_map(|row| get_bytes(row).or(row.size_bytes)).sum::<u64>()
    };
    let sort_bytes = rows.clone().map(|row| row.details.sort_bytes).max().unwrap_or(0);
    let disk_bytes = sum(|row| row.rebuilt_high_bytes) + extra_bytes + sort_bytes;
    MaintenanceCost {
        peak_disk_bytes: disk_bytes + disk_bytes * DISK_MARGIN_PERCENT / 100 + DISK_MARGIN_BYTES,
        wal_bytes: sum(|row| row.rebuilt_bytes) + extra_bytes,
    }
}

fn get_min_reindex_savings(row: &BloatRow) -> i64 {
    row.get_min_reclaimable_bytes() - row.details.reindex_extra_bytes as i64
}

pub fn build_reindex_action(table: &Relation, index: &Relation, row: &BloatRow) -> MaintenanceAction {
    let cost = estimate_cost(std::iter::once(row), row.details.reindex_extra_bytes);
    MaintenanceAction::new_reindex(table, index, get_min_reindex_savings(row).max(0) as u64, cost)
}

/// `heap_bloat_fraction` is the reclaimable fraction of the heap. Index space left by deleted rows stays reclaimed
/// after a rebuild, whereas the free space left by page splits recurs with the next inserts.
pub fn choose_index_advice(
    table: &Relation,
    index: &Relation,
    row: &BloatRow,
    heap_bloat_fraction: f64,
) -> Option<Advice> {
    let (size_bytes, reclaimed_bytes) = (get_size_bytes(row), get_min_reindex_savings(row));
    let slack_bytes = (row.details.split_slack_bytes as f64)
        .min(MAX_SPLIT_SLACK_RATIO * (size_bytes - reclaimed_bytes) as f64) as i64;
    let persistent_savings =
        (reclaimed_bytes - slack_bytes).max(reclaimed_bytes.min((heap_bloat_fraction * size_bytes as f64) as i64));
    if !exceeds_threshold(persistent_savings, size_bytes, MIN_REINDEX_PERCENT) {
        return None;
    }
    let action = build_reindex_action(table, index, row);
    (action.kind != ActionKind::Reindex
        || exceeds_threshold(persistent_savings, size_bytes, MIN_LOCKING_REINDEX_PERCENT))
    .then_some(Advice::Run(action))
}

/// The fewest trailing empty pages that VACUUM truncates from `page_count` pages, and at least `MIN_RECLAIMED_BYTES`.
pub fn get_min_truncation_pages(page_count: u32) -> u32 {
    (page_count / TRUNCATED_PAGES_DIVISOR).clamp(MIN_RECLAIMED_BYTES as u32 / PAGE_SIZE as u32, MIN_TRUNCATED_PAGES)
}

pub fn can_vacuum_truncate() -> bool {
    !version::HAS_OLD_SNAPSHOT_THRESHOLD || guc::get_setting(c"old_snapshot_threshold") == "-1"
}

fn get_truncation_savings(row: &BloatRow) -> i64 {
    let (page_count, trailing_empty_pages) =
        ((get_size_bytes(row) / PAGE_SIZE as i64) as u32, row.details.trailing_empty_pages);
    if trailing_empty_pages >= get_min_truncation_pages(page_count) && can_vacuum_truncate() {
        pages_to_bytes(trailing_empty_pages) as i64
    } else {
        0
    }
}

pub fn exceeds_rewrite_threshold(row: &BloatRow) -> bool {
    exceeds_threshold(row.get_min_reclaimable_bytes(), get_size_bytes(row), MIN_REWRITE_PERCENT)
}

/// The bytes that only a table rewrite reclaims.
fn get_rewrite_only_savings(row: &BloatRow) -> i64 {
    match row.part {
        _ if row.status != ScanStatus::Ok => 0,
        RelationPart::Index => row.get_min_reclaimable_bytes().min(row.details.reindex_extra_bytes as i64).max(0),
        _ => row.get_min_reclaimable_bytes(),
    }
}

/// An index with an inexact estimate is assumed not to grow, unless its point estimate does.
fn get_rewrite_savings(row: &BloatRow) -> i64 {
    match row.status {
        ScanStatus::Ok => row.get_min_reclaimable_bytes().max(row.reclaimable_bytes.unwrap_or(0).min(0)),
        _ => 0,
    }
}

fn choose_table_advice(table: &Relation, rows: &[BloatRow]) -> Result<Option<Advice>> {
    let sum = |get_bytes: fn(&BloatRow) -> i64| rows.iter().map(get_bytes).sum::<i64>();
    let data_size = sum(|row| if row.part == RelationPart::Index { 0 } else { get_size_bytes(row) });
    let (data_savings, truncation_savings) = (sum(get_rewrite_only_savings), sum(get_truncation_savings));
    let total_savings = sum(get_rewrite_savings);
    // The bloat that remains after truncation must exceed the rewrite thresholds by itself.
    let needs_rewrite =
        exceeds_threshold(data_savings - truncation_savings, data_size - truncation_savings, MIN_REWRITE_PERCENT)
            && exceeds_threshold(
                total_savings - truncation_savings,
                sum(get_size_bytes) - truncation_savings,
                MIN_TOTAL_PERCENT,
            );
    let has_uncounted_trailing_pages =
        rows.iter().any(|row| get_truncation_savings(row) > 0 && !row.details.is_trailing_count_exact);
    let is_mostly_truncatable = truncation_savings * 10 >= data_savings * 9;
    if has_uncounted_trailing_pages
        || exceeds_threshold(truncation_savings, data_size, 1) && (!needs_rewrite || is_mostly_truncatable)
    {
        let cost = MaintenanceCost { peak_disk_bytes: 0, wal_bytes: sum(get_size_bytes) as u64 };
        return Ok(Some(Advice::Run(MaintenanceAction::new_truncate(table, truncation_savings as u64, cost))));
    }
    let is_measured = |row: &BloatRow| matches!(row.status, ScanStatus::Ok | ScanStatus::Invalid);
    // If most of the bloat is not yet removable, a rewrite now would require a second ACCESS EXCLUSIVE lock later.
    let is_mostly_held = sum(|row| row.held_bytes.unwrap_or(0)) > total_savings;
    if !needs_rewrite || is_mostly_held || !rows.iter().all(is_measured) {
        return Ok(None);
    }
    if rows.iter().any(|row| row.status == ScanStatus::Invalid && row.part == RelationPart::Index) {
        let is_building = rows.iter().any(|row| row.cause == Some(BloatCause::BuildInProgress));
        return Ok((!is_building).then_some(Advice::DropInvalidIndexFirst));
    }
    let online_action = build_compaction(table, rows)?.or_else(|| build_concurrent_repack(table, rows));
    Ok(Some(Advice::Run(online_action.unwrap_or_else(|| build_locking_rewrite(table, rows)))))
}

/// `None` if `compact_table` would refuse the table, or lose more than a tenth of a rewrite's savings.
/// A standby cannot see the primary's replication slots.
fn build_compaction(table: &Relation, rows: &[BloatRow]) -> Result<Option<MaintenanceAction>> {
    let is_refused = table.is_catalog() || table.is_user_catalog() || table.is_temporary();
    if is_refused || !action::is_extension_database() || !can_vacuum_truncate() || server::in_recovery() {
        return Ok(None);
    }
    let (mut lost_bytes, mut margin_bytes) = (0, 0);
    for row in rows.iter().filter(|row| row.status == ScanStatus::Ok) {
        let rebuilt_bytes = row.rebuilt_bytes.unwrap_or(0);
        let is_exclusion_index = || {
            Relation::open_without_waiting(table.snapshot(), row.relation).is_ok_and(|index| index.is_exclusion_index())
        };
        lost_bytes += match row.part {
            // It is not rebuilt, and may double with the entries of the moved rows.
            RelationPart::Index if is_exclusion_index() => get_rewrite_savings(row).max(0) as u64 + 2 * rebuilt_bytes,
            _ => row.details.reformed_bytes + row.details.reindex_extra_bytes,
        };
        margin_bytes += rebuilt_bytes * COMPACTION_MARGIN_PERCENT / 100;
    }
    let rewrite_savings = sum_rewrite_savings(rows);
    if lost_bytes * 10 > rewrite_savings || logical_decoding::find_consumer(table.snapshot(), table.oid())?.is_some() {
        return Ok(None);
    }
    let reclaimed_bytes = rewrite_savings.saturating_sub(lost_bytes + margin_bytes);
    let schema = action::find_extension_schema(table.snapshot())?;
    Ok(schema.map(|schema| MaintenanceAction::new_compact(table, &schema, reclaimed_bytes, MaintenanceCost::default())))
}

fn sum_rewrite_savings(rows: &[BloatRow]) -> u64 {
    rows.iter().map(get_rewrite_savings).sum::<i64>().max(0) as u64
}

pub fn build_locking_rewrite(table: &Relation, rows: &[BloatRow]) -> MaintenanceAction {
    let cost = estimate_cost(rows.iter().filter(|row| row.status == ScanStatus::Ok), 0);
    MaintenanceAction::new_rewrite(table, sum_rewrite_savings(rows), cost)
}

/// REPACK (CONCURRENTLY) inserts the rows into a new heap, and builds a unique index as REINDEX does, without deduplication.
/// `None` if the table does not qualify, or if that would lose more than a tenth of a rewrite's savings.
pub fn build_concurrent_repack(table: &Relation, rows: &[BloatRow]) -> Option<MaintenanceAction> {
    let rewrite_savings = sum_rewrite_savings(rows);
    let rows = rows.iter().filter(|row| row.status == ScanStatus::Ok);
    let index_extra_bytes: u64 = rows.clone().map(|row| row.details.reindex_extra_bytes).sum();
    if !table.supports_concurrent_repack() || index_extra_bytes * 10 > rewrite_savings {
        return None;
    }
    let heap = rows.clone().find(|row| row.part == RelationPart::Heap)?;
    // Each bulk extension at most doubles the heap.
    let unused_bytes = heap.rebuilt_high_bytes?.min(pages_to_bytes(MAX_BULK_EXTENSION_PAGES));
    let mut cost = estimate_cost(rows, index_extra_bytes + unused_bytes);
    cost.wal_bytes += heap.row_count? * INSERT_RECORD_OVERHEAD_BYTES;
    let reclaimed_bytes = rewrite_savings.checked_sub(index_extra_bytes + unused_bytes)?;
    (reclaimed_bytes >= MIN_RECLAIMED_BYTES as u64)
        .then(|| MaintenanceAction::new_concurrent_repack(table, reclaimed_bytes, cost))
}

/// The index rows in `rows` already have their advice. Table advice is assigned only if `rows` covers the whole table.
/// `can_vacuum_remove_held` is true if a writer in another database holds back the horizon of a rewrite, but not of VACUUM.
pub fn assign_table_advice(table: &Relation, rows: &mut [BloatRow], can_vacuum_remove_held: bool) -> Result<()> {
    let is_whole_table = rows.first().is_some_and(|row| row.part == RelationPart::Heap);
    let is_data = |row: &BloatRow| matches!(row.part, RelationPart::Heap | RelationPart::Toast);
    if let Some(advice) = is_whole_table.then(|| choose_table_advice(table, rows)).transpose()?.flatten() {
        let is_truncation = matches!(&advice, Advice::Run(action) if action.kind == ActionKind::Truncate);
        let get_savings = if is_truncation { get_truncation_savings } else { BloatRow::get_min_reclaimable_bytes };
        let primary_row = rows.iter().rev().filter(|row| is_data(row)).max_by_key(|row| get_savings(row));
        let primary_row = primary_row.map(|row| row.relation);
        for row in rows.iter_mut().filter(|row| row.status == ScanStatus::Ok) {
            let is_primary_row = Some(row.relation) == primary_row;
            if is_primary_row
                || (is_data(row) && get_savings(row) >= MIN_RECLAIMED_BYTES)
                || (!is_truncation && row.advice.is_some())
            {
                (row.advice, row.is_advice_duplicate) = (Some(advice.clone()), !is_primary_row);
            }
        }
    }
    let is_standby = server::in_recovery();
    let dead_bytes: u64 = rows.iter().map(|row| row.details.dead_bytes).sum();
    let mut has_held_row = false;
    for row in rows {
        let is_held = row.cause == Some(BloatCause::HeldTuples)
            && exceeds_threshold(row.held_bytes.unwrap_or(0), get_size_bytes(row), MIN_TOTAL_PERCENT);
        match &row.advice {
            Some(Advice::Run(action)) if is_standby && dead_bytes * 20 > action.reclaimed_bytes => {
                row.advice = Some(Advice::CheckOnPrimary);
            }
            None if is_held => {
                let advice = if can_vacuum_remove_held {
                    Advice::VacuumFirst(build_plain_vacuum_sql(table))
                } else {
                    Advice::FindHolder
                };
                (row.advice, row.is_advice_duplicate) = (Some(advice), std::mem::replace(&mut has_held_row, true));
            }
            _ => {}
        }
    }
    Ok(())
}
