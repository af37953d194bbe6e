//! The tuples that store an external value in a TOAST relation.

use page::heap::TUPLE_HEADER_SIZE;
use page::max_align;

use crate::page_packer::get_item_size;

/// For 8 kB pages (heaptoast.h).
pub const TOAST_MAX_CHUNK_SIZE: usize = 1996;
/// A TOAST chunk's tuple header, chunk_id, chunk_seq and varlena header.
const CHUNK_OVERHEAD: usize = max_align(TUPLE_HEADER_SIZE) + 12;

/// The lengths of the TOAST tuples that store a value, as `toast_save_datum` (toast_internals.c) splits it.
pub fn iter_chunk_lengths(stored_bytes: usize) -> impl ExactSizeIterator<Item = usize> {
    (0..stored_bytes)
        .step_by(TOAST_MAX_CHUNK_SIZE)
        .map(move |start| CHUNK_OVERHEAD + TOAST_MAX_CHUNK_SIZE.min(stored_bytes - start))
}

/// The page space that the chunks of a value use.
pub fn compute_toast_bytes(stored_bytes: usize) -> u64 {
    let (full_chunk_count, last_chunk_bytes) =
        (stored_bytes / TOAST_MAX_CHUNK_SIZE, stored_bytes % TOAST_MAX_CHUNK_SIZE);
    (full_chunk_count * get_item_size(CHUNK_OVERHEAD + TOAST_MAX_CHUNK_SIZE)
        + if last_chunk_bytes > 0 { get_item_size(CHUNK_OVERHEAD + last_chunk_bytes) } else { 0 }) as u64
}
