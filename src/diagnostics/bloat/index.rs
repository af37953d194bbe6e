//! Estimates the rebuilt size of an index from its pages and the result of the heap scan.

use common::error::Result;
use page::btree::{self, BTreePage, LiveIndexTuples};
use page::{LINE_POINTER_SIZE, PAGE_SIZE};
use rebuild::index::btree::BTreeBuilder;
use rebuild::index::{IndexModelInput, TidRetention};
use rebuild::retained_tids::RetainedTidMap;
use rebuild::{ByHorizon, DualSimulation};
use stats::sampling::{BlockSample, Estimate, RatioEstimator, TotalEstimator};

use super::cause::BloatCause;
use super::estimate::{EstimationMethod, RebuildDetails, RebuildEstimate};
use super::heap::HeapScanResult;
use crate::diagnostics::scan::leaf_chain;
use crate::pg::buffer::reader::PageReader;
use crate::pg::catalog::relation::Relation;
use crate::pg::catalog::syscache;

/// If the fraction of leaves in block order is in this range, the index receives inserts at random keys.
const RANDOM_INSERT_ORDER_RANGE: std::ops::Range<f64> = 0.1..0.9;

/// Returns `None` for an unsupported access method.
pub fn estimate_index(
    index: &Relation,
    heap_scan: &HeapScanResult<'_>,
    sample: BlockSample,
) -> Result<Option<RebuildEstimate>> {
    let Some(layout) = index.get_btree_descriptor() else {
        return estimate_non_btree_index(
            index,
            &syscache::get_access_method(index.snapshot(), index.oid()).unwrap_or_default(),
            heap_scan,
            sample,
        );
    };
    let builder = BTreeBuilder::new(&layout, heap_scan.get_advanced_fraction() < 1.0);
    Ok(Some(match &heap_scan.rewrite.retained_tids {
        Some(retained_tids) if sample.is_full_scan() => {
            simulate_btree_build(index, builder, retained_tids, sample.relation_page_count)?
        }
        _ => estimate_btree_from_sample(index, &builder, heap_scan, sample)?,
    }))
}

/// The current contents of the leaf pages, used to determine the cause of bloat.
#[derive(Default)]
struct LeafStats {
    leaf_count: f64,
    /// Those whose right sibling has a higher block number than their left one.
    ordered_leaf_count: f64,
    tuple_bytes: f64,
    tid_count: f64,
}

impl LeafStats {
    /// Passes the index tuples that are not LP_DEAD to `consume`, which must exhaust the iterator.
    #[inline(always)]
    fn add_leaf_page<'a>(&mut self, leaf: BTreePage<'a>, consume: impl FnOnce(&mut LiveIndexTuples<'a>)) -> Result<()> {
        let mut entries = leaf.iter_live_tuples();
        consume(&mut entries);
        self.leaf_count += 1.0;
        self.ordered_leaf_count +=
            f64::from(leaf.get_right_sibling().is_none_or(|right| right > leaf.get_left_sibling()));
        self.tuple_bytes +=
            leaf.data_line_pointers().map(|pointer| pointer.length() + LINE_POINTER_SIZE as u32).sum::<u32>() as f64;
        self.tid_count += entries.finish()? as f64;
        Ok(())
    }

    /// `retained_fraction` is the fraction of heap TIDs that a rebuild keeps, and `rebuilt_bytes` the size of their leaf tuples.
    fn build_estimate(
        &self,
        method: EstimationMethod,
        pages: ByHorizon<Estimate>,
        page_count: u32,
        retained_fraction: f64,
        rebuilt_bytes: f64,
        details: RebuildDetails,
    ) -> RebuildEstimate {
        let overhead = pages.current.value * PAGE_SIZE as f64 / rebuilt_bytes.max(1.0);
        let overhead = if rebuilt_bytes < PAGE_SIZE as f64 { 1.0 } else { overhead };
        let free_bytes = self.leaf_count * PAGE_SIZE as f64 - self.tuple_bytes * overhead;
        let causes = vec![
            (BloatCause::DeadTuples, self.tuple_bytes * (1.0 - retained_fraction) * overhead),
            (
                BloatCause::MissedDeduplication,
                (self.tuple_bytes * retained_fraction.min(1.0) - rebuilt_bytes) * overhead,
            ),
            (BloatCause::DeletedIndexPages, (f64::from(page_count) - self.leaf_count * 1.01 - 2.0) * PAGE_SIZE as f64),
            (BloatCause::FreeSpace, free_bytes),
        ];
        let growth_cause =
            if rebuilt_bytes > self.tuple_bytes { BloatCause::LargerEntries } else { BloatCause::LowerFillfactor };
        let has_random_inserts = RANDOM_INSERT_ORDER_RANGE.contains(&(self.ordered_leaf_count / self.leaf_count));
        let details =
            RebuildDetails { split_slack_bytes: if has_random_inserts { free_bytes as u64 } else { 0 }, ..details };
        RebuildEstimate {
            method,
            current_pages: pages.current,
            advanced_pages: pages.advanced.value,
            causes,
            growth_cause,
            details,
        }
    }
}

/// `scale` is the ratio of all index entries to those added to `builder`, and `pages` the size with deduplication.
fn estimate_build_details(builder: &BTreeBuilder<'_>, scale: f64, pages: f64) -> RebuildDetails {
    // The sort has one tuple per heap TID, with a length word that is as large as a line pointer.
    let sort_bytes = (builder.leaf_bytes + builder.deduplicated_bytes) as f64 * scale;
    let is_deduplication_lost = builder.index.is_unique && builder.deduplicated_bytes > 0;
    let reindexed_pages =
        if is_deduplication_lost { sort_bytes * builder.get_plain_pages_per_byte() + 3.0 } else { 0.0 };
    RebuildDetails {
        sort_bytes: sort_bytes as u64,
        reindex_extra_bytes: ((reindexed_pages - pages) * PAGE_SIZE as f64) as u64,
        ..RebuildDetails::default()
    }
}

fn simulate_btree_build(
    index: &Relation,
    builder: BTreeBuilder<'_>,
    retained_tids: &RetainedTidMap,
    page_count: u32,
) -> Result<RebuildEstimate> {
    let (mut builders, mut leaf_stats) = (DualSimulation::new(builder), LeafStats::default());
    leaf_chain::for_each_leaf_page(index, |leaf| {
        leaf_stats.add_leaf_page(leaf, |entries| {
            if retained_tids.retains_all() {
                builders.current.add_keys(entries.map(|entry| (entry.base, entry.heap_tids().len())));
            } else if !retained_tids.has_counts {
                builders.current.add_keys(entries.map(
                    #[inline(always)]
                    |entry| (entry.base, retained_tids.count_for_index_tuple(entry).current),
                ));
            } else {
                for entry in entries {
                    let ByHorizon { current: current_count, advanced: advanced_count } =
                        retained_tids.count_for_index_tuple(entry);
                    builders.apply(false, |builder| builder.add_key(entry.base, advanced_count));
                    if current_count > advanced_count {
                        builders.apply(true, |builder| builder.add_key(entry.base, current_count - advanced_count));
                    }
                }
            }
        })?;
        Ok(true)
    })?;
    builders.apply(false, BTreeBuilder::finish_duplicate_run);
    let rebuilt_pages = builders.as_by_horizon().map(|builder| Estimate::exact(builder.count_pages() as f64));
    let retained_fraction = builders.current.heap_tid_count as f64 / leaf_stats.tid_count.max(1.0);
    let details = estimate_build_details(&builders.current, 1.0, rebuilt_pages.current.high);
    Ok(leaf_stats.build_estimate(
        EstimationMethod::Exact,
        rebuilt_pages,
        page_count,
        retained_fraction,
        builders.current.leaf_bytes as f64,
        details,
    ))
}

/// The fraction of index entries that a rebuild keeps, estimated from the heap.
fn get_retained_fraction(heap_scan: &HeapScanResult<'_>) -> f64 {
    heap_scan.rewrite.output.current.heap.tuple_count as f64 / heap_scan.rewrite.indexed_tid_count.max(1) as f64
}

/// The heap scan gives the number of entries, and a sample of leaf pages the bytes per entry.
fn estimate_btree_from_sample(
    index: &Relation,
    builder: &BTreeBuilder<'_>,
    heap_scan: &HeapScanResult<'_>,
    sample: BlockSample,
) -> Result<RebuildEstimate> {
    let retained_fraction = get_retained_fraction(heap_scan);
    // Deduplication saves most if each key keeps all or none of its TIDs, and least if every key loses the same fraction.
    let mut scenarios = [
        1.0,
        if builder.index.deduplicates && !builder.index.is_unique { retained_fraction.clamp(0.01, 1.0) } else { 1.0 },
    ]
    .map(|fraction| (fraction, 0.0, builder.clone(), RatioEstimator::default()));
    let (mut leaf_stats, mut entries) = (LeafStats::default(), TotalEstimator::default());
    let mut add_leaf = |leaf: BTreePage<'_>| -> Result<u64> {
        let initial_counts =
            scenarios.each_ref().map(|(_, _, builder, _)| (builder.leaf_bytes, builder.heap_tid_count));
        leaf_stats.add_leaf_page(leaf, |entries| {
            for entry in entries {
                for (fraction, pending_tids, builder, _) in &mut scenarios {
                    *pending_tids += *fraction * entry.heap_tids().len() as f64;
                    builder.add_key(entry.base, *pending_tids as usize);
                    *pending_tids -= (*pending_tids as usize) as f64;
                }
            }
        })?;
        for ((_, _, builder, bytes_per_tid), (bytes, tid_count)) in scenarios.iter_mut().zip(initial_counts) {
            builder.finish_duplicate_run();
            bytes_per_tid.push((builder.leaf_bytes - bytes) as f64, (builder.heap_tid_count - tid_count) as f64);
        }
        Ok(scenarios[0].2.heap_tid_count - initial_counts[0].1)
    };
    let mut sampled_tid_count = 0;
    PageReader::new(index).scan_pages(sample.iter_blocks(), |block, page| {
        let page = BTreePage::new(page)?;
        sampled_tid_count += if block != btree::METAPAGE_BLOCK && page.is_leaf() { add_leaf(page)? } else { 0 };
        entries.push_cumulative(sampled_tid_count);
        Ok(())
    })?;
    if sampled_tid_count == 0 {
        let mut attempts = 0..BlockSample::MIN_PAGES;
        leaf_chain::for_each_leaf_page(index, |leaf| Ok(add_leaf(leaf)? == 0 && attempts.next().is_some()))?;
    }

    let [unthinned_cost, thinned_cost] = scenarios.each_ref().map(|(.., bytes_per_tid)| bytes_per_tid.estimate_ratio());
    let unthinned_cost = unthinned_cost.unwrap_or(Estimate { value: 20.0, low: 6.0, high: 2712.0 });
    let thinned_cost = thinned_cost.unwrap_or(unthinned_cost);
    let bytes_per_tid = Estimate {
        value: thinned_cost.value,
        low: unthinned_cost.low.min(thinned_cost.low),
        high: unthinned_cost.high.max(thinned_cost.high),
    };
    let row_count = heap_scan.estimate_row_count();
    let entry_count = if index.is_partial_index() {
        // It is unknown how many of the dead tuples satisfy the index predicate.
        let (entries, dead_count) = (
            entries.estimate_total(sample, 400.0),
            heap_scan.rewrite.dead_indexed_tid_count as f64 * heap_scan.sample.scale_factor(),
        );
        Estimate {
            value: entries.value * retained_fraction,
            low: (entries.low - 1.2 * dead_count).max(0.0),
            high: (entries.high * retained_fraction.max(1.0)).min(row_count.high),
        }
    } else {
        row_count
    };
    let pages_per_byte = scenarios[1].2.get_pages_per_byte();
    let current_pages = entry_count
        .multiply(bytes_per_tid)
        .multiply(Estimate::from_margin(pages_per_byte, 0.01 * pages_per_byte))
        .add_constant(2.0)
        .reduce_lower_bound(1.0);
    let current_pages = Estimate { high: current_pages.high + 1.0, ..current_pages };
    let scale = if sampled_tid_count == 0 { 0.0 } else { sample.scale_factor() };
    let leaf_stats = LeafStats {
        leaf_count: leaf_stats.leaf_count * scale,
        ordered_leaf_count: leaf_stats.ordered_leaf_count * scale,
        tuple_bytes: leaf_stats.tuple_bytes * scale,
        tid_count: 0.0,
    };
    let advanced_pages = Estimate::exact(2.0 + (current_pages.value - 2.0) * heap_scan.get_advanced_fraction());
    let details = estimate_build_details(
        &scenarios[0].2,
        entry_count.high / scenarios[0].2.heap_tid_count.max(1) as f64,
        current_pages.high,
    );
    Ok(leaf_stats.build_estimate(
        EstimationMethod::Sampled,
        ByHorizon { current: current_pages, advanced: advanced_pages },
        sample.relation_page_count,
        retained_fraction,
        entry_count.value * bytes_per_tid.value,
        details,
    ))
}

fn estimate_non_btree_index(
    index: &Relation,
    access_method: &str,
    heap_scan: &HeapScanResult<'_>,
    sample: BlockSample,
) -> Result<Option<RebuildEstimate>> {
    let (rebuilt_heap_pages, retained_fraction) = (heap_scan.rebuilt_pages, get_retained_fraction(heap_scan));
    let build_model = |is_horizon_advanced: bool| {
        let fraction = if is_horizon_advanced { heap_scan.get_advanced_fraction() } else { 1.0 };
        let retention = match &heap_scan.rewrite.retained_tids {
            Some(retained_tids) => TidRetention::Exact { retained_tids, is_horizon_advanced },
            None => TidRetention::Probability(retained_fraction * fraction),
        };
        let (row_count, heap_pages) = (
            heap_scan.estimate_row_count().value * fraction,
            if is_horizon_advanced { rebuilt_heap_pages.advanced.value } else { rebuilt_heap_pages.current.value },
        );
        rebuild::index::create_model(
            access_method,
            IndexModelInput {
                retention,
                row_count,
                heap_page_count: heap_pages,
                scale_factor: sample.scale_factor(),
                storage_parameter: index.get_density_option(),
            },
        )
    };
    let Some(mut current_model) = build_model(false) else { return Ok(None) };
    let mut advanced_model = if heap_scan.get_advanced_fraction() < 1.0 { build_model(true) } else { None };
    PageReader::new(index).scan_pages(sample.iter_blocks(), |_, page| {
        current_model.add_page(page)?;
        advanced_model.iter_mut().try_for_each(|advanced_model| advanced_model.add_page(page))
    })?;
    let relative_error = if sample.is_full_scan() { 0.0 } else { 2.0 / f64::from(sample.sample_page_count).sqrt() };
    let (size_bytes, sort_bytes) = (
        f64::from(sample.relation_page_count) * PAGE_SIZE as f64,
        current_model.estimate_sort_bytes() * (1.0 + relative_error),
    );
    Ok(Some(RebuildEstimate {
        method: EstimationMethod::Estimated,
        current_pages: current_model.estimate_pages().multiply(Estimate::from_margin(1.0, relative_error)),
        advanced_pages: advanced_model.unwrap_or(current_model).estimate_pages().value,
        causes: vec![
            (BloatCause::DeadTuples, size_bytes * (1.0 - retained_fraction)),
            (
                BloatCause::FreeSpace,
                size_bytes
                    * (retained_fraction
                        - (rebuilt_heap_pages.current.value / f64::from(heap_scan.sample.relation_page_count.max(1)))
                            .min(retained_fraction)
                        + 0.01),
            ),
        ],
        growth_cause: BloatCause::LooserIndexPacking,
        details: RebuildDetails { sort_bytes: sort_bytes as u64, ..RebuildDetails::default() },
    }))
}
