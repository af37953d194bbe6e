//! The bloat of each system catalog, with its tuple counts and its vacuum history.

use std::collections::HashMap;

use common::error::Result;
use common::ids::Oid;
use common::row;
use page::PAGE_SIZE;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::diagnostics::bloat::{self, BloatRow, RelationPart, SamplingOptions};
use crate::diagnostics::scan::targets::{self, ScanStatus};
use crate::diagnostics::space::usage::{self, TupleStats};
use crate::pg::executor::spi;
use crate::pg::server;
use crate::pg::xact::MvccSnapshot;

#[derive(Deserialize)]
struct CatalogEntry {
    oid: Oid,
    #[serde(flatten)]
    table_stats: Map<String, Value>,
}

#[derive(Serialize)]
pub struct CatalogBloatRow {
    status: ScanStatus,
    checked_at: i64,
    relation_size: Option<u64>,
    relation_pages: Option<u64>,
    index_bytes: Option<u64>,
    reclaimable_bytes: Option<i64>,
    held_bytes: Option<i64>,
    truncatable_pages: Option<u32>,
    advice: Option<String>,
    #[serde(flatten, serialize_with = "row::serialize_or_nulls")]
    tuple_stats: Option<TupleStats>,
    /// The catalog's name and its pg_stat_sys_tables columns.
    #[serde(flatten)]
    table_stats: Map<String, Value>,
}

pub fn build_catalog_report(snapshot: &MvccSnapshot) -> Result<Vec<CatalogBloatRow>> {
    let catalogs: Vec<CatalogEntry> = spi::query_rows(
        snapshot,
        "SELECT relid AS oid, relname AS catalog, n_live_tup, n_dead_tup, last_vacuum, last_autovacuum, last_analyze, last_autoanalyze
         FROM pg_stat_sys_tables WHERE schemaname = 'pg_catalog' ORDER BY relname",
        &[],
    )?;
    let mut parts_by_table = HashMap::<Oid, Vec<BloatRow>>::new();
    for part in bloat::build_bloat_report(snapshot, "pg\\_catalog", 0, SamplingOptions::new(None, None)?, None)? {
        parts_by_table.entry(part.table_name).or_default().push(part);
    }
    let build_row = |catalog: CatalogEntry| {
        build_catalog_row(snapshot, parts_by_table.remove(&catalog.oid).unwrap_or_default(), catalog)
    };
    let mut rows = catalogs.into_iter().map(build_row).collect::<Result<Vec<_>>>()?;
    rows.sort_by_key(|row| {
        std::cmp::Reverse(row.reclaimable_bytes.zip(row.held_bytes).map(|(reclaimable, held)| reclaimable + held))
    });
    Ok(rows)
}

/// `parts` are sorted by descending bloat. A sum over them is NULL if any term is.
fn build_catalog_row(snapshot: &MvccSnapshot, parts: Vec<BloatRow>, catalog: CatalogEntry) -> Result<CatalogBloatRow> {
    let usage = targets::try_scan_relation(snapshot, catalog.oid, |heap| {
        usage::measure_space_usage(heap, heap.get_current_horizon())
    })?;
    let heap = parts.iter().find(|part| part.part == RelationPart::Heap);
    let size = heap.and_then(|heap| heap.size_bytes);
    let mut statuses = parts.iter().map(|part| part.status).chain([ScanStatus::from_result(&usage)]);
    Ok(CatalogBloatRow {
        status: statuses.find(|&status| status != ScanStatus::Ok).unwrap_or(ScanStatus::Ok),
        checked_at: server::get_current_timestamp(),
        relation_size: size,
        relation_pages: size.map(|size| size / PAGE_SIZE as u64),
        index_bytes: parts.iter().filter(|part| part.part == RelationPart::Index).map(|part| part.size_bytes).sum(),
        reclaimable_bytes: parts.iter().map(|part| part.reclaimable_bytes).sum(),
        held_bytes: parts.iter().map(|part| part.held_bytes).sum(),
        truncatable_pages: heap.and_then(|heap| heap.truncatable_pages),
        advice: parts.iter().find_map(|part| part.format_own_advice()),
        tuple_stats: usage.ok().as_ref().map(TupleStats::from),
        table_stats: catalog.table_stats,
    })
}
