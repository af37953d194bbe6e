//! Scans a table's heap, and estimates the rebuilt size of the heap, its TOAST relation and the TOAST index.

use std::cell::Cell;

use common::error::Result;
use common::ids::{BlockNumber, Xid};
use page::heap::USABLE_BYTES;
use page::horizon::RewriteHorizon;
use page::visibility::TupleStatus;
use page::{LINE_POINTER_SIZE, PAGE_SIZE};
use rebuild::heap::{BloatBreakdown, HeapRewrite, RewriteOutput};
use rebuild::index::btree::ITEM_SPACE;
use rebuild::page_packer::HeapPagePacker;
use rebuild::retained_tids::is_retained;
use rebuild::toast::index::{self as toast_index, INDEX_ITEM_BYTES};
use rebuild::{ByHorizon, HeapDescriptor};
use stats::sampling::{BlockSample, Estimate, TotalEstimator};

use super::advice::get_min_truncation_pages;
use super::cause::BloatCause;
use super::estimate::{EstimationMethod, RebuildDetails, RebuildEstimate};
use super::held_xids::HeldXidSample;
use super::row::BloatRow;
use super::sampling::SamplingOptions;
use crate::diagnostics::horizon;
use crate::diagnostics::scan::compression::ServerCompressor;
use crate::pg::buffer::reader::PageReader;
use crate::pg::catalog::relation::Relation;

pub struct HeapScanResult<'a> {
    descriptor: &'a HeapDescriptor,
    pub rewrite: HeapRewrite<'a>,
    pub sample: BlockSample,
    horizon: RewriteHorizon,
    byte_series: TotalEstimator,
    row_series: TotalEstimator,
    held_xids: HeldXidSample,
    /// The size of the heap after the rewrite.
    pub rebuilt_pages: ByHorizon<Estimate>,
}

/// Extrapolates a sampled `packer` to `bytes`. The partly filled last page of the sample widens the bounds slightly.
fn extrapolate_pages(packer: &HeapPagePacker, bytes: Estimate) -> Estimate {
    let pages_per_byte = packer.get_pages_per_byte();
    bytes.multiply(Estimate::from_margin(
        pages_per_byte,
        pages_per_byte * (0.002 + 0.5 / (packer.page_count + 1) as f64),
    ))
}

fn list_causes(
    bloat_stats: BloatBreakdown,
    scale: f64,
    page_count: u32,
    kept_overhead: f64,
    shrunk_bytes: f64,
) -> Vec<(BloatCause, f64)> {
    let [dead, failed, dropped, kept] = [
        bloat_stats.dead_bytes,
        bloat_stats.failed_insert_bytes,
        bloat_stats.dropped_column_bytes,
        bloat_stats.retained_bytes,
    ]
    .map(|bytes| bytes as f64 * scale);
    vec![
        (BloatCause::DeadTuples, dead),
        (BloatCause::FailedInserts, failed),
        (BloatCause::DroppedColumn, dropped),
        (BloatCause::OlderStorageSettings, shrunk_bytes * scale - dropped),
        (BloatCause::FreeSpace, f64::from(page_count) * PAGE_SIZE as f64 - (dead + failed + kept) * kept_overhead),
    ]
}

impl<'a> HeapScanResult<'a> {
    pub fn scan_heap(relation: &Relation, descriptor: &'a HeapDescriptor, options: SamplingOptions) -> Result<Self> {
        let sample = options.choose_sample(relation);
        let horizon = horizon::find_rewrite_horizon(relation)?;
        let held_xids = HeldXidSample::new();
        let rewrite =
            HeapRewrite::new(descriptor, sample.sample_page_count, sample.is_full_scan(), options.memory_bytes);
        let mut heap_scan = Self {
            descriptor,
            rewrite,
            sample,
            horizon,
            byte_series: TotalEstimator::default(),
            row_series: TotalEstimator::default(),
            held_xids,
            rebuilt_pages: ByHorizon { current: Estimate::exact(0.0), advanced: Estimate::exact(0.0) },
        };
        let mut compressor = ServerCompressor::new(relation, &descriptor.columns, options.memory_bytes);
        if sample.sample_page_count > 0 {
            PageReader::new(relation).scan_classified_pages(sample.iter_blocks(), horizon, |page| {
                heap_scan.rewrite.add_page(page, &mut compressor)?;
                heap_scan.held_xids.add_page(page)?;
                page.skip_filter = heap_scan.rewrite.get_skip_filter();
                heap_scan.byte_series.push_cumulative(heap_scan.rewrite.output.current.heap.bytes);
                heap_scan.row_series.push_cumulative(heap_scan.rewrite.output.current.heap.tuple_count);
                Ok(())
            })?;
        }
        heap_scan.rewrite.finish();
        heap_scan.rebuilt_pages = heap_scan.estimate_rebuilt_pages();
        Ok(heap_scan)
    }

    pub fn get_held_xid(&self) -> Option<Xid> {
        self.held_xids.find_median(self.horizon)
    }

    /// The fraction of the heap that a rewrite reclaims at least.
    pub fn get_bloat_fraction(&self) -> f64 {
        1.0 - self.rebuilt_pages.current.high / f64::from(self.sample.relation_page_count.max(1))
    }

    /// Reads `relation` backwards, as `count_nondeletable_pages` does. For a sample, it stops once VACUUM is certain to truncate.
    pub fn count_trailing_empty_pages(
        &self,
        relation: &Relation,
        sample: BlockSample,
        row: &mut BloatRow,
    ) -> Result<()> {
        let (has_found_tuple, mut trailing_empty_pages) = (Cell::new(false), 0);
        let limit = if sample.is_full_scan() {
            sample.relation_page_count
        } else {
            get_min_truncation_pages(sample.relation_page_count)
        } as usize;
        let blocks = (0..sample.relation_page_count).rev().take(limit).take_while(|_| !has_found_tuple.get());
        if row.reclaimable_bytes > Some(0) {
            PageReader::new(relation).scan_classified_pages(blocks.map(BlockNumber), self.horizon, |page| {
                page.for_each_tuple(|_, state| {
                    has_found_tuple.set(has_found_tuple.get() || is_retained(state));
                    Ok(())
                })?;
                trailing_empty_pages += u32::from(!has_found_tuple.get());
                Ok(())
            })?;
            row.details.is_trailing_count_exact =
                has_found_tuple.get() || trailing_empty_pages == sample.relation_page_count;
        }
        row.details.trailing_empty_pages = trailing_empty_pages;
        Ok(())
    }

    fn get_output(&self) -> ByHorizon<&RewriteOutput> {
        self.rewrite.output.as_by_horizon()
    }

    /// The rows that a rewrite keeps at the current xmin horizon.
    pub fn estimate_row_count(&self) -> Estimate {
        if self.sample.is_full_scan() {
            Estimate::exact(self.get_output().current.heap.tuple_count as f64)
        } else {
            self.row_series.estimate_total(self.sample, 1.0)
        }
    }

    /// The fraction of those rows that a rewrite keeps after the xmin horizon has advanced.
    pub fn get_advanced_fraction(&self) -> f64 {
        compute_advanced_fraction(self.get_output().map(|output| output.heap.tuple_count))
    }

    fn estimate_rebuilt_pages(&self) -> ByHorizon<Estimate> {
        let packers = self.get_output().map(|output| &output.heap);
        if self.sample.is_full_scan() {
            return packers.map(|packer| Estimate::exact(packer.page_count as f64));
        }
        let current =
            extrapolate_pages(packers.current, self.byte_series.estimate_total(self.sample, USABLE_BYTES as f64));
        let advanced_fraction = compute_advanced_fraction(packers.map(|packer| packer.bytes));
        ByHorizon { current, advanced: Estimate::exact(current.value * advanced_fraction) }
    }

    pub fn estimate_heap(&self) -> RebuildEstimate {
        let packers = self.get_output().map(|output| &output.heap);
        let bloat_stats = self.rewrite.heap_bloat;
        let shrunk_bytes = bloat_stats.retained_bytes as f64 - packers.current.bytes as f64;
        let overhead = packers.current.get_pages_per_byte() * PAGE_SIZE as f64;
        let growth_cause =
            match (shrunk_bytes < 0.0, self.descriptor.columns.iter().any(|column| column.missing_value.is_some())) {
                (true, true) => BloatCause::AddedColumnDefault,
                (true, false) => BloatCause::ChangedColumns,
                (false, _) if self.descriptor.fillfactor < 100 => BloatCause::LowerFillfactor,
                (false, _) => BloatCause::LooserHeapPacking,
            };
        RebuildEstimate {
            method: if self.sample.is_full_scan() { EstimationMethod::Exact } else { EstimationMethod::Sampled },
            current_pages: self.rebuilt_pages.current,
            advanced_pages: self.rebuilt_pages.advanced.value,
            causes: list_causes(
                bloat_stats,
                self.sample.scale_factor(),
                self.sample.relation_page_count,
                overhead,
                shrunk_bytes,
            ),
            growth_cause,
            details: RebuildDetails::default(),
        }
    }

    /// The number of TOAST chunks after the rewrite, estimated from the heap alone.
    pub fn estimate_chunk_count(&self) -> Estimate {
        let output = self.get_output().current;
        let relative_error =
            if self.sample.is_full_scan() { 0.0 } else { 2.0 / (output.toast_value_count.max(1) as f64).sqrt() };
        Estimate::exact(output.toast.tuple_count as f64 * self.sample.scale_factor())
            .multiply(Estimate::from_margin(1.0, relative_error))
    }

    /// Also returns the number of chunks, for the index.
    pub fn estimate_toast(&self, toast: &Relation, sample: BlockSample) -> Result<(RebuildEstimate, Estimate)> {
        let packers = self.get_output().map(|output| &output.toast);
        let bloat_stats = self.rewrite.toast_bloat;
        let shrunk_bytes = bloat_stats.retained_bytes as f64 - packers.current.bytes as f64;
        let overhead = packers.current.get_pages_per_byte() * PAGE_SIZE as f64;
        let causes =
            list_causes(bloat_stats, self.sample.scale_factor(), sample.relation_page_count, overhead, shrunk_bytes);
        let build_estimate = |method, current_pages, advanced_pages| RebuildEstimate {
            method,
            current_pages,
            advanced_pages,
            causes,
            growth_cause: BloatCause::ChangedStorageSettings,
            details: RebuildDetails::default(),
        };
        if self.sample.is_full_scan() || !self.descriptor.has_toast_relation {
            let pages = packers.map(|packer| packer.page_count as f64);
            return Ok((
                build_estimate(EstimationMethod::Exact, Estimate::exact(pages.current), pages.advanced),
                self.estimate_chunk_count(),
            ));
        }

        // A heap sample could miss a few very large values, so the TOAST relation is sampled too.
        // The heap sample then gives the fraction of the existing chunk bytes that the rewrite stores again.
        let (mut existing_chunks, mut chunk_series, mut advanced_bytes) =
            (HeapPagePacker::new(100), TotalEstimator::default(), 0);
        PageReader::new(toast).scan_classified_pages(sample.iter_blocks(), self.horizon, |page| {
            page.for_each_tuple(|chunk, state| {
                if is_retained(state) {
                    existing_chunks.add_tuple(chunk.length());
                    advanced_bytes += if state == TupleStatus::RecentlyDead {
                        0
                    } else {
                        (chunk.length() + LINE_POINTER_SIZE) as u64
                    };
                }
                Ok(())
            })?;
            chunk_series.push_cumulative(existing_chunks.bytes);
            Ok(())
        })?;
        let existing_bytes = chunk_series.estimate_total(sample, USABLE_BYTES as f64);
        let relative_error = 2.0 / (self.get_output().current.toast_value_count.max(1) as f64).sqrt();
        let chunk_bytes = match packers.current.bytes as f64 / bloat_stats.retained_bytes as f64 {
            size_ratio if bloat_stats.retained_bytes > 0 => {
                existing_bytes.multiply(Estimate::from_margin(size_ratio, (1.0 - size_ratio).abs() * relative_error))
            }
            _ => {
                let new_bytes = packers.current.bytes as f64 * self.sample.scale_factor();
                Estimate {
                    high: existing_bytes.high + new_bytes * (1.0 + relative_error),
                    ..existing_bytes.add_constant(new_bytes).reduce_lower_bound(new_bytes * relative_error)
                }
            }
        };
        let packer = if packers.current.page_count > 1 { packers.current } else { &existing_chunks };
        let current_pages = extrapolate_pages(packer, chunk_bytes);
        let chunk_count = chunk_bytes.multiply(Estimate::exact(packer.tuple_count as f64 / packer.bytes.max(1) as f64));
        let is_any_held = advanced_bytes * 100 < existing_chunks.bytes * 99;
        let advanced_pages = if is_any_held {
            current_pages.value * advanced_bytes as f64 / existing_chunks.bytes as f64
        } else {
            current_pages.value
        };
        Ok((build_estimate(EstimationMethod::Sampled, current_pages, advanced_pages), chunk_count))
    }

    pub fn estimate_toast_index(&self, chunk_count: Estimate) -> RebuildEstimate {
        let build_estimate = |method, current_pages, advanced_pages| RebuildEstimate {
            method,
            current_pages,
            advanced_pages,
            causes: vec![(BloatCause::FreeSpace, 1.0)],
            growth_cause: BloatCause::UnorderedToastValues,
            details: RebuildDetails::default(),
        };
        let output = self.get_output();
        match (&output.current.toast_index, &output.advanced.toast_index) {
            _ if !self.descriptor.has_toast_relation => {
                build_estimate(EstimationMethod::Exact, Estimate::exact(0.0), 0.0)
            }
            (Some(current), Some(advanced)) => build_estimate(
                EstimationMethod::Exact,
                Estimate::exact(current.count_pages() as f64),
                advanced.count_pages() as f64,
            ),
            _ => {
                // Ascending inserts fill leaf pages to 90%, and random inserts to about 70%.
                let out_of_order_fraction = 2.0 * output.current.out_of_order_value_count as f64
                    / output.current.toast_value_count.max(1) as f64;
                let compute_pages = |chunk_count: f64, fill_fraction: f64| {
                    toast_index::count_total_pages(
                        (chunk_count * INDEX_ITEM_BYTES as f64 / fill_fraction / ITEM_SPACE as f64).ceil() as u64,
                    ) as f64
                };
                let value = compute_pages(chunk_count.value, 0.895 - 0.2 * out_of_order_fraction.min(1.0));
                let current_pages = Estimate {
                    value,
                    low: compute_pages(chunk_count.low, 0.95),
                    high: compute_pages(chunk_count.high, 0.45),
                };
                build_estimate(
                    EstimationMethod::Estimated,
                    current_pages,
                    value * compute_advanced_fraction(output.map(|output| output.toast.tuple_count)),
                )
            }
        }
    }
}

fn compute_advanced_fraction(counts: ByHorizon<u64>) -> f64 {
    if counts.current == 0 { 1.0 } else { counts.advanced as f64 / counts.current as f64 }
}
