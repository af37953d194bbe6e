//! Estimates a GiST index from its retained leaf tuples.

use common::error::Result;
use page::{Page, Tid, read_u16};
use stats::sampling::Estimate;

use super::model::{IndexModel, IndexModelInput, estimate_pages_from_fill, get_item_size, iter_normal_items};

pub(super) fn create_model(input: IndexModelInput<'_>) -> Box<dyn IndexModel + '_> {
    Box::new(GistModel { input, leaf_bytes: 0.0 })
}

/// Estimates the output of `gistbuild` (gistbuild.c).
struct GistModel<'a> {
    input: IndexModelInput<'a>,
    leaf_bytes: f64,
}

impl IndexModel for GistModel<'_> {
    fn add_page(&mut self, page: Page<'_>) -> Result<()> {
        const LEAF: u16 = 1;
        const DELETED: u16 = 2;
        if read_u16(page.special(), 12) & (LEAF | DELETED) == LEAF {
            for item in iter_normal_items(page) {
                let item = item?;
                self.leaf_bytes += self.input.retention.count_for_tid(Tid::read_from(item, 0)) * get_item_size(item);
            }
        }
        Ok(())
    }

    fn estimate_pages(&self) -> Estimate {
        let fill = self.input.storage_parameter.unwrap_or(90) as f64 / 100.0;
        estimate_pages_from_fill(self.leaf_bytes * self.input.scale_factor, 0.8 * fill, 0.33 * fill, 1.0)
            .add_constant(1.0)
    }
}
