//! The error type of the lexer and the parsers.

use common::error::Error;
use common::sqlstate::SqlState;

/// An error at a byte offset of the script, before conversion to a line and column.
pub struct ParseError {
    pub offset: usize,
    pub error: Error,
}

impl ParseError {
    pub fn syntax(offset: usize, message: impl Into<String>) -> Self {
        Self { offset, error: Error::new(SqlState::SYNTAX_ERROR, message) }
    }

    pub fn hint(self, hint: &str) -> Self {
        Self { offset: self.offset, error: self.error.hint(hint) }
    }
}
