//! Stored runs, with their timelines, statements and activity.

use std::collections::BTreeMap;

use common::error::{Error, ErrorField, Result};
use common::sqlstate::SqlState;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{RUNS, StoredError, SummaryRow, insert_rows, storage};
use crate::pg::executor::spi;
use crate::pg::xact::Transaction;

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RunStatus {
    Running,
    Done,
    Stopped,
    Failed,
    Crashed,
}

/// The error that ended a run, with all its fields, so that `bench_run` and `bench_wait` raise it as the client received it.
#[derive(Clone, Serialize, Deserialize)]
pub struct RunError {
    #[serde(flatten)]
    summary: StoredError,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    context: Option<String>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    fields: BTreeMap<ErrorField, String>,
}

impl From<Error> for RunError {
    fn from(error: Error) -> Self {
        Self { context: error.context.clone(), fields: error.fields.clone(), summary: error.into() }
    }
}

impl From<RunError> for Error {
    fn from(stored: RunError) -> Self {
        Error::from(stored.summary).with_origin(stored.context, stored.fields)
    }
}

/// Replaces the run's rows in `table` from the 0-based index `first_index` on.
pub fn replace_rows(
    transaction: &Transaction,
    table: &str,
    run_id: i64,
    first_index: usize,
    rows: &[impl Serialize],
) -> Result<()> {
    let sql = format!("DELETE FROM bench_lab.{table} WHERE run_id = $1 AND number > $2");
    storage::execute_write(transaction, || spi::execute(transaction, &sql, &[run_id.into(), first_index.into()]))?;
    let to_numbered_row = |(number, row): (usize, _)| {
        let mut row = serde_json::to_value(row)?;
        (row["run_id"], row["number"]) = (run_id.into(), number.into());
        Ok(row)
    };
    insert_rows(transaction, table, (first_index + 1..).zip(rows).map(to_numbered_row).collect::<Result<Value>>()?)
}

/// Raises the error of a run that failed or crashed.
pub fn fetch_summary(transaction: &Transaction, run_id: i64) -> Result<SummaryRow> {
    #[derive(Deserialize)]
    struct RunOutcome {
        status: RunStatus,
        error: Option<RunError>,
    }
    let summary = RUNS.fetch_visible_row(transaction, run_id)?;
    let error = match serde_json::from_value(summary.clone().into())? {
        RunOutcome { error: Some(error), .. } => Error::from(error).hint("Correct the script, and run it again."),
        RunOutcome { status: RunStatus::Crashed, .. } => {
            Error::new(SqlState::ADMIN_SHUTDOWN, format!("run {run_id} crashed"))
                .hint("See the server log for details.")
        }
        _ => return Ok(summary),
    };
    Err(error.detail(format!("The metrics collected before the error are in bench_lab.runs, with run_id {run_id}.")))
}
