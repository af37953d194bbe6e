//! Results rendered as text plots and as HTML.

use std::time::Duration;

use common::error::{Error, Result};
use common::validation::{check_positive_interval, check_range};
use report::export::{Export, get_text};
use report::html::{bloat, experiment, run};
use report::plot;
use serde::Deserialize;
use serde_json::from_value;

use super::benchmarks::IdArguments;
use crate::monitor::overview;
use crate::pg::fmgr::call::{FunctionCall, FunctionResult, export_functions};
use crate::pg::xact::Transaction;
use crate::store::{EXPERIMENTS, JobTable, experiments, export};

export_functions!(bench_plot, html_report);

fn load_export(transaction: &Transaction, table: &JobTable, id: i64) -> Result<Export> {
    Ok(from_value(export::export_document(transaction, table, id)?)?)
}

fn bench_plot(call: &FunctionCall) -> Result<FunctionResult> {
    #[derive(Deserialize)]
    struct Arguments {
        metric: Option<String>,
    }
    let (table, id) = call.parse_arguments::<IdArguments>()?.get_table_and_id()?;
    call.return_value(plot::render_plot(
        &load_export(call.transaction(), table, id)?,
        call.parse_arguments::<Arguments>()?.metric.as_deref(),
    )?)
}

fn html_report(call: &FunctionCall) -> Result<FunctionResult> {
    #[derive(Deserialize)]
    struct Arguments {
        #[serde(default)]
        beside: Vec<i64>,
        budget: i64,
    }
    let (Arguments { beside, budget }, ids) = (call.parse_arguments()?, call.parse_arguments::<IdArguments>()?);
    let budget = Duration::from_micros(check_positive_interval("budget", budget)?);
    if !beside.is_empty() && ids.experiment_id.is_none() {
        return Err(Error::invalid("beside requires experiment_id")
            .hint("Specify, for example, experiment_id => 3, beside => '{4, 5}'."));
    }
    check_range("the number of experiments in beside", beside.len(), 0..=7)?;
    if ids.run_id.or(ids.experiment_id).is_none() {
        return call
            .return_value(bloat::render_page(&from_value(overview::collect_overview(call.snapshot(), budget)?)?));
    }
    let (table, id) = ids.get_table_and_id()?;
    let first_export = load_export(call.transaction(), table, id)?;
    let Some(name) = first_export.experiment.as_ref().map(|experiment| get_text(experiment, "name")) else {
        let option_names = crate::workload::config::options::list_reported_options();
        let pages = first_export.runs.iter().map(|exported_run| run::render_page(exported_run, &option_names));
        return call.return_value(pages.collect::<String>());
    };
    let mut exports = vec![first_export];
    for &other_id in &beside {
        exports.push(load_export(call.transaction(), &EXPERIMENTS, other_id)?);
    }
    let summary_table =
        from_value(experiments::fetch_result_table(call.transaction(), &name, &[&[id], beside.as_slice()].concat())?)?;
    call.return_value(experiment::render_page(exports, &summary_table))
}
