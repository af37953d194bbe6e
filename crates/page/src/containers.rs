//! Decodes arrays, composite values and hstores from their uncompressed bytes without the varlena header.

use common::error::Result;

use crate::columns::{AttrLayout, TupleDeformer, VARLENA_HEADER_SIZE};
use crate::{corruption, heap, max_align, read_u16, read_u32};

const MAX_DIMENSIONS: usize = 6;
const ARRAY_HEADER_SIZE: usize = 12;
/// A composite value starts with a heap tuple header, whose first word is the varlena header.
const RECORD_BITMAP_OFFSET: usize = heap::TUPLE_HEADER_SIZE - VARLENA_HEADER_SIZE;

/// Returns a deformer over the elements, and the element count. The format is `ArrayType` (array.h).
pub fn deform_array(array: &[u8]) -> Result<(TupleDeformer<'_>, usize)> {
    let (dimension_count, data_offset) = (read_u32(array, 0) as usize, read_u32(array, 4) as usize);
    let parse_header = || {
        let bounds_end = ARRAY_HEADER_SIZE + 8 * Some(dimension_count).filter(|&count| count <= MAX_DIMENSIONS)?;
        let mut lengths =
            (0..dimension_count).map(|dimension| read_u32(array, ARRAY_HEADER_SIZE + 4 * dimension) as usize);
        let count = lengths.try_fold(usize::from(dimension_count > 0), usize::checked_mul)?;
        // dataoffset is nonzero only if the array has a null bitmap.
        if data_offset == 0 {
            let data = array.get(max_align(VARLENA_HEADER_SIZE + bounds_end) - VARLENA_HEADER_SIZE..)?;
            return Some((TupleDeformer::new(data, &[]), count));
        }
        let (header, data) = array.split_at_checked(data_offset.checked_sub(VARLENA_HEADER_SIZE)?)?;
        Some((TupleDeformer::new(data, header.get(bounds_end..)?), count))
    };
    parse_header().ok_or_else(|| corruption::array_header_error(array.len(), dimension_count, data_offset))
}

/// Yields a value for each of `layouts` that the composite type had when `record` was stored.
pub fn deform_record(
    record: &[u8],
    layouts: impl Iterator<Item = AttrLayout>,
) -> Result<impl Iterator<Item = Result<Option<&[u8]>>>> {
    let header_size = record.get(RECORD_BITMAP_OFFSET - 1).copied().unwrap_or(0);
    let start = usize::from(header_size).checked_sub(VARLENA_HEADER_SIZE);
    let Some((header, data)) = start.and_then(|start| record.split_at_checked(start)) else {
        return Err(corruption::record_header_error(record.len(), header_size));
    };
    let has_null = read_u16(header, 16) & heap::HAS_NULL != 0;
    let mut deformer =
        TupleDeformer::new(data, header.get(RECORD_BITMAP_OFFSET..).filter(|_| has_null).unwrap_or_default());
    let column_count = usize::from(read_u16(header, 14) & heap::COLUMN_COUNT_MASK);
    Ok(layouts.take(column_count).map(move |layout| deformer.next_value(layout)))
}

/// Calls `visit` with each key and value of an hstore, in the format used since 9.0 (contrib/hstore/hstore.h).
pub fn for_each_hstore_string(hstore: &[u8], mut visit: impl FnMut(&[u8])) -> Result<()> {
    const PAIR_COUNT_MASK: u32 = 0x0fff_ffff;
    const END_MASK: u32 = 0x3fff_ffff;
    let pair_count = (read_u32(hstore, 0) & PAIR_COUNT_MASK) as usize;
    let (entries, strings) = hstore
        .get(4..)
        .and_then(|rest| rest.split_at_checked(8 * pair_count))
        .ok_or_else(|| corruption::hstore_header_error(hstore.len(), pair_count))?;
    let mut start = 0;
    for entry in entries.as_chunks().0 {
        let end = (u32::from_le_bytes(*entry) & END_MASK) as usize;
        visit(strings.get(start..end).ok_or_else(|| corruption::hstore_entry_error(start, end, strings.len()))?);
        start = end;
    }
    Ok(())
}
