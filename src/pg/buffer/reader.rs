//! Read-only scans of a relation's pages through the buffer manager.

use std::cell::Cell;
use std::collections::VecDeque;

use common::error::{Error, Result};
use common::ids::{BlockNumber, Xid};
use common::sqlstate::SqlState;
use page::classified::ClassifiedPage;
use page::heap::{HeapTuple, TUPLE_HEADER_SIZE};
use page::visibility::TupleStatus;
use page::{LINE_POINTER_SIZE, LinePointer, PAGE_HEADER_SIZE, PAGE_SIZE, Page};
use pgrx::pg_sys;

use super::page_source::BufferSource;
use super::pin::{BufferRing, CACHE_LINE_BYTES, PinnedBuffer, prefetch_address};
use super::throttle::ScanThrottle;
use crate::pg::catalog::relation::Relation;
use crate::pg::compat;
use crate::pg::xact::xact_status;

/// Pages pinned ahead of the visitor, so that their first cache lines are prefetched in time.
const LOOKAHEAD_PAGES: usize = 4;
const HEADER_CACHE_LINES: usize = 5;
/// On a page with more items, they are close enough together for the hardware prefetcher.
const MAX_PREFETCHED_ITEMS: usize = 48;
const PAGE_CACHE_LINES: usize = PAGE_SIZE / CACHE_LINE_BYTES;
const NO_PREFETCH_CURSOR: (*const u8, usize) = (std::ptr::null(), PAGE_SIZE);

/// Visits one relation's pages, within the limits of `ScanThrottle`.
pub struct PageReader<'a> {
    ring: BufferRing<'a>,
    throttle: ScanThrottle,
    /// Whether the visitor is expected to read all of the next page.
    reads_tuples: Cell<bool>,
    /// The address of a page pinned ahead, or null, and the offset of the next line pointer whose tuple to prefetch.
    prefetch_cursor: Cell<(*const u8, usize)>,
}

impl<'a> PageReader<'a> {
    pub fn new(relation: &'a Relation) -> Self {
        Self {
            ring: BufferRing::new(relation),
            throttle: ScanThrottle::from_settings(),
            reads_tuples: Cell::new(false),
            prefetch_cursor: Cell::new(NO_PREFETCH_CURSOR),
        }
    }

    /// Prefetches the next tuple of an upcoming page into the CPU cache. A visitor of `scan_pages` calls it for each
    /// tuple that it reads: the CPU drops most prefetch hints that are issued in a burst.
    #[inline]
    pub fn prefetch_next_tuple(&self) {
        let (page, offset) = self.prefetch_cursor.get();
        if offset < PAGE_SIZE {
            // SAFETY: an aligned read within a pinned page. It may be stale, which is harmless for a prefetch.
            let line_pointer =
                LinePointer::new(&unsafe { page.add(offset).cast::<u32>().read_volatile() }.to_le_bytes());
            prefetch_address(page.wrapping_add(line_pointer.offset() + TUPLE_HEADER_SIZE));
            self.prefetch_cursor.set((page, offset + LINE_POINTER_SIZE));
        }
    }

    /// Calls `visit` for each block, under a share lock on its buffer: it must not read other pages.
    pub fn scan_pages(
        &self,
        blocks: impl Iterator<Item = BlockNumber>,
        mut visit: impl FnMut(BlockNumber, Page<'_>) -> Result<()>,
    ) -> Result<()> {
        self.for_each_pinned_buffer(blocks, |pinned| {
            let block = pinned.block;
            self.visit_and_release(pinned, |page| visit(block, page))
        })
    }

    /// Calls `visit` with a copy of each heap page and the status of its tuples. No buffer lock is held.
    pub fn scan_classified_pages(
        &self,
        blocks: impl Iterator<Item = BlockNumber>,
        horizon: impl Into<Xid>,
        visit: impl FnMut(&mut ClassifiedPage) -> Result<()>,
    ) -> Result<()> {
        let mut checker = xact_status::create_visibility_checker(self.ring.relation.snapshot(), horizon);
        self.scan_with_classifier(blocks, |tuple| checker.get_status(tuple), visit)
    }

    /// Calls `visit` with each tuple and its status under the statement's MVCC snapshot. No buffer lock is held.
    /// The snapshot prevents removal of the TOAST values of visible tuples.
    pub fn scan_with_snapshot(
        &self,
        blocks: impl Iterator<Item = BlockNumber>,
        mut visit: impl FnMut(HeapTuple<'_>, TupleStatus) -> Result<()>,
    ) -> Result<()> {
        let mut checker = xact_status::create_visibility_checker(
            self.ring.relation.snapshot(),
            self.ring.relation.get_current_horizon(),
        );
        self.scan_with_classifier(
            blocks,
            |tuple| checker.get_status_in_snapshot(tuple),
            |page| page.for_each_tuple(&mut visit),
        )
    }

    /// Calls `visit` with each tuple that is visible to the statement's MVCC snapshot. No buffer lock is held.
    pub fn scan_visible_tuples(&self, mut visit: impl FnMut(HeapTuple<'_>) -> Result<()>) -> Result<()> {
        self.scan_with_snapshot(self.ring.relation.iter_blocks(), |tuple, status| {
            if status.is_visible() { visit(tuple) } else { Ok(()) }
        })
    }

    #[inline]
    fn scan_with_classifier(
        &self,
        blocks: impl Iterator<Item = BlockNumber>,
        mut classify: impl FnMut(HeapTuple<'_>) -> Result<TupleStatus>,
        mut visit: impl FnMut(&mut ClassifiedPage) -> Result<()>,
    ) -> Result<()> {
        let mut classified_page = ClassifiedPage::new();
        self.for_each_pinned_buffer(blocks, |pinned| {
            let block = pinned.block;
            let classify = |tuple: HeapTuple<'_>| {
                self.prefetch_next_tuple();
                classify(tuple)
            };
            self.visit_and_release(pinned, |page| classified_page.load(block, page, classify))?;
            self.reads_tuples.set(classified_page.has_tuples);
            visit(&mut classified_page).map_err(|error| self.add_block_context(error, block))
        })
    }

    #[inline]
    fn for_each_pinned_buffer(
        &self,
        blocks: impl Iterator<Item = BlockNumber>,
        mut process_buffer: impl FnMut(PinnedBuffer) -> Result<()>,
    ) -> Result<()> {
        let mut source = BufferSource::new(&self.ring, blocks.map(|block| block.0));
        let mut lookahead = VecDeque::with_capacity(LOOKAHEAD_PAGES);
        loop {
            while lookahead.len() < LOOKAHEAD_PAGES
                && let Some(pinned) = source.next()
            {
                pinned.prefetch_cache_lines(0..HEADER_CACHE_LINES);
                lookahead.push_back(pinned);
            }
            let Some(pinned) = lookahead.pop_front() else { return Ok(()) };
            if let Some(next) = lookahead.front().filter(|_| self.reads_tuples.get()) {
                next.prefetch_cache_lines(HEADER_CACHE_LINES..PAGE_CACHE_LINES);
            }
            self.throttle.check_before_read(self.ring.relation.snapshot())?;
            self.prefetch_cursor
                .set(lookahead.get(1).map_or(NO_PREFETCH_CURSOR, |upcoming| (upcoming.address(), PAGE_HEADER_SIZE)));
            let result = process_buffer(pinned);
            self.prefetch_cursor.set(NO_PREFETCH_CURSOR);
            result?;
        }
    }

    /// Like `scan_pages`, for a linked list of pages. `visit` returns false to stop.
    pub fn follow_page_chain(
        &self,
        first_block: BlockNumber,
        get_next_block: impl Fn(Page<'_>) -> Result<Option<BlockNumber>>,
        mut visit: impl FnMut(Page<'_>) -> Result<bool>,
    ) -> Result<()> {
        let mut current = self.ring.pin_block(first_block);
        loop {
            self.throttle.check_before_read(self.ring.relation.snapshot())?;
            // Peek first, to prefetch the items and the next page's header and special space. The link may then change.
            let prefetch_items = |page: Page<'_>| {
                let items = page.line_pointers().take(MAX_PREFETCHED_ITEMS);
                items.for_each(|item| prefetch_address(current.address().wrapping_add(item.offset())));
                get_next_block(page)
            };
            let predicted = self.peek_page(&current, prefetch_items)?.map(|block| self.ring.pin_block(block));
            if let Some(predicted) = &predicted {
                predicted.prefetch_cache_lines(0..HEADER_CACHE_LINES);
                predicted.prefetch_cache_lines(PAGE_CACHE_LINES - 1..PAGE_CACHE_LINES);
            }
            let Some(next) =
                self.visit_and_release(current, |page| if visit(page)? { get_next_block(page) } else { Ok(None) })?
            else {
                return Ok(());
            };
            current =
                predicted.filter(|predicted| predicted.block == next).unwrap_or_else(|| self.ring.pin_block(next));
        }
    }

    /// Calls `visit` for one page, with the same restriction as `scan_pages`.
    pub fn read_page<T>(&self, block: BlockNumber, visit: impl FnOnce(Page<'_>) -> Result<T>) -> Result<T> {
        self.throttle.check_before_read(self.ring.relation.snapshot())?;
        self.visit_and_release(self.ring.pin_block(block), visit)
    }

    #[inline]
    fn visit_and_release<T>(&self, pinned: PinnedBuffer, visit: impl FnOnce(Page<'_>) -> Result<T>) -> Result<T> {
        let pinned = std::mem::ManuallyDrop::new(pinned);
        // SAFETY: called with the buffer pinned and locked. One FFI call releases both, which is cheaper than two.
        self.with_share_lock(&pinned, visit, || unsafe { pg_sys::UnlockReleaseBuffer(pinned.buffer) })
    }

    /// Like `visit_and_release`, but keeps the pin.
    fn peek_page<T>(&self, pinned: &PinnedBuffer, visit: impl FnOnce(Page<'_>) -> Result<T>) -> Result<T> {
        // SAFETY: it is called with the buffer locked.
        self.with_share_lock(pinned, visit, || unsafe { compat::unlock_buffer(pinned.buffer) })
    }

    #[inline]
    fn with_share_lock<T>(
        &self,
        pinned: &PinnedBuffer,
        visit: impl FnOnce(Page<'_>) -> Result<T>,
        unlock: impl FnOnce(),
    ) -> Result<T> {
        // SAFETY: under the share lock, other backends change only hint bits, and either value of those is valid.
        // If an error unwinds from here, the abort releases the lock and the pin.
        let result = unsafe {
            compat::lock_buffer_shared(pinned.buffer);
            Page::new(&*pinned.address().cast::<[u8; PAGE_SIZE]>()).and_then(visit)
        };
        unlock();
        result.map_err(|error| self.add_block_context(error, pinned.block))
    }

    #[cold]
    fn add_block_context(&self, error: Error, block: BlockNumber) -> Error {
        if error.state == SqlState::DATA_CORRUPTED {
            error.with_prefix(format_args!("block {block} of \"{}\"", self.ring.relation.name()))
        } else {
            error
        }
    }
}
