//! Evicts a file from the OS page cache, and verifies the eviction with mincore.

use std::ffi::{c_int, c_void};
use std::fs::File;

use common::error::Result;
use rustix::fs::{Advice, fadvise};
use rustix::mm::{MapFlags, ProtFlags, mmap, munmap};

pub use crate::pg::compat::evict_buffers;

unsafe extern "C" {
    fn mincore(start: *mut c_void, length: usize, flags: *mut u8) -> c_int;
}

/// Returns the counts of still-resident and total pages. The file is synced first, as dirty pages are not evicted.
pub fn evict_file(file: &File) -> Result<(usize, usize)> {
    file.sync_data()?;
    fadvise(file, 0, None, Advice::DontNeed)?;
    let length = file.metadata()?.len() as usize;
    let mut residency = vec![0u8; length.div_ceil(rustix::param::page_size())];
    if length > 0 {
        // SAFETY: the mapping is never read, and `residency` has a byte for each of its pages.
        unsafe {
            let start = mmap(std::ptr::null_mut(), length, ProtFlags::READ, MapFlags::SHARED, file, 0)?;
            let mincore_error =
                (mincore(start, length, residency.as_mut_ptr()) != 0).then(std::io::Error::last_os_error);
            munmap(start, length)?;
            mincore_error.map_or(Ok(()), Err)?;
        }
    }
    Ok((residency.iter().filter(|&flag| flag & 1 == 1).count(), residency.len()))
}
