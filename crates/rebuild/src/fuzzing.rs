//! Passes pages to every decoder and rebuild model. Used by both the unit tests and the fuzzer.

use common::error::Result;
use common::ids::{BlockNumber, MultiXactId, Xid};
use page::btree::BTreePage;
use page::classified::ClassifiedPage;
use page::columns::{AttrLayout, AttrLength, ColumnDescriptor, StorageStrategy};
use page::jsonb::JsonbNode;
use page::numeric::Numeric;
use page::space_usage::SpaceUsage;
use page::visibility::{TupleStatus, VisibilityChecker, XidStatus, XidStatusProvider};
use page::{PAGE_SIZE, Page, containers};

use crate::heap::HeapRewrite;
use crate::heap_descriptor::HeapDescriptor;
use crate::index::btree::{BTreeBuilder, BTreeDescriptor};
use crate::index::{self, IndexModelInput, TidRetention};
use crate::toast::simulator::Compressor;

struct StubServer;

impl XidStatusProvider for StubServer {
    fn get_xid_status(&mut self, xid: Xid) -> Result<XidStatus> {
        Ok([XidStatus::Committed, XidStatus::Aborted, XidStatus::InProgress, XidStatus::Current][xid.0 as usize % 4])
    }

    fn get_update_xid(&mut self, multixact: MultiXactId) -> Xid {
        Xid(multixact.0 / 2)
    }

    fn is_after_snapshot(&mut self, xid: Xid) -> bool {
        xid.0.is_multiple_of(7)
    }
}

impl Compressor for StubServer {
    fn get_compressed_size(&mut self, _: usize, datum: &[u8], _: bool) -> Result<Option<usize>> {
        Ok(datum.len().is_multiple_of(2).then_some(8 + datum.len() / 2))
    }
}

fn sum_all_bytes(usage: &SpaceUsage) -> u64 {
    use TupleStatus::*;
    let tuples = usage.sum_tuples(&[
        Live,
        InsertInProgress,
        DeleteInProgress,
        DeletedByCurrentXact,
        RecentlyDead,
        Dead,
        Aborted,
    ]);
    let overhead =
        usage.line_pointers + usage.dead_line_pointers + usage.page_headers + usage.zero_pages + usage.index_structure;
    (tuples + overhead).bytes + usage.padding_bytes + usage.free_bytes
}

/// Returns the number of pages accounted for, the number rewritten, and the page count of the rebuilt indexes.
pub fn decode_pages(pages: impl Iterator<Item = [u8; PAGE_SIZE]>) -> (u32, u32, u64) {
    let layouts =
        [(AttrLength::Fixed(2), 2), (AttrLength::Variable, 4), (AttrLength::CString, 1), (AttrLength::Variable, 8)]
            .map(|(length, alignment)| AttrLayout { length, alignment });
    let new_column = |layout| ColumnDescriptor {
        layout,
        storage: StorageStrategy::Extended,
        compression: None,
        is_dropped: false,
        missing_value: None,
    };
    let table = HeapDescriptor {
        columns: layouts.map(new_column).to_vec(),
        fillfactor: 100,
        toast_target: 128,
        has_toast_relation: true,
        has_only_complete_inline_tuples: false,
        copies_complete_tuples: false,
    };
    let indexes = [false, true].map(|is_unique| BTreeDescriptor {
        key_columns: layouts.to_vec(),
        fillfactor: 10,
        is_unique,
        deduplicates: true,
    });
    let model_input = IndexModelInput {
        retention: TidRetention::Probability(0.5),
        row_count: 1e4,
        heap_page_count: 1e2,
        scale_factor: 1.0,
        storage_parameter: None,
    };
    let mut models: Vec<_> = index::MODELS.iter().map(|(_, create_model)| create_model(model_input)).collect();
    let mut rewrite = HeapRewrite::new(&table, 512, true, 1 << 20);
    let mut builders = indexes.each_ref().map(|index| BTreeBuilder::new(index, false));
    let (mut checker, mut classified_page) =
        (VisibilityChecker { transactions: StubServer, xmin_horizon: Xid(1 << 20) }, ClassifiedPage::new());
    let (mut accounted_count, mut rewritten_count) = (0, 0);
    for (block, bytes) in (0..).zip(pages) {
        let Ok(page) = Page::new(&bytes) else { continue };
        let (mut heap_usage, mut btree_usage) = (SpaceUsage::default(), SpaceUsage::default());
        for (result, usage) in [
            (heap_usage.add_heap_page(page, |tuple| checker.get_status(tuple)), heap_usage),
            (btree_usage.add_btree_page(BlockNumber(1), page), btree_usage),
        ] {
            if result.is_ok() {
                assert_eq!(sum_all_bytes(&usage), PAGE_SIZE as u64);
                accounted_count += 1;
            }
        }
        classified_page.skip_filter = rewrite.get_skip_filter();
        rewritten_count += u32::from(
            classified_page
                .load(BlockNumber(block), page, |tuple| checker.get_status_in_snapshot(tuple))
                .and_then(|()| rewrite.add_page(&classified_page, &mut StubServer))
                .is_ok(),
        );
        for (leaf, builder) in BTreePage::new(page).into_iter().cycle().zip(&mut builders) {
            builder
                .add_keys(leaf.iter_live_tuples().map(|index_tuple| (index_tuple.base, index_tuple.heap_tids().len())));
        }
        if let Ok((mut elements, element_count)) = containers::deform_array(&bytes[block as usize..]) {
            drop((0..element_count).try_for_each(|_| elements.next_value(layouts[1]).map(drop)));
        }
        containers::deform_record(&bytes[block as usize..], layouts.into_iter()).into_iter().flatten().for_each(drop);
        drop(containers::for_each_hstore_string(&bytes[block as usize..], |_| ()));
        drop(JsonbNode::new(&bytes[block as usize..]).and_then(|root| root.for_each_scalar(drop)));
        drop(Numeric::new(&bytes[block as usize..]).map(|number| (number.get_integer_part(), number.format_decimal())));
        models.iter_mut().for_each(|model| drop(model.add_page(page)));
    }
    rewrite.finish();
    assert!(models.iter().all(|model| model.estimate_pages().value.is_finite()));
    (accounted_count, rewritten_count, builders.iter().map(BTreeBuilder::count_pages).sum())
}
