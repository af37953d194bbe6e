//! Reads what the cost of VACUUM and of moving rows depends on, from a heap and from its B-trees.

use std::cell::Cell;

use common::error::Result;
use common::ids::BlockNumber;
use page::btree::BTreePage;
use page::classified::ClassifiedPage;
use page::heap::{self, USABLE_BYTES};
use page::{LINE_POINTER_SIZE, PAGE_SIZE, Page, max_align};
use rebuild::first_fit::{FirstFitTree, get_required_free_space};
use rebuild::index::btree::ITEM_SPACE;
use rebuild::page_packer::get_item_size;

use crate::maintenance::live_size::{get_fillfactor, is_live};
use crate::pg::buffer::reader::PageReader;
use crate::pg::catalog::relation::{Relation, RelationKind};
use crate::pg::server;
use crate::pg::utils::guc;

/// How full the leaves end up that duplicate entries have split.
const SPLIT_LEAF_DENSITY: f64 = 0.7;

/// The full-page image that the next change to a page writes.
#[derive(Clone, Copy)]
struct ImageRule {
    /// `None` without full_page_writes.
    redo_position: Option<u64>,
    /// Whether setting a hint bit counts as a change.
    logs_hint_bits: bool,
}

impl ImageRule {
    fn new() -> Self {
        let is_on = |name| guc::get_setting(name) == "on";
        Self {
            redo_position: is_on(c"full_page_writes").then(server::get_redo_position),
            logs_hint_bits: is_on(c"data_checksums") || is_on(c"wal_log_hints"),
        }
    }

    fn get_image_bytes(self, page: Page) -> f64 {
        if Some(page.lsn()) <= self.redo_position && !page.is_new() {
            (PAGE_SIZE - page.free_bytes()) as f64
        } else {
            0.0
        }
    }
}

/// The full-page images that the first reader of `table` writes when it sets hint bits.
pub fn sum_hint_image_bytes(table: &Relation) -> Result<u64> {
    let (rule, mut image_bytes) = (ImageRule::new(), 0.0);
    PageReader::new(table).scan_pages(table.iter_blocks().take_while(|_| rule.logs_hint_bits), |_, page| {
        let mut lacks_hint_bits = false;
        heap::for_each_tuple(page, |_, tuple| {
            lacks_hint_bits |= tuple.lacks_hint_bits();
            Ok(())
        })?;
        image_bytes += if lacks_hint_bits { rule.get_image_bytes(page) } else { 0.0 };
        Ok(())
    })?;
    Ok(image_bytes as u64)
}

/// Of a heap or a TOAST relation.
#[derive(Default)]
pub struct HeapSurvey {
    pub page_count: u32,
    /// The page count after compaction.
    pub end_block: u32,
    pub live_count: f64,
    pub live_bytes: f64,
    /// Dead tuples and dead line pointers, and those of them before `end_block`.
    pub dead_count: f64,
    pub leading_dead_count: f64,
    /// The pages that the first VACUUM changes.
    pub unvacuumed_page_count: f64,
    pub moved_count: f64,
    pub moved_bytes: f64,
    /// The pages that lose or receive tuples.
    pub changed_page_count: f64,
    /// The row versions that fill the source pages.
    pub filler_count: f64,
    pub filler_bytes: f64,
    pub image_bytes: f64,
}

/// Lists the lengths of the live tuples in `lengths`. Returns the dead count, and the free space after VACUUM.
fn read_page(page: &ClassifiedPage, lengths: &mut Vec<usize>) -> Result<(usize, usize)> {
    lengths.clear();
    let (mut dead_count, mut last_live_offset) = (0, 0);
    for (offset, pointer) in (1..).zip(page.page()?.line_pointers()) {
        if pointer.is_normal() && is_live(page.get_status(offset)) {
            lengths.push(pointer.length() as usize);
            last_live_offset = usize::from(offset);
        } else {
            dead_count += usize::from(pointer.is_normal() || pointer.is_dead());
        }
    }
    // Moved tuples reuse the unused line pointers, so only half of those count.
    let unused_bytes = (last_live_offset - lengths.len()) * LINE_POINTER_SIZE / 2;
    let used_bytes = lengths.iter().map(|&length| get_item_size(length)).sum::<usize>() + unused_bytes;
    Ok((dead_count, USABLE_BYTES.saturating_sub(used_bytes + LINE_POINTER_SIZE)))
}

/// Simulates emptying the pages from `boundary` on. With the page count as `boundary`, it describes only VACUUM.
pub fn survey_heap(relation: &Relation, boundary: u32) -> Result<HeapSurvey> {
    let (page_count, horizon, rule) = (relation.block_count(), relation.get_current_horizon(), ImageRule::new());
    let (reader, fillfactor, mut lengths) = (PageReader::new(relation), get_fillfactor(relation), Vec::new());
    let mut survey = HeapSurvey { page_count, end_block: page_count, ..HeapSurvey::default() };
    let mut free_space = FirstFitTree::new(page_count, guc::get_maintenance_memory() / 2);
    // The all-visible pages before the boundary, which only a moved tuple changes.
    let (mut destination_image_bytes, mut destination_count) = (0.0, 0.0);
    reader.scan_classified_pages((0..page_count).map(BlockNumber), horizon, |page| {
        let (dead_count, free_bytes) = read_page(page, &mut lengths)?;
        free_space.push(free_bytes);
        survey.live_count += lengths.len() as f64;
        survey.live_bytes += lengths.iter().sum::<usize>() as f64;
        survey.dead_count += dead_count as f64;
        survey.leading_dead_count +=
            if page.block.0 < boundary && !lengths.is_empty() { dead_count as f64 } else { 0.0 };
        let is_destination = page.block.0 < boundary
            && free_bytes >= get_required_free_space(lengths.first().copied().unwrap_or(0), fillfactor);
        destination_count += f64::from(is_destination);
        if dead_count > 0 || rule.logs_hint_bits && !page.page()?.is_all_visible() {
            survey.unvacuumed_page_count += 1.0;
            // The image follows the first change, which is pruning unless a hint bit counts.
            let max_image_bytes = if rule.logs_hint_bits { PAGE_SIZE } else { PAGE_SIZE - free_bytes };
            survey.image_bytes += rule.get_image_bytes(page.page()?).min(max_image_bytes as f64);
        } else if is_destination {
            destination_image_bytes += rule.get_image_bytes(page.page()?);
        } else if page.block.0 >= boundary && !lengths.is_empty() {
            // The image follows the first change, which is a row lock.
            survey.image_bytes += rule.get_image_bytes(page.page()?);
        }
        Ok(())
    })?;
    // Beyond the memory limit, the rows are assumed to fit.
    let (is_simulated, is_out_of_space) = (free_space.has_all_pages(), Cell::new(false));
    let source_blocks = (boundary..page_count).rev().take_while(|_| !is_out_of_space.get());
    reader.scan_classified_pages(source_blocks.map(BlockNumber), horizon, |page| {
        let (_, free_bytes) = read_page(page, &mut lengths)?;
        for &length in lengths.iter().filter(|_| is_simulated) {
            match free_space
                .find_block(get_required_free_space(length, fillfactor), 0)
                .filter(|&block| block < page.block.0)
            {
                Some(block) => free_space.set(block, free_space.get(block).saturating_sub(get_item_size(length))),
                None => is_out_of_space.set(true),
            }
        }
        if is_out_of_space.get() {
            return Ok(());
        }
        survey.end_block = page.block.0;
        if let Some(&max_length) = lengths.iter().max() {
            survey.changed_page_count += 1.0;
            survey.moved_count += lengths.len() as f64;
            survey.moved_bytes += lengths.iter().sum::<usize>() as f64;
            survey.filler_count += (free_bytes / max_align(max_length)) as f64;
            survey.filler_bytes += free_bytes as f64;
        }
        Ok(())
    })?;
    if survey.moved_count > 0.0 {
        survey.changed_page_count += destination_count;
        survey.image_bytes += destination_image_bytes;
    }
    Ok(survey)
}

#[derive(Default)]
pub struct IndexSurvey {
    pub page_count: f64,
    pub entry_count: f64,
    /// The entries that moved rows add.
    pub new_entry_count: f64,
    pub new_entry_bytes: f64,
    pub changed_page_count: f64,
    pub new_page_count: f64,
    pub image_bytes: f64,
}

/// Each row of `heap` from its `end_block` on gets a second entry, and so does `updated_fraction` of all rows.
pub fn survey_index(index: &Relation, heap: &HeapSurvey, updated_fraction: f64) -> Result<IndexSurvey> {
    let (rule, reader) = (ImageRule::new(), PageReader::new(index));
    let mut survey = IndexSurvey { page_count: index.block_count().into(), ..IndexSurvey::default() };
    let divide = |count: f64, total: f64| if total > 0.0 { (count / total).min(1.0) } else { 0.0 };
    if index.kind() != RelationKind::BTree {
        // Without a decoder, the new entries are assumed to take new pages at the index's present density.
        let new_fraction = divide(heap.moved_count, heap.live_count) + updated_fraction;
        let changed_fraction = if new_fraction > 0.0 || heap.dead_count > 0.0 { 1.0 } else { 0.0 };
        reader.scan_pages(index.iter_blocks(), |_, page| {
            survey.image_bytes += changed_fraction * rule.get_image_bytes(page);
            Ok(())
        })?;
        (survey.entry_count, survey.new_entry_count) = (heap.live_count, heap.live_count * new_fraction);
        survey.changed_page_count = survey.page_count * changed_fraction;
        survey.new_page_count = survey.page_count * new_fraction;
        survey.new_entry_bytes = survey.new_page_count * PAGE_SIZE as f64;
        return Ok(survey);
    }
    // The fractions of the entries that the first VACUUM removes.
    let trailing_dead_count = heap.dead_count - heap.leading_dead_count;
    let leading_dead_fraction =
        divide(heap.leading_dead_count, heap.leading_dead_count + heap.live_count - heap.moved_count);
    let trailing_dead_fraction = divide(trailing_dead_count, trailing_dead_count + heap.moved_count);
    reader.scan_pages(index.iter_blocks().skip(1), |_, page| {
        if page.is_new() {
            return Ok(());
        }
        let leaf = BTreePage::new(page)?;
        if !leaf.is_leaf() || leaf.is_deleted() {
            return Ok(());
        }
        let (mut entry_count, mut trailing_count) = (0.0, 0.0);
        for tuple in leaf.iter_tuples() {
            for tid in tuple?.heap_tids() {
                entry_count += 1.0;
                trailing_count += f64::from(tid.block.0 >= heap.end_block);
            }
        }
        let entry_bytes = ITEM_SPACE.saturating_sub(page.free_bytes()) as f64 / f64::max(entry_count, 1.0);
        let moved_count = trailing_count * (1.0 - trailing_dead_fraction);
        let live_count = (entry_count - trailing_count) * (1.0 - leading_dead_fraction) + moved_count;
        let new_count = moved_count + live_count * updated_fraction;
        let unchanged_chance = ((1.0 - leading_dead_fraction) * (1.0 - updated_fraction)).powf(entry_count);
        let change_chance = if trailing_count > 0.0 { 1.0 } else { 1.0 - unchanged_chance };
        let filled_pages = (live_count + new_count) * entry_bytes / ITEM_SPACE as f64;
        survey.entry_count += entry_count;
        survey.new_entry_count += new_count;
        survey.new_entry_bytes += new_count * entry_bytes;
        survey.changed_page_count += change_chance;
        // The image follows the removal of the dead entries.
        survey.image_bytes += change_chance * rule.get_image_bytes(page) * divide(live_count, entry_count);
        survey.new_page_count +=
            if filled_pages > 1.0 { (filled_pages / SPLIT_LEAF_DENSITY - 1.0).max(1.0) } else { 0.0 };
        Ok(())
    })?;
    Ok(survey)
}
