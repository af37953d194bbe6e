//! Decoders for disk pages. They accept arbitrary bytes: corruption returns an error and never panics.
#![forbid(unsafe_code)]

pub mod btree;
pub mod classified;
pub mod columns;
pub mod containers;
mod corruption;
pub mod heap;
pub mod horizon;
pub mod jsonb;
pub mod numeric;
pub mod space_usage;
#[cfg(any(test, feature = "test-support"))]
pub mod test_support;
#[cfg(test)]
mod tests;
pub mod visibility;

use common::error::{Error, Result};
use common::ids::BlockNumber;
use common::sqlstate::SqlState;

pub use crate::corruption::corruption_error;

pub const PAGE_SIZE: usize = 8192;
pub const MAX_ALIGNMENT: usize = 8;
pub const PAGE_HEADER_SIZE: usize = 24;
pub const LINE_POINTER_SIZE: usize = 4;

const _: () = assert!(cfg!(target_endian = "little"), "bit fields are decoded in little-endian order");

const HAS_FREE_LINES: u16 = 0x1;
const ALL_VISIBLE: u16 = 0x4;

/// The server's `MAXALIGN` (c.h).
pub const fn max_align(length: usize) -> usize {
    length.next_multiple_of(MAX_ALIGNMENT)
}

pub fn pages_to_bytes(page_count: impl Into<u64>) -> u64 {
    page_count.into() * PAGE_SIZE as u64
}

/// Returns 0 if the read passes the end of `bytes`, so check the length first where that matters.
#[inline]
pub fn read_u16(bytes: &[u8], offset: usize) -> u16 {
    bytes.get(offset..).and_then(<[u8]>::first_chunk).map_or(0, |bytes| u16::from_le_bytes(*bytes))
}

/// Returns 0 if the read passes the end of `bytes`, so check the length first where that matters.
#[inline]
pub fn read_u32(bytes: &[u8], offset: usize) -> u32 {
    bytes.get(offset..).and_then(<[u8]>::first_chunk).map_or(0, |bytes| u32::from_le_bytes(*bytes))
}

/// A heap tuple identifier: `ItemPointerData` (itemptr.h).
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Tid {
    pub block: BlockNumber,
    pub offset: u16,
}

impl Tid {
    pub const SIZE: usize = 6;

    #[inline]
    pub fn read_from(bytes: &[u8], byte_offset: usize) -> Self {
        Self {
            block: BlockNumber(read_u32(bytes, byte_offset).rotate_left(16)),
            offset: read_u16(bytes, byte_offset + 4),
        }
    }
}

/// `ItemIdData` (itemid.h).
#[derive(Clone, Copy)]
pub struct LinePointer(u32);

impl LinePointer {
    #[inline]
    pub fn new(bytes: &[u8; LINE_POINTER_SIZE]) -> Self {
        Self(u32::from_le_bytes(*bytes))
    }

    #[inline]
    fn flags(self) -> u32 {
        self.0 >> 15 & 3
    }

    pub fn is_unused(self) -> bool {
        self.flags() == 0
    }

    #[inline]
    pub fn is_normal(self) -> bool {
        self.flags() == 1
    }

    pub fn is_redirect(self) -> bool {
        self.flags() == 2
    }

    #[inline]
    pub fn is_dead(self) -> bool {
        self.flags() == 3
    }

    #[inline]
    pub fn offset(self) -> usize {
        (self.0 & 0x7fff) as usize
    }

    #[inline]
    pub fn length(self) -> u32 {
        self.0 >> 17
    }
}

/// A page whose `pd_lower`, `pd_upper` and `pd_special` are in order and in bounds: see `PageIsVerified` (bufpage.c).
#[derive(Clone, Copy)]
pub struct Page<'a> {
    bytes: &'a [u8; PAGE_SIZE],
    lower: usize,
    upper: usize,
    special: usize,
}

impl<'a> Page<'a> {
    #[inline]
    pub fn new(bytes: &'a [u8; PAGE_SIZE]) -> Result<Self> {
        let [lower, upper, special] = [12, 14, 16].map(|offset| usize::from(read_u16(bytes, offset)));
        if upper == 0 {
            return Ok(Self { bytes, lower: 0, upper: 0, special: PAGE_SIZE });
        }
        if PAGE_HEADER_SIZE <= lower && lower <= upper && upper <= special && special <= PAGE_SIZE {
            Ok(Self { bytes, lower, upper, special })
        } else {
            Err(corruption::page_pointers_error(lower, upper, special))
        }
    }

    /// `PageHeaderData`, which changes with nearly every write to the page, in unlogged tables too.
    pub fn header(self) -> &'a [u8] {
        &self.bytes[..PAGE_HEADER_SIZE]
    }

    /// Whether the page is allocated but not initialized: `PageIsNew` (bufpage.h).
    pub fn lsn(self) -> u64 {
        u64::from(read_u32(self.header(), 0)) << 32 | u64::from(read_u32(self.header(), 4))
    }

    #[inline]
    pub fn is_new(self) -> bool {
        self.upper == 0
    }

    pub fn is_all_visible(self) -> bool {
        read_u16(self.bytes, 10) & ALL_VISIBLE != 0
    }

    pub fn may_have_unused_line_pointers(self) -> bool {
        read_u16(self.bytes, 10) & HAS_FREE_LINES != 0
    }

    /// The bytes between `pd_lower` and `pd_upper`: `PageGetExactFreeSpace` (bufpage.c).
    pub fn free_bytes(self) -> usize {
        self.upper - self.lower
    }

    /// The bytes from the header to `pd_lower`: line pointers, or a metapage's fields.
    #[inline]
    pub fn contents(self) -> &'a [u8] {
        self.bytes.get(PAGE_HEADER_SIZE..self.lower).unwrap_or_default()
    }

    /// The access method's special space, from `pd_special` to the end of the page.
    #[inline]
    pub fn special(self) -> &'a [u8] {
        self.bytes.get(self.special..).unwrap_or_default()
    }

    #[inline]
    pub fn line_pointers(self) -> impl ExactSizeIterator<Item = LinePointer> + Clone + 'a {
        self.contents().as_chunks().0.iter().map(LinePointer::new)
    }

    /// `offset` is an offset number, which starts at 1.
    #[inline]
    pub fn get_line_pointer(self, offset: u16) -> Option<LinePointer> {
        self.contents().as_chunks().0.get(usize::from(offset).checked_sub(1)?).map(LinePointer::new)
    }

    /// `PageGetItem` (bufpage.h), with a bounds check.
    #[inline]
    pub fn get_item(self, pointer: LinePointer) -> Result<&'a [u8]> {
        let item = self.bytes.get(pointer.offset()..pointer.offset() + pointer.length() as usize);
        let item = item.filter(|item| pointer.offset() >= self.upper || item.is_empty());
        item.ok_or_else(|| corruption::line_pointer_error(pointer.offset(), pointer.length(), self.upper))
    }

    /// Passes the item of `pointer` to `decode`, and adds its offset number to a corruption error.
    #[inline(always)]
    pub fn decode_item<T>(self, pointer: LinePointer, decode: impl FnOnce(&'a [u8]) -> Result<T>) -> Result<T> {
        self.get_item(pointer).and_then(decode).map_err(|error| add_offset_number(error, self.contents(), pointer))
    }
}

/// Searches `line_pointers` for `pointer`, so that the loops over line pointers need no counter.
#[cold]
#[inline(never)]
fn add_offset_number(error: Error, line_pointers: &[u8], pointer: LinePointer) -> Error {
    match line_pointers.as_chunks().0.iter().position(|bytes| LinePointer::new(bytes).0 == pointer.0) {
        Some(index) if error.state == SqlState::DATA_CORRUPTED => {
            error.with_prefix(format_args!("offset number {}", index + 1))
        }
        _ => error,
    }
}
