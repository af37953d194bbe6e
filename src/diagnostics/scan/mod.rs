//! What the diagnostics share: resolving and opening relations, listing columns, and walking B-tree leaves.

pub mod class_tuples;
pub mod columns;
pub mod compression;
pub mod database_list;
pub mod databases;
pub mod files;
pub mod leaf_chain;
pub mod targets;
