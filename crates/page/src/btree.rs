//! B-tree pages and index tuples. The format is in nbtree.h and itup.h.

use common::error::{Error, Result};
use common::ids::BlockNumber;

use crate::columns::{AttrLayout, TupleDeformer};
use crate::{LINE_POINTER_SIZE, LinePointer, Page, Tid, corruption, max_align, read_u16, read_u32};

pub const METAPAGE_BLOCK: BlockNumber = BlockNumber(0);
pub const SPECIAL_SIZE: usize = 16;
pub const INDEX_TUPLE_HEADER_SIZE: usize = 8;

const LEAF: u16 = 0x01;
const DELETED: u16 = 0x04;
const HALF_DEAD: u16 = 0x10;

const HAS_NULL: u16 = 0x8000;
const NULL_BITMAP_SIZE: usize = 8;
const INDEX_ALT_TID_MASK: u16 = 0x2000;
const IS_POSTING: u16 = 0x2000;
const COUNT_MASK: u16 = 0x0fff;

#[derive(Clone, Copy)]
pub struct BTreePage<'a> {
    pub page: Page<'a>,
    flags: u16,
}

impl<'a> BTreePage<'a> {
    /// An uninitialized page is treated as deleted.
    pub fn new(page: Page<'a>) -> Result<Self> {
        match page.special() {
            _ if page.is_new() => Ok(Self { page, flags: DELETED }),
            special if special.len() == SPECIAL_SIZE => Ok(Self { page, flags: read_u16(special, 12) }),
            special => Err(corruption::special_size_error(special.len(), SPECIAL_SIZE)),
        }
    }

    /// Whether the page is deleted or half-dead: `P_IGNORE` (nbtree.h).
    pub fn is_deleted(self) -> bool {
        self.flags & (DELETED | HALF_DEAD) != 0
    }

    pub fn is_leaf(self) -> bool {
        self.flags & LEAF != 0 && !self.is_deleted()
    }

    pub fn get_left_sibling(self) -> BlockNumber {
        BlockNumber(read_u32(self.page.special(), 0))
    }

    pub fn get_right_sibling(self) -> Option<BlockNumber> {
        Some(BlockNumber(read_u32(self.page.special(), 4))).filter(|&block| block != METAPAGE_BLOCK)
    }

    /// The block of the first downlink. The page must be an internal page that is not deleted.
    pub fn get_first_child(self) -> Result<BlockNumber> {
        let Some(pointer) = self.data_line_pointers().next() else {
            let level = read_u32(self.page.special(), 8);
            return Err(corruption::missing_downlink_error(level, self.page.line_pointers().len()));
        };
        self.page.decode_item(pointer, |item| Ok(Tid::read_from(item, 0).block))
    }

    /// The line pointers from `P_FIRSTDATAKEY` on, which excludes the high key.
    #[inline]
    pub fn data_line_pointers(self) -> impl ExactSizeIterator<Item = LinePointer> + Clone + 'a {
        self.page.line_pointers().skip(usize::from(self.get_right_sibling().is_some()))
    }

    /// The tuples of a leaf page, including those marked `LP_DEAD`.
    pub fn iter_tuples(self) -> impl Iterator<Item = Result<IndexTuple<'a>>> {
        self.data_line_pointers().map(move |pointer| self.page.decode_item(pointer, IndexTuple::new))
    }

    #[inline]
    pub fn iter_live_tuples(self) -> LiveIndexTuples<'a> {
        let pointers = self.page.contents().as_chunks().0;
        let pointers = pointers[pointers.len() - self.data_line_pointers().len()..].iter();
        LiveIndexTuples { page: self.page, pointers, heap_tid_count: 0, error: None }
    }
}

/// Iterates over a leaf page's tuples that are not `LP_DEAD`. Stops at corruption, which `finish` reports.
pub struct LiveIndexTuples<'a> {
    page: Page<'a>,
    pointers: std::slice::Iter<'a, [u8; LINE_POINTER_SIZE]>,
    heap_tid_count: usize,
    error: Option<Error>,
}

impl<'a> Iterator for LiveIndexTuples<'a> {
    type Item = IndexTuple<'a>;

    #[inline(always)]
    fn next(&mut self) -> Option<IndexTuple<'a>> {
        loop {
            let pointer = LinePointer::new(self.pointers.next()?);
            let tuple =
                self.page.decode_item(pointer, IndexTuple::new).map_err(|error| self.error = Some(error)).ok()?;
            self.heap_tid_count += tuple.heap_tids().len();
            if !pointer.is_dead() {
                return Some(tuple);
            }
        }
    }
}

impl LiveIndexTuples<'_> {
    /// Returns the number of heap TIDs in all tuples iterated so far, including `LP_DEAD` ones.
    pub fn finish(self) -> Result<usize> {
        self.error.map_or(Ok(self.heap_tid_count), Err)
    }
}

/// A leaf tuple (`IndexTupleData`, itup.h): a key with one heap TID or a posting list.
#[derive(Clone, Copy)]
pub struct IndexTuple<'a> {
    /// The tuple without its posting list: header, null bitmap and values, with padding.
    pub base: &'a [u8],
    heap_tids: &'a [[u8; Tid::SIZE]],
}

impl<'a> IndexTuple<'a> {
    /// Mirrors `BTreeTupleIsPosting` and `BTreeTupleGetPosting` (nbtree.h).
    #[inline]
    pub fn new(bytes: &'a [u8]) -> Result<Self> {
        let tid = Tid::read_from(bytes, 0);
        let (base, heap_tids) = if read_u16(bytes, 6) & INDEX_ALT_TID_MASK != 0 && tid.offset & IS_POSTING != 0 {
            let (start, count) = (tid.block.0 as usize, usize::from(tid.offset & COUNT_MASK));
            (bytes.get(..start), bytes.get(start..).and_then(|posting_list| posting_list.as_chunks().0.get(..count)))
        } else {
            (Some(bytes), bytes.first_chunk().map(std::slice::from_ref))
        };
        match (base, heap_tids) {
            (Some(base), Some(heap_tids)) if base.len() >= INDEX_TUPLE_HEADER_SIZE => Ok(Self { base, heap_tids }),
            _ => Err(invalid_tuple_error(bytes)),
        }
    }

    #[inline]
    pub fn heap_tids(self) -> impl ExactSizeIterator<Item = Tid> + 'a {
        self.heap_tids.iter().map(|bytes| Tid::read_from(bytes, 0))
    }
}

/// Reads the header again, so that `IndexTuple::new` need not keep its fields in registers.
#[cold]
#[inline(never)]
fn invalid_tuple_error(bytes: &[u8]) -> Error {
    let tid = Tid::read_from(bytes, 0);
    corruption::index_tuple_error(bytes.len(), read_u16(bytes, 6), tid.block.0, tid.offset)
}

/// Reads `btm_root`. Returns `None` for an index that has never had a tuple.
pub fn get_root_block(metapage: Page<'_>) -> Result<Option<BlockNumber>> {
    const MAGIC: u32 = 0x05_3162;
    // Metapages written by old releases do not set pd_lower past the metadata.
    let metadata = &metapage.bytes[crate::PAGE_HEADER_SIZE..];
    let magic = read_u32(metadata, 0);
    if magic != MAGIC {
        return Err(corruption::metapage_magic_error(magic, MAGIC));
    }
    Ok(Some(BlockNumber(read_u32(metadata, 8))).filter(|&block| block != METAPAGE_BLOCK))
}

/// Whether two tuples' keys are bytewise equal, which is when deduplication merges them.
/// Corresponds to the `_bt_keep_natts_fast` (nbtutils.c) test in `_bt_load` (nbtsort.c).
#[inline]
pub fn is_same_key(left: &[u8], right: &[u8]) -> bool {
    left.len() == right.len()
        && (read_u16(left, 6) ^ read_u16(right, 6)) & HAS_NULL == 0
        && left.get(INDEX_TUPLE_HEADER_SIZE..) == right.get(INDEX_TUPLE_HEADER_SIZE..)
}

#[inline]
pub fn has_null(tuple: &[u8]) -> bool {
    read_u16(tuple, 6) & HAS_NULL != 0
}

/// Mirrors `IndexInfoFindDataOffset` (itup.h).
fn deform_tuple(tuple: &[u8]) -> Option<TupleDeformer<'_>> {
    let bitmap = if has_null(tuple) { NULL_BITMAP_SIZE } else { 0 };
    let (bitmap, data) = tuple.get(INDEX_TUPLE_HEADER_SIZE..)?.split_at_checked(bitmap)?;
    Some(TupleDeformer::new(data, bitmap))
}

/// The size of the high key between `left` and `right`: the columns of `right` up to the first that differs,
/// plus a heap TID if none differs. Mirrors `_bt_truncate` (nbtutils.c).
pub fn truncated_pivot_size(left: &[u8], right: &[u8], key_columns: &[AttrLayout]) -> Option<usize> {
    let (mut left, mut right) = (deform_tuple(left)?, deform_tuple(right)?);
    let (mut header_size, mut tid_size) = (INDEX_TUPLE_HEADER_SIZE, max_align(Tid::SIZE));
    for &layout in key_columns {
        let value = right.next_value(layout).ok()?;
        if value.is_none() {
            header_size = INDEX_TUPLE_HEADER_SIZE + NULL_BITMAP_SIZE;
        }
        if left.next_value(layout).ok()? != value {
            tid_size = 0;
            break;
        }
    }
    Some(max_align(header_size + right.offset()) + tid_size)
}
