//! Moves the rows of a heap's last pages into the free space of its first pages.

use std::ops::Range;

use common::error::Result;
use common::ids::BlockNumber;
use rebuild::first_fit::get_required_free_space;

use super::batches::{Batch, BatchRunner, MAX_SWEEPS, SWEEP_DELAY};
use super::destinations::{Destinations, SearchResult};
use crate::maintenance::live_size::get_fillfactor;
use crate::pg::heap::pinned_page::{LiveRow, PinnedPage};

const MAX_BATCH_PAGES: usize = 32;
/// Bounds the memory for pages with skipped rows. The next pass finds the others.
const MAX_SKIPPED_PAGES: usize = 16_384;

#[derive(Default)]
struct BatchResult {
    /// The number of leading source pages that were processed.
    finished_page_count: usize,
    /// Those of them that still have rows.
    skipped_blocks: Vec<u32>,
    /// A row of the next page fits on no lower page.
    is_out_of_space: bool,
}

struct HeapPass {
    destinations: Destinations,
    batch_page_count: usize,
    skipped_blocks: Vec<u32>,
}

/// Empties `blocks` from the last one down. Returns the block from which it has emptied or skipped every page.
pub fn move_rows(runner: &mut BatchRunner, blocks: Range<u32>) -> Result<u32> {
    let mut pass =
        HeapPass { destinations: Destinations::new(blocks.end), batch_page_count: 1, skipped_blocks: Vec::new() };
    let mut end_block = blocks.end;
    while end_block > blocks.start {
        runner.report_progress("moving rows", &blocks, end_block);
        let result = pass.run_batch(runner, (blocks.start..end_block).rev())?;
        end_block -= result.finished_page_count as u32;
        if result.is_out_of_space {
            break;
        }
    }
    for sweep in 1..MAX_SWEEPS {
        let mut remaining_blocks = &std::mem::take(&mut pass.skipped_blocks)[..];
        if !remaining_blocks.is_empty() {
            runner.context.sleep(SWEEP_DELAY * sweep)?;
            runner.forget_conflicts();
        }
        while !remaining_blocks.is_empty() {
            let result = pass.run_batch(runner, remaining_blocks.iter().copied())?;
            remaining_blocks = &remaining_blocks[result.finished_page_count + usize::from(result.is_out_of_space)..];
        }
    }
    Ok(end_block)
}

impl HeapPass {
    /// `source_blocks` descend.
    fn run_batch(&mut self, runner: &mut BatchRunner, source_blocks: impl Iterator<Item = u32>) -> Result<BatchResult> {
        let mut blocks: Vec<u32> = source_blocks.take(self.batch_page_count).collect();
        // A source page cannot receive rows, so batches shrink as the sources approach the destinations.
        let distance = blocks.first().map_or(0, |block| block.saturating_sub(self.destinations.get_end_block()));
        blocks.truncate((distance as usize / 4).max(1));
        let result = runner.run(|batch| empty_pages(batch, &mut self.destinations, &blocks))?;
        self.batch_page_count = (result.finished_page_count + usize::from(result.finished_page_count == blocks.len()))
            .clamp(1, MAX_BATCH_PAGES);
        self.skipped_blocks.extend(&result.skipped_blocks);
        self.skipped_blocks.truncate(MAX_SKIPPED_PAGES);
        Ok(result)
    }
}

fn empty_pages(batch: &mut Batch, destinations: &mut Destinations, blocks: &[u32]) -> Result<BatchResult> {
    let (table, page_count) = (batch.table, batch.table.block_count());
    // Another session's VACUUM may have truncated the table while its lock was released.
    let truncated_count = blocks.iter().take_while(|&&block| block >= page_count).count();
    let mut result = BatchResult { finished_page_count: truncated_count, ..BatchResult::default() };
    let pages: Vec<_> = blocks[truncated_count..].iter().map(|&block| PinnedPage::new(table, block)).collect();
    let page_rows = pages.iter().map(PinnedPage::list_rows).collect::<Result<Vec<_>>>()?;
    let (fillfactor, end_block) = (get_fillfactor(table), pages.last().map_or(0, PinnedPage::block));
    let mut find_destination = |batch: &Batch, row: &LiveRow| {
        destinations.find_page(table, get_required_free_space(row.length, fillfactor), 0..end_block, batch.limit)
    };
    // The first search may read many pages, so it precedes any row lock.
    if let Some(row) = page_rows.iter().find_map(|rows| rows.live_rows.first()) {
        match find_destination(batch, row)? {
            SearchResult::Found(_) => batch.mover().fill_pages(page_rows.iter().map(|rows| &rows.live_rows[..]))?,
            SearchResult::LimitReached => return Ok(result),
            SearchResult::NoSpace => {}
        }
    }
    for (page, rows) in pages.iter().zip(&page_rows) {
        let mut has_remaining_rows = rows.has_uncommitted_changes;
        for row in &rows.live_rows {
            let destination = match find_destination(batch, row)? {
                SearchResult::Found(block) if !batch.is_full() => block,
                // With a single source page, no other one is a possible destination.
                SearchResult::NoSpace => return Ok(BatchResult { is_out_of_space: pages.len() == 1, ..result }),
                _ if has_remaining_rows => break,
                _ => return Ok(result),
            };
            let mut new_block = None;
            batch.try_move(row.tid, |mover| {
                new_block = mover.move_row(*row, destination)?;
                Ok(new_block.is_some_and(|block| block != row.tid.block))
            })?;
            has_remaining_rows |= new_block.is_none_or(|block| block == row.tid.block);
            // The server has rejected the destination. Unless another session has just filled it, it always will.
            if new_block >= Some(BlockNumber(page_count))
                && PinnedPage::new(table, destination).get_free_space()?
                    >= get_required_free_space(row.length, fillfactor)
            {
                return Ok(BatchResult { is_out_of_space: true, ..result });
            }
        }
        // This keeps the application's inserts away until the round ends.
        table.record_free_space(page.block(), 0);
        result.finished_page_count += 1;
        result.skipped_blocks.extend(has_remaining_rows.then_some(page.block()));
    }
    Ok(result)
}
