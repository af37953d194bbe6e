//! Table descriptors and classified pages for the tests.

use common::error::Result;
use common::ids::BlockNumber;
use page::Page;
use page::classified::{ClassifiedPage, TupleSkipFilter};
use page::columns::{AttrLayout, ColumnDescriptor, StorageStrategy};
use page::test_support::{Item, TupleHeader, Value, build_page, build_tuple};
use page::visibility::TupleStatus;

use crate::HeapDescriptor;
use crate::heap::HeapRewrite;
use crate::toast::simulator::Compressor;

pub const HEAP_UPDATED: u16 = 0x2000;

/// Compresses every value to this size, or fails to.
pub struct MockCompressor(pub Option<usize>);

impl Compressor for MockCompressor {
    fn get_compressed_size(&mut self, _: usize, _: &[u8], _: bool) -> Result<Option<usize>> {
        Ok(self.0)
    }
}

pub fn create_column(typlen: i16, typalign: char) -> ColumnDescriptor {
    ColumnDescriptor {
        layout: AttrLayout::from_type(typlen, typalign),
        storage: StorageStrategy::Plain,
        compression: None,
        is_dropped: false,
        missing_value: None,
    }
}

pub fn create_int_column() -> ColumnDescriptor {
    create_column(4, 'i')
}

pub fn create_varlena_column(storage: StorageStrategy) -> ColumnDescriptor {
    ColumnDescriptor { storage, ..create_column(-1, 'i') }
}

pub fn create_table(columns: &[ColumnDescriptor]) -> HeapDescriptor {
    HeapDescriptor {
        columns: columns.to_vec(),
        fillfactor: 100,
        toast_target: 2032,
        has_toast_relation: true,
        has_only_complete_inline_tuples: false,
        copies_complete_tuples: false,
    }
}

/// A tuple that `classify_page` gives `status`, which it reads from xmin.
pub fn create_version(status: TupleStatus, header: TupleHeader, values: &[Value]) -> Item {
    Item::Normal(build_tuple(TupleHeader { xmin: status as u32, ..header }, values))
}

/// A tuple that is not part of an update chain.
pub fn create_row(status: TupleStatus, values: &[Value]) -> Item {
    create_version(status, TupleHeader::default(), values)
}

pub fn classify_page(block: u32, items: &[Item], skip_filter: Option<TupleSkipFilter>) -> ClassifiedPage {
    use TupleStatus::*;
    const STATUSES: [TupleStatus; TupleStatus::COUNT] =
        [Live, InsertInProgress, DeleteInProgress, DeletedByCurrentXact, RecentlyDead, Dead, Aborted];
    let bytes = build_page(items, &[]);
    let mut classified_page = ClassifiedPage::new();
    classified_page.skip_filter = skip_filter;
    classified_page
        .load(BlockNumber(block), Page::new(&bytes).unwrap(), |tuple| Ok(STATUSES[tuple.xmin().0 as usize]))
        .unwrap();
    classified_page
}

/// Rewrites a table that has `items_per_page` of `items` on each page. No value is compressible.
pub fn rewrite_table<'a>(table: &'a HeapDescriptor, items: &[Item], items_per_page: usize) -> HeapRewrite<'a> {
    // With an overstated page count, most pages are read from their line pointers only, as in a large table.
    let mut rewrite = HeapRewrite::new(table, 10_000, true, 1 << 26);
    for (block, page_items) in (0..).zip(items.chunks(items_per_page)) {
        let classified_page = classify_page(block, page_items, rewrite.get_skip_filter());
        rewrite.add_page(&classified_page, &mut MockCompressor(None)).unwrap();
    }
    rewrite.finish();
    rewrite
}

pub fn create_live_rows(row_count: usize, values: &[Value]) -> Vec<Item> {
    (0..row_count).map(|_| create_row(TupleStatus::Live, values)).collect()
}
