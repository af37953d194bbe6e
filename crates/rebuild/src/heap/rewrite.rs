//! Simulates VACUUM FULL on a table: which tuples it retains, and how many heap and TOAST pages they fill.

use std::collections::BTreeMap;

use common::error::Result;
use page::classified::{ClassifiedPage, TupleSkipFilter};
use page::heap::{self, HeapTuple};
use page::visibility::TupleStatus;
use page::{LinePointer, PAGE_SIZE, Page, Tid};

use super::column_order::ColumnOrder;
use super::output::RewriteOutput;
use crate::by_horizon::{ByHorizon, DualSimulation};
use crate::heap_descriptor::HeapDescriptor;
use crate::page_packer::{self, HeapPagePacker};
use crate::retained_tids::{self, RetainedTidMap, is_retained};
use crate::toast::simulator::{Compressor, ExternalValue, TOAST_TUPLE_THRESHOLD, ToastSimulator};

/// Some tuples are re-formed on about this many pages, to verify that a rewrite leaves their lengths unchanged.
/// The page count is reduced if its product with the column count would exceed `MAX_VERIFIED_COLUMNS`.
const MAX_VERIFIED_PAGES: usize = 256;
const MAX_VERIFIED_COLUMNS: usize = 8192;
/// To evaluate the column order, all tuples are re-formed on one in this many verified pages, and on the initial pages.
const COLUMN_ORDER_SAMPLE_INTERVAL: u32 = 16;
const COLUMN_ORDER_INITIAL_PAGES: u32 = 4;
/// After this many wide tuples without a toastable value, and none with one, the rest are assumed to have none.
const WIDE_TUPLE_SAMPLE_SIZE: u32 = 16;
/// The approximate memory used by one entry of `unresolved_tuples`.
const UNRESOLVED_TUPLE_BYTES: usize = 128;
/// A retained tuple as the rewrite writes it.
struct RewrittenTuple {
    length: usize,
    external_values: Vec<ExternalValue>,
}

/// Bytes of the old relation that the rewrite removes, by cause.
#[derive(Clone, Copy, Default)]
pub struct BloatBreakdown {
    pub dead_bytes: u64,
    pub failed_insert_bytes: u64,
    pub dropped_column_bytes: u64,
    /// The size in the old relation of the retained tuples.
    pub retained_bytes: u64,
}

/// Reproduces `heapam_relation_copy_for_cluster` (heapam_handler.c) for a sequential scan.
pub struct HeapRewrite<'a> {
    toast_simulator: ToastSimulator<'a>,
    column_count: usize,
    /// False once re-forming has changed the length of a tuple whose length was expected to stay.
    assumes_unchanged_lengths: bool,
    /// `None` once a wide tuple had a toastable value.
    untoastable_wide_tuple_count: Option<u32>,
    has_only_complete_inline_tuples: bool,
    verify_interval: u32,
    page_count: u32,
    /// In bytes, for each structure that grows with the table.
    memory_limit: usize,
    hot_chain_counts: Vec<Option<ByHorizon<u16>>>,
    /// `rs_unresolved_tups` (rewriteheap.c): recently dead tuples, by the TID of the next version, whose new TID they
    /// need before they are written. `None` in a sample, which rarely includes the next version.
    unresolved_tuples: Option<BTreeMap<Tid, Vec<RewrittenTuple>>>,
    pub output: DualSimulation<RewriteOutput>,
    pub column_order: ColumnOrder,
    /// `None` in a sample, or once it has exceeded its memory limit.
    pub retained_tids: Option<RetainedTidMap>,
    pub heap_bloat: BloatBreakdown,
    pub toast_bloat: BloatBreakdown,
    /// The number of heap TIDs that indexes point to, and how many of them have no retained version.
    pub indexed_tid_count: u64,
    pub dead_indexed_tid_count: u64,
    /// One more than the last block with a retained tuple.
    pub nonempty_page_count: u32,
}

/// Whether a TID on `page` may have other than exactly one index entry after the rewrite.
fn has_non_live_items(classified_page: &ClassifiedPage, page: Page<'_>) -> bool {
    page.line_pointers()
        .zip(classified_page.statuses())
        .any(|(pointer, &status)| pointer.is_dead() || status != TupleStatus::Live)
}

impl<'a> HeapRewrite<'a> {
    /// `expected_page_count` pages will be added. `is_full_scan` means all pages of the table, in block order.
    pub fn new(table: &'a HeapDescriptor, expected_page_count: u32, is_full_scan: bool, memory_limit: usize) -> Self {
        Self {
            toast_simulator: ToastSimulator::new(table),
            column_count: table.columns.len(),
            assumes_unchanged_lengths: !table.columns.iter().any(|column| column.is_dropped),
            has_only_complete_inline_tuples: table.has_only_complete_inline_tuples,
            untoastable_wide_tuple_count: Some(0),
            verify_interval: expected_page_count
                .div_ceil((MAX_VERIFIED_COLUMNS / table.columns.len().max(1)).clamp(16, MAX_VERIFIED_PAGES) as u32)
                .max(1),
            page_count: 0,
            memory_limit: memory_limit / 8,
            hot_chain_counts: Vec::new(),
            unresolved_tuples: is_full_scan.then(BTreeMap::new),
            output: DualSimulation::new(RewriteOutput::new(table.fillfactor, is_full_scan)),
            column_order: ColumnOrder::new(table),
            retained_tids: is_full_scan.then(RetainedTidMap::default),
            heap_bloat: BloatBreakdown::default(),
            toast_bloat: BloatBreakdown::default(),
            indexed_tid_count: 0,
            dead_indexed_tid_count: 0,
            nonempty_page_count: 0,
        }
    }

    pub fn add_page(&mut self, classified_page: &ClassifiedPage, compressor: &mut impl Compressor) -> Result<()> {
        let page = classified_page.page()?;
        let must_verify = self.page_count.is_multiple_of(self.verify_interval);
        let is_column_order_sample = self.column_order.is_reordered
            && (self.page_count < COLUMN_ORDER_INITIAL_PAGES
                || self.page_count.is_multiple_of(self.verify_interval * COLUMN_ORDER_SAMPLE_INTERVAL));
        self.page_count += 1;
        if !classified_page.has_tuples {
            self.add_page_from_line_pointers(classified_page, page);
            return Ok(());
        }
        let (mut retained_count, mut has_hot_chains) = (0, false);
        heap::for_each_tuple(page, |offset, tuple| {
            let status = classified_page.get_status(offset);
            has_hot_chains |= tuple.is_heap_only();
            if !is_retained(status) {
                return self.discard_tuple(tuple, status);
            }
            retained_count += 1;
            self.heap_bloat.retained_bytes += page_packer::get_item_size(tuple.length()) as u64;
            let is_below_toast_threshold = tuple.length() <= self.get_max_unchanged_length();
            let length_is_unchanged =
                tuple.column_count() == self.column_count && is_below_toast_threshold && !tuple.has_external();
            let is_in_update_chain =
                status == TupleStatus::RecentlyDead || (tuple.is_update() && !page.is_all_visible());
            let must_verify = is_column_order_sample || (must_verify && offset % 16 == 1);
            let length = if length_is_unchanged && self.assumes_unchanged_lengths && !must_verify {
                if !is_in_update_chain {
                    self.output.apply(false, |output| output.heap.add_tuple(tuple.length()));
                    return Ok(());
                }
                self.toast_simulator.external_values.clear();
                tuple.length()
            } else {
                self.reform_tuple(tuple, status, length_is_unchanged, is_column_order_sample, compressor)?
            };
            self.retain_tuple(length, Tid { block: classified_page.block, offset }, tuple, status, is_in_update_chain);
            Ok(())
        })?;

        if retained_count > 0 {
            self.nonempty_page_count = classified_page.block.0 + 1;
        }
        if !has_non_live_items(classified_page, page) {
            self.indexed_tid_count += retained_count;
            return Ok(());
        }
        retained_tids::count_hot_chain_versions(classified_page, has_hot_chains, &mut self.hot_chain_counts)?;
        for count in self.hot_chain_counts.iter().flatten() {
            self.indexed_tid_count += 1;
            self.dead_indexed_tid_count += u64::from(count.current == 0);
        }
        self.retained_tids
            .iter_mut()
            .for_each(|retained_tids| retained_tids.record_counts(classified_page.block.0, &self.hot_chain_counts));
        self.enforce_tid_map_limit();
        Ok(())
    }

    fn enforce_tid_map_limit(&mut self) {
        self.retained_tids.take_if(|retained_tids| retained_tids.get_memory_bytes() > 4 * self.memory_limit);
    }

    /// Matches the tuples of the next page for which the line pointer and the status are sufficient.
    pub fn get_skip_filter(&self) -> Option<TupleSkipFilter> {
        let must_verify =
            self.page_count < COLUMN_ORDER_INITIAL_PAGES || self.page_count.is_multiple_of(self.verify_interval);
        (self.assumes_unchanged_lengths && !must_verify).then_some(TupleSkipFilter {
            max_length: self.get_max_unchanged_length() as u32,
            column_count: self.column_count,
            are_visible_tuples_complete: self.has_only_complete_inline_tuples,
            allows_updated_tuples: self.unresolved_tuples.as_ref().is_none_or(BTreeMap::is_empty),
        })
    }

    fn get_max_unchanged_length(&self) -> usize {
        if self.untoastable_wide_tuple_count >= Some(WIDE_TUPLE_SAMPLE_SIZE) {
            PAGE_SIZE
        } else {
            TOAST_TUPLE_THRESHOLD
        }
    }

    /// Adds a page with no HOT chains and no recently dead tuples, whose tuple lengths are unchanged.
    fn add_page_from_line_pointers(&mut self, classified_page: &ClassifiedPage, page: Page<'_>) {
        let HeapPagePacker { tuple_count: tuples, bytes, .. } = self.output.current.heap;
        let get_item_size = |pointer: LinePointer| {
            if pointer.is_normal() { page_packer::get_item_size(pointer.length() as usize) } else { 0 }
        };
        if has_non_live_items(classified_page, page) {
            let pointers = page.line_pointers().zip(classified_page.statuses().iter().copied());
            let retained_sizes =
                pointers.clone().map(|(pointer, status)| if is_retained(status) { get_item_size(pointer) } else { 0 });
            self.output.apply(false, |output| output.heap.add_item_sizes(retained_sizes.clone()));
            let sizes_with_status = |target_status| {
                pointers.clone().map(
                    move |(line_pointer, status)| {
                        if status == target_status { get_item_size(line_pointer) as u32 } else { 0 }
                    },
                )
            };
            self.heap_bloat.dead_bytes += u64::from(sizes_with_status(TupleStatus::Dead).sum::<u32>());
            self.heap_bloat.failed_insert_bytes += u64::from(sizes_with_status(TupleStatus::Aborted).sum::<u32>());
            let is_tid_retained = pointers.map(|(pointer, status)| is_retained(status) & !pointer.is_dead());
            let removed_count =
                u64::from(is_tid_retained.clone().map(|is_tid_retained| u32::from(!is_tid_retained)).sum::<u32>());
            (self.indexed_tid_count, self.dead_indexed_tid_count) =
                (self.indexed_tid_count + removed_count, self.dead_indexed_tid_count + removed_count);
            self.retained_tids.iter_mut().for_each(|retained_tids| {
                retained_tids.record_bitmap(classified_page.block.0, is_tid_retained.clone())
            });
            self.enforce_tid_map_limit();
        } else {
            self.output.apply(false, |output| output.heap.add_item_sizes(page.line_pointers().map(get_item_size)));
        }
        let heap = &self.output.current.heap;
        self.heap_bloat.retained_bytes += heap.bytes - bytes;
        self.indexed_tid_count += heap.tuple_count - tuples;
        if heap.tuple_count > tuples {
            self.nonempty_page_count = classified_page.block.0 + 1;
        }
    }

    /// Returns the new length of `tuple`. Mirrors `reform_and_rewrite_tuple` (heapam_handler.c).
    fn reform_tuple(
        &mut self,
        tuple: HeapTuple<'_>,
        status: TupleStatus,
        length_is_unchanged: bool,
        is_column_order_sample: bool,
        compressor: &mut impl Compressor,
    ) -> Result<usize> {
        let length = self.toast_simulator.reform_tuple(tuple, status == TupleStatus::Live, compressor)?;
        self.assumes_unchanged_lengths &= !length_is_unchanged || length == tuple.length();
        if tuple.length() > TOAST_TUPLE_THRESHOLD {
            self.untoastable_wide_tuple_count = self
                .untoastable_wide_tuple_count
                .filter(|_| !self.toast_simulator.had_large_value)
                .map(|count| count.saturating_add(1));
        }
        if is_column_order_sample {
            self.column_order.add_tuple(length, &self.toast_simulator);
        }
        self.heap_bloat.dropped_column_bytes += self.toast_simulator.dropped_bytes;
        self.toast_bloat.dropped_column_bytes += self.toast_simulator.dropped_toast_bytes;
        self.toast_bloat.retained_bytes += self.toast_simulator.toast_bytes + self.toast_simulator.dropped_toast_bytes;
        Ok(length)
    }

    /// Writes `tuple`, or defers it until its next version is written. Mirrors `rewrite_heap_tuple` (rewriteheap.c).
    fn retain_tuple(
        &mut self,
        length: usize,
        tid: Tid,
        tuple: HeapTuple<'_>,
        status: TupleStatus,
        is_in_update_chain: bool,
    ) {
        let (is_recently_dead, memory_limit) = (status == TupleStatus::RecentlyDead, self.memory_limit);
        let mut older_versions = Vec::new();
        if let Some(unresolved_tuples) = self.unresolved_tuples.as_mut().filter(|_| is_in_update_chain) {
            older_versions = unresolved_tuples.remove(&tid).unwrap_or_default();
            let is_within_memory_limit = unresolved_tuples.len() < memory_limit / UNRESOLVED_TUPLE_BYTES;
            if let Some(next_version_tid) = tuple
                .get_next_version_tid()
                .filter(|&next_version_tid| is_recently_dead && next_version_tid > tid && is_within_memory_limit)
            {
                older_versions.reserve_exact(1);
                older_versions
                    .push(RewrittenTuple { length, external_values: self.toast_simulator.external_values.clone() });
                unresolved_tuples.insert(next_version_tid, older_versions);
                return;
            }
        }
        self.output.apply(is_recently_dead, |output| {
            output.write_tuple(length, &self.toast_simulator.external_values, is_in_update_chain, memory_limit)
        });
        self.write_recently_dead(older_versions);
    }

    /// `versions` are those of one row, oldest first.
    fn write_recently_dead(&mut self, versions: Vec<RewrittenTuple>) {
        for RewrittenTuple { length, external_values } in versions.iter().rev() {
            self.output.apply(true, |output| output.write_tuple(*length, external_values, true, self.memory_limit));
        }
    }

    /// Call after the last page. Writes the unresolved tuples, as `end_heap_rewrite` (rewriteheap.c) does.
    pub fn finish(&mut self) {
        self.unresolved_tuples
            .take()
            .into_iter()
            .flat_map(BTreeMap::into_values)
            .for_each(|versions| self.write_recently_dead(versions));
    }

    #[inline]
    fn discard_tuple(&mut self, tuple: HeapTuple<'_>, status: TupleStatus) -> Result<()> {
        let mut toast_bytes = 0;
        if tuple.has_external() && tuple.column_count() <= self.column_count {
            // An aborted tuple may have columns that were rolled back with it, so a deforming error is ignored.
            if self.toast_simulator.load_tuple(tuple).is_ok() {
                toast_bytes = self.toast_simulator.toast_bytes + self.toast_simulator.dropped_toast_bytes;
            }
        }
        let is_failed_insert = status == TupleStatus::Aborted && !tuple.is_update();
        for (bloat, bytes) in [
            (&mut self.heap_bloat, page_packer::get_item_size(tuple.length()) as u64),
            (&mut self.toast_bloat, toast_bytes),
        ] {
            *if is_failed_insert { &mut bloat.failed_insert_bytes } else { &mut bloat.dead_bytes } += bytes;
        }
        Ok(())
    }
}
