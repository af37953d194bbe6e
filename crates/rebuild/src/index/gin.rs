//! Estimates a GIN index: an entry tree of keys, each with a compressed posting list or a posting tree.

use std::collections::HashSet;
use std::hash::{BuildHasher, RandomState};

use common::error::Result;
use common::ids::BlockNumber;
use page::heap::USABLE_BYTES;
use page::{LINE_POINTER_SIZE, PAGE_SIZE, Page, Tid, max_align, read_u16};
use stats::sampling::Estimate;

use super::model::{IndexModel, IndexModelInput, estimate_pages_from_fill, get_item_size, iter_normal_items};

const DATA: u16 = 0x01;
const LEAF: u16 = 0x02;
const DELETED: u16 = 0x04;
const META: u16 = 0x08;
const PENDING: u16 = 0x10;
const GIN_TREE_POSTING: u16 = 0xffff;
const SEGMENT_HEADER_SIZE: usize = 8;
/// A longer posting list becomes a posting tree. Approximates `GinMaxItemSize` (ginblock.h).
const MAX_POSTING_LIST_BYTES: f64 = 2700.0;
/// What `validate_index` (index.c) sorts for each heap TID after a concurrent build: a bigint and its length word.
const SORTED_TID_BYTES: f64 = 12.0;
const MAX_PENDING_KEYS: usize = 1 << 16;

pub(super) fn create_model(input: IndexModelInput<'_>) -> Box<dyn IndexModel + '_> {
    Box::new(GinModel::new(input))
}

/// Estimates the output of `ginbuild` (gininsert.c).
struct GinModel<'a> {
    input: IndexModelInput<'a>,
    entry_bytes: f64,
    posting_tree_count: f64,
    posting_tree_bytes: f64,
    pending_bytes: f64,
    heap_tid_count: f64,
    pending_keys: HashSet<u64>,
    hasher: RandomState,
}

impl<'a> GinModel<'a> {
    fn new(input: IndexModelInput<'a>) -> Self {
        let (pending_keys, hasher) = Default::default();
        Self {
            input,
            entry_bytes: 0.0,
            posting_tree_count: 0.0,
            posting_tree_bytes: 0.0,
            pending_bytes: 0.0,
            heap_tid_count: 0.0,
            pending_keys,
            hasher,
        }
    }

    /// Returns the number of retained TIDs in the compressed `segments`, and their size in bytes.
    /// Decodes them as `ginPostingListDecodeAllSegments` (ginpostinglist.c) does.
    fn add_posting_segments(&mut self, mut segments: &[u8]) -> (f64, f64) {
        let (mut retained_count, mut bytes) = (0.0, 0.0);
        while let Some(deltas) =
            segments.get(SEGMENT_HEADER_SIZE..SEGMENT_HEADER_SIZE + usize::from(read_u16(segments, 6)))
        {
            // A TID is encoded as block << 11 | offset; a delta is varbyte-encoded, with 7 bits per byte.
            let first_tid = Tid::read_from(segments, 0);
            let mut encoded_tid = u64::from(first_tid.block.0) << 11 | u64::from(first_tid.offset);
            let mut segment_retained_count = self.input.retention.count_for_tid(first_tid);
            let mut tid_count = 1.0;
            for delta in deltas.split_inclusive(|byte| byte & 0x80 == 0) {
                encoded_tid = encoded_tid
                    .wrapping_add(delta.iter().rev().fold(0, |sum: u64, byte| sum << 7 | u64::from(byte & 0x7f)));
                segment_retained_count += self.input.retention.count_for_tid(Tid {
                    block: BlockNumber((encoded_tid >> 11) as u32),
                    offset: (encoded_tid & 0x7ff) as u16,
                });
                tid_count += 1.0;
            }
            let length = SEGMENT_HEADER_SIZE + deltas.len().next_multiple_of(2);
            retained_count += segment_retained_count;
            bytes += length as f64 * segment_retained_count / tid_count;
            segments = segments.get(length..).unwrap_or_default();
        }
        self.heap_tid_count += retained_count;
        (retained_count, bytes)
    }

    fn add_entry(&mut self, entry: &[u8]) {
        // t_tid holds the posting list's byte offset and its TID count.
        let Tid { block: list_start, offset: tid_count } = Tid::read_from(entry, 0);
        if tid_count == GIN_TREE_POSTING {
            self.posting_tree_count += 1.0;
            self.entry_bytes += get_item_size(entry);
        } else if let Some((key, posting_list)) =
            entry.split_at_checked((list_start.0 & 0x7fff_ffff) as usize).filter(|_| tid_count > 0)
        {
            let (retained_count, bytes) = self.add_posting_segments(posting_list);
            let list_bytes = (bytes / retained_count.clamp(f64::MIN_POSITIVE, 1.0)) as usize;
            self.entry_bytes += retained_count.min(1.0)
                * (max_align(key.len() + list_bytes.max(SEGMENT_HEADER_SIZE)) + LINE_POINTER_SIZE) as f64;
        }
    }

    /// The pending list repeats the key for each heap TID.
    fn add_pending_entry(&mut self, entry: &[u8]) {
        let retained_count = self.input.retention.count_for_tid(Tid::read_from(entry, 0));
        if self.pending_keys.len() == MAX_PENDING_KEYS {
            self.pending_keys.clear();
        }
        let is_new_key = retained_count > 0.0 && self.pending_keys.insert(self.hasher.hash_one(entry.get(Tid::SIZE..)));
        self.heap_tid_count += retained_count;
        self.pending_bytes += retained_count * if is_new_key { get_item_size(entry) + 4.0 } else { 2.0 };
    }
}

impl IndexModel for GinModel<'_> {
    fn add_page(&mut self, page: Page<'_>) -> Result<()> {
        match read_u16(page.special(), 6) & (DATA | LEAF | DELETED | META | PENDING) {
            LEAF => iter_normal_items(page).try_for_each(|entry| entry.map(|entry| self.add_entry(entry)))?,
            PENDING => {
                iter_normal_items(page).try_for_each(|entry| entry.map(|entry| self.add_pending_entry(entry)))?
            }
            // The segments follow the page's right bound.
            flags if flags == DATA | LEAF => {
                self.posting_tree_bytes +=
                    self.add_posting_segments(page.contents().get(max_align(Tid::SIZE)..).unwrap_or_default()).1
            }
            _ => {}
        }
        Ok(())
    }

    /// A parallel build, in PostgreSQL 18 and later, sorts each key in a worker and again for the leader.
    fn estimate_sort_bytes(&self) -> f64 {
        (self.heap_tid_count * self.input.scale_factor * SORTED_TID_BYTES)
            .max(4.0 * self.estimate_pages().value * PAGE_SIZE as f64)
    }

    fn estimate_pages(&self) -> Estimate {
        let [entry_bytes, posting_tree_count, posting_tree_bytes, pending_bytes] =
            [self.entry_bytes, self.posting_tree_count, self.posting_tree_bytes, self.pending_bytes]
                .map(|sample_total| sample_total * self.input.scale_factor);
        let bytes_per_tree = posting_tree_bytes / posting_tree_count.max(1.0);
        let tree_pages = match bytes_per_tree / USABLE_BYTES as f64 {
            _ if bytes_per_tree < MAX_POSTING_LIST_BYTES => 2.0 * posting_tree_bytes / USABLE_BYTES as f64,
            ..=1.0 => posting_tree_count,
            leaf_count => posting_tree_count.max(1.0) * (leaf_count + 1.5),
        };
        // A build inserts keys in order, and entrySplitPage (ginentrypage.c) splits each full page in half.
        let entry_tree_pages = estimate_pages_from_fill(entry_bytes + pending_bytes, 0.52, 0.25, 1.0);
        Estimate {
            value: entry_tree_pages.value + tree_pages,
            low: estimate_pages_from_fill(entry_bytes + posting_tree_bytes / 2.0, 1.0, 1.0, 1.0).low,
            high: entry_tree_pages.high
                + 2.0 * tree_pages
                + posting_tree_count
                + 2.0 * pending_bytes / MAX_POSTING_LIST_BYTES,
        }
        .add_constant(2.0)
        .reduce_lower_bound(1.0)
    }
}
