//! Chooses the pages that receive moved rows and TOAST chunks: always the lowest that have room.

use common::error::Result;
use page::LINE_POINTER_SIZE;
use rebuild::first_fit::FirstFitTree;
use rebuild::page_packer::get_item_size;

use crate::maintenance::step::context::BatchLimit;
use crate::pg::catalog::relation::Relation;
use crate::pg::heap::free_space::FSM_STEP_BYTES;
use crate::pg::heap::pinned_page::PinnedPage;
use crate::pg::ipc::interrupt;
use crate::pg::utils::guc;

#[derive(Clone, Copy, PartialEq)]
pub enum SearchResult {
    Found(u32),
    NoSpace,
    LimitReached,
}

/// Other sessions write to the same pages, so each page is read again before it is chosen.
pub struct Destinations(FirstFitTree);

impl Destinations {
    pub fn new(page_count: u32) -> Self {
        Self(FirstFitTree::new(page_count, guc::get_maintenance_memory() / 4))
    }

    /// No page from this one on has been chosen.
    pub fn get_end_block(&self) -> u32 {
        self.0.get_end_block()
    }

    /// The first page in `blocks` with `required_bytes` of free space. After `limit`, the next search continues where this one has stopped.
    pub fn find_page(
        &mut self,
        relation: &Relation,
        required_bytes: usize,
        blocks: std::ops::Range<u32>,
        limit: &BatchLimit,
    ) -> Result<SearchResult> {
        loop {
            let block = self.0.find_block(required_bytes, blocks.start).unwrap_or(self.0.get_end_block());
            if block >= blocks.end {
                return Ok(SearchResult::NoSpace);
            }
            let free_bytes = PinnedPage::new(relation, block).get_free_space()?;
            if block == self.0.get_end_block() {
                self.0.push(free_bytes);
            } else if free_bytes != self.0.get(block) {
                self.0.set(block, free_bytes);
            }
            if free_bytes >= required_bytes && block >= blocks.start {
                return Ok(SearchResult::Found(block));
            }
            if limit.is_reached() {
                return Ok(SearchResult::LimitReached);
            }
            interrupt::check_for_interrupts();
        }
    }

    /// The server places chunks itself. So this verifies that `chunk_count` chunks of up to `chunk_length` bytes fit before
    /// `end_block`, enters their pages in the free space map, and returns the first.
    pub fn find_chunk_pages(
        &mut self,
        toast: &Relation,
        chunk_count: usize,
        chunk_length: usize,
        end_block: u32,
        limit: &BatchLimit,
    ) -> Result<SearchResult> {
        let required_bytes = chunk_length.next_multiple_of(FSM_STEP_BYTES);
        let (mut first_block, mut next_block, mut fitting_count) = (None, 0, 0);
        while fitting_count < chunk_count {
            let block = match self.find_page(toast, required_bytes, next_block..end_block, limit)? {
                SearchResult::Found(block) => block,
                failure => return Ok(failure),
            };
            let free_bytes = self.0.get(block);
            if toast.get_recorded_free_space(block) < required_bytes {
                toast.record_free_space(block, free_bytes);
                toast.propagate_free_space(block..block + 1);
            }
            fitting_count += (free_bytes + LINE_POINTER_SIZE) / get_item_size(chunk_length);
            (first_block, next_block) = (first_block.or(Some(block)), block + 1);
        }
        Ok(first_block.map_or(SearchResult::NoSpace, SearchResult::Found))
    }
}
