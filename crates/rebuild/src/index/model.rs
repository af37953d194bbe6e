//! The interface of the estimates for access methods whose build depends on operator classes or is randomized.
//! Each model sums the retained entries, and divides by the page fill fraction after a build.

use common::error::Result;
use page::heap::USABLE_BYTES;
use page::{PAGE_SIZE, Page, Tid};
use stats::sampling::Estimate;

use crate::page_packer;
use crate::retained_tids::RetainedTidMap;

/// Which index entries a rebuild retains.
#[derive(Clone, Copy)]
pub enum TidRetention<'a> {
    Exact {
        retained_tids: &'a RetainedTidMap,
        is_horizon_advanced: bool,
    },
    /// Each entry is retained with this probability.
    Probability(f64),
}

impl TidRetention<'_> {
    pub(super) fn count_for_tid(self, tid: Tid) -> f64 {
        match self {
            Self::Exact { retained_tids, is_horizon_advanced: false } => {
                retained_tids.count_for_tid(tid).current.into()
            }
            Self::Exact { retained_tids, is_horizon_advanced: true } => {
                retained_tids.count_for_tid(tid).advanced.into()
            }
            Self::Probability(probability) => probability,
        }
    }
}

/// A model's inputs other than the index pages.
#[derive(Clone, Copy)]
pub struct IndexModelInput<'a> {
    pub retention: TidRetention<'a>,
    /// The size of the table after its rewrite.
    pub row_count: f64,
    pub heap_page_count: f64,
    /// The index's page count divided by the number of pages read.
    pub scale_factor: f64,
    /// The index's fillfactor, or pages_per_range for BRIN, if it is set.
    pub storage_parameter: Option<usize>,
}

pub trait IndexModel {
    fn add_page(&mut self, page: Page<'_>) -> Result<()>;
    fn estimate_pages(&self) -> Estimate;

    /// An upper bound of a build's temporary file size. The files hold each entry once, without free space.
    fn estimate_sort_bytes(&self) -> f64 {
        self.estimate_pages().value * PAGE_SIZE as f64
    }
}

/// The page count for `bytes` at `expected_fill`, with bounds from `min_fill` and `max_fill`.
pub(super) fn estimate_pages_from_fill(bytes: f64, expected_fill: f64, min_fill: f64, max_fill: f64) -> Estimate {
    let pages_at_fill = |fill: f64| bytes / fill / USABLE_BYTES as f64;
    Estimate { value: pages_at_fill(expected_fill), low: pages_at_fill(max_fill), high: pages_at_fill(min_fill) + 2.0 }
}

pub(super) fn get_item_size(item: &[u8]) -> f64 {
    page_packer::get_item_size(item.len()) as f64
}

/// The items of `LP_NORMAL` line pointers.
pub(super) fn iter_normal_items<'a>(page: Page<'a>) -> impl Iterator<Item = Result<&'a [u8]>> {
    page.line_pointers().filter(|pointer| pointer.is_normal()).map(move |pointer| page.decode_item(pointer, Ok))
}
