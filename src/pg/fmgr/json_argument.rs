//! Converts jsonb arguments within size limits. A `Value` takes up to 100 times the memory of its jsonb.

use common::error::{Error, Result};
use common::sqlstate::SqlState;
use page::jsonb::JsonbNode;
use pgrx::pg_sys::{self, Datum};
use serde_json::{Map, Value};

use crate::pg::utils::encoding;

pub const MAX_ARGUMENT_BYTES: usize = 16 << 20;
pub const MAX_JSON_VALUES: usize = 100_000;
const MAX_JSON_DEPTH: usize = 64;

/// Counts the values and text bytes that it has converted, and fails when a limit is exceeded.
#[derive(Default)]
pub struct JsonConverter {
    pub value_count: usize,
    pub text_bytes: usize,
}

fn limit_error(limit: String) -> Error {
    Error::new(SqlState::PROGRAM_LIMIT_EXCEEDED, format!("JSON value exceeds the limit of {limit}"))
}

impl JsonConverter {
    pub fn convert(&mut self, node: JsonbNode<'_>) -> Result<Value> {
        self.convert_nested(node, 0)
    }

    fn convert_string(&mut self, bytes: &[u8]) -> Result<String> {
        self.text_bytes += bytes.len();
        if self.text_bytes > MAX_ARGUMENT_BYTES {
            return Err(limit_error(format!("{MAX_ARGUMENT_BYTES} bytes of text")));
        }
        Ok(encoding::from_server(&std::ffi::CString::new(bytes).map_err(Error::internal)?))
    }

    fn convert_nested(&mut self, node: JsonbNode<'_>, depth: usize) -> Result<Value> {
        self.value_count += 1;
        if self.value_count > MAX_JSON_VALUES {
            return Err(limit_error(format!("{MAX_JSON_VALUES} values")));
        }
        if depth > MAX_JSON_DEPTH {
            return Err(limit_error(format!("{MAX_JSON_DEPTH} nesting levels")));
        }
        Ok(match node {
            JsonbNode::Null => Value::Null,
            JsonbNode::Boolean(flag) => flag.into(),
            JsonbNode::Number(number) => Value::Number(
                (number.format_decimal().and_then(|decimal| decimal.parse().ok()))
                    .ok_or_else(|| Error::invalid("JSON number is out of range for type double precision"))?,
            ),
            JsonbNode::String(bytes) => self.convert_string(bytes)?.into(),
            JsonbNode::Array(items) => {
                items.map(|item| self.convert_nested(item?, depth + 1)).collect::<Result<_>>()?
            }
            JsonbNode::Object(children) => {
                let mut fields = Map::new();
                for member in children.into_members() {
                    let (key, value) = member?;
                    fields.insert(self.convert_string(key)?, self.convert_nested(value, depth + 1)?);
                }
                fields.into()
            }
        })
    }
}

/// # Safety
/// `datum` is a jsonb value, and it and the current memory context outlive `'a`.
pub(in crate::pg) unsafe fn read_jsonb<'a>(datum: Datum) -> Result<JsonbNode<'a>> {
    // SAFETY: guaranteed by the caller.
    JsonbNode::new(unsafe { pgrx::varlena_to_byte_slice(pg_sys::pg_detoast_datum_packed(datum.cast_mut_ptr())) })
}
