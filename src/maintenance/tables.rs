//! The tables that a maintenance call may change.

use common::error::{Error, Result};
use common::ids::Oid;
use common::sqlstate::SqlState;
use serde::Deserialize;

use crate::diagnostics::logical_decoding;
use crate::diagnostics::scan::targets;
use crate::jobs::launch;
use crate::pg::catalog::relation::{Relation, undefined_relation_error};
use crate::pg::catalog::syscache;
use crate::pg::executor::spi;
use crate::pg::server;
use crate::pg::utils::guc;
use crate::pg::xact::Transaction;
use crate::pg::xact::session_lock::SessionLock;

/// It reads only the catalogs, so a locked table does not delay it.
const TABLES_SQL: &str = "
    SELECT c.oid, relkind AS kind, relpersistence = 't' AS is_temporary, pg_has_role(relowner, 'USAGE') AS is_owned,
           relnamespace IN ('pg_catalog'::regnamespace, 'information_schema'::regnamespace) OR EXISTS (
               SELECT FROM pg_options_to_table(reloptions)
               WHERE CASE option_name WHEN 'user_catalog_table' THEN option_value::boolean END) AS is_catalog,
           (SELECT amname FROM pg_am WHERE oid = relam AND amhandler <> 'heap_tableam_handler'::regproc) AS other_access_method
    FROM pg_class c";

#[derive(Deserialize)]
struct TableEntry {
    oid: Oid,
    kind: char,
    is_temporary: bool,
    is_owned: bool,
    is_catalog: bool,
    other_access_method: Option<String>,
}

impl TableEntry {
    fn check(&self, transaction: &Transaction) -> Result<()> {
        let unsupported = SqlState::FEATURE_NOT_SUPPORTED;
        let (state, reason, hint) = match &self.other_access_method {
            _ if !"rmp".contains(self.kind) => (
                SqlState::WRONG_OBJECT_TYPE,
                "it is not a table or a materialized view".to_owned(),
                "Specify a table. That covers its TOAST relation and its indexes.",
            ),
            _ if self.is_catalog => {
                (unsupported, "it is a catalog".to_owned(), "See the advice of table_bloat() for it.")
            }
            _ if !self.is_owned => (
                SqlState::INSUFFICIENT_PRIVILEGE,
                "the current role is not its owner".to_owned(),
                "Call it as the table's owner, or as a member of that role.",
            ),
            _ if self.is_temporary => {
                (unsupported, "it is a temporary table".to_owned(), "Run VACUUM FULL in the session that owns it.")
            }
            Some(name) if self.kind != 'p' => (
                unsupported,
                format!("its access method is \"{name}\", not heap"),
                "Use the maintenance commands of that access method.",
            ),
            _ => return Ok(()),
        };
        let name = syscache::get_qualified_name(transaction, self.oid);
        Err(Error::new(state, format!("cannot maintain {name}: {reason}")).hint(hint))
    }
}

/// The tables with storage under `root`, or an error if one cannot be maintained. Without `root`, every table that can.
pub fn list_tables(transaction: &Transaction, root: Option<Oid>) -> Result<Vec<Oid>> {
    if server::in_recovery() {
        return Err(Error::new(SqlState::READ_ONLY_TRANSACTION, "cannot plan or run maintenance on a standby")
            .hint("Call it on the primary."));
    }
    let Some(root) = root else {
        let sql = format!(
            "{TABLES_SQL} WHERE relkind IN ('r', 'm') AND relnamespace <> 'bench_lab'::regnamespace ORDER BY 1"
        );
        let entries: Vec<TableEntry> = spi::query_rows(transaction, &sql, &[])?;
        return Ok(entries.iter().filter(|entry| entry.check(transaction).is_ok()).map(|entry| entry.oid).collect());
    };
    let tree = targets::build_partition_tree_sql("$1::oid");
    let sql = format!(
        "{TABLES_SQL} WHERE oid IN (SELECT oid FROM ({tree}) tree) AND (relkind <> 'f' OR oid = $1::oid) ORDER BY oid <> $1::oid, oid"
    );
    let entries: Vec<TableEntry> = spi::query_rows(transaction, &sql, &[root.into()])?;
    if entries.is_empty() {
        return Err(undefined_relation_error(root));
    }
    entries.iter().try_for_each(|entry| entry.check(transaction))?;
    Ok(entries.iter().filter(|entry| entry.kind != 'p').map(|entry| entry.oid).collect())
}

/// Call it before anything is changed.
pub fn check_can_change_tables(transaction: &Transaction) -> Result<()> {
    if guc::get_setting(c"transaction_read_only") == "on" {
        return Err(Error::new(SqlState::READ_ONLY_TRANSACTION, "cannot run maintenance in a read-only transaction"));
    }
    launch::check_can_start_workers(transaction, 1)
}

pub fn check_not_decoded(transaction: &Transaction, table: Oid) -> Result<()> {
    let Some(consumer) = logical_decoding::find_consumer(transaction, table)? else { return Ok(()) };
    let name = syscache::get_qualified_name(transaction, table);
    let message =
        format!("cannot compact {name}, because {consumer} would receive its changes through logical decoding");
    Err(Error::new(SqlState::OBJECT_NOT_IN_PREREQUISITE_STATE, message)
        .detail("Each moved row would be sent as an UPDATE that changes no value.")
        .hint("Call compact_table with allow_logical_decoding => true if every consumer accepts that."))
}

/// Whether a subscription applies changes to `table`, directly or through a partitioned table.
pub fn is_subscribed(table: &Relation) -> Result<bool> {
    let sql = "SELECT EXISTS (SELECT FROM pg_subscription_rel WHERE srrelid = ANY ($1::oid[]))";
    let ancestors = syscache::get_partition_ancestors(table.snapshot(), table.oid());
    Ok(spi::query_value(table.snapshot(), sql, &[spi::format_oid_array(&ancestors)])? == Some(true))
}

/// Excludes other maintenance calls from `table` until the lock is dropped.
pub fn lock_for_maintenance(transaction: &Transaction, table: Oid) -> Result<SessionLock> {
    let lock = SessionLock::for_maintenance(table);
    if lock.try_acquire(transaction) {
        return Ok(lock);
    }
    let name = syscache::get_qualified_name(transaction, table);
    Err(Error::new(SqlState::OBJECT_IN_USE, format!("another session is already compacting or maintaining {name}"))
        .hint("Wait for it to finish. bench_lab.progress shows its progress."))
}

/// With TOAST and indexes, as pg_total_relation_size counts it.
pub fn get_total_size(transaction: &Transaction, table: Oid) -> Result<u64> {
    // The size functions wait for a lock, and the files do not.
    let sql = "WITH heap AS (SELECT unnest(ARRAY[oid, reltoastrelid]) AS oid FROM pg_class WHERE oid = $1::oid)
               SELECT path FROM (TABLE heap UNION ALL SELECT indexrelid FROM pg_index WHERE indrelid IN (TABLE heap)) part,
                                pg_relation_filepath(part.oid) path WHERE path IS NOT NULL";
    let paths: Vec<String> = spi::with_latest_snapshot(|| spi::query_column(transaction, sql, &[table.into()]))?;
    let get_fork_size = |path: String| -> u64 {
        let segments = (0..).map(|number| if number == 0 { path.clone() } else { format!("{path}.{number}") });
        segments.map_while(|segment| std::fs::metadata(segment).ok()).map(|metadata| metadata.len()).sum()
    };
    Ok(paths
        .iter()
        .flat_map(|path| ["", "_fsm", "_vm", "_init"].map(|fork| format!("{path}{fork}")))
        .map(get_fork_size)
        .sum())
}
