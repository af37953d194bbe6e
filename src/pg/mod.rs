//! Safe wrappers over the server's C API. All `unsafe` code, `pg_sys` calls and version differences are here.
//!
//! A server ERROR unwinds through Rust as a panic. During the unwind, destructors here skip the resources that the
//! transaction abort releases: locks, buffer pins and relations.
#![allow(unsafe_code)]

use buffer::throttle;
use utils::{elog, guc};

pub mod buffer;
pub mod catalog;
mod compat;
pub mod executor;
pub mod fmgr;
pub mod heap;
pub mod ipc;
pub mod libpq;
pub mod os;
pub mod server;
pub mod utils;
pub mod version;
pub mod xact;

pub use utils::encoding::quote_identifier;

const _: () = assert!(pgrx::pg_sys::MAXIMUM_ALIGNOF as usize == page::MAX_ALIGNMENT);
const _: () = assert!(pgrx::pg_sys::BLCKSZ as usize == page::PAGE_SIZE, "only 8 kB pages are supported");

pgrx::pg_module_magic!();

#[unsafe(no_mangle)]
extern "C-unwind" fn _PG_init() {
    elog::install_panic_hook();
    elog::guard_entry_point(|| {
        throttle::define_scan_rate_setting();
        guc::define_publication_setting();
        Ok(())
    });
}
