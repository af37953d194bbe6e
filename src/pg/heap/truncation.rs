//! Truncates trailing empty pages, as `lazy_truncate_heap` (vacuumlazy.c) does. That function never enters the lock
//! queue, so it fails on a table that is always in use, and it holds its lock for any number of pages.

use std::time::{Duration, Instant};

use common::error::Result;
use pgrx::pg_sys;

use super::pinned_page::PinnedPage;
use crate::pg::catalog::relation::Relation;
use crate::pg::compat;
use crate::pg::ipc::interrupt;
use crate::pg::xact::session_lock::{self, BlockingLockMode};

/// These two bound the time under ACCESS EXCLUSIVE.
const MAX_TRUNCATED_PAGES: u32 = 4096;
const MAX_CHECK_TIME: Duration = Duration::from_millis(10);

/// Returns the first of the empty pages that end at `page_count`.
fn find_empty_tail(relation: &Relation, page_count: u32, deadline: Option<Instant>) -> Result<u32> {
    let mut first_empty = page_count;
    while first_empty > page_count.saturating_sub(MAX_TRUNCATED_PAGES)
        && (first_empty == page_count || deadline.is_none_or(|deadline| Instant::now() < deadline))
        && PinnedPage::new(relation, first_empty - 1).is_empty()?
    {
        interrupt::check_for_interrupts();
        first_empty -= 1;
    }
    Ok(first_empty)
}

/// This also reads the empty pages into shared buffers, which shortens the time under ACCESS EXCLUSIVE.
pub fn has_empty_tail(relation: &Relation) -> Result<bool> {
    let page_count = relation.block_count();
    Ok(find_empty_tail(relation, page_count, None)? < page_count)
}

/// Returns whether it has removed any page. It takes ACCESS EXCLUSIVE, unless the caller already has.
pub fn truncate_empty_pages(relation: &Relation) -> Result<bool> {
    session_lock::lock_relation(relation.snapshot(), relation.oid(), BlockingLockMode::AccessExclusive);
    let page_count = relation.block_count();
    let new_page_count = find_empty_tail(relation, page_count, Some(Instant::now() + MAX_CHECK_TIME))?;
    if new_page_count < page_count {
        // SAFETY: under the lock no scan or insert is in progress, and no index entry points to an empty page.
        unsafe {
            pg_sys::RelationTruncate(relation.0, new_page_count);
            compat::update_page_count(relation.0, new_page_count);
        }
    }
    Ok(new_page_count < page_count)
}
