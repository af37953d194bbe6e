//! What currently occupies the pages of a relation.

pub mod bloat_map;
pub mod crosscheck;
pub mod density;
pub mod failed_inserts;
pub mod usage;
