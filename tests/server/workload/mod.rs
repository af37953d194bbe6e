//! Benchmark runs and their drivers.

mod client_settings;
mod connections;
mod failover;
mod overload;
mod parallel_query;
mod query_ids;
mod recording;
mod run_arguments;
mod runs;
mod scripts;
mod targets;
