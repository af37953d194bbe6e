//! `run_maintenance`: plans, then checks each step again, runs it and logs it. The next call replans, so it continues
//! wherever this one has ended.

use std::time::Instant;

use common::error::Result;
use common::ids::Oid;
use serde::Serialize;
use serde_json::json;

use super::limits::MaintenanceLimits;
use super::plan::{self, PlanOptions, PlannedStep, TablePlan};
use super::step::progress::ProgressSpan;
use super::step_job::{self, Outcome};
use super::tables;
use crate::diagnostics::scan::targets::ScanStatus;
use crate::pg::catalog::syscache;
use crate::pg::utils::elog;
use crate::pg::xact::procedure::NonAtomicContext;
use crate::pg::xact::transaction;
use crate::store::maintenance_log::{LogEntry, StepResult};
use crate::store::storage;

#[derive(Serialize)]
pub struct MaintenanceSummary {
    step_count: usize,
    /// Negative if an unfinished step or the application has made the tables grow.
    freed_bytes: i64,
    outcome: Outcome,
}

struct MaintenanceRun<'a> {
    procedure: &'a mut NonAtomicContext,
    options: PlanOptions,
    limits: MaintenanceLimits,
    slowdown: f64,
    summary: MaintenanceSummary,
}

pub fn run_maintenance(
    procedure: &mut NonAtomicContext,
    root: Option<Oid>,
    options: PlanOptions,
    limits: MaintenanceLimits,
) -> Result<MaintenanceSummary> {
    let tables = tables::list_tables(procedure.transaction(), root)?;
    tables::check_can_change_tables(procedure.transaction())?;
    storage::check_writable(procedure.transaction())?;
    let slowdown = plan::measure_slowdown(procedure.transaction())?;
    let summary = MaintenanceSummary { step_count: 0, freed_bytes: 0, outcome: Outcome::Done };
    let mut run = MaintenanceRun { procedure, options, limits, slowdown, summary };
    let mut candidates = Vec::new();
    for table in tables {
        if run.stop_if_expired() {
            return Ok(run.summary);
        }
        let plan = run.plan_table(table)?;
        for omission in plan.omissions {
            let name = syscache::get_qualified_name(run.procedure.transaction(), omission.relation);
            elog::report_notice(format!("{name}: {}", omission.caveat));
        }
        candidates.extend(plan.steps);
    }
    if candidates.is_empty() {
        plan::report_empty_plan(options);
    }
    let (steps, has_omitted_step) = plan::order_steps(run.procedure.transaction(), candidates, options.max_disk_bytes);
    if has_omitted_step {
        run.summary.outcome = Outcome::Partial;
    }
    let (total_micros, mut start_fraction) = (steps.iter().map(|step| step.micros).sum::<f64>(), 0.0);
    for (step_number, step) in (1..).zip(&steps) {
        if run.stop_if_expired() {
            break;
        }
        let end_fraction = start_fraction + step.micros / total_micros;
        let span =
            ProgressSpan { label: format!("step {step_number} of {}: ", steps.len()), start_fraction, end_fraction };
        run.run_step(step_number, step, span)?;
        start_fraction = end_fraction;
    }
    Ok(run.summary)
}

impl MaintenanceRun<'_> {
    fn stop_if_expired(&mut self) -> bool {
        let is_expired = self.limits.is_expired();
        if is_expired {
            self.summary.outcome = Outcome::Partial;
        }
        is_expired
    }

    /// Each table has its own transaction, so that planning does not hold back the xmin horizon.
    fn plan_table(&mut self, table: Oid) -> Result<TablePlan> {
        self.procedure.commit();
        let deadline = self.limits.start_scan_deadline();
        let result = transaction::with_snapshot(self.procedure.transaction(), |snapshot| {
            plan::try_plan_table(snapshot, table, self.options, &deadline)
        })?;
        if ScanStatus::from_result(&result).is_skipped() || result.as_ref().is_ok_and(|plan| plan.is_postponed) {
            self.summary.outcome = Outcome::Partial;
        }
        Ok(result.unwrap_or_default())
    }

    /// The same step as the table is now, or why it must not run.
    fn check_again(&mut self, step: &PlannedStep) -> Result<Result<PlannedStep, &'static str>> {
        let mut candidates = self.plan_table(step.table)?.steps;
        let fallback_steps: Vec<_> =
            candidates.iter_mut().flat_map(|step| std::mem::take(&mut step.fallback_steps)).collect();
        let is_same = |other: &PlannedStep| (other.relation, other.action.kind) == (step.relation, step.action.kind);
        let free_bytes =
            self.options.max_disk_bytes.map_or(u64::MAX, |bytes| bytes.saturating_add_signed(self.summary.freed_bytes));
        Ok(match candidates.into_iter().chain(fallback_steps).find(is_same) {
            None => Err("the table has changed or is locked, and its plan no longer has this step"),
            Some(step) if step.action.cost.peak_disk_bytes > free_bytes => {
                self.summary.outcome = Outcome::Partial;
                Err("the step no longer fits in max_disk_bytes")
            }
            Some(step) => Ok(step),
        })
    }

    fn run_step(&mut self, step_number: usize, planned_step: &PlannedStep, span: ProgressSpan) -> Result<()> {
        let table = planned_step.table;
        let lock = tables::lock_for_maintenance(self.procedure.transaction(), table);
        let checked_step = match &lock {
            Ok(_) => self.check_again(planned_step)?.map_err(str::to_owned),
            Err(error) => {
                elog::report_warning(error);
                self.summary.outcome = Outcome::Partial;
                Err(error.message.clone())
            }
        };
        let step = checked_step.as_ref().unwrap_or(planned_step);
        let plan_row = json!(step.build_row(step_number, self.slowdown));
        let entry =
            LogEntry::insert(self.procedure.transaction(), self.limits.started_at, table, step.relation, plan_row)?;
        if let Err(reason) = &checked_step {
            return entry.finish(
                self.procedure.transaction(),
                StepResult { outcome: json!("skipped"), note: Some(reason.clone()), ..StepResult::default() },
            );
        }
        let (size_before_bytes, start_time) =
            (tables::get_total_size(self.procedure.transaction(), table)?, Instant::now());
        let result = step_job::run_step(self.procedure, table, step.get_operation(), self.limits, span);
        let duration_micros = Some(start_time.elapsed().as_micros() as i64);
        let freed_bytes =
            size_before_bytes as i64 - tables::get_total_size(self.procedure.transaction(), table)? as i64;
        let step_result = StepResult {
            outcome: result.as_ref().map_or(json!("failed"), |report| json!(report.get_outcome())),
            note: result
                .as_ref()
                .map_or_else(Some, |report| report.interruption.as_ref())
                .map(|error| error.message.clone()),
            freed_bytes: Some(freed_bytes),
            wal_bytes: result.as_ref().ok().map(|report| report.wal_bytes),
            duration_micros,
        };
        entry.finish(self.procedure.transaction(), step_result)?;
        self.procedure.commit();
        if result?.get_outcome() == Outcome::Partial {
            self.summary.outcome = Outcome::Partial;
        }
        self.summary.step_count += 1;
        self.summary.freed_bytes += freed_bytes;
        Ok(())
    }
}
