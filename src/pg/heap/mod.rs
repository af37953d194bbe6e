//! Changes to a heap, all through the server's own update and truncation functions.

pub mod free_space;
pub mod pinned_page;
pub mod row_mover;
pub mod truncation;
