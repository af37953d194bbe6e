//! Resolves the arguments `script` and `mix`.

use common::error::{Error, Result};
use common::sqlstate::SqlState;
use common::validation::{check_range, from_json};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::workload::builtin::{self, script_name};

/// The SQL default of the arguments `script` and `mix`, which distinguishes an omitted argument from NULL.
pub const OMITTED: &str = "default";

/// One script of a mix.
#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object with a script and a weight")]
pub struct WeightedScript {
    pub script: String,
    pub weight: Option<u32>,
}

pub fn conflicting_arguments_error(first: &str, second: &str) -> Error {
    Error::invalid(format!("cannot specify both {first} and {second}")).hint("Specify only one of them.")
}

/// Returns `None` if `mix` applies. A built-in script's name is expanded.
pub fn resolve_script(script: Option<String>, mix: Option<&Value>) -> Result<Option<String>> {
    let default_script = builtin::DEFAULT_WORKLOAD.list_scripts()[0].name;
    let null_argument = if script.is_none() { Some("script") } else { mix.is_none().then_some("mix") };
    match (script.filter(|script| script != OMITTED), mix.filter(|&mix| mix != OMITTED), null_argument) {
        (Some(_), Some(_), _) => Err(conflicting_arguments_error("script", "mix")),
        (Some(script), None, _) => {
            let weighted_script = resolve_builtin_name(WeightedScript { script, weight: None })?;
            check_range("the weight of the only script", weighted_script.weight.unwrap_or(1), 1..=u32::MAX)?;
            Ok(Some(weighted_script.script))
        }
        (None, Some(_), _) => Ok(None),
        (None, None, Some(name)) => Err(Error::new(SqlState::NULL_NOT_ALLOWED, format!("{name} must not be NULL"))
            .hint(format!("Specify a script or a mix, or omit both to run {default_script}."))),
        (None, None, None) => Ok(Some(default_script.to_owned())),
    }
}

pub fn resolve_mix(mix: Value) -> Result<Vec<WeightedScript>> {
    let entries: Vec<Value> = from_json("mix", &mix)?;
    let mut weighted_scripts = Vec::new();
    for (number, entry) in (1..).zip(&entries) {
        let name = format!("mix entry {number}");
        weighted_scripts.push(resolve_builtin_name(from_json(&name, entry)?).map_err(|error| error.with_prefix(name))?);
    }
    Ok(weighted_scripts)
}

fn resolve_builtin_name(weighted_script: WeightedScript) -> Result<WeightedScript> {
    match script_name::resolve_name(&weighted_script.script)? {
        None => Ok(weighted_script),
        Some((_, Some(_))) if weighted_script.weight.is_some() => Err(conflicting_arguments_error("@weight", "weight")),
        Some((name, weight)) => {
            Ok(WeightedScript { script: name.to_owned(), weight: weight.or(weighted_script.weight) })
        }
    }
}
