//! Reports an invalid index, left by a failed or unfinished concurrent build.

use common::error::Result;
use common::ids::Oid;
use page::pages_to_bytes;

use super::cause::BloatCause;
use super::estimate::EstimationMethod;
use super::listing::{RelationEntry, RelationPart};
use super::row::{Advice, BloatRow};
use crate::diagnostics::action::MaintenanceAction;
use crate::diagnostics::compute_percent;
use crate::diagnostics::scan::targets::ScanStatus;
use crate::pg::catalog::relation::Relation;
use crate::pg::executor::spi;
use crate::pg::server;

/// A concurrent build or drop keeps this lock on the table between its transactions. Unlike the columns of
/// pg_stat_progress_create_index, it is visible to every role.
const IS_BUILD_IN_PROGRESS_SQL: &str = "SELECT EXISTS (
    SELECT FROM pg_locks WHERE database = $1::oid AND relation IN ($2::oid, $3::oid) AND mode = 'ShareUpdateExclusiveLock' AND granted
       AND pid NOT IN (SELECT pid FROM pg_stat_progress_vacuum UNION ALL SELECT pid FROM pg_stat_progress_analyze))";

pub fn build_invalid_index_row(table: &Relation, entry: &RelationEntry) -> Result<BloatRow> {
    let Ok(index) = Relation::open_without_waiting(table.snapshot(), entry.relation) else {
        return Ok(BloatRow::new(table.snapshot(), entry, ScanStatus::Invalid));
    };
    let size_bytes = pages_to_bytes(index.block_count());
    let cause = if index.is_ready_index() { BloatCause::InvalidIndex } else { BloatCause::InvalidIndexNotReady };
    let row = BloatRow {
        size_bytes: Some(size_bytes),
        cause: Some(cause),
        ..BloatRow::new(table.snapshot(), entry, ScanStatus::Invalid)
    };
    // A standby cannot see the primary's locks.
    if server::in_recovery() {
        return Ok(row);
    }
    spi::execute(table.snapshot(), "SELECT pg_stat_clear_snapshot()", &[])?;
    let parameters =
        [server::get_database_oid(), table.oid(), table.toast_relation_oid().unwrap_or(Oid::INVALID)].map(Into::into);
    if spi::query_value(table.snapshot(), IS_BUILD_IN_PROGRESS_SQL, &parameters)? == Some(true) {
        return Ok(BloatRow { cause: Some(BloatCause::BuildInProgress), ..row });
    }
    // The build may have finished since the index was opened, and a partition of an index cannot be dropped.
    let is_droppable_sql = "SELECT NOT indisvalid AND NOT relispartition FROM pg_index JOIN pg_class ON oid = indexrelid WHERE oid = $1::oid";
    if spi::with_latest_snapshot(|| spi::query_value(table.snapshot(), is_droppable_sql, &[entry.relation.into()]))?
        != Some(true)
    {
        return Ok(row);
    }
    let action =
        MaintenanceAction::new_drop_index(table, entry.relation, entry.part == RelationPart::ToastIndex, size_bytes);
    Ok(BloatRow {
        method: Some(EstimationMethod::Exact),
        rebuilt_bytes: Some(0),
        rebuilt_low_bytes: Some(0),
        rebuilt_high_bytes: Some(0),
        reclaimable_bytes: Some(size_bytes as i64),
        reclaimable_percent: compute_percent(size_bytes as f64, size_bytes),
        held_bytes: Some(0),
        advice: Some(Advice::Run(action)),
        ..row
    })
}
