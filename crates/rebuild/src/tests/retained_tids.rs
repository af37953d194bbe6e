//! A rewrite clears the HOT flags (`rewrite_heap_tuple`, rewriteheap.c), so each retained version gets an index entry.
//! The old index points to the root of each HOT chain (README.HOT).

use common::ids::BlockNumber;
use common::rng::Random;
use page::Tid;
use page::test_support::{Item, TupleHeader, Value};
use page::visibility::TupleStatus::{self, *};

use super::support::*;
use crate::ByHorizon;
use crate::retained_tids::{RetainedTidMap, count_hot_chain_versions};

// From htup_details.h.
const HOT_UPDATED: u16 = 0x4000;
const HEAP_ONLY: u16 = 0x8000;

fn create_chain_member(status: TupleStatus, infomask2: u16, next_offset: u16) -> Item {
    create_version(status, TupleHeader { infomask2, next_offset, ..TupleHeader::default() }, &[Value::Int(1)])
}

fn get_counts(map: &RetainedTidMap, block: u32, offset: u16) -> (u16, u16) {
    let counts = map.count_for_tid(Tid { block: BlockNumber(block), offset });
    (counts.current, counts.advanced)
}

#[test]
fn root_tid_counts_retained_versions_of_hot_chain() {
    let items = [
        create_chain_member(Dead, HOT_UPDATED, 2),
        create_chain_member(RecentlyDead, HEAP_ONLY | HOT_UPDATED, 3),
        create_chain_member(Live, HEAP_ONLY, 3),
        Item::Redirect(5),
        create_chain_member(RecentlyDead, HEAP_ONLY, 5),
        Item::Dead,
        Item::Unused,
        // This update was rolled back, and its successor's line pointer belongs to another chain now.
        create_chain_member(Live, HOT_UPDATED, 3),
    ];
    let table = create_table(&[create_int_column()]);
    let rewrite = rewrite_table(&table, &items, items.len());
    let map = rewrite.retained_tids.unwrap();
    assert_eq!([1, 4, 6, 8].map(|offset| get_counts(&map, 0, offset)), [(2, 1), (1, 0), (0, 0), (1, 1)]);
    assert_eq!((rewrite.indexed_tid_count, rewrite.dead_indexed_tid_count), (4, 1));
}

#[test]
fn circular_hot_chain_terminates() {
    let items = [Item::Redirect(2), create_chain_member(Dead, HEAP_ONLY | HOT_UPDATED, 2)];
    let mut counts = Vec::new();
    count_hot_chain_versions(&classify_page(0, &items, None), true, &mut counts).unwrap();
    assert_eq!(counts, [Some(ByHorizon { current: 0, advanced: 0 }), None]);
}

#[test]
fn map_returns_recorded_counts_and_one_for_other_tids() {
    let mut random = Random::new(1);
    let (mut map, mut pages) = (RetainedTidMap::default(), Vec::new());
    for block in (1..200).step_by(2) {
        let is_bitmap = random.next_up_to(1) == 0;
        let mut counts = Vec::new();
        for _ in 0..random.next_up_to(291) {
            let current = random.next_up_to(if is_bitmap { 1 } else { 291 }) as u16;
            counts.push(Some(ByHorizon { current, advanced: current.min(1) }));
        }
        map.record_counts(block, &counts);
        pages.push((block, counts));
    }
    for (block, counts) in pages {
        for (offset, expected) in (1..).zip(counts.iter().flatten()) {
            assert_eq!(get_counts(&map, block, offset), (expected.current, expected.advanced));
        }
        assert_eq!(get_counts(&map, block, counts.len() as u16 + 1), (1, 1));
        assert_eq!(get_counts(&map, block + 1, 1), (1, 1));
    }
}
