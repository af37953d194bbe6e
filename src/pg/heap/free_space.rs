//! The hints that decide where the server stores a new tuple: the free space map and the target block.

use std::ops::Range;

use page::PAGE_SIZE;
use pgrx::pg_sys;

use crate::pg::catalog::relation::Relation;

/// The resolution of the free space map, which rounds free space down and requests up.
pub const FSM_STEP_BYTES: usize = PAGE_SIZE / 256;

impl Relation<'_> {
    pub fn get_recorded_free_space(&self, block: u32) -> usize {
        // SAFETY: the relation is open. A block that the map does not cover has no free space.
        unsafe { pg_sys::GetRecordedFreeSpace(self.0, block) }
    }

    /// A search finds an increase only after `propagate_free_space`.
    pub fn record_free_space(&self, block: u32, bytes: usize) {
        // SAFETY: the relation is open. The map is only a hint, which the server verifies on the page.
        unsafe { pg_sys::RecordPageWithFreeSpace(self.0, block, bytes) }
    }

    pub fn propagate_free_space(&self, blocks: Range<u32>) {
        // SAFETY: the relation is open.
        unsafe { pg_sys::FreeSpaceMapVacuumRange(self.0, blocks.start, blocks.end) }
    }

    /// This backend's next tuple goes to `block` if it fits there. `block` must exist.
    pub fn set_target_block(&self, block: u32) {
        if self.data().rd_smgr.is_null() {
            // As a side effect, this opens the storage manager's handle.
            self.block_count();
        }
        // SAFETY: null, or the relation's open handle.
        if let Some(storage) = unsafe { self.data().rd_smgr.as_mut() } {
            storage.smgr_targblock = block;
        }
    }

    /// At commit, makes every backend forget its target block and consult the free space map.
    pub fn reset_target_blocks(&self) {
        // SAFETY: the relation is open.
        unsafe { pg_sys::CacheInvalidateRelcache(self.0) }
    }
}
