//! Executes one step of a definition. A step's output columns become variables for the later steps.

use std::time::Duration;

use common::error::{Error, Result};
use common::query_result::QueryResult;
use common::sqlstate::SqlState;
use common::text_map::TextMap;
use common::validation::from_json;
use serde_json::Value;

use super::accounting::ROWS_METRIC;
use super::arguments::{JsonObject, merge_run_arguments};
use super::context::StepContext;
use super::definition::{AttemptsStep, IDENTIFIER_VARIABLES, Step};
use super::{eviction, pg_dump};
use crate::jobs::script_job::Attempts;
use crate::jobs::session::run_in_cancelable_transaction;
use crate::pg::ipc::stop_request;
use crate::store::runs::RunStatus;
use crate::workload::builtin::init::InitJob;
use crate::workload::builtin::init_options::InitOptions;
use crate::workload::collector;
use crate::workload::config::options::{RunArguments, RunOptions};
use crate::workload::run::coordinator::Run;
use crate::workload::run::worker_count;

const RUN_METRICS: [&str; 8] = ["tps", "transactions", "failed", "mean_ms", "p50_ms", "p99_ms", "wal_bytes", "xids"];
/// Only a run with latency_limit has these metrics.
const LATENCY_LIMIT_METRICS: [&str; 2] = ["skipped", "late"];

/// Parses a column's text output as a boolean, a number or JSON, and otherwise keeps it as a string.
fn parse_column_value(text: String) -> Value {
    match text.as_str() {
        "" => Value::Null,
        "t" | "f" => (text == "t").into(),
        _ => serde_json::from_str(&text).unwrap_or(Value::String(text)),
    }
}

fn last_row_to_object(query_result: QueryResult) -> JsonObject {
    query_result.column_names.into_iter().zip(query_result.last_row.into_iter().map(parse_column_value)).collect()
}

fn extract_run_metrics(run_metrics: &Value) -> JsonObject {
    let optional_names = LATENCY_LIMIT_METRICS.iter().filter(|&&name| !run_metrics[name].is_null());
    let mut metrics: JsonObject =
        RUN_METRICS.iter().chain(optional_names).map(|&name| (name.to_owned(), run_metrics[name].clone())).collect();
    if let Some((row_count, transaction_count)) =
        run_metrics["row_count"].as_f64().zip(run_metrics["transactions"].as_f64())
    {
        metrics.insert(ROWS_METRIC.to_owned(), (row_count / transaction_count).into());
    }
    metrics
}

impl StepContext {
    pub fn execute_step(&mut self, step: &Step) -> Result<JsonObject> {
        stop_request::check_for_stop_request()?;
        let (mut arguments, mut prefix) = (JsonObject::new(), String::new());
        if let Step::Run(step_arguments) | Step::Init(step_arguments) | Step::Dump(step_arguments) = step {
            arguments = self.substitute_variables_in_object(step_arguments);
            prefix = arguments.remove("prefix").map_or(Ok(prefix), |prefix| from_json("prefix", &prefix))?;
        }
        let output = match step {
            Step::Sql(script) => last_row_to_object(self.execute_sql(script)?),
            Step::Home(script) => last_row_to_object(self.execute_local_sql(script)?),
            Step::Attempts(AttemptsStep { sql, times, tolerate }) => {
                let tolerated_state = SqlState::parse(tolerate)
                    .ok_or_else(|| Error::invalid(format!("\"{tolerate}\" is not a SQLSTATE")))?;
                let count = from_json("times", &self.substitute_variables(times))?;
                let job = self.build_script_job(sql, Some(Attempts { count, tolerated_state }));
                last_row_to_object(self.execution_target.run_job(job)?)
            }
            Step::Run(_) => self.execute_run(&arguments)?,
            Step::Init(_) => self.execute_init(arguments)?,
            Step::Evict(table) => eviction::evict_table(&self.execution_target, table)?,
            Step::Dump(_) => pg_dump::measure_dump(self, &from_json("dump", &arguments.into())?)?,
        };
        let output: JsonObject = output.into_iter().map(|(name, value)| (prefix.clone() + &name, value)).collect();
        self.variables
            .extend(output.clone().into_iter().filter(|(name, _)| !IDENTIFIER_VARIABLES.contains(&name.as_str())));
        Ok(output)
    }

    fn execute_run(&mut self, arguments: &JsonObject) -> Result<JsonObject> {
        let mut default_arguments = JsonObject::from_iter([
            ("seed".to_owned(), self.seed.into()),
            ("target".to_owned(), self.execution_target.target.clone().into()),
        ]);
        default_arguments.insert("settings".to_owned(), serde_json::to_value(&self.execution_target.settings)?);
        let arguments = merge_run_arguments(&merge_run_arguments(&default_arguments, arguments), &self.run_overrides);
        let options = run_in_cancelable_transaction(|transaction| {
            let mut options = RunOptions::new(
                transaction,
                RunArguments::from_object(transaction, "run", arguments)?,
                &TextMap::new(),
            )?;
            options.scratch = self.execution_target.scratch.clone();
            worker_count::check_server_limits(transaction, &options).map(|()| options)
        })?;
        let run = Run::start(options, self.execution_target.database, Some(self.experiment_id))?;
        self.run_id = Some(run.handle.id);
        self.variables.insert("run_id".to_owned(), run.handle.id.into());
        let run_metrics = run.execute()?;
        match (&run_metrics.error, run_metrics.status) {
            (Some(error), _) => {
                Err(Error::from(error.clone()).hint("The run in which a client aborted is in bench_lab.runs."))
            }
            (None, RunStatus::Stopped) => Err(stop_request::stop_requested_error()),
            _ => Ok(extract_run_metrics(&serde_json::to_value(&run_metrics)?)),
        }
    }

    fn execute_init(&self, arguments: JsonObject) -> Result<JsonObject> {
        let job = InitJob(InitOptions::new(&from_json("init", &arguments.into())?)?);
        let mut total_time = Duration::ZERO;
        let mut metrics = collector::measure_wal_usage(&self.execution_target, || {
            total_time = self.execution_target.run_job(job)?.total_time;
            Ok(())
        })?;
        metrics.push(("ms", total_time.as_micros() as f64 / 1e3));
        Ok(metrics.into_iter().map(|(name, value)| (name.to_owned(), value.into())).collect())
    }
}
