//! Catalog bloat: current measurements, DDL footprints and projections.

use common::error::{Error, Result};
use common::quoting::strip_byte_order_mark;
use serde::Deserialize;

use crate::diagnostics::catalog::{footprint, projection, report};
use crate::pg::fmgr::call::{FunctionCall, FunctionResult, export_functions};
use crate::store;

export_functions!(catalog_bloat_report, ddl_footprint, tuples_per_page_projection);

fn catalog_bloat_report(call: &FunctionCall) -> Result<FunctionResult> {
    call.return_rows(report::build_catalog_report(call.snapshot())?)
}

fn ddl_footprint(call: &FunctionCall) -> Result<FunctionResult> {
    #[derive(Deserialize)]
    struct Arguments {
        create_sql: String,
        drop_sql: Option<String>,
        name: Option<String>,
    }
    let Arguments { create_sql, drop_sql, name } = call.parse_arguments()?;
    if name.is_some() {
        store::storage::check_writable(call.transaction())?;
    }
    let footprints = footprint::measure_footprint(
        call.snapshot(),
        strip_byte_order_mark(&create_sql),
        drop_sql.as_deref().map(strip_byte_order_mark),
    )?;
    if let Some(name) = name {
        if footprints.is_empty() {
            return Err(Error::invalid(format!("footprint \"{name}\" would be empty: the SQL changed no catalog"))
                .hint("Specify the CREATE statements that a login runs as create_sql."));
        }
        store::footprints::save_footprints(call.transaction(), &name, &footprints)?;
    }
    call.return_rows(footprints)
}

fn tuples_per_page_projection(call: &FunctionCall) -> Result<FunctionResult> {
    #[derive(Deserialize)]
    struct Arguments {
        footprint: String,
        #[serde(flatten)]
        traffic: projection::TrafficOptions,
    }
    let Arguments { footprint, traffic } = call.parse_arguments()?;
    call.return_rows(projection::project_growth(
        &traffic,
        store::footprints::load_footprints(call.transaction(), &footprint)?,
    )?)
}
