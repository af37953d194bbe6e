//! Samples the server's cumulative statistics, on PostgreSQL 10 and later.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use common::error::{Error, Result};
use common::ids::Oid;
use common::quoting::quote_literal;
use common::sqlstate::SqlState;
use serde::{Deserialize, Serialize};

use super::control_connection::ControlConnection;
use crate::diagnostics::horizon::HOLDERS_SQL;
use crate::diagnostics::scan::targets::build_partition_tree_sql;
use crate::pg::ipc::interrupt;
use crate::workload::config::options::RunOptions;

const STATISTICS_TIMEOUT: Duration = Duration::from_millis(700);

#[derive(Clone, Serialize, Deserialize)]
pub struct WatchedTableStats {
    pub size_bytes: i64,
    pub dead_tuples: i64,
    pub autovacuum_count: i64,
    pub frozen_xid_age: i64,
}

#[derive(Default)]
pub struct CounterSample {
    /// Keyed by timeline column name.
    values: BTreeMap<String, Option<f64>>,
    pub watched_tables: Option<BTreeMap<String, WatchedTableStats>>,
}

impl CounterSample {
    pub fn get(&self, name: &str) -> Option<f64> {
        *self.values.get(name)?
    }

    /// Whether the server has restarted, reset its statistics or failed over since `earlier`.
    pub fn is_reset_since(&self, earlier: &Self) -> bool {
        self.get("epoch").zip(earlier.get("epoch")).is_some_and(|(epoch, earlier_epoch)| epoch != earlier_epoch)
    }

    /// Also returns `None` if the counter was reset between the samples.
    pub fn get_delta(&self, earlier: &Self, name: &str) -> Option<f64> {
        Some(self.get(name)? - earlier.get(name)?).filter(|&delta| delta >= 0.0 && !self.is_reset_since(earlier))
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.values.keys().map(String::as_str)
    }
}

pub struct CounterSampler {
    counters_sql: String,
    watched_sql: Option<String>,
}

fn build_counters_sql(version: u32, database: &str) -> String {
    let if_timing_enabled =
        |columns| format!("CASE WHEN current_setting('track_wal_io_timing')::bool THEN {columns} END");
    let wal = match version / 10_000 {
        ..14 => "SELECT".to_owned(),
        14..18 => format!(
            "SELECT wal_records, wal_fpi AS wal_images, wal_buffers_full, wal_write AS wal_writes, wal_sync AS wal_syncs,
                    {} AS wal_write_ms, {} AS wal_sync_ms FROM pg_stat_wal",
            if_timing_enabled("wal_write_time"),
            if_timing_enabled("wal_sync_time")
        ),
        _ => format!(
            "SELECT wal_records, wal_fpi AS wal_images, wal_buffers_full, io.* FROM pg_stat_wal,
                    (SELECT sum(writes) AS wal_writes, sum(fsyncs) AS wal_syncs, {} AS wal_write_ms, {} AS wal_sync_ms
                     FROM pg_stat_io WHERE object = 'wal') io",
            if_timing_enabled("sum(write_time)"),
            if_timing_enabled("sum(fsync_time)")
        ),
    };
    let checkpointer = if version < 170_000 {
        "checkpoints_timed + checkpoints_req AS checkpoints, buffers_checkpoint AS checkpoint_writes FROM pg_stat_bgwriter"
    } else {
        "num_timed + num_requested AS checkpoints, buffers_written AS checkpoint_writes FROM pg_stat_checkpointer, pg_stat_bgwriter"
    };
    // Before version 16, buffers_backend includes relation extensions, so they are counted on every version.
    let backend_io = "FROM pg_stat_io WHERE object = 'relation' AND backend_type !~ 'checkpointer|writer'";
    let backend_writes = match version / 10_000 {
        ..16 => "buffers_backend".to_owned(),
        16..18 => format!("(SELECT sum(writes) + sum(extends) {backend_io})"),
        _ => {
            format!("(SELECT (sum(write_bytes) + sum(extend_bytes)) / current_setting('block_size')::int {backend_io})")
        }
    };
    let writes = format!("SELECT buffers_clean AS bgwriter_writes, {backend_writes} AS backend_writes, {checkpointer}");
    let parallel_workers = if version < 180_000 {
        ""
    } else {
        "parallel_workers_to_launch AS parallel_workers_planned, parallel_workers_launched,"
    };
    format!(
        "SELECT reading FROM (
             SELECT wal.*, writes.*, blks_hit AS blocks_hit, blks_read AS blocks_read, {parallel_workers}
                    extract(epoch FROM greatest(pg_postmaster_start_time(), pg_stat_get_bgwriter_stat_reset_time())) AS epoch,
                    CASE WHEN NOT pg_is_in_recovery() THEN pg_current_wal_insert_lsn() - '0/0' END AS wal_bytes,
                    txid_snapshot_xmax(txid_current_snapshot()) AS xids,
                    (SELECT checkpoint_lsn - '0/0' FROM pg_control_checkpoint()) AS checkpoint_position,
                    (SELECT max(greatest(age(own_xid), age(xmin))) FROM ({HOLDERS_SQL}) holder
                     WHERE CASE kind
                         WHEN 'session' THEN database = d.datname AND role_name IS NOT NULL AND application_name <> 'pg_bench_lab'
                                             AND pid NOT IN (SELECT pid FROM pg_stat_progress_vacuum)
                         WHEN 'prepared' THEN database = d.datname
                         ELSE scope = 'all' END) AS horizon_age
             FROM ({wal}) wal, ({writes}) writes, pg_stat_database d WHERE d.datid = {database}) reading"
    )
}

impl CounterSampler {
    pub fn new(version: u32, control_connection: &ControlConnection) -> Self {
        Self { counters_sql: build_counters_sql(version, &control_connection.get_database_sql()), watched_sql: None }
    }

    pub fn with_watched_tables(self, control_connection: &mut ControlConnection, options: &RunOptions) -> Result<Self> {
        let mut tables = Vec::new();
        for name in &options.watch {
            let oid: Option<Oid> = control_connection.query_json_as_client(
                options,
                &format!("SELECT pg_catalog.to_regclass({})::pg_catalog.int8", quote_literal(name)),
            )?;
            let missing_table_error =
                || Error::new(SqlState::UNDEFINED_TABLE, format!("table \"{name}\" specified in watch does not exist"));
            tables.push(format!("({}, {}::oid)", quote_literal(name), oid.ok_or_else(missing_table_error)?));
        }
        let watched_sql = format!(
            "SELECT json_object_agg(name, totals) FROM (
                 SELECT name, sum(pg_total_relation_size(oid)) AS size_bytes, sum(pg_stat_get_dead_tuples(oid)) AS dead_tuples,
                        sum(pg_stat_get_autovacuum_count(oid)) AS autovacuum_count,
                        coalesce(max(age(relfrozenxid)) FILTER (WHERE relkind IN ('r', 'm')), 0) AS frozen_xid_age
                 FROM (VALUES {}) watched (name, root), LATERAL ({}) tree JOIN pg_class USING (oid, relkind) GROUP BY name) totals",
            tables.join(", "),
            build_partition_tree_sql("root")
        );
        Ok(Self { watched_sql: (!tables.is_empty()).then_some(watched_sql), ..self })
    }

    pub fn take_sample(&self, control_connection: &mut ControlConnection, own_xid_count: u64) -> Result<CounterSample> {
        let mut values: BTreeMap<String, Option<f64>> = control_connection.query_json(&self.counters_sql)?;
        values.entry("xids".to_owned()).and_modify(|xids| *xids = xids.map(|xids| xids - own_xid_count as f64));
        // A lock timeout on a watched table omits only the table statistics.
        Ok(CounterSample {
            values,
            watched_tables: self
                .watched_sql
                .as_ref()
                .and_then(|sql| control_connection.query_json_in_client_database(sql).ok()),
        })
    }
}

/// Returns after `STATISTICS_TIMEOUT`, or if the query fails. A stop request does not interrupt it.
fn wait_until_true(control_connection: &mut ControlConnection, sql: &str) {
    let start_time = Instant::now();
    while matches!(control_connection.query_json(sql), Ok(false)) && start_time.elapsed() < STATISTICS_TIMEOUT {
        interrupt::sleep_until(Instant::now() + (start_time.elapsed() / 4).max(Duration::from_millis(2)));
    }
}

/// A backend flushes its final statistics at exit, which is after its connection has been closed.
pub fn wait_for_backend_exits(control_connection: &mut ControlConnection) {
    if control_connection.is_remote() && !control_connection.is_pooled() {
        let sql = "SELECT count(*) = 0 FROM pg_stat_get_activity(NULL) other, pg_stat_get_activity(pg_backend_pid()) own
                   WHERE (other.datid, other.usesysid, other.application_name) = (own.datid, own.usesysid, own.application_name)
                     AND other.backend_type = own.backend_type AND other.backend_start > own.backend_start";
        wait_until_true(control_connection, sql);
    }
}

/// Before version 15, a backend accepts a statistics collector file that is up to 500 ms old.
pub fn wait_for_collector(control_connection: &mut ControlConnection, version: u32) {
    if version < 150_000
        && let Ok(now) = control_connection.query_json::<String>("SELECT clock_timestamp()")
    {
        wait_until_true(
            control_connection,
            &format!("SELECT pg_stat_get_snapshot_timestamp() >= {}", quote_literal(&now)),
        );
    }
}
