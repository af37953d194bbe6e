//! Sweeps, comparisons and experiments. Each is a `Definition` that runner.rs executes.

mod accounting;
mod arguments;
pub mod builtin;
pub mod comparison;
mod context;
mod definition;
mod eviction;
pub mod findings;
pub mod lookup;
mod parameters;
mod pg_dump;
mod preconditions;
mod ranking;
pub mod request;
mod runner;
mod scratch;
mod steps;
pub mod sweep;
mod syntax;
mod trials;

use std::time::Duration;

use common::error::{Error, Result};
use common::text_map::TextMap;
use common::validation::{self, from_json};
use serde_json::Value;

use crate::jobs::job;
use crate::pg::utils::elog;
use crate::pg::xact::Transaction;
use crate::pg::xact::procedure::NonAtomicContext;
use crate::remote::target::Target;
use crate::store::{self, SummaryRow};
use arguments::parse_json_object;
use definition::Definition;
use request::{ExperimentRequest, SummaryKind};

const NOTICE_INTERVAL: Duration = Duration::from_secs(2);
const MAX_DEFINITION_BYTES: usize = 1 << 20;

pub fn define_experiment(transaction: &Transaction, name: &str, definition: Option<Value>) -> Result<()> {
    if name.is_empty() || name.len() > 63 || name.trim() != name {
        return Err(Error::invalid(
            "experiment name must be 1 to 63 bytes long, without leading or trailing whitespace",
        ));
    }
    if let Some(definition) = &definition {
        validation::check_range("the definition's length", definition.to_string().len(), 0..=MAX_DEFINITION_BYTES)?;
        from_json::<Definition>("definition", definition)?.validate(transaction)?;
    }
    store::experiments::store_definition(transaction, name, definition)
}

pub fn build_named_request(
    transaction: &Transaction,
    name: &str,
    argument: Option<Value>,
) -> Result<ExperimentRequest> {
    let name = name.trim();
    let definition_json = store::experiments::fetch_definition(transaction, name)?;
    let definition: Definition = from_json("definition", &definition_json)?;
    definition.validate(transaction)?;
    let params = definition.resolve_parameters(parse_json_object("params", argument)?)?;
    let targets: Vec<Option<String>> =
        params.get("targets").map_or(Ok(vec![None]), |targets| from_json("targets", targets))?;
    for target in targets.iter().flatten() {
        Target::resolve(transaction, Some(target), &TextMap::new(), None)?;
    }
    let repeats = params.get("repeats").and_then(Value::as_u64).unwrap_or(1);
    let request = ExperimentRequest {
        targets,
        ..ExperimentRequest::new(transaction, name, definition_json, params, repeats, SummaryKind::Script)?
    };
    trials::check_grid_size(&request, &definition)?;
    Ok(request)
}

/// Starts the experiment detached from the calling backend, and returns its id.
pub fn start_experiment(request: &ExperimentRequest) -> Result<i64> {
    Ok(job::start_registered_job(request)?.detach())
}

/// If the caller is canceled or terminated, the experiment stops and cleans up.
pub fn run_experiment(procedure: &mut NonAtomicContext, request: &ExperimentRequest) -> Result<SummaryRow> {
    procedure.release_snapshot();
    let experiment_id = job::start_registered_job(request)?.wait_for_exit(NOTICE_INTERVAL)?;
    let summary = store::experiments::fetch_summary(procedure.transaction(), experiment_id)?;
    // The result row of bench_compare has no finding column.
    if let (SummaryKind::Comparison(_), Some(finding)) = (&request.summary_kind, summary["finding"].as_str()) {
        elog::report_notice(finding);
    }
    Ok(summary)
}
