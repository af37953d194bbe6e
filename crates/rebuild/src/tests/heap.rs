//! Page packing, re-forming, dead tuples and column order.

use common::rng::Random;
use page::columns::ColumnDescriptor;
use page::test_support::{TupleHeader, Value};
use page::visibility::TupleStatus::*;

use super::support::*;
use crate::heap::{ColumnOrder, HeapRewrite};
use crate::page_packer::HeapPagePacker;
use crate::{ByHorizon, HeapDescriptor};

fn get_page_counts(rewrite: &HeapRewrite<'_>) -> ByHorizon<u64> {
    rewrite.output.as_by_horizon().map(|output| output.heap.page_count)
}

/// Measured: a table with one int column, and a table with no column, which reaches MaxHeapTuplesPerPage.
#[test]
fn page_holds_measured_number_of_rows() {
    let int_table = |fillfactor| HeapDescriptor { fillfactor, ..create_table(&[create_int_column()]) };
    for (table, values, rows_per_page) in [
        (int_table(100), &[Value::Int(1)][..], 226),
        (int_table(50), &[Value::Int(1)], 113),
        (int_table(10), &[Value::Int(1)], 22),
        (create_table(&[]), &[], 291),
    ] {
        for (row_count, expected) in [(0, 0), (10 * rows_per_page, 10), (10 * rows_per_page + 1, 11)] {
            let rewrite = rewrite_table(&table, &create_live_rows(row_count, values), 100);
            assert_eq!(get_page_counts(&rewrite).current, expected, "{row_count} rows");
        }
    }
}

/// `raw_heap_insert` (rewriteheap.c) applies fillfactor only to a page with a tuple, and never returns to a page.
#[test]
fn packer_fills_pages_in_order() {
    for (fillfactor, lengths, expected) in
        [(10, &[8160, 8160][..], 2), (100, &[4080, 4080], 1), (100, &[4080, 4081], 2), (100, &[5000, 8000, 2000], 3)]
    {
        let mut packer = HeapPagePacker::new(fillfactor);
        lengths.iter().for_each(|&length| packer.add_tuple(length));
        assert_eq!(packer.page_count, expected, "lengths {lengths:?}");
    }
}

/// Measured: 10,000 rows of (int, bigint, int) without the bigint fill 45 pages.
#[test]
fn dropped_column_is_removed() {
    let dropped = ColumnDescriptor { is_dropped: true, ..create_column(8, 'd') };
    let table = create_table(&[create_int_column(), dropped, create_int_column()]);
    let rewrite = rewrite_table(&table, &create_live_rows(10_000, &[Value::Int(1), Value::BigInt, Value::Int(1)]), 100);
    assert_eq!(get_page_counts(&rewrite).current, 45);
    assert_eq!(rewrite.heap_bloat.dropped_column_bytes, 10_000 * 8);
}

/// Measured: 10,000 rows of nine ints without the last fill 84 pages, because the null bitmap adds 8 header bytes.
#[test]
fn dropped_ninth_column_extends_header() {
    let mut table = create_table(&vec![create_int_column(); 9]);
    table.columns[8].is_dropped = true;
    let rewrite = rewrite_table(&table, &create_live_rows(10_000, &[Value::Int(1); 9]), 100);
    assert_eq!(get_page_counts(&rewrite).current, 84);
    assert_eq!(rewrite.output.current.heap.bytes, 10_000 * (64 + 4));
}

/// Measured: 10,000 rows of one int fill 55 pages after ADD COLUMN b bigint DEFAULT 1.
#[test]
fn missing_value_is_stored() {
    let added = ColumnDescriptor { missing_value: Some(vec![1; 8]), ..create_column(8, 'd') };
    let table = create_table(&[create_int_column(), added]);
    let rewrite = rewrite_table(&table, &create_live_rows(10_000, &[Value::Int(1)]), 100);
    assert_eq!(get_page_counts(&rewrite).current, 55);
}

/// Measured: of 10,000 ints, 2,000 were deleted before a prepared transaction and 3,000 after it.
/// VACUUM FULL writes 36 pages, and 23 once that transaction has committed.
#[test]
fn recently_dead_tuples_are_retained_until_horizon_advances() {
    let mut rows = Vec::new();
    for (status, row_count) in [(Dead, 2000), (Live, 5000), (RecentlyDead, 3000)] {
        rows.extend((0..row_count).map(|_| create_row(status, &[Value::Int(1)])));
    }
    let table = create_table(&[create_int_column()]);
    let rewrite = rewrite_table(&table, &rows, 226);
    assert_eq!(get_page_counts(&rewrite), ByHorizon { current: 36, advanced: 23 });
    assert_eq!(rewrite.heap_bloat.dead_bytes, 2000 * 36);
    assert_eq!((rewrite.indexed_tid_count, rewrite.dead_indexed_tid_count), (10_000, 2000));
}

/// `heapam_relation_copy_for_cluster` (heapam_handler.c) copies every tuple that is not HEAPTUPLE_DEAD.
#[test]
fn only_dead_and_aborted_tuples_are_removed() {
    let statuses = [Dead, Aborted, Live, InsertInProgress, DeleteInProgress, DeletedByCurrentXact, RecentlyDead];
    let table = create_table(&[create_int_column()]);
    let mut random = Random::new(1);
    // Pages without a recently dead tuple take another code path.
    for max_status_index in [5, 6] {
        let (mut counts, mut rows) = ([0; 7], Vec::new());
        for _ in 0..2000 {
            let status_index = random.next_up_to(max_status_index) as usize;
            counts[status_index] += 1;
            rows.push(create_row(statuses[status_index], &[Value::Int(1)]));
        }
        let rewrite = rewrite_table(&table, &rows, 50);
        let current = 2000 - counts[0] - counts[1];
        let tuple_counts = rewrite.output.as_by_horizon().map(|output| output.heap.tuple_count);
        assert_eq!(tuple_counts, ByHorizon { current, advanced: current - counts[6] });
        assert_eq!(rewrite.heap_bloat.dead_bytes, counts[0] * 36);
        assert_eq!(rewrite.heap_bloat.failed_insert_bytes, counts[1] * 36);
    }
}

/// `rewrite_heap_tuple` (rewriteheap.c) writes an old version after its successor. Tuples of 3000, 5000, 5000 and 3000
/// bytes need 2 pages in that order, and 3 in the order 5000, 5000, 3000, 3000.
#[test]
fn recently_dead_version_is_written_after_its_successor() {
    let table = create_table(&[create_column(-1, 'i')]);
    let (small, large) = ([Value::Long(3000 - 28)], [Value::Long(5000 - 28)]);
    // t_ctid is (0,1) after a DELETE, and (1,2) after an UPDATE.
    for (next_block, next_offset, expected) in [(0, 1, 2), (1, 2, 3)] {
        let rows = [
            create_version(RecentlyDead, TupleHeader { next_block, next_offset, ..TupleHeader::default() }, &small),
            create_row(Live, &large),
            create_row(Live, &large),
            create_version(Live, TupleHeader { infomask: HEAP_UPDATED, ..TupleHeader::default() }, &small),
        ];
        assert_eq!(get_page_counts(&rewrite_table(&table, &rows, 2)).current, expected);
    }
}

/// Measured: 10,000 rows of (bool, bigint, bool, bigint) fill 74 pages, and 64 with the bigints first.
#[test]
fn column_order_estimate_matches_reordered_table() {
    let (boolean, bigint) = (create_column(1, 'c'), create_column(8, 'd'));
    let table = create_table(&[boolean.clone(), bigint.clone(), boolean, bigint]);
    let rows = create_live_rows(10_000, &[Value::Bool, Value::BigInt, Value::Bool, Value::BigInt]);
    let rewrite = rewrite_table(&table, &rows, 136);
    assert_eq!(get_page_counts(&rewrite).current, 74);
    assert_eq!(rewrite.column_order.order, [1, 3, 0, 2]);
    assert_eq!(rewrite.column_order.estimate_pages_saved(74.0).round(), 74.0 - 64.0);
}

/// The layouts of text, macaddr, int, bigint and smallint are from pg_type.dat. A macaddr leaves 2 bytes of padding.
#[test]
fn column_order_puts_padded_and_variable_columns_last() {
    let layouts = [(-1, 'i'), (6, 'i'), (4, 'i'), (8, 'd'), (2, 's'), (8, 'd')];
    let mut table = create_table(&layouts.map(|(typlen, typalign)| create_column(typlen, typalign)));
    table.columns[5].is_dropped = true;
    assert_eq!(ColumnOrder::new(&table).order, [3, 2, 1, 4, 0]);
    assert!(!ColumnOrder::new(&create_table(&[create_column(8, 'd'), create_int_column()])).is_reordered);
}
