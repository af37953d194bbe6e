//! Which values TOAST compresses or moves out of line, and the chunks and index entries that result.

use common::rng::Random;
use page::columns::StorageStrategy::{self, *};
use page::heap::HeapTuple;
use page::test_support::{TupleHeader, Value, build_tuple};
use page::visibility::TupleStatus;

use super::support::*;
use crate::toast::chunks::{compute_toast_bytes, iter_chunk_lengths};
use crate::toast::simulator::ToastSimulator;
use crate::{ByHorizon, HeapDescriptor};

fn create_varlena_table(storages: &[StorageStrategy]) -> HeapDescriptor {
    create_table(&storages.iter().map(|&storage| create_varlena_column(storage)).collect::<Vec<_>>())
}

/// Returns the new tuple length, and the sizes of the external values in the order in which they are stored.
fn reform_tuple(table: &HeapDescriptor, values: &[Value], compressed_size: Option<usize>) -> (usize, Vec<usize>) {
    let tuple = build_tuple(TupleHeader::default(), values);
    let mut simulator = ToastSimulator::new(table);
    let length = simulator.reform_tuple(HeapTuple::new(&tuple).unwrap(), true, &mut MockCompressor(compressed_size));
    (length.unwrap(), simulator.external_values.iter().map(|value| value.stored_bytes).collect())
}

/// Measured with incompressible bytea values.
#[test]
fn value_is_externalized_above_threshold_of_its_storage() {
    for (storage, length, expected) in [
        (Extended, 2004, (2032, vec![])),
        (Extended, 2005, (42, vec![2005])),
        (Main, 8132, (8160, vec![])),
        (Main, 8133, (42, vec![8133])),
    ] {
        assert_eq!(reform_tuple(&create_varlena_table(&[storage]), &[Value::Long(length)], None), expected);
    }
}

/// Measured with incompressible bytea values.
#[test]
fn largest_values_are_externalized_until_tuple_fits() {
    let table = create_varlena_table(&[Extended; 2]);
    assert_eq!(reform_tuple(&table, &[1000, 1500].map(Value::Long), None), (1046, vec![1500]));
    let table = create_varlena_table(&[Extended; 3]);
    assert_eq!(reform_tuple(&table, &[1100, 1200, 1300].map(Value::Long), None), (1164, vec![1300, 1200]));
}

/// Measured with repeat('x', 3000), which pglz compresses to 44 bytes.
#[test]
fn value_is_compressed_unless_storage_is_external() {
    for (storage, expected) in [(Extended, (68, vec![])), (External, (42, vec![3000]))] {
        assert_eq!(reform_tuple(&create_varlena_table(&[storage]), &[Value::Long(3000)], Some(44)), expected);
    }
}

/// `heap_toast_insert_or_update` (heaptoast.c) compresses MAIN values in its third pass, after it has externalized the
/// others, and externalizes nothing without a TOAST relation.
#[test]
fn main_value_is_compressed_last() {
    let mut table = create_varlena_table(&[Main, External]);
    let values = [3000, 500].map(Value::Long);
    assert_eq!(reform_tuple(&table, &values, Some(44)), (24 + 44 + 18, vec![500]));
    table.has_toast_relation = false;
    assert_eq!(reform_tuple(&table, &values, Some(44)), (24 + 44 + 504, vec![]));
}

/// Measured: toast_tuple_target applies only to a tuple above TOAST_TUPLE_THRESHOLD.
#[test]
fn toast_target_does_not_lower_threshold() {
    for (toast_target, length, expected) in [(4000, 3000, 3028), (128, 1000, 1028)] {
        let table = HeapDescriptor { toast_target, ..create_varlena_table(&[Extended]) };
        assert_eq!(reform_tuple(&table, &[Value::Long(length)], None), (expected, vec![]));
    }
}

/// Measured: an external value of 3000 bytes after SET STORAGE PLAIN, and one after DROP COLUMN.
#[test]
fn external_value_is_inlined_or_dropped() {
    let external = Value::External { length: 3000, value_id: 1 };
    assert_eq!(reform_tuple(&create_varlena_table(&[Plain, Extended]), &[external], None), (3028, vec![]));
    let mut table = create_varlena_table(&[Extended; 3]);
    table.columns[0] = create_int_column();
    table.columns[1].is_dropped = true;
    assert_eq!(reform_tuple(&table, &[Value::Int(1), external, Value::Short(0)], None), (29, vec![]));
}

/// Measured on 15 and 19: 10 bytes of text that were stored as PLAIN, after SET STORAGE EXTENDED.
#[test]
fn copied_tuple_keeps_four_byte_varlena_header() {
    for (copies_complete_tuples, expected) in [(false, 35), (true, 38)] {
        let table = HeapDescriptor { copies_complete_tuples, ..create_varlena_table(&[Extended]) };
        assert_eq!(reform_tuple(&table, &[Value::Long(10)], None).0, expected);
    }
}

/// `reform_tuple` (heapam_handler.c) and `heap_toast_insert_or_update` (heaptoast.c) of PostgreSQL 19.
#[test]
fn copied_tuple_is_reformed_only_if_a_value_changes() {
    let mut table = HeapDescriptor { copies_complete_tuples: true, ..create_varlena_table(&[Extended, Main]) };
    let get_length = |table: &_, values: &[_], compressed_size| reform_tuple(table, values, compressed_size).0;
    let value = Value::Long(12);
    assert_eq!(get_length(&table, &[value], None), 24 + 13, "missing attribute");
    assert_eq!(get_length(&table, &[Value::Long(1), Value::Long(3000)], None), 24 + 8 + 3004, "no change");
    assert_eq!(get_length(&table, &[Value::Long(1), Value::Long(3000)], Some(44)), 24 + 4 + 44, "compressed");
    assert_eq!(get_length(&table, &[value, Value::External { length: 5, value_id: 1 }], None), 24 + 13 + 6, "inlined");
    table.columns[1].is_dropped = true;
    assert_eq!(get_length(&table, &[value, Value::Null], None), 24 + 16, "dropped NULL");
    assert_eq!(get_length(&table, &[value, value], None), 24 + 13, "dropped value");
}

#[test]
fn invalid_varlena_error_has_attribute_number() {
    let table = create_varlena_table(&[Extended; 2]);
    let mut tuple = build_tuple(TupleHeader::default(), &[Value::Long(0), Value::Long(0)]);
    tuple[28] = 0;
    let error = ToastSimulator::new(&table).load_tuple(HeapTuple::new(&tuple).unwrap()).unwrap_err();
    assert_eq!(error.message, "attribute 2: invalid varlena header 0x00000000 for a value of 4 bytes");
}

/// Measured: chunk_data has at most 1996 bytes. A chunk's tuple has 24 header bytes, two ints and a varlena header.
#[test]
fn value_is_split_into_chunks() {
    let get_data_lengths =
        |stored_bytes| iter_chunk_lengths(stored_bytes).map(|length| length - 36).collect::<Vec<_>>();
    assert_eq!(get_data_lengths(3992), [1996, 1996]);
    assert_eq!(get_data_lengths(3993), [1996, 1996, 1]);
    let mut random = Random::new(1);
    for stored_bytes in (0..200).map(|_| random.next_up_to(20_000) as usize).chain([0, 1996]) {
        let item_bytes: usize = iter_chunk_lengths(stored_bytes).map(|length| length.next_multiple_of(8) + 4).sum();
        assert_eq!(compute_toast_bytes(stored_bytes), item_bytes as u64);
    }
}

/// Measured: 2,000 rows with an incompressible value of 3000 bytes.
#[test]
fn toast_relation_and_index_have_measured_sizes() {
    let table = create_varlena_table(&[Extended]);
    let rows: Vec<_> = (1..=2000)
        .map(|value_id| create_row(TupleStatus::Live, &[Value::External { length: 3000, value_id }]))
        .collect();
    let output = rewrite_table(&table, &rows, 157).output.current;
    let index_page_count = output.toast_index.unwrap().count_pages();
    assert_eq!((output.heap.page_count, output.toast.page_count, index_page_count), (13, 1000, 13));
}

/// `toast_save_datum` (toast_internals.c) skips a value whose OID is already in the new TOAST relation.
#[test]
fn value_shared_by_row_versions_is_stored_once() {
    let table = create_varlena_table(&[Extended]);
    for (new_value_id, current) in [(1, 1), (2, 2)] {
        let [old_value, new_value] = [1, new_value_id].map(|value_id| [Value::External { length: 3000, value_id }]);
        let rows = [
            create_version(
                TupleStatus::RecentlyDead,
                TupleHeader { next_offset: 2, ..TupleHeader::default() },
                &old_value,
            ),
            create_version(
                TupleStatus::Live,
                TupleHeader { infomask: HEAP_UPDATED, ..TupleHeader::default() },
                &new_value,
            ),
        ];
        let rewrite = rewrite_table(&table, &rows, 2);
        let value_counts = rewrite.output.as_by_horizon().map(|output| output.toast_value_count);
        assert_eq!(value_counts, ByHorizon { current, advanced: 1 });
    }
}
