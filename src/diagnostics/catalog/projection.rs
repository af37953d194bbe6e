//! Projects catalog growth if a DDL footprint repeats and nothing is vacuumed.

use common::error::Result;
use common::validation::check_range;
use page::heap::{MAX_TUPLES_PER_PAGE, USABLE_BYTES};
use page::pages_to_bytes;
use serde::{Deserialize, Serialize};

use super::footprint::Footprint;

const MAX_LOGINS: i64 = 1_000_000_000;
const MAX_ROWS_PER_LOGIN: i64 = 1_000_000;
const OVERRIDDEN_CATALOG: &str = "pg_attribute";

#[derive(Deserialize)]
pub struct TrafficOptions {
    logins: i64,
    rows_per_login: Option<i64>,
    tuples_per_page: Option<i64>,
}

#[derive(Serialize)]
pub struct CatalogGrowth {
    catalog: String,
    logins: u64,
    rows: u64,
    tuples_per_page: u64,
    pages: u64,
    size_mb: String,
    index_bytes: u64,
}

pub fn project_growth(traffic: &TrafficOptions, footprints: Vec<Footprint>) -> Result<Vec<CatalogGrowth>> {
    let check_optional = |name, value: Option<i64>, range| {
        value.map(|value| check_range(name, value, range).map(|value| value as u64)).transpose()
    };
    let logins = check_range("logins", traffic.logins, 0..=MAX_LOGINS)? as u64;
    let rows_per_login = check_optional("rows_per_login", traffic.rows_per_login, 0..=MAX_ROWS_PER_LOGIN)?;
    let tuples_per_page = check_optional("tuples_per_page", traffic.tuples_per_page, 1..=MAX_TUPLES_PER_PAGE as i64)?;

    let compute_growth = |footprint: Footprint| {
        let filter_override = |value: Option<u64>| value.filter(|_| footprint.catalog == OVERRIDDEN_CATALOG);
        let rows = logins * filter_override(rows_per_login).unwrap_or(footprint.row_versions);
        // Computed from the new tuples' widths, because the current density of a bloated catalog is too low.
        let measured_density = (USABLE_BYTES as u64 * footprint.row_versions / footprint.heap_bytes).max(1);
        let tuples_per_page = filter_override(tuples_per_page).unwrap_or(measured_density);
        let pages = rows.div_ceil(tuples_per_page);
        CatalogGrowth {
            logins,
            rows,
            tuples_per_page,
            pages,
            size_mb: format_mebibytes(pages),
            index_bytes: (rows as f64 * footprint.index_bytes as f64 / footprint.row_versions as f64).round() as u64,
            catalog: footprint.catalog,
        }
    };
    Ok(footprints.into_iter().filter(|footprint| footprint.heap_bytes > 0).map(compute_growth).collect())
}

/// Formats with two decimals. A half rounds up, as it does in SQL.
fn format_mebibytes(page_count: u64) -> String {
    let hundredths = (u128::from(page_count) * u128::from(pages_to_bytes(100u64)) + (1 << 19)) >> 20;
    format!("{}.{:02}", hundredths / 100, hundredths % 100)
}
