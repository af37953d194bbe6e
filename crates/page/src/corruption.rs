//! The errors for corrupted data. Each constructor is cold and takes values, not references to locals, so that a
//! decoder's success path contains no formatting and no register spills.

use common::error::Error;
use common::sqlstate::SqlState;

#[cold]
#[inline(never)]
pub fn corruption_error(message: &str) -> Error {
    Error::new(SqlState::DATA_CORRUPTED, message)
        .hint("The page is corrupted. Use the amcheck extension to check for further corruption.")
}

/// Defines a function for each message, whose format string refers to the parameters.
macro_rules! define_errors {
    ($($name:ident($($parameter:ident: $type:ty),*) => $message:literal;)*) => {$(
        #[cold]
        #[inline(never)]
        pub(crate) fn $name($($parameter: $type),*) -> Error {
            corruption_error(&format!($message))
        }
    )*};
}

define_errors! {
    page_pointers_error(lower: usize, upper: usize, special: usize) =>
        "corrupted page pointers: pd_lower = {lower}, pd_upper = {upper}, pd_special = {special}";
    line_pointer_error(offset: usize, length: u32, upper: usize) =>
        "corrupted line pointer: lp_off = {offset}, lp_len = {length}, pd_upper = {upper}";
    item_lengths_error(item_bytes: usize, available_bytes: usize) =>
        "corrupted item lengths: total {item_bytes}, available space {available_bytes}";
    tuple_length_error(length: usize, header_size: usize) =>
        "tuple length {length} is less than the tuple header size {header_size}";
    attribute_length_error(attribute_number: usize, start: usize, length: usize, data_length: usize) =>
        "attribute {attribute_number} with length {length} at byte {start} ends beyond the data length {data_length}";
    varlena_header_error(header: u32, length: usize) =>
        "invalid varlena header {header:#010x} for a value of {length} bytes";
    special_size_error(size: usize, expected_size: usize) =>
        "invalid B-tree special space size {size}, expected {expected_size}";
    metapage_magic_error(magic: u32, expected_magic: u32) =>
        "invalid B-tree metapage: btm_magic = {magic:#x}, expected {expected_magic:#x}";
    missing_downlink_error(level: u32, line_pointer_count: usize) =>
        "internal B-tree page has no downlink: btpo_level = {level}, line pointer count = {line_pointer_count}";
    index_tuple_error(length: usize, info: u16, tid_block: u32, tid_offset: u16) =>
        "invalid index tuple: length = {length}, t_info = {info:#06x}, t_tid = ({tid_block},{tid_offset})";
    array_header_error(length: usize, dimension_count: usize, data_offset: usize) =>
        "invalid array header: length = {length}, ndim = {dimension_count}, dataoffset = {data_offset}";
    record_header_error(length: usize, header_size: u8) =>
        "invalid composite value header: length = {length}, t_hoff = {header_size}";
    hstore_header_error(length: usize, pair_count: usize) =>
        "invalid hstore of {length} bytes with {pair_count} pairs";
    hstore_entry_error(start: usize, end: usize, data_length: usize) =>
        "invalid hstore entry: start = {start}, end = {end}, data length = {data_length}";
    jsonb_container_error(length: usize, entry_count: usize) =>
        "jsonb container of {length} bytes has {entry_count} entries";
    jsonb_entry_error(entry: u32, start: usize) =>
        "invalid jsonb entry {entry:#010x} at byte {start}";
    jsonb_key_error(type_name: &str) =>
        "jsonb object key has type {type_name}, expected string";
}
