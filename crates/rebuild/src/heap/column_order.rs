//! Estimates the space lost to alignment padding between columns, from a sample of the rewritten tuples.

use std::cmp::Reverse;

use page::columns::AttrLength;

use crate::heap_descriptor::HeapDescriptor;
use crate::page_packer::HeapPagePacker;
use crate::toast::simulator::ToastSimulator;

pub struct ColumnOrder {
    /// The zero-based column indexes, in the recommended order.
    pub order: Vec<usize>,
    /// Whether `order` differs from the table's column order.
    pub is_reordered: bool,
    current_packer: HeapPagePacker,
    reordered_packer: HeapPagePacker,
}

impl ColumnOrder {
    /// Sorts by descending alignment, with variable-length columns last. Fixed-length columns then need no padding
    /// if their lengths are multiples of their alignments.
    pub fn new(table: &HeapDescriptor) -> Self {
        let mut order: Vec<usize> =
            (0..table.columns.len()).filter(|&column_index| !table.columns[column_index].is_dropped).collect();
        order.sort_by_key(|&column_index| {
            let layout = table.columns[column_index].layout;
            match layout.length {
                AttrLength::Fixed(length) => {
                    (false, Reverse(layout.alignment), length % u16::from(layout.alignment) != 0)
                }
                _ => (true, Reverse(layout.alignment), false),
            }
        });
        let is_reordered = !order.iter().copied().eq(0..table.columns.len());
        Self {
            order,
            is_reordered,
            current_packer: HeapPagePacker::new(table.fillfactor),
            reordered_packer: HeapPagePacker::new(table.fillfactor),
        }
    }

    pub fn add_tuple(&mut self, length: usize, toast_simulator: &ToastSimulator<'_>) {
        self.current_packer.add_tuple(length);
        self.reordered_packer.add_tuple(toast_simulator.compute_length_in_order(&self.order));
    }

    /// The pages that reordering saves, given the `page_count` after a rewrite.
    pub fn estimate_pages_saved(&self, page_count: f64) -> f64 {
        let size_ratio = self.reordered_packer.get_pages_per_byte() * self.reordered_packer.bytes as f64
            / (self.current_packer.get_pages_per_byte() * self.current_packer.bytes as f64);
        if size_ratio < 1.0 { page_count * (1.0 - size_ratio) } else { 0.0 }
    }
}
