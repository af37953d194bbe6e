//! The bloat of the system catalogs, and the growth that DDL causes in them.

pub mod footprint;
pub mod projection;
pub mod report;
