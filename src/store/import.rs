//! Stores a `bench_export` document under new ids. It is converted row by row, so its size is not limited.

use std::collections::HashMap;

use common::error::{Error, Result};
use common::validation::{check_range, from_json};
use page::jsonb::JsonbNode;
use serde_json::{Map, Value};
use stats::Measurement;

use super::export::EXPORT_FORMAT_VERSION;
use super::{EXPERIMENTS, JobTable, RUNS, insert_rows, storage};
use crate::pg::executor::spi;
use crate::pg::fmgr::json_argument::{JsonConverter, MAX_ARGUMENT_BYTES, MAX_JSON_VALUES};
use crate::pg::ipc::interrupt;
use crate::pg::xact::Transaction;

type JsonRow = Map<String, Value>;

fn invalid_export_error(message: impl Into<String>) -> Error {
    Error::invalid(message).hint("Specify a document returned by bench_export.")
}

/// Returns `Node::Null` if `object` has no `key`.
fn get_field<'a>(object: &JsonbNode<'a>, key: &str) -> Result<JsonbNode<'a>> {
    if let JsonbNode::Object(children) = object {
        for member in children.clone().into_members() {
            let (name, value) = member?;
            if name == key.as_bytes() {
                return Ok(value);
            }
        }
    }
    Ok(JsonbNode::Null)
}

fn get_array<'a>(object: &JsonbNode<'a>, key: &str) -> Result<impl Iterator<Item = Result<JsonbNode<'a>>> + use<'a>> {
    match get_field(object, key)? {
        JsonbNode::Array(items) => Ok(items.inspect(|_| interrupt::check_for_interrupts())),
        _ => Err(invalid_export_error(format!("the export has no list \"{key}\""))),
    }
}

struct Importer {
    /// The table and column name of each float8 column. float8in would accept the strings "NaN" and "Infinity".
    float_columns: Vec<(String, String)>,
}

impl Importer {
    fn convert_row(&self, table: &str, node: JsonbNode<'_>, converter: &mut JsonConverter) -> Result<JsonRow> {
        let Value::Object(row) = converter.convert(node)? else {
            return Err(invalid_export_error("a row of the export is not a JSON object"));
        };
        for (_, column) in self.float_columns.iter().filter(|(table_name, _)| table_name == table) {
            if let Some(value) = row.get(column).filter(|value| !value.is_null() && !value.is_number()) {
                return Err(invalid_export_error(format!("{column} must be a finite number, not {value}")));
            }
        }
        for count_column in ["repeat", "samples", "clients"] {
            if let Some(value) = row.get(count_column) {
                check_range(count_column, from_json::<i64>(count_column, value)?, 1..=i64::MAX)?;
            }
        }
        Ok(row)
    }

    /// An imported row is never running, so that state becomes `final_state`, and it has no resources to drop on this server.
    fn import_parent_row(
        &self,
        transaction: &Transaction,
        table: &JobTable,
        node: JsonbNode<'_>,
        final_state: &str,
        experiment_id: Option<i64>,
    ) -> Result<i64> {
        let mut row = self.convert_row(&format!("{}_store", table.name), node, &mut JsonConverter::default())?;
        if row.get(table.state_column).is_some_and(|state| state == "running") {
            row.insert(table.state_column.to_owned(), final_state.into());
        }
        row.retain(|column, _| column != "leftovers" && column != "owner_id");
        row.extend([("imported_at".to_owned(), "now".into()), ("experiment_id".to_owned(), experiment_id.into())]);
        Ok(table.insert_row(transaction, row.into(), 0)?.id)
    }

    /// `complete_row` receives each row and its 1-based number.
    fn import_rows<'a>(
        &self,
        transaction: &Transaction,
        table: &str,
        nodes: impl Iterator<Item = Result<JsonbNode<'a>>>,
        complete_row: impl Fn(&mut JsonRow, usize) -> Result<()>,
    ) -> Result<()> {
        let (mut batch, mut value_count, mut text_bytes) = (Vec::new(), 0, 0);
        for (row_number, node) in (1..).zip(nodes) {
            let mut converter = JsonConverter::default();
            let mut row = self.convert_row(table, node?, &mut converter)?;
            complete_row(&mut row, row_number)?;
            batch.push(Value::from(row));
            (value_count, text_bytes) = (value_count + converter.value_count, text_bytes + converter.text_bytes);
            if value_count > MAX_JSON_VALUES / 10 || text_bytes > MAX_ARGUMENT_BYTES / 10 {
                insert_rows(transaction, table, std::mem::take(&mut batch).into())?;
                (value_count, text_bytes) = (0, 0);
            }
        }
        if batch.is_empty() { Ok(()) } else { insert_rows(transaction, table, batch.into()) }
    }

    /// Returns the run's id in the document, and its new id.
    fn import_run(
        &self,
        transaction: &Transaction,
        run: &JsonbNode<'_>,
        experiment_id: Option<i64>,
    ) -> Result<(Option<i64>, i64)> {
        let old_id = JsonConverter::default().convert(get_field(&get_field(run, "run")?, "run_id")?)?.as_i64();
        let run_id = self.import_parent_row(transaction, &RUNS, get_field(run, "run")?, "stopped", experiment_id)?;
        for (table, key) in
            [("timeline_store", "timeline"), ("statement_store", "statements"), ("activity_store", "activity")]
        {
            self.import_rows(transaction, table, get_array(run, key)?, |row, row_number| {
                row.extend([("run_id".to_owned(), run_id.into()), ("number".to_owned(), row_number.into())]);
                Ok(())
            })?;
        }
        Ok((old_id, run_id))
    }
}

/// Returns the new id of the experiment, or else of the run.
pub fn import_document(transaction: &Transaction, document: &JsonbNode<'_>) -> Result<i64> {
    match JsonConverter::default().convert(get_field(document, "pg_bench_lab_format")?)?.as_u64() {
        Some(format) if format == u64::from(EXPORT_FORMAT_VERSION) => {}
        Some(format) => {
            return Err(Error::invalid(format!(
                "the export has format {format}, and this version reads {EXPORT_FORMAT_VERSION}"
            ))
            .hint("Update the extension."));
        }
        None => return Err(invalid_export_error("this is not an export of pg_bench_lab")),
    }
    storage::check_writable(transaction)?;
    let float_columns = spi::query_tuples(
        transaction,
        "SELECT relname, attname FROM pg_class JOIN pg_attribute ON attrelid = oid
         WHERE relnamespace = 'bench_lab'::regnamespace AND relkind = 'r' AND atttypid = 'float8'::regtype",
        &[],
    )?;
    let importer = Importer { float_columns };
    let experiment_id = match get_field(document, "experiment")? {
        JsonbNode::Null => None,
        experiment => Some(importer.import_parent_row(transaction, &EXPERIMENTS, experiment, "failed", None)?),
    };
    let (mut new_run_ids, mut last_run_id) = (HashMap::new(), None);
    for run in get_array(document, "runs")? {
        let (old_id, run_id) = importer.import_run(transaction, &run?, experiment_id)?;
        new_run_ids.insert(old_id, run_id);
        last_run_id = Some(run_id);
    }
    importer.import_rows(transaction, "measurement_store", get_array(document, "measurements")?, |row, _| {
        let Measurement { run_id, .. } = from_json("measurement", &row.clone().into())?;
        let run_id = run_id.and_then(|old_id| new_run_ids.get(&Some(old_id)).copied());
        row.extend([("experiment_id".to_owned(), experiment_id.into()), ("run_id".to_owned(), run_id.into())]);
        Ok(())
    })?;
    experiment_id.or(last_run_id).ok_or_else(|| invalid_export_error("the export contains no run and no experiment"))
}
