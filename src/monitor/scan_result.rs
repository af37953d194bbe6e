//! What the scan of a bloat snapshot measures.

use common::error::Result;
use common::ids::{Oid, Xid};
use serde::Serialize;

use crate::diagnostics::bloat::{BloatCause, EstimationMethod};
use crate::diagnostics::large_objects::objects::{PG_LARGEOBJECT, PG_LARGEOBJECT_METADATA};
use crate::diagnostics::scan::targets::ScanStatus;
use crate::pg::executor::spi;
use crate::pg::xact::Transaction;
use crate::store::coverage::build_monitored_sql;
use crate::store::history::{self, DatabaseChanges, ScanState};

/// The composite type `bench_lab.figures`.
#[derive(Serialize)]
pub struct RelationMetrics {
    pub method: Option<EstimationMethod>,
    pub size_bytes: u64,
    pub reclaimable_bytes: Option<i64>,
    pub held_bytes: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failed_insert_bytes: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub items: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub truncatable_bytes: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cause: Option<BloatCause>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub advice: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub held_xid: Option<Xid>,
    /// If `None`, record.sql calls pg_relation_filenode.
    pub filenode: Option<Oid>,
}

/// If `metrics` is `None`, the relation keeps its previous metrics.
#[derive(Serialize)]
pub struct RelationMeasurement {
    pub relid: Oid,
    pub status: ScanStatus,
    #[serde(flatten)]
    pub metrics: Option<RelationMetrics>,
}

impl RelationMeasurement {
    pub fn has_recently_dead_tuples(&self) -> bool {
        self.metrics.as_ref().is_some_and(|metrics| metrics.held_bytes > Some(0))
    }
}

#[derive(Default)]
pub struct SnapshotScanResult {
    pub measurements: Vec<RelationMeasurement>,
    pub scan_states: Vec<ScanState>,
    /// Changed tables that were not scanned within the budget.
    pub unreached_tables: Vec<Oid>,
    pub dropped_tables: Vec<Oid>,
    pub scanned_count: usize,
    pub unchanged_count: usize,
    pub pending_count: usize,
}

impl SnapshotScanResult {
    pub fn list_large_object_measurements(&self) -> Vec<&RelationMeasurement> {
        let catalogs = [PG_LARGEOBJECT, PG_LARGEOBJECT_METADATA];
        self.measurements
            .iter()
            .filter(|measurement| catalogs.contains(&measurement.relid) && measurement.metrics.is_some())
            .collect()
    }

    /// `None` if nothing has changed.
    pub fn into_changes(
        self,
        transaction: &Transaction,
        is_extension_database: bool,
    ) -> Result<Option<DatabaseChanges>> {
        let Self { measurements, scan_states, unreached_tables, dropped_tables, .. } = self;
        if measurements.is_empty() && unreached_tables.is_empty() && dropped_tables.is_empty() {
            return Ok(None);
        }
        let relations_json = if is_extension_database {
            None
        } else {
            let sql = format!("SELECT json_agg(live)::text FROM ({}) live", build_monitored_sql(false));
            history::with_hash_joins(|| spi::query_value(transaction, &sql, &[]))?
        };
        let measurements_json = history::serialize_measurements(&measurements)?;
        Ok(Some(DatabaseChanges { measurements_json, relations_json, scan_states, unreached_tables, dropped_tables }))
    }
}
