//! Builds the definition of a sweep: one run for each combination of the values in `vary`.

use std::time::Duration;

use common::error::{Error, Result};
use common::validation::check_range;
use serde::Deserialize;
use serde_json::{Value, json};

use super::arguments::{JsonObject, merge_run_arguments, parse_json_object};
use super::definition::check_script;
use super::request::{ExperimentRequest, SummaryKind};
use crate::jobs::session::get_inherited_settings;
use crate::pg::executor::spi;
use crate::pg::xact::Transaction;
use crate::workload::config::options::{RunArguments, RunOptions, is_option_name};
use crate::workload::run::worker_count;

const MAX_COMBINATIONS: usize = 1000;
/// Each combination has its own copy of the arguments.
const MAX_VARIANT_BYTES: usize = 4 << 20;
/// The default warmup of a timed run is a tenth of its duration, up to this limit.
const MAX_WARMUP: Duration = Duration::from_secs(5);

#[derive(Deserialize)]
pub struct SweepArguments {
    run: Option<Value>,
    vary: Option<Value>,
    repeats: i64,
    before_each: Option<String>,
}

/// Returns a variant whose setup gives each run the same initial state, and the run's resolved options.
pub(super) fn build_variant(
    transaction: &Transaction,
    name: &str,
    x: Option<f64>,
    mut arguments: JsonObject,
    before_each: Option<&str>,
) -> Result<(Value, RunOptions)> {
    let options = RunOptions::new(
        transaction,
        RunArguments::from_object(transaction, "run", arguments.clone())?,
        &get_inherited_settings(transaction)?,
    )?;
    worker_count::check_server_limits(transaction, &options)?;
    if let Some(duration) = options.duration {
        arguments.entry("warmup").or_insert_with(|| crate::store::format_interval(MAX_WARMUP.min(duration / 10)));
    }
    arguments.entry("label").or_insert_with(|| super::findings::format_label(name, name, x).into());
    before_each.map(check_script).transpose().map_err(|error| error.with_prefix("before_each"))?;
    // 42P01 is tolerated, because the run reports missing tables with a better message.
    let builtin_reset_step = options
        .find_builtin_workload()
        .map(|workload| json!({ "attempts": { "sql": workload.get_reset_script(), "times": 1, "tolerate": "42P01" } }));
    let reset_step = before_each.map(Value::from).or(builtin_reset_step);
    let checkpoint_step = json!({ "attempts": { "sql": "CHECKPOINT", "times": 1, "tolerate": "42501" } });
    let search_path: JsonObject = options
        .settings
        .get_key_value("search_path")
        .map(|(name, search_path)| (name.clone(), search_path.as_str().into()))
        .into_iter()
        .collect();
    Ok((
        json!({ "name": name, "x": x, "run": arguments, "settings": search_path, "setup": reset_step.into_iter().chain([checkpoint_step]).collect::<Value>() }),
        options,
    ))
}

pub(super) fn build_definition(variants: Vec<Value>, headline: &str) -> Value {
    json!({ "scratch": "none", "variants": variants, "workload": { "run": {} }, "headline": headline })
}

/// One varied parameter: a run argument, or an entry of `settings` or `variables`.
struct SweepAxis {
    group: Option<String>,
    name: String,
    values: Vec<Value>,
}

impl SweepAxis {
    fn new(transaction: &Transaction, key: &str, values: Value) -> Result<Self> {
        let (group, name) = match key.split_once('.') {
            Some((group @ ("settings" | "variables"), name)) => (Some(group), name),
            _ if is_option_name(key) => (None, key),
            _ if key.contains('.')
                || spi::query_value(
                    transaction,
                    "SELECT true FROM pg_settings WHERE lower(name) = lower($1)",
                    &[key.into()],
                )? == Some(true) =>
            {
                (Some("settings"), key)
            }
            _ => {
                return Err(Error::invalid(format!("vary: unknown key \"{key}\"")).hint(
                    "Specify an argument of bench_run such as clients, a setting such as work_mem, or variables.name.",
                ));
            }
        };
        let mut values = match values {
            Value::Array(values) if !values.is_empty() => values,
            _ => {
                return Err(Error::invalid(format!("vary: {key} must be a list of values"))
                    .hint("Specify vary => '{\"clients\": [1, 2, 4]}'."));
            }
        };
        check_range("the number of values to vary", values.len(), 1..=MAX_COMBINATIONS)?;
        let mut distinct_values = Vec::new();
        values.retain(|value| {
            !distinct_values.contains(value) && {
                distinct_values.push(value.clone());
                true
            }
        });
        Ok(Self { group: group.map(str::to_owned), name: name.to_owned(), values })
    }

    fn build_run_argument(&self, value: &Value) -> JsonObject {
        let entry = JsonObject::from_iter([(self.name.clone(), value.clone())]);
        self.group.as_ref().map_or(entry.clone(), |group| JsonObject::from_iter([(group.clone(), entry.into())]))
    }

    /// A long or multiline value, such as a script, is labeled with its 1-based index.
    fn format_value_label(&self, value_index: usize) -> String {
        let text =
            self.values[value_index].as_str().map_or_else(|| self.values[value_index].to_string(), str::to_owned);
        if text.len() > 60 || text.contains('\n') {
            format!("{} {}", self.name, value_index + 1)
        } else {
            format!("{}={text}", self.name)
        }
    }
}

pub fn build_request(transaction: &Transaction, sweep_arguments: SweepArguments) -> Result<ExperimentRequest> {
    let (base_arguments, vary) =
        (parse_json_object("run", sweep_arguments.run)?, parse_json_object("vary", sweep_arguments.vary)?);
    let repeats = check_range("repeats", sweep_arguments.repeats, 1..=1000)? as u64;
    let mut axes = Vec::new();
    for (key, values) in vary.clone() {
        match values {
            Value::Object(nested_values) => nested_values.into_iter().try_for_each(|(name, values)| {
                SweepAxis::new(transaction, &format!("{key}.{name}"), values).map(|axis| axes.push(axis))
            })?,
            values => axes.push(SweepAxis::new(transaction, &key, values)?),
        }
    }
    if axes.is_empty() {
        return Err(
            Error::invalid("vary must have at least one key").hint("Specify vary => '{\"clients\": [1, 2, 4]}'.")
        );
    }
    let combination_count = axes.iter().fold(1, |count: usize, axis| count.saturating_mul(axis.values.len()));
    check_range("the number of combinations", combination_count, 1..=MAX_COMBINATIONS)?;
    let x_axis_index = axes.iter().position(|axis| axis.values.iter().all(Value::is_number));
    let x_name = x_axis_index.map_or("x", |value_index| &axes[value_index].name);

    let (mut variants, mut drivers, mut variant_bytes) = (Vec::new(), Vec::new(), 0);
    for mut combination_index in 0..combination_count {
        let (mut arguments, mut value_labels, mut x) = (base_arguments.clone(), Vec::new(), None);
        for (axis_index, axis) in axes.iter().enumerate() {
            let value_index = combination_index % axis.values.len();
            combination_index /= axis.values.len();
            arguments = merge_run_arguments(&arguments, &axis.build_run_argument(&axis.values[value_index]));
            if Some(axis_index) == x_axis_index {
                x = axis.values[value_index].as_f64()
            } else {
                value_labels.push(axis.format_value_label(value_index))
            }
        }
        let name = if value_labels.is_empty() { x_name.to_owned() } else { value_labels.join(", ") };
        let (variant_json, options) =
            build_variant(transaction, &name, x, arguments, sweep_arguments.before_each.as_deref())?;
        variant_bytes += variant_json.to_string().len();
        check_range("the total length of all combinations' arguments", variant_bytes, 0..=MAX_VARIANT_BYTES)?;
        variants.push(variant_json);
        drivers.push(options.driver);
    }
    let summary_kind = SummaryKind::Sweep {
        x_name: x_name.to_owned(),
        mixes_drivers: drivers.iter().any(|&driver| driver != drivers[0]),
    };
    let params =
        json!({ "run": base_arguments, "vary": vary, "repeats": repeats, "before_each": sweep_arguments.before_each });
    ExperimentRequest::new(
        transaction,
        "sweep",
        build_definition(variants, "tps"),
        parse_json_object("params", Some(params))?,
        repeats,
        summary_kind,
    )
}
