//! Coordinates a run: starts the clients behind a start barrier, monitors them and stores the results. It holds no
//! MVCC snapshot while it waits.

use std::time::{Duration, Instant};

use common::error::{Error, Result};
use common::ids::Oid;
use common::sqlstate::SqlState;
use serde::{Deserialize, Serialize};

use super::metrics::{MetricSources, RunMetrics};
use super::segment::WorkerConfig;
use super::warning::RunWarning;
use super::worker_count;
use super::worker_pool::WorkerPool;
use crate::jobs::job::{Job, JobChannel};
use crate::jobs::registry::{self, JobHandle, JobSlotGuard};
use crate::jobs::session::{override_session_defaults, run_in_cancelable_transaction};
use crate::pg::ipc::interrupt;
use crate::pg::ipc::stop_request::{self, POLL_INTERVAL};
use crate::pg::ipc::worker::export_worker;
use crate::pg::server;
use crate::pg::utils::guc;
use crate::pg::xact::{Transaction, transaction};
use crate::store;
use crate::store::runs::RunStatus;
use crate::workload::collector::Recording;
use crate::workload::collector::control_connection::{ControlConnection, unresponsive_target_error};
use crate::workload::collector::server_info::{self, ServerInfo};
use crate::workload::config::options::{DriverKind, RunOptions};
use crate::workload::config::script_set::ScriptSet;

/// The delay before partial results are first stored, and the interval between later flushes.
const FLUSH_INTERVALS: [Duration; 2] = [Duration::from_millis(2500), Duration::from_secs(5)];
/// A run past its end time fails once the target has accepted no connection and completed no transaction for this long.
const UNRESPONSIVE_TARGET_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a stopped run waits for a lock to store its timeline, statements and activity.
const STOPPED_LOCK_TIMEOUT: &str = "1500ms";

#[derive(Serialize, Deserialize)]
pub struct RunJob(pub RunOptions);

export_worker!(RunJob);

impl Job for RunJob {
    type Output = ();
    const BACKEND_TYPE: &'static str = "pg_bench_lab coordinator";
    const HANDLES_STOP_REQUESTS: bool = true;

    fn run(self, channel: &JobChannel) -> Result<()> {
        override_session_defaults()?;
        let run = Run::start(self.0, server::get_database_oid(), None)?;
        channel.report_registered(run.handle)?;
        run.execute().map(drop)
    }

    fn worker_slots_error(&self) -> Error {
        worker_count::worker_slots_error(&self.0)
    }
}

pub struct Run {
    pool: WorkerPool,
    options: RunOptions,
    recording: Recording,
    warnings: Vec<RunWarning>,
    job_slot: JobSlotGuard,
    pub handle: JobHandle,
}

impl Run {
    /// Inserts the run's row only after every client has connected, so a failed start stores nothing.
    pub fn start(mut options: RunOptions, database: Oid, experiment_id: Option<i64>) -> Result<Self> {
        let target = transaction::run_in_transaction(|transaction| options.resolve_target(transaction))?;
        let (script_set, mut control_connection) =
            (ScriptSet::new(&options)?, ControlConnection::open(target, database)?.with_settings(&options.settings));
        let target = control_connection.get_target();
        if target.is_some() {
            server_info::check_connection_slots(&mut control_connection, options.clients + options.idle_clients)?;
        }
        if script_set.variable_names.find("scale").is_some() && !options.variables.contains_key("scale") {
            options
                .variables
                .insert("scale".to_owned(), server_info::detect_scale(&mut control_connection, &options)?.to_string());
        }
        let server_info = ServerInfo::fetch(&mut control_connection)?;
        let recording = Recording::new(control_connection, server_info.version_number, &options, &script_set)?;
        let config = WorkerConfig { options, target, samples_statements: recording.has_pg_stat_statements() };
        let (pool, job_slot) = (WorkerPool::start(&config, database)?, registry::acquire_job_slot()?);
        let WorkerConfig { options, .. } = config;

        let mut fields = options.to_row()?;
        fields["experiment_id"] = experiment_id.into();
        (fields["server_version"], fields["server_settings"]) =
            (server_info.server_version.into(), server_info.server_settings);
        let handle = run_in_cancelable_transaction(|transaction| {
            store::RUNS.insert_running_row(transaction, fields, job_slot.0.token())
        })?;
        Ok(Self { pool, warnings: script_set.collect_warnings(&options), options, recording, job_slot, handle })
    }

    pub fn execute(mut self) -> Result<RunMetrics> {
        let (status, error) = match self.monitor_workers() {
            Ok(status) => (status, None),
            Err(error) => (RunStatus::Failed, Some(error)),
        };
        self.pool.stop();
        self.recording.finish(&self.pool, self.get_busy_micros());
        let metrics = self.store_final_results(status, error)?;
        self.job_slot.finish();
        Ok(metrics)
    }

    /// No stop request cancels it. If the results cannot be stored, it tries to store the run's row alone.
    fn store_final_results(&mut self, status: RunStatus, error: Option<Error>) -> Result<RunMetrics> {
        let mut metrics = self.build_metrics(status, error);
        let is_stopped = status == RunStatus::Stopped;
        let result = transaction::run_in_transaction(|transaction| {
            let mut store_results = || self.store_results(transaction, &metrics);
            if is_stopped {
                guc::with_setting(c"lock_timeout", STOPPED_LOCK_TIMEOUT, store_results)
            } else {
                store_results()
            }
        });
        match result {
            Ok(()) => return Ok(metrics),
            Err(error) if is_stopped && error.state == SqlState::LOCK_NOT_AVAILABLE => {
                if !metrics.warnings.contains(&RunWarning::RecordingIncomplete) {
                    metrics.warnings.push(RunWarning::RecordingIncomplete);
                }
            }
            // On a full disk, the page of the run's row may still have free space for the error.
            Err(error) => metrics = self.build_metrics(RunStatus::Failed, Some(error)),
        }
        transaction::run_in_transaction(|transaction| metrics.store(transaction, self.handle))?;
        Ok(metrics)
    }

    fn monitor_workers(&mut self) -> Result<RunStatus> {
        if self.options.warmup.is_zero() {
            self.recording.take_baseline_before_start();
        }
        self.pool.release_start_barrier();
        let measurement_start = Instant::now() + self.options.warmup;
        let mut next_flush_time = measurement_start + FLUSH_INTERVALS[0];
        let end_time = measurement_start + self.options.duration.unwrap_or_default();
        loop {
            let (is_done, now) = (self.pool.is_done(), Instant::now());
            if stop_request::is_stop_requested() {
                return Ok(RunStatus::Stopped);
            }
            let restarts_clients = self.options.continue_on_error && self.options.driver == DriverKind::Workers;
            let worker_error =
                if restarts_clients { self.pool.restart_lost_clients() } else { self.pool.find_worker_error() };
            worker_error.map_or(Ok(()), Err)?;
            if is_done {
                return Ok(RunStatus::Done);
            }
            let last_progress_at = measurement_start + Duration::from_micros(self.get_busy_micros());
            if now >= end_time
                && now - last_progress_at > UNRESPONSIVE_TARGET_TIMEOUT
                && self.recording.is_target_unresponsive()
            {
                return Err(unresponsive_target_error());
            }
            let mut wait_time = measurement_start - now;
            self.job_slot.0.phase.set(if wait_time.is_zero() { "running" } else { "warming up" });
            if wait_time.is_zero() {
                self.report_progress(now - measurement_start);
                wait_time = self.recording.sample_if_due(&self.pool, measurement_start);
            }
            if now >= next_flush_time {
                let metrics = self.build_metrics(RunStatus::Running, None);
                match run_in_cancelable_transaction(|transaction| self.store_results(transaction, &metrics)) {
                    Err(_) if stop_request::is_stop_requested() => return Ok(RunStatus::Stopped),
                    result => result?,
                }
                next_flush_time = now + FLUSH_INTERVALS[1];
            }
            interrupt::wait_latch(wait_time.clamp(Duration::from_millis(1), POLL_INTERVAL));
        }
    }

    fn get_busy_micros(&self) -> u64 {
        self.pool.max_counter(|stats| &stats.busy_micros)
    }

    fn report_progress(&self, elapsed: Duration) {
        let transaction_count: u64 = self.pool.worker_stats().map(|stats| stats.latencies.count()).sum();
        let ended_count = transaction_count
            + self.pool.sum_counter(|stats| &stats.failed_count)
            + self.pool.sum_counter(|stats| &stats.skipped_count);
        let fraction_done = match (self.options.duration, self.options.transactions_per_client) {
            (Some(duration), _) => elapsed.div_duration_f64(duration),
            (None, transactions_per_client) => {
                ended_count as f64 / transactions_per_client.unwrap_or(1) as f64 / self.options.clients as f64
            }
        };
        self.job_slot.0.update_progress(elapsed, transaction_count, fraction_done);
    }

    fn store_results(&mut self, transaction: &Transaction, metrics: &RunMetrics) -> Result<()> {
        if metrics.store(transaction, self.handle)? {
            self.recording.flush(transaction, self.handle.id, &self.pool)?;
        }
        Ok(())
    }

    fn build_metrics(&self, status: RunStatus, error: Option<Error>) -> RunMetrics {
        let sources = MetricSources { options: &self.options, pool: &self.pool, recording: &self.recording };
        sources.build_metrics(status, error, &self.warnings)
    }
}
