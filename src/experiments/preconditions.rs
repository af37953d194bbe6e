//! Checks an experiment's preconditions on a server before any object is created there.

use common::error::{Error, Result};
use common::sqlstate::SqlState;
use common::text_map::TextMap;
use common::units::format_size_rounded_up;
use common::validation::from_json;
use serde_json::json;

use super::arguments::JsonObject;
use super::context::{StepContext, not_applicable_error};
use super::definition::{Definition, Precondition, ScratchKind};
use super::request::ExperimentRequest;
use crate::jobs::execution_target::ExecutionTarget;
use crate::jobs::session::run_in_cancelable_transaction;
use crate::pg::executor::spi;
use crate::pg::libpq::connection;
use crate::pg::utils::guc;
use crate::workload::collector::control_connection::ControlConnection;
use crate::workload::collector::server_info::{ConnectionSlots, ServerInfo, format_product_name};

/// Returns the variables that describe the server. `connection_capacity` is how many connections the driver can open.
fn probe_server(execution_target: &ExecutionTarget, connection_capacity: i64) -> Result<JsonObject> {
    let mut control_connection =
        ControlConnection::open(execution_target.resolve_target()?, execution_target.database)?;
    let server_info = ServerInfo::fetch(&mut control_connection)?;
    let ConnectionSlots { max_connections, used_count, .. } = ConnectionSlots::fetch(&mut control_connection)?;
    // 20% of max_connections is reserved for the application, and one more slot for the control connection.
    let free_count = max_connections * 4 / 5 - 1 - used_count;
    let reason = if free_count <= connection_capacity {
        format!("max_connections is {max_connections}, of which 20% is reserved")
    } else {
        "max_worker_processes and max_files_per_process limit the driver's connections".to_owned()
    };
    Ok(serde_json::from_value(json!({
        "version": server_info.version_number, "server": format_product_name(&server_info.server_version),
        "max_clients": free_count.min(connection_capacity), "max_clients_reason": reason,
    }))?)
}

/// Scratch tables stay logged, because the experiment's own SQL creates them and often measures their WAL.
fn check_no_all_tables_publication(context: &StepContext, definition: &Definition) -> Result<()> {
    let query_result =
        context.execute_sql("SELECT pubname FROM pg_catalog.pg_publication WHERE puballtables LIMIT 1")?;
    let Some(publication) = query_result.last_row.first() else { return Ok(()) };
    let message = format!("cannot create scratch tables, because publication \"{publication}\" covers all tables");
    Err(Error::new(SqlState::OBJECT_NOT_IN_PREREQUISITE_STATE, message)
        .detail("Logical replication would fail on the first row of a table that a subscriber does not have.")
        .hint(if definition.takes_targets {
"Create the extension in another database and run the experiment there, or specify targets in another database." } else {
"Create the extension in another database, and run the experiment there." }))
}

/// Reads the server's version and connection limits, checks `definition.needs`, and returns the context for its steps.
pub fn check_preconditions(
    request: &ExperimentRequest,
    definition: &Definition,
    experiment_id: i64,
    target: Option<String>,
) -> Result<StepContext> {
    let filesystem_stats = rustix::fs::statvfs("base")?;
    let (extension_schema, max_workers): (String, usize) = (
        run_in_cancelable_transaction(|transaction| {
            spi::query_value(
                transaction,
                "SELECT extnamespace::regnamespace::text FROM pg_extension WHERE extname = 'pg_bench_lab'",
                &[],
            )
        })?
        .unwrap_or_default(),
        guc::get_integer_setting(c"max_worker_processes").saturating_sub(3).max(1),
    );
    let connection_capacity = max_workers * connection::get_max_connection_count();
    let mut variables = request.params.clone();
    variables.extend(from_json::<JsonObject>(
        "variables",
        &json!({
            "experiment_id": experiment_id, "lab": extension_schema, "is_target": target.is_some(), "max_workers": max_workers, "callers_path": request.inherited_settings.get("search_path"),
            "connection_capacity": connection_capacity,
            "max_workers_reason": format!("max_worker_processes is {}", guc::get_setting(c"max_worker_processes")),
        }),
    )?);
    let settings = if target.is_none() { request.inherited_settings.clone() } else { TextMap::new() };
    // The checks must not resolve names to objects that other roles have created in the caller's search_path.
    let mut execution_target = ExecutionTarget::new(target, settings.clone());
    if execution_target.target.is_none() {
        execution_target.settings.insert("search_path".to_owned(), "pg_catalog".to_owned());
    }
    variables.extend(probe_server(&execution_target, connection_capacity as i64)?);
    let mut context = StepContext {
        experiment_id,
        execution_target,
        variables,
        run_overrides: JsonObject::new(),
        seed: 0,
        run_id: None,
    };
    context.check_preconditions(&definition.needs)?;
    if definition.scratch == ScratchKind::Schema {
        check_no_all_tables_publication(&context, definition)?;
    }
    let required_privilege = match definition.scratch {
        ScratchKind::Schema => {
            Some(("CREATE privilege on the database", "has_database_privilege(current_database(), 'CREATE')"))
        }
        ScratchKind::Database => {
            Some(("CREATEDB privilege", "(SELECT rolsuper OR rolcreatedb FROM pg_roles WHERE rolname = current_user)"))
        }
        ScratchKind::None => None,
    };
    context.check_preconditions(
        required_privilege
            .map(|(what, privilege_test)| Precondition {
                what: what.to_owned(),
                unless: format!("SELECT WHERE NOT {privilege_test}"),
            })
            .as_slice(),
    )?;
    if let (Some(sql), None) = (&definition.disk_bytes, &context.execution_target.target) {
        let required_bytes: u64 =
            context.execute_sql(&format!("SELECT ({sql})::numeric(30)"))?.last_row.concat().parse().unwrap_or(u64::MAX);
        let free_bytes = filesystem_stats.f_bavail * filesystem_stats.f_frsize;
        if required_bytes > free_bytes {
            return Err(not_applicable_error(format!(
                "requires {} of free disk space, but only {} is available",
                format_size_rounded_up(required_bytes),
                format_size_rounded_up(free_bytes)
            )));
        }
    }
    context.execution_target.settings = settings;
    Ok(context)
}
