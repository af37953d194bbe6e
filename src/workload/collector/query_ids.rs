//! Finds the query ids of a run's statements. The workers driver reads them from its plans. For the connections driver,
//! the server parses each statement again without executing it, and reports its id in pg_stat_activity.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use common::error::Result;
use script::split_commands;

use super::control_connection::ControlConnection;
use crate::pg::libpq::connection::Connection;
use crate::remote::query;
use crate::workload::run::segment::StatementSample;
use crate::workload::run::worker_pool::WorkerPool;

/// The limit for all statements together.
const PROBE_TIMEOUT: Duration = Duration::from_secs(5);
/// The first version whose pg_stat_activity has query_id.
const MIN_PROBE_VERSION: u32 = 140_000;

/// Keyed by statement index. Each executed statement has an entry, which is empty if no id was found.
pub type QueryIds = BTreeMap<usize, BTreeSet<i64>>;

pub fn find_query_ids(pool: &WorkerPool, control_connection: &mut ControlConnection, version: u32) -> QueryIds {
    let (mut query_ids, mut texts) = (QueryIds::new(), BTreeMap::new());
    for (statement_index, sample) in
        pool.worker_stats().flat_map(|stats| stats.statement_samples.read_all().unwrap_or_default())
    {
        let ids = query_ids.entry(statement_index).or_default();
        match sample {
            StatementSample::QueryIds(sampled_ids) => ids.extend(sampled_ids),
            StatementSample::Text(text) => _ = texts.insert(statement_index, text),
        }
    }
    if version >= MIN_PROBE_VERSION && !texts.is_empty() {
        // Statements without a query id are matched by normalized text.
        _ = probe_query_ids(control_connection, &texts, &mut query_ids);
    }
    query_ids
}

fn probe_query_ids(
    control_connection: &mut ControlConnection,
    texts: &BTreeMap<usize, String>,
    query_ids: &mut QueryIds,
) -> Result<()> {
    let Some(mut connection) = control_connection.open_connection().transpose()? else { return Ok(()) };
    let start_time = Instant::now();
    for (&statement_index, text) in texts {
        for command in split_commands(text).into_iter().take_while(|_| start_time.elapsed() < PROBE_TIMEOUT) {
            query_ids.entry(statement_index).or_default().extend(probe_query_id(
                control_connection,
                &mut connection,
                command,
            )?);
        }
    }
    Ok(())
}

/// Also returns `None` for a command that fails to parse in a new session, such as one that uses a temporary table.
fn probe_query_id(
    control_connection: &mut ControlConnection,
    connection: &mut Connection,
    command: &str,
) -> Result<Option<i64>> {
    // Behind a pooler, the transaction pins the backend.
    let begin_sql = "BEGIN; SET LOCAL lock_timeout = '100ms'; SELECT pg_catalog.pg_backend_pid()";
    let results = query::execute_query(connection, begin_sql, Some(PROBE_TIMEOUT))?;
    let pid: Option<i32> = results.last().and_then(|result| result.last_row.first()?.parse().ok());
    let query_id = match (pid, query::parse_query(connection, command, Some(PROBE_TIMEOUT))) {
        (Some(pid), Ok(())) => {
            control_connection.query_json(&format!("SELECT query_id FROM pg_stat_get_activity({pid})"))?
        }
        _ => None,
    };
    query::execute_query(connection, "ROLLBACK", Some(PROBE_TIMEOUT))?;
    Ok(query_id)
}
