//! The maintenance statements that advice recommends, each with its lock mode, reclaimed bytes and cost.

use std::fmt;
use std::sync::OnceLock;

use common::error::Result;
use common::ids::Oid;
use common::quoting::quote_literal;
use common::units::{format_size_rounded_down, format_size_rounded_up};

use crate::pg::catalog::relation::Relation;
use crate::pg::catalog::syscache;
use crate::pg::executor::spi;
use crate::pg::utils::guc;
use crate::pg::version;
use crate::pg::xact::Transaction;

/// How long a statement may wait in the lock queue, where it blocks every later query on its table.
const LOCK_TIMEOUT: &str = "100ms";
const COMPACTION_LOCKS: &str =
    "SHARE UPDATE EXCLUSIVE, then ACCESS EXCLUSIVE for milliseconds to truncate, with a short lock_timeout and retries";
const COMPACTION_CAVEATS: &str = "; a moved row gets a new ctid and xmin, so a REPEATABLE READ or SERIALIZABLE \
    transaction that updates it may have to retry; run it as the table's owner, with bench_grant(role, 'full')";
const CONCURRENT_REPACK_CAVEATS: &str = "; not MVCC-safe: afterwards a transaction with an older MVCC snapshot sees an empty table; \
    it uses a REPACK replication slot and a background worker, first waits for every transaction that has an XID, \
    holds back the xmin horizon, \
    raises effective_wal_level to logical, and retains WAL and stores concurrent changes on disk in addition; \
    it fails after about 104 million concurrent updates and deletes, and may fail on concurrent DDL";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ActionKind {
    /// A plain VACUUM that truncates the trailing empty pages of the heap and of its TOAST relation.
    Truncate,
    /// `compact_table`, with its index rebuilds.
    Compact,
    /// For catalogs, and for every table before the server has REPACK.
    VacuumFull,
    Repack,
    RepackConcurrently,
    ReindexConcurrently,
    /// For the indexes of catalogs and exclusion constraints, which cannot be rebuilt concurrently.
    Reindex,
    DropIndex,
}

/// The strongest lock on the table or index that queries can queue behind.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum LockMode {
    ShareUpdateExclusive,
    AccessExclusive,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct MaintenanceCost {
    /// Peak additional disk usage, including sort files and excluding WAL.
    pub peak_disk_bytes: u64,
    pub wal_bytes: u64,
}

#[derive(Clone, Debug)]
pub struct MaintenanceAction {
    pub kind: ActionKind,
    pub sql: String,
    /// A lower bound, unless the sizes are exact.
    pub reclaimed_bytes: u64,
    pub cost: MaintenanceCost,
    is_on_catalog: bool,
    has_toast_relation: bool,
    requires_superuser: bool,
}

static OTHER_DATABASE: OnceLock<String> = OnceLock::new();

/// For a worker whose advice is displayed in another database. `name` is quoted.
pub fn set_other_database(name: String) {
    OTHER_DATABASE.get_or_init(|| name);
}

/// If false, advice cannot call the extension's routines.
pub fn is_extension_database() -> bool {
    OTHER_DATABASE.get().is_none()
}

/// Outside the extension's database, the name includes the database, so that the statement fails in any other.
pub fn format_target_name(transaction: &Transaction, relation: Oid) -> String {
    let name = syscache::get_qualified_name(transaction, relation);
    match OTHER_DATABASE.get() {
        Some(database) => format!("{database}.{name}"),
        None => name,
    }
}

fn format_relation_name(relation: &Relation) -> String {
    format_target_name(relation.snapshot(), relation.oid())
}

/// Runs each of `transactions` in its own transaction. A DO block behaves the same under \gexec, a driver and psql.
pub fn build_do_block(transactions: &[String]) -> String {
    let body = transactions.join(" COMMIT; ");
    let mut tag = String::from("$do$");
    while body.contains(&tag) {
        tag.insert(1, '_');
    }
    format!("DO {tag} BEGIN {body} END {tag};")
}

/// For `build_do_block`: sets lock_timeout, so that `statement` fails instead of making other sessions queue behind it.
pub fn add_lock_timeout(statement: &str) -> String {
    format!("SET LOCAL lock_timeout = '{LOCK_TIMEOUT}'; {statement};")
}

pub fn describe_lock_timeout() -> String {
    format!("fails after a lock_timeout of {LOCK_TIMEOUT} if the table is in use")
}

/// The cost of compaction depends on where the rows are, which only the plan's own scans determine.
pub fn describe_online_cost() -> String {
    format!(
        "takes {COMPACTION_LOCKS}; makes no copy of the table, and plan_maintenance() predicts the disk space for its \
         indexes and the WAL{COMPACTION_CAVEATS}"
    )
}

/// The quoted schema of the extension's routines. `None` in a database where it is not installed.
pub fn find_extension_schema(transaction: &Transaction) -> Result<Option<String>> {
    spi::query_value(
        transaction,
        "SELECT extnamespace::regnamespace::text FROM pg_extension WHERE extname = 'pg_bench_lab'",
        &[],
    )
}

/// Since 18, VACUUM also processes inheritance children.
pub fn build_vacuum_target(table: &Relation) -> String {
    let only_keyword = if version::VACUUMS_INHERITANCE_CHILDREN && table.has_children() { "ONLY " } else { "" };
    format!("{only_keyword}{}", format_relation_name(table))
}

/// Removes dead tuples under SHARE UPDATE EXCLUSIVE only, because it does not truncate.
pub fn build_plain_vacuum_sql(table: &Relation) -> String {
    format!("VACUUM (TRUNCATE false) {};", build_vacuum_target(table))
}

pub fn build_drop_index_sql(transaction: &Transaction, index: Oid) -> String {
    format!("DROP INDEX CONCURRENTLY {};", format_target_name(transaction, index))
}

impl MaintenanceAction {
    fn new(kind: ActionKind, sql: String, table: &Relation, reclaimed_bytes: u64, mut cost: MaintenanceCost) -> Self {
        // With wal_level = minimal, only a relation file that is created and filled in one transaction skips WAL.
        let is_new_file_logged = !matches!(kind, ActionKind::VacuumFull | ActionKind::Repack | ActionKind::Reindex)
            || guc::get_setting(c"wal_level") != "minimal";
        if table.is_unlogged() || table.is_temporary() || !is_new_file_logged {
            cost.wal_bytes = 0;
        }
        Self {
            kind,
            sql,
            reclaimed_bytes,
            cost,
            is_on_catalog: table.is_catalog(),
            has_toast_relation: table.toast_relation_oid().is_some(),
            // The database owner may vacuum the other catalogs, but REINDEX INDEX requires their owner.
            requires_superuser: table.is_shared() || (kind == ActionKind::Reindex && table.is_catalog()),
        }
    }

    /// Without INDEX_CLEANUP ON, VACUUM may leave a few LP_DEAD line pointers, which prevent truncation.
    pub fn new_truncate(table: &Relation, reclaimed_bytes: u64, cost: MaintenanceCost) -> Self {
        let sql = format!("VACUUM (TRUNCATE, INDEX_CLEANUP ON) {};", build_vacuum_target(table));
        Self::new(ActionKind::Truncate, sql, table, reclaimed_bytes, cost)
    }

    /// `extension_schema` is quoted.
    pub fn new_compact(table: &Relation, extension_schema: &str, reclaimed_bytes: u64, cost: MaintenanceCost) -> Self {
        let sql = format!("CALL {extension_schema}.compact_table({});", quote_literal(&table.get_qualified_name()));
        Self::new(ActionKind::Compact, sql, table, reclaimed_bytes, cost)
    }

    pub fn new_rewrite(table: &Relation, reclaimed_bytes: u64, cost: MaintenanceCost) -> Self {
        // A database owner may run VACUUM FULL on a catalog, but lacks the MAINTAIN privilege that REPACK requires.
        if version::HAS_REPACK && !table.is_catalog() {
            // REPACK has no SKIP_LOCKED, and does not process inheritance children.
            let sql = build_do_block(&[add_lock_timeout(&format!("REPACK {}", format_relation_name(table)))]);
            Self::new(ActionKind::Repack, sql, table, reclaimed_bytes, cost)
        } else {
            let sql = format!("VACUUM (FULL, SKIP_LOCKED) {};", build_vacuum_target(table));
            Self::new(ActionKind::VacuumFull, sql, table, reclaimed_bytes, cost)
        }
    }

    /// For a table with `supports_concurrent_repack`. It cannot run in a DO block, so it has no lock_timeout of its own.
    pub fn new_concurrent_repack(table: &Relation, reclaimed_bytes: u64, cost: MaintenanceCost) -> Self {
        let sql = format!("REPACK (CONCURRENTLY) {};", format_relation_name(table));
        Self::new(ActionKind::RepackConcurrently, sql, table, reclaimed_bytes, cost)
    }

    pub fn new_reindex(table: &Relation, index: &Relation, reclaimed_bytes: u64, cost: MaintenanceCost) -> Self {
        let name = format_relation_name(index);
        if table.is_catalog() || index.is_exclusion_index() {
            let sql = build_do_block(&[add_lock_timeout(&format!("REINDEX INDEX {name}"))]);
            Self::new(ActionKind::Reindex, sql, table, reclaimed_bytes, cost)
        } else {
            let sql = format!("REINDEX INDEX CONCURRENTLY {name};");
            Self::new(ActionKind::ReindexConcurrently, sql, table, reclaimed_bytes, cost)
        }
    }

    /// Only a superuser can reference an index in the schema pg_toast.
    pub fn new_drop_index(table: &Relation, index: Oid, is_toast_index: bool, reclaimed_bytes: u64) -> Self {
        let sql = build_drop_index_sql(table.snapshot(), index);
        let action = Self::new(ActionKind::DropIndex, sql, table, reclaimed_bytes, MaintenanceCost::default());
        Self { requires_superuser: is_toast_index, ..action }
    }

    pub fn get_lock_mode(&self) -> LockMode {
        match self.kind {
            ActionKind::Compact | ActionKind::ReindexConcurrently | ActionKind::DropIndex => {
                LockMode::ShareUpdateExclusive
            }
            ActionKind::Truncate
            | ActionKind::VacuumFull
            | ActionKind::Repack
            | ActionKind::RepackConcurrently
            | ActionKind::Reindex => LockMode::AccessExclusive,
        }
    }

    fn describe_lock(&self) -> String {
        let blocking_effect = if self.is_on_catalog {
            "blocks queries that read this catalog, including logins"
        } else {
            "blocks reads and writes"
        };
        let mode = self.get_lock_mode();
        match self.kind {
            ActionKind::Compact => COMPACTION_LOCKS.to_owned(),
            ActionKind::Truncate => format!(
                "SHARE UPDATE EXCLUSIVE, then {mode} during truncation, which {blocking_effect}; skips truncation without a warning if that lock is not available within 5 s"
            ),
            ActionKind::VacuumFull if self.has_toast_relation => format!(
                "{mode}, which {blocking_effect}; skips the table with a warning if it is in use, but would wait for a vacuum of its \
                 TOAST relation, so set lock_timeout first"
            ),
            ActionKind::VacuumFull => {
                format!("{mode}, which {blocking_effect}; skips the table with a warning if it is in use")
            }
            ActionKind::Repack => format!("{mode}, which {blocking_effect}; {}", describe_lock_timeout()),
            ActionKind::RepackConcurrently => format!(
                "SHARE UPDATE EXCLUSIVE, then {mode} for the final file swap, which {blocking_effect}; \
                 would wait in the lock queue for that, so set lock_timeout first: a timeout discards the copy"
            ),
            ActionKind::Reindex => {
                format!(
                    "SHARE on the table and {mode} on the index, which {blocking_effect}; {}",
                    describe_lock_timeout()
                )
            }
            ActionKind::ReindexConcurrently | ActionKind::DropIndex => mode.to_string(),
        }
    }

    fn describe_side_effects(&self) -> String {
        let role_note = if self.requires_superuser { "; run it as a superuser" } else { "" };
        let caveats = match self.kind {
            ActionKind::Compact => COMPACTION_CAVEATS,
            ActionKind::RepackConcurrently => CONCURRENT_REPACK_CAVEATS,
            _ => "",
        };
        format!("{role_note}{caveats}")
    }

    /// What the lock mode, disk space and WAL do not say. `None` if that is nothing.
    pub fn describe_caveats(&self) -> Option<String> {
        let description = format!("{}{}", self.describe_lock(), self.describe_side_effects());
        (description != self.get_lock_mode().to_string()).then(|| format!("takes {description}"))
    }

    /// Describes the lock, disk space and WAL for an SQL comment. Contains no identifier: a newline in one would end the comment.
    pub fn describe_cost(&self) -> String {
        if self.kind == ActionKind::Compact {
            return describe_online_cost();
        }
        let disk = match self.cost.peak_disk_bytes {
            0 => "no free disk space".to_owned(),
            bytes => format!("{} of free disk space", format_size_rounded_up(bytes)),
        };
        let wal_qualifier = if self.kind == ActionKind::Truncate { "up to" } else { "about" };
        let wal = match self.cost.wal_bytes {
            0 => "almost no WAL".to_owned(),
            bytes => format!("{wal_qualifier} {} of WAL", format_size_rounded_up(bytes)),
        };
        format!("takes {}; requires {disk}, and writes {wal}{}", self.describe_lock(), self.describe_side_effects())
    }
}

impl fmt::Display for LockMode {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::ShareUpdateExclusive => "SHARE UPDATE EXCLUSIVE",
            Self::AccessExclusive => "ACCESS EXCLUSIVE",
        })
    }
}

/// Formats the action as executable SQL, with its cost in a trailing comment.
impl fmt::Display for MaintenanceAction {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let reclaimed_size = format_size_rounded_down(self.reclaimed_bytes);
        write!(formatter, "{} -- frees {reclaimed_size}; {}", self.sql, self.describe_cost())
    }
}
