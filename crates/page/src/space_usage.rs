//! Accounts for every byte of a set of pages.

use std::ops::{Add, AddAssign};

use common::error::Result;
use common::ids::BlockNumber;
use serde::{Deserialize, Serialize};

use crate::btree::{BTreePage, METAPAGE_BLOCK};
use crate::heap::{self, HeapTuple};
use crate::visibility::TupleStatus;
use crate::{LINE_POINTER_SIZE, PAGE_HEADER_SIZE, PAGE_SIZE, Page, corruption};

#[derive(Clone, Copy, Default, Debug, PartialEq, Serialize, Deserialize)]
pub struct ItemStats {
    pub items: u64,
    pub bytes: u64,
}

impl ItemStats {
    #[inline]
    pub fn from_item_size(bytes: usize) -> Self {
        Self { items: 1, bytes: bytes as u64 }
    }
}

impl Add for ItemStats {
    type Output = Self;

    #[inline]
    fn add(self, other: Self) -> Self {
        Self { items: self.items + other.items, bytes: self.bytes + other.bytes }
    }
}

impl AddAssign for ItemStats {
    #[inline]
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct SpaceUsage {
    pub page_count: u64,
    tuples: [ItemStats; TupleStatus::COUNT],
    pub line_pointers: ItemStats,
    pub dead_line_pointers: ItemStats,
    /// Includes each page's special space.
    pub page_headers: ItemStats,
    pub zero_pages: ItemStats,
    /// A B-tree's metapage fields, internal tuples and high keys.
    pub index_structure: ItemStats,
    pub padding_bytes: u64,
    pub free_bytes: u64,
    /// Free space as pgstattuple reports it in PostgreSQL 18 and later: in a B-tree, only leaf and deleted pages.
    pub pgstattuple_free_bytes: u64,
    /// The same before PostgreSQL 18, where pgstattuple subtracts one line pointer per page.
    pub pgstattuple_free_bytes_before_18: u64,
}

impl SpaceUsage {
    pub fn sum_tuples(&self, statuses: &[TupleStatus]) -> ItemStats {
        statuses.iter().fold(ItemStats::default(), |sum, &status| sum + self.tuples[status as usize])
    }

    pub fn merge(mut self, other: Self) -> Self {
        self.tuples.iter_mut().zip(other.tuples).for_each(|(total, other)| *total += other);
        self.page_count += other.page_count;
        self.line_pointers += other.line_pointers;
        self.dead_line_pointers += other.dead_line_pointers;
        self.page_headers += other.page_headers;
        self.zero_pages += other.zero_pages;
        self.index_structure += other.index_structure;
        self.padding_bytes += other.padding_bytes;
        self.free_bytes += other.free_bytes;
        self.pgstattuple_free_bytes += other.pgstattuple_free_bytes;
        self.pgstattuple_free_bytes_before_18 += other.pgstattuple_free_bytes_before_18;
        self
    }

    /// Counts tuples and free space as `pgstat_heap` (contrib/pgstattuple/pgstattuple.c) does, but by `TupleStatus`.
    #[inline]
    pub fn add_heap_page(
        &mut self,
        page: Page<'_>,
        mut get_status: impl FnMut(HeapTuple<'_>) -> Result<TupleStatus>,
    ) -> Result<()> {
        // Branch-free, so that it vectorizes: on an all-visible page this loop is the whole cost.
        let (mut tuple_count, mut tuple_bytes, mut dead_pointer_count) = (0, 0, 0);
        for pointer in page.line_pointers() {
            tuple_count += u32::from(pointer.is_normal());
            tuple_bytes += if pointer.is_normal() { pointer.length() } else { 0 };
            dead_pointer_count += u32::from(pointer.is_dead());
        }
        let mut live = ItemStats { items: tuple_count.into(), bytes: tuple_bytes.into() };
        if !page.is_all_visible() {
            heap::for_each_tuple(page, |_, tuple| {
                let status = get_status(tuple)?;
                if status != TupleStatus::Live {
                    self.tuples[status as usize] += ItemStats::from_item_size(tuple.length());
                    live = ItemStats { items: live.items - 1, bytes: live.bytes - tuple.length() as u64 };
                }
                Ok(())
            })?;
        }
        self.tuples[TupleStatus::Live as usize] += live;
        self.pgstattuple_free_bytes += page.free_bytes() as u64;
        self.pgstattuple_free_bytes_before_18 += heap::get_heap_free_space(page) as u64;
        self.add_page_overhead(page, page.line_pointers().len(), dead_pointer_count as usize, tuple_bytes as usize)
    }

    /// Classifies tuples and free space as `pgstat_btree_page` (contrib/pgstattuple/pgstattuple.c) does.
    pub fn add_btree_page(&mut self, block: BlockNumber, page: Page<'_>) -> Result<()> {
        let btree = BTreePage::new(page)?;
        if block == METAPAGE_BLOCK {
            self.index_structure.bytes += page.contents().len() as u64;
            return self.add_page_overhead(page, 0, 0, page.contents().len());
        }
        if btree.is_deleted() {
            self.pgstattuple_free_bytes += PAGE_SIZE as u64;
            self.pgstattuple_free_bytes_before_18 += PAGE_SIZE as u64;
            self.page_count += 1;
            if page.is_new() {
                self.zero_pages += ItemStats::from_item_size(PAGE_SIZE)
            } else {
                self.free_bytes += PAGE_SIZE as u64
            }
            return Ok(());
        }
        let line_pointers = page.line_pointers();
        let item_bytes: u32 = line_pointers.clone().map(|pointer| pointer.length()).sum();
        let pivot_count =
            if btree.is_leaf() { line_pointers.len() - btree.data_line_pointers().len() } else { line_pointers.len() };
        line_pointers
            .clone()
            .take(pivot_count)
            .for_each(|pointer| self.index_structure += ItemStats::from_item_size(pointer.length() as usize));
        if btree.is_leaf() {
            let (mut tuple_bytes, mut dead_count, mut dead_bytes) = (0, 0, 0);
            for pointer in btree.data_line_pointers() {
                tuple_bytes += pointer.length();
                dead_count += u32::from(pointer.is_dead());
                dead_bytes += if pointer.is_dead() { pointer.length() } else { 0 };
            }
            let live_count = (line_pointers.len() - pivot_count) as u32 - dead_count;
            self.tuples[TupleStatus::Live as usize] +=
                ItemStats { items: live_count.into(), bytes: (tuple_bytes - dead_bytes).into() };
            self.tuples[TupleStatus::Dead as usize] += ItemStats { items: dead_count.into(), bytes: dead_bytes.into() };
            self.pgstattuple_free_bytes += page.free_bytes() as u64;
            self.pgstattuple_free_bytes_before_18 += page.free_bytes().saturating_sub(LINE_POINTER_SIZE) as u64;
        }
        self.add_page_overhead(page, line_pointers.len(), 0, item_bytes as usize)
    }

    /// Adds everything except item bytes. Padding is the remainder, so the categories sum to `PAGE_SIZE`.
    #[inline]
    fn add_page_overhead(
        &mut self,
        page: Page<'_>,
        pointer_count: usize,
        dead_pointer_count: usize,
        item_bytes: usize,
    ) -> Result<()> {
        self.page_count += 1;
        if page.is_new() {
            self.zero_pages += ItemStats::from_item_size(PAGE_SIZE);
            return Ok(());
        }
        let header_bytes = PAGE_HEADER_SIZE + page.special().len();
        let available_bytes = PAGE_SIZE - header_bytes - pointer_count * LINE_POINTER_SIZE - page.free_bytes();
        let Some(padding_bytes) = available_bytes.checked_sub(item_bytes) else {
            return Err(corruption::item_lengths_error(item_bytes, available_bytes));
        };
        let get_pointer_stats = |pointer_count: usize| ItemStats {
            items: pointer_count as u64,
            bytes: (pointer_count * LINE_POINTER_SIZE) as u64,
        };
        self.page_headers += ItemStats::from_item_size(header_bytes);
        self.line_pointers += get_pointer_stats(pointer_count - dead_pointer_count);
        self.dead_line_pointers += get_pointer_stats(dead_pointer_count);
        self.free_bytes += page.free_bytes() as u64;
        self.padding_bytes += padding_bytes as u64;
        Ok(())
    }
}
