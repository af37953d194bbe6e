//! Matches the fields of a Rust row to the columns that SQL declares, so that a rename on one side is an error.

use serde::{Serialize, Serializer};
use serde_json::{Map, Value};

use crate::error::{Error, Result};

fn column_mismatch_error(message: String) -> Error {
    Error::internal(message).hint("If the library was upgraded, run ALTER EXTENSION pg_bench_lab UPDATE.")
}

/// The value of each declared column. A `row` of `None` is NULL in every column.
pub fn get_column_values<'a>(declared_names: impl Iterator<Item = &'a str>, row: impl Serialize) -> Result<Vec<Value>> {
    let mut fields = serde_json::to_value(row)?;
    let (is_none, mut values) = (fields.is_null(), Vec::new());
    for name in declared_names {
        values.push(match fields.get_mut(name) {
            Some(value) => value.take(),
            None if is_none => Value::Null,
            None => return Err(column_mismatch_error(format!("result column \"{name}\" has no field in the library"))),
        });
    }
    Ok(values)
}

/// For a row that is built at run time, and that may lack the columns in `optional_names`.
pub fn add_missing_as_null(mut row: Map<String, Value>, optional_names: &[&str]) -> Map<String, Value> {
    for &name in optional_names {
        row.entry(name).or_insert(Value::Null);
    }
    row
}

/// For rows whose values are passed by position.
pub fn check_column_names<'a>(declared_names: impl Iterator<Item = &'a str>, library_names: &[&str]) -> Result<()> {
    let declared_names: Vec<_> = declared_names.collect();
    if declared_names == library_names {
        return Ok(());
    }
    let (declared, returned) = (declared_names.join(", "), library_names.join(", "));
    Err(column_mismatch_error(format!(
        "result columns are declared as ({declared}), but the library returns ({returned})"
    )))
}

/// For `#[serde(flatten, serialize_with)]`. serde alone would omit the fields of a `None`.
pub fn serialize_or_nulls<T: Default + Serialize, S: Serializer>(
    fields: &Option<T>,
    serializer: S,
) -> Result<S::Ok, S::Error> {
    if let Some(fields) = fields {
        return fields.serialize(serializer);
    }
    let template = serde_json::to_value(T::default()).map_err(serde::ser::Error::custom)?;
    let names = template.as_object().into_iter().flat_map(|fields| fields.keys());
    serializer.collect_map(names.map(|name| (name, Value::Null)))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[derive(Default, Serialize)]
    struct Sizes {
        size_bytes: u64,
    }

    #[derive(Serialize)]
    struct SizeRow {
        name: &'static str,
        #[serde(flatten, serialize_with = "serialize_or_nulls")]
        sizes: Option<Sizes>,
    }

    #[test]
    fn absent_fields_are_null_and_unknown_columns_are_errors() {
        let get_values = |names: [&str; 2], sizes| get_column_values(names.into_iter(), SizeRow { name: "t", sizes });
        assert_eq!(get_values(["size_bytes", "name"], Some(Sizes { size_bytes: 8 })).unwrap(), [json!(8), json!("t")]);
        assert_eq!(get_values(["size_bytes", "name"], None).unwrap(), [Value::Null, json!("t")]);
        assert!(get_values(["bytes", "name"], None).unwrap_err().message.contains("column \"bytes\""));
    }
}
