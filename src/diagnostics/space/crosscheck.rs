//! Compares this extension's metrics with those of pgstattuple and pageinspect.

use common::error::{Error, Result};
use common::ids::Oid;
use common::sqlstate::SqlState;
use serde::Serialize;
use serde_json::{Map, Value};

use super::{density, usage};
use crate::diagnostics::scan::targets;
use crate::pg::catalog::acl;
use crate::pg::catalog::relation::RelationKind;
use crate::pg::executor::spi;
use crate::pg::utils::elog;
use crate::pg::xact::{MvccSnapshot, Transaction};

const TUPLE_METRICS: [&str; 9] = [
    "table_len",
    "tuple_count",
    "tuple_len",
    "tuple_percent",
    "dead_tuple_count",
    "dead_tuple_len",
    "dead_tuple_percent",
    "free_space",
    "free_percent",
];
const DENSITY_METRICS: [&str; 5] =
    ["pages_total", "min_tuples_per_page", "max_tuples_per_page", "avg_tuples_per_page", "mode_tuples_per_page"];

#[derive(Serialize)]
pub struct CrosscheckRow {
    metric: &'static str,
    value: Option<f64>,
    reference_value: Option<f64>,
    reference: &'static str,
    equal: Option<bool>,
}

pub fn run_crosscheck(snapshot: &MvccSnapshot, oid: Oid) -> Result<Vec<CrosscheckRow>> {
    let (mut leaves, mut is_all_heaps) = (Vec::new(), true);
    targets::for_each_leaf_relation(snapshot, oid, &usage::MEASURABLE_KINDS, |relation| {
        leaves.push(relation.oid());
        is_all_heaps &= relation.kind() == RelationKind::Heap;
        Ok(())
    })?;
    let (pgstattuple_schema, pageinspect_schema) =
        (get_extension_schema(snapshot, "pgstattuple")?, get_extension_schema(snapshot, "pageinspect")?);

    let own_metrics = usage::compute_tuple_stats(snapshot, oid)?;
    let reference_metrics = query_reference_metrics(snapshot, &build_pgstattuple_query(&pgstattuple_schema), &leaves)?;
    let mut rows = compare_metrics(&TUPLE_METRICS, own_metrics, reference_metrics, "pgstattuple")?;
    if is_all_heaps {
        let own_metrics = density::summarize_density(snapshot, oid)?;
        let reference_metrics = if acl::is_superuser(snapshot) {
            query_reference_metrics(snapshot, &build_pageinspect_query(&pageinspect_schema), &leaves)?
        } else {
            elog::report_notice("pageinspect requires superuser privileges, so its reference values are NULL");
            None
        };
        rows.extend(compare_metrics(&DENSITY_METRICS, own_metrics, reference_metrics, "pageinspect")?);
    }
    Ok(rows)
}

fn compare_metrics(
    metrics: &[&'static str],
    own_metrics: impl Serialize,
    reference_metrics: Option<Map<String, Value>>,
    reference: &'static str,
) -> Result<Vec<CrosscheckRow>> {
    let own_metrics = serde_json::to_value(own_metrics)?;
    let build_row = |&metric: &&'static str| {
        let value = own_metrics.get(metric).and_then(Value::as_f64);
        let reference_value =
            reference_metrics.as_ref().map(|reference_metrics| reference_metrics.get(metric).and_then(Value::as_f64));
        let equal = reference_value.map(|expected| expected == value);
        CrosscheckRow { metric, value, reference_value: reference_value.flatten(), reference, equal }
    };
    Ok(metrics.iter().map(build_row).collect())
}

fn get_extension_schema(transaction: &Transaction, extension: &str) -> Result<String> {
    spi::query_value(
        transaction,
        "SELECT extnamespace::regnamespace::text FROM pg_extension WHERE extname = $1",
        &[extension.into()],
    )?
    .ok_or_else(|| {
        Error::new(SqlState::OBJECT_NOT_IN_PREREQUISITE_STATE, format!("extension \"{extension}\" is not installed"))
            .hint(format!("Run CREATE EXTENSION {extension}."))
    })
}

fn query_reference_metrics(
    transaction: &Transaction,
    query: &str,
    leaves: &[Oid],
) -> Result<Option<Map<String, Value>>> {
    let sql = format!(
        "WITH leaves AS (SELECT unnest($1::oid[])::regclass AS leaf)
         SELECT to_jsonb(metrics) FROM ({query}) metrics"
    );
    spi::query_value(transaction, &sql, &[spi::format_oid_array(leaves)])
}

/// pgstattuple rejects a partitioned table, so with several leaves the percentages are recomputed from the sums.
fn build_pgstattuple_query(schema: &str) -> String {
    let format_sum = |column: &str| format!("coalesce(sum({column}), 0) AS {column}");
    let format_percent = |name: &str, bytes: &str| {
        format!(
            "CASE WHEN count(*) = 1 THEN max({name})
                  ELSE coalesce(round(sum({bytes}) * 10000.0::float8 / nullif(sum(table_len), 0)) / 100, 0) END AS {name}"
        )
    };
    let columns = TUPLE_METRICS.map(|metric| match metric {
        "tuple_percent" => format_percent(metric, "tuple_len"),
        "dead_tuple_percent" => format_percent(metric, "dead_tuple_len"),
        "free_percent" => format_percent(metric, "free_space"),
        _ => format_sum(metric),
    });
    format!("SELECT {} FROM leaves, {schema}.pgstattuple(leaf)", columns.join(", "))
}

fn build_pageinspect_query(schema: &str) -> String {
    format!(
        "SELECT count(*) AS pages_total, min(tuples) AS min_tuples_per_page, max(tuples) AS max_tuples_per_page,
                round(avg(tuples), 2) AS avg_tuples_per_page, mode() WITHIN GROUP (ORDER BY tuples) AS mode_tuples_per_page
         FROM leaves,
              generate_series(0, (pg_relation_size(leaf) / current_setting('block_size')::int)::int - 1) block,
              LATERAL (SELECT nullif(count(*), 0) AS tuples
                       FROM {schema}.heap_page_items({schema}.get_raw_page(leaf::text, block)) WHERE lp_len > 0) page"
    )
}
