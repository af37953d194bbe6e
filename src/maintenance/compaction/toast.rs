//! Moves the values at the end of a TOAST relation, by updating their rows with new copies of the values.
//! A chunk cannot be updated itself, because a reader of a value would see both of its versions.

use std::cell::Cell;
use std::cmp::Reverse;
use std::collections::HashMap;
use std::ops::Range;

use common::error::Result;
use common::ids::{BlockNumber, Oid};
use page::columns::{AttrLength, Varlena, VarlenaKind};
use page::{Tid, heap, read_u32};
use rebuild::toast::chunks::iter_chunk_lengths;

use super::batches::{Batch, BatchRunner, MAX_SWEEPS, SWEEP_DELAY};
use super::destinations::{Destinations, SearchResult};
use crate::maintenance::live_size::is_live;
use crate::pg::buffer::reader::PageReader;
use crate::pg::catalog::relation::Relation;
use crate::pg::heap::pinned_page::PinnedPage;
use crate::pg::utils::guc;
use crate::pg::xact::lock_waiters;

/// A value's entries in the hash table and the list, with their spare capacity, are at most half of this.
const MEMORY_BYTES_PER_VALUE: usize = 192;

struct ToastValue {
    id: Oid,
    stored_bytes: u32,
    row: Tid,
    /// The last block with a chunk of any listed value of the row.
    last_block: u32,
}

#[derive(Default)]
struct BatchResult {
    finished_value_count: usize,
    has_skipped_row: bool,
    is_out_of_space: bool,
}

/// Empties `blocks` of the TOAST relation from the last one down. Returns the block from which it has emptied or skipped
/// every page.
pub fn move_values(runner: &mut BatchRunner, toast: Oid, blocks: Range<u32>) -> Result<u32> {
    // The server takes a chunk's page from the free space map, so `blocks` are recorded as full meanwhile.
    runner.context.with_table(|table| {
        let toast = Relation::open(table.snapshot(), toast)?;
        for block in blocks.clone() {
            lock_waiters::check_lock_waiters(table.snapshot())?;
            toast.record_free_space(block, 0);
        }
        toast.propagate_free_space(blocks.clone());
        Ok(())
    })?;
    run_sweeps(runner, toast, &blocks)
}

fn run_sweeps(runner: &mut BatchRunner, toast: Oid, blocks: &Range<u32>) -> Result<u32> {
    let (mut destinations, mut first_block) = (Destinations::new(blocks.end), blocks.start);
    for sweep in 0..MAX_SWEEPS {
        runner.context.sleep(SWEEP_DELAY * sweep)?;
        runner.forget_conflicts();
        let (mut end_block, mut has_skipped_row) = (blocks.end, false);
        while end_block > first_block {
            runner.report_progress("finding the rows of TOAST values", blocks, end_block);
            let values;
            (values, end_block) =
                runner.context.with_table(|table| list_values(table, toast, first_block..end_block))?;
            let mut remaining_values = &values[..];
            while let Some(next_value) = remaining_values.first() {
                runner.report_progress("moving TOAST values", blocks, next_value.last_block);
                let result = runner.run(|batch| move_batch(batch, &mut destinations, toast, remaining_values))?;
                has_skipped_row |= result.has_skipped_row;
                remaining_values = &remaining_values[result.finished_value_count..];
                if result.is_out_of_space {
                    first_block = remaining_values.first().map_or(first_block, |value| value.last_block + 1);
                    break;
                }
            }
        }
        if !has_skipped_row {
            break;
        }
    }
    Ok(first_block)
}

/// Lists the values in the last of `blocks`, as many as fit in memory, in the order in which to move them. Also returns
/// the first block that it has read.
fn list_values(table: &Relation, toast: Oid, blocks: Range<u32>) -> Result<(Vec<ToastValue>, u32)> {
    let toast = Relation::open(table.snapshot(), toast)?;
    let (chunk_columns, horizon) = (toast.get_columns(), table.get_current_horizon());
    let (mut last_blocks, is_full) = (HashMap::<Oid, u32>::new(), Cell::new(false));
    let (max_value_count, mut first_block) = (guc::get_maintenance_memory() / MEMORY_BYTES_PER_VALUE, blocks.start);
    let descending_blocks = (blocks.start..blocks.end.min(toast.block_count())).rev().take_while(|_| !is_full.get());
    PageReader::new(&toast).scan_classified_pages(descending_blocks.map(BlockNumber), horizon, |page| {
        let block = page.block.0;
        page.for_each_tuple(|chunk, status| {
            if is_live(status) {
                let [chunk_id] = chunk.get_leading_values(&chunk_columns)?;
                last_blocks.entry(Oid(read_u32(chunk_id, 0))).or_insert(block);
            }
            Ok(())
        })?;
        is_full.set(last_blocks.len() >= max_value_count);
        first_block = if is_full.get() { block } else { blocks.start };
        Ok(())
    })?;
    let (columns, mut values) = (table.get_columns(), Vec::with_capacity(last_blocks.len()));
    let heap_blocks = table.iter_blocks().take_while(|_| !last_blocks.is_empty());
    PageReader::new(table).scan_classified_pages(heap_blocks, horizon, |page| {
        heap::for_each_tuple(page.page()?, |offset, tuple| {
            if !tuple.has_external() || !is_live(page.get_status(offset)) {
                return Ok(());
            }
            let (row, first_index) = (Tid { block: page.block, offset }, values.len());
            for (value, column) in tuple.iter_values(&columns).zip(&columns) {
                if let Some(value) = value?.filter(|_| column.layout.length == AttrLength::Variable)
                    && let Varlena { kind: VarlenaKind::External { value_id, .. }, stored_bytes, .. } =
                        Varlena::new(value)?
                    && let Some(&last_block) = last_blocks.get(&value_id)
                {
                    values.push(ToastValue { id: value_id, stored_bytes: stored_bytes as u32, row, last_block });
                }
            }
            let last_block = values[first_index..].iter().map(|value| value.last_block).max().unwrap_or(0);
            values[first_index..].iter_mut().for_each(|value| value.last_block = last_block);
            Ok(())
        })
    })?;
    values.sort_unstable_by_key(|value| (Reverse(value.last_block), value.row));
    Ok((values, first_block))
}

fn move_batch(
    batch: &mut Batch,
    destinations: &mut Destinations,
    toast: Oid,
    values: &[ToastValue],
) -> Result<BatchResult> {
    let toast = Relation::open(batch.table.snapshot(), toast)?;
    let (heap_page_count, toast_page_count) = (batch.table.block_count(), toast.block_count());
    let mut result = BatchResult::default();
    for row_values in values.chunk_by(|left, right| left.row == right.row) {
        let ToastValue { row: tid, last_block, .. } = row_values[0];
        let chunk_lengths = || row_values.iter().flat_map(|value| iter_chunk_lengths(value.stored_bytes as usize));
        let (chunk_count, max_length) = (chunk_lengths().count(), chunk_lengths().max().unwrap_or(1));
        match destinations.find_chunk_pages(
            &toast,
            chunk_count,
            max_length,
            last_block.min(toast_page_count),
            batch.limit,
        )? {
            SearchResult::Found(block) if !batch.is_full() => toast.set_target_block(block),
            failure => return Ok(BatchResult { is_out_of_space: failure == SearchResult::NoSpace, ..result }),
        }
        let (table, value_ids) = (batch.table, row_values.iter().map(|value| value.id).collect::<Vec<_>>());
        let is_moved = batch.try_move(tid, |mover| {
            if tid.block.0 >= heap_page_count {
                return Ok(false);
            }
            let page = PinnedPage::new(table, tid.block.0);
            let row = page.list_rows()?.live_rows.into_iter().find(|row| row.tid == tid);
            row.map_or(Ok(false), |row| mover.move_external_values(row, &value_ids))
        })?;
        result.has_skipped_row |= !is_moved;
        result.finished_value_count += row_values.len();
    }
    Ok(result)
}
