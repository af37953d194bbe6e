//! Runs the transactions that move rows, and counts the rows that they have committed.

use std::collections::HashSet;
use std::ops::Range;
use std::time::{Duration, Instant};

use common::error::Result;
use common::sqlstate::SqlState;
use page::Tid;

use crate::maintenance::step::context::{BatchLimit, StepContext, blocked_error};
use crate::maintenance::tables;
use crate::pg::catalog::relation::Relation;
use crate::pg::heap::row_mover::{self, RowMover};

/// A publication or a slot may be created during the compaction.
const DECODING_CHECK_INTERVAL: Duration = Duration::from_millis(500);
/// Each conflict rolls back a batch.
const MAX_CONFLICTING_ROWS: usize = 100;
/// A pass returns this often to the rows that it has skipped.
pub const MAX_SWEEPS: u32 = 10;
pub const SWEEP_DELAY: Duration = Duration::from_millis(20);

/// One transaction.
pub struct Batch<'a> {
    pub table: &'a Relation<'a>,
    mover: &'a RowMover<'a>,
    pub limit: &'a BatchLimit,
    conflicting_rows: &'a mut HashSet<Tid>,
    attempt_count: u64,
    moved_row_count: u64,
}

impl<'a> Batch<'a> {
    pub fn mover(&self) -> &'a RowMover<'a> {
        self.mover
    }

    /// False before the first row, so that every batch makes progress.
    pub fn is_full(&self) -> bool {
        self.attempt_count > 0 && self.limit.is_reached()
    }

    /// `update` returns whether it has moved the row at `tid`. It is not called if that row has had a key conflict.
    pub fn try_move(&mut self, tid: Tid, update: impl FnOnce(&RowMover) -> Result<bool>) -> Result<bool> {
        self.attempt_count += 1;
        if self.conflicting_rows.contains(&tid) {
            return Ok(false);
        }
        let is_moved = update(self.mover).inspect_err(|error| {
            if error.state == SqlState::UNIQUE_VIOLATION {
                self.conflicting_rows.insert(tid);
            }
        })?;
        self.moved_row_count += u64::from(is_moved);
        Ok(is_moved)
    }
}

pub struct BatchRunner<'a, 'b> {
    pub context: &'a mut StepContext<'b>,
    pub moved_row_count: &'a mut u64,
    /// The part of the step's progress that the current pass takes.
    pub progress_range: Range<f64>,
    /// `None` if logical decoding is allowed.
    next_decoding_check: Option<Instant>,
    conflicting_rows: HashSet<Tid>,
}

impl<'a, 'b> BatchRunner<'a, 'b> {
    pub fn new(context: &'a mut StepContext<'b>, moved_row_count: &'a mut u64, allows_logical_decoding: bool) -> Self {
        let next_decoding_check = (!allows_logical_decoding).then(Instant::now);
        Self {
            context,
            moved_row_count,
            progress_range: 0.0..0.0,
            next_decoding_check,
            conflicting_rows: HashSet::new(),
        }
    }

    /// `next_block` descends from the end of `blocks` to their start.
    pub fn report_progress(&mut self, phase: &str, blocks: &Range<u32>, next_block: u32) {
        let fraction = f64::from(blocks.end.saturating_sub(next_block)) / blocks.len().max(1) as f64;
        let Range { start, end } = self.progress_range;
        self.context.progress.advance(phase, start + (end - start) * fraction);
    }

    /// The conflicting transactions may have ended since.
    pub fn forget_conflicts(&mut self) {
        self.conflicting_rows.clear();
    }

    /// `operation` may be rolled back and repeated, so only its result may say what it has done.
    pub fn run<T: Send>(&mut self, mut operation: impl FnMut(&mut Batch) -> Result<T>) -> Result<T> {
        if self.next_decoding_check.is_some_and(|time| Instant::now() >= time) {
            self.context.with_table(|table| tables::check_not_decoded(table.snapshot(), table.oid()))?;
            self.next_decoding_check = Some(Instant::now() + DECODING_CHECK_INTERVAL);
        }
        while self.conflicting_rows.len() < MAX_CONFLICTING_ROWS {
            let (conflict_count, conflicting_rows) = (self.conflicting_rows.len(), &mut self.conflicting_rows);
            let result = self.context.run_batch(|table, limit| {
                row_mover::with_row_mover(table, |mover| {
                    let mut batch =
                        Batch { table, mover, limit, conflicting_rows, attempt_count: 0, moved_row_count: 0 };
                    Ok((operation(&mut batch)?, batch.moved_row_count))
                })
            });
            if self.conflicting_rows.len() == conflict_count {
                let (value, moved_row_count) = result?;
                *self.moved_row_count += moved_row_count;
                return Ok(value);
            }
        }
        Err(blocked_error(format!(
            "{MAX_CONFLICTING_ROWS} rows conflict with other rows in a unique index or an exclusion constraint"
        ))
        .hint("Drop the table's invalid indexes, or wait for transactions with deferred constraints to end."))
    }
}
