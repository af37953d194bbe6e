//! The DSM segment that a coordinator shares with its workers. Its message is the serialized `WorkerConfig`.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU64};
use std::time::{Duration, Instant};

use bytemuck::Zeroable;
use serde::{Deserialize, Serialize};
use stats::latency::{Counter, DurationStats, SharedHistogram};

use crate::jobs::result_slot::{MessageLog, ResultSlot};
use crate::pg::executor::executor_hook::ParallelUsage;
use crate::pg::ipc::latch::SharedLatch;
use crate::pg::ipc::shared_memory::DsmSegment;
use crate::pg::server;
use crate::remote::target::Target;
use crate::workload::client::schedule::ArrivalQueue;
use crate::workload::config::options::RunOptions;

pub type RunSegment = DsmSegment<RunSharedState, WorkerStats>;

/// Per-statement latency is recorded for this many statements of a run.
pub const MAX_TIMED_STATEMENTS: usize = 1000;

#[derive(Serialize, Deserialize)]
pub struct WorkerConfig {
    pub options: RunOptions,
    /// Set for the connections driver. It may contain a password, so it is never stored.
    pub target: Option<Target>,
    /// Whether to fill `WorkerStats::statement_samples`.
    pub samples_statements: bool,
}

/// Identifies a statement's pg_stat_statements entry. Captured at the statement's first execution in a worker.
#[derive(Serialize, Deserialize)]
pub enum StatementSample {
    QueryIds(Vec<i64>),
    /// The text as sent over a connection, where only the server can compute the query id.
    Text(String),
}

#[derive(Zeroable)]
pub struct RunSharedState {
    /// The server timestamp at which the start barrier was released, or 0.
    start_timestamp: AtomicI64,
    is_stopping: AtomicBool,
    /// The `warmup_overrun_micros` of the first client to end its warm-up, plus 1; or 0 if none has.
    first_warmup_overrun: AtomicU64,
    /// The number of workers that the clients are distributed over, or 0 until all are launched.
    pub worker_count: Counter,
    pub coordinator_latch: SharedLatch,
}

impl RunSharedState {
    pub fn release_start_barrier(&self) {
        self.start_timestamp.store(server::get_current_timestamp(), SeqCst);
    }

    /// Returns the time at which the start barrier was released, on this process's monotonic clock.
    pub fn get_start_time(&self) -> Option<Instant> {
        let start_timestamp = Some(self.start_timestamp.load(SeqCst)).filter(|&time| time != 0)?;
        Instant::now()
            .checked_sub(Duration::from_micros((server::get_current_timestamp() - start_timestamp).max(0) as u64))
    }

    /// Returns the first caller's `overrun_micros`: how long after `warmup_end` its last warm-up transaction ended.
    pub fn get_or_init_warmup_overrun(&self, overrun_micros: u64) -> u64 {
        self.first_warmup_overrun
            .compare_exchange(0, overrun_micros + 1, SeqCst, SeqCst)
            .map_or_else(|stored| stored - 1, |_| overrun_micros)
    }

    pub fn request_stop(&self) {
        self.is_stopping.store(true, SeqCst);
    }

    #[inline]
    pub fn is_stopping(&self) -> bool {
        self.is_stopping.load(SeqCst)
    }
}

/// One worker's status and counters. Aligned to avoid false sharing.
#[derive(Zeroable)]
#[repr(align(128))]
pub struct WorkerStats {
    pub is_ready: AtomicBool,
    pub is_done: AtomicBool,
    pub latch: SharedLatch,
    /// From the end of the warm-up to the end of the latest transaction.
    pub busy_micros: Counter,
    /// The longest time for which one client has been measured.
    pub measured_micros: Counter,
    /// The schedule lag of the most recently dequeued arrival.
    pub lag_micros: Counter,
    /// The queue of the schedule that has this worker's index.
    pub arrival_queue: ArrivalQueue,
    pub cpu_micros: Counter,
    /// Rows returned or affected by successful transactions.
    pub row_count: Counter,
    pub failed_count: Counter,
    /// The number of transactions that were retried, and the total number of retries.
    pub retried_count: Counter,
    pub retry_count: Counter,
    /// The number of transactions that exceeded `latency_limit` before they started, and by the time they ended.
    pub skipped_count: Counter,
    pub late_count: Counter,
    pub lost_connection_count: Counter,
    /// How many times the coordinator has restarted this worker.
    pub restart_count: Counter,
    pub parallel_workers: ParallelUsage,
    /// Measured from each transaction's scheduled start.
    pub latencies: SharedHistogram,
    /// Measured from the actual start. Recorded only if `rate` is set.
    pub service_times: SharedHistogram,
    pub statement_timers: [DurationStats; MAX_TIMED_STATEMENTS],
    /// Pairs of a statement index and its `StatementSample`.
    pub statement_samples: MessageLog,
    /// The first error tolerated by `continue_on_error`, as a `Result<()>`.
    pub first_error: ResultSlot,
    /// A `Result<()>`, written when the worker finishes.
    pub result: ResultSlot,
}
