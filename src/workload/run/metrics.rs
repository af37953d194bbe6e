//! Computes a run's metrics and warnings from its worker statistics and its recording.

use std::time::Duration;

use common::error::{Error, Result};
use serde::Serialize;
use stats::latency::{LatencyHistogram, compute_rate};

use super::warning::{RunWarning, format_notes};
use super::worker_pool::WorkerPool;
use crate::jobs::registry::JobHandle;
use crate::pg::utils::guc;
use crate::pg::xact::Transaction;
use crate::store;
use crate::store::runs::{RunError, RunStatus};
use crate::workload::collector::Recording;
use crate::workload::config::options::{DriverKind, RunOptions};

/// A worker that uses this fraction of a core limits the throughput.
const SATURATED_FRACTION: f64 = 0.9;
/// The rate is not reached if more than this fraction of the arrivals was skipped, or is still queued at the end.
const MAX_MISSED_FRACTION: f64 = 0.05;
/// A shorter lag may be caused by the operating system's scheduler.
const MIN_LAG_MICROS: f64 = 20_000.0;

#[derive(Serialize)]
pub struct RunMetrics {
    pub status: RunStatus,
    pub elapsed: Duration,
    pub tps: Option<f64>,
    pub transactions: u64,
    pub row_count: u64,
    pub failed: u64,
    pub retried: u64,
    pub retries: u64,
    pub skipped: Option<u64>,
    pub late: Option<u64>,
    pub mean_ms: Option<f64>,
    pub p50_ms: Option<f64>,
    pub p90_ms: Option<f64>,
    pub p95_ms: Option<f64>,
    pub p99_ms: Option<f64>,
    pub p999_ms: Option<f64>,
    pub max_ms: Option<f64>,
    pub service_mean_ms: Option<f64>,
    pub service_p50_ms: Option<f64>,
    pub service_p99_ms: Option<f64>,
    pub histogram: Vec<(f64, u64)>,
    pub driver_cpu_ms: Option<f64>,
    pub wal_bytes: Option<i64>,
    pub xids: Option<i64>,
    pub parallel_workers_planned: Option<u64>,
    pub parallel_workers_launched: Option<u64>,
    pub warnings: Vec<RunWarning>,
    pub error: Option<RunError>,
}

impl RunMetrics {
    /// Returns false if the run's row has been deleted.
    pub fn store(&self, transaction: &Transaction, handle: JobHandle) -> Result<bool> {
        let mut fields = store::serialize_with_intervals(self, ["elapsed"])?;
        fields["notes"] = format_notes(&self.warnings).into();
        store::RUNS.update_row(transaction, handle, fields)
    }
}

pub(super) struct MetricSources<'a> {
    pub options: &'a RunOptions,
    pub pool: &'a WorkerPool,
    pub recording: &'a Recording,
}

impl MetricSources<'_> {
    pub fn build_metrics(&self, status: RunStatus, error: Option<Error>, script_warnings: &[RunWarning]) -> RunMetrics {
        let Self { options, pool, recording } = self;
        let latencies = LatencyHistogram::merge(pool.worker_stats().map(|stats| &stats.latencies));
        let service_times = LatencyHistogram::merge(pool.worker_stats().map(|stats| &stats.service_times));
        let elapsed_micros = pool.max_counter(|stats| &stats.measured_micros);
        let has_driver_cpu_time = options.driver == DriverKind::Connections && status != RunStatus::Running;
        let (parallel_workers_planned, parallel_workers_launched) = self.count_parallel_workers().unzip();
        let mut metrics = RunMetrics {
            status,
            elapsed: Duration::from_micros(elapsed_micros),
            tps: compute_rate(latencies.count(), elapsed_micros),
            transactions: latencies.count(),
            row_count: pool.sum_counter(|stats| &stats.row_count),
            failed: pool.sum_counter(|stats| &stats.failed_count),
            retried: pool.sum_counter(|stats| &stats.retried_count),
            retries: pool.sum_counter(|stats| &stats.retry_count),
            skipped: options.latency_limit.and(options.rate).map(|_| pool.sum_counter(|stats| &stats.skipped_count)),
            late: options.latency_limit.map(|_| pool.sum_counter(|stats| &stats.late_count)),
            mean_ms: latencies.mean_ms(),
            p50_ms: latencies.get_quantile_ms(500),
            p90_ms: latencies.get_quantile_ms(900),
            p95_ms: latencies.get_quantile_ms(950),
            p99_ms: latencies.get_quantile_ms(990),
            p999_ms: latencies.get_quantile_ms(999),
            max_ms: latencies.max_ms(),
            service_mean_ms: service_times.mean_ms(),
            service_p50_ms: service_times.get_quantile_ms(500),
            service_p99_ms: service_times.get_quantile_ms(990),
            histogram: latencies.get_distribution(),
            driver_cpu_ms: has_driver_cpu_time.then(|| pool.sum_counter(|stats| &stats.cpu_micros) as f64 / 1e3),
            wal_bytes: recording.get_counter_delta("wal_bytes"),
            xids: recording.get_counter_delta("xids"),
            parallel_workers_planned,
            parallel_workers_launched,
            warnings: script_warnings.to_vec(),
            error: None,
        };
        metrics.warnings.extend(self.collect_warnings(&metrics, error.as_ref()));
        RunMetrics { error: error.map(Into::into), ..metrics }
    }

    /// Returns the numbers of planned and launched parallel workers, if available.
    fn count_parallel_workers(&self) -> Option<(u64, u64)> {
        match self.options.driver {
            DriverKind::Workers => Some((
                self.pool.sum_counter(|stats| &stats.parallel_workers.planned),
                self.pool.sum_counter(|stats| &stats.parallel_workers.launched),
            )),
            DriverKind::Connections => {
                let get_total = |name| self.recording.get_counter_delta(name).map(|count| count as u64);
                get_total("parallel_workers_planned").zip(get_total("parallel_workers_launched"))
            }
        }
    }

    fn is_driver_saturated(&self) -> bool {
        let run_micros =
            (self.pool.max_counter(|stats| &stats.busy_micros) + self.options.warmup.as_micros() as u64).max(100_000);
        self.pool.max_counter(|stats| &stats.cpu_micros) as f64 > SATURATED_FRACTION * run_micros as f64
    }

    fn is_behind_schedule(&self, metrics: &RunMetrics) -> bool {
        let schedule_micros = metrics.elapsed.min(self.options.duration.unwrap_or(Duration::MAX)).as_micros() as f64;
        let lag_micros = self.pool.max_counter(|stats| &stats.lag_micros) as f64;
        let skipped = metrics.skipped.unwrap_or(0);
        lag_micros > MIN_LAG_MICROS.max(MAX_MISSED_FRACTION * schedule_micros)
            || skipped as f64 > MAX_MISSED_FRACTION * (skipped + metrics.transactions + metrics.failed) as f64
    }

    /// Whether a query on this server could plan more parallel workers than the run has left slots for.
    fn has_exhausted_parallel_slots(&self) -> bool {
        let name = c"max_parallel_workers_per_gather";
        let run_setting = self.options.settings.get(&*name.to_string_lossy()).and_then(|value| value.parse().ok());
        let workers_per_gather = run_setting.unwrap_or_else(|| guc::get_integer_setting(name));
        self.options.target.is_none()
            && self.pool.free_slot_count < workers_per_gather.min(guc::get_integer_setting(c"max_parallel_workers"))
    }

    fn collect_warnings(&self, metrics: &RunMetrics, error: Option<&Error>) -> Vec<RunWarning> {
        let mut warnings = Vec::new();
        if metrics.driver_cpu_ms.is_some() && self.is_driver_saturated() {
            warnings.push(RunWarning::DriverSaturated);
        }
        if self.is_behind_schedule(metrics) {
            warnings.push(RunWarning::RateNotReached);
        }
        if metrics.parallel_workers_launched < metrics.parallel_workers_planned {
            warnings.push(RunWarning::ParallelWorkersNotLaunched);
        } else if metrics.parallel_workers_planned.is_none() && self.has_exhausted_parallel_slots() {
            warnings.push(RunWarning::ParallelSlotsExhausted);
        }
        warnings.extend(self.recording.collect_warnings(metrics.elapsed));
        if let Some(error) = self.pool.worker_stats().find_map(|stats| stats.first_error.read::<()>()?.err()) {
            warnings.push(RunWarning::ErrorsTolerated(error.message.clone()));
        }
        if self.pool.sum_counter(|stats| &stats.lost_connection_count) > 0 {
            warnings.push(RunWarning::ConnectionLost);
        }
        if let Some(error) = error {
            warnings.push(RunWarning::ClientAborted(error.message.clone()));
        }
        if metrics.status == RunStatus::Stopped {
            warnings.push(RunWarning::Stopped);
        }
        warnings
    }
}
