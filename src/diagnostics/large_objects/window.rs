//! Sorts more entries than fit in memory, by scanning again for each range of keys.

use std::ops::RangeInclusive;

use common::error::Result;

use crate::pg::utils::guc;

pub trait Keyed: Copy {
    fn key(&self) -> u64;

    /// Merges another entry with the same key into this one.
    fn merge(&mut self, _other: &Self) {}
}

/// All the entries whose keys lie in a range.
pub struct KeyWindow<T> {
    pub entries: Vec<T>,
    keys: RangeInclusive<u64>,
    capacity: usize,
    last_index: usize,
}

impl<T: Keyed> KeyWindow<T> {
    #[inline]
    pub fn covers_key(&self, key: u64) -> bool {
        self.keys.contains(&key)
    }

    /// At `capacity`, lowers the end of the key range and drops the entries above it.
    #[inline]
    pub fn push(&mut self, entry: T) {
        if self.entries.len() == self.capacity {
            self.sort();
            let kept_count = self.capacity - self.capacity / 4;
            if self.entries.len() > kept_count {
                self.keys = *self.keys.start()..=self.entries[kept_count - 1].key();
                self.entries.truncate(kept_count);
            }
        }
        match self.entries.last_mut() {
            Some(last) if last.key() == entry.key() => last.merge(&entry),
            _ if self.keys.contains(&entry.key()) => self.entries.push(entry),
            _ => {}
        }
    }

    fn sort(&mut self) {
        self.entries.sort_unstable_by_key(T::key);
        self.entries.dedup_by(|next, kept| (next.key() == kept.key()).then(|| kept.merge(next)).is_some());
    }

    /// Rows are mostly written in key order, so the entry after `last_index` and that one are tried before a binary search.
    #[inline]
    pub fn find(&mut self, key: u64) -> Option<&mut T> {
        let has_key = |index: &usize| self.entries.get(*index).is_some_and(|entry| entry.key() == key);
        self.last_index = match [self.last_index + 1, self.last_index].into_iter().find(has_key) {
            Some(index) => index,
            None if key < self.entries.first()?.key() || key > self.entries.last()?.key() => return None,
            None => self.entries.binary_search_by_key(&key, T::key).ok()?,
        };
        self.entries.get_mut(self.last_index)
    }
}

/// `fill_window` must push every entry on each call. `visit` receives sorted windows that together cover all keys.
pub fn for_each_key_window<T: Keyed>(
    mut fill_window: impl FnMut(&mut KeyWindow<T>) -> Result<()>,
    mut visit: impl FnMut(&mut KeyWindow<T>) -> Result<()>,
) -> Result<()> {
    // A power of two, which a growing vector reaches exactly.
    let capacity = 1 << (guc::get_maintenance_memory() / 2 / size_of::<T>()).ilog2();
    let mut window = KeyWindow { entries: Vec::new(), keys: 0..=u64::MAX, capacity, last_index: 0 };
    loop {
        fill_window(&mut window)?;
        window.sort();
        visit(&mut window)?;
        let Some(next_key) = window.keys.end().checked_add(1) else { return Ok(()) };
        window.entries.clear();
        window.keys = next_key..=u64::MAX;
    }
}
