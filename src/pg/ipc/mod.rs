//! Background workers, shared memory, latches and interrupts.

pub mod byte_transfer;
pub mod exit;
pub mod interrupt;
pub mod latch;
pub mod shared_memory;
pub mod stop_request;
pub(in crate::pg) mod thread;
pub mod watchdog;
pub mod worker;
