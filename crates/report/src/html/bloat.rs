//! The HTML page for a database's bloat.

use common::units::format_number;
use maud::{Markup, html};
use serde::Deserialize;

use super::chart::{self, format_color_style, format_percent, render_legend};
use super::components::{format_time, format_value, render_environment, render_table, render_tiles};
use super::disk::render_disk_usage;
use super::document::render_document;
use crate::export::{ExportRow, get_number, get_text};

/// The label and CSS color of each element of a table's `bytes`.
const SPACE_CATEGORIES: [(&str, &str); 5] = [
    ("rows", "rows"),
    ("TOAST", "toast"),
    ("indexes", "index"),
    ("dead but not yet removable", "held"),
    ("reclaimable", "dead"),
];
const BLOAT_CATEGORIES: [(&str, &str); 3] =
    [("dead tuples", "dead"), ("dead but not yet removable", "held"), ("free space", "free")];

#[derive(Deserialize)]
pub struct BloatOverview {
    database: String,
    bytes: [f64; 5],
    unread: usize,
    tables: Vec<TableSpace>,
    worst: Vec<ExportRow>,
    maps: Vec<BloatMap>,
    alerts: Vec<ExportRow>,
    trends: Vec<RelationTrend>,
    /// Where the time axis starts, in days relative to now, and its evenly spaced labels.
    first_day: f64,
    time_labels: Vec<String>,
    disk: Vec<ExportRow>,
    file_systems: Vec<ExportRow>,
    server_name: String,
    server: ExportRow,
}

#[derive(Deserialize)]
struct TableSpace {
    name: String,
    bytes: [f64; 5],
}

#[derive(Deserialize)]
struct BloatMap {
    name: String,
    bytes: f64,
    slices: Vec<ExportRow>,
}

#[derive(Deserialize)]
struct RelationTrend {
    relation: String,
    database: String,
    growth_bytes_per_day: Option<f64>,
    /// (Days before now, size in bytes).
    sizes: Vec<(f64, f64)>,
}

fn format_size(bytes: f64) -> String {
    format_value(bytes, true)
}

fn format_name(overview: &BloatOverview, database: &str, relation: &str) -> String {
    if database == overview.database { relation.to_owned() } else { format!("{relation} in database {database}") }
}

pub fn render_page(overview: &BloatOverview) -> String {
    let (total_bytes, [.., held_bytes, reclaimable_bytes]) = (overview.bytes.iter().sum::<f64>(), overview.bytes);
    let finding = html! { p.finding {
        "Rebuilding would free " (format_size(reclaimable_bytes)) " of " (format_size(total_bytes)) " (" (format_number((100.0 * reclaimable_bytes / total_bytes.max(1.0)).round())) "%)"
        @if held_bytes > 0.0 { ", and " (format_size(held_bytes)) " more once the xmin horizon advances" } ". "
        @if let Some(worst) = overview.worst.first() { "The most bloat is in " (get_text(worst, "table")) ": " (get_text(worst, "mostly")) "." }
    } };
    let time_axis =
        (String::new(), html! { div.axis { @for label in &overview.time_labels { small { (label) } } } }, html! {});
    let body = html! {
        @if overview.unread > 0 { p.callout { (overview.unread) " relations could not be scanned and are omitted; bloat_report() shows the reason for each." } }
        @for alert in overview.alerts.iter().take(20) { div.callout.(get_text(alert, "severity")) {
            b { (get_text(alert, "severity")) ": " (format_name(overview, &get_text(alert, "database"), &get_text(alert, "relation"))) } " " (get_text(alert, "message")) code { (get_text(alert, "advice")) }
        } }
        (render_tiles(SPACE_CATEGORIES.iter().zip(overview.bytes).map(|(&(name, _), bytes)| (name, Some(format_size(bytes))))))
        h2 { "The cluster's disk" }
        (render_disk_usage(&overview.disk, &overview.file_systems, &overview.database, reclaimable_bytes))
        h2 { "Space usage by table" }
        (render_table_sizes(&overview.tables))
        @if !overview.maps.is_empty() { h2 { "Bloat by block range" } (render_bloat_maps(&overview.maps)) }
        @if !overview.worst.is_empty() {
            h2 { "Recommended actions" }
            (render_table(&["table", "size_bytes", "reclaimable_bytes", "held_bytes", "method", "mostly", "cause", "advice"], &overview.worst))
            p.note { "explain_bloat() gives the evidence for a cause, and what stops it." }
        }
        h2 { "Growth" }
        @if overview.trends.is_empty() {
            p.note { "The stored bloat snapshots of the last 30 days show no growth. Schedule SELECT bloat_snapshot() to record it." }
        } @else {
            (chart::render_bar_rows("tall", overview.trends.iter().map(|trend| render_trend(overview, trend)).chain([time_axis])))
        }
        h2 { "Server" }
        (render_environment(&overview.server))
    };
    render_document(
        &format!(
            "Space usage of database {} on {}, {}",
            overview.database,
            overview.server_name,
            format_time(&overview.server)
        ),
        finding,
        body,
    )
}

fn render_table_sizes(tables: &[TableSpace]) -> Markup {
    let max_bytes = tables.first().map_or(1.0, |table| table.bytes.iter().sum::<f64>().max(1.0));
    let render_row = |TableSpace { name, bytes }: &TableSpace| {
        let svg = html! { svg { @for (index, (category, color)) in SPACE_CATEGORIES.iter().enumerate() {
            rect style=(format_color_style(color)) x=(format_percent(100.0 * bytes[..index].iter().sum::<f64>() / max_bytes))
                width=(format_percent(100.0 * bytes[index] / max_bytes)) height="100%" { title { (category) ": " (format_size(bytes[index])) } }
        } } };
        (name.clone(), svg, html! { (format_size(bytes.iter().sum())) })
    };
    html! { (render_legend(SPACE_CATEGORIES.map(|(name, color)| (name, color.to_owned())))) (chart::render_bar_rows("", tables.iter().map(render_row))) }
}

fn render_bloat_maps(maps: &[BloatMap]) -> Markup {
    let render_row = |BloatMap { name, bytes, slices }: &BloatMap| {
        let svg = html! { svg viewBox={ "0 0 " (slices.len()) " 1" } preserveAspectRatio="none" shape-rendering="crispEdges" {
            @for (layer, (_, category)) in BLOAT_CATEGORIES.iter().enumerate() { g style=(format_color_style(category)) {
                @for (index, slice) in slices.iter().enumerate().filter(|(_, slice)| get_number(slice, category) > Some(0.002)) {
                    @let top: f64 = BLOAT_CATEGORIES[..=layer].iter().filter_map(|(_, category)| get_number(slice, category)).sum();
                    rect x=(index) y=(format!("{:.3}", 1.0 - top)) width="1" height=(format!("{:.3}", get_number(slice, category).unwrap_or(0.0))) {}
                }
            } }
        } };
        (name.clone(), svg, html! { (format_size(*bytes)) })
    };
    html! {
        (render_legend(BLOAT_CATEGORIES.map(|(name, color)| (name, color.to_owned()))))
        (chart::render_bar_rows("tall", maps.iter().filter(|map| !map.slices.is_empty()).map(render_row)))
        p.note { "Sampled, from the first block on the left to the last. Plain VACUUM truncates only trailing empty pages." }
    }
}

/// All rows share the time axis, which ends now.
fn render_trend(overview: &BloatOverview, trend: &RelationTrend) -> (String, Markup, Markup) {
    let [(first_day, first_bytes), .., (last_day, last_bytes)] = trend.sizes[..] else { return Default::default() };
    let max_bytes = trend.sizes.iter().map(|&(_, size_bytes)| size_bytes).fold(1.0, f64::max);
    let get_x = |day: f64| 1.0 - day / overview.first_day;
    let format_point =
        |&(day, size_bytes): &(f64, f64)| format!("{:.3},{:.3} ", get_x(day), 1.0 - size_bytes / max_bytes);
    let path: String = trend.sizes.iter().map(format_point).collect();
    let svg = html! { svg viewBox="0 0 1 1" preserveAspectRatio="none" style=(format_color_style("c0")) {
        polygon points={ (format_point(&(first_day, 0.0))) (path) (format_point(&(last_day, 0.0))) } {}
        polyline points=(path) {}
    } };
    let growth = match trend.growth_bytes_per_day {
        Some(growth) => format!("+{} per day", format_size(growth)),
        None => format!("from {}", format_size(first_bytes)),
    };
    (
        format_name(overview, &trend.database, &trend.relation),
        svg,
        html! { (format_size(last_bytes)) br; small { (growth) } },
    )
}
