//! Scans every column that could reference a large object, and reports the relations that it could not scan in full.

use std::rc::Rc;

use common::error::{Error, Result};
use common::ids::{BlockNumber, Oid};
use common::sqlstate::SqlState;
use page::read_u32;
use page::visibility::TupleStatus;
use serde::Deserialize;

use super::constants;
use super::extractor::{ExtractorCache, MatchKind, OidExtractor, ValueReader};
use crate::diagnostics::scan::columns::{self, ColumnInfo};
use crate::diagnostics::scan::targets::{self, ScanStatus};
use crate::pg::buffer::detoast::Detoaster;
use crate::pg::buffer::reader::PageReader;
use crate::pg::catalog::attribute;
use crate::pg::catalog::relation::Relation;
use crate::pg::executor::spi;
use crate::pg::quote_identifier;
use crate::pg::xact::lock_waiters::retry_after_lock_conflict;
use crate::pg::xact::{MvccSnapshot, Transaction};

const PG_ATTRIBUTE: Oid = Oid(1249);

pub struct ReferenceSearch {
    extractors: ExtractorCache,
    /// Sorted by table, then by column index.
    pub columns: Vec<(ColumnInfo, Rc<OidExtractor>)>,
    /// The numbers in definitions. As sources, they are numbered after the columns.
    constants: Vec<(Oid, String)>,
}

#[derive(Clone, Copy)]
pub enum PageScope {
    All,
    /// The pages that may have a row which was written after the MVCC snapshot was taken.
    RecentlyChanged,
}

/// Resolves each `table.column` in `exclude` to its leaf tables and column name, using the caller's search_path.
fn resolve_excluded_columns(transaction: &Transaction, exclude: &str) -> Result<Vec<(Vec<Oid>, String)>> {
    #[derive(Deserialize)]
    struct ExcludeEntry {
        given: String,
        relation: Option<Oid>,
        name: Option<String>,
    }
    let entries = spi::query_with_user_search_path::<ExcludeEntry>(
        transaction,
        r#"SELECT given, attrelid AS relation, attname AS name
          FROM pg_catalog.unnest($1::pg_catalog.text[]) given
          CROSS JOIN pg_catalog.regexp_match(given, $re$^(.+)\.(\s*"(?:[^"]|"")+"\s*|[^."]+)$$re$) halves
          LEFT JOIN pg_catalog.pg_attribute ON attrelid = pg_catalog.to_regclass(halves[1])
                                           AND attname = (pg_catalog.parse_ident(halves[2]))[1]
          WHERE given IS NOT NULL"#,
        &[exclude.into()],
    )?;
    let resolve_entry = |entry: ExcludeEntry| match entry.relation.zip(entry.name) {
        Some((relation, name)) => Ok((targets::list_leaf_relations(transaction, relation)?, name)),
        None => {
            Err(Error::new(SqlState::UNDEFINED_COLUMN, format!("column \"{}\" in exclude does not exist", entry.given))
                .hint("Specify each column as table.column or schema.table.column."))
        }
    };
    entries.into_iter().map(resolve_entry).collect()
}

impl ReferenceSearch {
    /// `exclude` is a text array in its text form.
    pub fn plan_search(snapshot: &MvccSnapshot, searches_numbers: bool, exclude: Option<&str>) -> Result<Self> {
        let excluded = exclude.map(|names| resolve_excluded_columns(snapshot, names)).transpose()?.unwrap_or_default();
        let (mut extractors, mut columns) = (ExtractorCache::new(searches_numbers), Vec::new());
        for column in columns::list_columns_with_serial_flag(snapshot, &targets::list_tables(snapshot, None)?)? {
            if excluded.iter().any(|(tables, name)| *name == column.name && tables.contains(&column.relation)) {
                continue;
            }
            match extractors.get_extractor(snapshot, column.type_oid)? {
                Some(extractor) if !(column.is_serial && matches!(*extractor, OidExtractor::Integer)) => {
                    columns.push((column, extractor))
                }
                _ => {}
            }
        }
        let constants = if searches_numbers { constants::find_numbers(snapshot, &mut extractors)? } else { Vec::new() };
        Ok(Self { extractors, columns, constants })
    }

    pub fn count_sources(&self) -> usize {
        self.columns.len() + self.constants.len()
    }

    pub fn describe_source(&self, index: usize) -> String {
        match self.columns.get(index) {
            Some((column, _)) => format!("{}.{}", column.table_name, quote_identifier(&column.name)),
            None => self.constants[index - self.columns.len()].1.clone(),
        }
    }

    /// Calls `on_match` with each number and the index of its source. Returns the reasons why matches may be missing.
    pub fn scan_sources(
        &mut self,
        snapshot: &MvccSnapshot,
        page_scope: PageScope,
        mut on_match: impl FnMut(usize, MatchKind, Oid),
    ) -> Result<Vec<String>> {
        let (mut skipped_relations, mut first_source_index) = (Vec::new(), 0);
        for columns in self.columns.chunk_by(|left, right| left.0.relation == right.0.relation) {
            let ColumnInfo { relation, table_name, .. } = &columns[0].0;
            let mut on_table_match =
                |column_offset, match_kind, number| on_match(first_source_index + column_offset, match_kind, number);
            let filenode = attribute::get_filenode_in_snapshot(snapshot, *relation)?;
            let scan = |table: &Relation| {
                // TRUNCATE and most rewrites are not MVCC-safe: the rows that the snapshot sees may be gone.
                if filenode != Some(table.get_filenode()) {
                    return Ok(Some("was created, truncated or rewritten concurrently".to_owned()));
                }
                scan_table(table, page_scope, columns, &mut on_table_match)
            };
            let skip_reason = match targets::try_scan_heap(snapshot, *relation, scan)? {
                (_, Some(skip_reason)) => skip_reason,
                (ScanStatus::Dropped, _) => Some("was dropped or replaced concurrently".to_owned()),
                (ScanStatus::Locked, _) => Some("is locked".to_owned()),
                (ScanStatus::OtherSessionTemp, _) => Some("is another session's temporary table".to_owned()),
                (ScanStatus::UnloggedOnStandby, _) => Some("is unlogged, and this is a standby".to_owned()),
                (ScanStatus::Ok, _) => Some("is not a heap".to_owned()),
                (ScanStatus::Error, _) => Some("could not be searched".to_owned()),
                _ => Some("is corrupted or unreadable".to_owned()),
            };
            skipped_relations.extend(skip_reason.map(|skip_reason| format!("{table_name} {skip_reason}")));
            first_source_index += columns.len();
        }
        for (index, &(number, _)) in self.constants.iter().enumerate() {
            on_match(first_source_index + index, MatchKind::Number, number);
        }
        if retry_after_lock_conflict(|| self.has_invisible_columns(snapshot))? {
            skipped_relations.push("a table or column is being created".to_owned());
        }
        Ok(skipped_relations)
    }

    /// Whether a searchable column is not visible to the MVCC snapshot. It may already contain references.
    fn has_invisible_columns(&mut self, snapshot: &MvccSnapshot) -> Result<bool> {
        let catalog = Relation::open(snapshot, PG_ATTRIBUTE)?;
        let (layout, mut type_oids) = (catalog.get_columns(), std::collections::BTreeSet::new());
        let attnum_index =
            (0..layout.len()).position(|column_index| catalog.get_column_name(column_index) == "attnum").unwrap_or(0);
        PageReader::new(&catalog).scan_with_snapshot(catalog.iter_blocks(), |tuple, state| {
            if state == TupleStatus::InsertInProgress {
                let values: [_; 6] = tuple.get_leading_values(&layout)?;
                let is_system_column = values.get(attnum_index).is_some_and(|number| number.last() == Some(&0xff));
                type_oids.extend((!is_system_column).then(|| read_u32(values[2], 0)));
            }
            Ok(())
        })?;
        drop(catalog);
        for type_oid in type_oids.into_iter().filter(|&type_oid| type_oid != 0) {
            let is_known =
                spi::query_value::<Oid>(snapshot, "SELECT oid FROM pg_type WHERE oid = $1::oid", &[type_oid.into()])?
                    .is_some();
            if !is_known || self.extractors.get_extractor(snapshot, Oid(type_oid))?.is_some() {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

/// Returns the reason if some values could not be searched.
fn scan_table(
    table: &Relation,
    page_scope: PageScope,
    columns: &[(ColumnInfo, Rc<OidExtractor>)],
    on_match: &mut impl FnMut(usize, MatchKind, Oid),
) -> Result<Option<String>> {
    if !columns.iter().all(|(column, _)| column.is_unchanged_in(table)) {
        return Ok(Some("was altered concurrently".to_owned()));
    }
    let (layout, reader) = (table.get_columns(), ValueReader::new(Detoaster::new(table)));
    let mut searched_columns = Vec::new();
    for (column_offset, (column, extractor)) in
        columns.iter().enumerate().filter(|(_, (column, _))| column.denial_reason.is_none())
    {
        searched_columns.resize(column.column_index, None);
        searched_columns.push(Some((column_offset, extractor)));
    }
    let blocks = match page_scope {
        _ if searched_columns.is_empty() => Vec::new(),
        PageScope::All => std::iter::once(0..table.block_count()).collect(),
        PageScope::RecentlyChanged => table.find_not_all_visible_ranges(),
    };
    let mut has_unreadable_row = false;
    PageReader::new(table).scan_with_snapshot(blocks.into_iter().flatten().map(BlockNumber), |tuple, state| {
        let is_uncommitted = state == TupleStatus::InsertInProgress;
        if !is_uncommitted && (!state.is_visible() || matches!(page_scope, PageScope::RecentlyChanged)) {
            return Ok(());
        }
        for (searched_column, field) in searched_columns.iter().zip(tuple.iter_values(&layout)) {
            let (Some(field), Some((column_offset, extractor))) = (field?, searched_column) else { continue };
            let mut report_match = |match_kind, number| {
                on_match(*column_offset, if is_uncommitted { MatchKind::Uncommitted } else { match_kind }, number)
            };
            match extractor.extract_oids(field, &reader, &mut report_match) {
                // The insert may have been rolled back concurrently, and its TOAST chunks pruned.
                Err(error) if is_uncommitted && error.state == SqlState::DATA_CORRUPTED => has_unreadable_row = true,
                result => result?,
            }
        }
        Ok(())
    })?;
    Ok(if let Some(reason) = columns.iter().find_map(|(column, _)| column.denial_reason) {
        Some(format!("cannot be read in full because of {reason}"))
    } else if let Some((column, _)) = columns.iter().find(|(column, _)| column.is_virtual) {
        Some(format!("has the virtual generated column {}, which is not searched", quote_identifier(&column.name)))
    } else if reader.has_skipped_value.get() {
        Some("has a value larger than maintenance_work_mem".to_owned())
    } else {
        has_unreadable_row.then(|| "has uncommitted rows that could not be read".to_owned())
    })
}
