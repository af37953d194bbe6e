//! The main function of a worker that runs clients, for either driver.

use std::cell::Cell;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Instant;

use common::error::Result;

use crate::pg::ipc::stop_request::{self, POLL_INTERVAL};
use crate::pg::os::clock;
use crate::workload::client::Client;
use crate::workload::client::context::WorkerContext;
use crate::workload::client::schedule::ArrivalSchedule;
use crate::workload::config::options::RunOptions;
use crate::workload::config::script_set::ScriptSet;
use crate::workload::config::seeds;
use crate::workload::run::segment::{RunSegment, WorkerConfig, WorkerStats};

pub trait Driver: Sized {
    /// Prepares for `total_count` clients. The first `active_count` run scripts, and the others are idle.
    fn prepare(config: &WorkerConfig, active_count: usize, total_count: usize) -> Result<Self>;

    /// Runs `clients` until all are done.
    fn run_clients<'a>(&mut self, context: &'a WorkerContext<'a>, clients: Vec<Client<'a>>) -> Result<()>;
}

pub fn worker_main<D: Driver>(segment: &RunSegment, worker_index: usize) -> Result<()> {
    let stats = &segment.slots()[worker_index];
    stats.result.write(run_worker::<D>(segment, stats, worker_index))?;
    segment.state().coordinator_latch.set();
    Ok(())
}

fn wait_until<T>(mut check: impl FnMut() -> Option<T>) -> Result<T> {
    loop {
        match check() {
            Some(value) => return Ok(value),
            None => stop_request::wait_interruptibly(POLL_INTERVAL)?,
        }
    }
}

/// Schedule N uses the arrival queue of worker N and the seed of pgbench's thread N.
fn create_schedules<'a>(options: &RunOptions, segment: &'a RunSegment) -> Vec<ArrivalSchedule<'a>> {
    let (Some(rate), schedule_count) = (options.rate, options.count_schedules()) else { return Vec::new() };
    let sources = segment.slots().iter().zip(seeds::generate_seeds(options)).take(schedule_count);
    sources
        .map(|(stats, seeds)| {
            ArrivalSchedule::new(&stats.arrival_queue, seeds.schedule_seed, rate / schedule_count as f64)
        })
        .collect()
}

fn run_worker<D: Driver>(segment: &RunSegment, stats: &WorkerStats, worker_index: usize) -> Result<()> {
    let config: WorkerConfig = postcard::from_bytes(segment.payload())?;
    let (options, shared_state) = (&config.options, segment.state());
    let script_set = ScriptSet::new(options)?;
    stats.latch.register();
    let worker_count =
        wait_until(|| Some(shared_state.worker_count.get() as usize).filter(|&worker_count| worker_count > 0))?;
    let restart_count = stats.restart_count.get();
    let seeds: Vec<_> = seeds::generate_seeds(options)
        .skip(worker_index)
        .step_by(worker_count)
        .map(|seeds| seeds.for_restart(restart_count))
        .collect();
    let total_count = (worker_index..options.clients + options.idle_clients).step_by(worker_count).len();
    let mut driver = D::prepare(&config, seeds.len(), total_count)?;
    stats.is_ready.store(true, SeqCst);
    shared_state.coordinator_latch.set();

    let run_start = wait_until(|| shared_state.get_start_time())?;
    let needs_sample = vec![Cell::new(config.samples_statements); script_set.statement_count()];
    let context = WorkerContext {
        options,
        script_set: &script_set,
        shared_state,
        stats,
        schedules: create_schedules(options, segment),
        needs_sample,
    };
    let mut clients: Vec<_> = seeds.iter().map(|seeds| Client::new(&context, seeds, run_start)).collect();
    if restart_count > 0 {
        clients.iter_mut().for_each(|client| client.resume(Instant::now()));
    }
    let initial_cpu_time = clock::get_cpu_time();
    let result = driver.run_clients(&context, clients);
    stats.cpu_micros.set((clock::get_cpu_time() - initial_cpu_time).as_micros() as u64);
    // Idle clients stay connected for as long as any other client runs.
    stats.is_done.store(result.is_ok(), SeqCst);
    shared_state.coordinator_latch.set();
    result.and_then(|()| wait_until(|| shared_state.is_stopping().then_some(())))
}
