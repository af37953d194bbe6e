//! The servers on which an experiment's runs executed, each with its version and settings.

use std::collections::{BTreeSet, HashMap};

use maud::{Markup, html};

use super::components::{get_object_entries, render_definition_list, render_environment, render_table};
use crate::export::{Export, ExportRow, get_text};

const MAX_GROUPS: usize = 8;
const MAX_NAMES: usize = 6;
const MAX_SCRIPT_CHARACTERS: usize = 20_000;

/// Runs that had the same server and settings.
struct RunGroup<'a> {
    key: Vec<String>,
    variants: BTreeSet<String>,
    first_run: &'a ExportRow,
}

impl RunGroup<'_> {
    fn format_name(&self) -> String {
        let mut names: Vec<&str> = self.variants.iter().map(String::as_str).take(MAX_NAMES).collect();
        if self.variants.len() > MAX_NAMES {
            names.push("and others");
        }
        names.join("; ")
    }

    /// The run's settings override the server's.
    fn get_settings(&self) -> HashMap<String, String> {
        get_object_entries(self.first_run, "server_settings")
            .into_iter()
            .chain(get_object_entries(self.first_run, "settings"))
            .collect()
    }
}

/// The two sides of a comparison are never in one group.
fn group_runs(export: &Export, is_comparison: bool) -> Vec<RunGroup<'_>> {
    let variant_by_run: HashMap<i64, &String> = export
        .measurements
        .iter()
        .filter_map(|measurement| Some((measurement.run_id?, &measurement.variant)))
        .collect();
    let mut groups: Vec<RunGroup<'_>> = Vec::new();
    for run in export.runs.iter().map(|exported_run| &exported_run.run) {
        let variant = run.get("run_id").and_then(|id| variant_by_run.get(&id.as_i64()?));
        let variant = variant.map_or_else(|| get_text(run, "label"), |&variant| variant.clone());
        let mut key = ["target", "server_version", "server_settings"].map(|name| get_text(run, name)).to_vec();
        if is_comparison {
            key.push(variant.clone());
        }
        match groups.iter_mut().find(|group| group.key == key) {
            Some(group) => _ = group.variants.insert(variant),
            None => groups.push(RunGroup { key, variants: [variant].into(), first_run: run }),
        }
    }
    groups.sort_by(|left, right| (&left.variants, &left.key).cmp(&(&right.variants, &right.key)));
    groups
}

fn render_differences(a: &RunGroup<'_>, b: &RunGroup<'_>) -> Markup {
    let settings_by_side = [a.get_settings(), b.get_settings()];
    let mut rows = Vec::new();
    for name in settings_by_side.iter().flat_map(HashMap::keys).collect::<BTreeSet<_>>() {
        let [a_value, b_value] =
            settings_by_side.each_ref().map(|settings| settings.get(name).map_or("(default)", String::as_str));
        if a_value != b_value {
            let cells = [("setting", name.as_str()), ("a", a_value), ("b", b_value)];
            rows.push(cells.into_iter().map(|(column, value)| (column.to_owned(), value.into())).collect());
        }
    }
    html! { @if !rows.is_empty() { h3 { "Settings that differ between a and b" } (render_table(&["setting", "a", "b"], &rows)) } }
}

/// For an experiment without runs: its target servers, or else the server that stored it.
fn render_without_runs(experiment: &ExportRow) -> Markup {
    let servers = experiment.get("result").and_then(|result| result.get("servers")?.as_array());
    let Some(servers) = servers else { return render_environment(experiment) };
    html! { div.grid {
        @for server in servers.iter().filter_map(|server| server.as_object()).take(MAX_GROUPS) {
            @let row: ExportRow = experiment.clone().into_iter().chain(server.clone()).collect();
            div { h3 { (get_text(server, "server")) } (render_environment(&row)) }
        }
    } }
}

pub fn render_servers(export: &Export, experiment: &ExportRow) -> Markup {
    let is_comparison = get_text(experiment, "name") == "compare";
    let groups = group_runs(export, is_comparison);
    if groups.is_empty() {
        return render_without_runs(experiment);
    }
    html! {
        div.grid { @for group in groups.iter().take(MAX_GROUPS) { div {
            @let run = group.first_run;
            @if groups.len() > 1 { h3 { (group.format_name()) ": PostgreSQL " (get_text(run, "server_version")) } }
            @if is_comparison {
                pre { @for name in ["script", "mix"] { (get_text(run, name).chars().take(MAX_SCRIPT_CHARACTERS).collect::<String>()) } }
                (render_definition_list(get_object_entries(run, "settings")))
            }
            (render_definition_list([("Target".to_owned(), get_text(run, "target"))]))
            (render_environment(run))
        } } }
        @if groups.len() > MAX_GROUPS {
            p.note { "Showing the first " (MAX_GROUPS) " of " (groups.len()) " configurations; see bench_lab.runs for all." }
        }
        @if let (true, [a, b]) = (is_comparison, groups.as_slice()) { (render_differences(a, b)) }
    }
}
