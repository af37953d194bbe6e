//! What the clients of one worker share.

use std::cell::Cell;

use common::error::Result;

use super::schedule::ArrivalSchedule;
use crate::workload::config::options::RunOptions;
use crate::workload::config::script_set::ScriptSet;
use crate::workload::run::segment::{MAX_TIMED_STATEMENTS, RunSharedState, StatementSample, WorkerStats};

/// The state shared by the clients of one worker.
pub struct WorkerContext<'a> {
    pub options: &'a RunOptions,
    pub script_set: &'a ScriptSet,
    pub shared_state: &'a RunSharedState,
    pub stats: &'a WorkerStats,
    /// Empty unless `rate` is set.
    pub schedules: Vec<ArrivalSchedule<'a>>,
    /// Indexed by statement.
    pub needs_sample: Vec<Cell<bool>>,
}

impl WorkerContext<'_> {
    #[inline]
    pub fn needs_sample(&self, statement_index: usize) -> bool {
        self.needs_sample[statement_index].get()
    }

    /// A sample that does not fit in the log is dropped, and its statement is then matched by normalized text.
    #[cold]
    pub fn add_sample(&self, statement_index: usize, sample: StatementSample) -> Result<()> {
        self.needs_sample[statement_index].set(false);
        if statement_index < MAX_TIMED_STATEMENTS {
            self.stats.statement_samples.append(&(statement_index, sample))?;
        }
        Ok(())
    }
}
