//! Lists the relations of a report from the catalogs alone, so that one which cannot be opened still gets a row.

use common::error::Result;
use common::ids::Oid;
use serde::Serialize;

use crate::pg::catalog::caches;
use crate::pg::executor::spi;
use crate::pg::utils::elog;
use crate::pg::xact::Transaction;

/// Below this many heaps, index lookups in pg_index are faster than reading all of it.
const MAX_INDEX_LOOKUPS: usize = 500;

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum RelationPart {
    Heap,
    Toast,
    ToastIndex,
    Index,
}

pub struct RelationEntry {
    pub table: Oid,
    pub relation: Oid,
    pub part: RelationPart,
    /// A heap's relpages, and 0 for the other parts.
    pub catalog_pages: u32,
}

/// A table's parts are adjacent. Small tables come first, so that a budget covers as many as possible.
/// The lists are joined in Rust, because at 10,000 tables an SQL join is a large part of the total time.
fn list_relations(
    transaction: &Transaction,
    condition: &str,
    parameter: serde_json::Value,
) -> Result<Vec<RelationEntry>> {
    let mut tables: Vec<(i32, Oid, Oid)> = spi::query_tuples(
        transaction,
        &format!("SELECT relpages, oid, reltoastrelid FROM pg_class WHERE relkind IN ('r', 'm') AND ({condition})"),
        &[parameter],
    )?;
    tables.sort_unstable();
    let heaps: Vec<Oid> =
        tables.iter().flat_map(|&(_, table, toast)| [table, toast]).filter(|&oid| oid != Oid::INVALID).collect();
    let mut indexes: Vec<(Oid, Oid)> = if heaps.len() < MAX_INDEX_LOOKUPS {
        spi::query_tuples(
            transaction,
            "SELECT indrelid, indexrelid FROM pg_index WHERE indrelid = ANY ($1::oid[])",
            &[spi::format_oid_array(&heaps)],
        )?
    } else {
        spi::query_tuples(transaction, "SELECT indrelid, indexrelid FROM pg_index", &[])?
    };
    indexes.sort_unstable();
    let get_indexes = |heap: Oid, part: RelationPart| {
        let first_index = indexes.partition_point(|&(table_oid, _)| table_oid < heap);
        indexes[first_index..]
            .iter()
            .take_while(move |(table_oid, _)| *table_oid == heap)
            .map(move |&(_, index)| (index, part))
    };
    let list_parts = |&(page_count, table, toast): &(i32, Oid, Oid)| {
        let heaps = [(table, RelationPart::Heap), (toast, RelationPart::Toast)].into_iter();
        let parts =
            heaps.chain(get_indexes(toast, RelationPart::ToastIndex)).chain(get_indexes(table, RelationPart::Index));
        parts.filter(|&(relation, _)| relation != Oid::INVALID).map(move |(relation, part)| RelationEntry {
            table,
            relation,
            part,
            catalog_pages: if part == RelationPart::Heap { page_count as u32 } else { 0 },
        })
    };
    let entries: Vec<RelationEntry> = tables.iter().flat_map(list_parts).collect();
    caches::set_expected_relation_count(entries.len());
    Ok(entries)
}

pub fn list_schema_relations(transaction: &Transaction, schema_like: &str) -> Result<Vec<RelationEntry>> {
    let entries = list_relations(
        transaction,
        "relnamespace IN (SELECT oid FROM pg_namespace WHERE nspname LIKE $1)",
        schema_like.into(),
    )?;
    if entries.is_empty() {
        report_empty_match(transaction, schema_like)?;
    }
    Ok(entries)
}

fn report_empty_match(transaction: &Transaction, schema_like: &str) -> Result<()> {
    let cause: Option<String> = spi::query_value(
        transaction,
        "SELECT coalesce(
             (SELECT 'only schemas without tables' FROM pg_namespace WHERE nspname LIKE $1 LIMIT 1),
             (SELECT format('no schema; the pattern is case-sensitive and takes no quotes, so specify %L', min(nspname::text))
              FROM pg_namespace WHERE nspname ILIKE btrim($1, '\" ') HAVING count(*) > 0),
             (SELECT format('no schema; it is the name of a table, so call table_bloat(%L)', min(c.oid::regclass::text))
              FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
              WHERE relkind IN ('r', 'm', 'p') AND lower(translate($1, '\"', '')) IN (lower(relname), lower(nspname || '.' || relname))
              HAVING count(*) > 0),
             'no schema')",
        &[schema_like.into()],
    )?;
    elog::report_notice(format!("schema_like \"{schema_like}\" matches {}", cause.unwrap_or_default()));
    Ok(())
}

pub fn list_table_relations(transaction: &Transaction, tables: &[Oid]) -> Result<Vec<RelationEntry>> {
    list_relations(transaction, "oid = ANY ($1::oid[])", spi::format_oid_array(tables))
}

/// `leaves` must be sorted. For a TOAST relation, lists all parts of its table, because its advice covers them.
pub fn list_relations_of_leaves(transaction: &Transaction, leaves: &[Oid]) -> Result<Vec<RelationEntry>> {
    let entries = list_table_relations(transaction, leaves)?;
    if entries.iter().filter(|part| part.part == RelationPart::Heap).count() == leaves.len() {
        return Ok(entries);
    }
    let parent_tables: Vec<Oid> = spi::query_column(
        transaction,
        "SELECT CASE WHEN relkind = 't' THEN (SELECT oid FROM pg_class owner WHERE reltoastrelid = heap.oid) ELSE heap.oid END
         FROM unnest($1::oid[]) leaf LEFT JOIN pg_index ON indexrelid = leaf JOIN pg_class heap ON heap.oid = coalesce(indrelid, leaf)",
        &[spi::format_oid_array(leaves)],
    )?;
    let mut entries = list_table_relations(transaction, &parent_tables)?;
    let is_leaf = |oid: Oid| leaves.binary_search(&oid).is_ok();
    if !entries.iter().any(|part| part.part == RelationPart::Toast && is_leaf(part.relation)) {
        entries.retain(|part| is_leaf(part.table) || is_leaf(part.relation));
    }
    Ok(entries)
}
