//! The coordinator's connection for monitoring queries on the server under test, local or remote.

use std::time::{Duration, Instant};

use common::error::{Error, Result};
use common::ids::Oid;
use common::quoting::quote_literal;
use common::sqlstate::SqlState;
use common::text_map::TextMap;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use crate::jobs::execution_target::ExecutionTarget;
use crate::pg::executor::spi;
use crate::pg::ipc::stop_request;
use crate::pg::libpq::connection::Connection;
use crate::pg::server;
use crate::pg::xact::transaction;
use crate::remote::query;
use crate::remote::target::Target;
use crate::workload::config::options::RunOptions;

const QUERY_TIMEOUT: Duration = Duration::from_secs(5);
/// A connection attempt that takes this long to fail has timed out rather than been refused.
const UNRESPONSIVE_THRESHOLD: Duration = Duration::from_secs(1);
const RECONNECT_DELAY: Duration = Duration::from_secs(5);

#[derive(Clone, Copy)]
enum LockWait {
    /// For a sample, which must not delay the run, and is also taken after a stop request.
    Short,
    /// For the checks before a run starts.
    Cancelable,
}

struct RemoteConnection {
    target: Target,
    connection: Option<Connection>,
    /// Behind a pooler, the connection is closed after each query. In session mode it would block a client.
    is_pooled: bool,
    /// When the last attempt to connect timed out, unless one has succeeded since.
    timed_out_at: Option<Instant>,
}

impl RemoteConnection {
    fn connect(&mut self) -> Result<Connection> {
        if self.timed_out_at.is_some_and(|time| time.elapsed() < RECONNECT_DELAY) {
            return Err(unresponsive_target_error());
        }
        let start_time = Instant::now();
        let result = query::connect(&mut self.target);
        let is_timeout =
            |error: &Error| error.state == SqlState::CANNOT_CONNECT && start_time.elapsed() > UNRESPONSIVE_THRESHOLD;
        self.timed_out_at = result.as_ref().is_err_and(is_timeout).then(Instant::now);
        result
    }

    /// `sql` is read-only, so it is retried if the server has closed the connection since the last query.
    fn query_value(&mut self, sql: &str) -> Result<Option<String>> {
        let is_reused = self.connection.is_some();
        let mut connection = self.connection.take().map_or_else(|| self.connect(), Ok)?;
        let results = query::execute_query(&mut connection, sql, Some(QUERY_TIMEOUT));
        if results.is_err() && is_reused && connection.is_lost() {
            return self.query_value(sql);
        }
        self.connection = (connection.is_idle() && !self.is_pooled).then_some(connection);
        results.map(query::take_last_value)
    }
}

pub fn unresponsive_target_error() -> Error {
    Error::new(SqlState::CONNECTION_FAILURE, "the target does not respond").hint("Check the target and the network.")
}

pub struct ControlConnection {
    remote: Option<RemoteConnection>,
    /// The clients' database, for the workers driver.
    database: Oid,
    settings: TextMap,
}

impl ControlConnection {
    pub fn open(target: Option<Target>, database: Oid) -> Result<Self> {
        let Some(mut target) = target else { return Ok(Self { remote: None, database, settings: TextMap::new() }) };
        let mut connection = query::connect(&mut target)?;
        let results = query::execute_query(&mut connection, "SELECT pg_catalog.pg_backend_pid()", Some(QUERY_TIMEOUT))?;
        let reported_pid = [connection.get_backend_pid().to_string()];
        let is_pooled = !results.iter().any(|result| result.last_row == reported_pid);
        Ok(Self {
            remote: Some(RemoteConnection { target, connection: Some(connection), is_pooled, timed_out_at: None }),
            database,
            settings: TextMap::new(),
        })
    }

    /// Sets the settings that `query_json_in_new_session` applies for the workers driver. A `Target` already includes them.
    pub fn with_settings(self, settings: &TextMap) -> Self {
        Self { settings: settings.clone(), ..self }
    }

    pub fn is_remote(&self) -> bool {
        self.remote.is_some()
    }

    pub fn is_pooled(&self) -> bool {
        self.remote.as_ref().is_some_and(|remote| remote.is_pooled)
    }

    /// Opens another connection with the clients' parameters. Returns `None` for the workers driver.
    pub fn open_connection(&mut self) -> Option<Result<Connection>> {
        self.remote.as_mut().map(RemoteConnection::connect)
    }

    fn query_in_worker(&self, settings: TextMap, sql: String) -> Result<Option<String>> {
        ExecutionTarget { database: self.database, ..ExecutionTarget::new(None, settings) }.query_value(sql)
    }

    /// Returns the target without the hosts that have timed out.
    pub fn get_target(&self) -> Option<Target> {
        self.remote.as_ref().map(|remote| remote.target.clone())
    }

    pub fn is_target_unresponsive(&self) -> bool {
        self.remote.as_ref().is_some_and(|remote| remote.timed_out_at.is_some())
    }

    /// An SQL expression for the OID of the clients' database.
    pub fn get_database_sql(&self) -> String {
        match self.remote {
            Some(_) => "(SELECT oid FROM pg_database WHERE datname = current_database())".to_owned(),
            None => format!("{}::oid", self.database),
        }
    }

    /// `sql` must return one value, which is converted to JSON. No MVCC snapshot is held afterwards.
    fn query_json_in<T: DeserializeOwned>(
        &mut self,
        database: Oid,
        search_path: Option<&str>,
        lock_wait: LockWait,
        sql: &str,
    ) -> Result<T> {
        let lock_timeout = match lock_wait {
            LockWait::Short => "20ms",
            LockWait::Cancelable => "3s",
        };
        let search_path = search_path.map_or(String::new(), |search_path| {
            format!(", pg_catalog.set_config('search_path', {}, true)", quote_literal(search_path))
        });
        let sql = format!(
            "SELECT pg_catalog.set_config('lock_timeout', '{lock_timeout}', true){search_path}; SELECT pg_catalog.to_json(({sql}))::pg_catalog.text"
        );
        let text = match &mut self.remote {
            Some(remote) => remote.query_value(&sql)?,
            None if database != server::get_database_oid() => self.query_in_worker(TextMap::new(), sql)?,
            None => {
                let row = transaction::run_in_transaction(|transaction| {
                    let query = || spi::query_with_user_search_path::<Map<String, Value>>(transaction, &sql, &[]);
                    match lock_wait {
                        LockWait::Short => query(),
                        LockWait::Cancelable => stop_request::run_cancelable(query),
                    }
                })?
                .pop();
                row.and_then(|row| row.into_values().next()?.as_str().map(str::to_owned))
            }
        };
        Ok(serde_json::from_str(text.as_deref().filter(|text| !text.is_empty()).unwrap_or("null"))?)
    }

    /// For SQL whose result is the same in every database of the server.
    pub fn query_json<T: DeserializeOwned>(&mut self, sql: &str) -> Result<T> {
        self.query_json_in(server::get_database_oid(), Some("pg_catalog"), LockWait::Short, sql)
    }

    pub fn query_json_in_client_database<T: DeserializeOwned>(&mut self, sql: &str) -> Result<T> {
        self.query_json_in(self.database, Some("pg_catalog"), LockWait::Short, sql)
    }

    /// For SQL that must resolve table names with the clients' search_path.
    pub fn query_json_as_client<T: DeserializeOwned>(&mut self, options: &RunOptions, sql: &str) -> Result<T> {
        self.query_json_in(
            self.database,
            options.settings.get("search_path").map(String::as_str),
            LockWait::Cancelable,
            sql,
        )
    }

    /// Returns the JSON value that `sql` has in a new client's session. This process has overridden some settings and may
    /// have missed a configuration reload, so without a connection a new worker runs it.
    pub fn query_json_in_new_session<T: DeserializeOwned>(&mut self, sql: String) -> Result<T> {
        let text = match &mut self.remote {
            Some(remote) => remote.query_value(&sql)?,
            None => self.query_in_worker(self.settings.clone(), sql)?,
        };
        Ok(serde_json::from_str(&text.unwrap_or_default())?)
    }
}
