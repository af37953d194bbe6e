//! Counts the heap pages that tuples fill in the order given, as a rewrite writes them.

use page::heap::USABLE_BYTES;
use page::{LINE_POINTER_SIZE, PAGE_SIZE, max_align};

/// The page space that a tuple of `length` bytes uses, with alignment padding and its line pointer.
#[inline]
pub fn get_item_size(length: usize) -> usize {
    max_align(length) + LINE_POINTER_SIZE
}

/// Reproduces the page filling of `raw_heap_insert` (rewriteheap.c).
/// MaxHeapTuplesPerPage needs no test, because no more tuples of the minimum size fit on a page.
#[derive(Clone)]
pub struct HeapPagePacker {
    target_free_space: usize,
    free_bytes: usize,
    pub page_count: u64,
    pub tuple_count: u64,
    /// The sum of `get_item_size` over the tuples.
    pub bytes: u64,
}

impl HeapPagePacker {
    /// Reserves `RelationGetTargetPageFreeSpace` (rel.h) on each page.
    pub fn new(fillfactor: usize) -> Self {
        Self {
            target_free_space: PAGE_SIZE * (100 - fillfactor.min(100)) / 100,
            free_bytes: 0,
            page_count: 0,
            tuple_count: 0,
            bytes: 0,
        }
    }

    #[inline]
    pub fn add_tuple(&mut self, length: usize) {
        self.add_item_sizes(std::iter::once(get_item_size(length)));
    }

    /// An item size of 0 means no tuple, which saves the caller an unpredictable branch.
    #[inline]
    pub fn add_item_sizes(&mut self, item_sizes: impl Iterator<Item = usize>) {
        let Self { target_free_space, mut free_bytes, mut page_count, mut tuple_count, mut bytes } = *self;
        for item_size in item_sizes {
            if item_size + target_free_space > free_bytes && item_size > 0 {
                std::hint::cold_path();
                (page_count, free_bytes) = (page_count + 1, USABLE_BYTES.max(item_size));
            }
            (free_bytes, tuple_count, bytes) =
                (free_bytes - item_size, tuple_count + u64::from(item_size > 0), bytes + item_size as u64);
        }
        *self = Self { target_free_space, free_bytes, page_count, tuple_count, bytes };
    }

    /// Pages per byte of tuples, excluding the partly filled last page.
    pub fn get_pages_per_byte(&self) -> f64 {
        match self.page_count {
            0 | 1 => 1.0 / (USABLE_BYTES - self.target_free_space) as f64,
            page_count => (page_count - 1) as f64 / (self.bytes - (USABLE_BYTES - self.free_bytes) as u64) as f64,
        }
    }
}
