//! The benchmark engine. A coordinator starts the clients, records their statistics and stores the results.

pub mod builtin;
mod client;
pub mod collector;
pub mod config;
mod driver;
pub mod run;
