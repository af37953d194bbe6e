//! Traverses the leaf level of a B-tree.

use common::error::Result;
use page::btree::{self, BTreePage};
use page::{Page, corruption_error};

use crate::pg::buffer::reader::PageReader;
use crate::pg::catalog::relation::Relation;

/// The cycle check needs the index size, which costs a system call, so it starts only after this many pages.
const INITIAL_STEP_LIMIT: u64 = 1024;

/// Visits the leaves in key order, until `visit` returns false. Following right links is safe under concurrent splits and VACUUM.
pub fn for_each_leaf_page(index: &Relation, mut visit: impl FnMut(BTreePage<'_>) -> Result<bool>) -> Result<()> {
    let reader = PageReader::new(index);
    let Some(root) = reader.read_page(btree::METAPAGE_BLOCK, btree::get_root_block)? else { return Ok(()) };
    let get_next_block = |page: Page<'_>| match BTreePage::new(page)? {
        page if page.is_deleted() || page.is_leaf() => Ok(page.get_right_sibling()),
        page => page.get_first_child().map(Some),
    };
    let (mut step_count, mut step_limit) = (0, INITIAL_STEP_LIMIT);
    let mut next_block = Some(root);
    // The index size must be read while no buffer is locked.
    while let Some(first_block) = next_block.take() {
        reader.follow_page_chain(first_block, get_next_block, |page| {
            let leaf = BTreePage::new(page)?;
            let should_continue = !leaf.is_leaf() || visit(leaf)?;
            step_count += 1;
            if should_continue && step_count > step_limit {
                next_block = get_next_block(page)?;
            }
            Ok(should_continue && step_count <= step_limit)
        })?;
        if next_block.is_some() {
            step_limit = 2 * u64::from(index.block_count());
            if step_count > step_limit {
                return Err(corruption_error(&format!("circular link chain found in index \"{}\"", index.name())));
            }
        }
    }
    Ok(())
}
