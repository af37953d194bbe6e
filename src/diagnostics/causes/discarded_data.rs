//! The causes that discard data: bulk deletes, failed inserts and dropped columns.

use common::error::Result;
use common::ids::Oid;
use page::visibility::TupleStatus;
use page::{read_u16, read_u32};

use super::finding::{Finding, RootCause};
use super::profile::{self, TableProfile, format_count, format_percent, format_size, is_significant};
use crate::diagnostics::bloat::BloatRow;
use crate::diagnostics::scan::targets;
use crate::diagnostics::space::failed_inserts;
use crate::pg::buffer::reader::PageReader;
use crate::pg::catalog::relation::Relation;
use crate::pg::catalog::syscache;
use crate::pg::quote_identifier;
use crate::pg::utils::encoding;

const PG_ATTRIBUTE: Oid = Oid(1249);
/// A larger pg_attribute is not searched for the name of a dropped column.
const MAX_ATTRIBUTE_PAGES: u32 = 2048;
/// One transaction that deletes this fraction of the rows is a bulk delete.
const MIN_BULK_FRACTION: f64 = 0.1;

/// `bloat_bytes` is the table's bloat that no other one-time cause explains. `normal_dead_count` is what accumulates
/// between two vacuums anyway. Also returns whether a single transaction accounts for the bloat.
pub fn find_bulk_delete(
    profile: &TableProfile<'_>,
    bloat_bytes: f64,
    normal_dead_count: f64,
) -> Option<(Finding, bool)> {
    let (counts, statistics, row_count) = (&profile.counts, profile.statistics, profile.get_row_count());
    let heap_bytes = profile::get_reclaimable_bytes(profile.get_heap()) + counts.observed_deletes.bytes;
    let freed_count = heap_bytes / profile.get_row_bytes().max(1.0);
    let is_repeated =
        counts.observed_deletes.count > 0.0 && counts.observed_writes.count > counts.observed_updates.count;
    let is_on_pages = counts.largest_delete_count >= (MIN_BULK_FRACTION * row_count).max(100.0)
        && counts.deleted.count * 4.0 >= freed_count;
    // After pruning or a vacuum, only the counters remain.
    let is_in_counters = statistics.delete_count * 2.0 >= freed_count
        && statistics.delete_count > statistics.update_count - statistics.hot_update_count
        && counts.deleted.count * 2.0 < freed_count
        // A queue deletes many times the rows that it has room for.
&& (!is_repeated && statistics.delete_count < 3.0 * freed_count || freed_count > 2.0 * normal_dead_count + counts.dead_count + counts.observed_deletes.count);
    let (observed, share, is_single) = if is_on_pages {
        let (largest_count, deleted_count) =
            (format_count(counts.largest_delete_count), format_count(counts.deleted.count));
        let is_single = counts.largest_delete_count * 2.0 > counts.deleted.count && !is_repeated;
        (
            format!("{deleted_count} rows were deleted, {largest_count} of them by one transaction"),
            counts.deleted.count / freed_count,
            is_single,
        )
    } else if is_in_counters {
        let deleted_count = format_count(statistics.delete_count);
        (
            format!("{deleted_count} rows were deleted since the statistics were reset"),
            statistics.delete_count / freed_count,
            false,
        )
    } else {
        return None;
    };
    let evidence = format!(
        "{observed}, and {} remain; after a vacuum, new rows reuse the {}, but the files shrink only by a rebuild; to purge regularly, the \
         application should delete small batches more often, or partition the table and drop partitions",
        format_count(row_count),
        format_size(bloat_bytes)
    );
    let finding = Finding::new(RootCause::BulkDelete, "DELETE".to_owned(), share.min(1.0) * bloat_bytes, evidence);
    Some((Finding { recurs: Some(is_repeated), ..finding }, is_single))
}

pub fn find_failed_inserts(profile: &TableProfile<'_>) -> Result<Option<Finding>> {
    let (counts, statistics, heap) = (&profile.counts, profile.statistics, profile.get_heap());
    let toast_bytes = profile.get_toast().and_then(|toast| toast.failed_insert_bytes).unwrap_or(0) as f64;
    let is_toast_significant = profile.get_toast().is_some_and(|toast| is_significant(toast_bytes, toast));
    let (mut failed_count, mut heap_bytes) = (counts.aborted_inserts.count, counts.aborted_inserts.bytes);
    // The counters include aborted inserts, so they still tell after pruning, if nothing else has left dead tuples.
    // A TRUNCATE, which changes the filenode, also removes rows without counting them.
    let lost_count = statistics.insert_count - statistics.delete_count - profile.get_row_count();
    let lost_bytes = lost_count * profile.get_row_bytes();
    let reclaimable_bytes = profile::get_reclaimable_bytes(heap);
    // Deletes that are not yet reported look the same, but they have not been counted as dead tuples either.
    if lost_count > failed_count
        && (failed_count > 0.0 || statistics.dead_count * 2.0 >= lost_count)
        && lost_count > 2.0 * (statistics.delete_count + statistics.update_count - statistics.hot_update_count)
        && (0.5 * reclaimable_bytes..1.5 * reclaimable_bytes).contains(&lost_bytes)
        && profile.table.get_filenode() == profile.table.oid()
    {
        (failed_count, heap_bytes) =
            (lost_count, heap_bytes.max(reclaimable_bytes - heap.details.dropped_column_bytes as f64));
    }
    if !is_significant(heap_bytes, heap) && !is_toast_significant {
        return Ok(None);
    }
    let index = match counts.aborted_tids.as_slice() {
        [] => None,
        tids => failed_inserts::find_violated_index(profile.table, tids)?,
    };
    let index_name = index.map(|index| syscache::get_qualified_name(profile.table.snapshot(), index));
    let (reason, change) = match &index_name {
        Some(name) => {
            (format!("violated the unique index {name}"), "use INSERT ... ON CONFLICT DO NOTHING, which leaves none")
        }
        None => (
            "were rolled back".to_owned(),
            "check its input before it inserts, and use INSERT ... ON CONFLICT DO NOTHING for duplicate keys",
        ),
    };
    let evidence = format!(
        "{} inserts {reason}, and have left {} of dead tuples; the application must {change}",
        format_count(failed_count),
        format_size(heap_bytes + toast_bytes)
    );
    let object = index_name.unwrap_or_else(|| "INSERT".to_owned());
    Ok(Some(Finding::new(RootCause::FailedInserts, object, heap_bytes + toast_bytes, evidence)))
}

pub fn find_dropped_columns(profile: &TableProfile<'_>) -> Result<Option<Finding>> {
    let get_bytes = |row: &BloatRow| row.details.dropped_column_bytes as f64;
    if !profile.rows.iter().any(|row| is_significant(get_bytes(row), row)) {
        return Ok(None);
    }
    let dropped_bytes: f64 = profile.rows.iter().map(get_bytes).sum();
    let columns = profile.table.get_columns();
    let mut names: Vec<(u16, String)> = (1..)
        .zip(&columns)
        .filter(|(_, column)| column.is_dropped)
        .map(|(number, _)| (number, format!("column {number}")))
        .collect();
    let recover_names = |pg_attribute: &Relation| recover_column_names(pg_attribute, profile.table.oid(), &mut names);
    // If pg_attribute cannot be read, the numbers remain.
    let _status = targets::try_scan_relation(profile.table.snapshot(), PG_ATTRIBUTE, recover_names)?;
    let names: Vec<String> = names.into_iter().map(|(_, name)| name).collect();
    let evidence = format!(
        "DROP COLUMN leaves the values in each row until that row is updated or the table is rewritten: they take {}, or {} of the table",
        format_size(dropped_bytes),
        format_percent(dropped_bytes / profile.rows.iter().map(profile::get_size_bytes).sum::<f64>())
    );
    let finding = Finding::new(RootCause::DroppedColumn, names.join(", "), dropped_bytes, evidence);
    Ok(Some(Finding { recurs: Some(false), ..finding }))
}

/// A dropped column loses its name, but the earlier version of its pg_attribute tuple has it until that is pruned.
fn recover_column_names(pg_attribute: &Relation, table: Oid, names: &mut [(u16, String)]) -> Result<()> {
    let (columns, Some(number_index)) = (pg_attribute.get_columns(), pg_attribute.find_column_index("attnum")) else {
        return Ok(());
    };
    let blocks = pg_attribute.iter_blocks().rev().take(MAX_ATTRIBUTE_PAGES as usize);
    PageReader::new(pg_attribute).scan_classified_pages(blocks, pg_attribute.get_current_horizon(), |page| {
        page.for_each_tuple(|tuple, status| {
            if status.is_visible() || status == TupleStatus::Aborted {
                return Ok(());
            }
            let values: [&[u8]; 8] = tuple.get_leading_values(&columns)?;
            let number = values.get(number_index).map_or(0, |value| read_u16(value, 0));
            if read_u32(values[0], 0) == table.0
                && !values[1].starts_with(b"........pg.dropped.")
                && let Some((_, name)) = names.iter_mut().find(|(dropped_number, _)| *dropped_number == number)
            {
                *name = quote_identifier(&encoding::decode_name_bytes(values[1]));
            }
            Ok(())
        })
    })
}
