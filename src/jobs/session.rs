//! The session of a job's worker: its settings and its transactions.

use common::error::Result;
use common::text_map::TextMap;

use crate::pg::executor::session::WorkerSession;
use crate::pg::ipc::stop_request;
use crate::pg::utils::guc;
use crate::pg::utils::session_settings::list_changed_settings;
use crate::pg::xact::{Transaction, transaction};
use crate::remote::verification::ScratchArea;

/// These settings apply to the call itself or to the caller's connection.
const UNINHERITED_SETTINGS: [&str; 3] = ["application_name", "client_encoding", "statement_timeout"];

/// Returns the settings that the caller changed in its session, which the clients inherit.
pub fn get_inherited_settings(transaction: &Transaction) -> Result<TextMap> {
    let is_inherited = |name: &str| !UNINHERITED_SETTINGS.contains(&name) && !name.starts_with("transaction_");
    let changed_settings =
        list_changed_settings(transaction).into_iter().map(|(name, value)| (name.to_lowercase(), value));
    let mut settings: TextMap = changed_settings.filter(|(name, _)| is_inherited(name)).collect();
    settings.insert("search_path".to_owned(), guc::get_setting(c"search_path"));
    Ok(settings)
}

pub fn apply_settings(settings: &TextMap) -> Result<()> {
    transaction::run_in_transaction(|transaction| {
        settings.iter().for_each(|(name, value)| guc::set_session_default(transaction, name, value));
        Ok(())
    })
    .map_err(|error| error.hint("Check the settings argument."))
}

/// Starts a session that is configured like a connection with `settings` as its startup options.
pub fn start_session(settings: &TextMap, scratch: Option<&ScratchArea>) -> Result<WorkerSession> {
    let mut settings = settings.clone();
    settings.entry("application_name".to_owned()).or_insert_with(|| "pg_bench_lab".to_owned());
    apply_settings(&settings)?;
    let session = WorkerSession::start()?;
    if let Some(scratch) = scratch {
        scratch.verify_current_session()?;
    }
    Ok(session)
}

/// Overrides role-level defaults that could prevent storing the results or block a stop.
pub fn override_session_defaults() -> Result<()> {
    let settings = [
        ("default_transaction_read_only", "off"),
        ("default_transaction_isolation", "read committed"),
        ("synchronous_commit", "local"),
        ("lock_timeout", "30s"),
        ("jit", "off"),
    ];
    apply_settings(&settings.into_iter().map(|(name, value)| (name.to_owned(), value.to_owned())).collect())
}

/// Runs `operation` in a new transaction, which a stop request cancels unless the job has begun its cleanup.
pub fn run_in_cancelable_transaction<T: Send>(operation: impl FnOnce(&Transaction) -> Result<T>) -> Result<T> {
    transaction::run_in_transaction(|transaction| stop_request::run_cancelable(|| operation(transaction)))
}
