//! The size that a table's live rows take as they are stored. Unlike a rewrite, moving a row does not re-form it.

use common::error::Result;
use page::columns::{AttrLength, Varlena};
use page::visibility::TupleStatus;
use rebuild::page_packer::HeapPagePacker;
use rebuild::toast::chunks::iter_chunk_lengths;

use crate::pg::buffer::reader::PageReader;
use crate::pg::catalog::relation::Relation;

/// Compaction leaves this much free space, so that concurrent writes need not extend the relation again.
const RESERVE_PERCENT: u64 = 1;

#[derive(Clone, Copy)]
pub struct LiveSize {
    /// Compaction empties the pages from these on.
    pub heap_boundary: u32,
    pub toast_boundary: u32,
    /// Part of the live rows, inline or in TOAST.
    pub dropped_column_bytes: u64,
}

/// Whether the tuple remains once the xmin horizon has advanced. Of an uncommitted update, only the old version counts.
pub fn is_live(status: TupleStatus) -> bool {
    matches!(status, TupleStatus::Live | TupleStatus::DeleteInProgress)
}

pub fn get_fillfactor(table: &Relation) -> usize {
    table.get_heap_descriptor().map_or(100, |descriptor| descriptor.fillfactor)
}

pub fn measure_live_size(table: &Relation) -> Result<LiveSize> {
    let columns = table.get_columns();
    let has_dropped_column = columns.iter().any(|column| column.is_dropped);
    let (mut heap, mut toast) = (HeapPagePacker::new(get_fillfactor(table)), HeapPagePacker::new(100));
    let mut dropped_column_bytes = 0;
    PageReader::new(table).scan_classified_pages(table.iter_blocks(), table.get_current_horizon(), |page| {
        page.for_each_tuple(|tuple, status| {
            if !is_live(status) {
                return Ok(());
            }
            heap.add_tuple(tuple.length());
            if !tuple.has_external() && !has_dropped_column {
                return Ok(());
            }
            for (value, column) in tuple.iter_values(&columns).zip(&columns) {
                let Some(value) = value? else { continue };
                let varlena =
                    (column.layout.length == AttrLength::Variable).then(|| Varlena::new(value)).transpose()?;
                let external_bytes = varlena.filter(Varlena::is_external).map_or(0, |varlena| varlena.stored_bytes);
                iter_chunk_lengths(external_bytes).for_each(|length| toast.add_tuple(length));
                dropped_column_bytes += if column.is_dropped { (value.len() + external_bytes) as u64 } else { 0 };
            }
            Ok(())
        })
    })?;
    let get_boundary =
        |packer: HeapPagePacker| u32::try_from(packer.page_count * (100 + RESERVE_PERCENT) / 100).unwrap_or(u32::MAX);
    Ok(LiveSize { heap_boundary: get_boundary(heap), toast_boundary: get_boundary(toast), dropped_column_bytes })
}
