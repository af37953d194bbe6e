//! What the drivers exchange with a script: the result of a command, and pipeline commands.

use crate::error::{Error, Result};
use crate::sqlstate::SqlState;

/// The maximum size of a statement after variable substitution, and of a row that is stored in variables.
pub const MAX_TEXT_BYTES: usize = 16 << 20;

#[derive(Clone, Copy, PartialEq)]
pub enum PipelineCommand {
    Start,
    Sync,
    End,
}

/// The part of an SQL command's result that `\gset` and `\aset` need.
#[derive(Default, serde::Serialize, serde::Deserialize)]
pub struct QueryResult {
    pub row_count: u64,
    pub column_names: Vec<String>,
    /// NULL is represented as an empty string, as in pgbench.
    pub last_row: Vec<String>,
}

pub fn check_text_size(description: &str, byte_count: usize) -> Result<()> {
    if byte_count <= MAX_TEXT_BYTES {
        return Ok(());
    }
    Err(Error::new(
        SqlState::PROGRAM_LIMIT_EXCEEDED,
        format!("{description} exceeds the maximum size of {} MB", MAX_TEXT_BYTES >> 20),
    )
    .hint("Store large values in a table instead of in variables."))
}

/// Call it before copying a row into a `QueryResult`.
pub fn check_row_size(byte_count: usize) -> Result<()> {
    check_text_size("row to store in variables", byte_count)
}
