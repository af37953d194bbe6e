//! Checks of a user's arguments. Each error names the argument.

use crate::error::{Error, Result, describe_json_error};

/// Returns `value`, or an error that names the argument `name` if it is outside `range`.
pub fn check_range<T: PartialOrd + std::fmt::Display>(
    name: &str,
    value: T,
    range: std::ops::RangeInclusive<T>,
) -> Result<T> {
    if range.contains(&value) {
        return Ok(value);
    }
    Err(Error::invalid(format!("{name} is out of range: {value}")).hint(format!(
        "Specify a value between {} and {}.",
        range.start(),
        range.end()
    )))
}

/// Returns `micros`, or an error that names the argument `name` if it is not positive or exceeds 100 years.
pub fn check_positive_interval(name: &str, micros: i64) -> Result<u64> {
    if (1..=36_600 * 86_400_000_000).contains(&micros) {
        return Ok(micros as u64);
    }
    Err(Error::invalid(format!("{name} is out of range: {} s", micros as f64 / 1e6))
        .hint("Specify an interval greater than zero and at most 100 years."))
}

/// Parses `value` as a variant name of `T`, case-insensitively. `None` gives `T::default()`.
pub fn parse_enum_argument<T: serde::de::DeserializeOwned + Default>(
    name: &str,
    value: Option<String>,
    valid_values: &str,
) -> Result<T> {
    let Some(value) = value else { return Ok(T::default()) };
    serde_json::from_value(value.trim().to_lowercase().into())
        .map_err(|_| Error::invalid(format!("unknown {name} \"{value}\"")).hint(format!("Specify {valid_values}.")))
}

/// Deserializes the jsonb argument `name`. If a single key of an object causes the error, the message names that key.
pub fn from_json<T: serde::de::DeserializeOwned>(name: &str, value: &serde_json::Value) -> Result<T> {
    T::deserialize(value).map_err(|error| {
        let message = error.to_string();
        let has_same_error = |(key, value): &(&String, &serde_json::Value)| {
            T::deserialize(serde_json::json!({ *key: value })).is_err_and(|key_error| key_error.to_string() == message)
        };
        let is_object_level_error = ["missing field", "unknown field"].iter().any(|prefix| message.starts_with(prefix))
            || T::deserialize(serde_json::json!({}))
                .is_err_and(|empty_object_error| empty_object_error.to_string() == message);
        match value.as_object().and_then(|fields| fields.iter().find(has_same_error)) {
            Some((key, _)) if !is_object_level_error => describe_json_error(&error).with_prefix(key).with_prefix(name),
            _ => describe_json_error(&error).with_prefix(name),
        }
    })
}
