//! Builds tuples and pages for tests, in the formats of htup_details.h, varatt.h and bufpage.h.

use crate::{PAGE_HEADER_SIZE, PAGE_SIZE, max_align};

/// The fields of `HeapTupleHeaderData` that tests set.
#[derive(Clone, Copy, Default)]
pub struct TupleHeader {
    pub xmin: u32,
    pub xmax: u32,
    pub xvac: u32,
    /// `t_ctid`.
    pub next_block: u32,
    pub next_offset: u16,
    pub infomask: u16,
    /// Without the attribute count.
    pub infomask2: u16,
}

#[derive(Clone, Copy)]
pub enum Value {
    Null,
    Bool,
    Int(i32),
    BigInt,
    /// A varlena with a one-byte header and this many data bytes.
    Short(usize),
    /// A varlena with a four-byte header and this many data bytes.
    Long(usize),
    /// A TOAST pointer to an uncompressed value.
    External {
        length: u32,
        value_id: u32,
    },
}

/// Mirrors `heap_form_tuple` (heaptuple.c).
pub fn build_tuple(header: TupleHeader, values: &[Value]) -> Vec<u8> {
    let (mut data, mut null_bitmap, mut infomask) = (Vec::new(), vec![0; values.len().div_ceil(8)], header.infomask);
    for (index, &value) in values.iter().enumerate() {
        let (alignment, bytes) = match value {
            Value::Null => {
                infomask |= 0x0001; // HEAP_HASNULL
                continue;
            }
            Value::Bool => (1, vec![1]),
            Value::Int(number) => (4, number.to_le_bytes().to_vec()),
            Value::BigInt => (8, vec![1; 8]),
            Value::Short(length) => (1, [vec![((length + 1) << 1 | 1) as u8], vec![b'x'; length]].concat()),
            Value::Long(length) => (4, [&((length as u32 + 4) << 2).to_le_bytes()[..], &vec![b'x'; length]].concat()),
            Value::External { length, value_id } => {
                infomask |= 0x0004; // HEAP_HASEXTERNAL
                (1, [&[1, 18], [length + 4, length, value_id, 1].map(u32::to_le_bytes).as_flattened()].concat())
            }
        };
        null_bitmap[index / 8] |= 1 << (index % 8);
        data.resize(data.len().next_multiple_of(alignment), 0);
        data.extend(bytes);
    }
    let mut tuple =
        [header.xmin, header.xmax, header.xvac, header.next_block.rotate_left(16)].map(u32::to_le_bytes).concat();
    tuple.extend([header.next_offset, header.infomask2 | values.len() as u16, infomask].map(u16::to_le_bytes).concat());
    tuple.push(0);
    if infomask & 0x0001 != 0 {
        tuple.extend(null_bitmap);
    }
    tuple.resize(max_align(tuple.len()), 0);
    tuple[22] = tuple.len() as u8;
    tuple.extend(data);
    tuple
}

pub enum Item {
    Unused,
    Normal(Vec<u8>),
    Redirect(u16),
    Dead,
}

/// Mirrors `PageInit` and `PageAddItemExtended` (bufpage.c).
pub fn build_page(items: &[Item], special: &[u8]) -> [u8; PAGE_SIZE] {
    let mut page = [0; PAGE_SIZE];
    let special_start = PAGE_SIZE - special.len();
    page[special_start..].copy_from_slice(special);
    let (mut lower, mut upper) = (PAGE_HEADER_SIZE, special_start);
    for item in items {
        let pointer = match item {
            Item::Unused => 0,
            Item::Normal(bytes) => {
                upper -= max_align(bytes.len());
                page[upper..][..bytes.len()].copy_from_slice(bytes);
                upper | 1 << 15 | bytes.len() << 17
            }
            Item::Redirect(offset) => usize::from(*offset) | 2 << 15,
            Item::Dead => 3 << 15,
        };
        page[lower..][..4].copy_from_slice(&(pointer as u32).to_le_bytes());
        lower += 4;
    }
    page[12..18]
        .copy_from_slice([lower, upper, special_start].map(|offset| (offset as u16).to_le_bytes()).as_flattened());
    page
}
