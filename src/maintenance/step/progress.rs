//! Publishes a step's progress, as part of its call, to bench_lab.progress and to the caller.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use bytemuck::Zeroable;
use common::error::Result;
use common::ids::Oid;
use serde::{Deserialize, Serialize};
use stats::latency::Counter;

use crate::jobs::job::JobChannel;
use crate::jobs::registry::{self, JobSlotGuard};
use crate::pg::ipc::shared_memory;
use crate::pg::server;

/// The registry's slot count. Its running jobs have distinct tokens modulo this.
const ENTRY_COUNT: usize = 64;

/// What the registry does not know of a step. Each call has a job for each of its steps.
#[derive(Zeroable)]
struct StepEntry {
    token: AtomicU64,
    table: Counter,
    call_started_at: Counter,
}

#[derive(Serialize)]
pub struct StepRow {
    token: u64,
    relation: u64,
    /// Since the start of the call, in microseconds.
    elapsed: i64,
}

fn get_step_entries() -> &'static [StepEntry; ENTRY_COUNT] {
    shared_memory::get_or_init_shmem_struct(c"pg_bench_lab maintenance steps")
}

/// The steps whose jobs the registry shows to the current role.
pub fn list_steps() -> impl Iterator<Item = StepRow> {
    let jobs = serde_json::json!(registry::list_jobs());
    let is_visible =
        move |row: &StepRow| jobs.as_array().is_some_and(|jobs| jobs.iter().any(|job| job["token"] == row.token));
    let build_row = |entry: &StepEntry| StepRow {
        token: entry.token.load(SeqCst),
        relation: entry.table.get(),
        elapsed: server::get_current_timestamp() - entry.call_started_at.get() as i64,
    };
    get_step_entries().iter().map(build_row).filter(is_visible)
}

/// The part of a call that one step takes, as fractions of its duration.
#[derive(Clone, Serialize, Deserialize)]
pub struct ProgressSpan {
    /// It starts each phase.
    pub label: String,
    pub start_fraction: f64,
    pub end_fraction: f64,
}

pub struct StepProgress<'a> {
    slot: JobSlotGuard,
    channel: &'a JobChannel,
    span: ProgressSpan,
    step_fraction: f64,
}

impl<'a> StepProgress<'a> {
    pub fn start(channel: &'a JobChannel, table: Oid, call_started_at: i64, span: ProgressSpan) -> Result<Self> {
        let mut progress = Self { slot: registry::acquire_job_slot()?, channel, span, step_fraction: 0.0 };
        progress.set_phase("starting");
        let token = progress.slot.0.token();
        let entry = &get_step_entries()[token as usize % ENTRY_COUNT];
        entry.table.set(table.0.into());
        entry.call_started_at.set(call_started_at as u64);
        entry.token.store(token, SeqCst);
        Ok(progress)
    }

    /// The progress never decreases, even if a phase is repeated.
    pub fn advance(&mut self, phase: &str, step_fraction: f64) {
        self.step_fraction = self.step_fraction.max(step_fraction);
        let ProgressSpan { label, start_fraction, end_fraction } = &self.span;
        let fraction = start_fraction + (end_fraction - start_fraction) * self.step_fraction;
        self.slot.0.update_progress(Duration::ZERO, 0, fraction);
        self.slot.0.phase.set(&format!("{label}{phase}"));
        self.channel.report_phase(&format!("{:.0}%: {label}{phase}", 100.0 * fraction));
    }

    pub fn set_phase(&mut self, phase: &str) {
        self.advance(phase, 0.0);
    }
}
