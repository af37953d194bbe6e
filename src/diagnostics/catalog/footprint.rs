//! Measures what DDL writes to the catalogs, by running it and rolling it back.

use std::collections::HashSet;

use common::error::Result;
use common::ids::{BlockNumber, Oid, Xid};
use page::btree::{BTreePage, IndexTuple};
use page::{LINE_POINTER_SIZE, PAGE_SIZE, Tid, heap, max_align};
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};

use crate::pg::buffer::reader::PageReader;
use crate::pg::catalog::relation::{self, Relation};
use crate::pg::executor::spi;
use crate::pg::utils::guc;
use crate::pg::xact::lock_waiters::LockWaiterGuard;
use crate::pg::xact::xact_status::create_visibility_checker;
use crate::pg::xact::{MvccSnapshot, Transaction, transaction};

/// The leaf density of a growing B-tree. Keys that start with a new OID go to the rightmost page, whose splits keep the
/// fillfactor. Other keys form ascending runs in the interior, where a 50/50 split leaves a page that may never fill.
const RIGHTMOST_SPLIT_FILL: f64 = 0.88;
const INTERIOR_SPLIT_FILL: f64 = 0.55;
/// While the DDL waits for a lock, the application's queries queue behind it.
const LOCK_TIMEOUT: &str = "100ms";

#[derive(Serialize, Deserialize)]
pub struct Footprint {
    pub catalog: String,
    /// Rows that exist once the objects are created.
    pub net_rows: i64,
    /// Tuples written by the creation and the drop together.
    pub row_versions: u64,
    /// Those tuples with their padding and line pointers.
    pub heap_bytes: u64,
    /// The index space that their entries occupy, including the free space that page splits leave.
    pub index_bytes: u64,
}

#[derive(Default)]
struct CatalogWrites {
    net_rows: i64,
    row_versions: u64,
    heap_bytes: u64,
    indexed_tids: HashSet<Tid>,
}

pub fn measure_footprint(snapshot: &MvccSnapshot, create_sql: &str, drop_sql: Option<&str>) -> Result<Vec<Footprint>> {
    let catalogs = list_catalogs(snapshot)?;
    let _lock_monitor = LockWaiterGuard::for_all_relations();
    let run_and_count = || measure_in_subtransaction(snapshot, &catalogs, create_sql, drop_sql);
    transaction::run_outside_extension_script(|| {
        transaction::run_in_subxact_and_rollback(snapshot, || {
            guc::with_setting(c"track_counts", "on", || guc::with_setting(c"lock_timeout", LOCK_TIMEOUT, run_and_count))
        })
    })
}

fn measure_in_subtransaction(
    snapshot: &MvccSnapshot,
    catalogs: &[Oid],
    create_sql: &str,
    drop_sql: Option<&str>,
) -> Result<Vec<Footprint>> {
    let execute_sql = |sql| spi::query_with_user_search_path::<IgnoredAny>(snapshot, sql, &[]);
    let first_xid = transaction::assign_xid(snapshot);
    // Only the catalogs that the DDL has written to are read. pg_largeobject may be most of the database.
    let initial_counts: Vec<i64> =
        catalogs.iter().map(|&catalog| relation::count_pending_writes(snapshot, catalog)).collect();
    let read_changes = |(&catalog, &initial_count): (&Oid, &i64)| {
        if relation::count_pending_writes(snapshot, catalog) == initial_count {
            return Ok(CatalogWrites::default());
        }
        count_writes_since(&Relation::open(snapshot, catalog)?, first_xid)
    };
    let read_all_changes = || catalogs.iter().zip(&initial_counts).map(read_changes).collect::<Result<Vec<_>>>();
    execute_sql(create_sql)?;
    let mut writes = read_all_changes()?;
    if let Some(drop_sql) = drop_sql {
        execute_sql(drop_sql)?;
        for (created, total) in writes.iter_mut().zip(read_all_changes()?) {
            *created = CatalogWrites { net_rows: created.net_rows, ..total };
        }
    }
    let modified_catalogs =
        catalogs.iter().zip(writes).filter(|(_, writes)| writes.row_versions > 0 || writes.net_rows != 0);
    let mut footprints = modified_catalogs
        .map(|(&catalog, writes)| build_footprint(snapshot, catalog, &writes))
        .collect::<Result<Vec<_>>>()?;
    footprints.sort_by_key(|footprint| std::cmp::Reverse(footprint.heap_bytes));
    Ok(footprints)
}

fn list_catalogs(transaction: &Transaction) -> Result<Vec<Oid>> {
    spi::query_column(
        transaction,
        "SELECT oid FROM pg_class WHERE relnamespace = 'pg_catalog'::regnamespace AND relkind = 'r' AND oid < 16384",
        &[],
    )
}

fn count_writes_since(catalog: &Relation, first_xid: Xid) -> Result<CatalogWrites> {
    let (mut writes, mut checker) =
        (CatalogWrites::default(), create_visibility_checker(catalog.snapshot(), catalog.get_current_horizon()));
    // Temporary schemas are created once per backend slot, not at each login.
    let is_temp_schema = |tuple: heap::HeapTuple<'_>| {
        let name = tuple.data().get(size_of::<Oid>()..).unwrap_or_default();
        catalog.name() == "pg_namespace" && (name.starts_with(b"pg_temp_") || name.starts_with(b"pg_toast_temp_"))
    };
    PageReader::new(catalog).scan_pages(
        catalog.find_not_all_visible_ranges().into_iter().flatten().map(BlockNumber),
        |block, page| {
            if page.is_all_visible() {
                return Ok(());
            }
            heap::for_each_tuple(page, |offset, tuple| {
                let (is_new, is_deleted) = checker.get_current_xact_changes(tuple, first_xid)?;
                if is_new && is_temp_schema(tuple) {
                    return Ok(());
                }
                writes.net_rows += i64::from(is_new) - i64::from(is_deleted);
                if is_new {
                    writes.row_versions += 1;
                    writes.heap_bytes += (max_align(tuple.length()) + LINE_POINTER_SIZE) as u64;
                    if !tuple.is_heap_only() {
                        writes.indexed_tids.insert(Tid { block, offset });
                    }
                }
                Ok(())
            })
        },
    )?;
    Ok(writes)
}

fn build_footprint(snapshot: &MvccSnapshot, catalog: Oid, writes: &CatalogWrites) -> Result<Footprint> {
    let catalog = Relation::open(snapshot, catalog)?;
    let mut index_bytes = 0.0;
    for index in catalog.get_index_oids() {
        index_bytes += estimate_index_growth(&Relation::open(snapshot, index)?, &writes.indexed_tids)?;
    }
    Ok(Footprint {
        catalog: catalog.name(),
        net_rows: writes.net_rows,
        row_versions: writes.row_versions,
        heap_bytes: writes.heap_bytes,
        index_bytes: index_bytes.round() as u64,
    })
}

fn estimate_index_growth(index: &Relation, heap_tids: &HashSet<Tid>) -> Result<f64> {
    let mut bytes = 0;
    PageReader::new(index).scan_pages(index.iter_blocks().skip(1), |_, page| {
        let leaf = BTreePage::new(page)?;
        for pointer in leaf.data_line_pointers().filter(|pointer| leaf.is_leaf() && !pointer.is_dead()) {
            let entry = page.decode_item(pointer, IndexTuple::new)?;
            bytes += entry.heap_tids().filter(|tid| heap_tids.contains(tid)).count()
                * (entry.base.len() + LINE_POINTER_SIZE);
        }
        Ok(())
    })?;
    let starts_with_new_oid = spi::query_value(
        index.snapshot(),
        "SELECT atttypid = 'oid'::regtype AND attname !~ 'class' FROM pg_attribute WHERE attrelid = $1::oid AND attnum = 1",
        &[index.oid().into()],
    )?;
    let fill_fraction = if starts_with_new_oid == Some(true) { RIGHTMOST_SPLIT_FILL } else { INTERIOR_SPLIT_FILL };
    Ok(bytes as f64 / fill_fraction * PAGE_SIZE as f64 / heap::USABLE_BYTES as f64)
}
