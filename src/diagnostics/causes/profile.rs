//! Everything that was measured about one table, from which its causes are derived.

use std::collections::HashMap;

use common::error::Result;
use common::ids::Oid;
use common::units::{format_number, format_size_rounded_down};
use serde::Deserialize;

use super::observation::Observation;
use super::tuple_counts::TupleCounts;
use super::update_sample::UpdateSample;
use crate::diagnostics::bloat::{BloatRow, RelationPart};
use crate::pg::catalog::acl;
use crate::pg::catalog::relation::Relation;
use crate::pg::executor::spi;
use crate::pg::xact::Transaction;

/// Less bloat than this fraction of a relation has no cause.
pub const MIN_BLOAT_FRACTION: f64 = 0.1;
/// Nor has less than this, in a whole tree.
pub const MIN_BLOAT_BYTES: u64 = 128 << 10;
/// A cause must account for this fraction of the dead tuples.
pub const MIN_CAUSE_FRACTION: f64 = 0.2;

/// A row of statistics.sql.
#[derive(Deserialize)]
pub struct HeapStatistics {
    oid: Oid,
    pub estimated_rows: f64,
    pub dead_count: f64,
    pub insert_count: f64,
    pub update_count: f64,
    pub hot_update_count: f64,
    pub delete_count: f64,
    pub seconds_since_vacuum: f64,
    pub options: HashMap<String, String>,
    pub has_inherited_options: bool,
    pub is_being_vacuumed: bool,
    pub worker_count: f64,
}

/// Runs as a superuser, because pg_stat_progress_vacuum hides its columns from other roles.
pub fn fetch_statistics(transaction: &Transaction, tables: &[Oid]) -> Result<HashMap<Oid, HeapStatistics>> {
    spi::execute(transaction, "SELECT pg_stat_clear_snapshot()", &[])?;
    let fetch = || spi::query_rows(transaction, include_str!("statistics.sql"), &[spi::format_oid_array(tables)]);
    let rows: Vec<HeapStatistics> = acl::run_as_superuser(transaction, fetch)?;
    Ok(rows.into_iter().map(|row| (row.oid, row)).collect())
}

pub struct TableProfile<'a> {
    pub table: &'a Relation<'a>,
    pub observation: &'a Observation,
    /// From the start of the observation, as the statistics are. The heap is first.
    pub rows: &'a [BloatRow],
    pub statistics: &'a HeapStatistics,
    pub toast_statistics: Option<&'a HeapStatistics>,
    pub counts: TupleCounts,
    pub updates: UpdateSample,
    /// For each column, the indexes that prevent a HOT update if it changes.
    pub column_indexes: Vec<Vec<Oid>>,
}

pub fn get_size_bytes(row: &BloatRow) -> f64 {
    row.size_bytes.unwrap_or(0) as f64
}

pub fn get_reclaimable_bytes(row: &BloatRow) -> f64 {
    row.reclaimable_bytes.unwrap_or(0).max(0) as f64
}

pub fn is_significant(bytes: f64, row: &BloatRow) -> bool {
    bytes > 0.0 && bytes >= MIN_BLOAT_FRACTION * get_size_bytes(row)
}

pub fn format_size(bytes: f64) -> String {
    format_size_rounded_down(bytes as u64)
}

pub fn format_count(count: f64) -> String {
    format_number(count.round())
}

pub fn format_percent(fraction: f64) -> String {
    format!("{:.0}%", 100.0 * fraction)
}

impl TableProfile<'_> {
    pub fn get_heap(&self) -> &BloatRow {
        &self.rows[0]
    }

    pub fn get_toast(&self) -> Option<&BloatRow> {
        self.rows.iter().find(|row| row.part == RelationPart::Toast)
    }

    pub fn iter_indexes(&self) -> impl Iterator<Item = &BloatRow> {
        self.rows.iter().filter(|row| row.part == RelationPart::Index)
    }

    pub fn get_row_count(&self) -> f64 {
        self.get_heap().row_count.unwrap_or(0) as f64
    }

    /// The space that a row takes in a rebuilt heap, or the average tuple on the pages if there is no row.
    pub fn get_row_bytes(&self) -> f64 {
        let heap = self.get_heap();
        let live_bytes = get_size_bytes(heap) - heap.get_bloat_bytes().unwrap_or(0) as f64;
        let deleted = self.counts.deleted;
        match self.get_row_count() {
            row_count if row_count >= 100.0 => live_bytes / row_count,
            _ if deleted.count > 0.0 => deleted.bytes / deleted.count,
            _ => get_size_bytes(heap) / (self.statistics.insert_count + self.statistics.update_count).max(1.0),
        }
    }

    pub fn get_index_reclaimable_bytes(&self) -> f64 {
        self.iter_indexes().filter(|row| row.advice.is_some()).map(get_reclaimable_bytes).sum()
    }

    /// Formats a rate as " (N per second)", or as nothing if nothing was observed.
    pub fn format_rate(&self, observed_count: f64) -> String {
        let rate = self.observation.compute_rate(observed_count).filter(|&rate| rate > 0.0);
        rate.map_or(String::new(), |rate| format!(" ({} per second)", format_number(rate)))
    }
}
