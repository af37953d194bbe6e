//! A run's background workers, from their launch to their exit.

use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use common::error::{Error, Result};
use common::ids::Oid;
use stats::latency::Counter;

use super::segment::{self, RunSegment, WorkerConfig, WorkerStats};
use super::worker_count::{choose_worker_count, min_worker_count, worker_slots_error};
use crate::jobs::launch;
use crate::pg::ipc::interrupt;
use crate::pg::ipc::stop_request::{self, POLL_INTERVAL};
use crate::pg::ipc::worker::{self, ExportedWorker, WorkerHandle, WorkerMain};
use crate::pg::xact::transaction;
use crate::workload::config::options::DriverKind;
use crate::workload::driver::{Connections, Workers};

/// How long running transactions may take to finish after a stop request.
const STOP_GRACE_PERIOD: Duration = Duration::from_millis(500);

fn get_worker_error(worker: &WorkerHandle, stats: &WorkerStats, worker_index: usize) -> Option<Error> {
    // Read the exit status first. A worker writes its result before it exits, so in the other order a normal exit
    // between the two reads would look like a crash.
    let has_exited = worker.has_exited();
    match stats.result.read::<()>() {
        Some(result) => result.err(),
        None => has_exited.then(|| launch::worker_exited_error(&format!("worker {worker_index}"))),
    }
}

pub struct WorkerPool {
    pub segment: RunSegment,
    workers: Vec<WorkerHandle>,
    database: Oid,
    /// The number of background worker slots that remain free during the run.
    pub free_slot_count: usize,
}

impl WorkerPool {
    /// Returns once every client is connected and waiting at the start barrier.
    pub fn start(config: &WorkerConfig, database: Oid) -> Result<Self> {
        let options = &config.options;
        let free_slot_count = transaction::run_in_transaction(worker::count_free_slots)?;
        let worker_count = choose_worker_count(options, free_slot_count);
        let segment = RunSegment::create(worker_count, &postcard::to_stdvec(config)?);
        let mut pool = Self {
            segment,
            workers: Vec::new(),
            database,
            free_slot_count: free_slot_count.saturating_sub(worker_count),
        };
        pool.segment.state().coordinator_latch.register();
        match options.driver {
            DriverKind::Workers => pool.launch_workers::<Workers>(database),
            DriverKind::Connections => pool.launch_workers::<Connections>(database),
        }
        if pool.workers.len() < min_worker_count(options) {
            return Err(worker_slots_error(options));
        }
        pool.segment.state().worker_count.set(pool.workers.len() as u64);
        pool.wake_workers();
        while !pool.worker_stats().all(|stats| stats.is_ready.load(SeqCst)) {
            pool.find_worker_error().map_or(Ok(()), Err)?;
            stop_request::wait_interruptibly(POLL_INTERVAL)?;
        }
        Ok(pool)
    }

    fn launch_workers<M: ExportedWorker + WorkerMain<SharedState = segment::RunSharedState, Slot = WorkerStats>>(
        &mut self,
        database: Oid,
    ) {
        let start_worker = |worker_index| launch::start_worker::<M>(&self.segment, worker_index, database);
        self.workers.extend((0..self.segment.slots().len()).map_while(start_worker));
    }

    pub fn worker_stats(&self) -> std::slice::Iter<'_, WorkerStats> {
        self.segment.slots()[..self.workers.len()].iter()
    }

    fn wake_workers(&self) {
        self.worker_stats().for_each(|stats| stats.latch.set());
    }

    pub fn release_start_barrier(&self) {
        self.segment.state().release_start_barrier();
        self.wake_workers();
    }

    /// Returns the error of the first worker that failed, or that exited without a result.
    pub fn find_worker_error(&self) -> Option<Error> {
        let mut workers = self.workers.iter().zip(self.worker_stats()).enumerate();
        workers.find_map(|(worker_index, (worker, stats))| get_worker_error(worker, stats, worker_index))
    }

    /// For the workers driver, where a terminated worker counts as a lost connection. A worker that never became ready
    /// is not restarted. Returns the same as `find_worker_error`, ignoring the restarted workers.
    pub fn restart_lost_clients(&mut self) -> Option<Error> {
        for (worker_index, (worker, stats)) in self.workers.iter_mut().zip(self.segment.slots()).enumerate() {
            let Some(error) = get_worker_error(worker, stats, worker_index) else { continue };
            if !stats.result.is_empty() || !stats.is_ready.swap(false, SeqCst) {
                return Some(error);
            }
            stats.lost_connection_count.add(1);
            stats.restart_count.add(1);
            match launch::start_worker::<Workers>(&self.segment, worker_index, self.database) {
                Some(replacement) => *worker = replacement,
                None => return Some(error.detail("No background worker slot was free to restart it.")),
            }
        }
        None
    }

    pub fn sum_counter(&self, get_counter: fn(&WorkerStats) -> &Counter) -> u64 {
        self.worker_stats().map(|stats| get_counter(stats).get()).sum()
    }

    pub fn max_counter(&self, get_counter: fn(&WorkerStats) -> &Counter) -> u64 {
        self.worker_stats().map(|stats| get_counter(stats).get()).max().unwrap_or(0)
    }

    pub fn is_done(&self) -> bool {
        self.worker_stats().all(|stats| stats.is_done.load(SeqCst))
    }

    pub fn stop(&self) {
        self.segment.state().request_stop();
        self.wake_workers();
        let deadline = Instant::now() + STOP_GRACE_PERIOD;
        while !self.workers.iter().all(WorkerHandle::has_exited) && Instant::now() < deadline {
            interrupt::wait_latch(POLL_INTERVAL);
        }
        self.terminate_workers();
    }

    fn terminate_workers(&self) {
        self.workers.iter().for_each(WorkerHandle::terminate);
        self.workers.iter().for_each(launch::wait_for_exit);
    }
}

impl Drop for WorkerPool {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            self.terminate_workers();
        }
    }
}
