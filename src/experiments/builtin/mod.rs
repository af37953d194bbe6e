//! The built-in experiments, embedded in the library. Each is a directory with `manifest.json` and its SQL files.
//!
//! A manifest is a definition as `bench_define_experiment` takes it, with two additions:
//! - `{"file": "NAME.sql"}` stands for the text of that file in the experiment's directory.
//! - `"extends": "NAME.json"` takes defaults from a base manifest in this directory.

use serde::Serialize;
use serde_json::Value;

use common::error::{Error, Result};

/// A file's name and its text.
type EmbeddedFile = (&'static str, &'static str);

struct EmbeddedExperiment {
    name: &'static str,
    manifest: &'static str,
    sql_files: &'static [EmbeddedFile],
}

macro_rules! embed_experiments {
    ($($name:literal: [$($file_stem:literal),*],)*) => {
        &[$(EmbeddedExperiment {
            name: $name,
            manifest: include_str!(concat!($name, "/manifest.json")),
            sql_files: &[$((concat!($file_stem, ".sql"), include_str!(concat!($name, "/", $file_stem, ".sql")))),*],
        }),*]
    };
}

/// Each experiment's directory, and the `.sql` files in it.
const EXPERIMENTS: &[EmbeddedExperiment] = embed_experiments! {
    "analyze_prefetch": ["rewrite_table", "workload", "finding"],
    "backend_memory": ["setup", "workload", "probes", "finding"],
    "bulk_load": ["finding"],
    "connection_scaling": ["finding"],
    "failed_inserts": ["before_each", "workload", "probes", "finding"],
    "idle_connections": ["finding"],
    "jit_leak": ["setup", "select_query", "finding"],
    "large_objects": ["before_each", "probes", "finding"],
    "soak": ["setup", "before_each", "probe_sizes", "probe_live_tuples", "probe_timeline", "finding"],
    "temp_table_bloat": ["setup", "build_script", "reset_catalogs", "probe_growth", "probe_projection", "finding"],
    "toast_compression": ["select_source", "setup", "before_each", "load", "lookup", "finding"],
    "txid_scaling": ["finding"],
};

const BASE_MANIFESTS: &[EmbeddedFile] = &[
    ("load_experiment.json", include_str!("load_experiment.json")),
    ("scaling_experiment.json", include_str!("scaling_experiment.json")),
];

#[derive(Serialize)]
pub struct BuiltinExperiment {
    name: &'static str,
    definition: Value,
}

pub fn list_experiments() -> Result<Vec<BuiltinExperiment>> {
    EXPERIMENTS.iter().map(resolve_experiment).collect()
}

fn resolve_experiment(
    &EmbeddedExperiment { name, manifest, sql_files }: &EmbeddedExperiment,
) -> Result<BuiltinExperiment> {
    let add_context = |error: Error| error.with_prefix(format_args!("built-in experiment \"{name}\""));
    let mut definition = parse_manifest(manifest).map_err(add_context)?;
    inline_files(&mut definition, sql_files).map_err(add_context)?;
    Ok(BuiltinExperiment { name, definition })
}

fn parse_manifest(text: &str) -> Result<Value> {
    let mut manifest: super::arguments::JsonObject = serde_json::from_str(text)?;
    let Some(base_name) = manifest.remove("extends") else { return Ok(manifest.into()) };
    let mut base = parse_manifest(find_file(BASE_MANIFESTS, &base_name)?)?;
    merge_json(&mut base, manifest.into());
    Ok(base)
}

/// Objects are merged key by key. Any other value in `overrides` replaces the one in `base`.
fn merge_json(base: &mut Value, overrides: Value) {
    match (base, overrides) {
        (Value::Object(base_fields), Value::Object(override_fields)) => {
            for (key, value) in override_fields {
                merge_json(base_fields.entry(key).or_insert(Value::Null), value);
            }
        }
        (base, overrides) => *base = overrides,
    }
}

fn inline_files(value: &mut Value, sql_files: &[EmbeddedFile]) -> Result<()> {
    match value {
        // A parameter named "file" has an object as its value.
        Value::Object(fields) if fields.len() == 1 && fields.get("file").is_some_and(Value::is_string) => {
            *value = find_file(sql_files, &fields["file"])?.trim_end().into();
            Ok(())
        }
        Value::Object(fields) => fields.values_mut().try_for_each(|field| inline_files(field, sql_files)),
        Value::Array(elements) => elements.iter_mut().try_for_each(|element| inline_files(element, sql_files)),
        _ => Ok(()),
    }
}

fn find_file(files: &[EmbeddedFile], file_name: &Value) -> Result<&'static str> {
    match files.iter().find(|(name, _)| file_name == name) {
        Some((_, text)) => Ok(text),
        None => Err(Error::internal(format!("file {file_name} is not listed in {}", file!()))),
    }
}
