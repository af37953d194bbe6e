//! Reads pages through the buffer manager.

pub mod block_scan;
pub mod detoast;
pub mod page_source;
pub mod parallel;
pub(in crate::pg) mod pin;
pub mod reader;
pub mod throttle;
pub mod toast_fetch;
