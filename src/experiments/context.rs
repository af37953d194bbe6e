//! The execution target and the variables of a sequence of steps.

use common::error::{Error, Result};
use common::query_result::QueryResult;
use common::quoting::quote_literal;
use common::sqlstate::SqlState;
use common::text_map::TextMap;
use serde_json::Value;

use super::arguments::JsonObject;
use super::definition::{IDENTIFIER_VARIABLES, Precondition};
use crate::jobs::execution_target::ExecutionTarget;
use crate::jobs::script_job::{Attempts, ScriptJob};

pub fn not_applicable_error(reason: impl Into<String>) -> Error {
    Error::new(SqlState::NOT_APPLICABLE, reason)
}

/// The execution target and the variables of a sequence of steps.
#[derive(Clone)]
pub struct StepContext {
    pub experiment_id: i64,
    pub execution_target: ExecutionTarget,
    pub variables: JsonObject,
    /// Overrides the arguments of each run.
    pub run_overrides: JsonObject,
    pub seed: i64,
    /// The id of the most recent run.
    pub run_id: Option<i64>,
}

impl StepContext {
    fn format_script_variables(&self) -> TextMap {
        let text = |name: &str, value: &Value| match value {
            Value::String(identifier) if IDENTIFIER_VARIABLES.contains(&name) => identifier.clone(),
            Value::String(text) => quote_literal(text),
            Value::Array(_) | Value::Object(_) => quote_literal(&value.to_string()),
            _ => value.to_string(),
        };
        self.variables.iter().map(|(name, value)| (name.clone(), text(name, value))).collect()
    }

    /// Replaces each string that is exactly `:name` with the value of that variable, recursively.
    pub fn substitute_variables(&self, value: &Value) -> Value {
        match value {
            Value::String(text) => {
                text.strip_prefix(':').and_then(|name| self.variables.get(name)).unwrap_or(value).clone()
            }
            Value::Array(items) => items.iter().map(|item| self.substitute_variables(item)).collect(),
            Value::Object(fields) => self.substitute_variables_in_object(fields).into(),
            _ => value.clone(),
        }
    }

    pub fn substitute_variables_in_object(&self, fields: &JsonObject) -> JsonObject {
        fields.iter().map(|(key, value)| (key.clone(), self.substitute_variables(value))).collect()
    }

    pub fn build_script_job(&self, script: &str, attempts: Option<Attempts>) -> ScriptJob {
        ScriptJob { text: script.to_owned(), variables: self.format_script_variables(), attempts }
    }

    pub fn execute_sql(&self, script: &str) -> Result<QueryResult> {
        self.execution_target.run_job(self.build_script_job(script, None))
    }

    pub fn execute_local_sql(&self, script: &str) -> Result<QueryResult> {
        let settings = TextMap::from([("search_path".to_owned(), "pg_catalog".to_owned())]);
        ExecutionTarget::new(None, settings).run_job(self.build_script_job(script, None))
    }

    pub fn check_preconditions(&self, preconditions: &[Precondition]) -> Result<()> {
        preconditions.iter().try_for_each(|precondition| {
            if self.execute_sql(&precondition.unless)?.row_count > 0 {
                Err(not_applicable_error(format!("requires {}", precondition.what)))
            } else {
                Ok(())
            }
        })
    }
}
