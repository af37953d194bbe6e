//! Accounts for every file in the data directory and the tablespaces. It only reads.

mod cluster_files;
mod database;
pub mod filesystems;
pub mod orphans;
pub mod row;
mod wal;

use std::cmp::Reverse;
use std::time::{Duration, Instant};

use common::error::Result;

use self::database::MeasureDatabase;
use self::row::{DiskCategory, DiskItem, WHOLE_DATABASE};
use super::scan::database_list::{self, Database};
use super::scan::{databases, files};
use crate::pg::xact::MvccSnapshot;

fn measure_database_directories(database: &Database) -> u64 {
    files::list_database_directories(database.oid)
        .iter()
        .map(|(_, directory)| files::measure_directory(directory))
        .sum()
}

/// The largest item is first. Without `scans_current_tables`, the relations of the current database are one item.
pub fn measure_disk_usage(
    snapshot: &MvccSnapshot,
    budget: Duration,
    scans_current_tables: bool,
) -> Result<Vec<DiskItem>> {
    let start_time = Instant::now();
    let mut databases = database_list::list_databases(snapshot, Some("%"))?;
    databases.sort_by_cached_key(measure_database_directories);
    let scan_budget = budget.saturating_sub(start_time.elapsed());
    let build_scan = |database: &Database| {
        let (name, is_current) = (database.name.clone(), database.is_current());
        Ok(MeasureDatabase {
            name,
            includes_shared_catalogs: is_current,
            scans_tables: scans_current_tables || !is_current,
        })
    };
    let results = databases::scan_databases(snapshot, &databases, scan_budget, build_scan)?;
    let mut items = wal::measure_wal(snapshot)?;
    items.extend(cluster_files::measure_other_files(snapshot, &databases)?);
    for (database, result) in databases.iter().zip(results) {
        match result {
            Ok(database_items) => items.extend(database_items),
            Err(status) => items.push(DiskItem {
                database: Some(database.name.clone()),
                status,
                ..DiskItem::new(DiskCategory::Other, WHOLE_DATABASE, measure_database_directories(database))
            }),
        }
    }
    for text in items.iter_mut().flat_map(|item| item.advice.iter_mut().chain([&mut item.object])) {
        databases::replace_untranslatable(snapshot, text)?;
    }
    items.sort_by_key(|item| Reverse(item.size_bytes));
    Ok(items)
}
