//! The extension beside replication, locks, faults and resource limits.

mod faults;
mod lock_waits;
mod memory;
mod production;
mod publications;
mod shutdowns;
mod standby;
