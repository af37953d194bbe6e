//! The two drivers that execute client actions.

mod client_connection;
mod connections;
mod worker_main;
mod workers;

use common::error::Result;

use super::run::segment::{RunSegment, RunSharedState, WorkerStats};
use crate::pg::ipc::worker::{WorkerMain, export_worker};
use worker_main::worker_main;

pub use connections::Connections;
pub use workers::Workers;

impl WorkerMain for Workers {
    type SharedState = RunSharedState;
    type Slot = WorkerStats;
    const NAME: &'static str = "pg_bench_lab client";

    fn main(segment: &RunSegment, worker_index: usize) -> Result<()> {
        worker_main::<Self>(segment, worker_index)
    }
}

impl WorkerMain for Connections {
    type SharedState = RunSharedState;
    type Slot = WorkerStats;
    const NAME: &'static str = "pg_bench_lab connections";
    /// Required to cancel its running queries before it exits.
    const SHUTS_DOWN_GRACEFULLY: bool = true;

    fn main(segment: &RunSegment, worker_index: usize) -> Result<()> {
        worker_main::<Self>(segment, worker_index)
    }
}

export_worker!(Workers);
export_worker!(Connections);
