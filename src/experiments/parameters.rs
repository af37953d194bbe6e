//! Validates an experiment's arguments against the parameters that its definition declares.

use std::collections::BTreeMap;

use common::error::{Error, Result};
use common::validation::check_range;
use script::VariableNames;
use serde::Deserialize;
use serde_json::Value;

use super::arguments::JsonObject;

const MAX_ARRAY_LENGTH: usize = 100;
const MAX_REPEATS: f64 = 1000.0;

/// A value must have the JSON type of `default`. Without a default, it must be a string.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "an object with a default")]
pub struct ParameterSpec {
    default: Value,
    /// The default if `size` is "full", the size of the published experiment.
    full: Option<Value>,
    min: Option<f64>,
    max: Option<f64>,
    choices: Option<Vec<String>>,
    #[serde(rename = "about")]
    _about: String,
}

impl ParameterSpec {
    fn validate(&self, name: &str, value: Value) -> Result<Value> {
        let Value::Array(example) = &self.default else { return self.validate_element(name, value, &self.default) };
        let values = if let Value::Array(values) = value { values } else { vec![value] };
        check_range(&format!("the length of {name}"), values.len(), 1..=MAX_ARRAY_LENGTH)?;
        values
            .into_iter()
            .map(|value| self.validate_element(name, value, example.first().unwrap_or(&Value::Null)))
            .collect()
    }

    fn validate_element(&self, name: &str, value: Value, example: &Value) -> Result<Value> {
        let type_error = |expected_type: String| {
            Err(Error::invalid(format!("{name} must be {expected_type}, not {value}"))
                .hint("bench_lab.experiment_catalog lists the parameters."))
        };
        match (example, &value) {
            (Value::Number(example), _) if !example.is_f64() && !value.is_i64() => {
                return type_error("an integer".into());
            }
            (Value::Number(_), Value::Number(number)) => {
                check_range(
                    name,
                    number.as_f64().unwrap_or_default(),
                    self.min.unwrap_or(0.0)..=self.max.unwrap_or(1e12),
                )?;
            }
            (Value::Number(_), _) => return type_error("a number".into()),
            (Value::String(_) | Value::Null, Value::String(text)) => match &self.choices {
                Some(choices) if !choices.contains(text) => return type_error(choices.join(" or ")),
                _ => {}
            },
            (Value::Bool(_), Value::Bool(_)) | (Value::Null, Value::Null) | (Value::Object(_), Value::Object(_)) => {}
            (Value::Bool(_), _) => return type_error("true or false".into()),
            (Value::Object(_), _) => return type_error("an object".into()),
            _ => return type_error("a string".into()),
        }
        Ok(value)
    }
}

/// Returns the value of every parameter, with defaults applied. Every experiment has `size` and `repeats`.
pub fn resolve_parameters(
    declared: &BTreeMap<String, ParameterSpec>,
    takes_targets: bool,
    mut arguments: JsonObject,
) -> Result<JsonObject> {
    let size = ParameterSpec {
        default: "small".into(),
        choices: Some(vec!["small".into(), "full".into()]),
        ..ParameterSpec::default()
    };
    let repeats =
        ParameterSpec { default: 1.into(), min: Some(1.0), max: Some(MAX_REPEATS), ..ParameterSpec::default() };
    let targets = ParameterSpec { default: vec![Value::Null].into(), ..ParameterSpec::default() };
    let common =
        [("size", &size), ("repeats", &repeats)].into_iter().chain(takes_targets.then_some(("targets", &targets)));
    let declared = declared.iter().map(|(name, parameter)| (name.as_str(), parameter));
    let specs: BTreeMap<&str, &ParameterSpec> = common.chain(declared).collect();

    if let Some(unknown) = arguments.keys().find(|name| !specs.contains_key(name.as_str())) {
        let names = specs.keys().copied().collect::<Vec<_>>().join(", ");
        return Err(
            Error::invalid(format!("unknown parameter \"{unknown}\"")).hint(format!("Valid parameters are {names}."))
        );
    }
    let is_full = arguments.get("size").is_some_and(|size| size == "full");
    let resolve_parameter = |(name, parameter): (&str, &ParameterSpec)| {
        VariableNames::validate(name)?;
        let default = parameter.full.as_ref().filter(|_| is_full).unwrap_or(&parameter.default);
        let value = parameter.validate(name, arguments.remove(name).unwrap_or_else(|| default.clone()))?;
        Ok((name.to_owned(), if name == "repeats" { repeats.validate(name, value)? } else { value }))
    };
    specs.into_iter().map(resolve_parameter).collect()
}
