//! Deforms heap and index tuples, and decodes varlena headers (varatt.h).

use common::error::Result;
use common::ids::Oid;
use serde::{Deserialize, Serialize};

use crate::{corruption, read_u32};

pub const VARLENA_HEADER_SIZE: usize = 4;
pub const TOAST_POINTER_SIZE: usize = 18;
const ON_DISK_TAG: u8 = 18;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum AttrLength {
    Fixed(u16),
    Variable,
    CString,
}

/// An attribute's `attlen` and `attalign`.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct AttrLayout {
    pub length: AttrLength,
    /// In bytes; a power of two.
    pub alignment: u8,
}

impl AttrLayout {
    /// From pg_type's typlen and typalign.
    pub fn from_type(length: i16, alignment: char) -> Self {
        Self {
            length: match length {
                -1 => AttrLength::Variable,
                -2 => AttrLength::CString,
                length => AttrLength::Fixed(length as u16),
            },
            alignment: match alignment {
                'd' => 8,
                'i' => 4,
                's' => 2,
                _ => 1,
            },
        }
    }

    /// Mirrors `att_align_nominal` (tupmacs.h).
    #[inline]
    pub fn align(self, offset: usize) -> usize {
        let mask = usize::from(self.alignment) - 1;
        (offset + mask) & !mask
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum StorageStrategy {
    #[default]
    Plain,
    Main,
    External,
    Extended,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum CompressionMethod {
    Pglz,
    Lz4,
}

impl CompressionMethod {
    pub fn name(self) -> &'static str {
        if self == Self::Pglz { "pglz" } else { "lz4" }
    }
}

#[derive(Clone, Debug)]
pub struct ColumnDescriptor {
    pub layout: AttrLayout,
    pub storage: StorageStrategy,
    /// `None` follows default_toast_compression.
    pub compression: Option<CompressionMethod>,
    pub is_dropped: bool,
    /// `attmissingval`: the value in tuples written before the column was added.
    pub missing_value: Option<Vec<u8>>,
}

/// Iterates over a tuple's attributes, as `heap_deform_tuple` (heaptuple.c) does.
/// The caller must not request more attributes than the tuple has.
pub struct TupleDeformer<'a> {
    data: &'a [u8],
    /// Empty if the tuple has no NULL.
    null_bitmap: &'a [u8],
    attr_index: usize,
    offset: usize,
}

impl<'a> TupleDeformer<'a> {
    #[inline]
    pub fn new(data: &'a [u8], null_bitmap: &'a [u8]) -> Self {
        Self { data, null_bitmap, attr_index: 0, offset: 0 }
    }

    /// The byte offset of the end of the last value returned.
    pub fn offset(&self) -> usize {
        self.offset
    }

    /// Returns the next value with its varlena header, or `None` for NULL.
    #[inline(always)]
    pub fn next_value(&mut self, layout: AttrLayout) -> Result<Option<&'a [u8]>> {
        let attr_index = self.attr_index;
        self.attr_index += 1;
        if self.null_bitmap.get(attr_index / 8).is_some_and(|bits| bits >> (attr_index % 8) & 1 == 0) {
            return Ok(None);
        }
        let (start, length) = match layout.length {
            AttrLength::Fixed(length) => (layout.align(self.offset), usize::from(length)),
            // A one-byte header is odd and unaligned; padding is zero.
            AttrLength::Variable => match self.data.get(self.offset) {
                Some(1) => (self.offset, TOAST_POINTER_SIZE),
                Some(header) if header & 1 == 1 => (self.offset, usize::from(header >> 1)),
                _ => {
                    let start = layout.align(self.offset);
                    (start, ((read_u32(self.data, start) >> 2) as usize).max(VARLENA_HEADER_SIZE))
                }
            },
            AttrLength::CString => {
                (self.offset, 1 + self.data.iter().skip(self.offset).take_while(|&&byte| byte != 0).count())
            }
        };
        self.offset = start + length;
        self.data
            .get(start..self.offset)
            .map(Some)
            .ok_or_else(|| corruption::attribute_length_error(attr_index + 1, start, length, self.data.len()))
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum VarlenaKind {
    /// Inline, with a one-byte header.
    Short,
    /// Inline, with a four-byte header.
    Long,
    External {
        value_id: Oid,
        toast_relation: Oid,
    },
}

/// A decoded varlena header or TOAST pointer (`varatt_external`, varatt.h).
#[derive(Clone, Copy, Debug)]
pub struct Varlena {
    pub kind: VarlenaKind,
    pub compression: Option<CompressionMethod>,
    /// The uncompressed size without a header, as octet_length returns it.
    pub raw_bytes: usize,
    /// The size that pg_column_size returns: `toast_datum_size` (detoast.c).
    pub stored_bytes: usize,
}

impl Varlena {
    #[inline(always)]
    pub fn new(datum: &[u8]) -> Result<Self> {
        // The low 30 bits are the size, and the high 2 bits are the compression method.
        let split_size_and_method = |word: u32| {
            (
                (word & 0x3fff_ffff) as usize,
                if word >> 30 == 0 { CompressionMethod::Pglz } else { CompressionMethod::Lz4 },
            )
        };
        let new_inline =
            |kind, compression, raw_bytes| Self { kind, compression, raw_bytes, stored_bytes: datum.len() };
        let has_stated_length = || (read_u32(datum, 0) >> 2) as usize == datum.len();
        Ok(match *datum {
            [header, ..] if header & 1 == 1 && header != 1 && usize::from(header >> 1) == datum.len() => {
                new_inline(VarlenaKind::Short, None, datum.len() - 1)
            }
            [1, ON_DISK_TAG, ..] if datum.len() == TOAST_POINTER_SIZE => {
                let raw_bytes = (read_u32(datum, 2) as usize).saturating_sub(VARLENA_HEADER_SIZE);
                let (stored_bytes, compression) = split_size_and_method(read_u32(datum, 6));
                let kind = VarlenaKind::External {
                    value_id: Oid(read_u32(datum, 10)),
                    toast_relation: Oid(read_u32(datum, 14)),
                };
                Self { kind, compression: (stored_bytes < raw_bytes).then_some(compression), raw_bytes, stored_bytes }
            }
            [header, _, _, _, ..] if header & 3 == 0 && has_stated_length() => {
                new_inline(VarlenaKind::Long, None, datum.len() - VARLENA_HEADER_SIZE)
            }
            [header, _, _, _, _, _, _, _, ..] if header & 3 == 2 && has_stated_length() => {
                let (raw_bytes, compression) = split_size_and_method(read_u32(datum, 4));
                new_inline(VarlenaKind::Long, Some(compression), raw_bytes)
            }
            _ => return Err(corruption::varlena_header_error(read_u32(datum, 0), datum.len())),
        })
    }

    #[inline]
    pub fn is_external(&self) -> bool {
        matches!(self.kind, VarlenaKind::External { .. })
    }
}

/// The bytes of a varlena without its header. `None` if it is compressed or external.
#[inline]
pub fn get_inline_bytes(datum: &[u8]) -> Result<Option<&[u8]>> {
    Ok(match Varlena::new(datum)? {
        Varlena { kind: VarlenaKind::Short, .. } => datum.get(1..),
        Varlena { kind: VarlenaKind::Long, compression: None, .. } => datum.get(VARLENA_HEADER_SIZE..),
        _ => None,
    })
}
