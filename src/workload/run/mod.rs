//! The caller's side of a run: checks its arguments and starts its coordinator.

pub mod coordinator;
mod metrics;
pub(super) mod segment;
pub(super) mod warning;
pub mod worker_count;
pub(super) mod worker_pool;

use std::time::Duration;

use common::error::{Error, Result};
use common::sqlstate::SqlState;

use super::config::options::{RunArguments, RunOptions};
use super::config::script_set::ScriptSet;
use crate::jobs::job;
use crate::jobs::session::get_inherited_settings;
use crate::pg::utils::elog;
use crate::pg::xact::Transaction;
use crate::pg::xact::procedure::NonAtomicContext;
use crate::store::{SummaryRow, runs, storage};
use coordinator::RunJob;
use worker_count::check_server_limits;

pub const NOTICE_INTERVAL: Duration = Duration::from_secs(15);

fn prepare_options(transaction: &Transaction, arguments: RunArguments) -> Result<RunOptions> {
    storage::check_writable(transaction)?;
    let options = RunOptions::new(transaction, arguments, &get_inherited_settings(transaction)?)?;
    check_server_limits(transaction, &options)?;
    for warning in ScriptSet::new(&options)?.collect_warnings(&options) {
        elog::report_warning(
            &Error::new(SqlState::WARNING, warning.format_message()).hint("Add a space before the colon."),
        );
    }
    Ok(options)
}

/// Starts a run that outlives the caller, and returns its id.
pub fn start_run(transaction: &Transaction, arguments: RunArguments) -> Result<i64> {
    Ok(job::start_registered_job(&RunJob(prepare_options(transaction, arguments)?))?.detach())
}

/// If the caller is canceled or terminated, the run stops.
pub fn execute_run(procedure: &mut NonAtomicContext, arguments: RunArguments) -> Result<SummaryRow> {
    let options = prepare_options(procedure.transaction(), arguments)?;
    procedure.release_snapshot();
    let run_id = job::start_registered_job(&RunJob(options))?.wait_for_exit(NOTICE_INTERVAL)?;
    runs::fetch_summary(procedure.transaction(), run_id)
}
