//! Where the disk went, and why.

use std::time::Duration;

use common::error::{Error, Result};
use common::ids::Oid;
use common::validation::{check_positive_interval, check_range};
use serde::Deserialize;
use serde_json::json;

use crate::diagnostics::bloat::{self, SamplingOptions, TableTree};
use crate::diagnostics::causes::{self, growth};
use crate::diagnostics::disk_usage::{self, row::DiskItem};
use crate::diagnostics::indexes;
use crate::diagnostics::scan::targets::ScanStatus;
use crate::pg::fmgr::call::{FunctionCall, FunctionResult, export_functions};

export_functions!(get_disk_usage, list_bloat_by_table, explain_bloat, project_catalog_growth, find_redundant_indexes);

/// The call holds back the xmin horizon while it observes.
const MAX_OBSERVE: Duration = Duration::from_secs(300);

fn check_observe(micros: i64, minimum: Duration) -> Result<Duration> {
    let observe = u64::try_from(micros).ok().map(Duration::from_micros);
    observe.filter(|observe| (minimum..=MAX_OBSERVE).contains(observe)).ok_or_else(|| {
        Error::invalid(format!("observe is out of range: {} s", micros as f64 / 1e6))
            .hint(format!("Specify an interval between {} s and 5 minutes.", minimum.as_secs_f64()))
    })
}

fn get_disk_usage(call: &FunctionCall) -> Result<FunctionResult> {
    #[derive(Deserialize)]
    struct Arguments {
        budget: i64,
    }
    let budget = Duration::from_micros(check_positive_interval("budget", call.parse_arguments::<Arguments>()?.budget)?);
    call.return_rows(disk_usage::measure_disk_usage(call.snapshot(), budget, true)?.iter().map(DiskItem::flatten))
}

fn list_bloat_by_table(call: &FunctionCall) -> Result<FunctionResult> {
    let rows = bloat::build_bloat_report(call.snapshot(), "%", 0, SamplingOptions::new(None, None)?, None)?;
    let build_row = |tree: &TableTree| {
        let (totals, status) = (tree.get_totals(), tree.get_status());
        let cause = causes::find_main_cause(call.snapshot(), tree)?;
        Ok(json!({
            "table_name": tree.root, "size_bytes": tree.get_size_bytes(), "reclaimable_bytes": totals.reclaimable_bytes,
            "held_bytes": totals.held_bytes, "cause": if status == ScanStatus::Ok { json!(cause) } else { json!(status) },
        }))
    };
    call.return_rows(bloat::group_by_root(call.snapshot(), rows)?.iter().map(build_row).collect::<Result<Vec<_>>>()?)
}

fn explain_bloat(call: &FunctionCall) -> Result<FunctionResult> {
    #[derive(Deserialize)]
    struct Arguments {
        rel: Oid,
        observe: i64,
    }
    let Arguments { rel, observe } = call.parse_arguments()?;
    call.return_rows(causes::explain_bloat(call.snapshot(), rel, check_observe(observe, Duration::ZERO)?)?)
}

fn project_catalog_growth(call: &FunctionCall) -> Result<FunctionResult> {
    #[derive(Deserialize)]
    struct Arguments {
        period: i64,
        traffic_factor: f64,
        observe: i64,
    }
    let Arguments { period, traffic_factor, observe } = call.parse_arguments()?;
    let seconds = check_positive_interval("period", period)? as f64 / 1e6
        * check_range("traffic_factor", traffic_factor, 0.001..=1000.0)?;
    call.return_rows(growth::project_catalog_growth(
        call.snapshot(),
        check_observe(observe, Duration::from_millis(100))?,
        seconds,
    )?)
}

fn find_redundant_indexes(call: &FunctionCall) -> Result<FunctionResult> {
    call.return_rows(indexes::find_redundant_indexes(call.snapshot())?)
}
