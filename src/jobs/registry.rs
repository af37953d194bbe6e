//! The running jobs (runs and experiments) of this server. The registry is in shared memory, so a crash clears it:
//! a stored run with status "running" that is not registered here has crashed.

use std::cell::RefCell;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use bytemuck::Zeroable;
use common::error::{Error, Result};
use common::sqlstate::SqlState;
use serde::{Deserialize, Serialize};
use stats::latency::{Counter, compute_rate};

use super::progress::ProgressReporter;
use super::result_slot::SharedStatusText;
use crate::pg::catalog::acl;
use crate::pg::ipc::stop_request::{self, CancelRecipient, POLL_INTERVAL};
use crate::pg::ipc::{exit, shared_memory};
use crate::pg::server;
use crate::pg::utils::guc;

const MAX_JOBS: usize = 64;

#[derive(Zeroable)]
struct JobRegistry {
    next_index: AtomicU64,
    slots: [JobSlot; MAX_JOBS],
}

#[derive(Zeroable)]
pub struct JobSlot {
    in_use: AtomicBool,
    /// Identifies the job, since ids repeat across databases. Kept after a clean finish, for readers whose MVCC
    /// snapshot still shows the job as running.
    token: AtomicU64,
    database: Counter,
    role: Counter,
    /// Only for progress reports: the worker acts on the signal.
    is_stop_requested: AtomicBool,
    worker: CancelRecipient,
    pub phase: SharedStatusText,
    started_at: Counter,
    measured_micros: Counter,
    transaction_count: Counter,
    progress_basis_points: Counter,
}

thread_local! {
    /// A FATAL error skips destructors, so an exit callback also releases these slots.
    static OWNED_SLOTS: RefCell<Vec<&'static JobSlot>> = {
        exit::register_exit_callback(|| OWNED_SLOTS.take().into_iter().for_each(JobSlot::release_as_crashed));
        RefCell::default()
    };
}

fn get_registry() -> &'static JobRegistry {
    shared_memory::get_or_init_shmem_struct(c"pg_bench_lab runs 3")
}

fn find_running_job(token: u64) -> Option<&'static JobSlot> {
    get_registry().slots.iter().find(|slot| slot.is_running(token))
}

/// Sends a query cancel to the job's worker. Returns whether the job was running.
pub(super) fn request_stop(token: u64) -> bool {
    find_running_job(token).is_some_and(|slot| slot.request_stop(token))
}

pub fn wait_for_job(token: u64, notice_interval: Duration) -> Result<()> {
    let mut reporter = ProgressReporter::new(notice_interval);
    while let Some(slot) = find_running_job(token) {
        reporter.report(|| slot.format_progress());
        stop_request::wait_interruptibly(POLL_INTERVAL / 5)?;
    }
    Ok(())
}

/// A slot that this process owns. Dropping the guard before `finish` marks its job as crashed.
pub struct JobSlotGuard(pub &'static JobSlot);

impl JobSlotGuard {
    fn unregister(&self) -> bool {
        OWNED_SLOTS
            .with_borrow_mut(|owned_slots| owned_slots.extract_if(.., |slot| std::ptr::eq(*slot, self.0)).count() > 0)
    }

    /// Call it once the result is stored.
    pub fn finish(self) {
        self.unregister();
        self.0.release();
    }
}

impl Drop for JobSlotGuard {
    fn drop(&mut self) {
        if self.unregister() {
            self.0.release_as_crashed();
        }
    }
}

pub fn acquire_job_slot() -> Result<JobSlotGuard> {
    let registry = get_registry();
    let start_index = registry.next_index.fetch_add(1, SeqCst) as usize % MAX_JOBS;
    // Round-robin allocation keeps a finished job's token for as long as possible.
    let mut slots = registry.slots.iter().enumerate().cycle().skip(start_index).take(MAX_JOBS);
    let Some((slot_index, slot)) = slots.find(|(_, slot)| !slot.in_use.swap(true, SeqCst)) else {
        return Err(Error::new(
            SqlState::CONFIGURATION_LIMIT_EXCEEDED,
            format!("too many running benchmarks and experiments (maximum is {MAX_JOBS})"),
        )
        .hint("Wait for one to finish, or stop one with bench_stop."));
    };
    slot.token.store(server::get_current_timestamp() as u64 * MAX_JOBS as u64 + slot_index as u64, SeqCst);
    slot.database.set(server::get_database_oid().0.into());
    slot.role.set(acl::get_current_user().0.into());
    slot.is_stop_requested.store(false, SeqCst);
    slot.update_progress(Duration::ZERO, 0, 0.0);
    slot.phase.set("starting");
    slot.started_at.set(server::get_current_timestamp() as u64);
    OWNED_SLOTS.with_borrow_mut(|owned_slots| owned_slots.push(slot));
    slot.worker.register();
    stop_request::enable_shutdown_polling();
    Ok(JobSlotGuard(slot))
}

#[derive(Serialize)]
pub struct JobProgress {
    token: u64,
    is_running: bool,
    phase: String,
    percent: f64,
    elapsed: i64,
    transactions: Option<u64>,
    tps: Option<f64>,
}

/// Returns the jobs of the current database that are visible to the current role.
pub fn list_jobs() -> Vec<JobProgress> {
    let is_superuser = guc::get_setting(c"is_superuser") == "on";
    let is_visible = |slot: &&JobSlot| {
        slot.token() != 0
            && slot.database.get() == u64::from(server::get_database_oid().0)
            && (is_superuser || slot.role.get() == u64::from(acl::get_current_user().0))
    };
    get_registry().slots.iter().filter(is_visible).map(JobSlot::get_progress).collect()
}

impl JobSlot {
    pub fn token(&self) -> u64 {
        self.token.load(SeqCst)
    }

    fn is_running(&self, token: u64) -> bool {
        self.in_use.load(SeqCst) && self.token() == token
    }

    pub fn update_progress(&self, measured_time: Duration, transaction_count: u64, fraction_done: f64) {
        self.measured_micros.set(measured_time.as_micros() as u64);
        self.transaction_count.set(transaction_count);
        self.progress_basis_points.set((fraction_done.min(1.0) * 10_000.0) as u64);
    }

    fn get_progress(&self) -> JobProgress {
        let tps = compute_rate(self.transaction_count.get(), self.measured_micros.get());
        JobProgress {
            token: self.token(),
            is_running: self.in_use.load(SeqCst),
            phase: if self.is_stop_requested.load(SeqCst) { "stopping".to_owned() } else { self.phase.get() },
            percent: self.progress_basis_points.get() as f64 / 100.0,
            elapsed: server::get_current_timestamp() - self.started_at.get() as i64,
            transactions: tps.map(|_| self.transaction_count.get()),
            tps,
        }
    }

    fn format_progress(&self) -> String {
        let JobProgress { phase, percent, tps, .. } = self.get_progress();
        format!("{percent:.0}%: {phase}{}", tps.map_or(String::new(), |tps| format!(", {tps:.0} tps so far")))
    }

    fn request_stop(&self, token: u64) -> bool {
        self.worker.send_cancel_if(|| {
            // The slot may have been reused since it was found.
            let is_running = self.is_running(token);
            self.is_stop_requested.fetch_or(is_running, SeqCst);
            is_running
        })
    }

    fn release(&self) {
        self.worker.unregister();
        self.in_use.store(false, SeqCst);
    }

    fn release_as_crashed(&self) {
        self.token.store(0, SeqCst);
        self.release();
    }
}

/// The id of a job's stored row, and its token in the registry.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct JobHandle {
    pub id: i64,
    pub token: u64,
}

/// Waits until the job has ended. Returns whether it was still running.
pub fn stop_job(token: u64, notice_interval: Duration) -> Result<bool> {
    let was_running = request_stop(token);
    wait_for_job(token, notice_interval)?;
    Ok(was_running)
}
