//! Bloat estimates.

use std::time::Duration;

use common::error::Result;
use common::ids::Oid;
use common::validation::check_positive_interval;
use serde::Deserialize;

use super::byte_count::ByteCount;
use crate::diagnostics::bloat::{self, BloatRow, SamplingOptions};
use crate::pg::fmgr::call::{FunctionCall, FunctionResult, export_functions};

export_functions!(table_bloat, bloat_report);

fn return_bloat_rows(call: &FunctionCall, rows: Vec<BloatRow>) -> Result<FunctionResult> {
    let mut sink = call.create_ordered_sink(BloatRow::COLUMNS.map(|column| column.name))?;
    for row in &rows {
        sink.push_values(&BloatRow::COLUMNS.map(|column| (column.get_value)(row)));
    }
    Ok(sink.into_reply())
}

fn table_bloat(call: &FunctionCall) -> Result<FunctionResult> {
    #[derive(Deserialize)]
    struct Arguments {
        rel: Oid,
        sample: Option<f64>,
        seed: Option<i64>,
    }
    let Arguments { rel, sample, seed } = call.parse_arguments()?;
    return_bloat_rows(call, bloat::estimate_table_bloat(call.snapshot(), rel, SamplingOptions::new(sample, seed)?)?)
}

fn bloat_report(call: &FunctionCall) -> Result<FunctionResult> {
    #[derive(Deserialize)]
    struct Arguments {
        schema_like: String,
        min_bytes: ByteCount,
        sample: Option<f64>,
        budget: Option<i64>,
        seed: Option<i64>,
    }
    let Arguments { schema_like, min_bytes, sample, budget, seed } = call.parse_arguments()?;
    let min_bytes = min_bytes.check_range("min_bytes", 0..=i64::MAX)? as u64;
    let budget = budget.map(|micros| check_positive_interval("budget", micros)).transpose()?.map(Duration::from_micros);
    return_bloat_rows(
        call,
        bloat::build_bloat_report(
            call.snapshot(),
            &schema_like,
            min_bytes,
            SamplingOptions::new(sample, seed)?,
            budget,
        )?,
    )
}
