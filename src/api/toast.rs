//! TOAST.

use common::error::Result;
use common::ids::Oid;
use serde::Deserialize;

use super::scans::get_optional_relation_argument;
use crate::diagnostics::toast::{audit, oids, trial};
use crate::pg::fmgr::call::{FunctionCall, FunctionResult, export_functions};

export_functions!(toast_compression_audit, toast_compression_trial, toast_oid_usage, get_toast_oid_limit);

fn toast_compression_audit(call: &FunctionCall) -> Result<FunctionResult> {
    call.return_rows(audit::audit_compression(call.snapshot(), get_optional_relation_argument(call)?)?)
}

fn toast_compression_trial(call: &FunctionCall) -> Result<FunctionResult> {
    #[derive(Deserialize)]
    struct Arguments {
        rel: Oid,
        column_name: String,
        sample: Option<f64>,
        seed: Option<i64>,
    }
    let Arguments { rel, column_name, sample, seed } = call.parse_arguments()?;
    call.return_rows(trial::run_compression_trial(call.snapshot(), rel, &column_name, sample, seed)?)
}

fn toast_oid_usage(call: &FunctionCall) -> Result<FunctionResult> {
    call.return_rows(oids::measure_oid_usage(call.snapshot(), get_optional_relation_argument(call)?)?)
}

fn get_toast_oid_limit(call: &FunctionCall) -> Result<FunctionResult> {
    call.return_value(oids::MAX_TOAST_OIDS)
}
