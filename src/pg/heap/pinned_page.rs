//! A pinned heap page. The pin prevents pruning, so its tuples keep their offsets and their space.

use common::error::Result;
use common::ids::BlockNumber;
use page::heap::{USABLE_BYTES, get_heap_free_space};
use page::{LINE_POINTER_SIZE, PAGE_SIZE, Page, Tid};
use pgrx::pg_sys::{self, HTSV_Result};

use crate::pg::buffer::pin::PinnedBuffer;
use crate::pg::catalog::relation::{Relation, RelationKind};
use crate::pg::compat;
use crate::pg::utils::elog;

pub struct PinnedPage<'a> {
    pinned: PinnedBuffer,
    relation: &'a Relation<'a>,
}

/// A row that was live when its page was read. The borrow keeps the page pinned.
#[derive(Clone, Copy)]
pub struct LiveRow<'a> {
    pub(super) page: &'a PinnedPage<'a>,
    pub tid: Tid,
    pub length: usize,
}

pub struct PageRows<'a> {
    pub live_rows: Vec<LiveRow<'a>>,
    /// Whether a running transaction has inserted, updated or deleted a tuple.
    pub has_uncommitted_changes: bool,
}

pub(super) fn to_item_pointer(tid: Tid) -> pg_sys::ItemPointerData {
    let ip_blkid = pg_sys::BlockIdData { bi_hi: (tid.block.0 >> 16) as u16, bi_lo: tid.block.0 as u16 };
    pg_sys::ItemPointerData { ip_blkid, ip_posid: tid.offset }
}

impl<'a> PinnedPage<'a> {
    pub fn new(relation: &'a Relation, block: u32) -> Self {
        // The highest block number is P_NEW, which would extend the relation.
        elog::require_condition(relation.kind() == RelationKind::Heap && block < u32::MAX, "invalid heap block");
        // SAFETY: the relation is open; a block past its end raises an error.
        let buffer = unsafe { pg_sys::ReadBuffer(relation.0, block) };
        Self { pinned: PinnedBuffer { block: BlockNumber(block), buffer }, relation }
    }

    pub fn block(&self) -> u32 {
        self.pinned.block.0
    }

    pub(super) fn belongs_to(&self, relation: &Relation) -> bool {
        self.relation.0 == relation.0
    }

    fn read<T>(&self, visit: impl FnOnce(Page<'_>) -> Result<T>) -> Result<T> {
        // SAFETY: the buffer is pinned, and is read under its share lock. After a server error, the abort unlocks it.
        unsafe {
            compat::lock_buffer_shared(self.pinned.buffer);
            let result = Page::new(&*self.pinned.address().cast::<[u8; PAGE_SIZE]>()).and_then(visit);
            compat::unlock_buffer(self.pinned.buffer);
            result
        }
    }

    /// The aligned length of the largest tuple that fits.
    pub fn get_free_space(&self) -> Result<usize> {
        self.read(|page| Ok(if page.is_new() { USABLE_BYTES - LINE_POINTER_SIZE } else { get_heap_free_space(page) }))
    }

    /// A dead line pointer counts as used, because an index entry may still point to it.
    pub(super) fn is_empty(&self) -> Result<bool> {
        self.read(|page| Ok(page.line_pointers().all(|pointer| pointer.is_unused())))
    }

    pub fn list_rows(&self) -> Result<PageRows<'_>> {
        let mut rows = PageRows { live_rows: Vec::new(), has_uncommitted_changes: false };
        self.read(|page| {
            for (offset, pointer) in (1..).zip(page.line_pointers()).filter(|(_, pointer)| pointer.is_normal()) {
                let (item, tid) = (page.get_item(pointer)?, Tid { block: self.pinned.block, offset });
                let length = page::heap::HeapTuple::new(item)?.length();
                let mut tuple = pg_sys::HeapTupleData {
                    t_len: length as u32,
                    t_self: to_item_pointer(tid),
                    t_tableOid: self.relation.oid().0.into(),
                    t_data: item.as_ptr().cast_mut().cast(),
                };
                // SAFETY: the tuple has a whole header, and its buffer is locked. The horizon only separates dead tuples
                // from recently dead ones, so any normal XID serves.
                let status = unsafe {
                    pg_sys::HeapTupleSatisfiesVacuum(&mut tuple, pg_sys::FirstNormalTransactionId, self.pinned.buffer)
                };
                match status {
                    HTSV_Result::HEAPTUPLE_LIVE => rows.live_rows.push(LiveRow { page: self, tid, length }),
                    HTSV_Result::HEAPTUPLE_DEAD | HTSV_Result::HEAPTUPLE_RECENTLY_DEAD => {}
                    _ => rows.has_uncommitted_changes = true,
                }
            }
            Ok(())
        })?;
        Ok(rows)
    }
}
