//! Targets, and SQL over libpq with deadlines.

pub mod foreign_server;
pub mod query;
pub mod target;
pub mod verification;
