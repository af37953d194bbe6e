//! Maps of names to text values, such as settings and script variables.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::error::{Error, Result};

pub type TextMap = BTreeMap<String, String>;

pub fn parse_text_map(name: &str, argument: Option<Value>) -> Result<TextMap> {
    let invalid_map_error = || {
        Error::invalid(format!("{name} must be a JSON object of strings, numbers and booleans"))
            .hint(format!("Specify {name} => '{{\"name\": \"value\"}}'."))
    };
    let parse_entry = |(key, value)| match value {
        Value::String(text) => Ok((key, text)),
        Value::Array(_) | Value::Object(_) => Err(invalid_map_error()),
        other => Ok((key, other.to_string())),
    };
    match argument {
        None => Ok(TextMap::new()),
        Some(Value::Object(entries)) => entries.into_iter().map(parse_entry).collect(),
        Some(_) => Err(invalid_map_error()),
    }
}
