//! The server statistics that a run records. A failed sample is omitted with a warning and never aborts the run.

mod activity;
pub mod control_connection;
mod counters;
mod query_ids;
pub mod server_info;
mod statements;
mod timeline;

use std::time::{Duration, Instant};

use common::error::Result;
use stats::latency::LatencyHistogram;

use super::config::options::RunOptions;
use super::config::script_set::ScriptSet;
use super::run::warning::RunWarning;
use super::run::worker_pool::WorkerPool;
use crate::jobs::execution_target::ExecutionTarget;
use crate::pg::xact::Transaction;
use crate::store::runs;
use activity::ActivitySampler;
use control_connection::ControlConnection;
use counters::{CounterSample, CounterSampler, wait_for_backend_exits, wait_for_collector};
use statements::StatementRecorder;
use timeline::{Timeline, TimelinePoint};

/// A backend that stays connected delays flushing its statistics by up to a second, which distorts a shorter run.
const MIN_POOLED_DURATION: Duration = Duration::from_secs(20);

pub(super) struct Recording {
    version: u32,
    has_failed_sample: bool,
    control_connection: ControlConnection,
    counter_sampler: CounterSampler,
    timeline: Timeline,
    statements: StatementRecorder,
    activity: ActivitySampler,
    /// The transaction IDs consumed by storing results on the server under test. `None` for a target.
    own_xid_count: Option<u64>,
}

impl Recording {
    pub fn new(
        mut control_connection: ControlConnection,
        version: u32,
        options: &RunOptions,
        script_set: &ScriptSet,
    ) -> Result<Self> {
        Ok(Self {
            counter_sampler: CounterSampler::new(version, &control_connection)
                .with_watched_tables(&mut control_connection, options)?,
            statements: StatementRecorder::new(&mut control_connection, script_set),
            timeline: Timeline::default(),
            activity: ActivitySampler::new(version, &control_connection),
            version,
            has_failed_sample: false,
            own_xid_count: options.target.is_none().then_some(0),
            control_connection,
        })
    }

    pub fn has_pg_stat_statements(&self) -> bool {
        self.statements.has_pg_stat_statements()
    }

    fn sample_counters(&mut self) -> CounterSample {
        let counters = self.counter_sampler.take_sample(&mut self.control_connection, self.own_xid_count.unwrap_or(0));
        self.has_failed_sample |= counters.is_err();
        counters.unwrap_or_default()
    }

    /// For a run without a warm-up, before its clients start.
    pub fn take_baseline_before_start(&mut self) {
        wait_for_collector(&mut self.control_connection, self.version);
        self.take_baseline();
    }

    /// Takes the samples that all deltas are computed from.
    fn take_baseline(&mut self) {
        self.has_failed_sample |= self.statements.take_baseline(&mut self.control_connection).is_err();
        let counters = self.sample_counters();
        self.timeline.push(TimelinePoint { elapsed_micros: 0, latencies: LatencyHistogram::default(), counters });
    }

    fn create_timeline_point(&mut self, pool: &WorkerPool, elapsed_micros: u64) -> TimelinePoint {
        let latencies = LatencyHistogram::merge(pool.worker_stats().map(|stats| &stats.latencies));
        TimelinePoint { elapsed_micros, latencies, counters: self.sample_counters() }
    }

    /// Takes the samples that are due, and returns the time until the next timeline row.
    pub fn sample_if_due(&mut self, pool: &WorkerPool, measurement_start: Instant) -> Duration {
        if self.timeline.is_empty() {
            self.take_baseline();
        }
        self.has_failed_sample |= self.activity.sample_if_due(&mut self.control_connection).is_err();
        let elapsed_micros = measurement_start.elapsed().as_micros() as u64;
        if elapsed_micros >= self.timeline.next_sample_micros() {
            let point = self.create_timeline_point(pool, elapsed_micros);
            self.timeline.push(point);
        }
        Duration::from_micros(self.timeline.next_sample_micros()).saturating_sub(measurement_start.elapsed())
    }

    /// Call it after the clients have exited.
    pub fn finish(&mut self, pool: &WorkerPool, elapsed_micros: u64) {
        if !self.timeline.is_empty() {
            wait_for_backend_exits(&mut self.control_connection);
            wait_for_collector(&mut self.control_connection, self.version);
            let point = self.create_timeline_point(pool, elapsed_micros);
            self.timeline.push_final(point);
            if !self.timeline.had_reset() {
                self.has_failed_sample |=
                    self.statements.finish(&mut self.control_connection, pool, self.version).is_err();
            }
        }
    }

    pub fn is_target_unresponsive(&self) -> bool {
        self.control_connection.is_target_unresponsive()
    }

    /// Returns the delta of the counter `name` over the whole run.
    pub fn get_counter_delta(&self, name: &str) -> Option<i64> {
        self.timeline.get_total_delta(name).map(|delta| delta as i64)
    }

    pub fn collect_warnings(&self, elapsed: Duration) -> impl Iterator<Item = RunWarning> {
        let conditions = [
            (self.timeline.had_checkpoint(), RunWarning::Checkpoint),
            (self.timeline.had_old_xmin_horizon, RunWarning::XminHorizonHeldBack),
            (self.has_failed_sample, RunWarning::RecordingIncomplete),
            (self.timeline.had_reset(), RunWarning::CountersReset),
            (self.control_connection.is_pooled() && elapsed < MIN_POOLED_DURATION, RunWarning::CountersDelayed),
            (self.statements.has_unmatched, RunWarning::StatementsUnmatched),
        ];
        conditions.into_iter().filter_map(|(applies, warning)| applies.then_some(warning))
    }

    /// Call it in the transaction that stores the run's metrics.
    pub fn flush(&mut self, transaction: &Transaction, run_id: i64, pool: &WorkerPool) -> Result<()> {
        self.own_xid_count = self.own_xid_count.map(|count| count + 1);
        let (first_index, rows) = self.timeline.build_changed_rows();
        runs::replace_rows(transaction, "timeline_store", run_id, first_index, &rows)?;
        runs::replace_rows(transaction, "statement_store", run_id, 0, &self.statements.build_rows(pool))?;
        runs::replace_rows(transaction, "activity_store", run_id, 0, &self.activity.build_rows())?;
        // Last, because a stop request may cancel any of the statements above.
        self.timeline.mark_stored();
        Ok(())
    }
}

/// Runs `operation`, and returns the deltas of the server's WAL counters, keyed by timeline column name.
pub fn measure_wal_usage(
    execution_target: &ExecutionTarget,
    operation: impl FnOnce() -> Result<()>,
) -> Result<Vec<(&'static str, f64)>> {
    let mut control_connection =
        ControlConnection::open(execution_target.resolve_target()?, execution_target.database)?;
    let version = control_connection.query_json("SELECT current_setting('server_version_num')::int")?;
    let counter_sampler = CounterSampler::new(version, &control_connection);
    wait_for_collector(&mut control_connection, version);
    let before = counter_sampler.take_sample(&mut control_connection, 0).unwrap_or_default();
    operation()?;
    wait_for_backend_exits(&mut control_connection);
    wait_for_collector(&mut control_connection, version);
    let after = counter_sampler.take_sample(&mut control_connection, 0).unwrap_or_default();
    let names = ["wal_records", "wal_images", "wal_bytes", "wal_buffers_full"];
    Ok(names.into_iter().filter_map(|name| Some((name, after.get_delta(&before, name)?))).collect())
}
