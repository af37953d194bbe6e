//! Tests against real servers. Each test starts its own cluster, so that no other test holds back its xmin horizon.
//! `scripts/test` installs the extension and sets the required environment variables.
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod diagnostics;
mod experiments;
mod installation;
mod maintenance;
mod monitor;
mod safety;
mod support;
mod workload;
