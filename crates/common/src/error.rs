//! The extension's error type: SQLSTATE, message, detail and hint.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::sqlstate::SqlState;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Boxed, so that a `Result` in a per-tuple loop stays small.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Error(Box<ErrorInfo>);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ErrorInfo {
    pub state: SqlState,
    pub message: String,
    pub detail: Option<String>,
    pub hint: Option<String>,
    /// The server's CONTEXT field: the position in the user's SQL.
    pub context: Option<String>,
    pub fields: BTreeMap<ErrorField, String>,
}

/// The additional fields of a server error, which a client or an exception handler may test.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ErrorField {
    SchemaName,
    TableName,
    ColumnName,
    DatatypeName,
    ConstraintName,
    InternalQuery,
    InternalPosition,
}

impl From<ErrorInfo> for Error {
    fn from(info: ErrorInfo) -> Self {
        Self(Box::new(info))
    }
}

impl Error {
    #[cold]
    pub fn new(state: SqlState, message: impl Into<String>) -> Self {
        ErrorInfo { state, message: message.into(), detail: None, hint: None, context: None, fields: BTreeMap::new() }
            .into()
    }

    pub fn invalid(message: impl Into<String>) -> Self {
        Self::new(SqlState::INVALID_PARAMETER, message)
    }

    pub fn internal(message: impl ToString) -> Self {
        Self::new(SqlState::INTERNAL, message.to_string())
    }

    pub fn client_copy_unsupported() -> Self {
        Self::new(SqlState::FEATURE_NOT_SUPPORTED, "COPY to or from the client is not supported in a script")
            .hint("Use INSERT, SELECT, or COPY with a server-side file.")
    }

    /// Adds a line to the detail.
    pub fn detail(mut self, line: impl Into<String>) -> Self {
        let line = line.into();
        self.0.detail = Some(match self.0.detail.take() {
            Some(existing) => format!("{existing}\n{line}"),
            None => line,
        });
        self
    }

    /// Sets the hint, unless a more specific one is already set.
    pub fn hint(mut self, hint: impl Into<String>) -> Self {
        self.0.hint.get_or_insert_with(|| hint.into());
        self
    }

    pub fn with_origin(mut self, context: Option<String>, fields: BTreeMap<ErrorField, String>) -> Self {
        (self.0.context, self.0.fields) = (context, fields);
        self
    }

    pub fn truncate_texts(mut self, max_characters: usize) -> Self {
        let ErrorInfo { message, detail, hint, context, fields, .. } = &mut *self.0;
        let texts = [Some(message), detail.as_mut(), hint.as_mut(), context.as_mut()];
        for text in texts.into_iter().flatten().chain(fields.values_mut()) {
            if let Some((end, _)) = text.char_indices().nth(max_characters) {
                text.replace_range(end.., "...");
            }
        }
        self
    }

    /// Prepends `prefix`, such as an argument name or a script line, to the message.
    pub fn with_prefix(mut self, prefix: impl std::fmt::Display) -> Self {
        self.0.message = format!("{prefix}: {}", self.0.message);
        self
    }
}

impl std::ops::Deref for Error {
    type Target = ErrorInfo;

    fn deref(&self) -> &ErrorInfo {
        &self.0
    }
}

impl From<serde_json::Error> for Error {
    fn from(error: serde_json::Error) -> Self {
        Self::new(SqlState::INTERNAL, describe_json_error(&error).message.clone())
    }
}

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        Self::new(SqlState::IO_ERROR, error.to_string())
    }
}

impl From<rustix::io::Errno> for Error {
    fn from(error: rustix::io::Errno) -> Self {
        std::io::Error::from(error).into()
    }
}

impl From<postcard::Error> for Error {
    fn from(error: postcard::Error) -> Self {
        Self::internal(error)
    }
}

/// Translates serde's name for a type or a value into JSON terms.
fn describe_json_type(name: &str) -> String {
    let description = match name.split_once(' ').unwrap_or((name, "")) {
        ("u8" | "u16" | "u32" | "u64" | "usize", "") => "a non-negative integer",
        ("i8" | "i16" | "i32" | "i64" | "isize", "") => "an integer",
        ("f32" | "f64", "") => "a number",
        ("map", "") | ("a", "map") | ("struct", _) => "an object",
        ("sequence", "") | ("a", "sequence") | ("tuple", _) => "an array",
        ("a", tuple) if tuple.starts_with("tuple") => "an array",
        ("unit", "value") => "null",
        ("unit" | "newtype", "variant") | ("variant" | "field", "identifier") | ("enum", _) => "a name",
        ("string", "or map") => "a string or an object",
        ("string", text) => return format!("the string {text}"),
        ("integer" | "boolean" | "floating", value) => value.trim_start_matches("point ").trim_matches('`'),
        _ => name,
    };
    description.to_owned()
}

/// Rewrites a serde error in JSON terms, because serde's messages name Rust types.
pub fn describe_json_error(error: &serde_json::Error) -> Error {
    let message = error.to_string();
    let message =
        message.strip_suffix(&format!(" at line {} column {}", error.line(), error.column())).unwrap_or(&message);
    let (problem, expected) = message.rsplit_once(", expected ").unwrap_or((message, ""));
    let quote = |name: &str| name.replace('`', "\"");
    let format_valid_values = || {
        format!("Valid values are {}.", expected.trim_start_matches("one of ").replace(" or ", ", ").replace('`', ""))
    };
    if let Some(actual) = problem.strip_prefix("invalid type: ") {
        Error::invalid(format!("expected {}, but got {}", describe_json_type(expected), describe_json_type(actual)))
    } else if let Some(actual) = problem.strip_prefix("invalid value: ") {
        Error::invalid(format!("{} is out of range for {}", describe_json_type(actual), describe_json_type(expected)))
    } else if let Some(length) = problem.strip_prefix("invalid length ") {
        Error::invalid(format!("expected {}, but got an array of length {length}", describe_json_type(expected)))
    } else if let Some(key) = problem.strip_prefix("unknown field ") {
        Error::invalid(format!("unknown key {}", quote(key))).hint(format_valid_values())
    } else if let Some(value) = problem.strip_prefix("unknown variant ") {
        Error::invalid(format!("unknown name {}", quote(value))).hint(format_valid_values())
    } else if let Some(key) = problem.strip_prefix("missing field ") {
        Error::invalid(format!("missing key {}", quote(key)))
    } else if problem.contains("untagged enum") {
        Error::invalid("value does not match any accepted format")
    } else {
        Error::invalid(quote(message))
    }
}
