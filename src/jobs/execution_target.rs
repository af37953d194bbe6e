//! Where a SQL job runs: in a new background worker on this server, or on a target.

use common::error::Result;
use common::ids::Oid;
use common::text_map::TextMap;
use serde::{Deserialize, Serialize};

use super::job::{self, Job, JobChannel};
use super::session::start_session;
use super::sql_job::{SqlExecutor, SqlJob};
use crate::pg::ipc::worker::{ExportedWorker, export_worker};
use crate::pg::server;
use crate::pg::xact::transaction;
use crate::remote::query;
use crate::remote::target::Target;
use crate::remote::verification::ScratchArea;

/// Unlike the `Target` that it resolves to, it contains no password, and may be this server without a connection.
#[derive(Clone, Serialize, Deserialize)]
pub struct ExecutionTarget {
    pub target: Option<String>,
    /// Used if `target` is `None`.
    pub database: Oid,
    pub settings: TextMap,
    pub scratch: Option<ScratchArea>,
}

impl ExecutionTarget {
    /// Uses the current database if `target` is `None`.
    pub fn new(target: Option<String>, settings: TextMap) -> Self {
        Self { target, database: server::get_database_oid(), settings, scratch: None }
    }

    /// Returns `None` if the SQL runs in a background worker.
    pub fn resolve_target(&self) -> Result<Option<Target>> {
        let Some(name) = &self.target else { return Ok(None) };
        transaction::with_transaction(|transaction| {
            Target::resolve(transaction, Some(name), &self.settings, self.scratch.as_ref()).map(Some)
        })
    }

    pub fn run_job<J: SqlJob>(&self, job: J) -> Result<J::Output>
    where
        LocalSqlJob<J>: ExportedWorker,
    {
        match self.resolve_target()? {
            Some(mut target) => job.execute(&mut SqlExecutor::from_connection(query::connect(&mut target)?, None)),
            None => {
                let local_job = LocalSqlJob { settings: self.settings.clone(), scratch: self.scratch.clone(), job };
                job::run_job(&local_job, self.database)
            }
        }
    }

    /// Sends `sql` as one request. For the result, see `SqlExecutor::query_value`.
    pub fn query_value(&self, sql: String) -> Result<Option<String>> {
        self.run_job(QueryJob(sql))
    }
}

/// Runs `job` in a background worker, in a session that is configured like a connection.
#[derive(Serialize, Deserialize)]
pub struct LocalSqlJob<J> {
    settings: TextMap,
    scratch: Option<ScratchArea>,
    job: J,
}

impl<J: SqlJob> Job for LocalSqlJob<J> {
    type Output = J::Output;

    fn run(self, channel: &JobChannel) -> Result<J::Output> {
        let mut session = start_session(&self.settings, self.scratch.as_ref())?;
        self.job.execute(&mut SqlExecutor::Local { session: &mut session, channel: Some(channel) })
    }
}

#[derive(Serialize, Deserialize)]
struct QueryJob(String);

export_worker!(LocalSqlJob<QueryJob>);

impl SqlJob for QueryJob {
    type Output = Option<String>;

    fn execute(&self, executor: &mut SqlExecutor<'_>) -> Result<Option<String>> {
        executor.query_value(&self.0)
    }
}
