//! The rows of bench_lab.maintenance_log.

use common::error::{Error, Result};
use common::ids::Oid;
use serde::Serialize;
use serde_json::{Value, json};

use super::storage;
use crate::pg::catalog::{acl, syscache};
use crate::pg::executor::spi;
use crate::pg::xact::Transaction;

/// The step_id of a row.
pub struct LogEntry(i64);

#[derive(Default, Serialize)]
pub struct StepResult {
    pub outcome: Value,
    pub note: Option<String>,
    pub freed_bytes: Option<i64>,
    pub wal_bytes: Option<u64>,
    pub duration_micros: Option<i64>,
}

impl LogEntry {
    /// Stores a step as running. `plan_row` is its row of `plan_maintenance`, and `call_started_at` a server timestamp.
    pub fn insert(
        transaction: &Transaction,
        call_started_at: i64,
        table: Oid,
        relation: Oid,
        plan_row: Value,
    ) -> Result<Self> {
        // The view would take this backend's interrupted steps for running once it locks their table again.
        let sql = "
            WITH interrupted AS (UPDATE bench_lab.maintenance_store SET outcome = 'interrupted' WHERE outcome = 'running' AND pid = pg_backend_pid())
            INSERT INTO bench_lab.maintenance_store (
                owner, owner_id, pid, call_started_at, started_at, table_id, relation, outcome, step, action, statement,
                predicted_gain_bytes, predicted_peak_disk_bytes, predicted_wal_bytes, predicted_duration)
            SELECT rolname, oid, pg_backend_pid(), timestamptz '2000-01-01 UTC' + $2 * interval '1 us', clock_timestamp(), $3, $4, 'running',
                   step, action, statement, gain_bytes, peak_disk_bytes, wal_bytes, duration * interval '1 us'
            FROM pg_roles, jsonb_to_record($5) AS plan (
                step int, action text, statement text, gain_bytes bigint, peak_disk_bytes bigint, wal_bytes bigint, duration bigint)
            WHERE oid = $1::oid RETURNING step_id";
        let name = syscache::get_qualified_name(transaction, relation);
        let parameters = [acl::get_current_user().into(), call_started_at.into(), table.into(), name.into(), plan_row];
        let step_id = storage::execute_write(transaction, || spi::query_value(transaction, sql, &parameters))?;
        step_id.map(Self).ok_or_else(|| Error::internal("the current role was dropped"))
    }

    pub fn finish(self, transaction: &Transaction, result: StepResult) -> Result<()> {
        let sql = "
            UPDATE bench_lab.maintenance_store SET (outcome, note, freed_bytes, wal_bytes, duration) = (
                SELECT outcome, note, freed_bytes, wal_bytes, duration_micros * interval '1 us'
                FROM jsonb_to_record($2) AS result (outcome text, note text, freed_bytes bigint, wal_bytes bigint, duration_micros bigint))
            WHERE step_id = $1";
        storage::execute_write(transaction, || spi::execute(transaction, sql, &[self.0.into(), json!(result)]))
    }
}
