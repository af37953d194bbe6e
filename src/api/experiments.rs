//! Sweeps, comparisons and experiments.

use common::error::Result;
use common::validation::{check_range, from_json};
use serde::Deserialize;
use serde_json::Value;

use crate::experiments::findings::{self, MeasurementFilter};
use crate::experiments::request::ExperimentRequest;
use crate::experiments::{self, comparison, lookup, sweep};
use crate::pg::fmgr::call::{FunctionCall, FunctionResult, export_functions};
use crate::pg::os::host::read_process_memory;
use crate::pg::xact::procedure::{self, NonAtomicContext};

export_functions!(bench_sweep, bench_compare, bench_experiment, bench_experiment_start, bench_define_experiment);
export_functions!(contrast, list_builtin_experiments, median, private_bytes);

fn run_experiment(
    call: &FunctionCall,
    name: &str,
    build_request: impl FnOnce() -> Result<ExperimentRequest>,
) -> Result<FunctionResult> {
    let summary = experiments::run_experiment(&mut NonAtomicContext::enter(call, name)?, &build_request()?)?;
    // A comparison that failed or was stopped has no estimate.
    call.return_row(common::row::add_missing_as_null(summary, &["verdict", "ratio", "ratio_low", "ratio_high"]))
}

fn parse_named_request(call: &FunctionCall) -> Result<ExperimentRequest> {
    #[derive(Deserialize)]
    struct Arguments {
        name: String,
        params: Option<Value>,
    }
    let Arguments { name, params } = call.parse_arguments()?;
    experiments::build_named_request(call.transaction(), &name, params)
}

fn bench_sweep(call: &FunctionCall) -> Result<FunctionResult> {
    run_experiment(call, "bench_sweep", || sweep::build_request(call.transaction(), call.parse_arguments()?))
}

fn bench_compare(call: &FunctionCall) -> Result<FunctionResult> {
    run_experiment(call, "bench_compare", || comparison::build_request(call.transaction(), call.parse_arguments()?))
}

fn bench_experiment(call: &FunctionCall) -> Result<FunctionResult> {
    run_experiment(call, "bench_experiment", || parse_named_request(call))
}

fn bench_experiment_start(call: &FunctionCall) -> Result<FunctionResult> {
    procedure::prevent_in_transaction_block("bench_experiment_start")?;
    call.return_value(experiments::start_experiment(&parse_named_request(call)?)?)
}

fn bench_define_experiment(call: &FunctionCall) -> Result<FunctionResult> {
    #[derive(Deserialize)]
    struct Arguments {
        name: String,
        definition: Option<Value>,
    }
    let Arguments { name, definition } = call.parse_arguments()?;
    experiments::define_experiment(call.transaction(), &name, definition)?;
    call.return_value("")
}

fn list_builtin_experiments(call: &FunctionCall) -> Result<FunctionResult> {
    call.return_rows(experiments::builtin::list_experiments()?)
}

fn contrast(call: &FunctionCall) -> Result<FunctionResult> {
    #[derive(Deserialize)]
    struct Arguments {
        experiment_id: i64,
        metric: String,
        base: Value,
        other: Value,
        test_count: Option<i64>,
    }
    let Arguments { experiment_id, metric, base, other, test_count } = call.parse_arguments()?;
    let (base, other) = (from_json("base", &base)?, from_json("other", &other)?);
    let test_count = check_range("test_count", test_count.unwrap_or(1), 1..=i32::MAX.into())? as usize;
    call.return_row(lookup::get_contrast(call.transaction(), experiment_id, &metric, &base, &other, test_count)?)
}

fn median(call: &FunctionCall) -> Result<FunctionResult> {
    #[derive(Deserialize)]
    struct Arguments {
        experiment_id: Option<i64>,
        metric: Option<String>,
        variant: Option<String>,
        x: Option<f64>,
    }
    let Arguments { experiment_id, metric, variant, x } = call.parse_arguments()?;
    let Some((experiment_id, metric)) = experiment_id.zip(metric) else { return call.return_value(Value::Null) };
    call.return_value(findings::to_json_number(lookup::get_median(
        call.transaction(),
        experiment_id,
        &metric,
        &MeasurementFilter { server: None, variant, x },
    )?))
}

fn private_bytes(call: &FunctionCall) -> Result<FunctionResult> {
    call.return_value(read_process_memory("self", "RssAnon"))
}
