//! Maps each heap TID in an index to the number of index entries that a table rewrite creates for it.
//!
//! That is the number of retained versions in its HOT chain: a rewrite breaks HOT chains and indexes each version.

use common::error::Result;
use page::Tid;
use page::btree::IndexTuple;
use page::classified::ClassifiedPage;
use page::heap::HeapTuple;
use page::visibility::TupleStatus;

use crate::by_horizon::ByHorizon;

const ONE_VERSION: ByHorizon<u16> = ByHorizon { current: 1, advanced: 1 };
const NO_VERSIONS: ByHorizon<u16> = ByHorizon { current: 0, advanced: 0 };

/// Flags a page for which `words` has a count per line pointer instead of a bitmap.
const HAS_COUNTS: u32 = 1 << 31;
const ADVANCED_COUNT_SHIFT: u16 = 9;

/// Whether VACUUM FULL copies a tuple with `status`: see `heapam_relation_copy_for_cluster` (heapam_handler.c).
pub fn is_retained(status: TupleStatus) -> bool {
    !matches!(status, TupleStatus::Dead | TupleStatus::Aborted)
}

#[derive(Default)]
pub struct RetainedTidMap {
    /// Per block: 0 if every TID has one retained version, otherwise 1 + the page's start index in `words`.
    page_offsets: Vec<u32>,
    /// Per recorded page: its line pointer count, followed by its bitmap or its counts.
    words: Vec<u16>,
    /// If false, each count is 0 or 1, and equal for both xmin horizons.
    pub has_counts: bool,
}

impl RetainedTidMap {
    pub fn get_memory_bytes(&self) -> usize {
        self.page_offsets.capacity() * size_of::<u32>() + self.words.capacity() * size_of::<u16>()
    }

    pub fn retains_all(&self) -> bool {
        self.page_offsets.is_empty()
    }

    /// `block` must ascend between calls. `counts` is from `count_hot_chain_versions`.
    pub fn record_counts(&mut self, block: u32, counts: &[Option<ByHorizon<u16>>]) {
        if counts.iter().flatten().all(|&count| count == ONE_VERSION) {
            return;
        }
        let version_counts = counts.iter().map(|count| count.unwrap_or(ONE_VERSION));
        if version_counts.clone().all(|count| count == ONE_VERSION || count == NO_VERSIONS) {
            return self.record_bitmap(block, version_counts.map(|count| count == ONE_VERSION));
        }
        self.has_counts = true;
        self.start_page(block, counts.len(), HAS_COUNTS);
        self.words.extend(version_counts.map(|count| count.current | count.advanced << ADVANCED_COUNT_SHIFT));
    }

    /// Records a page on which each TID has one retained version or none.
    #[inline]
    pub fn record_bitmap(&mut self, block: u32, mut retained_flags: impl ExactSizeIterator<Item = bool>) {
        self.start_page(block, retained_flags.len(), 0);
        while retained_flags.len() > 0 {
            self.words
                .push((0..16).zip(&mut retained_flags).fold(0, |bits, (index, bit)| bits | u16::from(bit) << index));
        }
    }

    fn start_page(&mut self, block: u32, pointer_count: usize, flags: u32) {
        self.page_offsets.resize(block as usize, 0);
        self.page_offsets.push((self.words.len() as u32 + 1) | flags);
        self.words.push(pointer_count as u16);
    }

    #[inline(always)]
    pub fn count_for_index_tuple(&self, index_tuple: IndexTuple<'_>) -> ByHorizon<usize> {
        let mut counts = index_tuple.heap_tids().map(|tid| self.count_for_tid(tid).map(usize::from));
        let mut sum = counts.next().unwrap_or_default();
        for count in counts {
            std::hint::cold_path();
            sum = ByHorizon { current: sum.current + count.current, advanced: sum.advanced + count.advanced };
        }
        sum
    }

    /// A TID that the heap scan did not see belongs to a tuple inserted after the scan, and counts as one version.
    #[inline(always)]
    pub fn count_for_tid(&self, tid: Tid) -> ByHorizon<u16> {
        let page_offset = self.page_offsets.get(tid.block.0 as usize).copied().unwrap_or(0);
        let (start, index) = ((page_offset & !HAS_COUNTS) as usize, usize::from(tid.offset.wrapping_sub(1)));
        if page_offset == 0 || index >= usize::from(self.words[start - 1]) {
            ONE_VERSION
        } else if page_offset & HAS_COUNTS != 0 {
            let word = self.words[start + index];
            ByHorizon { current: word & ((1 << ADVANCED_COUNT_SHIFT) - 1), advanced: word >> ADVANCED_COUNT_SHIFT }
        } else {
            let bit = self.words[start + index / 16] >> (index % 16) & 1;
            ByHorizon { current: bit, advanced: bit }
        }
    }
}

/// Sets `counts` to the retained versions in each line pointer's HOT chain, or `None` if no index entry points to it.
/// `has_hot_chains` is whether the page has a heap-only tuple. Compare `heap_get_root_tuples` (pruneheap.c).
pub fn count_hot_chain_versions(
    classified_page: &ClassifiedPage,
    has_hot_chains: bool,
    counts: &mut Vec<Option<ByHorizon<u16>>>,
) -> Result<()> {
    let page = classified_page.page()?;
    let get_tuple = |offset: u16| match page.get_line_pointer(offset).filter(|pointer| pointer.is_normal()) {
        Some(pointer) => page.decode_item(pointer, HeapTuple::new).map(Some),
        None => Ok(None),
    };
    counts.clear();
    if !has_hot_chains {
        counts.extend((1..).zip(page.line_pointers()).map(
            |(offset, pointer)| match classified_page.get_status(offset) {
                _ if !pointer.is_normal() => pointer.is_dead().then_some(NO_VERSIONS),
                status => Some(ByHorizon {
                    current: is_retained(status).into(),
                    advanced: (is_retained(status) && status != TupleStatus::RecentlyDead).into(),
                }),
            },
        ));
        return Ok(());
    }
    for (offset, pointer) in (1..).zip(page.line_pointers()) {
        let mut next = match get_tuple(offset)? {
            Some(tuple) if !tuple.is_heap_only() => Some((offset, tuple)),
            None if pointer.is_redirect() => {
                get_tuple(pointer.offset() as u16)?.map(|tuple| (pointer.offset() as u16, tuple))
            }
            None if pointer.is_dead() => None,
            _ => {
                counts.push(None);
                continue;
            }
        };
        let mut count = NO_VERSIONS;
        // The bound terminates a corrupted, circular HOT chain.
        for _ in 0..page.line_pointers().len() {
            let Some((offset, tuple)) = next else { break };
            let status = classified_page.get_status(offset);
            count.current += u16::from(is_retained(status));
            count.advanced += u16::from(is_retained(status) && status != TupleStatus::RecentlyDead);
            next = match tuple
                .get_next_hot_offset()
                .filter(|_| !matches!(status, TupleStatus::Live | TupleStatus::Aborted))
            {
                Some(offset) => get_tuple(offset)?
                    .filter(|next_version| next_version.is_heap_only())
                    .map(|next_version| (offset, next_version)),
                None => None,
            };
        }
        counts.push(Some(count));
    }
    Ok(())
}
