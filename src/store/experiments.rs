//! Stored sweeps, comparisons and experiments, their measurements, and the experiments' definitions.

use common::error::{Error, Result};
use common::sqlstate::SqlState;
use serde::Deserialize;
use serde_json::{Value, json};
use stats::Measurement;

use super::{EXPERIMENTS, StoredError, SummaryRow, insert_rows, storage};
use crate::pg::executor::spi;
use crate::pg::xact::Transaction;

pub fn add_measurements(transaction: &Transaction, experiment_id: i64, measurements: &[Measurement]) -> Result<()> {
    let row = |measurement| {
        let mut row = serde_json::to_value(measurement)?;
        row["experiment_id"] = experiment_id.into();
        Ok(row)
    };
    insert_rows(transaction, "measurement_store", measurements.iter().map(row).collect::<Result<Value>>()?)
}

pub fn fetch_measurements(transaction: &Transaction, experiment_id: i64, metric: &str) -> Result<Vec<Measurement>> {
    spi::query_rows(
        transaction,
        "SELECT * FROM bench_lab.measurements WHERE experiment_id = $1 AND metric = $2",
        &[experiment_id.into(), metric.into()],
    )
}

/// Returns the distinct values of the text column `column` in the experiment's measurements.
pub fn list_names(transaction: &Transaction, experiment_id: i64, column: &str) -> Result<Vec<String>> {
    let sql = format!("SELECT DISTINCT {column} FROM bench_lab.measurements WHERE experiment_id = $1 ORDER BY 1");
    spi::query_column(transaction, &sql, &[experiment_id.into()])
}

/// Whether the experiment's definition or parameters list `variant`, even if it has no measurements.
pub fn is_variant_declared(transaction: &Transaction, experiment_id: i64, variant: &str) -> Result<bool> {
    let sql = "SELECT true FROM bench_lab.experiments JOIN bench_lab.experiment_catalog USING (name)
               WHERE experiment_id = $1
                 AND (definition -> 'variants' @> jsonb_build_array(jsonb_build_object('name', $2))
                      OR $2 IN (SELECT jsonb_path_query(params -> (definition ->> 'variants_from'), '$[*]') #>> '{}'))";
    Ok(spi::query_value(transaction, sql, &[experiment_id.into(), variant.into()])?.unwrap_or(false))
}

/// Returns the run's target and server version.
pub fn fetch_run_server(transaction: &Transaction, run_id: i64) -> Result<Option<(Option<String>, String)>> {
    let sql = "SELECT target, server_version FROM bench_lab.runs WHERE run_id = $1";
    Ok(spi::query_tuples(transaction, sql, &[run_id.into()])?.pop())
}

pub fn has_failed_run(transaction: &Transaction, experiment_id: i64) -> Result<bool> {
    Ok(spi::query_value(
        transaction,
        "SELECT true FROM bench_lab.runs WHERE experiment_id = $1 AND status = 'failed'",
        &[experiment_id.into()],
    )?
    .unwrap_or(false))
}

#[derive(Deserialize)]
pub struct WarningCount {
    pub message: String,
    pub warned_run_count: u64,
    pub total_run_count: u64,
}

/// Returns the `limit` most frequent warnings of the experiment's runs.
pub fn count_run_warnings(transaction: &Transaction, experiment_id: i64, limit: usize) -> Result<Vec<WarningCount>> {
    spi::query_rows(
        transaction,
        "WITH experiment_runs AS (SELECT warnings FROM bench_lab.runs WHERE experiment_id = $1)
         SELECT message, count(*) AS warned_run_count, (SELECT count(*) FROM experiment_runs) AS total_run_count
         FROM experiment_runs, jsonb_to_recordset(warnings) warning (message text)
         GROUP BY message ORDER BY count(*) DESC, message LIMIT $2::bigint",
        &[experiment_id.into(), limit.into()],
    )
}

/// Durably records the resources to drop after a crash. `temp_resources` is `None` once all are dropped.
pub fn store_temp_resources(
    transaction: &Transaction,
    experiment_id: i64,
    temp_resources: Option<Value>,
) -> Result<()> {
    let sql = "UPDATE bench_lab.experiment_store SET leftovers = $2::jsonb WHERE experiment_id = $1";
    storage::execute_write(transaction, || {
        spi::execute(transaction, sql, &[experiment_id.into(), temp_resources.into()])
    })
}

/// Returns the recorded resources of the current role's experiments that are no longer running.
pub fn fetch_stale_temp_resources(transaction: &Transaction) -> Result<Vec<(i64, Value)>> {
    spi::query_tuples(
        transaction,
        "SELECT experiment_id, leftovers FROM bench_lab.experiments WHERE leftovers IS NOT NULL AND outcome <> 'running' AND owner = current_user",
        &[],
    )
}

/// Raises the stored error of a failed experiment, unless it also has a result.
pub fn fetch_summary(transaction: &Transaction, experiment_id: i64) -> Result<SummaryRow> {
    let mut summary = EXPERIMENTS.fetch_visible_row(transaction, experiment_id)?;
    let detail = format!(
        "Any measurements taken before the error are in bench_lab.measurements, with experiment_id {experiment_id}."
    );
    match (serde_json::from_value::<Option<StoredError>>(summary["error"].take())?, summary["result"].take()) {
        (_, Value::Object(result)) => summary.extend(result),
        (Some(error), _) => return Err(Error::from(error).detail(detail)),
        (None, _) => {}
    }
    Ok(summary)
}

/// Returns the built-in or the current role's definition `name`. Even a superuser never runs another role's.
pub fn fetch_definition(transaction: &Transaction, name: &str) -> Result<Value> {
    let mut catalog_entries: Vec<(String, Option<Value>)> = spi::query_tuples(
        transaction,
        "SELECT name, CASE WHEN name = $1 THEN definition END FROM bench_lab.experiment_catalog ORDER BY 1",
        &[name.into()],
    )?;
    catalog_entries.iter_mut().find_map(|(_, definition)| definition.take()).ok_or_else(|| {
        let names: Vec<_> = catalog_entries.into_iter().map(|(name, _)| name).collect();
        Error::new(SqlState::UNDEFINED_OBJECT, format!("experiment \"{name}\" does not exist"))
            .hint(format!("Valid values are {}.", names.join(", ")))
    })
}

/// A `definition` of `None` deletes the stored one.
pub fn store_definition(transaction: &Transaction, name: &str, definition: Option<Value>) -> Result<()> {
    if spi::query_value(
        transaction,
        "SELECT is_built_in FROM bench_lab.experiment_catalog WHERE name = $1",
        &[name.into()],
    )? == Some(true)
    {
        return Err(Error::new(SqlState::DUPLICATE_OBJECT, format!("experiment \"{name}\" is built in"))
            .hint("Choose another name."));
    }
    let owner: Value = spi::query_value(transaction, "SELECT current_user", &[])?.unwrap_or_default();
    let sql = "DELETE FROM bench_lab.definition_store WHERE name = $1 AND owner = $2";
    storage::execute_write(transaction, || spi::execute(transaction, sql, &[name.into(), owner.clone()]))?;
    insert_rows(
        transaction,
        "definition_store",
        definition
            .map(|definition| json!({ "name": name, "owner": owner, "definition": definition }))
            .into_iter()
            .collect(),
    )
}

/// Returns the columns and rows of the result view of the built-in experiment `name`.
pub fn fetch_result_table(transaction: &Transaction, name: &str, experiment_ids: &[i64]) -> Result<Value> {
    let columns: Vec<String> = spi::query_column(
        transaction,
        "SELECT attname FROM pg_attribute JOIN pg_class ON oid = attrelid JOIN bench_lab.experiment_catalog ON name = relname
         WHERE relnamespace = 'bench_lab'::regnamespace AND is_built_in AND name = $1 AND attnum > 1 ORDER BY attnum",
        &[name.into()],
    )?;
    let sql = format!(
        "SELECT to_jsonb(result_row) FROM bench_lab.{} result_row WHERE $1 @> to_jsonb(experiment_id)",
        crate::pg::quote_identifier(name)
    );
    let rows: Vec<Value> =
        if columns.is_empty() { Vec::new() } else { spi::query_column(transaction, &sql, &[experiment_ids.into()])? };
    Ok(json!({ "columns": columns, "rows": rows }))
}
