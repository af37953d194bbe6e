//! Pinned buffers, and the ring that a scan reads through.

use crate::pg::catalog::relation::Relation;
use common::ids::BlockNumber;
use page::PAGE_SIZE;
use pgrx::pg_sys::{self, Buffer};

pub(super) const CACHE_LINE_BYTES: usize = 64;

pub(in crate::pg) struct PinnedBuffer {
    pub block: BlockNumber,
    pub buffer: Buffer,
}

impl PinnedBuffer {
    #[inline]
    pub fn address(&self) -> *const u8 {
        // SAFETY: the server's BufferGetBlock; negative numbers are the session's local buffers.
        unsafe {
            if self.buffer < 0 {
                (*pg_sys::LocalBufferBlockPointers.add((-self.buffer - 1) as usize)).cast()
            } else {
                pg_sys::BufferBlocks.add((self.buffer - 1) as usize * PAGE_SIZE).cast()
            }
        }
    }

    #[inline]
    pub fn prefetch_cache_lines(&self, lines: std::ops::Range<usize>) {
        let page = self.address();
        lines.for_each(|line| prefetch_address(page.wrapping_add(line * CACHE_LINE_BYTES)));
    }
}

#[inline]
pub(super) fn prefetch_address(address: *const u8) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch hint does not dereference the address.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(address.cast());
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: as above.
    unsafe {
        std::arch::asm!("prfm pldl1keep, [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
    }
}

impl Drop for PinnedBuffer {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            // SAFETY: pinned once and not locked.
            unsafe { pg_sys::ReleaseBuffer(self.buffer) }
        }
    }
}

/// Reads one relation through a BAS_BULKREAD ring, so that it does not evict other pages from shared buffers.
pub(super) struct BufferRing<'a> {
    pub relation: &'a Relation<'a>,
    pub strategy: pg_sys::BufferAccessStrategy,
}

impl<'a> BufferRing<'a> {
    pub fn new(relation: &'a Relation) -> Self {
        // SAFETY: allocates in the current memory context.
        let strategy = unsafe { pg_sys::GetAccessStrategy(pg_sys::BufferAccessStrategyType::BAS_BULKREAD) };
        Self { relation, strategy }
    }

    pub fn pin_block(&self, block: BlockNumber) -> PinnedBuffer {
        let (fork, mode) = (pg_sys::ForkNumber::MAIN_FORKNUM, pg_sys::ReadBufferMode::RBM_NORMAL);
        // The highest block number is P_NEW, which would extend the relation.
        let block = BlockNumber(block.0.min(u32::MAX - 1));
        // SAFETY: the relation is open; a block past its end raises an error.
        let buffer = unsafe { pg_sys::ReadBufferExtended(self.relation.0, fork, block.0, mode, self.strategy) };
        PinnedBuffer { block, buffer }
    }
}

impl Drop for BufferRing<'_> {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            // SAFETY: no read that uses the strategy is in progress.
            unsafe { pg_sys::FreeAccessStrategy(self.strategy) }
        }
    }
}
