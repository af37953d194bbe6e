//! Single-relation scans, the xmin horizon and backend memory.

use common::error::Result;
use common::ids::Oid;
use serde::Deserialize;

use crate::diagnostics::space::{crosscheck, density, failed_inserts, usage};
use crate::diagnostics::{horizon, memory};
use crate::pg::fmgr::call::{FunctionCall, FunctionResult, export_functions};

export_functions!(tuple_stats, space_usage, tuples_per_page, tuples_per_page_histogram, scan_crosscheck);
export_functions!(failed_insert_report, vacuum_horizon, backend_memory_report);

fn get_relation_argument(call: &FunctionCall) -> Result<Oid> {
    #[derive(Deserialize)]
    struct Arguments {
        rel: Oid,
    }
    Ok(call.parse_arguments::<Arguments>()?.rel)
}

pub fn get_optional_relation_argument(call: &FunctionCall) -> Result<Option<Oid>> {
    #[derive(Deserialize)]
    struct Arguments {
        rel: Option<Oid>,
    }
    Ok(call.parse_arguments::<Arguments>()?.rel)
}

fn tuple_stats(call: &FunctionCall) -> Result<FunctionResult> {
    call.return_row(usage::compute_tuple_stats(call.snapshot(), get_relation_argument(call)?)?)
}

fn space_usage(call: &FunctionCall) -> Result<FunctionResult> {
    call.return_rows(usage::list_space_buckets(call.snapshot(), get_relation_argument(call)?)?)
}

fn tuples_per_page(call: &FunctionCall) -> Result<FunctionResult> {
    call.return_row(density::summarize_density(call.snapshot(), get_relation_argument(call)?)?)
}

fn tuples_per_page_histogram(call: &FunctionCall) -> Result<FunctionResult> {
    call.return_rows(density::build_histogram(call.snapshot(), get_relation_argument(call)?)?)
}

fn scan_crosscheck(call: &FunctionCall) -> Result<FunctionResult> {
    call.return_rows(crosscheck::run_crosscheck(call.snapshot(), get_relation_argument(call)?)?)
}

fn failed_insert_report(call: &FunctionCall) -> Result<FunctionResult> {
    call.return_rows(failed_inserts::build_failed_insert_report(
        call.snapshot(),
        get_optional_relation_argument(call)?,
    )?)
}

fn vacuum_horizon(call: &FunctionCall) -> Result<FunctionResult> {
    call.return_rows(horizon::list_holders(call.transaction())?)
}

fn backend_memory_report(call: &FunctionCall) -> Result<FunctionResult> {
    call.return_rows(memory::build_memory_report(call.transaction())?)
}
