//! Lists table columns from the catalogs, without locking the tables, and checks the caller's SELECT privilege on them.

use std::collections::HashSet;

use common::error::Result;
use common::ids::Oid;

use crate::pg::catalog::attribute::{self, CatalogAttribute, RawAttributeName};
use crate::pg::catalog::relation::Relation;
use crate::pg::catalog::{acl, syscache};
use crate::pg::executor::spi;
use crate::pg::utils::memory_context::TempMemoryContext;
use crate::pg::xact::Transaction;

pub struct ColumnInfo {
    pub relation: Oid,
    /// Quoted and schema-qualified.
    pub table_name: String,
    pub name: String,
    /// Zero-based position in the tuple.
    pub column_index: usize,
    pub type_oid: Oid,
    pub is_toastable: bool,
    pub is_virtual: bool,
    /// A serial or identity column.
    pub is_serial: bool,
    /// Why a SELECT would not return all its values to the caller: missing privileges or row security.
    pub denial_reason: Option<&'static str>,
}

impl ColumnInfo {
    /// The listing took no lock, so the column may have changed since.
    pub fn is_unchanged_in(&self, table: &Relation) -> bool {
        table.get_column_type(self.column_index) == self.type_oid
    }
}

/// Sorted by `column_index`.
pub fn list_columns(transaction: &Transaction, table: Oid) -> Result<Vec<ColumnInfo>> {
    list_matching_columns(transaction, &[table], |_| true, &SerialColumns::new())
}

pub fn list_toastable_columns(transaction: &Transaction, tables: &[Oid]) -> Result<Vec<ColumnInfo>> {
    list_matching_columns(
        transaction,
        tables,
        |attribute| attribute.is_toastable && !attribute.is_virtual,
        &SerialColumns::new(),
    )
}

/// Only this function sets `is_serial`, because that query takes longer than scanning a small table.
pub fn list_columns_with_serial_flag(transaction: &Transaction, tables: &[Oid]) -> Result<Vec<ColumnInfo>> {
    list_matching_columns(transaction, tables, |_| true, &find_serial_columns(transaction)?)
}

/// The database's serial and identity columns.
type SerialColumns = HashSet<(Oid, RawAttributeName)>;

fn find_serial_columns(transaction: &Transaction) -> Result<SerialColumns> {
    // The default must be a bare nextval (1574), optionally cast to int (480) or smallint (714). lo_create(nextval(...)) does not match.
    let positions: Vec<(Oid, usize)> = spi::query_tuples(
        transaction,
        "SELECT attrelid, attnum - 1 FROM pg_attribute WHERE attidentity <> ''
         UNION ALL
         SELECT adrelid, adnum - 1 FROM pg_attrdef d
         JOIN pg_depend ON classid = 'pg_attrdef'::regclass AND objid = d.oid AND refclassid = 'pg_class'::regclass
         JOIN pg_sequence ON seqrelid = refobjid
         WHERE adbin::text !~ ':funcid (?!(1574|480|714) )|[{](?!FUNCEXPR|CONST|COERCETODOMAIN)'
         ORDER BY 1",
        &[],
    )?;
    let mut serial_columns = SerialColumns::new();
    for positions in positions.chunk_by(|left, right| left.0 == right.0) {
        let table = positions[0].0;
        let attributes = attribute::get_attributes(transaction, table)?
            .into_iter()
            .filter(|column| positions.contains(&(table, column.index)));
        serial_columns.extend(attributes.map(|column| (table, column.raw_name)));
    }
    Ok(serial_columns)
}

fn list_matching_columns(
    transaction: &Transaction,
    tables: &[Oid],
    predicate: fn(&CatalogAttribute) -> bool,
    serial_columns: &SerialColumns,
) -> Result<Vec<ColumnInfo>> {
    let (memory_context, mut columns) = (TempMemoryContext::new(), Vec::new());
    for &table in tables {
        columns.extend(
            memory_context.run_and_reset(|| list_table_columns(transaction, table, predicate, serial_columns))?,
        );
    }
    Ok(columns)
}

/// A partition's column can also be read, or filled from a sequence, through the same-named column of an ancestor.
fn list_table_columns(
    transaction: &Transaction,
    table: Oid,
    predicate: fn(&CatalogAttribute) -> bool,
    serial_columns: &SerialColumns,
) -> Result<Vec<ColumnInfo>> {
    let (table_name, ancestors) =
        (syscache::get_qualified_name(transaction, table), syscache::get_partition_ancestors(transaction, table));
    let ancestors_without_rls: Vec<_> =
        ancestors.iter().copied().filter(|&ancestor| !acl::is_row_security_active(transaction, ancestor)).collect();
    let reason = if ancestors_without_rls.len() < ancestors.len() { "row security" } else { "missing privileges" };
    let readable_columns = find_readable_columns(transaction, &ancestors_without_rls)?;
    let build_column_info =
        |CatalogAttribute { name, raw_name: key, index: column_index, type_oid, is_toastable, is_virtual }| {
            ColumnInfo {
                relation: table,
                table_name: table_name.clone(),
                name,
                column_index,
                type_oid,
                is_toastable: is_toastable && !is_virtual,
                is_virtual,
                is_serial: ancestors.iter().any(|&ancestor| serial_columns.contains(&(ancestor, key))),
                denial_reason: readable_columns
                    .as_ref()
                    .is_some_and(|readable| !readable.contains(&key))
                    .then_some(reason),
            }
        };
    Ok(attribute::get_attributes(transaction, table)?.into_iter().filter(predicate).map(build_column_info).collect())
}

/// The columns that the caller may select from any of these tables. `None` if that is all of them.
fn find_readable_columns(transaction: &Transaction, tables: &[Oid]) -> Result<Option<HashSet<RawAttributeName>>> {
    if tables.iter().any(|&table| acl::has_select_privilege(transaction, table, None)) {
        return Ok(None);
    }
    let mut readable = HashSet::new();
    for &table in tables {
        let granted = attribute::get_attributes(transaction, table)?
            .into_iter()
            .filter(|column| acl::has_select_privilege(transaction, table, Some(column.index)));
        readable.extend(granted.map(|column| column.raw_name));
    }
    Ok(Some(readable))
}

pub fn group_by_table(columns: &[ColumnInfo]) -> impl Iterator<Item = (Oid, &[ColumnInfo])> {
    columns.chunk_by(|left, right| left.relation == right.relation).map(|columns| (columns[0].relation, columns))
}
