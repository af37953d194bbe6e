//! Relations, system caches and privileges.

pub mod acl;
pub mod attribute;
pub mod caches;
pub mod database;
pub mod layout;
pub mod relation;
mod repack;
pub mod sequence;
pub mod syscache;
