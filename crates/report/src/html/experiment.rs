//! The HTML page for a sweep, a comparison or an experiment, alone or with other experiments.

use std::cmp::Reverse;
use std::collections::HashMap;

use common::units::format_number;
use maud::{Markup, html};
use serde::Deserialize;

use super::chart::{self, LineChart, format_color_style, format_percent};
use super::components::{format_heading, get_object_entries, is_bytes, render_definition_list, render_table};
use super::document::render_document;
use super::run;
use super::scale::AxisScale;
use super::servers::render_servers;
use crate::export::{ChartPoint, Export, ExportRow, get_number, get_text};
use crate::points::list_points;

const MAX_CHARTS: usize = 12;
/// With more runs than this, no timeline is shown.
const MAX_TIMELINES: usize = 4;

/// The rows of a built-in experiment's view.
#[derive(Deserialize)]
pub struct ResultTable {
    columns: Vec<String>,
    rows: Vec<ExportRow>,
}

pub fn render_page(exports: Vec<Export>, result_table: &ResultTable) -> String {
    let rows: Vec<ExportRow> = exports.iter().filter_map(|export| export.experiment.clone()).collect();
    let servers: Vec<Markup> =
        exports.iter().filter_map(|export| Some(render_servers(export, export.experiment.as_ref()?))).collect();
    let Some((first, mut merged)) = rows.first().zip(merge_exports(exports)) else { return String::new() };
    if ["compare", "sweep"].contains(&get_text(first, "name").as_str()) {
        divide_by_transactions(&mut merged);
    }
    let render_caption = |row: &ExportRow| {
        html! {
            @if rows.len() > 1 { small { "Experiment " (get_text(row, "experiment_id")) ", PostgreSQL " (get_text(row, "server_version")) } br; }
        }
    };
    let findings = html! { @for row in &rows { (render_caption(row)) (render_finding(row)) } };
    let x_name = Some(get_text(first, "x_name")).filter(|name| !name.is_empty()).unwrap_or("step".to_owned());
    let charts: Vec<Markup> = select_chart_metrics(&merged, result_table)
        .into_iter()
        .filter_map(|metric| render_metric_chart(&merged, metric, &x_name, !result_table.rows.is_empty()))
        .take(MAX_CHARTS)
        .collect();
    let body = html! {
        @for row in &rows { (render_ratio(row)) }
        div.grid { @if get_text(first, "name") == "compare" { (render_pairs(&merged)) } @for chart in &charts { (chart) } }
        @if !charts.is_empty() { p.note { "Charts show the median of the repeats. Range bars extend from the minimum to the maximum." } }
        @if !result_table.rows.is_empty() {
            h2 { "Results" } (render_table(&result_table.columns, &result_table.rows))
            p.note { "The table shows the median of repeated measurements." }
        }
        @for exported_run in merged.runs.iter().filter(|exported_run| merged.runs.len() <= MAX_TIMELINES && exported_run.timeline.len() > 4) {
            h2 { "Timeline of run " (get_text(&exported_run.run, "run_id")) ", PostgreSQL " (get_text(&exported_run.run, "server_version")) }
            div.grid { (run::render_timeline(exported_run)) }
        }
        h2 { "Configuration" }
        @for (row, servers) in rows.iter().zip(&servers) { (render_caption(row)) (render_definition_list(get_object_entries(row, "params"))) (servers) }
    };
    let ids: Vec<String> = rows.iter().map(|row| get_text(row, "experiment_id")).collect();
    render_document(&format!("Experiment {}: {}", ids.join(" vs. "), get_text(first, "name")), findings, body)
}

/// Concatenates `exports`. If two have the same server name, the later one's gets its experiment ID appended.
fn merge_exports(exports: Vec<Export>) -> Option<Export> {
    exports.into_iter().reduce(|mut merged, mut next| {
        let id = next.experiment.as_ref().map(|row| get_text(row, "experiment_id")).unwrap_or_default();
        for measurement in next
            .measurements
            .iter_mut()
            .filter(|measurement| merged.measurements.iter().any(|other| other.server == measurement.server))
        {
            measurement.server += &format!(" (experiment {id})");
        }
        merged.measurements.append(&mut next.measurements);
        merged.runs.append(&mut next.runs);
        merged
    })
}

/// Converts WAL and XID totals to per-transaction values. Totals grow with throughput, which penalizes the faster side.
fn divide_by_transactions(merged: &mut Export) {
    let counts = merged
        .measurements
        .iter()
        .filter(|measurement| measurement.metric == "transactions" && measurement.value > 0.0);
    let count_by_run: HashMap<i64, f64> =
        counts.filter_map(|measurement| Some((measurement.run_id?, measurement.value))).collect();
    merged.measurements.retain_mut(|measurement| {
        let metric = match measurement.metric.as_str() {
            "wal_bytes" => "wal_per_transaction_bytes",
            "xids" => "xids_per_transaction",
            _ => return true,
        };
        let Some(count) = measurement.run_id.and_then(|run_id| count_by_run.get(&run_id)) else { return false };
        (measurement.metric, measurement.value) = (metric.to_owned(), measurement.value / count);
        true
    });
}

/// The headline metric, then the metrics that are columns of `result_table`, in column order.
/// For metrics named `subject.column`: the headline's subject first, then its column, by descending maximum.
fn select_chart_metrics<'a>(merged: &'a Export, result_table: &ResultTable) -> Vec<&'a str> {
    let mut metrics = merged.list_metrics();
    let headline = metrics.first().copied().unwrap_or_default();
    let find_column =
        |metric: &str| result_table.columns.iter().position(|column| metric.rsplit('.').next() == Some(column));
    let get_subject = |metric: &'a str| metric.split_once('.').map(|(subject, _)| subject);
    metrics.retain(|&metric| {
        metric == headline
            || find_column(metric).is_some()
            || (result_table.columns.is_empty() && metric != "transactions")
    });
    metrics.sort_by_cached_key(|&metric| {
        let values = merged
            .measurements
            .iter()
            .filter(|measurement| measurement.metric == metric && get_subject(metric).is_some());
        let max_value = values.map(|measurement| measurement.value as i64).max();
        let other_column = find_column(metric).filter(|&column| Some(column) != find_column(headline));
        (metric != headline, get_subject(metric) != get_subject(headline), other_column, Reverse(max_value))
    });
    metrics
}

/// The first sentence is emphasized.
fn render_finding(row: &ExportRow) -> Markup {
    let finding = if get_text(row, "outcome") == "running" {
        "The experiment is still running.".to_owned()
    } else {
        get_text(row, "finding")
    };
    let (first_sentence, rest) = finding.split_at(finding.find(". ").map_or(finding.len(), |index| index + 1));
    html! { p.finding { (first_sentence) span { (rest) } } }
}

/// Returns `None` if `metric` has no values to compare.
fn render_metric_chart(merged: &Export, metric: &str, x_name: &str, has_result_table: bool) -> Option<Markup> {
    let (mut points, title) = (list_points(merged, metric).ok()?, format_heading(metric));
    if (points.len() < 2 && has_result_table)
        || points.iter().all(|point| point.value == points[0].value) && merged.list_metrics().first() != Some(&metric)
    {
        return None;
    }
    // A metric that is measured once per variant has an arbitrary x, so it is drawn as bars.
    let series_lengths: Vec<usize> =
        points.chunk_by(|left, right| left.series == right.series).map(<[ChartPoint]>::len).collect();
    if series_lengths.contains(&1) {
        points.dedup_by(|next, previous| next.series == previous.series);
        return Some(chart::render_bar_chart(&title, &points, is_bytes(metric)));
    }
    points.retain(|point| point.x.is_some());
    let x_values = points.iter().filter_map(|point| point.x);
    let is_log_x = points.len() < 50
        && x_values.clone().fold(0.0, f64::max) >= 20.0 * x_values.filter(|&x| x > 0.0).fold(f64::MAX, f64::min);
    Some(
        LineChart { title: &title, x_name, points, is_bytes: is_bytes(metric), is_log_x, ..LineChart::default() }
            .render(),
    )
}

/// A comparison's ratio and its confidence interval, on an axis centered on 1.
fn render_ratio(row: &ExportRow) -> Markup {
    let result = row.get("result").and_then(|result| result.as_object()).cloned().unwrap_or_default();
    let [Some(value), Some(low), Some(high)] =
        ["ratio", "ratio_low", "ratio_high"].map(|name| get_number(&result, name))
    else {
        return html! {};
    };
    let half_width = 1.3 * (1.0 - low).abs().max((high - 1.0).abs());
    let get_position = |ratio: f64| {
        format_percent(AxisScale::fit_to_data([2.0 * half_width].into_iter()).get_position(ratio - 1.0 + half_width))
    };
    html! {
        figure {
            figcaption { "Speedup of b over a, 95% confidence interval: " (format_number(low)) " to " (format_number(high)) }
            div style="height:4.5rem" { svg style=(format_color_style("c0")) role="img" aria-label="The ratio and its confidence interval" {
                line x2="100%" y1="40%" y2="40%" {}
                line.mark x1="50%" x2="50%" y1="10%" y2="70%" {}
                line.interval style="stroke-width:16" x1=(get_position(low)) x2=(get_position(high)) y1="40%" y2="40%" {}
                circle cx=(get_position(value)) cy="40%" r="6" {}
                text y="92%" { "b is slower" }
                text x="50%" y="92%" text-anchor="middle" { "no difference" }
                text x="100%" y="92%" text-anchor="end" { "b is faster" }
            } }
        }
    }
}

fn render_pairs(merged: &Export) -> Markup {
    let metric = merged.list_metrics().first().copied().unwrap_or_default();
    let (get_series, measurements) =
        (merged.get_series_namer(), merged.measurements.iter().filter(|measurement| measurement.metric == metric));
    let mut points: Vec<ChartPoint> = measurements
        .map(|measurement| ChartPoint {
            series: get_series(measurement),
            x: Some(measurement.repeat as f64),
            value: measurement.value,
            range: None,
        })
        .collect();
    points.sort_by_key(|point| (point.series.clone(), point.x.map(|x| x as u64)));
    let title = format!("{} in each pair", format_heading(metric));
    html! { @if !points.is_empty() { (LineChart { title: &title, x_name: "pair", points, ..LineChart::default() }.render()) } }
}
