//! The built-in workloads. Another one takes a directory with a `BuiltinWorkload`, and an entry in `WORKLOADS`.

pub mod definition;
pub mod init;
pub mod init_options;
mod pgbench;
pub mod script_name;

use definition::{BuiltinScript, BuiltinWorkload};

const WORKLOADS: &[&dyn BuiltinWorkload] = &[&pgbench::Pgbench];
/// What bench_init loads, and what a run without a script executes.
pub const DEFAULT_WORKLOAD: &dyn BuiltinWorkload = WORKLOADS[0];

fn list_scripts() -> impl Iterator<Item = (&'static dyn BuiltinWorkload, &'static BuiltinScript)> {
    WORKLOADS.iter().flat_map(|&workload| workload.list_scripts().iter().map(move |script| (workload, script)))
}

/// `name` must be complete: see `script_name::resolve_name`.
pub fn find_script(name: &str) -> Option<(&'static dyn BuiltinWorkload, &'static BuiltinScript)> {
    list_scripts().find(|(_, script)| script.name == name.trim())
}
