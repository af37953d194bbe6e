//! Stored bloat snapshots. Call these functions as the extension's owner.

use common::error::Result;
use common::ids::Oid;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::coverage::build_monitored_sql;
use crate::pg::executor::spi;
use crate::pg::utils::guc;
use crate::pg::xact::Transaction;

/// The size of one row of snapshot_store and of cluster_store, including its index entries.
const SNAPSHOT_ROW_BYTES: u64 = 200;
const CLUSTER_ROW_BYTES: i64 = 130;
const RELATIONS_PER_CHUNK: usize = 500;

#[derive(Clone, Copy)]
pub struct RetentionPolicy {
    pub keep_micros: u64,
    pub max_bytes: i64,
}

/// Disables nested loops, for joins of whole catalogs and of JSON, which the planner may estimate at one row.
pub fn with_hash_joins<T>(operation: impl FnOnce() -> T) -> T {
    guc::with_setting(c"enable_nestloop", "off", operation)
}

pub fn allocate_snapshot_id(transaction: &Transaction) -> Result<i64> {
    Ok(spi::query_value(transaction, "SELECT nextval('bench_lab.snapshot_store_snapshot_id_seq')", &[])?
        .unwrap_or_default())
}

/// A row of visit_store. The JSON names are its columns.
#[derive(Clone, Serialize, Deserialize)]
pub struct ScanState {
    pub table_oid: Oid,
    /// The bloat snapshot of that scan, which `store_changes` sets.
    pub visited_in: i64,
    /// `None` forces a rescan.
    pub signature: Option<i64>,
    #[serde(rename = "glance")]
    pub page_fingerprint: Option<i64>,
    pub page_limit: Option<u32>,
}

pub fn load_scan_states(transaction: &Transaction, database_id: i32) -> Result<Vec<ScanState>> {
    let sql =
        "SELECT table_oid, visited_in, signature, glance, page_limit FROM bench_lab.visit_store WHERE database_id = $1";
    spi::query_tuples(transaction, sql, &[database_id.into()])
}

/// What a scan has found changed in one database. The JSON is text, because a tree of values takes twenty times the memory.
#[derive(Default, Serialize, Deserialize)]
pub struct DatabaseChanges {
    /// Arrays of the objects whose fields record.sql lists.
    pub measurements_json: String,
    /// The rows of monitored.sql. `None` for this database, whose catalogs are read directly.
    pub relations_json: Option<String>,
    pub scan_states: Vec<ScanState>,
    /// Changed tables that were not scanned within the budget.
    pub unreached_tables: Vec<Oid>,
    pub dropped_tables: Vec<Oid>,
}

/// The server frees its parse state after each chunk.
pub fn serialize_measurements(measurements: &[impl Serialize]) -> Result<String> {
    Ok(serde_json::to_string(&measurements.chunks(RELATIONS_PER_CHUNK).collect::<Vec<_>>())?)
}

/// Returns the bytes by which the history has grown.
pub fn store_changes(
    transaction: &Transaction,
    snapshot_id: i64,
    database_id: i32,
    changes: DatabaseChanges,
) -> Result<i64> {
    let monitored_sql = match changes.relations_json {
        None => build_monitored_sql(true),
        Some(_) => "SELECT * FROM json_to_recordset($5::json) live (
                        relid oid, table_oid oid, table_name text, part text, is_catalog boolean, relation text, root_name text, file_path text)"
            .to_owned(),
    };
    let record_sql = format!(include_str!("record.sql"), monitored = monitored_sql);
    with_hash_joins(|| {
        let unreached_tables = spi::format_oid_array(&changes.unreached_tables);
        let parameters = [
            snapshot_id.into(),
            changes.measurements_json.into(),
            unreached_tables,
            database_id.into(),
            changes.relations_json.into(),
        ];
        // A custom plan would hold several copies of the measurements.
        let run_store_query = || spi::query_value(transaction, &record_sql, &parameters);
        let added_bytes = guc::with_setting(c"plan_cache_mode", "force_generic_plan", run_store_query)?;
        let scan_states = serde_json::to_string(&changes.scan_states)?.into();
        spi::execute(
            transaction,
            "WITH dropped AS (DELETE FROM bench_lab.visit_store WHERE database_id = $3 AND table_oid = ANY ($4::oid[]))
             INSERT INTO bench_lab.visit_store
             SELECT table_oid, $1, signature, glance, page_limit, $3 FROM json_populate_recordset(NULL::bench_lab.visit_store, $2::json)
             ON CONFLICT (database_id, table_oid) DO UPDATE
             SET (visited_in, signature, glance, page_limit) = ($1, excluded.signature, excluded.glance, excluded.page_limit)",
            &[snapshot_id.into(), scan_states, database_id.into(), spi::format_oid_array(&changes.dropped_tables)],
        )?;
        Ok(added_bytes.unwrap_or(0))
    })
}

/// Returns the row count of pg_largeobject_metadata and the live bytes of pg_largeobject, from `measurements_json` of
/// those catalogs or else from the stored ones.
/// Call it before `store_changes`: under SERIALIZABLE, reading a row that this transaction has replaced conflicts
/// with the bloat snapshot that wrote it.
pub fn get_large_object_totals(
    transaction: &Transaction,
    database_id: i32,
    measurements_json: String,
) -> Result<(Option<i64>, Option<i64>)> {
    let totals = spi::query_tuples(
        transaction,
        "WITH fresh AS (SELECT (entry ->> 'relid')::oid AS relid, jsonb_populate_record(NULL::bench_lab.figures, entry) AS figures
                        FROM jsonb_array_elements($1::jsonb) entry)
         SELECT max((figures).items) FILTER (WHERE relid = 'pg_largeobject_metadata'::regclass),
                max((figures).size_bytes - (figures).reclaimable_bytes - (figures).held_bytes) FILTER (WHERE relid = 'pg_largeobject'::regclass)
         FROM (TABLE fresh UNION ALL SELECT relid, figures FROM bench_lab.current_store
               WHERE database_id = $2 AND relid IN ('pg_largeobject'::regclass, 'pg_largeobject_metadata'::regclass)
                 AND relid NOT IN (SELECT relid FROM fresh)) catalog",
        &[measurements_json.into(), database_id.into()],
    )?;
    Ok(totals.into_iter().next().unwrap_or_default())
}

pub fn add_snapshot(
    transaction: &Transaction,
    snapshot_id: i64,
    taken_at: i64,
    mut snapshot_fields: Value,
) -> Result<()> {
    snapshot_fields["snapshot_id"] = snapshot_id.into();
    spi::execute(
        transaction,
        "INSERT INTO bench_lab.snapshot_store SELECT * FROM jsonb_populate_record(
             NULL::bench_lab.snapshot_store, $1 || jsonb_build_object('taken_at', timestamptz '2000-01-01 00:00+00' + $2 * interval '1 us'))",
        &[snapshot_fields, taken_at.into()],
    )
}

/// Returns rows of cluster_store.
pub fn measure_cluster(transaction: &Transaction) -> Result<Vec<Value>> {
    let sql = "SELECT 'disk' AS resource, location AS name, used_bytes AS used, free_bytes AS remaining FROM bench_lab.list_file_systems()
               UNION ALL SELECT 'retained_wal', holder, max(retained_bytes), NULL FROM bench_lab.retained_wal GROUP BY holder
               UNION ALL SELECT 'transaction_ids', 'cluster', txid_snapshot_xmax(txid_current_snapshot()), 2144483647 - max(age(datfrozenxid))
                         FROM pg_database WHERE datconnlimit <> -2";
    spi::query_rows(transaction, sql, &[])
}

/// Returns the bytes by which the history has grown.
pub fn add_cluster_measurements(
    transaction: &Transaction,
    snapshot_id: i64,
    taken_at: i64,
    rows: Vec<Value>,
) -> Result<i64> {
    let added_bytes = rows.len() as i64 * CLUSTER_ROW_BYTES;
    let sql = "INSERT INTO bench_lab.cluster_store
               SELECT timestamptz '2000-01-01 00:00+00' + $2 * interval '1 us', resource, name, used, remaining, $1
               FROM jsonb_populate_recordset(NULL::bench_lab.cluster_store, $3)";
    spi::execute(transaction, sql, &[snapshot_id.into(), taken_at.into(), rows.into()])?;
    Ok(added_bytes)
}

/// Always keeps the newest bloat snapshot, and deletes the rows of a database that has none left. A snapshot's history_bytes counts the metrics that it replaced, which are
/// deleted with the preceding snapshot.
pub fn purge_snapshots(transaction: &Transaction, retention: RetentionPolicy) -> Result<()> {
    let last_purged_id: Option<i64> = spi::query_value(
        transaction,
        "SELECT max(snapshot_id) FROM (
             SELECT snapshot_id, taken_at, sum(sum(history_bytes + $3)) OVER (ORDER BY snapshot_id DESC ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING) AS bytes
             FROM bench_lab.snapshot_store GROUP BY 1, 2) later
         WHERE bytes > $2 OR (bytes IS NOT NULL AND taken_at < clock_timestamp() - $1 * interval '1 us')",
        &[retention.keep_micros.into(), retention.max_bytes.into(), SNAPSHOT_ROW_BYTES.into()],
    )?;
    // A separate statement, because with an id unknown at plan time the planner would scan the whole history.
    let Some(snapshot_id) = last_purged_id else { return Ok(()) };
    spi::execute(
        transaction,
        "WITH expired AS MATERIALIZED (
             SELECT database_id FROM bench_lab.databases
             WHERE NOT EXISTS (SELECT FROM bench_lab.snapshot_store WHERE database_id = databases.database_id AND snapshot_id > $1)),
         past AS (DELETE FROM bench_lab.past_store WHERE last_snapshot <= $1),
         cluster AS (DELETE FROM bench_lab.cluster_store WHERE snapshot_id <= $1),
         relations AS (DELETE FROM bench_lab.current_store WHERE database_id IN (TABLE expired)),
         visits AS (DELETE FROM bench_lab.visit_store WHERE database_id IN (TABLE expired)),
         names AS (DELETE FROM bench_lab.database_store WHERE database_id IN (TABLE expired))
         DELETE FROM bench_lab.snapshot_store WHERE snapshot_id <= $1",
        &[snapshot_id.into()],
    )
}
