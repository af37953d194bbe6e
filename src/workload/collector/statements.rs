//! Each statement's client-side latency, and its delta in pg_stat_statements, which is read but never reset.

use std::collections::{BTreeMap, HashMap, HashSet};

use common::error::Result;
use script::normalize_query;
use serde::{Deserialize, Serialize};
use stats::latency::{compute_mean_ms, nanos_to_ms};

use super::control_connection::ControlConnection;
use super::query_ids::{QueryIds, find_query_ids};
use crate::diagnostics::causes::STATEMENTS_SCHEMA_SQL;
use crate::workload::config::script_set::ScriptSet;
use crate::workload::run::segment::MAX_TIMED_STATEMENTS;
use crate::workload::run::worker_pool::WorkerPool;

const MAX_TEXT_BYTES: usize = 2000;

/// Calls, total milliseconds, sum of squared milliseconds, rows, blocks hit, blocks read and WAL bytes.
type StatementCounters = [f64; 7];

#[derive(Deserialize)]
struct StatStatementsEntry {
    id: i64,
    query: Option<String>,
    sums: StatementCounters,
}

#[derive(Clone, Serialize)]
struct ServerStatementStats {
    server_calls: u64,
    server_mean_ms: f64,
    server_stddev_ms: f64,
    rows: u64,
    blocks_hit: u64,
    blocks_read: u64,
    wal_bytes: Option<u64>,
}

#[derive(Clone, Default, Serialize)]
pub struct StatementRow {
    script: usize,
    line: usize,
    statement: String,
    calls: u64,
    mean_ms: Option<f64>,
    max_ms: Option<f64>,
    query_id: Option<i64>,
    #[serde(flatten)]
    server: Option<ServerStatementStats>,
}

pub struct StatementRecorder {
    /// Each row with its normalized text.
    rows: Vec<(StatementRow, String)>,
    /// The schema of pg_stat_statements, if it is installed and loaded.
    schema: Option<String>,
    baseline: Option<HashMap<i64, StatementCounters>>,
    /// Whether an executed statement has neither a query id nor a pg_stat_statements entry.
    pub has_unmatched: bool,
}

/// The delta of one pg_stat_statements entry that is not yet assigned to a statement.
struct EntryDelta {
    normalized_text: String,
    sums: StatementCounters,
}

fn add_counters(total: &mut StatementCounters, sums: StatementCounters) {
    total.iter_mut().zip(sums).for_each(|(total, sum)| *total += sum);
}

impl ServerStatementStats {
    fn new([calls, total_ms, sum_of_squares, rows, blocks_hit, blocks_read, wal_bytes]: StatementCounters) -> Self {
        Self {
            server_calls: calls as u64,
            server_mean_ms: total_ms / calls,
            server_stddev_ms: (sum_of_squares / calls - (total_ms / calls).powi(2)).max(0.0).sqrt(),
            rows: rows as u64,
            blocks_hit: blocks_hit as u64,
            blocks_read: blocks_read as u64,
            // Negative if the server version does not track it.
            wal_bytes: (wal_bytes >= 0.0).then_some(wal_bytes as u64),
        }
    }
}

impl StatementRecorder {
    pub fn new(control_connection: &mut ControlConnection, script_set: &ScriptSet) -> Self {
        let rows = script_set.statements().take(MAX_TIMED_STATEMENTS).map(|(script, statement)| {
            let text = statement.text();
            let truncated_text = text[..text.floor_char_boundary(MAX_TEXT_BYTES)].to_owned();
            (
                StatementRow { script, line: statement.line, statement: truncated_text, ..StatementRow::default() },
                normalize_query(text),
            )
        });
        let schema = control_connection.query_json(STATEMENTS_SCHEMA_SQL);
        Self { rows: rows.collect(), schema: schema.ok().flatten(), baseline: None, has_unmatched: false }
    }

    pub fn has_pg_stat_statements(&self) -> bool {
        self.schema.is_some()
    }

    /// Reads the columns through JSON, because their names differ between versions.
    fn fetch_entries(
        &self,
        control_connection: &mut ControlConnection,
        with_text: bool,
    ) -> Result<Vec<StatStatementsEntry>> {
        let Some(schema) = &self.schema else { return Ok(Vec::new()) };
        let sql = format!(
            "SELECT coalesce(json_agg(json_build_object('id', queryid, 'query', query, 'sums', ARRAY[
                        calls, total, total ^ 2 / calls + calls * deviation ^ 2, rows, shared_blks_hit, shared_blks_read,
                        coalesce((fields ->> 'wal_bytes')::float8, -calls)])), '[]')
             FROM {schema}.pg_stat_statements({with_text}) entry, to_jsonb(entry) fields,
                  LATERAL (SELECT coalesce(fields ->> 'total_exec_time', fields ->> 'total_time')::float8 AS total,
                                  coalesce(fields ->> 'stddev_exec_time', fields ->> 'stddev_time')::float8 AS deviation) times
             WHERE calls > 0 AND queryid IS NOT NULL AND fields ->> 'toplevel' IS DISTINCT FROM 'false'
               AND userid = (SELECT oid FROM pg_roles WHERE rolname = current_user)
               AND dbid = {}",
            control_connection.get_database_sql()
        );
        control_connection.query_json(&sql)
    }

    pub fn take_baseline(&mut self, control_connection: &mut ControlConnection) -> Result<()> {
        if self.has_pg_stat_statements() {
            self.baseline = Some(
                self.fetch_entries(control_connection, false)?
                    .into_iter()
                    .map(|entry| (entry.id, entry.sums))
                    .collect(),
            );
        }
        Ok(())
    }

    pub fn finish(
        &mut self,
        control_connection: &mut ControlConnection,
        pool: &WorkerPool,
        version: u32,
    ) -> Result<()> {
        let Some(baseline) = self.baseline.take() else { return Ok(()) };
        let mut deltas = BTreeMap::new();
        for StatStatementsEntry { id, query, mut sums } in self.fetch_entries(control_connection, true)? {
            // An entry with fewer calls than its baseline was reset or evicted during the run.
            let earlier = baseline.get(&id).filter(|earlier| earlier[0] <= sums[0]).copied().unwrap_or_default();
            add_counters(&mut sums, earlier.map(|sum| -sum));
            if sums[0] > 0.0 {
                deltas.insert(id, EntryDelta { normalized_text: normalize_query(&query.unwrap_or_default()), sums });
            }
        }
        let calls: Vec<u64> = self.build_rows(pool).iter().map(|row| row.calls).collect();
        self.assign_deltas(deltas, &find_query_ids(pool, control_connection, version), &calls);
        Ok(())
    }

    /// Assigns each delta to the first row with its query id, and to no other, so that sums over the rows are correct.
    /// Normalized text is used only for calls that the ids do not account for, as when a table name is a variable.
    fn assign_deltas(&mut self, mut deltas: BTreeMap<i64, EntryDelta>, query_ids: &QueryIds, calls: &[u64]) {
        let changed_ids: HashSet<i64> = deltas.keys().copied().collect();
        let mut totals = vec![StatementCounters::default(); self.rows.len()];
        for (&statement_index, ids) in query_ids {
            self.rows[statement_index].0.query_id =
                ids.iter().find(|id| deltas.contains_key(id)).or(ids.first()).copied();
            for delta in ids.iter().filter_map(|id| deltas.remove(id)) {
                add_counters(&mut totals[statement_index], delta.sums);
            }
        }
        let mut ids_by_text = HashMap::new();
        for (statement_index, ((row, normalized_text), total)) in self.rows.iter_mut().zip(&mut totals).enumerate() {
            let was_executed = calls[statement_index] > 0 || query_ids.contains_key(&statement_index);
            let has_entry = row.query_id.is_some_and(|id| changed_ids.contains(&id));
            if was_executed && total[0] < calls[statement_index].max(1) as f64 {
                for (id, delta) in deltas.extract_if(.., |_, delta| delta.normalized_text == *normalized_text) {
                    add_counters(total, delta.sums);
                    ids_by_text.entry(normalized_text.clone()).or_insert(id);
                }
                row.query_id = ids_by_text.get(normalized_text).copied().filter(|_| !has_entry).or(row.query_id);
            }
            self.has_unmatched |= calls[statement_index] > 0 && row.query_id.is_none();
            row.server = (total[0] > 0.0).then(|| ServerStatementStats::new(*total));
        }
    }

    pub fn build_rows(&self, pool: &WorkerPool) -> Vec<StatementRow> {
        let build_row = |(statement_index, (row, _)): (usize, &(StatementRow, String))| {
            let timers = pool.worker_stats().map(|stats| &stats.statement_timers[statement_index]);
            let calls = timers.clone().map(|timer| timer.count.get()).sum();
            let mean_ms = compute_mean_ms(timers.clone().map(|timer| timer.get_total_nanos()).sum(), calls);
            let max_ms = mean_ms.and(timers.map(|timer| timer.max_nanos.get()).max()).map(nanos_to_ms);
            StatementRow { calls, mean_ms, max_ms, ..row.clone() }
        };
        self.rows.iter().enumerate().map(build_row).collect()
    }
}
