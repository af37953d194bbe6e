//! Errors, memory contexts, settings and encodings.

pub mod elog;
pub mod encoding;
pub mod guc;
pub mod list;
pub mod memory_context;
pub mod out_of_memory;
pub mod session_settings;
