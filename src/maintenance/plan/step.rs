//! A step of a plan, and its row in the result of `plan_maintenance`.

use common::ids::Oid;
use serde::Serialize;

use super::work::{STEP_OVERHEAD, Work};
use crate::diagnostics::action::{ActionKind, MaintenanceAction};
use crate::maintenance::compaction::CompactionOptions;
use crate::maintenance::step_job::StepOperation;

pub struct PlannedStep {
    pub table: Oid,
    /// The table, or one of its indexes.
    pub relation: Oid,
    pub action: MaintenanceAction,
    /// On the reference machine.
    pub micros: f64,
    /// The steps that replace this one if it does not fit in max_disk_bytes.
    pub fallback_steps: Vec<PlannedStep>,
}

/// Space that no permitted step reclaims.
pub struct Omission {
    pub relation: Oid,
    pub caveat: String,
}

#[derive(Default, Serialize)]
pub struct PlanRow {
    step: Option<usize>,
    relation: Oid,
    action: &'static str,
    statement: Option<String>,
    gain_bytes: Option<u64>,
    lock_mode: Option<String>,
    peak_disk_bytes: Option<u64>,
    wal_bytes: Option<u64>,
    /// In microseconds.
    duration: Option<i64>,
    caveat: Option<String>,
}

impl PlannedStep {
    pub fn new(table: Oid, relation: Oid, action: MaintenanceAction, work: Work) -> Self {
        Self { table, relation, action, micros: (work + STEP_OVERHEAD).micros, fallback_steps: Vec::new() }
    }

    pub fn get_operation(&self) -> StepOperation {
        match self.action.kind {
            ActionKind::Truncate => StepOperation::Truncate,
            ActionKind::Compact => {
                StepOperation::Compact(CompactionOptions { reindex: true, allow_logical_decoding: false })
            }
            ActionKind::VacuumFull | ActionKind::Repack => StepOperation::Rewrite,
            ActionKind::RepackConcurrently => StepOperation::RepackConcurrently,
            ActionKind::ReindexConcurrently => StepOperation::ReindexConcurrently(self.relation),
            ActionKind::Reindex => StepOperation::Reindex(self.relation),
            ActionKind::DropIndex => StepOperation::DropIndex(self.relation),
        }
    }

    pub fn build_row(&self, step_number: usize, slowdown: f64) -> PlanRow {
        let action = &self.action;
        PlanRow {
            step: Some(step_number),
            relation: self.relation,
            action: match action.kind {
                ActionKind::Truncate => "truncate",
                ActionKind::Compact => "compact",
                ActionKind::VacuumFull | ActionKind::Repack => "rewrite",
                ActionKind::RepackConcurrently => "repack_concurrently",
                ActionKind::ReindexConcurrently => "reindex_concurrently",
                ActionKind::Reindex => "reindex",
                ActionKind::DropIndex => "drop_index",
            },
            statement: Some(action.sql.clone()),
            gain_bytes: Some(action.reclaimed_bytes),
            lock_mode: Some(action.get_lock_mode().to_string()),
            peak_disk_bytes: Some(action.cost.peak_disk_bytes),
            wal_bytes: Some(action.cost.wal_bytes),
            duration: Some((self.micros * slowdown / 1000.0).ceil() as i64 * 1000),
            caveat: action.describe_caveats(),
        }
    }
}

impl Omission {
    pub fn into_row(self) -> PlanRow {
        PlanRow { relation: self.relation, action: "none", caveat: Some(self.caveat), ..PlanRow::default() }
    }
}
