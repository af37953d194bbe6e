//! Takes a bloat snapshot. All writes come last, so the transaction has no XID while it scans.

use std::time::{Duration, Instant};

use common::error::{Error, Result};
use common::sqlstate::SqlState;
use serde_json::{Value, json};

use super::ProbeRunner;
use super::database_scan::{DatabaseSnapshot, SnapshotDatabase};
use crate::diagnostics::scan::database_list::{self, Database};
use crate::diagnostics::scan::databases::{replace_untranslatable, scan_databases};
use crate::diagnostics::scan::targets::ScanStatus;
use crate::pg::catalog::{acl, relation};
use crate::pg::executor::spi;
use crate::pg::ipc::interrupt;
use crate::pg::server;
use crate::pg::utils::guc;
use crate::pg::xact::{MvccSnapshot, Transaction};
use crate::store::history::{self, DatabaseChanges};
use crate::store::{databases, storage};

/// A concurrent bloat snapshot with the same budget finishes within this time after the budget expires.
const LOCK_GRACE_PERIOD: Duration = Duration::from_secs(5);

/// `pattern` is a LIKE pattern for the databases, and `None` is the current one.
pub fn take_snapshot(
    snapshot: &MvccSnapshot,
    budget: Duration,
    retention: history::RetentionPolicy,
    pattern: Option<&str>,
) -> Result<i64> {
    if server::in_recovery() {
        return Err(Error::new(SqlState::READ_ONLY_TRANSACTION, "a bloat snapshot cannot be taken on a standby")
            .hint("Take it on the primary. Its history, alerts and reports can then be read on the standby."));
    }
    // Limit the budget to half of statement_timeout and transaction_timeout, which would abort every bloat snapshot.
    let timeouts = [guc::get_integer_setting(c"statement_timeout"), guc::get_transaction_timeout()];
    let timeout = timeouts.into_iter().filter(|&millis| millis > 0).min();
    let budget = timeout.map_or(budget, |millis| budget.min(Duration::from_millis(millis as u64 / 2)));
    let start_time = Instant::now();
    let mut targets = database_list::list_databases(snapshot, pattern)?;
    // Above READ COMMITTED, the transaction's MVCC snapshot would not see the bloat snapshot that this one waits for.
    spi::with_latest_snapshot(|| {
        let monitored = storage::execute_write(snapshot, || {
            acquire_snapshot_lock(snapshot, start_time, budget + LOCK_GRACE_PERIOD)?;
            databases::list_monitored_databases(snapshot)
        })?;
        let (taken_at, get_id) =
            (server::get_current_timestamp(), |database: &Database| Some(monitored.get(&database.oid)?.id));
        targets.sort_by_key(|database| monitored.get(&database.oid).and_then(|entry| entry.elapsed_micros));
        let build_scan = |database: &Database| {
            let load_states = |id| acl::run_as_extension_owner(snapshot, || history::load_scan_states(snapshot, id));
            Ok(SnapshotDatabase { last_scans: get_id(database).map(load_states).transpose()?.unwrap_or_default() })
        };
        // The workers connect as the caller.
        let results = scan_databases(snapshot, &targets, budget.saturating_sub(start_time.elapsed()), build_scan)?;

        storage::execute_write(snapshot, || {
            let mut probe_runner = ProbeRunner::default();
            let cluster_rows =
                probe_runner.run_probe(snapshot, "cluster", || history::measure_cluster(snapshot))?.unwrap_or_default();
            let mut cluster_error = probe_runner.format_failures();
            let snapshot_id = history::allocate_snapshot_id(snapshot)?;
            let mut shared_bytes = history::add_cluster_measurements(snapshot, snapshot_id, taken_at, cluster_rows)?;
            for id in databases::list_dropped_databases(snapshot)? {
                let (measurements_json, relations_json) = ("[]".to_owned(), Some("[]".to_owned()));
                let changes = DatabaseChanges { measurements_json, relations_json, ..DatabaseChanges::default() };
                shared_bytes += history::store_changes(snapshot, snapshot_id, id, changes)?;
            }
            for (database, result) in targets.iter().zip(results) {
                let id = match get_id(database) {
                    Some(id) if database.is_current() => id,
                    id => databases::register_database(snapshot, id, database.oid, &database.name)?,
                };
                let (mut fields, added_bytes) = store_database(snapshot, snapshot_id, id, result)?;
                if let Some(error) = cluster_error.take() {
                    fields["errors"] =
                        fields["errors"].as_str().map_or(error.clone(), |errors| format!("{errors}; {error}")).into();
                }
                fields["database_id"] = id.into();
                fields["history_bytes"] = (added_bytes + std::mem::take(&mut shared_bytes)).into();
                history::add_snapshot(snapshot, snapshot_id, taken_at, fields)?;
            }
            history::purge_snapshots(snapshot, retention)?;
            Ok(snapshot_id)
        })
    })
}

/// Stores the relations of one database. Returns its columns of snapshot_store, and the bytes by which the history has grown.
fn store_database(
    snapshot: &MvccSnapshot,
    snapshot_id: i64,
    database_id: i32,
    result: Result<DatabaseSnapshot, ScanStatus>,
) -> Result<(Value, i64)> {
    let DatabaseSnapshot { mut fields_json, large_objects_json, changes } = match result {
        Ok(scan) => scan,
        Err(status) => return Ok((json!({ "status": status, "elapsed": "0" }), 0)),
    };
    replace_untranslatable(snapshot, &mut fields_json)?;
    let mut fields: Value = serde_json::from_str(&fields_json)?;
    let (large_objects, large_object_bytes) =
        history::get_large_object_totals(snapshot, database_id, large_objects_json)?;
    (fields["large_objects"], fields["large_object_bytes"]) = (large_objects.into(), large_object_bytes.into());
    fields["status"] = json!(ScanStatus::Ok);
    let Some(mut changes) = changes else { return Ok((fields, 0)) };
    for text in changes.relations_json.iter_mut().chain([&mut changes.measurements_json]) {
        replace_untranslatable(snapshot, text)?;
    }
    Ok((fields, history::store_changes(snapshot, snapshot_id, database_id, changes)?))
}

/// Locks a sequence, so that the lock blocks neither readers nor autovacuum. `timeout` counts from `start_time`.
fn acquire_snapshot_lock(transaction: &Transaction, start_time: Instant, timeout: Duration) -> Result<()> {
    let sequence_oid =
        spi::query_value(transaction, "SELECT 'bench_lab.snapshot_store_snapshot_id_seq'::regclass", &[])?
            .unwrap_or_default();
    while !relation::try_lock_share_update_exclusive(transaction, sequence_oid) {
        if start_time.elapsed() >= timeout {
            return Err(Error::new(
                SqlState::LOCK_NOT_AVAILABLE,
                format!("could not obtain the bloat snapshot lock within {:.0} s", timeout.as_secs_f64()),
            )
            .hint("A concurrent bloat snapshot has a longer budget, or its transaction has not committed."));
        }
        interrupt::wait_latch(Duration::from_millis(10));
    }
    Ok(())
}
