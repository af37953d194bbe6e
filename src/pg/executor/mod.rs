//! Runs SQL in this process.

pub mod client_port;
pub mod executor_hook;
pub mod parser;
pub mod planned_query;
pub mod receiver;
pub mod session;
pub mod spi;
pub mod statement_log;
pub mod unguarded;
