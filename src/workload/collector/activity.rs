//! Samples the query ids and wait events of the database's active sessions.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use common::error::Result;
use serde_json::{Value, json};

use super::control_connection::ControlConnection;

const MIN_SAMPLE_INTERVAL: Duration = Duration::from_millis(100);
/// Sampling is slow with thousands of sessions, so the interval grows to this multiple of a sample's duration.
const INTERVAL_TO_COST_RATIO: u32 = 100;
const MAX_SAMPLE_INTERVAL: Duration = Duration::from_secs(2);
const MAX_ROWS: usize = 1000;

/// Query id, wait event type and wait event.
type ActivityKey = (Option<i64>, Option<String>, Option<String>);

pub struct ActivitySampler {
    sql: String,
    next_sample_time: Instant,
    sample_counts: BTreeMap<ActivityKey, u64>,
}

impl ActivitySampler {
    pub fn new(version: u32, control_connection: &ControlConnection) -> Self {
        let query_id = if version < 140_000 { "NULL::bigint" } else { "query_id" };
        let database = control_connection.get_database_sql();
        // The last condition excludes the caller that is waiting for the run.
        let sql = format!(
            "SELECT coalesce(json_agg(json_build_array(json_build_array(id, wait_event_type, wait_event), sessions)), '[]') FROM (
                 SELECT {query_id} AS id, wait_event_type, wait_event, count(*) AS sessions FROM pg_stat_get_activity(NULL)
                 WHERE state = 'active' AND pid <> pg_backend_pid()
                   AND datid = {database}
                   AND (wait_event_type = 'Extension' AND backend_xmin IS NULL) IS NOT TRUE
                 GROUP BY 1, 2, 3) counts"
        );
        Self { sql, next_sample_time: Instant::now() + MIN_SAMPLE_INTERVAL / 2, sample_counts: BTreeMap::new() }
    }

    pub fn sample_if_due(&mut self, control_connection: &mut ControlConnection) -> Result<()> {
        let start_time = Instant::now();
        if start_time < self.next_sample_time {
            return Ok(());
        }
        let counts = control_connection.query_json::<Vec<(ActivityKey, u64)>>(&self.sql);
        self.next_sample_time = start_time
            + (start_time.elapsed() * INTERVAL_TO_COST_RATIO).clamp(MIN_SAMPLE_INTERVAL, MAX_SAMPLE_INTERVAL);
        for (key, session_count) in counts? {
            let is_full = self.sample_counts.len() >= MAX_ROWS && !self.sample_counts.contains_key(&key);
            *self.sample_counts.entry(if is_full { (None, key.1, key.2) } else { key }).or_default() += session_count;
        }
        Ok(())
    }

    pub fn build_rows(&self) -> Vec<Value> {
        let build_row = |((query_id, event_type, event), sample_count): (&ActivityKey, _)| json!({ "query_id": query_id, "wait_event_type": event_type, "wait_event": event, "samples": sample_count });
        self.sample_counts.iter().map(build_row).collect()
    }
}
