//! Clusters, sessions and fixtures. It has no tests of the extension.

pub mod calls;
pub mod cluster;
pub mod disk;
pub mod html;
pub mod large_objects;
pub mod mismatch;
pub mod pooler;
pub mod project_files;
pub mod random_tables;
pub mod reference;
pub mod runs;
pub mod scenarios;
pub mod session;
pub mod subscriber;
