//! Compares the old and the new version of a sample of updated rows, to find the columns that the updates change.

use std::hash::{DefaultHasher, Hasher};

use common::error::Result;
use common::ids::{BlockNumber, Xid};
use page::Tid;
use page::columns::{AttrLength, ColumnDescriptor, Varlena};
use page::heap::HeapTuple;

use super::tuple_counts::OldVersion;
use crate::pg::buffer::reader::PageReader;
use crate::pg::catalog::relation::Relation;

/// At this size, every other update is discarded.
const MAX_UPDATES: usize = 2048;

/// No value is kept, only a hash of its stored bytes, which `HeapDetermineColumnsInfo` compares too.
#[derive(Clone, Copy)]
struct ValueDigest {
    hash: u32,
    /// 0 unless the value is in the TOAST relation.
    external_bytes: u32,
}

pub struct SampledUpdate {
    next_tid: Tid,
    pub updater: Option<Xid>,
    old_values: Vec<ValueDigest>,
    pub is_hot: bool,
    pub has_left_page: bool,
    pub is_observed: bool,
    pub had_normal_space: bool,
    pub page_fraction: f64,
    /// Of the new version, which is 0 until it is found.
    pub tuple_bytes: usize,
    /// Each changed column's index, and the bytes that its old value leaves dead in the TOAST relation.
    pub changes: Vec<(usize, u32)>,
}

pub struct UpdateSampler {
    columns: Vec<ColumnDescriptor>,
    updates: Vec<SampledUpdate>,
    seen_count: u64,
    /// One of this many updates is sampled.
    stride: u64,
}

#[derive(Default)]
pub struct UpdateSample {
    pub updates: Vec<SampledUpdate>,
    /// The updates on the pages read, for each sampled one.
    pub stride: f64,
}

fn digest_values(tuple: HeapTuple<'_>, columns: &[ColumnDescriptor]) -> Result<Vec<ValueDigest>> {
    let digest = |(column, value): (&ColumnDescriptor, Result<Option<&[u8]>>)| {
        let Some(bytes) = value?.filter(|_| !column.is_dropped) else {
            return Ok(ValueDigest { hash: 0, external_bytes: 0 });
        };
        let mut hasher = DefaultHasher::new();
        hasher.write(bytes);
        let varlena = (column.layout.length == AttrLength::Variable).then(|| Varlena::new(bytes)).transpose()?;
        let external_bytes = varlena.filter(Varlena::is_external).map_or(0, |value| value.stored_bytes as u32);
        Ok(ValueDigest { hash: hasher.finish() as u32, external_bytes })
    };
    columns.iter().zip(tuple.iter_values(columns)).map(digest).collect()
}

impl UpdateSampler {
    pub fn new(table: &Relation) -> Self {
        Self { columns: table.get_columns(), updates: Vec::new(), seen_count: 0, stride: 1 }
    }

    pub fn add_update(&mut self, old: OldVersion<'_>) -> Result<()> {
        self.seen_count += 1;
        if !self.seen_count.is_multiple_of(self.stride) {
            return Ok(());
        }
        self.updates.push(SampledUpdate {
            next_tid: old.next_tid,
            updater: old.tuple.get_plain_xmax(),
            old_values: digest_values(old.tuple, &self.columns)?,
            is_hot: old.tuple.get_next_hot_offset().is_some(),
            has_left_page: old.next_tid.block != old.block,
            is_observed: old.is_observed,
            had_normal_space: old.had_normal_space,
            page_fraction: old.page_fraction,
            tuple_bytes: 0,
            changes: Vec::new(),
        });
        if self.updates.len() == MAX_UPDATES {
            self.updates = std::mem::take(&mut self.updates).into_iter().skip(1).step_by(2).collect();
            self.stride *= 2;
        }
        Ok(())
    }

    /// Reads the new versions. An update whose new version has been pruned is left out.
    pub fn compare_versions(self, table: &Relation) -> Result<UpdateSample> {
        let Self { columns, mut updates, stride, .. } = self;
        let block_count = table.block_count();
        updates.retain(|update| update.next_tid.block.0 < block_count);
        updates.sort_by_key(|update| update.next_tid);
        let mut blocks: Vec<BlockNumber> = updates.iter().map(|update| update.next_tid.block).collect();
        blocks.dedup();
        PageReader::new(table).scan_pages(blocks.into_iter(), |block, page| {
            let first_index = updates.partition_point(|update| update.next_tid.block < block);
            for update in updates[first_index..].iter_mut().take_while(|update| update.next_tid.block == block) {
                let Some(pointer) = page.get_line_pointer(update.next_tid.offset).filter(|pointer| pointer.is_normal())
                else {
                    continue;
                };
                let tuple = page.decode_item(pointer, HeapTuple::new)?;
                if !tuple.is_update() || update.updater.is_some_and(|xid| xid != tuple.xmin()) {
                    continue;
                }
                update.tuple_bytes = tuple.length();
                for (column_index, (old, new)) in
                    update.old_values.iter().zip(digest_values(tuple, &columns)?).enumerate()
                {
                    if old.hash != new.hash {
                        update.changes.push((column_index, old.external_bytes));
                    }
                }
            }
            Ok(())
        })?;
        updates.retain(|update| update.tuple_bytes > 0);
        Ok(UpdateSample { updates, stride: stride as f64 })
    }
}
