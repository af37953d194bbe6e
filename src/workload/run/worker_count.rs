//! How many background workers a run requires.

use common::error::{Error, Result};
use common::sqlstate::SqlState;

use crate::jobs::launch;
use crate::pg::libpq::connection;
use crate::pg::os::host;
use crate::pg::utils::guc;
use crate::pg::xact::Transaction;
use crate::workload::config::options::{DriverKind, RunOptions};

fn count_required_workers(options: &RunOptions) -> usize {
    let clients_per_worker =
        if options.driver == DriverKind::Workers { 1 } else { connection::get_max_connection_count() };
    (options.clients + options.idle_clients).div_ceil(clients_per_worker)
}

/// The minimum number of workers that the run requires.
pub fn min_worker_count(options: &RunOptions) -> usize {
    count_required_workers(options).max(options.threads.unwrap_or(1))
}

/// Rejects a `threads` value too low for the connections of `clients`. Idle clients may get additional workers.
fn check_thread_count(options: &RunOptions) -> Result<()> {
    match options.threads {
        Some(threads)
            if options.driver == DriverKind::Connections
                && options.clients > threads * connection::get_max_connection_count() =>
        {
            let message = format!("threads = {threads} is too low for {} connections", options.clients);
            Err(Error::new(SqlState::CONFIGURATION_LIMIT_EXCEEDED, message)
                .detail(format!(
                    "Each thread can open {} connections, a third of its file descriptors.",
                    connection::get_max_connection_count()
                ))
                .hint("Increase threads or max_files_per_process."))
        }
        _ => Ok(()),
    }
}

/// By default the connections driver gets one worker per core, but leaves half of the free slots to parallel query.
pub fn choose_worker_count(options: &RunOptions, free_slot_count: usize) -> usize {
    let default_threads = options.clients.min(host::get_core_count()).min(free_slot_count / 2);
    min_worker_count(options).max(options.threads.unwrap_or(default_threads))
}

pub fn worker_slots_error(options: &RunOptions) -> Error {
    if options.driver == DriverKind::Workers || min_worker_count(options) == 1 {
        let explanation = "A run requires one slot for its coordinator and, with driver \"workers\", one per client. ";
        let error = launch::describe_worker_slots_error(min_worker_count(options) + 1, explanation);
        return error.hint(if min_worker_count(options) > 1 {
            "Specify fewer clients or, as a superuser, driver => 'connections', or increase max_worker_processes and restart the server."
        } else {
            launch::WORKER_SLOTS_HINT
        });
    }
    if min_worker_count(options) > count_required_workers(options) {
        let message = format!("not enough free background worker slots for {} threads", min_worker_count(options));
        return Error::new(SqlState::CONFIGURATION_LIMIT_EXCEEDED, message)
            .hint("Specify fewer threads, or increase max_worker_processes and restart the server.");
    }
    let (connection_count, worker_count) = (options.clients + options.idle_clients, min_worker_count(options));
    Error::new(
        SqlState::CONFIGURATION_LIMIT_EXCEEDED,
        format!(
            "not enough free background worker slots: {connection_count} connections require {worker_count} workers"
        ),
    )
    .detail(format!(
        "Each worker can open {} connections, a third of its file descriptors.",
        connection::get_max_connection_count()
    ))
    .hint("Increase max_files_per_process or max_worker_processes, and restart the server.")
}

/// Checks `options` against the limits of this server and the current role.
pub fn check_server_limits(transaction: &Transaction, options: &RunOptions) -> Result<()> {
    check_thread_count(options)?;
    let worker_count = min_worker_count(options) + 1;
    if worker_count > guc::get_integer_setting(c"max_worker_processes") {
        return Err(worker_slots_error(options));
    }
    launch::check_can_start_workers(transaction, worker_count)
}
