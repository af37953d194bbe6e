//! Large object diagnostics, read from the catalogs' pages. No large object is opened, so none is locked.

pub mod census;
mod constants;
pub mod dump;
mod extractor;
pub mod objects;
pub mod orphans;
mod ranking;
pub mod search;
mod tokens;
pub mod window;
