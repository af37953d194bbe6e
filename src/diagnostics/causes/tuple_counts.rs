//! Counts what a heap's recently written pages show: deletes, updates and failed inserts, before and during the observation.

use std::collections::HashMap;

use common::error::Result;
use common::ids::{BlockNumber, Xid};
use page::Tid;
use page::classified::ClassifiedPage;
use page::heap::{self, HeapTuple};
use page::visibility::TupleStatus;
use stats::sampling::BlockSample;

use super::observation::Observation;
use crate::pg::buffer::reader::PageReader;
use crate::pg::catalog::relation::Relation;

const MAX_ABORTED_TIDS: usize = 4096;

/// A number of tuples and their bytes, scaled from the sample to the table.
#[derive(Clone, Copy, Default)]
pub struct TupleTotal {
    pub count: f64,
    pub bytes: f64,
}

#[derive(Default)]
pub struct TupleCounts {
    /// The table's pages for each page that was read.
    pub scale: f64,
    /// The pages that are not all-visible, which VACUUM reads.
    pub unvacuumed_page_count: u32,
    /// From before the observation, and removable only by VACUUM. It includes `LP_DEAD` line pointers.
    pub dead_count: f64,
    pub deleted: TupleTotal,
    /// The rows of the transaction that deleted the most.
    pub largest_delete_count: f64,
    pub aborted_inserts: TupleTotal,
    /// Sorted.
    pub aborted_tids: Vec<Tid>,
    /// New tuple versions, by inserts and updates.
    pub observed_writes: TupleTotal,
    pub observed_updates: TupleTotal,
    pub observed_deletes: TupleTotal,
    pub observed_aborts: TupleTotal,
}

/// The old version of an updated row.
pub struct OldVersion<'a> {
    pub tuple: HeapTuple<'a>,
    pub block: BlockNumber,
    pub next_tid: Tid,
    pub is_observed: bool,
    /// Whether the page had the free space that it would have had without any holder of the xmin horizon, this call included.
    pub had_normal_space: bool,
    /// The fraction of the page's rows that the same transaction updated.
    pub page_fraction: f64,
}

/// Reads at most `max_pages` of the pages that are not all-visible.
pub fn count_tuples(
    table: &Relation,
    observation: &Observation,
    max_pages: u32,
    mut visit_update: impl FnMut(OldVersion<'_>) -> Result<()>,
) -> Result<TupleCounts> {
    let ranges = table.find_not_all_visible_ranges();
    let page_count: u32 = ranges.iter().map(|range| range.end - range.start).sum();
    let sample = BlockSample::new(page_count, f64::from(max_pages) / f64::from(page_count.max(1)), 0);
    let (mut candidates, mut next_position) = (ranges.into_iter().flatten(), 0);
    let blocks = sample.iter_blocks().filter_map(|BlockNumber(position)| {
        let skipped_count = position - std::mem::replace(&mut next_position, position + 1);
        candidates.nth(skipped_count as usize).map(BlockNumber)
    });
    let mut counts =
        TupleCounts { scale: sample.scale_factor(), unvacuumed_page_count: page_count, ..TupleCounts::default() };
    let mut deletes_by_xid = HashMap::<Xid, f64>::new();
    PageReader::new(table).scan_classified_pages(blocks, table.get_current_horizon(), |page| {
        counts.add_page(page, observation, &mut deletes_by_xid, &mut visit_update)
    })?;
    counts.largest_delete_count = deletes_by_xid.into_values().fold(0.0, f64::max);
    Ok(counts)
}

impl TupleCounts {
    fn add_page(
        &mut self,
        page: &ClassifiedPage,
        observation: &Observation,
        deletes_by_xid: &mut HashMap<Xid, f64>,
        visit_update: &mut impl FnMut(OldVersion<'_>) -> Result<()>,
    ) -> Result<()> {
        let scale = self.scale;
        let (mut updates, mut row_count, mut first_observed_xid, mut has_held_tuple) =
            (Vec::new(), 0u32, None::<Xid>, false);
        self.dead_count += scale * page.page()?.line_pointers().filter(|pointer| pointer.is_dead()).count() as f64;
        heap::for_each_tuple(page.page()?, |offset, tuple| {
            let (status, tid) = (page.get_status(offset), Tid { block: page.block, offset });
            let add_to = |total: &mut TupleTotal| {
                (total.count, total.bytes) = (total.count + scale, total.bytes + scale * tuple.length() as f64);
            };
            let is_new = !tuple.is_frozen() && observation.includes(tuple.xmin());
            if is_new {
                add_to(&mut self.observed_writes);
            }
            row_count += u32::from(tuple.get_next_hot_offset().is_none() && status != TupleStatus::Aborted);
            match status {
                TupleStatus::Live | TupleStatus::InsertInProgress => return Ok(()),
                TupleStatus::Aborted => {
                    if is_new {
                        add_to(&mut self.observed_aborts)
                    } else {
                        self.dead_count += scale
                    }
                    if !tuple.is_update() {
                        add_to(&mut self.aborted_inserts);
                        if self.aborted_tids.len() < MAX_ABORTED_TIDS {
                            self.aborted_tids.push(tid);
                        }
                    }
                    return Ok(());
                }
                _ => {}
            }
            // A multixact's updater is not looked up, because the page is no longer locked.
            let is_observed =
                tuple.get_plain_xmax().map_or(status != TupleStatus::Dead, |xid| observation.includes(xid));
            has_held_tuple |= !is_observed && status == TupleStatus::RecentlyDead;
            if is_observed && first_observed_xid.is_none_or(|xid| tuple.xmax().precedes(xid)) {
                first_observed_xid = Some(tuple.xmax());
            }
            if !is_observed && tuple.get_next_hot_offset().is_none() {
                self.dead_count += scale;
            }
            if let Some(next_tid) = tuple.get_next_version_tid().filter(|&next_tid| next_tid != tid) {
                if is_observed {
                    add_to(&mut self.observed_updates);
                }
                updates.push((tuple, next_tid, is_observed, is_new));
            } else {
                add_to(&mut self.deleted);
                *deletes_by_xid.entry(tuple.xmax()).or_default() += scale;
                if is_observed {
                    add_to(&mut self.observed_deletes);
                }
            }
            Ok(())
        })?;
        updates.sort_by_key(|(tuple, ..)| tuple.xmax().0);
        for same_transaction in updates.chunk_by(|(left, ..), (right, ..)| left.xmax() == right.xmax()) {
            let page_fraction = (same_transaction.len() as f64 / f64::from(row_count.max(1))).min(1.0);
            for &(tuple, next_tid, is_observed, is_new) in same_transaction {
                let is_first = !is_observed || !is_new && first_observed_xid == Some(tuple.xmax());
                let had_normal_space = is_first && !has_held_tuple;
                visit_update(OldVersion {
                    tuple,
                    block: page.block,
                    next_tid,
                    is_observed,
                    had_normal_space,
                    page_fraction,
                })?;
            }
        }
        Ok(())
    }
}
