//! Space accounting for a relation: the SQL functions `tuple_stats` and `space_usage`.

use common::error::Result;
use common::ids::{Oid, Xid};
use page::heap::HeapTuple;
use page::pages_to_bytes;
use page::space_usage::{ItemStats, SpaceUsage};
use page::visibility::TupleStatus;
use serde::{Deserialize, Serialize};

use crate::diagnostics::scan::targets::{self, AcceptedKinds};
use crate::diagnostics::{compute_percent, horizon};
use crate::pg::buffer::parallel::{self, ParallelBlockScan, ParallelScanJob, export_job};
use crate::pg::buffer::reader::PageReader;
use crate::pg::catalog::relation::{Relation, RelationKind};
use crate::pg::version;
use crate::pg::xact::MvccSnapshot;
use crate::pg::xact::xact_status::create_visibility_checker;

pub const MEASURABLE_KINDS: AcceptedKinds = AcceptedKinds {
    kinds: &[RelationKind::Heap, RelationKind::Sequence, RelationKind::BTree],
    hint: "Specify a table, a materialized view, a TOAST relation or a B-tree index.",
};

#[derive(Serialize, Deserialize)]
struct MeasureSpaceUsage {
    horizon: Xid,
}

export_job!(MeasureSpaceUsage);

impl ParallelScanJob for MeasureSpaceUsage {
    type PartialResult = SpaceUsage;

    fn scan_blocks(&self, relation: &Relation, blocks: ParallelBlockScan<'_>) -> Result<SpaceUsage> {
        let (reader, mut usage, mut checker) = (
            PageReader::new(relation),
            SpaceUsage::default(),
            create_visibility_checker(relation.snapshot(), self.horizon),
        );
        if relation.kind() == RelationKind::BTree {
            reader.scan_pages(blocks, |block, page| usage.add_btree_page(block, page))?;
        } else {
            let mut classify_tuple = |tuple: HeapTuple<'_>| {
                reader.prefetch_next_tuple();
                checker.get_status(tuple)
            };
            reader.scan_pages(blocks, |_, page| usage.add_heap_page(page, &mut classify_tuple))?;
        }
        Ok(usage)
    }
}

pub fn measure_space_usage(relation: &Relation, horizon: impl Into<Xid>) -> Result<SpaceUsage> {
    let parts = parallel::scan_relation(&MeasureSpaceUsage { horizon: horizon.into() }, relation)?;
    Ok(parts.into_iter().fold(SpaceUsage::default(), SpaceUsage::merge))
}

/// pgstattuple's nine columns.
#[derive(Default, Serialize)]
pub struct TupleStats {
    table_len: u64,
    tuple_count: u64,
    tuple_len: u64,
    tuple_percent: f64,
    dead_tuple_count: u64,
    dead_tuple_len: u64,
    dead_tuple_percent: f64,
    free_space: u64,
    free_percent: f64,
}

impl From<&SpaceUsage> for TupleStats {
    fn from(usage: &SpaceUsage) -> Self {
        // pgstattuple counts a tuple as live if it is visible to SnapshotDirty.
        let live = usage.sum_tuples(&[TupleStatus::Live, TupleStatus::InsertInProgress, TupleStatus::DeleteInProgress]);
        let dead = usage.sum_tuples(&[
            TupleStatus::DeletedByCurrentXact,
            TupleStatus::RecentlyDead,
            TupleStatus::Dead,
            TupleStatus::Aborted,
        ]);
        let table_len = pages_to_bytes(usage.page_count);
        let free_space = if !version::COUNTS_EXACT_FREE_SPACE {
            usage.pgstattuple_free_bytes_before_18
        } else {
            usage.pgstattuple_free_bytes
        };
        let to_percent = |bytes: u64| compute_percent(bytes as f64, table_len).unwrap_or(0.0);
        Self {
            table_len,
            tuple_count: live.items,
            tuple_len: live.bytes,
            tuple_percent: to_percent(live.bytes),
            dead_tuple_count: dead.items,
            dead_tuple_len: dead.bytes,
            dead_tuple_percent: to_percent(dead.bytes),
            free_space,
            free_percent: to_percent(free_space),
        }
    }
}

fn measure_leaf_relations<H: Into<Xid>>(
    snapshot: &MvccSnapshot,
    oid: Oid,
    get_horizon: impl Fn(&Relation) -> Result<H>,
) -> Result<SpaceUsage> {
    let mut total = SpaceUsage::default();
    targets::for_each_leaf_relation(snapshot, oid, &MEASURABLE_KINDS, |relation| {
        total = measure_space_usage(relation, get_horizon(relation)?)?.merge(std::mem::take(&mut total));
        Ok(())
    })?;
    Ok(total)
}

pub fn compute_tuple_stats(snapshot: &MvccSnapshot, oid: Oid) -> Result<TupleStats> {
    Ok(TupleStats::from(&measure_leaf_relations(snapshot, oid, |relation| Ok(relation.get_current_horizon()))?))
}

#[derive(Serialize)]
pub struct SpaceBucket {
    bucket: &'static str,
    items: Option<u64>,
    bytes: u64,
    percent: Option<f64>,
}

pub fn list_space_buckets(snapshot: &MvccSnapshot, oid: Oid) -> Result<Vec<SpaceBucket>> {
    let usage = measure_leaf_relations(snapshot, oid, horizon::find_vacuum_horizon)?;
    let build_bucket = |bucket, bytes| SpaceBucket {
        bucket,
        items: None,
        bytes,
        percent: compute_percent(bytes as f64, pages_to_bytes(usage.page_count)),
    };
    let build_counted_bucket = |bucket, item_stats: ItemStats| SpaceBucket {
        items: Some(item_stats.items),
        ..build_bucket(bucket, item_stats.bytes)
    };
    let mut buckets = vec![
        build_counted_bucket("live", usage.sum_tuples(&[TupleStatus::Live])),
        build_counted_bucket("inserting", usage.sum_tuples(&[TupleStatus::InsertInProgress])),
        build_counted_bucket(
            "deleting",
            usage.sum_tuples(&[TupleStatus::DeleteInProgress, TupleStatus::DeletedByCurrentXact]),
        ),
        build_counted_bucket("dead_removable", usage.sum_tuples(&[TupleStatus::Dead])),
        build_counted_bucket("dead_held", usage.sum_tuples(&[TupleStatus::RecentlyDead])),
        build_counted_bucket("aborted", usage.sum_tuples(&[TupleStatus::Aborted])),
        build_counted_bucket("line_pointers", usage.line_pointers),
        build_counted_bucket("dead_line_pointers", usage.dead_line_pointers),
        build_bucket("padding", usage.padding_bytes),
        build_counted_bucket("page_headers", usage.page_headers),
        build_bucket("free", usage.free_bytes),
        build_counted_bucket("zero_pages", usage.zero_pages),
    ];
    if usage.index_structure.bytes > 0 {
        buckets.push(build_counted_bucket("index_structure", usage.index_structure));
    }
    Ok(buckets)
}
