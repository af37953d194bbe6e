//! Sorted B-tree builds. The page counts include the metapage, and `i` runs from 0.

use common::ids::BlockNumber;
use common::rng::Random;
use page::Tid;
use page::columns::AttrLayout;
use page::test_support::{TupleHeader, Value, build_tuple};
use page::visibility::TupleStatus::{Dead, Live, RecentlyDead};

use super::support::{create_int_column, create_row, create_table, rewrite_table};
use crate::ByHorizon;
use crate::index::btree::{BTreeBuilder, BTreeDescriptor};

const TEXT: Value = Value::Short(120);

/// An index tuple (itup.h) with no heap TID. Its data has the same layout as a heap tuple's.
fn build_key(values: &[Value]) -> Vec<u8> {
    let mut key = vec![0; 8];
    if let [Value::Null] = values {
        key[7] = 0x80; // INDEX_NULL_MASK
        key.extend([0; 8]);
    }
    key.extend(&build_tuple(TupleHeader::default(), values)[24..]);
    key.resize(key.len().next_multiple_of(8), 0);
    key
}

fn create_index(typlens: &[i16]) -> BTreeDescriptor {
    let key_columns = typlens.iter().map(|&typlen| AttrLayout::from_type(typlen, 'i')).collect();
    BTreeDescriptor { key_columns, fillfactor: 90, is_unique: false, deduplicates: true }
}

fn count_pages<const N: usize>(index: &BTreeDescriptor, row_count: i32, get_values: impl Fn(i32) -> [Value; N]) -> u64 {
    let keys: Vec<_> = (0..row_count).map(|row| build_key(&get_values(row))).collect();
    let mut builder = BTreeBuilder::new(index, false);
    builder.add_keys(keys.iter().map(|key| (key.as_slice(), 1)));
    builder.count_pages()
}

/// Measured: the last leaf holds 367 ints, and the others 366 and a high key. 200,000 need three levels.
#[test]
fn distinct_ints_fill_measured_pages() {
    for (row_count, expected) in [(0, 1), (1, 2), (367, 2), (368, 4), (733, 4), (734, 5), (10_000, 30), (200_000, 551)]
    {
        // Uniqueness selects another code path, and does not change the server's result.
        for is_unique in [false, true] {
            let index = BTreeDescriptor { is_unique, ..create_index(&[4]) };
            assert_eq!(count_pages(&index, row_count, |row| [Value::Int(row)]), expected, "{row_count} rows");
        }
    }
}

/// Measured with 10,000 distinct ints.
#[test]
fn fillfactor_limits_leaf_pages() {
    for (fillfactor, expected) in [(10, 266), (50, 52), (100, 27)] {
        let index = BTreeDescriptor { fillfactor, ..create_index(&[4]) };
        assert_eq!(count_pages(&index, 10_000, |row| [Value::Int(row)]), expected, "fillfactor {fillfactor}");
    }
}

/// Measured with 100,000 rows of i / duplicate_count.
#[test]
fn duplicates_form_posting_lists() {
    for (duplicate_count, deduplicates, expected) in
        [(2, true, 249), (10, true, 117), (1000, true, 91), (100_000, true, 87), (1000, false, 278)]
    {
        let index = BTreeDescriptor { deduplicates, ..create_index(&[4]) };
        let page_count = count_pages(&index, 100_000, |row| [Value::Int(row / duplicate_count)]);
        assert_eq!(page_count, expected, "{duplicate_count} duplicates");
    }
}

/// Measured on 19 with 100,000 rows of i / 50. The high key has no posting list, so a leaf takes one more tuple.
#[test]
fn last_posting_list_is_exempt_from_fillfactor() {
    for (fillfactor, expected) in [(90, 89), (50, 156)] {
        let index = BTreeDescriptor { fillfactor, ..create_index(&[4]) };
        assert_eq!(count_pages(&index, 100_000, |row| [Value::Int(row / 50)]), expected, "fillfactor {fillfactor}");
    }
}

/// Measured: of 10,000 ints, 2,000 were deleted before a prepared transaction and 3,000 after it.
/// VACUUM FULL builds an index of 24 pages, and of 16 once that transaction has committed.
#[test]
fn recently_dead_tuples_are_indexed_until_horizon_advances() {
    let mut rows = Vec::new();
    for (status, row_count) in [(Dead, 2000), (Live, 5000), (RecentlyDead, 3000)] {
        rows.extend((0..row_count).map(|_| create_row(status, &[Value::Int(1)])));
    }
    let (table, index) = (create_table(&[create_int_column()]), create_index(&[4]));
    let retained_tids = rewrite_table(&table, &rows, 226).retained_tids.unwrap();
    let mut builders =
        ByHorizon { current: BTreeBuilder::new(&index, true), advanced: BTreeBuilder::new(&index, false) };
    for row in 0..10_000 {
        let counts = retained_tids.count_for_tid(Tid { block: BlockNumber(row / 226), offset: (row % 226 + 1) as u16 });
        let key = build_key(&[Value::Int(row as i32)]);
        builders.current.add_key(&key, counts.current.into());
        builders.advanced.add_key(&key, counts.advanced.into());
    }
    assert_eq!(builders.map(|builder| builder.count_pages()), ByHorizon { current: 24, advanced: 16 });
}

/// Measured with 10,000 rows. The text is the same 120 bytes in each, so it is truncated only after a distinct int.
#[test]
fn suffix_truncation_shrinks_internal_pages() {
    assert_eq!(count_pages(&create_index(&[4, -1]), 10_000, |row| [Value::Int(row), TEXT]), 195);
    assert_eq!(count_pages(&create_index(&[-1, 4]), 10_000, |row| [TEXT, Value::Int(row)]), 200);
    let index = BTreeDescriptor { deduplicates: false, ..create_index(&[-1, 4]) };
    assert_eq!(count_pages(&index, 10_000, |_| [TEXT, Value::Int(0)]), 200);
}

/// `_bt_truncate` (nbtutils.c) keeps the columns up to the first that differs, and appends a heap TID if none does.
#[test]
fn pivot_has_distinguishing_columns() {
    let key_columns = create_index(&[4, -1]).key_columns;
    let left = build_key(&[Value::Int(1), TEXT]);
    for (right, expected) in
        [([Value::Int(2), TEXT], 16), ([Value::Int(1), Value::Short(121)], 136), ([Value::Int(1), TEXT], 144)]
    {
        assert_eq!(page::btree::truncated_pivot_size(&left, &build_key(&right), &key_columns), Some(expected));
    }
}

/// `add_keys` sums sizes where it can, and must equal `add_key`, which follows `_bt_buildadd` (nbtsort.c).
#[test]
fn batched_keys_equal_single_keys() {
    let mut random = Random::new(1);
    for round in 0..20 {
        let fillfactor = 10 + random.next_up_to(90) as usize;
        let index =
            BTreeDescriptor { fillfactor, is_unique: true, deduplicates: round % 2 == 0, ..create_index(&[-1]) };
        let mut keys = Vec::new();
        for _ in 0..2000 {
            let value =
                if random.next_up_to(20) == 0 { Value::Null } else { Value::Short(random.next_up_to(126) as usize) };
            keys.push((build_key(&[value]), random.next_up_to(1) as usize));
        }
        let (mut batched, mut single) = (BTreeBuilder::new(&index, false), BTreeBuilder::new(&index, false));
        batched.add_keys(keys.iter().map(|(key, tid_count)| (key.as_slice(), *tid_count)));
        keys.iter().for_each(|(key, tid_count)| single.add_key(key, *tid_count));
        let get_totals =
            |builder: BTreeBuilder<'_>| (builder.count_pages(), builder.leaf_bytes, builder.heap_tid_count);
        assert_eq!(get_totals(batched), get_totals(single), "round {round}");
    }
}
