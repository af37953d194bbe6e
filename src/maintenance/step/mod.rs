//! What the worker of a maintenance step does to any table: locking, waiting, and running the server's commands.

pub mod context;
pub mod progress;
pub mod reindex;
mod throttle;
pub mod vacuum;
