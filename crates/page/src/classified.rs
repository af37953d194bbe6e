//! A backend-local copy of a heap page with each tuple's status, for work that is too slow under a buffer content lock.

use common::error::Result;
use common::ids::BlockNumber;

use crate::heap::{self, HeapTuple};
use crate::visibility::TupleStatus;
use crate::{LinePointer, PAGE_HEADER_SIZE, PAGE_SIZE, Page};

/// Aligned like a shared buffer, so that datums in it can be passed to server functions.
#[repr(align(64))]
struct AlignedPageBuffer([u8; PAGE_SIZE]);

/// Matches the tuples for which the caller needs only the length and the status.
#[derive(Clone, Copy)]
pub struct TupleSkipFilter {
    pub max_length: u32,
    /// A tuple must have this many attributes and no external TOAST value.
    pub column_count: usize,
    /// Whether every tuple on an all-visible page is known to meet the `column_count` condition.
    pub are_visible_tuples_complete: bool,
    /// Whether a tuple written by an UPDATE may match on a page that is not all-visible.
    pub allows_updated_tuples: bool,
}

impl TupleSkipFilter {
    #[inline]
    fn is_complete_inline(self, tuple: HeapTuple<'_>) -> bool {
        (tuple.column_count() == self.column_count) & !tuple.has_external()
    }

    #[inline]
    fn matches_lengths(self, page: Page<'_>) -> bool {
        page.line_pointers().map(LinePointer::length).max() <= Some(self.max_length)
    }

    #[inline]
    fn matches_all_visible_page(self, page: Page<'_>) -> bool {
        let is_complete_inline =
            |pointer| page.get_item(pointer).and_then(HeapTuple::new).is_ok_and(|tuple| self.is_complete_inline(tuple));
        self.are_visible_tuples_complete
            || page.line_pointers().filter(|pointer| pointer.is_normal()).all(is_complete_inline)
    }

    #[inline]
    fn matches_tuple(self, tuple: HeapTuple<'_>, status: TupleStatus) -> bool {
        let is_skippable_update = self.allows_updated_tuples & !tuple.is_heap_only() & (status != TupleStatus::Aborted);
        self.is_complete_inline(tuple)
            & (status != TupleStatus::RecentlyDead)
            & (!tuple.is_update() | is_skippable_update)
    }
}

pub struct ClassifiedPage {
    pub block: BlockNumber,
    bytes: Box<AlignedPageBuffer>,
    /// One per line pointer. Empty on an all-visible page.
    statuses: Vec<TupleStatus>,
    /// If all tuples of a page match this filter, only the header and line pointers are copied.
    pub skip_filter: Option<TupleSkipFilter>,
    pub has_tuples: bool,
}

impl Default for ClassifiedPage {
    fn default() -> Self {
        Self::new()
    }
}

impl ClassifiedPage {
    pub fn new() -> Self {
        Self {
            block: BlockNumber(0),
            bytes: Box::new(AlignedPageBuffer([0; PAGE_SIZE])),
            statuses: Vec::new(),
            skip_filter: None,
            has_tuples: false,
        }
    }

    #[inline]
    pub fn load(
        &mut self,
        block: BlockNumber,
        page: Page<'_>,
        mut get_status: impl FnMut(HeapTuple<'_>) -> Result<TupleStatus>,
    ) -> Result<()> {
        self.block = block;
        self.statuses.clear();
        let mut skip_filter = self.skip_filter.filter(|skip_filter| skip_filter.matches_lengths(page));
        if page.is_all_visible() {
            skip_filter = skip_filter.filter(|skip_filter| skip_filter.matches_all_visible_page(page));
        } else {
            self.statuses.resize(page.line_pointers().len(), TupleStatus::Live);
            for (pointer, status) in
                page.line_pointers().zip(&mut self.statuses).filter(|(line_pointer, _)| line_pointer.is_normal())
            {
                let tuple = page.decode_item(pointer, |item| {
                    let tuple = HeapTuple::new(item)?;
                    *status = get_status(tuple)?;
                    Ok(tuple)
                })?;
                skip_filter = skip_filter.filter(|skip_filter| skip_filter.matches_tuple(tuple, *status));
            }
        }
        self.has_tuples = skip_filter.is_none();
        // The free space between pd_lower and pd_upper is never read, so it is not copied.
        let (head_end, tail_start) = (
            page.lower.max(PAGE_HEADER_SIZE),
            if self.has_tuples { page.lower + page.free_bytes() } else { PAGE_SIZE },
        );
        self.bytes.0[..head_end].copy_from_slice(&page.bytes[..head_end]);
        self.bytes.0[tail_start..].copy_from_slice(&page.bytes[tail_start..]);
        Ok(())
    }

    #[inline]
    pub fn page(&self) -> Result<Page<'_>> {
        Page::new(&self.bytes.0)
    }

    /// One per line pointer; a line pointer without a tuple is `Live`. Empty on an all-visible page.
    pub fn statuses(&self) -> &[TupleStatus] {
        &self.statuses
    }

    #[inline]
    pub fn get_status(&self, offset: u16) -> TupleStatus {
        self.statuses.get(usize::from(offset).wrapping_sub(1)).copied().unwrap_or(TupleStatus::Live)
    }

    #[inline]
    pub fn for_each_tuple<'a>(&'a self, mut visit: impl FnMut(HeapTuple<'a>, TupleStatus) -> Result<()>) -> Result<()> {
        heap::for_each_tuple(self.page()?, |offset, tuple| visit(tuple, self.get_status(offset)))
    }
}
