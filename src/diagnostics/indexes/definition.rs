//! What an index stores, and whether another index can serve every query that it serves.

use common::error::Result;
use common::ids::Oid;
use serde::Deserialize;
use serde_json::Value;

use crate::pg::executor::spi;
use crate::pg::version;
use crate::pg::xact::Transaction;

const BTREE: Oid = Oid(403);
const BRIN: Oid = Oid(3580);
/// In `indkey`.
const EXPRESSION: i16 = 0;

/// A row of indexes.sql.
#[derive(Deserialize)]
pub struct IndexDefinition {
    pub oid: Oid,
    pub table_oid: Oid,
    access_method: Oid,
    pub is_partitioned: bool,
    /// The partitioned index that it is attached to.
    pub parent: Option<Oid>,
    pub is_valid: bool,
    pub is_unique: bool,
    is_immediate: bool,
    has_equal_nulls: bool,
    /// The attribute numbers of the key columns, then of the INCLUDE columns.
    pub columns: Vec<i16>,
    /// Each key's column, operator class, collation, order and operator class options.
    keys: Vec<String>,
    pub expressions: Option<String>,
    predicate: Option<String>,
    options: Option<String>,
    /// A constraint, the replica identity, CLUSTER or an extension depends on it.
    pub is_required: bool,
    pub serves_foreign_key: bool,
    /// Includes the columns in the expressions and the predicate.
    referenced_columns: Vec<i16>,
    pub is_used: bool,
    pub path: Option<String>,
}

/// Sorted by table. `None` lists the indexes of all user tables.
pub fn list_index_definitions(transaction: &Transaction, tables: Option<&[Oid]>) -> Result<Vec<IndexDefinition>> {
    spi::execute(transaction, "SELECT pg_stat_clear_snapshot()", &[])?;
    spi::query_rows(transaction, include_str!("indexes.sql"), &[tables.map_or(Value::Null, spi::format_oid_array)])
}

impl IndexDefinition {
    /// Whether an update that changes attribute `number` cannot be HOT because of this index.
    pub fn prevents_hot_update(&self, number: i16) -> bool {
        !(version::ALLOWS_HOT_WITH_BRIN && self.access_method == BRIN)
            && (self.columns.contains(&number) || self.referenced_columns.contains(&number))
    }

    pub fn has_same_keys(&self, other: &Self) -> bool {
        self.keys == other.keys
    }

    /// Whether `other`, on the same table, serves every query that this index serves, and enforces what it enforces.
    pub fn is_covered_by(&self, other: &Self) -> bool {
        let has_expressions = self.columns.contains(&EXPRESSION);
        let serves_queries = self.access_method == other.access_method
            && self.predicate == other.predicate
            && (!has_expressions || self.expressions == other.expressions)
            && match self.access_method {
                BTREE => other.keys.starts_with(&self.keys),
                _ => self.has_same_keys(other) && self.options == other.options,
            }
            && self.columns.iter().all(|column| other.columns.contains(column));
        let enforces_uniqueness = other.is_unique
            && other.is_immediate
            && self.has_same_keys(other)
            && self.has_equal_nulls == other.has_equal_nulls;
        other.is_valid && serves_queries && (!self.is_unique || enforces_uniqueness)
    }
}
