//! Launches background workers within the limits of the server and of the current role.

use std::time::{Duration, Instant};

use common::error::{Error, Result};
use common::ids::Oid;
use common::sqlstate::SqlState;
use serde::Deserialize;

use crate::pg::catalog::acl;
use crate::pg::executor::spi;
use crate::pg::ipc::interrupt;
use crate::pg::ipc::shared_memory::DsmSegment;
use crate::pg::ipc::stop_request::POLL_INTERVAL;
use crate::pg::ipc::worker::{ExportedWorker, WorkerHandle, WorkerMain};
use crate::pg::server;
use crate::pg::utils::guc;
use crate::pg::xact::Transaction;

pub const WORKER_SLOTS_HINT: &str =
    "Wait for other background workers to exit, or increase max_worker_processes and restart the server.";
/// The postmaster frees a worker slot shortly after the worker exits.
const SLOT_WAIT_TIMEOUT: Duration = Duration::from_millis(250);

/// Rejects a start if the workers would fail later, or would bypass the caller's privileges or connection limits.
pub fn check_can_start_workers(transaction: &Transaction, worker_count: usize) -> Result<()> {
    #[derive(Deserialize)]
    struct RoleLimits {
        name: String,
        may_log_in: bool,
        free_connections: Option<i64>,
    }
    if server::in_recovery() {
        return Err(Error::new(SqlState::READ_ONLY_TRANSACTION, "cannot store benchmark results on a standby")
            .hint("Run the benchmark on the primary."));
    }
    if acl::in_security_restricted_context() {
        return Err(Error::new(
            SqlState::INSUFFICIENT_PRIVILEGE,
            "cannot start background workers within a security-definer function or security-restricted operation",
        )
        .hint("Call it directly, as the role that the workers should run as."));
    }
    // The server does not enforce rolconnlimit or datconnlimit for background workers.
    let roles: Vec<RoleLimits> = spi::query_rows(
        transaction,
        "SELECT rolname AS name, rolcanlogin AS may_log_in,
                CASE WHEN NOT rolsuper THEN least(
                    nullif(rolconnlimit, -1) - (SELECT count(*) FROM pg_stat_activity WHERE usesysid = r.oid),
                    nullif(datconnlimit, -1) - (SELECT count(*) FROM pg_stat_activity WHERE datid = d.oid))
                END AS free_connections
         FROM pg_roles r, pg_database d WHERE rolname = current_user AND datname = current_database()",
        &[],
    )?;
    match roles.first() {
        Some(RoleLimits { name, may_log_in: false, .. }) => Err(Error::new(
            SqlState::INVALID_AUTHORIZATION,
            format!("cannot start background workers as role \"{name}\", which is not permitted to log in"),
        )
        .hint("Add the LOGIN attribute to the role, or use another role.")),
        Some(&RoleLimits { free_connections: Some(free_count), .. }) if free_count < worker_count as i64 => {
            let message = format!(
                "{worker_count} background workers are required, but the connection limit allows only {} more",
                free_count.max(0)
            );
            Err(Error::new(SqlState::TOO_MANY_CONNECTIONS, message)
                .hint("Specify fewer clients, or increase the CONNECTION LIMIT of the role or the database."))
        }
        _ => Ok(()),
    }
}

pub fn worker_slots_error(required_slots: usize) -> Error {
    describe_worker_slots_error(required_slots, "").hint(WORKER_SLOTS_HINT)
}

/// `explanation` starts the detail. The caller adds a hint.
pub fn describe_worker_slots_error(required_slots: usize, explanation: &str) -> Error {
    let message = format!("not enough free background worker slots: {required_slots} required");
    Error::new(SqlState::CONFIGURATION_LIMIT_EXCEEDED, message).detail(format!(
        "{explanation}max_worker_processes is {}, and other processes use some of the slots.",
        guc::get_setting(c"max_worker_processes")
    ))
}

pub fn start_worker<M: WorkerMain + ExportedWorker>(
    segment: &DsmSegment<M::SharedState, M::Slot>,
    worker_index: usize,
    database: Oid,
) -> Option<WorkerHandle> {
    let deadline = Instant::now() + SLOT_WAIT_TIMEOUT;
    loop {
        let worker = WorkerHandle::start::<M>(segment, worker_index, database);
        if worker.is_some() || Instant::now() > deadline {
            return worker;
        }
        interrupt::wait_latch(POLL_INTERVAL / 10);
    }
}

pub fn worker_exited_error(worker_name: &str) -> Error {
    Error::new(SqlState::ADMIN_SHUTDOWN, format!("{worker_name} was terminated or could not connect"))
        .hint("See the server log for details.")
}

pub fn wait_for_exit(worker: &WorkerHandle) {
    while !worker.has_exited() {
        interrupt::wait_latch(POLL_INTERVAL);
    }
}
