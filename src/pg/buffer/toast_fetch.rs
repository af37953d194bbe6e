//! Reads an external value's chunks. The server's own fetch waits for locks, prunes pages and sets hint bits.

use common::error::Result;
use common::ids::{BlockNumber, Oid};
use page::columns::{ColumnDescriptor, get_inline_bytes};
use page::heap::HeapTuple;
use page::{Tid, corruption_error, read_u32};
use pgrx::pg_sys;

use super::reader::PageReader;
use crate::pg::catalog::relation::Relation;
use crate::pg::compat;
use crate::pg::xact::MvccSnapshot;
use crate::pg::xact::lock_waiters::lock_conflict_error;

pub(in crate::pg) struct ToastReader<'tx> {
    relation: Relation<'tx>,
    index: Relation<'tx>,
    columns: Vec<ColumnDescriptor>,
}

impl<'tx> ToastReader<'tx> {
    /// Never waits for a lock.
    pub fn open(snapshot: &'tx MvccSnapshot, oid: Oid) -> Result<Self> {
        let open = |oid| Relation::open_without_waiting(snapshot, oid).map_err(|_| lock_conflict_error(snapshot, oid));
        let relation = open(oid)?;
        // A failed REINDEX CONCURRENTLY leaves an invalid index beside the valid one.
        for index in relation.get_index_oids() {
            let index = open(index)?;
            if !index.is_invalid_index() {
                return Ok(Self { columns: relation.get_columns(), relation, index });
            }
        }
        Err(corruption_error(&format!("TOAST relation \"{}\" has no valid index", relation.name())))
    }

    /// Returns the TIDs in chunk_seq order. No heap tuple is fetched, so no index entry is marked LP_DEAD.
    fn find_chunks(&self, value_id: Oid) -> Vec<Tid> {
        let mut tids = Vec::new();
        // SAFETY: both relations are open, and the scan key matches the index's first column, chunk_id.
        unsafe {
            let (key, strategy) = (&mut pg_sys::ScanKeyData::default(), pg_sys::BTEqualStrategyNumber as u16);
            pg_sys::ScanKeyInit(key, 1, strategy, pg_sys::F_OIDEQ.into(), value_id.0.into());
            let scan = compat::begin_index_scan(self.relation.0, self.index.0, &raw mut pg_sys::SnapshotAnyData);
            pg_sys::index_rescan(scan, key, 1, std::ptr::null_mut(), 0);
            while let Some(tid) = pg_sys::index_getnext_tid(scan, pg_sys::ScanDirection::ForwardScanDirection).as_ref()
            {
                let block = u32::from(tid.ip_blkid.bi_hi) << 16 | u32::from(tid.ip_blkid.bi_lo);
                tids.push(Tid { block: BlockNumber(block), offset: tid.ip_posid });
            }
            pg_sys::index_endscan(scan);
        }
        tids
    }

    /// Fills `output` with the start of the stored value, as heap_fetch_toast_slice does.
    pub fn read_value(&self, value_id: Oid, mut output: &mut [u8]) -> Result<()> {
        let (reader, mut next_chunk) = (PageReader::new(&self.relation), 0);
        for tids in self.find_chunks(value_id).chunk_by(|left, right| left.block == right.block) {
            if output.is_empty() {
                break;
            }
            reader.read_page(tids[0].block, |page| {
                // The index entry for a pruned chunk of an earlier value with this chunk_id remains until VACUUM.
                for line_pointer in tids
                    .iter()
                    .filter_map(|tid| page.get_line_pointer(tid.offset))
                    .filter(|item_id| item_id.is_normal())
                {
                    let [chunk_id, chunk_seq, data] =
                        page.decode_item(line_pointer, |item| HeapTuple::new(item)?.get_leading_values(&self.columns))?;
                    if (read_u32(chunk_id, 0), read_u32(chunk_seq, 0)) == (value_id.0, next_chunk) {
                        let data = get_inline_bytes(data)?.unwrap_or_default();
                        let length = data.len().min(output.len());
                        output.split_off_mut(..length).unwrap_or_default().copy_from_slice(&data[..length]);
                        next_chunk += 1;
                    }
                }
                Ok(())
            })?;
        }
        if output.is_empty() {
            return Ok(());
        }
        let name = self.relation.name();
        Err(corruption_error(&format!("missing chunk number {next_chunk} for TOAST value {value_id} in \"{name}\"")))
    }
}
