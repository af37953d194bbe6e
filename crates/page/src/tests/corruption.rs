//! Each corruption error has the offending values, and the offset number if it concerns an item.

use common::error::{Error, Result};
use common::ids::BlockNumber;
use common::sqlstate::SqlState;

use crate::btree::{self, BTreePage};
use crate::classified::ClassifiedPage;
use crate::columns::{AttrLayout, Varlena};
use crate::jsonb::JsonbNode;
use crate::space_usage::SpaceUsage;
use crate::test_support::{Item, TupleHeader, Value, build_page, build_tuple};
use crate::visibility::TupleStatus;
use crate::{PAGE_SIZE, Page, containers, corruption_error, heap};

#[track_caller]
fn assert_corruption<T>(result: Result<T>, expected: &str) {
    let error = result.err().expect("a corruption error");
    assert!(error.state == SqlState::DATA_CORRUPTED);
    assert_eq!(error.message, expected);
}

/// A page with a 28-byte tuple at offset number 2, which starts at byte 8160.
fn build_int_page() -> [u8; PAGE_SIZE] {
    build_page(&[Item::Unused, Item::Normal(build_tuple(TupleHeader::default(), &[Value::Int(1)]))], &[])
}

fn set_second_line_pointer(page: &mut [u8; PAGE_SIZE], offset: u32, length: u32) {
    page[28..32].copy_from_slice(&(offset | 1 << 15 | length << 17).to_le_bytes());
}

#[test]
fn page_errors_report_header_values() {
    let mut bytes = build_int_page();
    set_second_line_pointer(&mut bytes, 8152, 40);
    bytes[10] = 0x4; // PD_ALL_VISIBLE, so that no tuple is read
    let result = SpaceUsage::default().add_heap_page(Page::new(&bytes).unwrap(), |_| Ok(TupleStatus::Live));
    assert_corruption(result, "corrupted item lengths: total 40, available space 32");
    bytes[12] = 8;
    assert_corruption(Page::new(&bytes), "corrupted page pointers: pd_lower = 8, pd_upper = 8160, pd_special = 8192");
}

#[test]
fn heap_item_errors_report_offset_number() {
    for (offset, length, expected) in [
        (8160, 33, "offset number 2: corrupted line pointer: lp_off = 8160, lp_len = 33, pd_upper = 8160"),
        (8152, 28, "offset number 2: corrupted line pointer: lp_off = 8152, lp_len = 28, pd_upper = 8160"),
        (8160, 22, "offset number 2: tuple length 22 is less than the tuple header size 23"),
    ] {
        let mut bytes = build_int_page();
        set_second_line_pointer(&mut bytes, offset, length);
        let page = Page::new(&bytes).unwrap();
        assert_corruption(heap::for_each_tuple(page, |_, _| Ok(())), expected);
        assert_corruption(ClassifiedPage::new().load(BlockNumber(0), page, |_| Ok(TupleStatus::Live)), expected);
    }
}

#[test]
fn only_corruption_errors_of_callbacks_get_offset_number() {
    let bytes = build_int_page();
    let page = Page::new(&bytes).unwrap();
    assert_corruption(
        heap::for_each_tuple(page, |_, tuple| tuple.deform().next_value(AttrLayout::from_type(8, 'd')).map(drop)),
        "offset number 2: attribute 1 with length 8 at byte 0 ends beyond the data length 4",
    );
    let result = ClassifiedPage::new().load(BlockNumber(0), page, |_| Err(corruption_error("invalid xmin")));
    assert_corruption(result, "offset number 2: invalid xmin");
    let result = heap::for_each_tuple(page, |_, _| Err(Error::new(SqlState::IO_ERROR, "read failed")));
    assert_eq!(result.unwrap_err().message, "read failed");
}

#[test]
fn btree_errors_report_values() {
    let bytes = build_int_page();
    let page = Page::new(&bytes).unwrap();
    assert_corruption(BTreePage::new(page), "invalid B-tree special space size 0, expected 16");
    assert_corruption(btree::get_root_block(page), "invalid B-tree metapage: btm_magic = 0x0, expected 0x53162");

    // btpo_next = 7, so offset number 1 is the high key, and btpo_level = 2.
    let special = [0, 7, 2, 0].map(u32::to_le_bytes).concat();
    let bytes = build_page(&[Item::Normal(vec![0; 16])], &special);
    assert_corruption(
        BTreePage::new(Page::new(&bytes).unwrap()).unwrap().get_first_child(),
        "internal B-tree page has no downlink: btpo_level = 2, line pointer count = 1",
    );

    // A posting list of 5 TIDs at byte 16 of a 16-byte tuple.
    let posting_tuple = [0, 16, 0x2005, 0x2010, 0, 0, 0, 0].map(u16::to_le_bytes).concat();
    let bytes = build_page(&[vec![0; 16], vec![0; 16], posting_tuple].map(Item::Normal), &special);
    let leaf = BTreePage::new(Page::new(&bytes).unwrap()).unwrap();
    let expected = "offset number 3: invalid index tuple: length = 16, t_info = 0x2010, t_tid = (16,8197)";
    assert_corruption(leaf.iter_tuples().last().unwrap(), expected);
    let mut live_tuples = leaf.iter_live_tuples();
    assert_eq!(live_tuples.by_ref().count(), 1);
    assert_corruption(live_tuples.finish(), expected);
}

#[test]
fn datum_errors_report_values() {
    let encode = |words: &[u32]| words.iter().flat_map(|word| word.to_le_bytes()).collect::<Vec<_>>();
    assert_corruption(Varlena::new(&encode(&[0x40, 0])), "invalid varlena header 0x00000040 for a value of 8 bytes");
    assert_corruption(
        containers::deform_array(&encode(&[7, 0, 23])),
        "invalid array header: length = 12, ndim = 7, dataoffset = 0",
    );
    assert_corruption(
        containers::deform_record(&[40; 20], std::iter::empty()),
        "invalid composite value header: length = 20, t_hoff = 40",
    );
    let read_hstore = |words: &[u32]| containers::for_each_hstore_string(&encode(words), |_| ());
    assert_corruption(read_hstore(&[3]), "invalid hstore of 4 bytes with 3 pairs");
    assert_corruption(read_hstore(&[1, 2, 9, 0]), "invalid hstore entry: start = 2, end = 9, data length = 4");
    assert_corruption(JsonbNode::new(&encode(&[0x4000_0002])), "jsonb container of 4 bytes has 2 entries");
    assert_corruption(JsonbNode::new(&encode(&[0x5000_0001, 9])), "invalid jsonb entry 0x00000009 at byte 0");
    let object = encode(&[0x2000_0001, 0x3000_0000, 0x4000_0000]);
    let Ok(JsonbNode::Object(children)) = JsonbNode::new(&object) else { panic!("not an object") };
    assert_corruption(children.into_members().next().unwrap(), "jsonb object key has type boolean, expected string");
}
