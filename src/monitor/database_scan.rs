//! The part of a bloat snapshot that runs in each database. It writes nothing.

use std::cmp::Reverse;
use std::time::{Duration, Instant};

use common::error::Result;
use serde::{Deserialize, Serialize};
use serde_json::{Map, json};

use super::scan_result::SnapshotScanResult;
use super::{ProbeRunner, scanner};
use crate::diagnostics::disk_usage::orphans::{self, OrphanedFile};
use crate::diagnostics::scan::databases::{DatabaseScan, InDatabase};
use crate::diagnostics::{action, horizon};
use crate::pg::buffer::throttle::ScanDeadline;
use crate::pg::catalog::acl;
use crate::pg::executor::spi;
use crate::pg::ipc::worker::export_worker;
use crate::pg::xact::{MvccSnapshot, Transaction};
use crate::store;
use crate::store::history::{DatabaseChanges, ScanState};

/// The rest of the budget is for storing the results.
const SCAN_BUDGET_FRACTION: f64 = 0.9;
const ORPHAN_BUDGET_FRACTION: f64 = 0.1;
/// Only the largest are stored by name, so that the alert notices their removal.
const MAX_STORED_ORPHANS: usize = 100;

#[derive(Deserialize)]
struct WraparoundAges {
    xid_age: i64,
    multixact_age: i64,
}

#[derive(Serialize, Deserialize)]
pub struct SnapshotDatabase {
    pub last_scans: Vec<ScanState>,
}

#[derive(Serialize, Deserialize)]
pub struct DatabaseSnapshot {
    /// Columns of snapshot_store.
    pub fields_json: String,
    pub large_objects_json: String,
    pub changes: Option<DatabaseChanges>,
}

export_worker!(InDatabase<SnapshotDatabase>);

impl DatabaseScan for SnapshotDatabase {
    type Output = DatabaseSnapshot;

    /// Runs as a superuser, so that the contents do not depend on the caller's privileges.
    fn run(self, snapshot: &MvccSnapshot, budget: Duration) -> Result<DatabaseSnapshot> {
        acl::run_as_superuser(snapshot, || spi::with_latest_snapshot(|| self.scan(snapshot, budget)))
    }
}

impl SnapshotDatabase {
    fn scan(self, snapshot: &MvccSnapshot, budget: Duration) -> Result<DatabaseSnapshot> {
        let (start_time, mut probe_runner) = (Instant::now(), ProbeRunner::default());
        let horizon_probe = probe_runner.run_probe(snapshot, "horizon", || horizon::find_main_holder(snapshot))?;
        let ages = probe_runner.run_probe(snapshot, "ages", || fetch_wraparound_ages(snapshot))?.flatten();
        let find_orphans = || {
            let _deadline = ScanDeadline::start(Some(budget.mul_f64(ORPHAN_BUDGET_FRACTION)));
            orphans::find_orphaned_files(snapshot)
        };
        let orphaned_files = probe_runner.run_probe(snapshot, "files", find_orphans)?.flatten();
        let deadline = start_time + budget.mul_f64(SCAN_BUDGET_FRACTION);
        let scan_result = scanner::scan_database(snapshot, &mut probe_runner, self.last_scans, budget, deadline)?;

        let holder = horizon_probe.as_ref().and_then(Option::as_ref);
        let fields = json!({
            "elapsed": store::format_interval(start_time.elapsed()),
            "tables_scanned": scan_result.as_ref().map(|scan_result| scan_result.scanned_count),
            "tables_unchanged": scan_result.as_ref().map(|scan_result| scan_result.unchanged_count),
            "tables_waiting": scan_result.as_ref().map(|scan_result| scan_result.pending_count),
            "errors": probe_runner.format_failures(),
            "xid_age": ages.as_ref().map(|ages| ages.xid_age),
            "multixact_age": ages.as_ref().map(|ages| ages.multixact_age),
            "horizon_holder": holder.map(horizon::HorizonHolder::format_label),
            "horizon_xid_age": horizon_probe.as_ref().map(|_| holder.map_or(0, |holder| holder.xid_age)),
            "orphaned_bytes": orphaned_files.as_ref().map(|files| files.iter().map(|file| file.size_bytes).sum::<u64>()),
            "orphaned_files": orphaned_files.filter(|files| !files.is_empty()).map(list_largest_files),
        });
        let large_objects =
            scan_result.as_ref().map(SnapshotScanResult::list_large_object_measurements).unwrap_or_default();
        Ok(DatabaseSnapshot {
            fields_json: fields.to_string(),
            large_objects_json: serde_json::to_string(&large_objects)?,
            changes: scan_result
                .map(|result| result.into_changes(snapshot, action::is_extension_database()))
                .transpose()?
                .flatten(),
        })
    }
}

fn list_largest_files(mut files: Vec<OrphanedFile>) -> Map<String, serde_json::Value> {
    files.sort_by_key(|file| Reverse(file.size_bytes));
    files.into_iter().take(MAX_STORED_ORPHANS).map(|file| (file.path, file.size_bytes.into())).collect()
}

fn fetch_wraparound_ages(transaction: &Transaction) -> Result<Option<WraparoundAges>> {
    let sql = "SELECT age(datfrozenxid), mxid_age(datminmxid) FROM pg_database WHERE datname = current_database()";
    Ok(spi::query_tuples(transaction, sql, &[])?.pop())
}
