//! Space diagnostics and benchmarks for PostgreSQL. docs/architecture.md explains the layers.

mod api;
mod diagnostics;
mod experiments;
mod jobs;
mod maintenance;
mod monitor;
mod pg;
mod remote;
mod schema;
mod store;
mod workload;
