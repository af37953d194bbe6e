//! An experiment's scratch schema or database. Each is recorded before it is created, so that a later experiment can drop
//! it after a crash. A target may be a connection pooler, so only SET LOCAL is used there.

use std::path::PathBuf;
use std::time::Duration;

use common::error::Result;
use common::sqlstate::SqlState;
use common::text_map::TextMap;
use serde::{Deserialize, Serialize};

use crate::jobs::execution_target::ExecutionTarget;
use crate::jobs::session::run_in_cancelable_transaction;
use crate::jobs::sql_job::SqlExecutor;
use crate::pg::executor::session::WorkerSession;
use crate::pg::ipc::stop_request;
use crate::pg::utils::elog;
use crate::remote::query;
use crate::store;

/// Longer than the default deadlock_timeout, after which a blocking autovacuum is canceled.
const LOCK_TIMEOUT: &str = "'1500ms'";
const MAX_LOCK_ATTEMPTS: usize = 20;
/// Dropping thousands of tables in one transaction would overflow the shared lock table.
const TABLES_PER_DROP: usize = 100;
/// The timeouts on a target after a stop request.
const STOPPED_CONNECT_TIMEOUT: Duration = Duration::from_secs(1);
const STOPPED_QUERY_TIMEOUT: Duration = Duration::from_secs(2);
const QUERY_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Serialize, Deserialize)]
pub struct TempResource {
    pub target: Option<String>,
    pub is_database: bool,
    /// An identifier that requires no quoting.
    pub name: String,
}

/// The path is under pgsql_tmp, which the server empties at startup.
pub fn get_temp_directory(name: &str) -> PathBuf {
    format!("base/pgsql_tmp/pgsql_tmp_{name}").into()
}

impl TempResource {
    /// Fails before creating anything on a target that would ignore the search_path setting.
    pub fn create(&self) -> Result<()> {
        let name = &self.name;
        let settings = [("statement_timeout", "0"), ("default_transaction_read_only", "off"), ("search_path", name)];
        let settings = settings.into_iter().map(|(name, value)| (name.to_owned(), value.to_owned())).collect();
        let sql = if self.is_database {
            format!("CREATE DATABASE {name} TEMPLATE template0")
        } else {
            format!("CREATE SCHEMA {name}")
        };
        ExecutionTarget::new(self.target.clone(), settings).query_value(sql).map(drop)
    }

    fn remove(&self, is_stopped: bool) -> Result<()> {
        if get_temp_directory(&self.name).exists() {
            std::fs::remove_dir_all(get_temp_directory(&self.name))?;
        }
        let Some(mut target) = ExecutionTarget::new(self.target.clone(), TextMap::new()).resolve_target()? else {
            // Use this process, because no worker can start during a shutdown or while the database is being dropped.
            let mut session = WorkerSession::new();
            session.execute_simple(&format!("SET statement_timeout = 0; SET lock_timeout = {LOCK_TIMEOUT}"), false)?;
            let result =
                self.drop_objects(is_stopped, &mut SqlExecutor::Local { session: &mut session, channel: None });
            session.execute_simple("RESET statement_timeout; RESET lock_timeout", false)?;
            session.report_idle();
            return result;
        };
        if is_stopped {
            target.limit_connect_timeout(STOPPED_CONNECT_TIMEOUT);
        }
        let timeout = if is_stopped { STOPPED_QUERY_TIMEOUT } else { QUERY_TIMEOUT };
        self.drop_objects(is_stopped, &mut SqlExecutor::from_connection(query::connect(&mut target)?, Some(timeout)))
    }

    fn drop_objects(&self, is_stopped: bool, executor: &mut SqlExecutor<'_>) -> Result<()> {
        let mut remaining_attempts = if is_stopped { 1 } else { MAX_LOCK_ATTEMPTS };
        loop {
            match self.drop_batch(executor) {
                Ok(true) => return Ok(()),
                Ok(false) => {}
                Err(error) if error.state == SqlState::LOCK_NOT_AVAILABLE && remaining_attempts > 1 => {
                    remaining_attempts -= 1
                }
                Err(error) => return Err(error),
            }
            stop_request::check_for_stop_request()?;
        }
    }

    /// Returns true once every object is dropped. Each request is one implicit transaction, so an error leaves none open.
    fn drop_batch(&self, executor: &mut SqlExecutor<'_>) -> Result<bool> {
        let name = &self.name;
        if self.is_database {
            return executor.execute(&format!("DROP DATABASE IF EXISTS {name} WITH (FORCE)")).map(|_| true);
        }
        let prologue = format!(
            "SET LOCAL transaction_read_only = off; SET LOCAL statement_timeout = 0; SET LOCAL lock_timeout = {LOCK_TIMEOUT};
             SET LOCAL search_path = pg_catalog; SET LOCAL client_min_messages = warning"
        );
        // Descending OID order drops partitions first. Dropping the parent would drop them all in one transaction.
        let list_tables_sql = format!(
            "{prologue}; SELECT string_agg(oid::regclass::text, ', ') FROM (
                 SELECT c.oid FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
                 WHERE nspname = '{name}' AND relkind = 'r' ORDER BY c.oid DESC LIMIT {TABLES_PER_DROP}) batch"
        );
        let tables = executor.query_value(&list_tables_sql)?;
        let objects = match &tables {
            Some(tables) => format!("TABLE IF EXISTS {tables}"),
            None => format!("SCHEMA IF EXISTS {name}"),
        };
        executor.execute(&format!("{prologue}; DROP {objects} CASCADE"))?;
        Ok(tables.is_none())
    }
}

pub fn record_temp_resources(experiment_id: i64, temp_resources: &[TempResource]) -> Result<()> {
    let temp_resources = (!temp_resources.is_empty()).then(|| serde_json::to_value(temp_resources)).transpose()?;
    run_in_cancelable_transaction(|transaction| {
        store::experiments::store_temp_resources(transaction, experiment_id, temp_resources)
    })
}

/// A resource that cannot be dropped now, such as a schema on an unreachable target, stays recorded.
pub fn drop_temp_resources(experiment_id: i64, mut temp_resources: Vec<TempResource>, is_stopped: bool) -> Result<()> {
    if temp_resources.is_empty() {
        return Ok(());
    }
    // After a stop request, wait for the timeout of at most one target.
    let mut has_target_failed = false;
    temp_resources.sort_by_key(|resource| resource.target.is_some());
    temp_resources.retain(|resource| {
        let is_stopped = is_stopped || stop_request::is_stop_requested();
        if is_stopped && has_target_failed {
            return true;
        }
        let Err(error) = resource.remove(is_stopped) else { return false };
        elog::report_log(
            &error.with_prefix(format_args!("could not drop {}; the next experiment will retry", resource.name)),
        );
        has_target_failed = resource.target.is_some();
        true
    });
    record_temp_resources(experiment_id, &temp_resources)
}

pub fn drop_stale_temp_resources() -> Result<()> {
    for (experiment_id, temp_resources) in
        run_in_cancelable_transaction(store::experiments::fetch_stale_temp_resources)?
    {
        stop_request::check_for_stop_request()?;
        drop_temp_resources(experiment_id, serde_json::from_value(temp_resources)?, false)?;
    }
    Ok(())
}
