//! Estimates an SP-GiST index: the retained leaf tuples, and inner tuples in proportion.

use common::error::Result;
use page::{Page, Tid, read_u16, read_u32};
use stats::sampling::Estimate;

use super::model::{IndexModel, IndexModelInput, estimate_pages_from_fill, get_item_size, iter_normal_items};

pub(super) fn create_model(input: IndexModelInput<'_>) -> Box<dyn IndexModel + '_> {
    Box::new(SpGistModel { input, leaf_bytes: 0.0, current_leaf_bytes: 0.0, inner_bytes: 0.0 })
}

/// Estimates the output of `spgbuild` (spginsert.c).
struct SpGistModel<'a> {
    input: IndexModelInput<'a>,
    leaf_bytes: f64,
    current_leaf_bytes: f64,
    inner_bytes: f64,
}

impl IndexModel for SpGistModel<'_> {
    fn add_page(&mut self, page: Page<'_>) -> Result<()> {
        const META_OR_DELETED: u16 = 3;
        const LEAF: u16 = 4;
        let flags = read_u16(page.special(), 0);
        if page.is_new() || flags & META_OR_DELETED != 0 {
            return Ok(());
        }
        for item in iter_normal_items(page) {
            let item = item?;
            // The low two bits are tupstate, which distinguishes a live tuple from a redirect or a placeholder.
            let is_live = read_u32(item, 0) & 3 == 0;
            if flags & LEAF == 0 {
                self.inner_bytes += get_item_size(item);
            } else {
                self.current_leaf_bytes += get_item_size(item);
                self.leaf_bytes += if is_live {
                    self.input.retention.count_for_tid(Tid::read_from(item, 6)) * get_item_size(item)
                } else {
                    0.0
                };
            }
        }
        Ok(())
    }

    fn estimate_pages(&self) -> Estimate {
        let inner_bytes = self.inner_bytes * self.leaf_bytes / self.current_leaf_bytes.max(1.0);
        let fill = self.input.storage_parameter.unwrap_or(80) as f64 / 100.0;
        // The metapage, the root page and the root page for NULLs.
        estimate_pages_from_fill((self.leaf_bytes + inner_bytes) * self.input.scale_factor, 0.4 + 0.45 * fill, 0.3, 1.0)
            .add_constant(3.0)
            .reduce_lower_bound(1.0)
    }
}
