//! Every write to the `bench_lab` tables goes through this module, because logical replication fails on the first row of a
//! table that a subscriber does not have.

use common::error::{Error, Result};
use common::sqlstate::SqlState;
use serde::Deserialize;

use crate::pg::catalog::acl;
use crate::pg::executor::spi;
use crate::pg::server;
use crate::pg::xact::Transaction;

pub const LIBRARY_VERSION: &str = env!("CARGO_PKG_VERSION");

/// The modes of `bench_set_storage`.
#[derive(PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
enum StorageMode {
    Logged,
    Unlogged,
    Replicated,
}

/// The row of bench_lab.storage.
#[derive(Deserialize)]
struct StorageState {
    storage: StorageMode,
    is_logged: bool,
    publication: Option<String>,
}

/// Fails unless the installed extension version equals `LIBRARY_VERSION`.
pub fn check_version(transaction: &Transaction) -> Result<()> {
    match spi::query_value::<String>(
        transaction,
        "SELECT extversion FROM pg_extension WHERE extname = 'pg_bench_lab'",
        &[],
    )? {
        Some(version) if version != LIBRARY_VERSION => {
            let message =
                format!("extension \"pg_bench_lab\" is at version {version}, but its library is {LIBRARY_VERSION}");
            Err(Error::new(SqlState::OBJECT_NOT_IN_PREREQUISITE_STATE, message)
                .hint("Run ALTER EXTENSION pg_bench_lab UPDATE in a new session."))
        }
        _ => Ok(()),
    }
}

/// Call it before an operation whose result must be stored.
pub fn check_writable(transaction: &Transaction) -> Result<()> {
    check_version(transaction)?;
    if server::in_recovery() {
        return Err(Error::new(SqlState::READ_ONLY_TRANSACTION, "a standby cannot store results")
            .hint("Call it on the primary."));
    }
    let read_state =
        || spi::with_latest_snapshot(|| spi::query_rows::<StorageState>(transaction, "TABLE bench_lab.storage", &[]));
    match acl::run_as_extension_owner(transaction, read_state)?.pop() {
        Some(StorageState { storage: StorageMode::Unlogged, is_logged: false, .. })
        | Some(StorageState { storage: StorageMode::Replicated, is_logged: true, .. })
        | Some(StorageState { is_logged: true, publication: None, .. }) => Ok(()),
        Some(StorageState { publication: Some(publication), .. }) => Err(Error::new(
            SqlState::OBJECT_NOT_IN_PREREQUISITE_STATE,
            format!("cannot store results, because publication \"{publication}\" covers all tables"),
        )
        .detail("Logical replication would fail on a subscriber that does not have the bench_lab tables.")
        .hint(
            "Use the extension in another database. Or have a superuser run SELECT bench_set_storage('unlogged'), \
             after which a crash truncates the stored results. Or create the extension on every subscriber, and run \
             SELECT bench_set_storage('replicated').",
        )),
        _ => Err(Error::new(
            SqlState::OBJECT_NOT_IN_PREREQUISITE_STATE,
            "cannot store results, because the bench_lab tables are unlogged",
        )
        .detail("They were created unlogged because a publication FOR ALL TABLES existed.")
        .hint("Have a superuser run SELECT bench_set_storage('logged').")),
    }
}

/// Runs `operation` as the extension's owner, after `check_writable`.
pub fn execute_write<T>(transaction: &Transaction, operation: impl FnOnce() -> Result<T>) -> Result<T> {
    check_writable(transaction)?;
    acl::run_as_extension_owner(transaction, operation)
}

/// Returns false on a standby if the tables are unlogged, since it has no data for them.
pub fn is_readable(transaction: &Transaction) -> Result<bool> {
    let sql = "SELECT relpersistence = 'p' FROM pg_class WHERE oid = 'bench_lab.snapshot_store'::regclass";
    Ok(!server::in_recovery() || spi::query_value(transaction, sql, &[])? == Some(true))
}
