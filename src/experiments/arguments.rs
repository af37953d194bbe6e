//! The JSON objects that hold parameters and run arguments.

use common::error::{Error, Result};
use serde_json::{Map, Value};

pub type JsonObject = Map<String, Value>;

pub fn parse_json_object(name: &str, argument: Option<Value>) -> Result<JsonObject> {
    match argument {
        None => Ok(JsonObject::new()),
        Some(Value::Object(fields)) => Ok(fields),
        Some(_) => Err(Error::invalid(format!("{name} must be a JSON object"))
            .hint(format!("Specify {name} => '{{\"name\": value}}'."))),
    }
}

/// Merges `overrides` into the run arguments `base`. Objects (`settings`, `variables`) are merged key by key. Either of
/// `duration` and `transactions_per_client` replaces both, and so does either of `script` and `mix`.
pub fn merge_run_arguments(base: &JsonObject, overrides: &JsonObject) -> JsonObject {
    let mut merged = base.clone();
    for exclusive_keys in [["duration", "transactions_per_client"], ["script", "mix"]] {
        if exclusive_keys.iter().any(|&key| overrides.contains_key(key)) {
            merged.retain(|key, _| !exclusive_keys.contains(&key.as_str()));
        }
    }
    for (key, value) in overrides {
        match (merged.get_mut(key), value) {
            (Some(Value::Object(base_fields)), Value::Object(override_fields)) => {
                base_fields.extend(override_fields.clone())
            }
            (Some(Value::Object(_)), Value::Null) => {}
            _ => _ = merged.insert(key.clone(), value.clone()),
        }
    }
    merged
}
