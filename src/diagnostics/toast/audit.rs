//! Reports how the values of each toastable column are currently stored.

use common::error::Result;
use common::ids::Oid;
use common::quoting::quote_literal;
use common::row;
use page::columns::{ColumnDescriptor, CompressionMethod, StorageStrategy};
use serde::Serialize;

use super::get_lz4_unavailable_reason;
use super::headers::{self, VarlenaCounts};
use crate::diagnostics::action::{add_lock_timeout, build_do_block, describe_lock_timeout};
use crate::diagnostics::round_to_two_decimals;
use crate::diagnostics::scan::columns::{self, ColumnInfo};
use crate::diagnostics::scan::targets::{self, ScanStatus};
use crate::pg::buffer::detoast;
use crate::pg::catalog::relation::Relation;
use crate::pg::quote_identifier;
use crate::pg::xact::MvccSnapshot;

/// Up to this compression ratio, a column loses little without compression.
const MAX_INCOMPRESSIBLE_RATIO: f64 = 1.02;

#[derive(Serialize)]
pub struct CompressionAuditRow {
    relation: Oid,
    column_name: String,
    status: ScanStatus,
    #[serde(flatten, serialize_with = "row::serialize_or_nulls")]
    stats: Option<ColumnStorageStats>,
}

#[derive(Default, Serialize)]
struct ColumnStorageStats {
    storage: StorageStrategy,
    declared_method: &'static str,
    null_values: u64,
    inline_plain: u64,
    inline_compressed: u64,
    external_plain: u64,
    external_compressed: u64,
    pglz_values: u64,
    lz4_values: u64,
    raw_bytes: u64,
    stored_bytes: u64,
    compression_ratio: Option<f64>,
    advice: Option<String>,
}

struct CompressionAuditor {
    default_method: CompressionMethod,
    has_lz4: bool,
}

pub fn audit_compression(snapshot: &MvccSnapshot, root: Option<Oid>) -> Result<Vec<CompressionAuditRow>> {
    let (default_method, has_lz4) = detoast::get_compression_support();
    let auditor = CompressionAuditor { default_method, has_lz4 };
    let toastable_columns = columns::list_toastable_columns(snapshot, &targets::list_tables(snapshot, root)?)?;
    let mut rows = Vec::with_capacity(toastable_columns.len());
    for (table, toastable_columns) in columns::group_by_table(&toastable_columns) {
        match targets::try_scan_heap(snapshot, table, |table| auditor.audit_table(table, toastable_columns))? {
            (_, Some(table_rows)) => rows.extend(table_rows),
            (status, None) => rows.extend(toastable_columns.iter().map(|column| build_row(column, status, None))),
        }
    }
    Ok(rows)
}

fn build_row(column: &ColumnInfo, status: ScanStatus, stats: Option<ColumnStorageStats>) -> CompressionAuditRow {
    CompressionAuditRow { relation: column.relation, column_name: column.name.clone(), status, stats }
}

impl CompressionAuditor {
    fn audit_table(&self, table: &Relation, table_columns: &[ColumnInfo]) -> Result<Vec<CompressionAuditRow>> {
        // Sizes and NULL counts leak information about the values, so they require the SELECT privilege.
        let get_skip_reason = |column: &ColumnInfo| match column.denial_reason {
            _ if !column.is_unchanged_in(table) => Some(ScanStatus::Dropped),
            Some(_) => Some(ScanStatus::Denied),
            None => None,
        };
        let column_indexes: Vec<usize> = table_columns
            .iter()
            .filter(|column| get_skip_reason(column).is_none())
            .map(|column| column.column_index)
            .collect();
        let (counts, layout) = (headers::count_varlena_headers(table, &column_indexes)?, table.get_columns());
        let build_column_row = |column: &ColumnInfo| match get_skip_reason(column) {
            Some(status) => build_row(column, status, None),
            None => build_row(
                column,
                ScanStatus::Ok,
                Some(self.build_stats(table, column, &layout[column.column_index], &counts[column.column_index])),
            ),
        };
        Ok(table_columns.iter().map(build_column_row).collect())
    }

    fn build_stats(
        &self,
        table: &Relation,
        column_info: &ColumnInfo,
        column: &ColumnDescriptor,
        counts: &VarlenaCounts,
    ) -> ColumnStorageStats {
        let [(inline_plain, inline_compressed), (external_plain, external_compressed)] =
            [false, true].map(|is_external| counts.count_by_location(is_external));
        ColumnStorageStats {
            storage: column.storage,
            declared_method: column.compression.map_or("default", CompressionMethod::name),
            null_values: counts.null_count,
            inline_plain,
            inline_compressed,
            external_plain,
            external_compressed,
            pglz_values: counts.count_compressed_with(CompressionMethod::Pglz),
            lz4_values: counts.count_compressed_with(CompressionMethod::Lz4),
            raw_bytes: counts.raw_bytes,
            stored_bytes: counts.stored_bytes,
            compression_ratio: (counts.stored_bytes > 0)
                .then(|| round_to_two_decimals(counts.raw_bytes as f64 / counts.stored_bytes as f64)),
            advice: self.build_advice(table, column_info, column, counts),
        }
    }

    fn build_advice(
        &self,
        relation: &Relation,
        column_info: &ColumnInfo,
        column: &ColumnDescriptor,
        counts: &VarlenaCounts,
    ) -> Option<String> {
        let (table, name) = (&column_info.table_name, &column_info.name);
        let method = column.compression.unwrap_or(self.default_method);
        let other_method =
            if method == CompressionMethod::Pglz { CompressionMethod::Lz4 } else { CompressionMethod::Pglz };
        let (external_plain_count, _) = counts.count_by_location(true);
        let (current_method_count, other_method_count) =
            (counts.count_compressed_with(method), counts.count_compressed_with(other_method));
        let reason = if other_method_count > 0 {
            format!(
                "{other_method_count} values stay compressed with {} until they are converted, and new values use {}",
                other_method.name(),
                method.name()
            )
        } else if column.storage == StorageStrategy::External && external_plain_count > 0 {
            format!("{external_plain_count} TOASTed values are stored without compression")
        } else if column.storage == StorageStrategy::Extended && external_plain_count > 100 * (current_method_count + 1)
 && counts.raw_bytes as f64 <= MAX_INCOMPRESSIBLE_RATIO * counts.stored_bytes as f64
 // SET STORAGE also applies to index columns, and an index would then reject long keys that it used to compress.
 && relation.get_widest_index_column_count(column_info.column_index).is_none()
        {
            let statement = format!("ALTER TABLE ONLY {table} ALTER {} SET STORAGE EXTERNAL", quote_identifier(name));
            return Some(format!(
                "{} -- TOASTed values are incompressible, and this skips the compression attempt; takes ACCESS EXCLUSIVE briefly, which blocks reads and writes; {}",
                build_do_block(&[add_lock_timeout(&statement)]),
                describe_lock_timeout()
            ));
        } else if method == CompressionMethod::Pglz && current_method_count > 0 {
            if self.has_lz4 { "lz4 is faster, and may be smaller or larger" } else { get_lz4_unavailable_reason() }
                .to_owned()
        } else {
            return None;
        };
        Some(format!(
            "SELECT * FROM toast_compression_trial({}, {}); -- {reason}",
            quote_literal(table),
            quote_literal(name)
        ))
    }
}
