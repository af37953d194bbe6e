//! Heap tuple headers. The format is `HeapTupleHeaderData` (htup_details.h).

use common::error::Result;
use common::ids::{BlockNumber, Xid};

use crate::columns::{ColumnDescriptor, TupleDeformer};
use crate::{LINE_POINTER_SIZE, PAGE_HEADER_SIZE, PAGE_SIZE, Page, corruption, max_align, read_u16, read_u32};

pub const XMAX_IS_MULTI: u16 = 0x1000;
pub const TUPLE_HEADER_SIZE: usize = 23;
pub const USABLE_BYTES: usize = PAGE_SIZE - PAGE_HEADER_SIZE;
pub const MAX_TUPLES_PER_PAGE: usize = USABLE_BYTES / (max_align(TUPLE_HEADER_SIZE) + LINE_POINTER_SIZE);

pub(super) const HAS_NULL: u16 = 0x0001;
const HAS_EXTERNAL: u16 = 0x0004;
const XMIN_FROZEN: u16 = 0x0300;
const UPDATED: u16 = 0x2000;

pub(super) const COLUMN_COUNT_MASK: u16 = 0x07ff;
const HOT_UPDATED: u16 = 0x4000;
const HEAP_ONLY: u16 = 0x8000;

#[derive(Clone, Copy)]
pub struct HeapTuple<'a> {
    header: &'a [u8; TUPLE_HEADER_SIZE],
    bytes: &'a [u8],
}

impl<'a> HeapTuple<'a> {
    #[inline]
    pub fn new(bytes: &'a [u8]) -> Result<Self> {
        let header =
            bytes.first_chunk().ok_or_else(|| corruption::tuple_length_error(bytes.len(), TUPLE_HEADER_SIZE))?;
        Ok(Self { header, bytes })
    }

    #[inline]
    pub fn length(self) -> usize {
        self.bytes.len()
    }

    #[inline]
    pub fn xmin(self) -> Xid {
        Xid(read_u32(self.header, 0))
    }

    #[inline]
    pub fn xmax(self) -> Xid {
        Xid(read_u32(self.header, 4))
    }

    /// `None` if xmax is a multixact.
    pub fn get_plain_xmax(self) -> Option<Xid> {
        (self.infomask() & XMAX_IS_MULTI == 0).then(|| self.xmax())
    }

    /// The XID of the pre-9.0 VACUUM FULL that moved the tuple.
    pub fn xvac(self) -> Xid {
        Xid(read_u32(self.header, 8))
    }

    #[inline]
    pub fn infomask(self) -> u16 {
        read_u16(self.header, 20)
    }

    /// The attribute data, from `t_hoff` on.
    #[inline]
    pub fn data(self) -> &'a [u8] {
        self.bytes.get(usize::from(self.header[22])..).unwrap_or_default()
    }

    /// The number of attributes that the table had when the tuple was written.
    #[inline]
    pub fn column_count(self) -> usize {
        usize::from(read_u16(self.header, 18) & COLUMN_COUNT_MASK)
    }

    #[inline]
    pub fn deform(self) -> TupleDeformer<'a> {
        let bitmap_end = if self.infomask() & HAS_NULL == 0 { 0 } else { usize::from(self.header[22]) };
        TupleDeformer::new(self.data(), self.bytes.get(TUPLE_HEADER_SIZE..bitmap_end).unwrap_or_default())
    }

    /// Yields a value for each of `columns`, with the missing value for those added after the tuple was written.
    /// Mirrors `heap_deform_tuple` (heaptuple.c).
    #[inline]
    pub fn iter_values(self, columns: &'a [ColumnDescriptor]) -> impl Iterator<Item = Result<Option<&'a [u8]>>> {
        let (mut deformer, stored_column_count) = (self.deform(), self.column_count());
        (columns.iter().enumerate()).map(move |(index, column)| {
            if index < stored_column_count {
                deformer.next_value(column.layout)
            } else {
                Ok(column.missing_value.as_deref())
            }
        })
    }

    /// The first `N` values. NULL is an empty slice.
    #[inline]
    pub fn get_leading_values<const N: usize>(self, columns: &'a [ColumnDescriptor]) -> Result<[&'a [u8]; N]> {
        let mut leading_values = [[].as_slice(); N];
        for (slot, value) in leading_values.iter_mut().zip(self.iter_values(columns)) {
            *slot = value?.unwrap_or_default();
        }
        Ok(leading_values)
    }

    #[inline]
    pub fn has_external(self) -> bool {
        self.infomask() & HAS_EXTERNAL != 0
    }

    /// If true, `xmin` is kept for forensics only, and may be from an earlier epoch.
    pub fn is_frozen(self) -> bool {
        self.infomask() & XMIN_FROZEN == XMIN_FROZEN
    }

    /// Whether an UPDATE wrote this tuple (`HEAP_UPDATED`).
    pub fn is_update(self) -> bool {
        self.infomask() & UPDATED != 0
    }

    /// `t_ctid`: the next version's TID after an update, otherwise its own. `None` if it moved to another partition.
    pub fn get_next_version_tid(self) -> Option<crate::Tid> {
        Some(crate::Tid::read_from(self.header, 12)).filter(|tid| tid.block != BlockNumber::INVALID)
    }

    /// The offset number of the next version, if this tuple was HOT-updated.
    pub fn get_next_hot_offset(self) -> Option<u16> {
        (read_u16(self.header, 18) & HOT_UPDATED != 0).then(|| read_u16(self.header, 16))
    }

    /// Whether a reader would set a hint bit, once the transactions of the tuple have ended.
    #[inline]
    pub fn lacks_hint_bits(self) -> bool {
        const XMIN_HINTS: u16 = 0x0300;
        const XMAX_HINTS: u16 = 0x0c00;
        self.infomask() & XMIN_HINTS == 0 || self.infomask() & XMAX_HINTS == 0
    }

    /// Whether this is a heap-only tuple, which has no index entries of its own.
    #[inline]
    pub fn is_heap_only(self) -> bool {
        read_u16(self.header, 18) & HEAP_ONLY != 0
    }
}

/// Calls `visit` with each stored tuple and its offset number.
#[inline]
pub fn for_each_tuple<'a>(page: Page<'a>, mut visit: impl FnMut(u16, HeapTuple<'a>) -> Result<()>) -> Result<()> {
    for (offset, pointer) in (1..).zip(page.line_pointers()) {
        if pointer.is_normal() {
            page.decode_item(pointer, |item| visit(offset, HeapTuple::new(item)?))?;
        }
    }
    Ok(())
}

/// The number of `LP_NORMAL` line pointers, whether their tuples are live or dead.
#[inline]
pub fn count_tuples(page: Page<'_>) -> u32 {
    page.line_pointers().map(|pointer| u32::from(pointer.is_normal())).sum()
}

/// The free space for a new tuple; 0 if no line pointer is available. Mirrors `PageGetHeapFreeSpace` (bufpage.c).
#[inline]
pub fn get_heap_free_space(page: Page<'_>) -> usize {
    let has_line_pointer = page.line_pointers().len() < MAX_TUPLES_PER_PAGE
        || (page.may_have_unused_line_pointers() && page.line_pointers().any(|pointer| pointer.is_unused()));
    if has_line_pointer { page.free_bytes().saturating_sub(LINE_POINTER_SIZE) } else { 0 }
}
