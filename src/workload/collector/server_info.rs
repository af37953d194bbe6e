//! What a run or an experiment reads from the server under test before it starts.

use std::time::{Duration, Instant};

use common::error::{Error, Result};
use common::sqlstate::SqlState;
use serde::Deserialize;
use serde_json::Value;

use super::control_connection::ControlConnection;
use crate::pg::ipc::stop_request::{self, POLL_INTERVAL};
use crate::pg::utils::guc;
use crate::workload::builtin::DEFAULT_WORKLOAD;
use crate::workload::config::options::RunOptions;

/// The backends of a previous run may still be exiting.
const SLOT_WAIT_TIMEOUT: Duration = Duration::from_secs(2);

const CONNECTION_SLOTS_SQL: &str = "SELECT slots FROM (
    SELECT current_setting('max_connections')::int AS max_connections, count(*) AS used_count,
           CASE WHEN current_setting('is_superuser')::bool THEN 0
                WHEN EXISTS (SELECT FROM pg_roles WHERE rolname = 'pg_use_reserved_connections' AND pg_has_role(oid, 'USAGE'))
                THEN current_setting('superuser_reserved_connections')::int
                ELSE current_setting('superuser_reserved_connections')::int
                     + coalesce(current_setting('reserved_connections', true)::int, 0) END AS reserved_count
    FROM pg_stat_activity WHERE coalesce(backend_type = 'client backend', datid IS NOT NULL)) slots";

/// The server's version and settings as a new client sees them.
#[derive(Deserialize)]
pub struct ServerInfo {
    pub version_number: u32,
    pub server_version: String,
    pub server_settings: Value,
}

impl ServerInfo {
    pub fn fetch(control_connection: &mut ControlConnection) -> Result<Self> {
        control_connection.query_json_in_new_session(format!(
            "SELECT pg_catalog.to_json(server_info) FROM (
                 SELECT pg_catalog.current_setting('server_version_num')::pg_catalog.int4 AS version_number,
                        pg_catalog.current_setting('server_version') AS server_version, ({}) AS server_settings) server_info",
            guc::CHANGED_SETTINGS_QUERY
        ))
    }
}

/// Omits the packager's suffix of `server_version`.
pub fn format_product_name(server_version: &str) -> String {
    format!("PostgreSQL {}", server_version.split(' ').next().unwrap_or_default())
}

#[derive(Deserialize)]
pub struct ConnectionSlots {
    pub max_connections: i64,
    pub used_count: i64,
    /// The slots that the current role cannot use.
    reserved_count: i64,
}

impl ConnectionSlots {
    pub fn fetch(control_connection: &mut ControlConnection) -> Result<Self> {
        control_connection.query_json(CONNECTION_SLOTS_SQL)
    }
}

/// Fails early if the run would exhaust the connection slots. Skipped behind a pooler, which has its own limits.
pub fn check_connection_slots(control_connection: &mut ControlConnection, required_count: usize) -> Result<()> {
    let start_time = Instant::now();
    loop {
        let slots = ConnectionSlots::fetch(control_connection)?;
        let free_count = slots.max_connections - slots.reserved_count - slots.used_count;
        if required_count as i64 <= free_count || control_connection.is_pooled() {
            return Ok(());
        }
        if required_count as i64 > slots.max_connections || start_time.elapsed() > SLOT_WAIT_TIMEOUT {
            let message = format!(
                "{required_count} connections are required, but max_connections allows only {} more",
                free_count.max(0)
            );
            return Err(Error::new(SqlState::TOO_MANY_CONNECTIONS, message)
                .hint("Specify fewer clients, or increase max_connections."));
        }
        stop_request::wait_interruptibly(POLL_INTERVAL)?;
    }
}

/// Returns the scale of the workload's tables. Only a built-in script requires them.
pub fn detect_scale(control_connection: &mut ControlConnection, options: &RunOptions) -> Result<i64> {
    let workload = options.find_builtin_workload();
    let table = workload.unwrap_or(DEFAULT_WORKLOAD).get_scale_table();
    let mut scale = 0;
    if control_connection
        .query_json_as_client(options, &format!("SELECT pg_catalog.to_regclass('{table}') IS NOT NULL"))?
    {
        scale =
            control_connection.query_json_as_client(options, &format!("SELECT pg_catalog.count(*) FROM {table}"))?;
    }
    match workload {
        Some(workload) if scale == 0 => {
            Err(Error::new(SqlState::UNDEFINED_TABLE, format!("the {} tables are missing or empty", workload.name()))
                .hint("Run CALL bench_init() first."))
        }
        _ => Ok(scale.max(1)),
    }
}
