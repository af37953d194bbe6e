//! Simulates the sorted B-tree build of REINDEX (nbtsort.c). It counts pages instead of writing them.

use page::btree::{self, INDEX_TUPLE_HEADER_SIZE, SPECIAL_SIZE};
use page::columns::AttrLayout;
use page::{LINE_POINTER_SIZE, PAGE_HEADER_SIZE, PAGE_SIZE, Tid, max_align};

pub const ITEM_SPACE: usize = PAGE_SIZE - PAGE_HEADER_SIZE - SPECIAL_SIZE;
pub const DEFAULT_LEAF_FILLFACTOR: usize = 90;
const NONLEAF_FILLFACTOR: usize = 70;
/// `maxpostingsize` in `_bt_load` (nbtsort.c).
const MAX_POSTING_TUPLE_SIZE: usize = 812;
/// A page is finished only within this many tuples of its fillfactor limit, so keys are not copied before that.
const KEY_COPY_MARGIN_TUPLES: usize = 4;

pub struct BTreeDescriptor {
    /// Without INCLUDE columns.
    pub key_columns: Vec<AttrLayout>,
    pub fillfactor: usize,
    pub is_unique: bool,
    /// Also true of a unique index: VACUUM FULL, unlike REINDEX, builds it as if it were not unique.
    pub deduplicates: bool,
}

/// The page being filled on one tree level: `BTPageState` (nbtsort.c).
#[derive(Clone)]
struct BTreeLevelState {
    target_free_space: usize,
    free_bytes: usize,
    tuple_count: usize,
    last_tuple_size: usize,
    last_posting_list_bytes: usize,
    /// The size of the downlink to the page being filled.
    low_key_size: usize,
    finished_page_count: u64,
}

impl BTreeLevelState {
    /// Mirrors `_bt_pagestate` (nbtsort.c).
    fn new(fillfactor: usize) -> Self {
        Self {
            target_free_space: PAGE_SIZE * (100 - fillfactor.min(100)) / 100,
            // One line pointer is reserved for the high key.
            free_bytes: ITEM_SPACE - LINE_POINTER_SIZE,
            tuple_count: 0,
            last_tuple_size: 0,
            last_posting_list_bytes: 0,
            low_key_size: INDEX_TUPLE_HEADER_SIZE,
            finished_page_count: 0,
        }
    }

    /// Whether the page must be finished before a tuple of `tuple_size` bytes is added.
    /// Mirrors the test in `_bt_buildadd` (nbtsort.c).
    #[inline]
    fn must_finish_page(&self, tuple_size: usize) -> bool {
        let free_space = self.free_bytes.saturating_sub(LINE_POINTER_SIZE); // PageGetFreeSpace
        // The last tuple becomes the high key and loses its posting list, so those bytes count as free.
        free_space < tuple_size
            || (free_space + self.last_posting_list_bytes < self.target_free_space && self.tuple_count >= 2)
    }

    #[inline]
    fn add_tuple(&mut self, tuple_size: usize, posting_list_bytes: usize) {
        self.free_bytes = self.free_bytes.saturating_sub(tuple_size + LINE_POINTER_SIZE);
        (self.tuple_count, self.last_tuple_size, self.last_posting_list_bytes) =
            (self.tuple_count + 1, tuple_size, posting_list_bytes);
    }

    /// Moves the last tuple to a new page, where it takes `first_tuple_size` bytes, as `_bt_buildadd` (nbtsort.c) does.
    /// Returns the size of the downlink to the finished page.
    fn finish_page(&mut self, first_tuple_size: usize, high_key_size: usize) -> usize {
        (self.free_bytes, self.tuple_count, self.finished_page_count) =
            (ITEM_SPACE - LINE_POINTER_SIZE, 0, self.finished_page_count + 1);
        self.add_tuple(first_tuple_size, 0);
        std::mem::replace(&mut self.low_key_size, high_key_size)
    }
}

/// Reproduces `_bt_load` (nbtsort.c).
#[derive(Clone)]
pub struct BTreeBuilder<'a> {
    pub index: &'a BTreeDescriptor,
    leaf_level: BTreeLevelState,
    internal_levels: Vec<BTreeLevelState>,
    /// The last two leaf keys, from which the high key is truncated. Empty where they were not copied.
    last_two_keys: [Vec<u8>; 2],
    max_tuple_size: usize,
    /// The key of the pending posting list, and its heap TID count so far.
    pending_key: Vec<u8>,
    pending_tid_count: usize,
    /// Whether only keys with a NULL can repeat, so that other keys need no comparison.
    has_distinct_keys: bool,
    pub heap_tid_count: u64,
    pub leaf_bytes: u64,
    /// The bytes by which posting lists have reduced `leaf_bytes`.
    pub deduplicated_bytes: u64,
}

impl<'a> BTreeBuilder<'a> {
    pub fn new(index: &'a BTreeDescriptor, has_recently_dead_tuples: bool) -> Self {
        let leaf_level = BTreeLevelState::new(index.fillfactor);
        Self {
            index,
            leaf_level,
            internal_levels: Vec::new(),
            last_two_keys: Default::default(),
            max_tuple_size: 0,
            pending_key: Vec::new(),
            pending_tid_count: 0,
            has_distinct_keys: index.is_unique && !has_recently_dead_tuples,
            heap_tid_count: 0,
            leaf_bytes: 0,
            deduplicated_bytes: 0,
        }
    }

    /// Equivalent to `add_key` for each of `keys`. Until a leaf is nearly full, keys that cannot merge are only summed.
    #[inline(always)]
    pub fn add_keys<'e>(&mut self, mut keys: impl Iterator<Item = (&'e [u8], usize)>) {
        if self.index.deduplicates && !self.has_distinct_keys {
            return keys.for_each(|(key, tid_count)| self.add_key(key, tid_count));
        }
        loop {
            let fast_path_bytes = if self.pending_tid_count > 0 {
                0
            } else {
                self.leaf_level.free_bytes.saturating_sub(self.get_key_copy_threshold())
            };
            let (max_tuple_size, mut last_tuple_size) = (self.max_tuple_size, self.leaf_level.last_tuple_size);
            let (mut bytes, mut tuple_count) = (0, 0);
            let slow_path_key = keys.find(|&(key, tid_count)| {
                let tuple_size = max_align(key.len());
                let new_bytes = bytes + tid_count * (tuple_size + LINE_POINTER_SIZE);
                if new_bytes >= fast_path_bytes || tuple_size + 2 * Tid::SIZE > max_tuple_size || btree::has_null(key) {
                    return true;
                }
                (bytes, tuple_count) = (new_bytes, tuple_count + tid_count);
                last_tuple_size = std::hint::select_unpredictable(tid_count > 0, tuple_size, last_tuple_size);
                false
            });
            if tuple_count > 0 {
                let leaf_level = &mut self.leaf_level;
                (leaf_level.free_bytes, leaf_level.tuple_count) =
                    (leaf_level.free_bytes - bytes, leaf_level.tuple_count + tuple_count);
                (leaf_level.last_tuple_size, leaf_level.last_posting_list_bytes) = (last_tuple_size, 0);
                (self.leaf_bytes, self.heap_tid_count) =
                    (self.leaf_bytes + bytes as u64, self.heap_tid_count + tuple_count as u64);
            }
            let Some((key, tid_count)) = slow_path_key else { return };
            self.add_key(key, tid_count);
        }
    }

    /// The free space below which a leaf page may soon be finished, so that its keys must be copied.
    fn get_key_copy_threshold(&self) -> usize {
        self.leaf_level.target_free_space + KEY_COPY_MARGIN_TUPLES * self.max_tuple_size
    }

    /// Adds `tid_count` heap TIDs with the same `key`, which has the format of `btree::IndexTuple::base`.
    #[inline(always)]
    pub fn add_key(&mut self, key: &[u8], tid_count: usize) {
        self.heap_tid_count += tid_count as u64;
        if !self.index.deduplicates || (self.has_distinct_keys && !btree::has_null(key)) {
            if self.pending_tid_count > 0 {
                self.flush_pending();
            }
            (0..tid_count).for_each(|_| self.add_to_leaf(key, 1));
        } else if tid_count > 0 {
            if !btree::is_same_key(&self.pending_key, key) {
                self.flush_pending();
                self.pending_key.clear();
                self.pending_key.extend_from_slice(key);
            }
            self.pending_tid_count += tid_count;
        }
    }

    /// Writes the pending key as posting list tuples. Mirrors `_bt_sort_dedup_finish_pending` (nbtsort.c).
    fn flush_pending(&mut self) {
        let key = std::mem::take(&mut self.pending_key);
        while self.pending_tid_count > 0 {
            let max_tid_count = ((MAX_POSTING_TUPLE_SIZE & !7).saturating_sub(key.len()) / Tid::SIZE).max(1);
            let tid_count = self.pending_tid_count.min(max_tid_count);
            let previous_bytes = self.leaf_bytes;
            self.add_to_leaf(&key, tid_count);
            let plain_bytes = (tid_count * (max_align(key.len()) + LINE_POINTER_SIZE)) as u64;
            self.deduplicated_bytes += plain_bytes.saturating_sub(self.leaf_bytes - previous_bytes);
            self.pending_tid_count -= tid_count;
        }
        self.pending_key = key;
    }

    /// Mirrors `_bt_buildadd` (nbtsort.c) on the leaf level.
    #[inline(always)]
    fn add_to_leaf(&mut self, key: &[u8], heap_tid_count: usize) {
        let base_size = max_align(key.len());
        let tuple_size = if heap_tid_count > 1 { max_align(base_size + heap_tid_count * Tid::SIZE) } else { base_size };
        // A leaf page reserves space for adding a heap TID to its high key.
        if self.leaf_level.must_finish_page(tuple_size + max_align(Tid::SIZE)) {
            self.finish_leaf_page();
        }
        self.leaf_level.add_tuple(tuple_size, tuple_size - base_size);
        self.leaf_bytes += (tuple_size + LINE_POINTER_SIZE) as u64;
        self.max_tuple_size = self.max_tuple_size.max(tuple_size + 2 * Tid::SIZE);
        if self.leaf_level.free_bytes < self.get_key_copy_threshold() {
            self.last_two_keys.swap(0, 1);
            self.last_two_keys[1].clear();
            // A single-column key that differs from its predecessor becomes the high key untruncated.
            if !(self.has_distinct_keys && self.index.deduplicates && self.index.key_columns.len() == 1)
                || btree::has_null(key)
            {
                self.last_two_keys[1].extend_from_slice(key);
            }
        }
    }

    #[inline(never)]
    fn finish_leaf_page(&mut self) {
        let [left, right] = &self.last_two_keys;
        let untruncated_key_size = self.leaf_level.last_tuple_size - self.leaf_level.last_posting_list_bytes;
        let high_key_size =
            btree::truncated_pivot_size(left, right, &self.index.key_columns).unwrap_or(untruncated_key_size);
        let downlink_size = self.leaf_level.finish_page(self.leaf_level.last_tuple_size, high_key_size);
        self.add_downlink(0, downlink_size);
    }

    /// Mirrors `_bt_buildadd` (nbtsort.c) on an internal level.
    fn add_downlink(&mut self, level_index: usize, tuple_size: usize) {
        if level_index == self.internal_levels.len() {
            self.internal_levels.push(BTreeLevelState::new(NONLEAF_FILLFACTOR));
        }
        let level = &mut self.internal_levels[level_index];
        // An internal page's first tuple has no key. Requiring two tuples bounds the recursion if a size is corrupted.
        let parent_downlink_size = (level.tuple_count >= 2 && level.must_finish_page(tuple_size))
            .then(|| level.finish_page(INDEX_TUPLE_HEADER_SIZE, level.last_tuple_size));
        level.add_tuple(if level.tuple_count == 0 { INDEX_TUPLE_HEADER_SIZE } else { tuple_size }, 0);
        if let Some(downlink_size) = parent_downlink_size {
            self.add_downlink(level_index + 1, downlink_size);
        }
    }

    /// The page count of the finished index, including the metapage. Mirrors `_bt_uppershutdown` (nbtsort.c).
    pub fn count_pages(&self) -> u64 {
        let mut builder = self.clone();
        builder.flush_pending();
        if builder.leaf_level.tuple_count == 0 {
            return 1;
        }
        // Each level's last page still needs a downlink, which may finish a page on the parent level.
        let (mut downlink_size, mut level_index) = (builder.leaf_level.low_key_size, 0);
        while level_index < builder.internal_levels.len() {
            builder.add_downlink(level_index, downlink_size);
            (downlink_size, level_index) = (builder.internal_levels[level_index].low_key_size, level_index + 1);
        }
        1 + builder
            .internal_levels
            .iter()
            .chain([&builder.leaf_level])
            .map(|level| level.finished_page_count + 1)
            .sum::<u64>()
    }

    /// Flushes the pending posting list. Call it before adding keys from another part of the index.
    pub fn finish_duplicate_run(&mut self) {
        self.flush_pending();
    }

    /// An upper bound of `get_pages_per_byte` for a build without posting lists.
    pub fn get_plain_pages_per_byte(&self) -> f64 {
        let mean_tuple_bytes = (self.leaf_bytes + self.deduplicated_bytes) as f64 / self.heap_tid_count.max(1) as f64;
        let usable_bytes =
            ((ITEM_SPACE - self.leaf_level.target_free_space) as f64 - 2.0 * mean_tuple_bytes).max(mean_tuple_bytes);
        // Each leaf page adds a downlink to an internal page.
        (1.0 + 2.0 * mean_tuple_bytes / ITEM_SPACE as f64) / usable_bytes
    }

    /// Index pages, including internal pages, per byte of leaf tuples. Used to extrapolate from a sample.
    pub fn get_pages_per_byte(&self) -> f64 {
        let last_page_bytes = (ITEM_SPACE - LINE_POINTER_SIZE - self.leaf_level.free_bytes) as u64;
        let leaves_per_byte = match self.leaf_level.finished_page_count {
            0 => 1.0 / (ITEM_SPACE - self.leaf_level.target_free_space) as f64,
            page_count => page_count as f64 / self.leaf_bytes.saturating_sub(last_page_bytes).max(1) as f64,
        };
        let downlink_size = self.leaf_level.low_key_size.max(2 * INDEX_TUPLE_HEADER_SIZE) + LINE_POINTER_SIZE;
        let fanout = (ITEM_SPACE * NONLEAF_FILLFACTOR / 100 / downlink_size).max(2) as f64;
        leaves_per_byte * fanout / (fanout - 1.0)
    }
}
