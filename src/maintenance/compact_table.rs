//! `compact_table`: checks a table and its partitions, then compacts one at a time.

use common::error::{Error, Result};
use common::ids::Oid;
use common::sqlstate::SqlState;
use common::units::format_size_rounded_down;
use page::pages_to_bytes;
use serde::Serialize;

pub use super::compaction::CompactionOptions;
use super::limits::MaintenanceLimits;
use super::live_size::measure_live_size;
use super::step::progress::ProgressSpan;
use super::step_job::{self, Outcome, StepOperation};
use super::tables;
use crate::diagnostics::scan::targets;
use crate::pg::catalog::relation::Relation;
use crate::pg::utils::elog;
use crate::pg::xact::procedure::NonAtomicContext;
use crate::pg::xact::transaction;

const MIN_DROPPED_COLUMN_PERCENT: u64 = 1;

#[derive(Serialize)]
pub struct CompactionSummary {
    size_before_bytes: u64,
    size_after_bytes: u64,
    moved_row_count: u64,
    outcome: Outcome,
}

pub fn compact_table(
    procedure: &mut NonAtomicContext,
    root: Oid,
    options: CompactionOptions,
    limits: MaintenanceLimits,
) -> Result<CompactionSummary> {
    let leaves = tables::list_tables(procedure.transaction(), Some(root))?;
    tables::check_can_change_tables(procedure.transaction())?;
    let _root_lock = tables::lock_for_maintenance(procedure.transaction(), root)?;
    // A lock for every partition at once could fill the lock table.
    let lock_leaf =
        |transaction: &_, leaf| (leaf != root).then(|| tables::lock_for_maintenance(transaction, leaf)).transpose();
    let mut sizes = Vec::new();
    for &leaf in &leaves {
        lock_leaf(procedure.transaction(), leaf)?;
        if !options.allow_logical_decoding {
            tables::check_not_decoded(procedure.transaction(), leaf)?;
        }
        sizes.push(tables::get_total_size(procedure.transaction(), leaf)?);
    }
    let size_before_bytes = sizes.iter().sum();
    let mut summary =
        CompactionSummary { size_before_bytes, size_after_bytes: 0, moved_row_count: 0, outcome: Outcome::Done };
    let mut start_fraction = 0.0;
    for (&leaf, &size_bytes) in leaves.iter().zip(&sizes) {
        let end_fraction = start_fraction + size_bytes as f64 / size_before_bytes.max(1) as f64;
        let span = ProgressSpan { label: String::new(), start_fraction, end_fraction };
        start_fraction = end_fraction;
        if limits.is_expired() {
            summary.outcome = Outcome::Partial;
        } else {
            let _lock = lock_leaf(procedure.transaction(), leaf)?;
            // The worker reports a table that is locked.
            _ = transaction::with_snapshot(procedure.transaction(), |snapshot| {
                targets::try_scan_relation(snapshot, leaf, warn_about_dropped_columns)
            })?;
            let report = step_job::run_step(procedure, leaf, StepOperation::Compact(options), limits, span)?;
            summary.moved_row_count += report.compaction.moved_row_count;
            if report.get_outcome() == Outcome::Partial {
                summary.outcome = Outcome::Partial;
            }
        }
        summary.size_after_bytes += tables::get_total_size(procedure.transaction(), leaf)?;
    }
    Ok(summary)
}

fn warn_about_dropped_columns(table: &Relation) -> Result<()> {
    if !table.get_columns().iter().any(|column| column.is_dropped) {
        return Ok(());
    }
    let size = measure_live_size(table)?;
    let live_bytes = pages_to_bytes(size.heap_boundary) + pages_to_bytes(size.toast_boundary);
    if size.dropped_column_bytes * 100 > live_bytes * MIN_DROPPED_COLUMN_PERCENT {
        let (name, dropped_size) = (table.get_qualified_name(), format_size_rounded_down(size.dropped_column_bytes));
        let message = format!("{name}: moving rows cannot reclaim the {dropped_size} in dropped columns");
        elog::report_warning(
            &Error::new(SqlState::WARNING, message).hint("Only a rewrite reclaims that space: see plan_maintenance()."),
        );
    }
    Ok(())
}
