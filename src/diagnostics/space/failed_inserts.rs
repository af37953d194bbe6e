//! Counts the tuples of aborted inserts. VACUUM and pruning remove them, so the counts are lower bounds.

use std::cell::LazyCell;

use common::error::Result;
use common::ids::{BlockNumber, Oid};
use common::row;
use page::Tid;
use page::columns::{AttrLength, ColumnDescriptor, Varlena};
use page::heap::{self, HeapTuple};
use page::visibility::TupleStatus;
use rebuild::toast::chunks;
use serde::{Deserialize, Serialize};

use crate::diagnostics::action::build_plain_vacuum_sql;
use crate::diagnostics::bloat;
use crate::diagnostics::scan::leaf_chain;
use crate::diagnostics::scan::targets::{self, ScanStatus};
use crate::pg::buffer::parallel::{self, ParallelBlockScan, ParallelScanJob, export_job};
use crate::pg::buffer::reader::PageReader;
use crate::pg::catalog::relation::{Relation, RelationKind};
use crate::pg::executor::spi;
use crate::pg::server;
use crate::pg::xact::{MvccSnapshot, xact_status};

/// Each process keeps at most this many TIDs of aborted tuples, to find the indexes that point to them.
const MAX_ABORTED_TIDS: usize = 16_384;
/// With fewer aborted tuples, or under 1% of the rows, there is no advice.
const MIN_ADVISED_TUPLES: u64 = 100;
/// SEQ_LOG_VALS: a sequence's WAL record, and so its page on a standby, is up to this many values ahead.
const PRELOGGED_VALUES: u64 = 32;

#[derive(Default, Serialize, Deserialize)]
struct AbortedTupleStats {
    row_count: u64,
    aborted_tuples: u64,
    aborted_bytes: u64,
    toast_bytes: u64,
    aborted_updates: u64,
    aborted_tids: Vec<(BlockNumber, u16)>,
}

#[derive(Serialize, Deserialize)]
struct FindAbortedTuples;

export_job!(FindAbortedTuples);

/// The size of the TOAST chunks of `tuple`. Decoding errors are ignored: an aborted tuple may have columns that were rolled back.
fn sum_toast_bytes(tuple: HeapTuple<'_>, columns: &[ColumnDescriptor]) -> u64 {
    let fields = columns.iter().zip(tuple.iter_values(columns).map_while(Result::ok));
    let values = fields
        .filter(|(column, _)| column.layout.length == AttrLength::Variable)
        .filter_map(|(_, field)| Varlena::new(field?).ok());
    values.filter(Varlena::is_external).flat_map(|value| chunks::iter_chunk_lengths(value.stored_bytes)).sum::<usize>()
        as u64
}

impl ParallelScanJob for FindAbortedTuples {
    type PartialResult = AbortedTupleStats;

    fn scan_blocks(&self, relation: &Relation, blocks: ParallelBlockScan<'_>) -> Result<AbortedTupleStats> {
        let (columns, mut stats) = (LazyCell::new(|| relation.get_columns()), AbortedTupleStats::default());
        let mut checker = xact_status::create_visibility_checker(relation.snapshot(), relation.get_current_horizon());
        let reader = PageReader::new(relation);
        reader.scan_pages(blocks, |block, page| {
            if page.is_all_visible() {
                stats.row_count += u64::from(heap::count_tuples(page));
                return Ok(());
            }
            heap::for_each_tuple(page, |offset, tuple| {
                reader.prefetch_next_tuple();
                match checker.get_status(tuple)? {
                    TupleStatus::Aborted if tuple.is_update() => stats.aborted_updates += 1,
                    TupleStatus::Aborted => {
                        stats.aborted_tuples += 1;
                        stats.aborted_bytes += tuple.length() as u64;
                        stats.toast_bytes += if tuple.has_external() { sum_toast_bytes(tuple, &columns) } else { 0 };
                        stats
                            .aborted_tids
                            .extend((stats.aborted_tids.len() < MAX_ABORTED_TIDS).then_some((block, offset)));
                    }
                    TupleStatus::Live | TupleStatus::DeleteInProgress => stats.row_count += 1,
                    TupleStatus::InsertInProgress => stats.row_count += u64::from(!tuple.is_update()),
                    _ => {}
                }
                Ok(())
            })
        })?;
        Ok(stats)
    }
}

#[derive(Serialize)]
pub struct FailedInsertRow {
    relation: Oid,
    status: ScanStatus,
    #[serde(flatten, serialize_with = "row::serialize_or_nulls")]
    metrics: Option<FailedInsertMetrics>,
}

#[derive(Default, Serialize)]
struct FailedInsertMetrics {
    aborted_tuples: u64,
    aborted_bytes: u64,
    toast_bytes: u64,
    aborted_updates: u64,
    sequence_gap: Option<u64>,
    indexes_hit_first: serde_json::Value,
    advice: Option<String>,
}

pub fn build_failed_insert_report(snapshot: &MvccSnapshot, root: Option<Oid>) -> Result<Vec<FailedInsertRow>> {
    let tables = targets::list_tables(snapshot, root)?;
    let results = targets::try_scan_relations(snapshot, tables.iter().map(|&table| (table, ())), |table, ()| {
        (table.kind() == RelationKind::Heap).then(|| measure_failed_inserts(table)).transpose()
    })?;
    let build_row = |(relation, result): (Oid, Result<Option<FailedInsertMetrics>, ScanStatus>)| FailedInsertRow {
        relation,
        status: ScanStatus::from_result(&result),
        metrics: result.ok().flatten(),
    };
    let mut rows: Vec<FailedInsertRow> = tables.into_iter().zip(results).map(build_row).collect();
    rows.sort_by_key(|row| {
        std::cmp::Reverse(row.metrics.as_ref().map(|metrics| metrics.aborted_bytes + metrics.toast_bytes))
    });
    targets::report_skipped_relations(snapshot, rows.iter().map(|row| (row.relation, row.status)));
    Ok(rows)
}

fn measure_failed_inserts(table: &Relation) -> Result<FailedInsertMetrics> {
    let parts = parallel::scan_relation(&FindAbortedTuples, table)?;
    let sum = |get_count: fn(&AbortedTupleStats) -> u64| parts.iter().map(get_count).sum::<u64>();
    let mut aborted_tids: Vec<Tid> =
        parts.iter().flat_map(|part| &part.aborted_tids).map(|&(block, offset)| Tid { block, offset }).collect();
    aborted_tids.sort_unstable();
    let (preceding_indexes, violated_index) = find_preceding_indexes(table, &aborted_tids)?.unzip();
    // After an OID wraparound, a rebuilt index would not sort after the violated one.
    let is_reorderable = violated_index.flatten().is_some_and(|oid| oid < xact_status::get_next_oid());
    let reorderable_indexes = preceding_indexes.as_deref().filter(|_| is_reorderable).unwrap_or_default();
    // Inheritance children consume their parent's sequence.
    let consumed_count = if table.has_children() { None } else { count_sequence_values(table)? };
    let (row_count, aborted_tuples) = (sum(|part| part.row_count), sum(|part| part.aborted_tuples));
    let prelogged_count = if server::in_recovery() { PRELOGGED_VALUES } else { 0 };
    let is_advised = aborted_tuples >= MIN_ADVISED_TUPLES.max(row_count / 100);
    Ok(FailedInsertMetrics {
        aborted_tuples,
        aborted_bytes: sum(|part| part.aborted_bytes),
        toast_bytes: sum(|part| part.toast_bytes),
        aborted_updates: sum(|part| part.aborted_updates),
        sequence_gap: consumed_count.map(|consumed_count| consumed_count.saturating_sub(row_count + prelogged_count)),
        indexes_hit_first: preceding_indexes
            .as_ref()
            .map(|indexes| spi::format_oid_array(&indexes.iter().map(Relation::oid).collect::<Vec<_>>()))
            .into(),
        advice: is_advised.then(|| build_advice(table, reorderable_indexes)).transpose()?,
    })
}

/// The values consumed from the first owned sequence that yields a count. Reads the sequence's page directly, because
/// pg_sequence_last_value would wait for a lock.
fn count_sequence_values(table: &Relation) -> Result<Option<u64>> {
    let read_sequence = |sequence: &Relation| {
        let Some(params) = sequence.get_sequence_params() else { return Ok(None) };
        let (columns, mut consumed_count) = (sequence.get_columns(), None);
        PageReader::new(sequence).scan_visible_tuples(|tuple| {
            let [last_value, _, is_called] = tuple.get_leading_values(&columns)?;
            let last_value = last_value.first_chunk().map_or(params.start, |bytes| i64::from_le_bytes(*bytes));
            let step_count = (i128::from(last_value) - i128::from(params.start)) / i128::from(params.increment);
            consumed_count = u64::try_from(step_count + i128::from(is_called == [1])).ok();
            Ok(())
        })?;
        Ok(consumed_count)
    };
    for sequence in table.get_owned_sequences() {
        match targets::try_scan_relation(table.snapshot(), sequence, read_sequence)? {
            Ok(None) => {}
            result => return Ok(result.ok().flatten()),
        }
    }
    Ok(None)
}

/// The unique index that rejected the inserts of `aborted_tids`, which must be sorted, if its pages confirm that.
pub fn find_violated_index(table: &Relation, aborted_tids: &[Tid]) -> Result<Option<Oid>> {
    Ok(find_preceding_indexes(table, aborted_tids)?.and_then(|(_, violated_index)| violated_index))
}

fn enforces_constraint(index: &Relation) -> bool {
    index.is_unique_index() || index.is_exclusion_index()
}

/// An insert updates indexes in OID order until one raises a violation: the first unique index that lacks
/// `aborted_tids`. If all contain them, the inserts were rolled back for another reason. Returns the indexes before
/// the violated one, and its OID if the TIDs confirm it. `None` if an index is locked.
fn find_preceding_indexes<'tx>(
    table: &Relation<'tx>,
    aborted_tids: &[Tid],
) -> Result<Option<(Vec<Relation<'tx>>, Option<Oid>)>> {
    let Ok(mut indexes) = table
        .get_index_oids()
        .into_iter()
        .map(|oid| Relation::open_without_waiting(table.snapshot(), oid))
        .collect::<Result<Vec<_>, _>>()
    else {
        return Ok(None);
    };
    indexes.retain(Relation::is_ready_index);
    // If the TIDs confirm none, assume the last constraint index that they cannot rule out.
    let (mut violated_position, mut confirmed_index_oid) = (0, None);
    for (position, index) in indexes.iter().enumerate().filter(|(_, index)| enforces_constraint(index)) {
        let is_conclusive = index.is_unique_index() && index.kind() == RelationKind::BTree && !index.is_partial_index();
        if aborted_tids.is_empty() || !is_conclusive {
            violated_position = position;
        } else if !contains_most_tids(index, aborted_tids)? {
            (violated_position, confirmed_index_oid) = (position, Some(index.oid()));
            break;
        }
    }
    indexes.truncate(violated_position);
    Ok(Some((indexes, confirmed_index_oid)))
}

fn contains_most_tids(index: &Relation, aborted_tids: &[Tid]) -> Result<bool> {
    let mut found_count = 0;
    leaf_chain::for_each_leaf_page(index, |leaf| {
        for entry in leaf.iter_tuples() {
            found_count += entry?.heap_tids().filter(|tid| aborted_tids.binary_search(tid).is_ok()).count();
        }
        Ok(2 * found_count <= aborted_tids.len())
    })?;
    Ok(2 * found_count > aborted_tids.len())
}

/// Returns one statement, because neither can run in a transaction block. REINDEX CONCURRENTLY assigns a new OID, which
/// orders the index after the unique one, so later calls advise the next index, and finally VACUUM.
fn build_advice(table: &Relation, preceding_indexes: &[Relation]) -> Result<String> {
    const PREVENTION_HINT: &str = "INSERT ... ON CONFLICT DO NOTHING leaves no dead tuple";
    let can_reorder =
        |index: &&Relation| !enforces_constraint(index) && !index.is_invalid_index() && !table.is_catalog();
    Ok(match preceding_indexes.iter().find(can_reorder) {
        Some(index) => {
            let action = bloat::plan_reindex(table, index)?;
            let cost = action.describe_cost();
            format!(
                "{} -- makes inserts update this index after the unique index; {cost}; {PREVENTION_HINT}",
                action.sql
            )
        }
        None => format!(
            "{} -- makes the space reusable; takes SHARE UPDATE EXCLUSIVE; {PREVENTION_HINT}",
            build_plain_vacuum_sql(table)
        ),
    })
}
