//! Operations that modify user data. They run only when called explicitly.

pub mod compact_table;
mod compaction;
pub mod large_objects;
pub mod limits;
mod live_size;
pub mod plan;
pub mod run;
mod step;
mod step_job;
mod table_bloat;
mod tables;

pub use step::progress::list_steps;
