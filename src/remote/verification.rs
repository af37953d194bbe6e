//! Verifies that a new session has the requested settings, and is confined to its scratch schema or database.

use common::error::{Error, Result};
use common::query_result::QueryResult;
use common::quoting::quote_literal;
use common::sqlstate::SqlState;
use common::text_map::TextMap;
use serde::{Deserialize, Serialize};

use crate::pg::executor::spi;
use crate::pg::xact::transaction;

/// These cannot be verified: the first two are overridden by the connection parameters of the same names, and the
/// others cannot be set within a session.
const UNVERIFIED_SETTINGS: [&str; 8] = [
    "application_name",
    "client_encoding",
    "ignore_system_indexes",
    "jit_debugging_support",
    "jit_profiling_support",
    "log_connections",
    "log_disconnections",
    "post_auth_delay",
];

/// An experiment's private schema or database. Its name needs no quoting.
#[derive(Clone, Serialize, Deserialize)]
pub enum ScratchArea {
    Schema(String),
    Database(String),
}

impl ScratchArea {
    /// A background worker calls this before its first statement. It has applied its settings itself.
    pub fn verify_current_session(&self) -> Result<()> {
        #[derive(Deserialize)]
        struct VerificationRow {
            mismatches: String,
        }
        let sql = build_verification_sql(&TextMap::new(), Some(self)).unwrap_or_default();
        let rows: Vec<VerificationRow> =
            transaction::run_in_transaction(|transaction| spi::query_with_user_search_path(transaction, &sql, &[]))?;
        if rows.first().is_some_and(|row| row.mismatches.is_empty()) {
            return Ok(());
        }
        let (object_type, name) = match self {
            Self::Schema(name) => ("schema", name),
            Self::Database(name) => ("database", name),
        };
        Err(Error::new(
            SqlState::OBJECT_NOT_IN_PREREQUISITE_STATE,
            format!("the current {object_type} is not the scratch {object_type} {name}"),
        )
        .detail("No statement was executed.")
        .hint("Remove search_path from the settings, or set \"scratch\" to \"none\"."))
    }
}

/// The query returns the names of the settings that differ from the expected values. set_config canonicalizes each
/// expected value; it is transaction-local, so it has no lasting effect.
pub(super) fn build_verification_sql(settings: &TextMap, scratch: Option<&ScratchArea>) -> Option<String> {
    let scratch_check = scratch.map(|scratch| match scratch {
        ScratchArea::Schema(name) => ("search_path", "pg_catalog.current_schema()".to_owned(), quote_literal(name)),
        ScratchArea::Database(name) => ("dbname", "pg_catalog.current_database()".to_owned(), quote_literal(name)),
    });
    let settings = settings.iter().filter(|(name, _)| !UNVERIFIED_SETTINGS.contains(&name.to_lowercase().as_str()));
    let settings = settings.map(|(name, value)| {
        let (quoted_name, value) = (quote_literal(name), quote_literal(value));
        let actual = format!("pg_catalog.current_setting({quoted_name}, true)");
        (name.as_str(), actual, format!("pg_catalog.set_config({quoted_name}, {value}, true)"))
    });
    let checks: Vec<String> = (scratch_check.into_iter().chain(settings))
        .map(|(name, actual, expected)| {
            format!("CASE WHEN pg_catalog.texteq({actual}, {expected}) IS NOT TRUE THEN {} END", quote_literal(name))
        })
        .collect();
    (!checks.is_empty())
        .then(|| format!("SELECT pg_catalog.array_to_string(ARRAY[{}], ', ') AS mismatches", checks.join(", ")))
}

pub fn check_verification(results: &[QueryResult]) -> Result<()> {
    let mut names: Vec<&str> =
        results.iter().flat_map(|result| &result.last_row).flat_map(|names| names.split(", ")).collect();
    names.dedup();
    if names == [""] {
        return Ok(());
    }
    Err(Error::new(
        SqlState::OBJECT_NOT_IN_PREREQUISITE_STATE,
        format!("the connection did not apply the requested {}", names.join(", ")),
    )
    .detail("No statement was executed on it. A connection pooler may ignore startup options.")
    .hint("Specify the server itself as the target, not its pooler."))
}
