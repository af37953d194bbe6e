//! Projects the growth of the system catalogs from the rate at which the current workload writes to them.

use std::cmp::Reverse;
use std::time::Duration;

use common::error::Result;
use common::ids::Oid;
use page::heap::USABLE_BYTES;
use page::{LINE_POINTER_SIZE, MAX_ALIGNMENT, pages_to_bytes};
use serde::Serialize;

use super::observation::Observation;
use super::tuple_counts;
use crate::diagnostics::scan::targets::{self, ScanStatus};
use crate::pg::catalog::relation::Relation;
use crate::pg::executor::spi;
use crate::pg::ipc::interrupt;
use crate::pg::xact::MvccSnapshot;

/// Of each catalog.
const MAX_PAGES: u32 = 16_384;

#[derive(Serialize)]
pub struct CatalogGrowthRow {
    catalog: String,
    status: ScanStatus,
    tuples_per_second: Option<f64>,
    rows: Option<u64>,
    heap_bytes: Option<u64>,
}

/// Omits the catalogs that were not written. `seconds` is the period, multiplied by the traffic factor.
pub fn project_catalog_growth(
    snapshot: &MvccSnapshot,
    observe: Duration,
    seconds: f64,
) -> Result<Vec<CatalogGrowthRow>> {
    let observation = Observation::start();
    let sql =
        "SELECT oid, relname::text FROM pg_class WHERE relnamespace = 'pg_catalog'::regnamespace AND relkind = 'r'";
    let catalogs: Vec<(Oid, String)> = spi::query_tuples(snapshot, sql, &[])?;
    interrupt::sleep_until(std::time::Instant::now() + observe);
    let mut rows = Vec::new();
    for (oid, catalog) in catalogs {
        let measure_rates = |table: &Relation| {
            let writes = tuple_counts::count_tuples(table, &observation, MAX_PAGES, |_| Ok(()))?.observed_writes;
            let elapsed_seconds = observation.get_elapsed().as_secs_f64();
            Ok((writes.count / elapsed_seconds, writes.bytes / writes.count.max(1.0)))
        };
        let result = targets::try_scan_relation(snapshot, oid, measure_rates)?;
        let mut row = CatalogGrowthRow {
            catalog,
            status: ScanStatus::from_result(&result),
            tuples_per_second: None,
            rows: None,
            heap_bytes: None,
        };
        match result {
            Ok((0.0, _)) => continue,
            Ok((rate, tuple_bytes)) => {
                // On average, alignment adds half of its unit.
                let tuples_per_page = (USABLE_BYTES as f64
                    / (tuple_bytes + (LINE_POINTER_SIZE + MAX_ALIGNMENT / 2) as f64))
                    .floor()
                    .max(1.0);
                row.tuples_per_second = Some(rate);
                row.rows = Some((rate * seconds).round() as u64);
                row.heap_bytes = Some(pages_to_bytes((rate * seconds / tuples_per_page).ceil() as u64));
            }
            Err(_) => {}
        }
        rows.push(row);
    }
    rows.sort_by_key(|row| Reverse(row.heap_bytes));
    Ok(rows)
}
