//! Starts, watches, cancels and cleans up after background jobs, in any database.

pub mod execution_target;
pub mod job;
pub mod launch;
pub mod progress;
pub mod registry;
pub mod result_slot;
pub mod script_job;
pub mod session;
pub mod sql_job;
