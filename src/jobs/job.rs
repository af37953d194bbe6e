//! A job is a typed request that a new background worker executes, as the calling role and in any database.
//!
//! The caller of a one-off job waits for its output with `run_job`. A job that registers itself can be listed, stopped and
//! awaited from any session, may outlive its caller, and stores its own results: see `start_registered_job`.

use std::time::Duration;

use bytemuck::Zeroable;
use common::error::{Error, Result};
use common::ids::Oid;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::launch;
use super::progress::{PHASE_NOTICE_INTERVAL, ProgressReporter};
use super::registry::{self, JobHandle};
use super::result_slot::{ResultSlot, SharedStatusText};
use crate::pg::ipc::byte_transfer::ByteTransfer;
use crate::pg::ipc::latch::SharedLatch;
use crate::pg::ipc::shared_memory::DsmSegment;
use crate::pg::ipc::stop_request::{self, POLL_INTERVAL};
use crate::pg::ipc::worker::{ExportedWorker, WorkerHandle, WorkerMain};
use crate::pg::server;

/// Each implementation needs an `export_worker!`. The request and the output are serialized with postcard.
pub trait Job: Serialize + DeserializeOwned {
    type Output: Serialize + DeserializeOwned;
    /// The backend_type in pg_stat_activity.
    const BACKEND_TYPE: &'static str = "pg_bench_lab job";
    /// Whether the job handles stop requests, to store its status and clean up. Required for a job that registers itself.
    /// Any other job is stopped by terminating its worker, which no exception handler in its SQL can prevent.
    const HANDLES_STOP_REQUESTS: bool = false;

    /// Called in the worker, outside any transaction.
    fn run(self, channel: &JobChannel) -> Result<Self::Output>;

    /// The error if no background worker slot is free.
    fn worker_slots_error(&self) -> Error {
        launch::worker_slots_error(1)
    }
}

/// What a job sends to its caller.
#[derive(Zeroable)]
pub struct JobChannel {
    /// A registered job's `JobHandle`, any other job's output, or the error that prevented either.
    reply: ResultSlot,
    caller_latch: SharedLatch,
    phase: SharedStatusText,
    large_output: ByteTransfer,
}

impl JobChannel {
    /// The caller reports `phase` as progress.
    pub fn report_phase(&self, phase: &str) {
        self.phase.set(phase);
    }

    /// Makes the caller's `start_registered_job` return.
    pub fn report_registered(&self, handle: JobHandle) -> Result<()> {
        self.send_reply(Ok(handle))
    }

    /// For an output that may exceed the reply's size limit. Returns once `RunningJob::take_large_output` has read it.
    pub fn send_large_output(&self, output: &impl Serialize) -> Result<()> {
        self.large_output.send(&postcard::to_stdvec(output)?, &self.caller_latch);
        Ok(())
    }

    fn send_reply<T: Serialize>(&self, reply: Result<T>) -> Result<()> {
        self.reply.write(reply)?;
        self.caller_latch.set();
        Ok(())
    }
}

impl<J: Job> WorkerMain for J {
    type SharedState = JobChannel;
    type Slot = ();
    const NAME: &'static str = J::BACKEND_TYPE;
    const SHUTS_DOWN_GRACEFULLY: bool = J::HANDLES_STOP_REQUESTS;

    fn main(segment: &DsmSegment<JobChannel>, _: usize) -> Result<()> {
        let channel = segment.state();
        let result = postcard::from_bytes::<J>(segment.payload())?.run(channel);
        // A registered job may have no caller left, so its error goes to the server log.
        if channel.reply.is_empty() { channel.send_reply(result) } else { result.map(drop) }
    }
}

/// A job that its caller polls. Dropping it terminates the worker.
pub struct RunningJob {
    pub worker: WorkerHandle,
    segment: DsmSegment<JobChannel>,
}

impl RunningJob {
    /// `None` if no background worker slot is free.
    pub fn start<J: Job + ExportedWorker>(job: &J, database: Oid) -> Result<Option<Self>> {
        let segment = DsmSegment::<JobChannel>::create(0, &postcard::to_stdvec(job)?);
        segment.state().caller_latch.register();
        Ok(launch::start_worker::<J>(&segment, 0, database).map(|worker| Self { worker, segment }))
    }

    pub fn get_phase(&self) -> String {
        self.segment.state().phase.get()
    }

    pub fn read_reply<Reply: DeserializeOwned>(&self) -> Option<Result<Reply>> {
        self.segment.state().reply.read()
    }

    pub fn take_large_output<T: DeserializeOwned>(&self) -> Result<Option<T>> {
        Ok(self.segment.state().large_output.try_receive().map(|bytes| postcard::from_bytes(&bytes)).transpose()?)
    }
}

/// Starts the job's worker and waits for its reply. The worker is terminated when the returned handle is dropped.
fn start_job<J, Reply>(job: &J, database: Oid) -> Result<(Reply, WorkerHandle)>
where
    J: Job + ExportedWorker,
    Reply: DeserializeOwned,
{
    let running_job = RunningJob::start(job, database)?.ok_or_else(|| job.worker_slots_error())?;
    let mut reporter = ProgressReporter::new(PHASE_NOTICE_INTERVAL);
    loop {
        let has_exited = running_job.worker.has_exited();
        match running_job.read_reply() {
            Some(Ok(reply)) => return Ok((reply, running_job.worker)),
            Some(Err(error)) if has_exited => return Err(error),
            None if has_exited => return Err(launch::worker_exited_error("the background worker")),
            _ => reporter.report(|| running_job.get_phase()),
        }
        if let Err(error) = stop_request::wait_interruptibly(POLL_INTERVAL) {
            running_job.worker.terminate();
            launch::wait_for_exit(&running_job.worker);
            return Err(error);
        }
    }
}

/// Returns once the worker has exited. If the caller is stopped, canceled or terminated, so is the job.
pub fn run_job<J: Job + ExportedWorker>(job: &J, database: Oid) -> Result<J::Output> {
    let (output, worker) = start_job(job, database)?;
    launch::wait_for_exit(&worker);
    Ok(output)
}

/// Starts `job` in the current database, and returns once it has called `JobChannel::report_registered`.
pub fn start_registered_job<J: Job<Output = ()> + ExportedWorker>(job: &J) -> Result<RegisteredJob> {
    const { assert!(J::HANDLES_STOP_REQUESTS) };
    let (handle, worker) = start_job(job, server::get_database_oid())?;
    Ok(RegisteredJob { handle, worker, is_detached: false })
}

/// A running job that this process has started. Dropping it, as a query cancel does, stops the job.
pub struct RegisteredJob {
    handle: JobHandle,
    worker: WorkerHandle,
    is_detached: bool,
}

impl RegisteredJob {
    /// Lets the job outlive this process, and returns its id.
    pub fn detach(mut self) -> i64 {
        self.is_detached = true;
        self.handle.id
    }

    /// Waits until the job's worker has exited, and returns its id.
    pub fn wait_for_exit(self, notice_interval: Duration) -> Result<i64> {
        registry::wait_for_job(self.handle.token, notice_interval)?;
        launch::wait_for_exit(&self.worker);
        Ok(self.handle.id)
    }
}

impl Drop for RegisteredJob {
    fn drop(&mut self) {
        // Terminating the worker instead would interrupt a cleanup that has already begun.
        if !self.is_detached {
            registry::request_stop(self.handle.token);
        }
        self.worker.detach();
    }
}

/// For `#[serde(with = "as_json_text")]` on a field with a `serde_json::Value`, which postcard cannot deserialize.
pub mod as_json_text {
    use serde::de::DeserializeOwned;
    use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser};

    pub fn serialize<S: Serializer>(value: &impl Serialize, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&serde_json::to_string(value).map_err(ser::Error::custom)?)
    }

    pub fn deserialize<'de, T: DeserializeOwned, D: Deserializer<'de>>(deserializer: D) -> Result<T, D::Error> {
        serde_json::from_str(&String::deserialize(deserializer)?).map_err(de::Error::custom)
    }
}
