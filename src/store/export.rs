//! Exports a run or an experiment as one JSON document.

use common::error::Result;
use serde_json::Value;

use super::{EXPERIMENTS, JobTable};
use crate::pg::executor::spi;
use crate::pg::utils::guc;
use crate::pg::xact::Transaction;

pub(super) const EXPORT_FORMAT_VERSION: u32 = 1;

pub fn export_document(transaction: &Transaction, table: &JobTable, id: i64) -> Result<Value> {
    table.fetch_visible_row(transaction, id)?;
    let build_rows_sql = |view, order| {
        format!("(SELECT coalesce(jsonb_agg(part ORDER BY {order}), '[]') FROM {view} part WHERE run_id = run.run_id)")
    };
    let sql = format!(
        "SELECT jsonb_build_object(
             'pg_bench_lab_format', {EXPORT_FORMAT_VERSION},
             'experiment', (SELECT to_jsonb(e) - 'leftovers' FROM bench_lab.experiments e WHERE experiment_id = $2::bigint),
             'measurements', (SELECT coalesce(jsonb_agg(m), '[]') FROM bench_lab.measurements m WHERE experiment_id = $2::bigint),
             'runs', (SELECT coalesce(jsonb_agg(jsonb_build_object('run', run, 'timeline', {}, 'statements', {}, 'activity', {}) ORDER BY run_id), '[]')
                      FROM bench_lab.runs run WHERE {}_id = $1))",
        build_rows_sql("(SELECT *, extract(epoch FROM elapsed) AS seconds FROM bench_lab.timeline)", "elapsed"),
        build_rows_sql("bench_lab.statements", "script, line"),
        build_rows_sql("bench_lab.activity", "samples DESC"),
        table.name
    );
    let parameters = [id.into(), (table.name == EXPERIMENTS.name).then_some(id).into()];
    // The other IntervalStyle values are not parsed alike on every server, and a lower extra_float_digits would round the metrics.
    let run_query =
        || guc::with_setting(c"extra_float_digits", "1", || spi::query_value(transaction, &sql, &parameters));
    Ok(guc::with_setting(c"IntervalStyle", "iso_8601", run_query)?.unwrap_or_default())
}
