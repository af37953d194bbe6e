//! Finds the lowest page with enough free space, as compaction in place fills a heap.

use std::ops::Range;

use page::PAGE_SIZE;
use page::heap::{MAX_TUPLES_PER_PAGE, USABLE_BYTES};
use page::{LINE_POINTER_SIZE, max_align};

/// The free space that a page must have to receive a tuple of `length` bytes from another page.
/// Mirrors targetFreeSpace in `RelationGetBufferForTuple` (hio.c). Before 14 a large tuple is stricter, and extends the heap.
pub fn get_required_free_space(length: usize, fillfactor: usize) -> usize {
    const NEARLY_EMPTY_BYTES: usize =
        USABLE_BYTES - max_align(LINE_POINTER_SIZE) - MAX_TUPLES_PER_PAGE / 8 * LINE_POINTER_SIZE;
    let reserved_bytes = PAGE_SIZE * (100 - fillfactor.min(100)) / 100;
    (max_align(length) + reserved_bytes).min(NEARLY_EMPTY_BYTES).max(max_align(length))
}

/// The free space of consecutive pages, in a binary tree of maxima. When it is full, it forgets its pages and continues.
pub struct FirstFitTree {
    /// The root is node 1, and the second half has the leaves.
    nodes: Vec<u16>,
    blocks: Range<u32>,
}

impl FirstFitTree {
    /// Has room for `page_count` pages, or as many as fit in `memory_bytes`.
    pub fn new(page_count: u32, memory_bytes: usize) -> Self {
        let max_leaf_count = 1 << (memory_bytes / (2 * size_of::<u16>())).max(1).ilog2();
        Self { nodes: vec![0; 2 * (page_count as usize).next_power_of_two().min(max_leaf_count)], blocks: 0..0 }
    }

    fn get_leaf_count(&self) -> usize {
        self.nodes.len() / 2
    }

    /// The block that the next `push` describes.
    pub fn get_end_block(&self) -> u32 {
        self.blocks.end
    }

    pub fn has_all_pages(&self) -> bool {
        self.blocks.start == 0
    }

    pub fn push(&mut self, free_bytes: usize) {
        if self.blocks.len() == self.get_leaf_count() {
            self.nodes.fill(0);
            self.blocks.start = self.blocks.end;
        }
        self.blocks.end += 1;
        self.set(self.blocks.end - 1, free_bytes);
    }

    pub fn get(&self, block: u32) -> usize {
        self.find_leaf(block).map_or(0, |leaf| self.nodes[leaf].into())
    }

    fn find_leaf(&self, block: u32) -> Option<usize> {
        self.blocks.contains(&block).then(|| self.get_leaf_count() + (block - self.blocks.start) as usize)
    }

    pub fn set(&mut self, block: u32, free_bytes: usize) {
        let Some(mut node) = self.find_leaf(block) else { return };
        self.nodes[node] = free_bytes.min(PAGE_SIZE) as u16;
        while node > 1 {
            node /= 2;
            self.nodes[node] = self.nodes[2 * node].max(self.nodes[2 * node + 1]);
        }
    }

    /// The lowest block from `first_block` on that has at least `required_bytes`, which must be positive.
    pub fn find_block(&self, required_bytes: usize, first_block: u32) -> Option<u32> {
        let has_space = |node: usize| usize::from(self.nodes[node]) >= required_bytes;
        let mut node = self.find_leaf(first_block.max(self.blocks.start))?;
        while !has_space(node) {
            // The next subtree to the right: the sibling of the nearest ancestor that is a left child.
            node >>= node.trailing_ones();
            if node == 0 {
                return None;
            }
            node += 1;
        }
        while node < self.get_leaf_count() {
            node = 2 * node + usize::from(!has_space(2 * node));
        }
        Some(self.blocks.start + (node - self.get_leaf_count()) as u32)
    }
}
