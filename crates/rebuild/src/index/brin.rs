//! Estimates a BRIN index: a summary tuple and a range map entry for each block range.

use common::error::Result;
use page::{Page, read_u16};
use stats::sampling::Estimate;

use super::model::{IndexModel, IndexModelInput, estimate_pages_from_fill, get_item_size, iter_normal_items};

pub(super) fn create_model(input: IndexModelInput<'_>) -> Box<dyn IndexModel + '_> {
    Box::new(BrinModel { input, summary_count: 0.0, bytes: 0.0 })
}

/// Estimates the output of `brinbuild` (brin.c).
struct BrinModel<'a> {
    input: IndexModelInput<'a>,
    summary_count: f64,
    bytes: f64,
}

impl IndexModel for BrinModel<'_> {
    fn add_page(&mut self, page: Page<'_>) -> Result<()> {
        const REGULAR_PAGE: u16 = 0xF093;
        if read_u16(page.special(), 6) == REGULAR_PAGE {
            for item in iter_normal_items(page) {
                self.summary_count += 1.0;
                self.bytes += get_item_size(item?);
            }
        }
        Ok(())
    }

    fn estimate_pages(&self) -> Estimate {
        const REVMAP_PAGE_MAXITEMS: f64 = 1360.0;
        let range_count =
            (self.input.heap_page_count / self.input.storage_parameter.unwrap_or(128) as f64).ceil().max(1.0);
        let mean_summary_bytes = if self.summary_count > 0.0 { self.bytes / self.summary_count } else { 32.0 };
        // The size of a variable-length summary depends on the rows in its block range.
        let Estimate { value, low, high } = estimate_pages_from_fill(range_count * mean_summary_bytes, 0.99, 0.4, 2.0);
        Estimate { value: value.ceil(), low: low.ceil(), high }
            .add_constant(1.0 + (range_count / REVMAP_PAGE_MAXITEMS).ceil())
    }
}
