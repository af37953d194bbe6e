//! Nonblocking client connections.

pub mod connection;
pub mod poller;
pub mod query_cancel;
