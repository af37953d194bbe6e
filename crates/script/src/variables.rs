//! Script variables. Names are interned at parse time, so a running client needs no name lookup.

use std::collections::HashMap;
use std::fmt::Write;

use common::error::{Error, Result};
use common::sqlstate::SqlState;

use crate::identifier::peek_identifier;
use crate::value::Value;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct VariableId(usize);

/// The variable names that the scripts of a run reference.
#[derive(Default)]
pub struct VariableNames {
    ids: HashMap<String, VariableId>,
    names: Vec<String>,
}

impl VariableNames {
    pub(super) fn intern(&mut self, name: &str) -> VariableId {
        *self.ids.entry(name.to_owned()).or_insert_with(|| {
            self.names.push(name.to_owned());
            VariableId(self.names.len() - 1)
        })
    }

    pub fn find(&self, name: &str) -> Option<VariableId> {
        self.ids.get(name).copied()
    }

    pub(super) fn name(&self, variable: VariableId) -> &str {
        &self.names[variable.0]
    }

    pub fn validate(name: &str) -> Result<()> {
        if !name.is_empty() && peek_identifier(name) == name {
            return Ok(());
        }
        Err(Error::new(SqlState::SYNTAX_ERROR, format!("\"{name}\" is not a valid variable name"))
            .hint("Use letters, digits and underscores, and do not start with a digit."))
    }
}

/// `value` and `text` are each derived from the other on first use.
#[derive(Clone, Default)]
struct VariableSlot {
    value: Option<Value>,
    text: String,
    has_text: bool,
}

pub struct Variables<'a> {
    pub names: &'a VariableNames,
    slots: Vec<VariableSlot>,
}

impl<'a> Variables<'a> {
    pub fn new(names: &'a VariableNames) -> Self {
        Self { names, slots: vec![VariableSlot::default(); names.names.len()] }
    }

    pub fn set(&mut self, variable: VariableId, value: Value) {
        let slot = &mut self.slots[variable.0];
        (slot.value, slot.has_text) = (Some(value), false);
    }

    /// Ignores a `name` that no script references.
    pub fn set_text(&mut self, name: &str, text: &str) {
        if let Some(variable) = self.names.find(name) {
            self.slots[variable.0] = VariableSlot { value: None, text: text.to_owned(), has_text: true };
        }
    }

    pub fn get_value(&mut self, variable: VariableId) -> Result<Value> {
        match &mut self.slots[variable.0] {
            VariableSlot { value: Some(value), .. } => Ok(*value),
            VariableSlot { has_text: false, .. } => Err(self.undefined_error(variable)),
            VariableSlot { value, text, .. } => {
                let name = self.names.name(variable);
                let message = || format!("value \"{text}\" of variable \"{name}\" is not a number or a boolean");
                Ok(*value.insert(Value::parse(text).ok_or_else(|| Error::new(SqlState::DATATYPE_MISMATCH, message()))?))
            }
        }
    }

    /// Computes the text form if necessary. Returns whether the variable is defined.
    pub fn ensure_text(&mut self, variable: VariableId) -> bool {
        let slot = &mut self.slots[variable.0];
        if let (Some(value), false) = (slot.value, slot.has_text) {
            slot.text.clear();
            slot.has_text = write!(slot.text, "{value}").is_ok();
        }
        slot.has_text
    }

    /// Call `ensure_text` first.
    pub fn text(&self, variable: VariableId) -> &str {
        &self.slots[variable.0].text
    }

    pub fn undefined_error(&self, variable: VariableId) -> Error {
        Error::new(SqlState::UNDEFINED_PARAMETER, format!("variable \"{}\" is not defined", self.names.name(variable)))
            .hint("Define it with \\set, or pass it in variables => '{\"name\": 1}'.")
    }
}
