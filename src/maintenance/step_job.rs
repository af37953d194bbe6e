//! Runs one maintenance step in a background worker, because a procedure cannot run VACUUM or REINDEX CONCURRENTLY.

use common::error::{Error, ErrorInfo, Result};
use common::ids::Oid;
use common::sqlstate::SqlState;
use common::text_map::TextMap;
use serde::{Deserialize, Serialize};

use super::compaction::{self, CompactionOptions, CompactionReport};
use super::limits::MaintenanceLimits;
use super::step::context::StepContext;
use super::step::progress::{ProgressSpan, StepProgress};
use super::step::{reindex, vacuum};
use crate::diagnostics::action;
use crate::jobs::job::{self, Job, JobChannel};
use crate::jobs::session;
use crate::pg::catalog::relation::Relation;
use crate::pg::catalog::syscache;
use crate::pg::ipc::worker::export_worker;
use crate::pg::server;
use crate::pg::utils::elog;
use crate::pg::xact::procedure::NonAtomicContext;

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum StepOperation {
    Compact(CompactionOptions),
    Truncate,
    DropIndex(Oid),
    ReindexConcurrently(Oid),
    Reindex(Oid),
    RepackConcurrently,
    Rewrite,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Done,
    Partial,
}

#[derive(Serialize, Deserialize)]
pub struct StepReport {
    pub compaction: CompactionReport,
    pub wal_bytes: u64,
    /// Why the step has ended early: max_duration, or another session.
    pub interruption: Option<Error>,
}

impl StepReport {
    pub fn get_outcome(&self) -> Outcome {
        if self.interruption.is_some() { Outcome::Partial } else { Outcome::Done }
    }
}

#[derive(Serialize, Deserialize)]
struct StepJob {
    table: Oid,
    operation: StepOperation,
    limits: MaintenanceLimits,
    span: ProgressSpan,
    settings: TextMap,
}

export_worker!(StepJob);

impl Job for StepJob {
    type Output = StepReport;
    const BACKEND_TYPE: &'static str = "pg_bench_lab maintenance";
    const HANDLES_STOP_REQUESTS: bool = true;

    fn run(self, channel: &JobChannel) -> Result<StepReport> {
        let progress = StepProgress::start(channel, self.table, self.limits.started_at, self.span)?;
        let mut context = StepContext::start(self.table, &self.settings, self.limits, progress)?;
        let mut compaction = CompactionReport::default();
        let result = execute(&mut context, self.operation, &mut compaction);
        server::flush_last_commit();
        let interruption = match result {
            Err(error) if ![SqlState::BUDGET_EXCEEDED, SqlState::NOT_APPLICABLE].contains(&error.state) => {
                return Err(error);
            }
            result => result.err(),
        };
        // The work is complete even if this last pause is cut short.
        _ = context.wait_for_wal_rate();
        Ok(StepReport { compaction, wal_bytes: server::get_written_wal_bytes(), interruption })
    }
}

fn execute(context: &mut StepContext, operation: StepOperation, report: &mut CompactionReport) -> Result<()> {
    let mut execute_exclusive = |build_sql: &dyn Fn(&Relation) -> String| {
        context.progress.set_phase("rebuilding");
        context.retry(|context| context.execute_exclusive(|table| Ok(build_sql(table))))
    };
    match operation {
        StepOperation::Reindex(index) => execute_exclusive(&|table| {
            format!("REINDEX INDEX {}", syscache::get_qualified_name(table.snapshot(), index))
        }),
        StepOperation::RepackConcurrently => {
            execute_exclusive(&|table| format!("REPACK (CONCURRENTLY) {}", table.get_qualified_name()))
        }
        StepOperation::Rewrite => {
            execute_exclusive(&|table| format!("VACUUM (FULL) {}", action::build_vacuum_target(table)))
        }
        StepOperation::Compact(options) => compaction::compact(context, options, report),
        StepOperation::Truncate => vacuum::check_can_truncate().and_then(|()| vacuum::vacuum_and_truncate(context)),
        StepOperation::DropIndex(index) => reindex::drop_invalid_index(context, index),
        StepOperation::ReindexConcurrently(index) => reindex::rebuild_index(context, index),
    }
}

/// Commits, waits for the step, and reports its warnings to the client.
pub fn run_step(
    procedure: &mut NonAtomicContext,
    table: Oid,
    operation: StepOperation,
    limits: MaintenanceLimits,
    span: ProgressSpan,
) -> Result<StepReport> {
    let name = syscache::get_qualified_name(procedure.transaction(), table);
    let job =
        StepJob { table, operation, limits, span, settings: session::get_inherited_settings(procedure.transaction())? };
    procedure.release_snapshot();
    let report = job::run_job(&job, server::get_database_oid())?;
    let interruption = report.interruption.iter().filter(|error| error.state != SqlState::BUDGET_EXCEEDED);
    for warning in report.compaction.warnings.iter().chain(interruption) {
        elog::report_warning(
            &Error::from(ErrorInfo { state: SqlState::WARNING, ..ErrorInfo::clone(warning) }).with_prefix(&name),
        );
    }
    Ok(report)
}
