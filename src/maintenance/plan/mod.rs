//! `plan_maintenance`: the steps that reclaim space, with their predicted costs. It only reads.

mod in_place;
mod step;
mod survey;
mod table;
mod work;

use std::cmp::Reverse;

use common::error::Result;
use common::ids::Oid;
use common::units::format_size_rounded_up;

use super::tables;
use crate::diagnostics::scan::targets::{self, ScanStatus};
use crate::pg::buffer::throttle::ScanDeadline;
use crate::pg::catalog::syscache;
use crate::pg::utils::elog;
use crate::pg::xact::{MvccSnapshot, Transaction};

pub use step::{PlanRow, PlannedStep};
pub use table::{PlanOptions, TablePlan};
pub(super) use work::measure_slowdown;

/// Never waits for a lock.
pub(super) fn try_plan_table(
    snapshot: &MvccSnapshot,
    table: Oid,
    options: PlanOptions,
    deadline: &ScanDeadline,
) -> Result<Result<TablePlan, ScanStatus>> {
    let result = targets::try_scan_relation(snapshot, table, |table| table::plan_table(table, options, deadline))?;
    targets::report_skipped_relations(snapshot, [(table, ScanStatus::from_result(&result))].into_iter());
    Ok(result)
}

/// Puts the steps that require the least disk space first, so that their gains pay for the others. Omits those that
/// still do not fit in `max_disk_bytes`, and returns whether there was one.
pub(super) fn order_steps(
    transaction: &Transaction,
    mut candidates: Vec<PlannedStep>,
    max_disk_bytes: Option<u64>,
) -> (Vec<PlannedStep>, bool) {
    let mut has_omitted_step = false;
    let (mut steps, mut free_bytes) = (Vec::new(), max_disk_bytes.unwrap_or(u64::MAX));
    while !candidates.is_empty() {
        candidates.sort_by_key(|step| (step.action.cost.peak_disk_bytes, Reverse(step.action.reclaimed_bytes)));
        let mut fallback_steps = Vec::new();
        for step in candidates {
            let required_bytes = step.action.cost.peak_disk_bytes;
            if required_bytes <= free_bytes {
                free_bytes = free_bytes.saturating_add(step.action.reclaimed_bytes);
                steps.push(step);
                continue;
            }
            let (name, missing_size) = (
                syscache::get_qualified_name(transaction, step.relation),
                format_size_rounded_up(required_bytes - free_bytes),
            );
            elog::report_notice(format!(
                "omitted a step for {name}, which requires {missing_size} more than max_disk_bytes and the earlier steps provide"
            ));
            has_omitted_step = true;
            fallback_steps.extend(step.fallback_steps);
        }
        candidates = fallback_steps;
    }
    (steps, has_omitted_step)
}

pub(super) fn report_empty_plan(options: PlanOptions) {
    let size = format_size_rounded_up(options.min_gain_bytes);
    elog::report_notice(format!(
        "no permitted step reclaims at least {size}, the min_gain_bytes for each table, partition and index"
    ));
}

pub fn plan_maintenance(snapshot: &MvccSnapshot, root: Option<Oid>, options: PlanOptions) -> Result<Vec<PlanRow>> {
    let (mut candidates, mut omissions) = (Vec::new(), Vec::new());
    for table in tables::list_tables(snapshot, root)? {
        let plan = try_plan_table(snapshot, table, options, &ScanDeadline::start(None))?.unwrap_or_default();
        candidates.extend(plan.steps);
        omissions.extend(plan.omissions);
    }
    if candidates.is_empty() && omissions.is_empty() {
        report_empty_plan(options);
    }
    let ((steps, _), slowdown) =
        (order_steps(snapshot, candidates, options.max_disk_bytes), measure_slowdown(snapshot)?);
    let step_rows = (1..).zip(&steps).map(|(step_number, step)| step.build_row(step_number, slowdown));
    Ok(step_rows.chain(omissions.into_iter().map(step::Omission::into_row)).collect())
}
