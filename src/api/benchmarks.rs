//! Benchmarks, and their stored results.

use std::time::Duration;

use common::error::{Error, Result};
use common::row;
use common::sqlstate::SqlState;
use common::validation::check_range;
use serde::Deserialize;
use serde_json::json;

use crate::jobs::registry;
use crate::pg::fmgr::call::{FunctionCall, FunctionResult, export_functions};
use crate::pg::xact::procedure::{self, NonAtomicContext};
use crate::store::{self, EXPERIMENTS, JobTable, RUNS, export};
use crate::workload::builtin::init;
use crate::workload::run::{self, NOTICE_INTERVAL};

export_functions!(bench_init, bench_run, bench_start, bench_wait, bench_stop, known_runs);
export_functions!(bench_export, bench_import, bench_forget, check_storage);

#[derive(Deserialize)]
pub struct IdArguments {
    pub run_id: Option<i64>,
    pub experiment_id: Option<i64>,
}

impl IdArguments {
    pub fn get_table_and_id(&self) -> Result<(&'static JobTable, i64)> {
        match (self.run_id, self.experiment_id) {
            (Some(id), None) => Ok((&RUNS, id)),
            (None, Some(id)) => Ok((&EXPERIMENTS, id)),
            _ => Err(Error::invalid("exactly one of run_id and experiment_id must be specified")
                .hint("Specify, for example, run_id => 7 or experiment_id => 3.")),
        }
    }
}

fn bench_init(call: &FunctionCall) -> Result<FunctionResult> {
    let summary = init::initialize_tables(&mut NonAtomicContext::enter(call, "bench_init")?, &call.parse_arguments()?)?;
    let to_micros = |duration: Duration| duration.as_micros() as i64;
    call.return_row(json!({
        "accounts": summary.row_count,
        "create_time": summary.create_time.map(to_micros),
        "generate_time": summary.generate_time.map(to_micros),
        "keys_time": summary.keys_time.map(to_micros),
        "vacuum_time": summary.vacuum_time.map(to_micros),
        "total_time": to_micros(summary.total_time),
    }))
}

fn bench_run(call: &FunctionCall) -> Result<FunctionResult> {
    call.return_row(run::execute_run(&mut NonAtomicContext::enter(call, "bench_run")?, call.parse_arguments()?)?)
}

fn bench_start(call: &FunctionCall) -> Result<FunctionResult> {
    procedure::prevent_in_transaction_block("bench_start")?;
    call.return_value(run::start_run(call.transaction(), call.parse_arguments()?)?)
}

fn bench_wait(call: &FunctionCall) -> Result<FunctionResult> {
    let (mut procedure, ids) = (NonAtomicContext::enter(call, "bench_wait")?, call.parse_arguments::<IdArguments>()?);
    let (table, id) = ids.get_table_and_id()?;
    let handle = table.fetch_handle(procedure.transaction(), id)?;
    procedure.release_snapshot();
    registry::wait_for_job(handle.token, NOTICE_INTERVAL)?;
    // The procedure has the columns of both kinds of job.
    call.return_row(if ids.run_id.is_some() {
        row::add_missing_as_null(store::runs::fetch_summary(call.transaction(), id)?, &["outcome", "finding"])
    } else {
        let run_columns = ["run_id", "tps", "transactions", "failed", "mean_ms", "p50_ms", "p99_ms", "max_ms", "notes"];
        row::add_missing_as_null(store::experiments::fetch_summary(call.transaction(), id)?, &run_columns)
    })
}

fn bench_stop(call: &FunctionCall) -> Result<FunctionResult> {
    let (table, id) = call.parse_arguments::<IdArguments>()?.get_table_and_id()?;
    call.return_value(registry::stop_job(table.fetch_handle(call.transaction(), id)?.token, NOTICE_INTERVAL)?)
}

fn known_runs(call: &FunctionCall) -> Result<FunctionResult> {
    call.return_rows(registry::list_jobs())
}

fn bench_export(call: &FunctionCall) -> Result<FunctionResult> {
    let (table, id) = call.parse_arguments::<IdArguments>()?.get_table_and_id()?;
    call.return_value(export::export_document(call.transaction(), table, id)?)
}

fn bench_import(call: &FunctionCall) -> Result<FunctionResult> {
    let document =
        call.get_jsonb_argument()?.ok_or_else(|| Error::new(SqlState::NULL_NOT_ALLOWED, "export must not be NULL"))?;
    call.return_value(store::import::import_document(call.transaction(), &document)?)
}

fn check_storage(call: &FunctionCall) -> Result<FunctionResult> {
    store::storage::check_writable(call.transaction())?;
    call.return_value("")
}

fn bench_forget(call: &FunctionCall) -> Result<FunctionResult> {
    #[derive(Deserialize)]
    struct Arguments {
        older_than: Option<i64>,
    }
    let (Arguments { older_than }, ids) = (call.parse_arguments()?, call.parse_arguments::<IdArguments>()?);
    match older_than {
        Some(micros) => _ = check_range("older_than, in days,", micros as f64 / 86_400e6, 0.0..=365_000.0)?,
        None if ids.run_id.or(ids.experiment_id).is_none() => {
            return Err(Error::invalid("one of older_than, run_id or experiment_id is required")
                .hint("Specify, for example, older_than => '30 days' or run_id => 7."));
        }
        None => _ = ids.get_table_and_id().and_then(|(table, id)| table.fetch_visible_row(call.transaction(), id))?,
    }
    call.return_value(store::delete_finished_jobs(call.transaction(), older_than, ids.run_id, ids.experiment_id)?)
}
