//! Transactions, their status, and locks.

pub mod lock_waiters;
pub mod procedure;
pub mod session_lock;
mod token;
pub mod transaction;
pub mod xact_status;

pub use token::{MvccSnapshot, Transaction};
