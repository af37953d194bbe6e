//! Simulates a TOAST index during a table rewrite. It is filled by single inserts in heap order, not by a sorted build,
//! so its size depends on its page splits. All its tuples have the same size, which simplifies the simulation.

use std::collections::BTreeMap;

use crate::index::btree::{DEFAULT_LEAF_FILLFACTOR, ITEM_SPACE};

/// The size of an index tuple or a high key, with its line pointer.
pub const INDEX_ITEM_BYTES: usize = 20;
/// A split reserves this much on the left page for a high key that may need a heap TID.
const HIGH_KEY_RESERVED_BYTES: usize = INDEX_ITEM_BYTES + 8;
const INTERNAL_PAGE_FANOUT: u64 = 285;

/// `(chunk_id, chunk_seq)`.
type ChunkKey = (u32, u32);

#[derive(Clone, Default)]
pub struct ToastIndexSimulator {
    /// All leaf pages except the rightmost, by their lowest possible key.
    leaves: BTreeMap<ChunkKey, Vec<ChunkKey>>,
    rightmost_low_key: ChunkKey,
    rightmost_leaf: Vec<ChunkKey>,
}

impl ToastIndexSimulator {
    pub fn get_memory_bytes(&self) -> usize {
        self.leaves.len() * (ITEM_SPACE / INDEX_ITEM_BYTES + 8) * size_of::<ChunkKey>()
    }

    pub fn count_pages(&self) -> u64 {
        let leaf_count = self.leaves.len() as u64 + u64::from(!self.rightmost_leaf.is_empty());
        count_total_pages(leaf_count)
    }

    /// Mirrors `_bt_insertonpg` and `_bt_split` (nbtinsert.c) on the leaf level.
    pub fn insert(&mut self, key: ChunkKey) {
        let (leaf, is_rightmost) =
            match self.leaves.range_mut(..=key).next_back().filter(|_| key < self.rightmost_low_key) {
                Some((_, leaf)) => (leaf, false),
                None => (&mut self.rightmost_leaf, true),
            };
        let position = leaf.partition_point(|&other| other < key);
        if leaf.len() == leaf.capacity() {
            leaf.reserve_exact(ITEM_SPACE / INDEX_ITEM_BYTES + 1 - leaf.len());
        }
        leaf.insert(position, key);
        if (leaf.len() + usize::from(!is_rightmost)) * INDEX_ITEM_BYTES <= ITEM_SPACE {
            return;
        }
        let right = leaf.split_off(find_split_point(leaf, position, is_rightmost));
        let low_key = if leaf.last().is_some_and(|left| left.0 == right[0].0) { right[0] } else { (right[0].0, 0) };
        if is_rightmost {
            let left = std::mem::replace(&mut self.rightmost_leaf, right);
            self.leaves.insert(std::mem::replace(&mut self.rightmost_low_key, low_key), left);
        } else {
            self.leaves.insert(low_key, right);
        }
    }
}

/// The page count of an index with `leaf_count` leaf pages, including internal pages and the metapage.
pub fn count_total_pages(leaf_count: u64) -> u64 {
    let count_parent_pages = |&page_count: &u64| {
        (page_count > 1).then(|| {
            if page_count <= (ITEM_SPACE / INDEX_ITEM_BYTES) as u64 {
                1
            } else {
                page_count.div_ceil(INTERNAL_PAGE_FANOUT)
            }
        })
    };
    1 + std::iter::successors(Some(leaf_count), count_parent_pages).sum::<u64>()
}

/// The number of tuples of the overfull `leaf` that stay on the left page.
/// Mirrors `_bt_findsplitloc` and `_bt_afternewitemoff` (nbtsplitloc.c), without the test for adjacent heap TIDs.
fn find_split_point(leaf: &[ChunkKey], new_item_index: usize, is_rightmost: bool) -> usize {
    let leaf_fill_fraction = DEFAULT_LEAF_FILLFACTOR as f64 / 100.0;
    let continues_value = new_item_index > 0 && leaf[new_item_index - 1].0 == leaf[new_item_index].0;
    // Offset numbers include the high key and start at 1.
    let is_near_end = (new_item_index + 2) as f64 / (leaf.len() + 1) as f64 > leaf_fill_fraction;
    if !is_rightmost && continues_value && !is_near_end {
        return new_item_index + 1;
    }
    let fill_fraction = if is_rightmost || continues_value { leaf_fill_fraction } else { 0.5 };
    let right_space = (ITEM_SPACE - if is_rightmost { 0 } else { INDEX_ITEM_BYTES }) as i64;
    let get_free_space = |left_count: usize| {
        (
            (ITEM_SPACE - HIGH_KEY_RESERVED_BYTES) as i64 - (left_count * INDEX_ITEM_BYTES) as i64,
            right_space - ((leaf.len() - left_count) * INDEX_ITEM_BYTES) as i64,
        )
    };
    let mut split_points: Vec<usize> = (1..leaf.len())
        .filter(|&left_count| get_free_space(left_count).0 >= 0 && get_free_space(left_count).1 >= 0)
        .collect();
    split_points.sort_by_key(|&left_count| {
        ((fill_fraction * get_free_space(left_count).0 as f64
            - (1.0 - fill_fraction) * get_free_space(left_count).1 as f64) as i64)
            .abs()
    });
    // Within the split interval, a point between two chunk_ids is preferred, because its high key is shorter.
    let tolerance = (leaf.len() - 1) / 20;
    let candidates = split_points.iter().take_while(|left_count| left_count.abs_diff(split_points[0]) <= tolerance);
    candidates.copied().find(|&left_count| leaf[left_count - 1].0 != leaf[left_count].0).unwrap_or(split_points[0])
}
