//! HTML components that several pages use.

use common::units::{format_number, select_size_unit};
use maud::{Markup, html};
use serde_json::Value;

use crate::export::{ExportRow, get_number, get_text};

const MAX_TABLE_ROWS: usize = 200;

pub fn format_value(value: f64, is_bytes: bool) -> String {
    let (unit, unit_bytes) = select_size_unit(value);
    if is_bytes { format!("{} {unit}", format_number((value / unit_bytes).round())) } else { format_number(value) }
}

pub fn is_bytes(name: &str) -> bool {
    name.ends_with("bytes")
}

/// Formats a column or metric name as a heading. The `_bytes` suffix is removed, because sizes show their unit.
pub fn format_heading(name: &str) -> String {
    let mut words = String::new();
    for word_and_separator in name.strip_suffix("_bytes").unwrap_or(name).split_inclusive(['_', '.', ' ']) {
        match word_and_separator.strip_prefix("wal") {
            Some(separator @ ("" | "_" | "." | " ")) => words += &format!("WAL{separator}"),
            _ => words += word_and_separator,
        }
    }
    let words = words.strip_suffix("_ms").map_or(words.clone(), |words| format!("{words}, ms"));
    match words.split_once('.') {
        Some((subject, metric)) => format!("{subject}: {}", metric.replace('_', " ")),
        None => words.replace('_', " "),
    }
}

pub fn render_tiles(tiles: impl IntoIterator<Item = (&'static str, Option<String>)>) -> Markup {
    html! { div.tiles { @for (name, value) in tiles { @if let Some(value) = value { div { b { (value) } small { (name) } } } } } }
}

/// Columns that are NULL in all `rows` are omitted.
pub fn render_table(columns: &[impl AsRef<str>], rows: &[ExportRow]) -> Markup {
    let has_value =
        |name: &str, predicate: fn(&Value) -> bool| rows.iter().any(|row| row.get(name).is_some_and(predicate));
    let columns: Vec<&str> =
        columns.iter().map(AsRef::as_ref).filter(|name| has_value(name, |value| !value.is_null())).collect();
    let render_cell = |row: &ExportRow, name: &str| {
        html! {
            @if let Some(value) = get_number(row, name) {
                td.number { (format_value(value, is_bytes(name))) }
            } @else if ["statement", "advice"].contains(&name) {
                td { code { (get_text(row, name)) } }
            } @else {
                td { (get_text(row, name)) }
            }
        }
    };
    // A few wide rows are more readable transposed.
    if rows.len() <= 4 && columns.len() > 10 {
        return html! { div.scroll { table.transposed { @for name in &columns { tr { th { (format_heading(name)) } @for row in rows { (render_cell(row, name)) } } } } } };
    }
    html! {
        div.scroll { table {
            tr { @for name in &columns { th.number[has_value(name, Value::is_number)] { (format_heading(name)) } } }
            @for row in rows.iter().take(MAX_TABLE_ROWS) { tr { @for name in &columns { (render_cell(row, name)) } } }
        } }
        @if rows.len() > MAX_TABLE_ROWS { p.note { "Showing the first " (MAX_TABLE_ROWS) " of " (rows.len()) " rows." } }
    }
}

/// Entries with an empty value are omitted.
pub fn render_definition_list(entries: impl IntoIterator<Item = (String, String)>) -> Markup {
    html! { dl { @for (name, value) in entries { @if !value.is_empty() { dt { (name) } dd { (value) } } } } }
}

pub fn get_object_entries(row: &ExportRow, name: &str) -> Vec<(String, String)> {
    let object = row.get(name).and_then(Value::as_object);
    object.into_iter().flat_map(|object| object.keys().map(|key| (key.clone(), get_text(object, key)))).collect()
}

/// The row's `started_at`, without the fraction of a second.
pub fn format_time(row: &ExportRow) -> String {
    let time = get_text(row, "started_at").replace('T', " ");
    match time.split_once('.') {
        Some((seconds, rest)) => {
            format!("{seconds} {}", rest.trim_start_matches(|character: char| character.is_ascii_digit()))
        }
        None => time,
    }
}

/// Versions, hardware and settings, from a run's or an experiment's row.
pub fn render_environment(row: &ExportRow) -> Markup {
    let host = row.get("host").and_then(Value::as_object).cloned().unwrap_or_default();
    let memory = get_number(&host, "memory_bytes").map(|bytes| format!("{} of memory", format_value(bytes, true)));
    let hardware = [
        get_number(&host, "cores").map(|cores| format!("{cores} cores")),
        memory,
        Some(get_text(&host, "cpu")),
        Some(get_text(&host, "platform")),
    ];
    let hardware: Vec<String> = hardware.into_iter().flatten().filter(|part| !part.is_empty()).collect();
    let host_label = if get_text(row, "target").is_empty() { "Host" } else { "Client host" };
    let lines = [
        ("Time", format_time(row)),
        ("PostgreSQL", get_text(row, "server_version")),
        (host_label, hardware.join(", ")),
    ];
    html! {
        div {
            (render_definition_list(lines.map(|(name, value)| (name.to_owned(), value))))
            details { summary { "Settings that differ from their defaults" } (render_definition_list(get_object_entries(row, "server_settings"))) }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn heading_capitalizes_wal_only_as_a_whole_word() {
        for (name, expected) in [
            ("wal_bytes", "WAL"),
            ("vacuum_wal_records", "vacuum WAL records"),
            ("wal.write_ms", "WAL: write, ms"),
            ("renewals", "renewals"),
            ("wall_time_ms", "wall time, ms"),
            ("orders.withdrawal_bytes", "orders: withdrawal"),
        ] {
            assert_eq!(format_heading(name), expected);
        }
    }
}
