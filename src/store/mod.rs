//! Reads and writes of the `bench_lab` tables. Only the extension's owner may write them; reads use views that filter
//! the rows by owner.

pub mod coverage;
pub mod databases;
pub mod experiments;
pub mod export;
pub mod footprints;
pub mod history;
pub mod import;
pub mod maintenance_log;
pub mod orphans;
pub mod runs;
pub mod storage;
pub mod table_thresholds;

use std::time::Duration;

use common::error::{Error, Result};
use common::sqlstate::SqlState;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::jobs::registry::JobHandle;
use crate::pg::catalog::acl;
use crate::pg::executor::spi;
use crate::pg::os::host;
use crate::pg::xact::Transaction;

/// A row of a view. A procedure returns those of its columns that match its output parameters.
pub type SummaryRow = Map<String, Value>;

/// An error as stored in an `error` column.
#[derive(Clone, Serialize, Deserialize)]
pub struct StoredError {
    sqlstate: String,
    message: String,
    detail: Option<String>,
    hint: Option<String>,
}

impl From<Error> for StoredError {
    fn from(error: Error) -> Self {
        let sqlstate = String::from_utf8_lossy(&error.state.0).into_owned();
        Self { sqlstate, message: error.message.clone(), detail: error.detail.clone(), hint: error.hint.clone() }
    }
}

impl From<StoredError> for Error {
    fn from(stored: StoredError) -> Self {
        let state = SqlState::parse(&stored.sqlstate).unwrap_or(SqlState::INTERNAL);
        let error = stored.detail.into_iter().fold(Error::new(state, stored.message), Error::detail);
        stored.hint.into_iter().fold(error, Error::hint)
    }
}

/// Formats `duration` as interval input for `jsonb_populate_record`.
pub fn format_interval(duration: Duration) -> Value {
    format!("{}.{:06} s", duration.as_secs(), duration.subsec_micros()).into()
}

/// Each of `interval_fields` is a `Duration` or an `Option<Duration>`.
pub fn serialize_with_intervals<'a>(
    fields: impl Serialize,
    interval_fields: impl IntoIterator<Item = &'a str>,
) -> Result<Value> {
    let mut fields = serde_json::to_value(fields)?;
    for name in interval_fields {
        let duration: Option<Duration> = serde_json::from_value(fields[name].take())?;
        fields[name] = duration.map_or(Value::Null, format_interval);
    }
    Ok(fields)
}

/// Inserts a JSON array of rows. Keys that match no column are ignored.
fn insert_rows(transaction: &Transaction, table: &str, rows: Value) -> Result<()> {
    let sql =
        format!("INSERT INTO bench_lab.{table} SELECT * FROM jsonb_populate_recordset(NULL::bench_lab.{table}, $1)");
    storage::execute_write(transaction, || spi::execute(transaction, &sql, &[rows]))
}

/// Runs or experiments: the table `<name>_store`, with the key `<name>_id`, behind the view `<name>s`.
pub struct JobTable {
    pub name: &'static str,
    /// The column whose value is "running" until the job ends.
    state_column: &'static str,
}

pub const RUNS: JobTable = JobTable { name: "run", state_column: "status" };
pub const EXPERIMENTS: JobTable = JobTable { name: "experiment", state_column: "outcome" };

impl JobTable {
    /// Inserts a row with a new id, owned by the current role.
    fn insert_row(&self, transaction: &Transaction, mut fields: Value, token: u64) -> Result<JobHandle> {
        let name = self.name;
        let nextval_sql = format!("SELECT nextval('bench_lab.{name}_store_{name}_id_seq')");
        let id: i64 = storage::execute_write(transaction, || spi::query_value(transaction, &nextval_sql, &[]))?
            .unwrap_or_default();
        fields["owner"] = spi::query_value::<String>(transaction, "SELECT current_user", &[])?.into();
        (fields[format!("{name}_id")], fields["token"]) = (id.into(), token.into());
        insert_rows(transaction, &format!("{name}_store"), [fields].into())?;
        Ok(JobHandle { id, token })
    }

    pub fn insert_running_row(&self, transaction: &Transaction, mut fields: Value, token: u64) -> Result<JobHandle> {
        (fields[self.state_column], fields["started_at"]) = ("running".into(), "now".into());
        fields["host"] = host::get_host_info(transaction)?;
        self.insert_row(transaction, fields, token)
    }

    /// Returns false if the row has been deleted.
    pub fn update_row(&self, transaction: &Transaction, handle: JobHandle, fields: Value) -> Result<bool> {
        let Self { name, state_column } = self;
        let columns = fields.as_object().into_iter().flat_map(Map::keys).cloned().collect::<Vec<_>>().join(", ");
        let sql = format!(
            "UPDATE bench_lab.{name}_store SET ({columns}, finished_at) =
                 (SELECT {columns}, CASE WHEN {state_column} <> 'running' THEN now() END FROM jsonb_populate_record(NULL::bench_lab.{name}_store, $1))
             WHERE {name}_id = $2 AND token = $3 RETURNING true"
        );
        storage::execute_write(transaction, || {
            Ok(spi::query_value::<bool>(transaction, &sql, &[fields, handle.id.into(), handle.token.into()])?.is_some())
        })
    }

    /// Fails unless the row is visible to the current role.
    pub fn fetch_visible_row(&self, transaction: &Transaction, id: i64) -> Result<SummaryRow> {
        let name = self.name;
        spi::query_rows(transaction, &format!("SELECT * FROM bench_lab.{name}s WHERE {name}_id = $1"), &[id.into()])?
            .pop()
            .ok_or_else(|| {
                Error::new(SqlState::UNDEFINED_OBJECT, format!("{name} {id} does not exist"))
                    .hint(format!("bench_lab.{name}s lists the {name}s visible to the current role."))
            })
    }

    pub fn fetch_handle(&self, transaction: &Transaction, id: i64) -> Result<JobHandle> {
        self.fetch_visible_row(transaction, id)?;
        let sql = format!("SELECT token FROM bench_lab.{0}_store WHERE {0}_id = $1", self.name);
        Ok(JobHandle {
            id,
            token: acl::run_as_extension_owner(transaction, || spi::query_value(transaction, &sql, &[id.into()]))?
                .unwrap_or_default(),
        })
    }
}

/// Deletes the current role's finished runs and experiments that match the arguments, and returns their count.
pub fn delete_finished_jobs(
    transaction: &Transaction,
    older_than: Option<i64>,
    run_id: Option<i64>,
    experiment_id: Option<i64>,
) -> Result<u64> {
    let mut deleted_count = 0;
    for (JobTable { name, state_column }, id, other_id) in
        [(&EXPERIMENTS, experiment_id, run_id), (&RUNS, run_id, experiment_id)]
    {
        // An experiment's runs are deleted with it. An experiment that still has temporary resources is kept, since its row
        // is the only record of them.
        let keep_condition =
            if *name == "run" { "experiment_id IS NOT NULL AND $1 IS NULL" } else { "leftovers IS NOT NULL" };
        let ids: Vec<i64> = spi::query_column(
            transaction,
            &format!(
                "SELECT {name}_id FROM bench_lab.{name}s WHERE {state_column} <> 'running' AND NOT ({keep_condition}) AND $3
                 AND ({name}_id = $1::bigint) IS NOT FALSE AND (started_at <= clock_timestamp() - $2::bigint * interval '1 us') IS NOT FALSE"
            ),
            &[id.into(), older_than.into(), (id.is_some() || other_id.is_none()).into()],
        )?;
        deleted_count += ids.len() as u64;
        let sql =
            format!("DELETE FROM bench_lab.{name}_store WHERE {name}_id IN (SELECT jsonb_array_elements($1)::bigint)");
        storage::execute_write(transaction, || spi::execute(transaction, &sql, &[ids.into()]))?;
    }
    Ok(deleted_count)
}
