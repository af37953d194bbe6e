//! The section of the bloat page about the whole cluster's disk.

use std::collections::BTreeMap;

use maud::{Markup, html};

use super::chart::{self, format_color_style, format_percent, render_legend};
use super::components::{format_value, render_table};
use crate::export::{ExportRow, get_number, get_text};

const MAX_BARS: usize = 12;
const MAX_ITEMS: usize = 10;

#[derive(Default)]
struct DiskGroup {
    size_bytes: f64,
    reclaimable_bytes: f64,
}

/// `items` are rows of get_disk_usage(). The relations of `database` are among them without their `own_reclaimable_bytes`.
pub fn render_disk_usage(
    items: &[ExportRow],
    file_systems: &[ExportRow],
    database: &str,
    own_reclaimable_bytes: f64,
) -> Markup {
    let mut groups = BTreeMap::<String, DiskGroup>::new();
    groups.entry(format!("database {database}")).or_default().reclaimable_bytes = own_reclaimable_bytes;
    for item in items {
        let label = match (get_text(item, "category").as_str(), get_text(item, "database")) {
            ("table" | "catalog" | "invalid_index" | "other", name) if !name.is_empty() => format!("database {name}"),
            (category, _) => category.replace("wal", "WAL").replace('_', " "),
        };
        let group = groups.entry(label).or_default();
        group.size_bytes += get_number(item, "size_bytes").unwrap_or(0.0);
        group.reclaimable_bytes += get_number(item, "reclaimable_bytes").unwrap_or(0.0);
    }
    let mut groups: Vec<(String, DiskGroup)> = groups.into_iter().collect();
    groups.sort_by(|(_, left), (_, right)| right.size_bytes.total_cmp(&left.size_bytes));
    let total_bytes: f64 = groups.iter().map(|(_, group)| group.size_bytes).sum();
    let max_bytes = groups.first().map_or(1.0, |(_, group)| group.size_bytes.max(1.0));
    let render_bar = |(label, group): &(String, DiskGroup)| {
        let reclaimable_bytes = group.reclaimable_bytes.min(group.size_bytes);
        let [used_width, reclaimable_width] = [group.size_bytes - reclaimable_bytes, reclaimable_bytes]
            .map(|bytes| format_percent(100.0 * bytes / max_bytes));
        let svg = html! { svg {
            rect style=(format_color_style("rows")) width=(used_width) height="100%" {}
            rect style=(format_color_style("dead")) x=(used_width) width=(reclaimable_width) height="100%" { title { "reclaimable: " (format_value(reclaimable_bytes, true)) } }
        } };
        (label.clone(), svg, html! { (format_value(group.size_bytes, true)) })
    };
    let is_notable = |item: &&ExportRow| {
        !get_text(item, "advice").is_empty() || !["ok", "closed"].contains(&get_text(item, "status").as_str())
    };
    let notable_items: Vec<ExportRow> = items.iter().filter(is_notable).take(MAX_ITEMS).cloned().collect();
    html! {
        p {
            "The cluster takes " (format_value(total_bytes, true)) ". "
            @for file_system in file_systems {
                "The file system of the " (get_text(file_system, "location")) " has "
                (format_value(get_number(file_system, "free_bytes").unwrap_or(0.0), true)) " free. "
            }
        }
        (render_legend([("in use", "rows".to_owned()), ("reclaimable", "dead".to_owned())]))
        (chart::render_bar_rows("", groups.iter().take(MAX_BARS).map(render_bar)))
        @if !notable_items.is_empty() {
            (render_table(&["database", "category", "object", "status", "size_bytes", "reclaimable_bytes", "advice"], &notable_items))
        }
    }
}
