//! What the operating system provides directly.

pub mod clock;
pub mod host;
pub mod page_cache;
