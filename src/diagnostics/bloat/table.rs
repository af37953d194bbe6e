//! Estimates the bloat of each table with its TOAST relation and indexes. Locks the table first, and never waits for a lock.

use common::error::Result;
use page::pages_to_bytes;
use stats::sampling::Estimate;

use super::heap::HeapScanResult;
use super::invalid_index::build_invalid_index_row;
use super::listing::{RelationEntry, RelationPart};
use super::row::BloatRow;
use super::sampling::SamplingOptions;
use super::{advice, index};
use crate::diagnostics::action::MaintenanceAction;
use crate::diagnostics::horizon;
use crate::diagnostics::scan::targets::{self, ScanStatus};
use crate::pg::buffer::throttle::ScanDeadline;
use crate::pg::catalog::relation::Relation;
use crate::pg::quote_identifier;
use crate::pg::xact::MvccSnapshot;

/// Parts known to be below `min_bytes` get no row.
pub fn estimate_bloat(
    snapshot: &MvccSnapshot,
    entries: &[RelationEntry],
    options: SamplingOptions,
    min_bytes: u64,
    deadline: &ScanDeadline,
) -> Result<Vec<BloatRow>> {
    let tables = entries.chunk_by(|left, right| left.table == right.table);
    let tables_before_deadline =
        tables.clone().take_while(|_| !deadline.is_expired()).map(|parts| (parts[0].table, parts));
    let results = targets::try_scan_relations(snapshot, tables_before_deadline, |table, parts| {
        estimate_open_table(table, parts, options, min_bytes)
    })?;
    let (mut results, mut rows) = (results.into_iter(), Vec::with_capacity(entries.len()));
    for parts in tables {
        match results.next().unwrap_or(Err(ScanStatus::OverBudget)) {
            Ok(table_rows) => rows.extend(table_rows),
            Err(status) => rows.extend(parts.iter().map(|part| BloatRow::new(snapshot, part, status))),
        }
    }
    rows.retain(|row| row.size_bytes.is_none_or(|size| size >= min_bytes));
    Ok(rows)
}

fn estimate_open_table(
    table: &Relation,
    parts: &[RelationEntry],
    options: SamplingOptions,
    min_bytes: u64,
) -> Result<Vec<BloatRow>> {
    let is_small = |part: &RelationEntry| {
        targets::try_open(table.snapshot(), part.relation)
            .is_ok_and(|part| pages_to_bytes(part.block_count()) < min_bytes)
    };
    if min_bytes > 0 && parts.iter().all(is_small) {
        return Ok(Vec::new());
    }
    let (mut rows, held_xid) = with_table_estimator(table, options, |estimator| {
        let rows = parts.iter().map(|part| estimator.build_row(table.snapshot(), part)).collect::<Result<Vec<_>>>()?;
        Ok((rows, estimator.heap_scan.and_then(HeapScanResult::get_held_xid)))
    })?;
    rows.iter_mut().filter(|row| row.held_bytes > Some(0)).for_each(|row| row.held_xid = held_xid);
    let can_vacuum_remove_held = match held_xid {
        Some(xid) => xid.precedes(horizon::find_vacuum_horizon(table)?.0),
        None => false,
    };
    advice::assign_table_advice(table, &mut rows, can_vacuum_remove_held)?;
    Ok(rows)
}

/// Builds the REINDEX action for `index` with its cost, regardless of the space that it reclaims.
pub fn plan_reindex(table: &Relation, index: &Relation) -> Result<MaintenanceAction> {
    let entry =
        RelationEntry { table: table.oid(), relation: index.oid(), part: RelationPart::Index, catalog_pages: 0 };
    let options = SamplingOptions::new(None, None)?;
    let row = with_table_estimator(table, options, |estimator| estimator.estimate_relation(&entry, index))?;
    Ok(advice::build_reindex_action(table, index, &row))
}

/// Scans the heap of `table`, and passes an estimator that borrows the result to `operation`.
fn with_table_estimator<T>(
    table: &Relation,
    options: SamplingOptions,
    operation: impl FnOnce(&mut TableEstimator<'_>) -> Result<T>,
) -> Result<T> {
    let descriptor = table.get_heap_descriptor();
    let heap_scan =
        descriptor.as_ref().map(|descriptor| HeapScanResult::scan_heap(table, descriptor, options)).transpose()?;
    operation(&mut TableEstimator {
        table,
        heap_scan: heap_scan.as_ref(),
        options,
        chunk_count: None,
        is_heap_sparse: false,
    })
}

struct TableEstimator<'a> {
    table: &'a Relation<'a>,
    heap_scan: Option<&'a HeapScanResult<'a>>,
    options: SamplingOptions,
    /// The TOAST relation's chunks after the rewrite.
    chunk_count: Option<Estimate>,
    /// Only a rewrite can shrink the heap, so a sampled TOAST relation's trailing empty pages need not be counted.
    is_heap_sparse: bool,
}

impl TableEstimator<'_> {
    fn build_row(&mut self, snapshot: &MvccSnapshot, entry: &RelationEntry) -> Result<BloatRow> {
        if entry.part == RelationPart::Heap {
            return self.build_heap_row(entry);
        }
        Ok(
            match targets::try_scan_relation(snapshot, entry.relation, |relation| {
                self.estimate_relation(entry, relation)
            })? {
                Ok(row) => row,
                Err(ScanStatus::Invalid) => build_invalid_index_row(self.table, entry)?,
                Err(status) => BloatRow::new(snapshot, entry, status),
            },
        )
    }

    fn build_heap_row(&mut self, entry: &RelationEntry) -> Result<BloatRow> {
        let Some(heap_scan) = self.heap_scan else {
            return Ok(BloatRow::from_estimate(entry, self.table, self.table.block_count(), None));
        };
        let (estimate, order) = (heap_scan.estimate_heap(), &heap_scan.rewrite.column_order);
        let saved_pages = order.estimate_pages_saved(estimate.current_pages.value).round() as u64;
        let names = order.order.iter().map(|&column_index| quote_identifier(&self.table.get_column_name(column_index)));
        let mut row = BloatRow {
            row_count: Some((heap_scan.estimate_row_count().value * heap_scan.get_advanced_fraction()).round() as u64),
            reorder_saves_bytes: Some(pages_to_bytes(saved_pages)),
            better_column_order: (saved_pages > 0).then(|| names.collect::<Vec<_>>().join(", ")),
            ..BloatRow::from_estimate(entry, self.table, heap_scan.sample.relation_page_count, Some(estimate))
        };
        if heap_scan.sample.is_full_scan() {
            (row.details.trailing_empty_pages, row.details.is_trailing_count_exact) =
                (heap_scan.sample.relation_page_count - heap_scan.rewrite.nonempty_page_count, true);
        } else {
            heap_scan.count_trailing_empty_pages(self.table, heap_scan.sample, &mut row)?;
        }
        self.is_heap_sparse = row.details.trailing_empty_pages == 0 && advice::exceeds_rewrite_threshold(&row);
        row.truncatable_pages = row.details.is_trailing_count_exact.then_some(row.details.trailing_empty_pages);
        Ok(row)
    }

    fn estimate_relation(&mut self, entry: &RelationEntry, relation: &Relation) -> Result<BloatRow> {
        let sample = self.options.choose_sample(relation);
        let estimate = match (self.heap_scan, entry.part) {
            (None, _) => None,
            (Some(heap_scan), RelationPart::Toast) => {
                let (estimate, chunk_count) = heap_scan.estimate_toast(relation, sample)?;
                self.chunk_count = Some(chunk_count);
                Some(estimate)
            }
            (Some(heap_scan), RelationPart::ToastIndex) => Some(
                heap_scan.estimate_toast_index(self.chunk_count.unwrap_or_else(|| heap_scan.estimate_chunk_count())),
            ),
            (Some(heap_scan), _) => index::estimate_index(relation, heap_scan, sample)?,
        };
        let mut row = BloatRow::from_estimate(entry, relation, sample.relation_page_count, estimate);
        match (self.heap_scan, entry.part) {
            (Some(heap_scan), RelationPart::Toast) if sample.is_full_scan() || !self.is_heap_sparse => {
                heap_scan.count_trailing_empty_pages(relation, sample, &mut row)?
            }
            (Some(heap_scan), RelationPart::Index) => {
                row.advice = advice::choose_index_advice(self.table, relation, &row, heap_scan.get_bloat_fraction());
            }
            _ => {}
        }
        Ok(row)
    }
}
