//! Counts the TOAST OIDs (`chunk_id`) in use in each TOAST relation. Inserts slow down severely as the 2^32 values run out.

use common::error::Result;
use common::ids::Oid;
use page::btree::{BTreePage, INDEX_TUPLE_HEADER_SIZE, METAPAGE_BLOCK};
use page::read_u32;
use serde::{Deserialize, Serialize};
use stats::sampling::BlockSample;

use crate::diagnostics::scan::leaf_chain;
use crate::diagnostics::scan::targets::{self, ScanStatus};
use crate::pg::buffer::reader::PageReader;
use crate::pg::catalog::relation::Relation;
use crate::pg::executor::spi;
use crate::pg::xact::MvccSnapshot;

/// The server never assigns OIDs below FirstNormalObjectId (16384).
pub const MAX_TOAST_OIDS: f64 = ((1u64 << 32) - 16384) as f64;

#[derive(Deserialize)]
struct ToastRelationEntry {
    table_name: Oid,
    relation: Oid,
    index: Oid,
}

#[derive(Serialize)]
pub struct ToastOidUsageRow {
    relation: Oid,
    table_name: Oid,
    status: ScanStatus,
    oids_taken: Option<u64>,
    percent_of_limit: Option<f64>,
}

pub fn measure_oid_usage(snapshot: &MvccSnapshot, root: Option<Oid>) -> Result<Vec<ToastOidUsageRow>> {
    let tables = targets::list_tables(snapshot, root)?;
    // A join on the array's elements, since a filter would parse the array again for each row of pg_class.
    // The argument can be a TOAST relation itself only if there is a single relation ($2).
    let entries: Vec<ToastRelationEntry> = spi::query_rows(
        snapshot,
        "WITH covered AS MATERIALIZED (SELECT unnest($1::oid[]) AS oid)
         SELECT oid AS table_name, reltoastrelid AS relation, indexrelid AS index
         FROM (SELECT oid, reltoastrelid FROM pg_class JOIN covered USING (oid)
               UNION SELECT pg_class.oid, reltoastrelid FROM pg_class JOIN covered ON covered.oid = reltoastrelid AND $2) owner
         JOIN pg_index ON indrelid = reltoastrelid AND indisvalid ORDER BY oid",
        &[spi::format_oid_array(&tables), (tables.len() == 1).into()],
    )?;
    let build_row = |ToastRelationEntry { table_name, relation, index }| {
        let oid_count = targets::try_scan_table_part(snapshot, table_name, index, count_toast_oids)?;
        let percent_of_limit = oid_count.ok().map(|oid_count| 100.0 * oid_count as f64 / MAX_TOAST_OIDS);
        Ok(ToastOidUsageRow {
            relation,
            table_name,
            status: ScanStatus::from_result(&oid_count),
            oids_taken: oid_count.ok(),
            percent_of_limit,
        })
    };
    let mut rows = entries.into_iter().map(build_row).collect::<Result<Vec<_>>>()?;
    rows.sort_by_key(|row| std::cmp::Reverse(row.oids_taken));
    Ok(rows)
}

/// Reads the TOAST index, which is about 1% of the relation and keeps a dead value's entries until VACUUM.
fn count_toast_oids(index: &Relation) -> Result<u64> {
    let (mut oid_count, mut last_chunk_id) = (0, None);
    leaf_chain::for_each_leaf_page(index, |leaf| {
        for entry in leaf.iter_tuples() {
            let chunk_id = read_u32(entry?.base, INDEX_TUPLE_HEADER_SIZE);
            oid_count += u64::from(last_chunk_id.replace(chunk_id) != Some(chunk_id));
        }
        Ok(true)
    })?;
    Ok(oid_count)
}

/// Like `count_toast_oids`, from a sample of the index. A value is counted on the page that has its `chunk_seq` 0.
pub fn estimate_toast_oids(index: &Relation, sample: BlockSample) -> Result<u64> {
    if sample.is_full_scan() {
        return count_toast_oids(index);
    }
    let mut oid_count = 0;
    PageReader::new(index).scan_pages(sample.iter_blocks().filter(|&block| block != METAPAGE_BLOCK), |_, page| {
        let page = BTreePage::new(page)?;
        if page.is_leaf() {
            for entry in page.iter_tuples() {
                oid_count += u64::from(read_u32(entry?.base, INDEX_TUPLE_HEADER_SIZE + size_of::<Oid>()) == 0);
            }
        }
        Ok(())
    })?;
    Ok((oid_count as f64 * sample.scale_factor()) as u64)
}
