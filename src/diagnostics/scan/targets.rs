//! Resolves the relations that a call scans, and the status of those that cannot be read.

use common::error::{Error, Result};
use common::ids::Oid;
use common::sqlstate::SqlState;
use serde::{Deserialize, Serialize};

use crate::pg::catalog::relation::{self, Relation, RelationKind, RelationOpenError};
use crate::pg::catalog::{caches, syscache};
use crate::pg::executor::spi;
use crate::pg::server;
use crate::pg::utils::elog;
use crate::pg::xact::lock_waiters::retry_after_lock_conflict;
use crate::pg::xact::{MvccSnapshot, Transaction, transaction};
use crate::store::coverage::COVERED_TABLE_CONDITION;

const MAX_NAMED_SKIPPED: usize = 3;
const RELATIONS_PER_SUBXACT: usize = 16;
/// The relations opened for a typical table: the heap, an index, and a TOAST relation or a sequence.
pub const RELATIONS_PER_TABLE: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ScanStatus {
    Ok,
    Locked,
    Dropped,
    Invalid,
    OtherSessionTemp,
    UnloggedOnStandby,
    Denied,
    Damaged,
    Error,
    OverBudget,
    /// A database that allows no connections.
    Closed,
    /// A database for which no background worker slot was free.
    NoWorker,
}

impl ScanStatus {
    pub fn from_result<T>(result: &Result<T, Self>) -> Self {
        result.as_ref().err().copied().unwrap_or(Self::Ok)
    }

    /// Whether the relation exists but was not measured.
    pub fn is_skipped(self) -> bool {
        !matches!(self, Self::Ok | Self::Dropped | Self::Invalid)
    }
}

/// Emits a NOTICE, so that a caller who reads only the first rows of a report still sees that relations were skipped.
pub fn report_skipped_relations(transaction: &Transaction, rows: impl Iterator<Item = (Oid, ScanStatus)>) {
    let mut skipped = rows.filter(|(_, status)| status.is_skipped());
    let describe = |(oid, status): (Oid, ScanStatus)| {
        format!(
            "{} ({})",
            syscache::get_qualified_name(transaction, oid),
            serde_json::json!(status).as_str().unwrap_or_default()
        )
    };
    let descriptions: Vec<String> = skipped.by_ref().take(MAX_NAMED_SKIPPED).map(describe).collect();
    if !descriptions.is_empty() {
        let remainder = Some(skipped.count()).filter(|&count| count > 0).map(|count| format!(" and {count} more"));
        elog::report_notice(format!("skipped {}{}", descriptions.join(", "), remainder.unwrap_or_default()));
    }
}

fn get_skip_reason(relation: &Relation) -> Option<ScanStatus> {
    if relation.is_other_session_temp() {
        Some(ScanStatus::OtherSessionTemp)
    } else if relation.is_unlogged() && server::in_recovery() {
        Some(ScanStatus::UnloggedOnStandby)
    } else {
        relation.is_invalid_index().then_some(ScanStatus::Invalid)
    }
}

fn check_readable(relation: &Relation) -> Result<()> {
    let (state, description, hint) = match get_skip_reason(relation) {
        None => return Ok(()),
        Some(ScanStatus::OtherSessionTemp) => {
            (SqlState::FEATURE_NOT_SUPPORTED, "another session's temporary table", "Scan it from that session.")
        }
        Some(ScanStatus::UnloggedOnStandby) => {
            (SqlState::FEATURE_NOT_SUPPORTED, "unlogged, and cannot be read on a standby", "Scan it on the primary.")
        }
        Some(_) => {
            (SqlState::OBJECT_NOT_IN_PREREQUISITE_STATE, "an invalid index", "Rebuild it with REINDEX, or drop it.")
        }
    };
    Err(Error::new(state, format!("\"{}\" is {description}", relation.name())).hint(hint))
}

/// The relation kinds that a function accepts, and the error hint for any other kind.
pub struct AcceptedKinds {
    pub kinds: &'static [RelationKind],
    pub hint: &'static str,
}

impl AcceptedKinds {
    pub const HEAPS: Self =
        Self { kinds: &[RelationKind::Heap], hint: "Specify a table, a materialized view or a TOAST relation." };

    pub fn check_relation(&self, relation: &Relation) -> Result<()> {
        let description = match relation.kind() {
            kind if self.kinds.contains(&kind) => return Ok(()),
            RelationKind::Partitioned => return Ok(()),
            RelationKind::Heap => "a table",
            RelationKind::Sequence => "a sequence",
            RelationKind::BTree => "an index",
            RelationKind::OtherIndex => "an index that is not a B-tree",
            RelationKind::OtherTable => "a table that is not a heap",
            RelationKind::NoStorage(description) => description,
        };
        let message = format!("cannot scan \"{}\": it is {description}", relation.name());
        Err(Error::new(SqlState::WRONG_OBJECT_TYPE, message).hint(self.hint))
    }
}

/// A query for the OID and relkind of the relation `root_sql` and of all its descendants. It runs on targets too.
pub fn build_partition_tree_sql(root_sql: &str) -> String {
    format!(
        "WITH RECURSIVE tree AS (
             SELECT oid, relkind, relhassubclass FROM pg_class WHERE oid = {root_sql}
             UNION
             SELECT child.oid, child.relkind, child.relhassubclass
             FROM tree JOIN pg_inherits ON inhparent = tree.oid JOIN pg_class child ON child.oid = inhrelid
             WHERE tree.relhassubclass)
         SELECT oid, relkind FROM tree"
    )
}

/// The relation and all the partitions or inheritance children under it, each with its relkind. Unlike pg_partition_tree, it takes no lock.
pub fn list_partition_tree(transaction: &Transaction, oid: Oid) -> Result<Vec<(Oid, char)>> {
    let sql = format!("{} ORDER BY oid", build_partition_tree_sql("$1::oid"));
    let tree = spi::query_tuples(transaction, &sql, &[oid.into()])?;
    caches::set_expected_relation_count(tree.len() * RELATIONS_PER_TABLE);
    Ok(tree)
}

/// The non-partitioned relations of `list_partition_tree`. Takes no lock on them.
pub fn list_leaf_relations(transaction: &Transaction, oid: Oid) -> Result<Vec<Oid>> {
    Ok(list_partition_tree(transaction, oid)?
        .into_iter()
        .filter(|(_, relkind)| !"pI".contains(*relkind))
        .map(|(leaf, _)| leaf)
        .collect())
}

/// Like `list_leaf_relations`, but checks the kind of `oid` if it can be locked at once. A locked relation gets a status later.
pub fn list_checked_leaf_relations(
    snapshot: &MvccSnapshot,
    oid: Oid,
    accepted_kinds: &AcceptedKinds,
) -> Result<Vec<Oid>> {
    match Relation::open_without_waiting(snapshot, oid) {
        Ok(relation) if relation.kind() != RelationKind::Partitioned && !relation.has_children() => {
            return accepted_kinds.check_relation(&relation).map(|()| vec![oid]);
        }
        Ok(relation) => accepted_kinds.check_relation(&relation)?,
        Err(RelationOpenError::Dropped) => return Err(relation::undefined_relation_error(oid)),
        Err(RelationOpenError::Locked) => {}
    }
    list_leaf_relations(snapshot, oid)
}

/// The tables under `root`, or all user tables and materialized views if `root` is `None`.
pub fn list_tables(snapshot: &MvccSnapshot, root: Option<Oid>) -> Result<Vec<Oid>> {
    let Some(root) = root else {
        let sql = format!(
            "SELECT c.oid FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
             WHERE {COVERED_TABLE_CONDITION} AND nspname <> 'pg_catalog' ORDER BY 1"
        );
        let tables = spi::query_column(snapshot, &sql, &[])?;
        caches::set_expected_relation_count(tables.len() * RELATIONS_PER_TABLE);
        return Ok(tables);
    };
    Ok(list_checked_leaf_relations(snapshot, root, &AcceptedKinds::HEAPS)?
        .into_iter()
        .filter(|&leaf| syscache::has_table_storage(snapshot, leaf))
        .collect())
}

/// For calls that return one result per relation: waits for locks, locks one leaf at a time, and fails if one is unreadable.
/// A leaf is released and visited again when another session requests its lock, so a failed `visit` must have no side effects.
pub fn for_each_leaf_relation(
    snapshot: &MvccSnapshot,
    oid: Oid,
    accepted_kinds: &AcceptedKinds,
    mut visit: impl FnMut(&Relation) -> Result<()>,
) -> Result<()> {
    let mut checked_visit = |relation: &Relation| {
        accepted_kinds.check_relation(relation)?;
        check_readable(relation)?;
        visit(relation)
    };
    let is_partitioned = retry_after_lock_conflict(|| match Relation::open(snapshot, oid)? {
        root if root.kind() == RelationKind::Partitioned || root.has_children() => Ok(true),
        root => checked_visit(&root).map(|()| false),
    })?;
    for leaf in if is_partitioned { list_leaf_relations(snapshot, oid)? } else { Vec::new() } {
        retry_after_lock_conflict(|| {
            let Some(leaf) = Relation::open_if_exists(snapshot, leaf) else { return Ok(()) };
            let description = match leaf.kind() {
                RelationKind::NoStorage(description) if leaf.oid() != oid => description,
                _ if leaf.is_other_session_temp() && leaf.oid() != oid => "another session's temporary table",
                _ => return checked_visit(&leaf),
            };
            elog::report_notice(format!("skipping partition \"{}\": it is {description}", leaf.name()));
            Ok(())
        })?;
    }
    Ok(())
}

/// Opens a relation without waiting, if its pages can be read.
pub fn try_open(snapshot: &MvccSnapshot, oid: Oid) -> Result<Relation<'_>, ScanStatus> {
    let relation = Relation::open_without_waiting(snapshot, oid).map_err(|reason| match reason {
        RelationOpenError::Locked => ScanStatus::Locked,
        RelationOpenError::Dropped => ScanStatus::Dropped,
    })?;
    get_skip_reason(&relation).map_or(Ok(relation), Err)
}

/// For calls that scan many relations: never waits for a lock, and converts an error on this relation into a status.
pub fn try_scan_relation<T: Send>(
    snapshot: &MvccSnapshot,
    oid: Oid,
    scan: impl FnOnce(&Relation) -> Result<T>,
) -> Result<Result<T, ScanStatus>> {
    transaction::try_scan(snapshot, || with_open_relation(snapshot, oid, scan))
        .or_else(|error| convert_error_to_status(error).map(Err))
}

/// Like `try_scan_relation` for each item. A batch uses one subtransaction, which costs as much as scanning a small table.
pub fn try_scan_relations<I, T>(
    snapshot: &MvccSnapshot,
    items: impl Iterator<Item = (Oid, I)>,
    mut scan: impl FnMut(&Relation, I) -> Result<T>,
) -> Result<Vec<Result<T, ScanStatus>>> {
    let (mut items, mut results) = (items.peekable(), Vec::new());
    while items.peek().is_some() {
        let scan_batch = || {
            items.by_ref().take(RELATIONS_PER_SUBXACT).try_for_each(|(oid, item)| {
                with_open_relation(snapshot, oid, |relation| scan(relation, item)).map(|result| results.push(result))
            })
        };
        if let Err(error) = transaction::try_scan(snapshot, scan_batch) {
            results.push(Err(convert_error_to_status(error)?));
        }
    }
    Ok(results)
}

fn with_open_relation<T>(
    snapshot: &MvccSnapshot,
    oid: Oid,
    scan: impl FnOnce(&Relation) -> Result<T>,
) -> Result<Result<T, ScanStatus>> {
    try_open(snapshot, oid).map_or_else(|status| Ok(Err(status)), |relation| scan(&relation).map(Ok))
}

/// Whether `error` is a query cancel, a statement timeout or a recovery conflict. Any other error affects one relation only.
pub fn must_abort_statement(error: &Error) -> bool {
    match error.state {
        SqlState::QUERY_CANCELED => true,
        SqlState::SERIALIZATION_FAILURE | SqlState::DEADLOCK => server::in_recovery(),
        _ => false,
    }
}

fn convert_error_to_status(error: Error) -> Result<ScanStatus> {
    let status = match error.state {
        _ if must_abort_statement(&error) => return Err(error),
        SqlState::BUDGET_EXCEEDED => return Ok(ScanStatus::OverBudget),
        SqlState::LOCK_NOT_AVAILABLE => return Ok(ScanStatus::Locked),
        SqlState::DATA_CORRUPTED | SqlState::INDEX_CORRUPTED => ScanStatus::Damaged,
        // A file that is missing or cannot be read.
        SqlState::UNDEFINED_FILE | SqlState::IO_ERROR | SqlState::INSUFFICIENT_PRIVILEGE => ScanStatus::Damaged,
        _ => ScanStatus::Error,
    };
    elog::report_warning(&error);
    Ok(status)
}

/// Like `try_scan_relation`, for an index or a TOAST relation. Locks `table` first, in the same order as DDL.
pub fn try_scan_table_part<T: Send>(
    snapshot: &MvccSnapshot,
    table: Oid,
    part: Oid,
    scan: impl FnOnce(&Relation) -> Result<T>,
) -> Result<Result<T, ScanStatus>> {
    try_scan_relation(snapshot, table, |_| try_scan_relation(snapshot, part, scan)).map(Result::flatten)
}

/// Like `try_scan_relation`, for a scan of heap pages. Returns `None` for a table of another access method.
pub fn try_scan_heap<T: Send>(
    snapshot: &MvccSnapshot,
    oid: Oid,
    scan: impl FnOnce(&Relation) -> Result<T>,
) -> Result<(ScanStatus, Option<T>)> {
    let result = try_scan_relation(snapshot, oid, |table| {
        (table.kind() == RelationKind::Heap).then(|| scan(table)).transpose()
    })?;
    Ok((ScanStatus::from_result(&result), result.ok().flatten()))
}
