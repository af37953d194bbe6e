//! Compaction in place, in a worker: empties the last pages of the TOAST relation and of the heap, truncates them, and
//! rebuilds the indexes. It keeps no state, so after any interruption the next call starts from the table as it is.

mod batches;
mod destinations;
mod heap;
mod saved_free_space;
mod toast;

use std::time::Duration;

use common::error::{Error, Result};
use common::ids::Oid;
use common::sqlstate::SqlState;
use common::units::format_size_rounded_down;
use page::pages_to_bytes;
use serde::{Deserialize, Serialize};

use super::live_size::{LiveSize, measure_live_size};
use super::step::context::{RETRY_TIMEOUT, StepContext, blocked_error};
use super::step::{reindex, vacuum};
use super::table_bloat::estimate_table;
use crate::diagnostics::bloat::{BloatRow, RelationPart};
use crate::diagnostics::scan::targets::ScanStatus;
use crate::pg::buffer::throttle::ScanDeadline;
use crate::pg::catalog::relation::Relation;
use batches::BatchRunner;
use saved_free_space::SavedFreeSpace;

/// Each round moves the rows that concurrent writes have left at the end.
const MAX_ROUNDS: usize = 6;
const FIRST_HORIZON_TIMEOUT: Duration = Duration::from_secs(3);
const MIN_REINDEX_PERCENT: i64 = 3;
/// The step's progress when the rows start to move, when they have moved, and when the indexes start to be rebuilt.
const PROGRESS_MARKS: [f64; 3] = [0.05, 0.7, 0.8];

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct CompactionOptions {
    pub reindex: bool,
    pub allow_logical_decoding: bool,
}

#[derive(Default, Serialize, Deserialize)]
pub struct CompactionReport {
    pub moved_row_count: u64,
    pub warnings: Vec<Error>,
}

#[derive(Clone, Copy)]
enum TablePart {
    Toast(Oid),
    Heap,
}

impl TablePart {
    fn with_relation<T>(self, table: &Relation, read: impl FnOnce(&Relation) -> T) -> Result<T> {
        Ok(match self {
            Self::Toast(toast) => read(&Relation::open(table.snapshot(), toast)?),
            Self::Heap => read(table),
        })
    }

    /// The blocks beyond the boundary, or none if they are at most 1% of the relation.
    fn find_excess_blocks(self, table: &Relation, size: LiveSize) -> Result<std::ops::Range<u32>> {
        let boundary = if let Self::Heap = self { size.heap_boundary } else { size.toast_boundary };
        let page_count = self.with_relation(table, |relation| relation.block_count())?;
        Ok(boundary..if page_count > boundary.saturating_add(boundary / 100) { page_count } else { boundary })
    }

    fn get_name(self) -> &'static str {
        if let Self::Heap = self { "heap" } else { "TOAST relation" }
    }
}

pub fn compact(context: &mut StepContext, options: CompactionOptions, report: &mut CompactionReport) -> Result<()> {
    vacuum::check_can_truncate()?;
    vacuum::wait_for_horizon(context, FIRST_HORIZON_TIMEOUT)?;
    reindex::drop_leftover_indexes(context)?;
    vacuum::vacuum_and_truncate(context)?;
    context.progress.set_phase("measuring");
    let mut size = context.with_table(measure_live_size)?;
    // TOAST comes first, because moving a value also updates its row.
    let parts = context.with_table(|table| {
        let parts = table.toast_relation_oid().map(TablePart::Toast).into_iter().chain([TablePart::Heap]);
        parts.map(|part| Ok((part, part.find_excess_blocks(table, size)?.len()))).collect::<Result<Vec<_>>>()
    })?;
    let excess_page_count = parts.iter().map(|(_, page_count)| page_count).sum::<usize>().max(1);
    let mut runner = BatchRunner::new(context, &mut report.moved_row_count, options.allow_logical_decoding);
    let ([start, end, reindex_start], mut result) = (PROGRESS_MARKS, Ok(()));
    runner.progress_range = start..start;
    for (part, page_count) in parts {
        let part_start = runner.progress_range.end;
        runner.progress_range = part_start..part_start + (end - start) * page_count as f64 / excess_page_count as f64;
        match shrink_part(&mut runner, part, &mut size)? {
            ShrinkResult::Done => {}
            ShrinkResult::Fragmented(warning) => report.warnings.push(warning),
            ShrinkResult::Unfinished(error) => result = Err(error),
        }
    }
    if options.reindex {
        context.progress.advance("measuring the indexes", reindex_start);
        let limits = context.limits;
        let indexes = context.with_table(|table| {
            list_bloated_indexes(table, report.moved_row_count > 0, &limits.start_scan_deadline())
        })?;
        for (position, &index) in indexes.iter().enumerate() {
            context.progress.advance(
                "rebuilding an index",
                reindex_start + (1.0 - reindex_start) * position as f64 / indexes.len() as f64,
            );
            reindex::rebuild_index(context, index)?;
        }
    }
    result
}

enum ShrinkResult {
    Done,
    /// Another call would not help.
    Fragmented(Error),
    Unfinished(Error),
}

fn shrink_part(runner: &mut BatchRunner, part: TablePart, size: &mut LiveSize) -> Result<ShrinkResult> {
    let mut blocks = runner.context.with_table(|table| part.find_excess_blocks(table, *size))?;
    let describe_excess = |blocks: &std::ops::Range<u32>| {
        format!(
            "the {} is still {} larger than its rows",
            part.get_name(),
            format_size_rounded_down(pages_to_bytes(blocks.len() as u64))
        )
    };
    for _ in 0..MAX_ROUNDS {
        if blocks.is_empty() {
            break;
        }
        let read_free_space = |relation: &Relation| SavedFreeSpace::read(relation, blocks.clone());
        let free_space = runner.context.with_table(|table| part.with_relation(table, read_free_space)?)?;
        let result = run_round(runner, part, blocks.clone());
        free_space.restore();
        let is_out_of_space = result? == blocks.end;
        // Other sessions have changed the rows meanwhile, and rows of varying length pack differently in their new order.
        *size = runner.context.with_table(measure_live_size)?;
        blocks = runner.context.with_table(|table| part.find_excess_blocks(table, *size))?;
        if is_out_of_space && !blocks.is_empty() {
            let warning = Error::new(SqlState::WARNING, describe_excess(&blocks))
                .detail("The row or value at its end does not fit in the free space before it.")
                .hint("Only a rewrite reclaims that space: see plan_maintenance().");
            return Ok(ShrinkResult::Fragmented(warning));
        }
    }
    Ok(match blocks.is_empty() {
        true => ShrinkResult::Done,
        false => ShrinkResult::Unfinished(
            blocked_error(format!("{} after {MAX_ROUNDS} rounds", describe_excess(&blocks)))
                .detail("Other sessions keep writing to its last pages, or locking their rows.")
                .hint("Call again when the table is less busy."),
        ),
    })
}

/// Returns the block from which it has emptied or skipped every page.
fn run_round(runner: &mut BatchRunner, part: TablePart, blocks: std::ops::Range<u32>) -> Result<u32> {
    let previous_row_count = *runner.moved_row_count;
    let end_block = match part {
        TablePart::Toast(toast) => toast::move_values(runner, toast, blocks.clone())?,
        TablePart::Heap => heap::move_rows(runner, blocks.clone())?,
    };
    if end_block < blocks.end || *runner.moved_row_count > previous_row_count {
        // A backend keeps inserting into its last page, whatever the free space map says.
        runner.context.with_table(|table| part.with_relation(table, |relation| relation.reset_target_blocks()))?;
        vacuum::wait_for_horizon(runner.context, RETRY_TIMEOUT)?;
        vacuum::vacuum_and_truncate(runner.context)?;
    }
    Ok(end_block)
}

/// Whether compaction rebuilds the index of `row`. That of an exclusion constraint cannot be rebuilt concurrently.
pub fn can_rebuild_index(table: &Relation, row: &BloatRow) -> bool {
    matches!(row.part, RelationPart::Index | RelationPart::ToastIndex)
        && row.status == ScanStatus::Ok
        && Relation::open_without_waiting(table.snapshot(), row.relation).is_ok_and(|index| !index.is_exclusion_index())
}

/// Smallest first, so that each rebuild frees disk space for a larger one.
fn list_bloated_indexes(table: &Relation, has_moved_rows: bool, deadline: &ScanDeadline) -> Result<Vec<Oid>> {
    let mut rows = estimate_table(table, None, deadline)?;
    rows.retain(|row| {
        let is_bloated = row
            .get_reindex_savings()
            .zip(row.size_bytes)
            .map(|(savings, size)| savings * 100 > size as i64 * MIN_REINDEX_PERCENT);
        can_rebuild_index(table, row) && is_bloated.unwrap_or(has_moved_rows)
    });
    rows.sort_by_key(BloatRow::get_reindexed_bytes);
    Ok(rows.iter().map(|row| row.relation).collect())
}
