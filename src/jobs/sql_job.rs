//! A job that only sends SQL, so that it can run in a background worker or over a connection to a target.

use std::time::Duration;

use common::error::Result;
use common::query_result::QueryResult;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::job::JobChannel;
use super::progress::{PHASE_NOTICE_INTERVAL, ProgressReporter};
use crate::pg::executor::session::WorkerSession;
use crate::pg::libpq::connection::Connection;
use crate::remote::query;

/// Each implementation `J` needs an `export_worker!(LocalSqlJob<J>)`. `ExecutionTarget::run_job` runs it.
pub trait SqlJob: Serialize + DeserializeOwned {
    type Output: Serialize + DeserializeOwned;

    fn execute(&self, executor: &mut SqlExecutor<'_>) -> Result<Self::Output>;
}

/// Executes SQL with the simple query protocol, in this process or on a target.
pub enum SqlExecutor<'a> {
    Local { session: &'a mut WorkerSession, channel: Option<&'a JobChannel> },
    Remote { connection: Box<Connection>, timeout: Option<Duration>, reporter: ProgressReporter },
}

impl SqlExecutor<'_> {
    /// `timeout` applies to each request.
    pub fn from_connection(connection: Connection, timeout: Option<Duration>) -> Self {
        Self::Remote {
            connection: Box::new(connection),
            timeout,
            reporter: ProgressReporter::new(PHASE_NOTICE_INTERVAL),
        }
    }

    pub fn execute(&mut self, sql: &str) -> Result<Vec<QueryResult>> {
        match self {
            Self::Local { session, .. } => session.execute_simple(sql, true),
            Self::Remote { connection, timeout, .. } => query::execute_query(connection, sql, *timeout),
        }
    }

    /// Returns `None` if the last command returns no row, NULL or an empty string.
    pub fn query_value(&mut self, sql: &str) -> Result<Option<String>> {
        self.execute(sql).map(query::take_last_value)
    }

    pub fn report_phase(&mut self, phase: &str) {
        match self {
            Self::Local { channel: Some(channel), .. } => channel.report_phase(phase),
            Self::Local { channel: None, .. } => {}
            Self::Remote { reporter, .. } => reporter.report(|| phase.to_owned()),
        }
    }
}
