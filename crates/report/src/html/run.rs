//! The HTML page for one run.

use common::units::format_number;
use maud::{Markup, html};

use super::chart::{self, LineChart};
use super::components::{
    format_value, get_object_entries, render_definition_list, render_environment, render_table, render_tiles,
};
use super::document::render_document;
use crate::export::{ChartPoint, ExportRow, ExportedRun, get_number, get_text};

/// `option_names` are the columns of the run to list as its configuration.
pub fn render_page(run: &ExportedRun, option_names: &[&str]) -> String {
    let row = &run.run;
    let label = Some(get_text(row, "label")).filter(|label| !label.is_empty()).map(|label| format!(": {label}"));
    let make_tile = |title, name, unit: &str| (title, get_number(row, name).map(|value| format_number(value) + unit));
    let body = html! {
        @if let Some(error) = row.get("error").and_then(|error| error["message"].as_str()) { p.callout.critical { (error) } }
        @for warning in list_warnings(row) { p.callout { "Warning: " (warning) "." } }
        (render_tiles([
            make_tile("transactions", "transactions", ""), make_tile("failed", "failed", ""), make_tile("mean latency", "mean_ms", " ms"),
            make_tile("99.9th percentile", "p999_ms", " ms"), make_tile("maximum latency", "max_ms", " ms"),
            ("WAL written", get_number(row, "wal_bytes").map(|bytes| format_value(bytes, true))),
        ]))
        div.grid { (render_timeline(run)) (render_latency_distribution(row)) }
        @if !run.statements.is_empty() {
            h2 { "Statements" }
            (render_table(&["statement", "calls", "mean_ms", "max_ms", "server_mean_ms", "rows", "blocks_read", "wal_bytes"], &run.statements))
        }
        @if !run.activity.is_empty() { h2 { "Wait events" } (render_wait_events(run)) }
        h2 { "Configuration" }
        @for name in ["script", "mix"] { @if !get_text(row, name).is_empty() { pre { (get_text(row, name).chars().take(20_000).collect::<String>()) } } }
        div.grid {
            (render_definition_list(option_names.iter().map(|&name| (name.to_owned(), get_text(row, name))).chain(get_object_entries(row, "settings"))))
            (render_environment(row))
        }
    };
    render_document(
        &format!("Run {}{}", get_text(row, "run_id"), label.unwrap_or_default()),
        html! { p.finding { (format_finding(row)) } },
        body,
    )
}

/// A run stored by version 0.1.0 has `notes` but no `warnings`.
fn list_warnings(row: &ExportRow) -> Vec<&str> {
    match row.get("warnings").and_then(|warnings| warnings.as_array()) {
        Some(warnings) => warnings.iter().filter_map(|warning| warning["message"].as_str()).collect(),
        None => row.get("notes").and_then(|notes| notes.as_str()).into_iter().collect(),
    }
}

fn format_finding(row: &ExportRow) -> String {
    let status_text = match get_text(row, "status").as_str() {
        "done" => String::new(),
        "running" => "The run is still running. ".to_owned(),
        "stopped" => "The run was stopped early. ".to_owned(),
        status => format!("The run {status}. "),
    };
    let [Some(tps), Some(p50), Some(p99)] =
        ["tps", "p50_ms", "p99_ms"].map(|name| get_number(row, name).map(format_number))
    else {
        return status_text + "No transactions completed.";
    };
    let clients = get_text(row, "clients");
    let plural = if clients == "1" { "" } else { "s" };
    format!(
        "{status_text}{tps} transactions per second with {clients} client{plural}. Median latency is {p50} ms, and the 99th percentile is {p99} ms."
    )
}

pub fn render_timeline(run: &ExportedRun) -> Markup {
    let seconds = run.timeline.last().and_then(|last| get_number(last, "seconds")).unwrap_or(0.0);
    let (x_name, unit_seconds) = [("hours", 3600.0), ("minutes", 60.0)]
        .into_iter()
        .find(|(_, unit_seconds)| seconds > 5.0 * unit_seconds)
        .unwrap_or(("seconds", 1.0));
    let get_time = |row: &ExportRow| Some(get_number(row, "seconds")? / unit_seconds);
    let checkpoints: Vec<f64> =
        run.timeline.iter().filter(|row| get_number(row, "checkpoints") > Some(0.0)).filter_map(get_time).collect();
    let render_chart = |title, columns: &[(&str, &str)], is_bytes, is_log_y| {
        let series = |&(series, column): &(&str, &str)| {
            let point = |row| {
                Some(ChartPoint {
                    series: series.to_owned(),
                    x: get_time(row),
                    value: get_number(row, column)?,
                    range: None,
                })
            };
            run.timeline.iter().filter_map(point).collect::<Vec<_>>()
        };
        let points: Vec<ChartPoint> = columns.iter().flat_map(series).collect();
        let is_shown = points.iter().any(|point| point.value > 0.0);
        html! { @if is_shown { (LineChart { title, x_name, points, is_bytes, is_log_y, checkpoints: &checkpoints, ..LineChart::default() }.render()) } }
    };
    html! {
        (render_chart("Transactions per second", &[("tps", "tps")], false, false))
        (render_chart("Latency, ms", &[("median", "p50_ms"), ("99th percentile", "p99_ms")], false, true))
        (render_chart("WAL written per interval", &[("WAL", "wal_bytes")], true, false))
        (render_chart("Size of the watched tables", &[("size", "size_bytes")], true, false))
        (render_chart("Dead tuples in the watched tables", &[("dead tuples", "dead_tuples")], false, false))
    }
}

fn render_latency_distribution(row: &ExportRow) -> Markup {
    let bins: Vec<(f64, f64)> =
        row.get("histogram").and_then(|bins| serde_json::from_value(bins.clone()).ok()).unwrap_or_default();
    let total_count: f64 = bins.iter().map(|(_, count)| count).sum();
    let bin_to_point = |&(ms, count): &(f64, f64)| ChartPoint {
        series: String::new(),
        x: Some(ms),
        value: 100.0 * count / total_count,
        range: None,
    };
    let points = bins.iter().map(bin_to_point).collect();
    let line_chart = LineChart {
        title: "Latency distribution, % of transactions",
        x_name: "ms",
        points,
        is_log_x: true,
        is_filled: true,
        ..LineChart::default()
    };
    html! { @if total_count > 0.0 { (line_chart.render()) } }
}

fn render_wait_events(run: &ExportedRun) -> Markup {
    let mut points: Vec<ChartPoint> = Vec::new();
    for row in &run.activity {
        let (event, percent) = (get_text(row, "wait_event"), get_number(row, "percent").unwrap_or(0.0));
        let series =
            if event.is_empty() { "CPU".to_owned() } else { format!("{}: {event}", get_text(row, "wait_event_type")) };
        match points.iter_mut().find(|point| point.series == series) {
            Some(point) => point.value += percent,
            None => points.push(ChartPoint { series, x: None, value: percent, range: None }),
        }
    }
    points.sort_by(|left, right| right.value.total_cmp(&left.value));
    chart::render_bar_chart("% of samples", &points[..points.len().min(8)], false)
}
