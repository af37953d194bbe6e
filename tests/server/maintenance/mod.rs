//! plan_maintenance, run_maintenance and compact_table.

mod advice;
mod compaction;
mod concurrency;
mod execution;
mod faults;
mod fixtures;
mod limits;
mod locks;
mod plans;
mod refusals;
