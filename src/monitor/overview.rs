//! Collects the data of the database's HTML bloat report.

use std::cmp::Reverse;
use std::time::{Duration, Instant};

use common::error::Result;
use common::ids::Oid;
use serde_json::{Map, Value, json};

use super::trend;
use crate::diagnostics::bloat::{self, BloatRow, RelationPart, SamplingOptions, TableTree};
use crate::diagnostics::causes;
use crate::diagnostics::disk_usage::{self, row::DiskItem};
use crate::diagnostics::space::bloat_map;
use crate::pg::buffer::throttle::ScanDeadline;
use crate::pg::executor::spi;
use crate::pg::os::host;
use crate::pg::utils::guc;
use crate::pg::xact::{MvccSnapshot, Transaction};
use crate::store::coverage::{TOAST_INDEX_SUFFIX, TOAST_SUFFIX};
use crate::store::storage;

/// The other databases may take this much of the budget.
const DISK_BUDGET_FRACTION: f64 = 0.4;
/// Of what then remains. The rest is for the causes and the bloat maps.
const REPORT_BUDGET_FRACTION: f64 = 0.9;
const MAX_TABLES: usize = 10;
const MAX_BLOATED_TABLES: usize = 20;
const TIME_LABEL_COUNT: usize = 4;
const MAX_MAPS: usize = 6;
const MAX_TRENDS: usize = 10;
const TREND_WINDOW_MICROS: u64 = 30 * 86_400_000_000;
/// A bloat map of fewer than 16 pages is not informative.
const MIN_MAPPED_BYTES: u64 = 16 << 13;

fn format_relation_name(transaction: &Transaction, row: &BloatRow) -> Result<String> {
    let (oid, suffix) = match row.part {
        RelationPart::Toast => (row.table_name, TOAST_SUFFIX),
        RelationPart::ToastIndex => (row.table_name, TOAST_INDEX_SUFFIX),
        _ => (row.relation, ""),
    };
    Ok(get_qualified_name(transaction, oid)? + suffix)
}

fn get_qualified_name(transaction: &Transaction, oid: Oid) -> Result<String> {
    Ok(spi::query_value(transaction, "SELECT $1::oid::regclass::text", &[oid.into()])?.unwrap_or_default())
}

/// Returns the bytes of live heap, live TOAST, live index, dead but not yet removable tuples, and reclaimable space.
/// They sum to the total size. Negative `reclaimable_bytes`, where a rebuild would grow the relation, count as 0.
fn sum_bytes_by_category<'a>(rows: impl IntoIterator<Item = &'a BloatRow>) -> [i64; 5] {
    let mut sums = [0; 5];
    for row in rows {
        let (size_bytes, reclaimable_bytes) =
            (row.size_bytes.unwrap_or(0) as i64, row.reclaimable_bytes.unwrap_or(0).max(0));
        let held_bytes = row.held_bytes.unwrap_or(0).min(size_bytes - reclaimable_bytes);
        let category_index = match row.part {
            RelationPart::Heap => 0,
            RelationPart::Toast | RelationPart::ToastIndex => 1,
            RelationPart::Index => 2,
        };
        sums[category_index] += size_bytes - reclaimable_bytes - held_bytes;
        sums[3] += held_bytes;
        sums[4] += reclaimable_bytes;
    }
    sums
}

/// Runs with the caller's settings, because the extension's own queries override jit and search_path.
fn read_changed_settings(transaction: &Transaction) -> Result<Value> {
    let rows: Vec<Map<String, Value>> =
        spi::query_with_user_search_path(transaction, guc::CHANGED_SETTINGS_QUERY, &[])?;
    Ok(rows.into_iter().flat_map(Map::into_values).next().unwrap_or_default())
}

/// The host and port, after the cluster_name if that is set.
fn format_server_name() -> String {
    let address = format!("{}:{}", host::get_host_name(), guc::get_setting(c"port"));
    match guc::get_setting(c"cluster_name") {
        name if name.is_empty() => address,
        name => format!("{name} ({address})"),
    }
}

/// The times at even distances from `first_day`, which is relative to now, up to now.
fn format_time_labels(transaction: &Transaction, first_day: f64) -> Result<Vec<String>> {
    let sql = "SELECT to_char(now() + $1::float8 * step / ($2 - 1) * interval '1 day',
                              CASE WHEN $1::float8 < -5 THEN 'Mon FMDD' WHEN $1::float8 < -0.01 THEN 'Mon FMDD HH24:MI' ELSE 'HH24:MI:SS' END)
               FROM generate_series($2 - 1, 0, -1) step";
    spi::query_column(transaction, sql, &[first_day.into(), TIME_LABEL_COUNT.into()])
}

fn describe_bloated_table(snapshot: &MvccSnapshot, tree: &TableTree) -> Result<Value> {
    let (totals, worst_row) = (tree.get_totals(), tree.rows.iter().max_by_key(|row| row.get_bloat_bytes()));
    Ok(json!({
        "table": get_qualified_name(snapshot, tree.root)?, "size_bytes": tree.get_size_bytes(), "reclaimable_bytes": totals.reclaimable_bytes,
        "held_bytes": totals.held_bytes, "method": totals.method, "mostly": worst_row.and_then(|row| row.cause),
        "cause": causes::find_main_cause(snapshot, tree)?, "advice": tree.choose_advice(snapshot)?,
    }))
}

pub fn collect_overview(snapshot: &MvccSnapshot, budget: Duration) -> Result<Value> {
    let start_time = Instant::now();
    let (mut trends, mut alerts) = (Vec::new(), Vec::new());
    if storage::is_readable(snapshot)? {
        trends = trend::compute_trends(snapshot, TREND_WINDOW_MICROS, true)?;
        trends.retain(|trend| trend.get_first_day().is_some());
        trends.truncate(MAX_TRENDS);
        alerts = spi::query_rows::<Value>(snapshot, "SELECT * FROM bench_lab.alerts", &[])?;
    }
    let disk_items = disk_usage::measure_disk_usage(snapshot, budget.mul_f64(DISK_BUDGET_FRACTION), false)?;
    let report_budget = budget.saturating_sub(start_time.elapsed()).mul_f64(REPORT_BUDGET_FRACTION);
    let rows = bloat::build_bloat_report(snapshot, "%", 0, SamplingOptions::new(None, None)?, Some(report_budget))?;
    let _map_budget = ScanDeadline::start(Some(budget.saturating_sub(start_time.elapsed())));
    let trees = bloat::group_by_root(snapshot, rows)?;
    let mut rows: Vec<&BloatRow> = trees.iter().flat_map(|tree| &tree.rows).collect();
    rows.sort_by_key(|row| Reverse(row.get_bloat_bytes()));
    let mut largest_trees: Vec<&TableTree> = trees.iter().collect();
    largest_trees.sort_by_cached_key(|tree| (Reverse(tree.get_size_bytes()), tree.root));
    let describe_size = |tree: &&TableTree| {
        Ok(json!({ "name": get_qualified_name(snapshot, tree.root)?, "bytes": sum_bytes_by_category(&tree.rows) }))
    };
    let build_bloat_map = |row: &BloatRow| {
        Ok(
            json!({ "name": format_relation_name(snapshot, row)?, "bytes": row.size_bytes, "slices": bloat_map::build_bloat_map(snapshot, row.relation)? }),
        )
    };
    // Omit what has less than 1% of the bloat of the most bloated table.
    let min_bloat_bytes = trees.iter().map(|tree| tree.get_totals().get_bloat_bytes()).max().unwrap_or(0) / 100;
    let bloated_trees = trees.iter().filter(|tree| {
        tree.get_totals().get_bloat_bytes() > min_bloat_bytes && tree.rows.iter().any(|row| row.cause.is_some())
    });
    let bloated_rows =
        rows.iter().copied().filter(|row| row.get_bloat_bytes() > Some(min_bloat_bytes as i64) && row.cause.is_some());
    let first_day = trends.iter().filter_map(trend::Trend::get_first_day).fold(0.0, f64::min);
    let has_bloat_map = |row: &&BloatRow| {
        matches!(row.part, RelationPart::Heap | RelationPart::Toast) && row.size_bytes >= Some(MIN_MAPPED_BYTES)
    };
    Ok(json!({
        "database": spi::query_value::<String>(snapshot, "SELECT current_database()", &[])?,
        "bytes": sum_bytes_by_category(rows.iter().copied()),
        "unread": rows.iter().filter(|row| row.status.is_skipped()).count(),
        "tables": largest_trees.iter().take(MAX_TABLES).map(describe_size).collect::<Result<Value>>()?,
        "worst": bloated_trees.take(MAX_BLOATED_TABLES).map(|tree| describe_bloated_table(snapshot, tree)).collect::<Result<Value>>()?,
        "maps": bloated_rows.filter(has_bloat_map).take(MAX_MAPS).map(build_bloat_map).collect::<Result<Value>>()?,
        "alerts": alerts,
        "trends": trends,
        "first_day": first_day,
        "time_labels": format_time_labels(snapshot, first_day)?,
        "disk": disk_items.iter().filter(|item| item.size_bytes > 0 || item.advice.is_some()).map(DiskItem::flatten).collect::<Vec<_>>(),
        "file_systems": disk_usage::filesystems::list_file_systems(snapshot)?,
        "server_name": format_server_name(),
        "server": {
            "started_at": spi::query_value::<Value>(snapshot, "SELECT to_jsonb(now())", &[])?,
            "server_version": guc::get_setting(c"server_version"),
            "server_settings": read_changed_settings(snapshot)?,
            "host": host::get_host_info(snapshot)?,
        },
    }))
}
