//! Generates the SQL that recompresses every value of a column with another method.
//!
//! Copying a value keeps its compression, so each goes through `bench_lab.uncompressed`. A rewrite by ALTER TYPE fires
//! no trigger and leaves no dead tuple, but the server rejects it if a view or another object depends on the column.

use common::error::{Error, Result};
use common::units::format_size_rounded_up;
use page::columns::{CompressionMethod, StorageStrategy};
use page::pages_to_bytes;
use serde::Deserialize;

use super::headers::VarlenaCounts;
use crate::diagnostics::action::{add_lock_timeout, build_do_block, describe_lock_timeout};
use crate::diagnostics::scan::columns::ColumnInfo;
use crate::diagnostics::scan::targets;
use crate::pg::catalog::relation::Relation;
use crate::pg::catalog::syscache;
use crate::pg::executor::spi;
use crate::pg::{quote_identifier, version};

/// An index entry of this size fits in a B-tree without compression.
const MAX_PLAIN_INDEX_ENTRY_BYTES: usize = 2000;
/// A smaller uncompressed value is not updated: its row is seldom wide enough to be toasted.
const MIN_COMPRESSED_BYTES: usize = 1000;
/// Distinguishes a column named `found` from PL/pgSQL's variable.
const TABLE_ALIAS: &str = "converted";

#[derive(Deserialize)]
struct ConversionConstraints {
    /// With its collation, which ALTER TYPE would otherwise reset.
    type_name: String,
    is_writable: bool,
    can_alter_type: bool,
    /// Some table of the tree publishes its updates, and has no replica identity.
    lacks_replica_identity: bool,
    has_unvalidated_constraint: bool,
}

struct PartitionTreeMember {
    name: String,
    has_rows: bool,
}

pub struct CompressionConversion {
    column: String,
    storage: StorageStrategy,
    constraints: ConversionConstraints,
    /// The table and its partitions.
    tree: Vec<PartitionTreeMember>,
    /// This and the following fields are accumulated by `add_leaf`.
    table_bytes: u64,
    toast_bytes: u64,
    index_bytes: u64,
    max_index_columns: Option<usize>,
}

pub fn choose_storage(method: Option<CompressionMethod>, current_storage: StorageStrategy) -> StorageStrategy {
    match (method, current_storage) {
        (None, _) => StorageStrategy::External,
        (_, StorageStrategy::Main) => StorageStrategy::Main,
        _ => StorageStrategy::Extended,
    }
}

impl CompressionConversion {
    pub fn plan_conversion(table: &Relation, column: &ColumnInfo) -> Result<Self> {
        let mut members = targets::list_partition_tree(table.snapshot(), table.oid())?;
        members.retain(|&(_, relkind)| relkind != 'f');
        let oids: Vec<_> = members.iter().map(|&(oid, _)| oid).collect();
        let parameters = [table.oid().into(), (column.column_index + 1).into(), spi::format_oid_array(&oids)];
        let constraints = spi::query_rows(
            table.snapshot(),
            "SELECT format_type(atttypid, atttypmod) || coalesce(' COLLATE ' || nullif(attcollation, typcollation)::regcollation, '') AS type_name,
                    relkind IN ('r', 'p') AND attgenerated = '' AND c.oid >= 16384 AS is_writable,
                    relkind = 'r' AND NOT relhassubclass AND attinhcount = 0 AND reloftype = 0
                    AND NOT EXISTS (
                        SELECT FROM pg_depend d LEFT JOIN pg_attrdef ON classid = 'pg_attrdef'::regclass AND pg_attrdef.oid = objid
                        WHERE refclassid = 'pg_class'::regclass AND refobjid = c.oid AND refobjsubid = attnum
                          AND NOT (classid IN ('pg_constraint'::regclass, 'pg_statistic_ext'::regclass)
                                   OR classid = 'pg_class'::regclass AND objsubid = 0 OR adnum IS NOT DISTINCT FROM attnum))
                    AND NOT EXISTS (
                        SELECT FROM pg_depend JOIN pg_type own ON own.oid = reltype
                        WHERE refclassid = 'pg_type'::regclass AND refobjid IN (own.oid, own.typarray) AND deptype <> 'i')
                    -- ALTER TYPE would lock the other table too.
                    AND NOT EXISTS (SELECT FROM pg_constraint WHERE contype = 'f'
                                    AND (conrelid = c.oid AND attnum = ANY (conkey) OR confrelid = c.oid AND attnum = ANY (confkey)))
                    AS can_alter_type,
                    EXISTS (
                        SELECT FROM pg_class member WHERE member.oid = ANY ($3::oid[]) AND member.relkind = 'r' AND member.relreplident <> 'f'
                           AND NOT EXISTS (SELECT FROM pg_index WHERE indrelid = member.oid AND indimmediate
                                              AND CASE member.relreplident WHEN 'd' THEN indisprimary ELSE indisreplident END)
                           AND EXISTS (SELECT FROM pg_publication JOIN pg_publication_tables USING (pubname)
                                       WHERE pubupdate AND format('%I.%I', schemaname, tablename) IN (
                                           SELECT member.oid::regclass::text UNION SELECT pg_partition_ancestors(member.oid)::text)))
                    AS lacks_replica_identity,
                    EXISTS (SELECT FROM pg_constraint WHERE conrelid = ANY ($3::oid[]) AND contype IN ('c', 'n') AND NOT convalidated)
                    AS has_unvalidated_constraint
             FROM pg_class c JOIN pg_attribute ON attrelid = c.oid JOIN pg_type t ON t.oid = atttypid
             WHERE c.oid = $1::oid AND attnum = $2",
            &parameters,
        )?;
        let tree = members
            .into_iter()
            .map(|(oid, relkind)| PartitionTreeMember {
                name: syscache::get_qualified_name(table.snapshot(), oid),
                has_rows: relkind == 'r',
            })
            .collect();
        Ok(Self {
            column: quote_identifier(&column.name),
            storage: table.get_columns()[column.column_index].storage,
            constraints: constraints
                .into_iter()
                .next()
                .ok_or_else(|| Error::internal(format!("column \"{}\" was dropped concurrently", column.name)))?,
            tree,
            table_bytes: 0,
            toast_bytes: 0,
            index_bytes: 0,
            max_index_columns: None,
        })
    }

    pub fn is_update(&self) -> bool {
        self.constraints.is_writable && !self.constraints.can_alter_type
    }

    pub fn add_leaf(&mut self, leaf: &Relation, column_index: usize) {
        let get_size =
            |oid| targets::try_open(leaf.snapshot(), oid).map_or(0, |part| pages_to_bytes(part.block_count()));
        self.table_bytes += pages_to_bytes(leaf.block_count());
        self.toast_bytes += leaf.toast_relation_oid().map_or(0, get_size);
        self.index_bytes += leaf.get_index_oids().into_iter().map(get_size).sum::<u64>();
        self.max_index_columns = self.max_index_columns.max(leaf.get_widest_index_column_count(column_index));
    }

    /// Why there is no safe statement for `method`. An index inherits the column's storage and compression settings.
    pub fn find_blocking_reason(
        &self,
        method: Option<CompressionMethod>,
        current_counts: &VarlenaCounts,
    ) -> Option<&'static str> {
        let has_long_keys =
            |column_count: usize| current_counts.max_raw_bytes * column_count > MAX_PLAIN_INDEX_ENTRY_BYTES;
        if !self.constraints.is_writable {
            Some("the column cannot be converted in place")
        } else if self.max_index_columns.is_some_and(|column_count| method.is_none() || has_long_keys(column_count)) {
            Some("an index contains this column, and long values that fit now could exceed its maximum row size")
        } else if self.is_update() && self.constraints.lacks_replica_identity {
            Some("the UPDATE would fail: the table publishes its updates, and has no replica identity")
        } else if self.is_update() && self.constraints.has_unvalidated_constraint {
            Some("the UPDATE could fail: existing rows may violate a NOT VALID constraint")
        } else {
            None
        }
    }

    /// Builds the WHERE condition that matches the rows whose value is stored differently under `method`.
    fn build_condition(&self, method: Option<CompressionMethod>) -> String {
        let column = format!("{TABLE_ALIAS}.{}", self.column);
        let allows_compression = matches!(self.storage, StorageStrategy::Extended | StorageStrategy::Main);
        match method {
            _ if !version::HAS_COLUMN_COMPRESSION => format!("num_nulls({column}) = 0"),
            None => format!("pg_column_compression({column}) IS NOT NULL"),
            Some(method) => format!(
                "coalesce(pg_column_compression({column}) <> '{}', pg_column_size({column}) > {})",
                method.name(),
                if allows_compression { MIN_COMPRESSED_BYTES } else { 0 }
            ),
        }
    }

    /// `new_bytes` is the column's size after the conversion, or `None` if no stored value would change.
    pub fn build_sql(&self, method: Option<CompressionMethod>, new_bytes: Option<u64>) -> String {
        let Self { column, constraints, .. } = self;
        let storage = format!("{:?}", choose_storage(method, self.storage)).to_uppercase();
        let mut settings = format!("ALTER {column} SET STORAGE {storage}");
        if let Some(method) = method.filter(|_| version::HAS_COLUMN_COMPRESSION) {
            settings += &format!(", ALTER {column} SET COMPRESSION {}", method.name());
        }
        let value = format!("bench_lab.uncompressed({column})");
        let mut transactions = Vec::new();
        for PartitionTreeMember { name, has_rows } in &self.tree {
            if constraints.can_alter_type && new_bytes.is_some() {
                let rewrite = format!(
                    "ALTER TABLE {name} ALTER {column} TYPE {} USING {value}, {settings}",
                    constraints.type_name
                );
                transactions.extend([add_lock_timeout(&rewrite), format!("ANALYZE {name};")]);
                continue;
            }
            transactions.push(add_lock_timeout(&format!("ALTER TABLE ONLY {name} {settings}")));
            if *has_rows && new_bytes.is_some() {
                transactions.push(format!(
                    "UPDATE ONLY {name} {TABLE_ALIAS} SET {column} = bench_lab.uncompressed({TABLE_ALIAS}.{column}) WHERE {};",
                    self.build_condition(method)
                ));
            }
        }
        format!("{} -- {}; {}", build_do_block(&transactions), self.describe_cost(new_bytes), describe_lock_timeout())
    }

    fn describe_cost(&self, new_bytes: Option<u64>) -> String {
        const SETTING_LOCK: &str = "takes ACCESS EXCLUSIVE briefly to change the setting";
        let Some(new_bytes) = new_bytes else { return SETTING_LOCK.to_owned() };
        if self.is_update() {
            let written_bytes = new_bytes + self.table_bytes + self.index_bytes;
            // Each modified page may also be logged as a full-page image.
            let wal = format_size_rounded_up(written_bytes + self.table_bytes + self.index_bytes + self.toast_bytes);
            let size = format_size_rounded_up(written_bytes);
            format!(
                "{SETTING_LOCK}, and commits; the UPDATE is MVCC-safe, locks the rows that it changes until it ends, fires triggers, \
                 sends those rows through logical replication, and leaves dead tuples to vacuum; requires up to about {size} of free disk space, \
                 and writes up to about {wal} of WAL"
            )
        } else {
            let written_bytes = new_bytes + self.table_bytes + self.toast_bytes + self.index_bytes;
            format!(
                "takes ACCESS EXCLUSIVE while it rewrites the table, which blocks reads and writes; it is not MVCC-safe: an older \
                 MVCC snapshot then sees no rows; logical replication sends nothing; requires up to about {} of free disk space, and writes \
                 up to about {} of WAL",
                format_size_rounded_up(written_bytes + self.index_bytes),
                format_size_rounded_up(written_bytes)
            )
        }
    }
}
