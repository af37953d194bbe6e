//! The bloat estimate of one open table, for a decision that must not rest on a part that was not read.

use common::error::Result;

use super::limits::deadline_error;
use crate::diagnostics::bloat::{self, BloatRow, SamplingOptions};
use crate::diagnostics::scan::targets::ScanStatus;
use crate::pg::buffer::throttle::ScanDeadline;
use crate::pg::catalog::relation::Relation;
use crate::pg::xact::lock_waiters::lock_conflict_error;

/// Without `sample_fraction`, only large relations are sampled.
pub fn estimate_table(
    table: &Relation,
    sample_fraction: Option<f64>,
    deadline: &ScanDeadline,
) -> Result<Vec<BloatRow>> {
    let entries = bloat::list_table_relations(table.snapshot(), &[table.oid()])?;
    let rows =
        bloat::estimate_bloat(table.snapshot(), &entries, SamplingOptions::new(sample_fraction, None)?, 0, deadline)?;
    for row in &rows {
        match row.status {
            ScanStatus::Locked => return Err(lock_conflict_error(table.snapshot(), row.relation)),
            ScanStatus::OverBudget => return Err(deadline_error()),
            _ => {}
        }
    }
    Ok(rows)
}
