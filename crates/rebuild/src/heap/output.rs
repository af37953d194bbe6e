//! The sizes of the relations that a rewrite has written so far.

use std::collections::HashSet;

use common::ids::Oid;

use crate::page_packer::HeapPagePacker;
use crate::toast::chunks::iter_chunk_lengths;
use crate::toast::index::ToastIndexSimulator;
use crate::toast::simulator::ExternalValue;

/// New TOAST values are assumed to get OIDs above the existing ones.
const FIRST_NEW_VALUE_ID: u32 = 0xF000_0000;

/// The heap, TOAST relation and TOAST index that the rewrite writes.
#[derive(Clone)]
pub struct RewriteOutput {
    pub heap: HeapPagePacker,
    pub toast: HeapPagePacker,
    /// `None` once it has exceeded `memory_limit`.
    pub toast_index: Option<ToastIndexSimulator>,
    /// The number of TOAST values stored, and how many had a lower OID than their predecessor.
    pub toast_value_count: u64,
    pub out_of_order_value_count: u64,
    last_value_id: Oid,
    new_value_count: u32,
    /// Row versions reference the same TOAST value if an update left it unchanged. The rewrite stores it once.
    stored_value_ids: HashSet<Oid>,
}

impl RewriteOutput {
    pub(super) fn new(fillfactor: usize, is_full_scan: bool) -> Self {
        Self {
            heap: HeapPagePacker::new(fillfactor),
            toast: HeapPagePacker::new(100),
            toast_index: is_full_scan.then(ToastIndexSimulator::default),
            toast_value_count: 0,
            out_of_order_value_count: 0,
            last_value_id: Oid::INVALID,
            new_value_count: 0,
            stored_value_ids: HashSet::new(),
        }
    }

    /// Mirrors `raw_heap_insert` (rewriteheap.c).
    pub(super) fn write_tuple(
        &mut self,
        length: usize,
        external_values: &[ExternalValue],
        is_in_update_chain: bool,
        memory_limit: usize,
    ) {
        self.heap.add_tuple(length);
        external_values.iter().for_each(|&value| self.store_external_value(value, is_in_update_chain, memory_limit));
    }

    /// Mirrors `toast_save_datum` (toast_internals.c), which preserves a value's OID during a rewrite.
    fn store_external_value(&mut self, value: ExternalValue, is_in_update_chain: bool, memory_limit: usize) {
        if let Some(value_id) = value.value_id.filter(|_| is_in_update_chain) {
            if self.stored_value_ids.contains(&value_id) {
                return;
            }
            if self.stored_value_ids.len() < memory_limit / 16 {
                self.stored_value_ids.insert(value_id);
            }
        }
        self.new_value_count += u32::from(value.value_id.is_none());
        let value_id = value.value_id.unwrap_or(Oid(FIRST_NEW_VALUE_ID.wrapping_add(self.new_value_count)));
        self.toast_value_count += 1;
        self.out_of_order_value_count += u64::from(value_id < std::mem::replace(&mut self.last_value_id, value_id));
        for (chunk_seq, length) in (0..).zip(iter_chunk_lengths(value.stored_bytes)) {
            self.toast.add_tuple(length);
            self.toast_index.iter_mut().for_each(|index| index.insert((value_id.0, chunk_seq)));
        }
        self.toast_index.take_if(|index| index.get_memory_bytes() > memory_limit);
    }
}
