//! Finds the files in this database's directories that belong to no relation, as a crash in a transaction leaves them.
//!
//! A false finding could make someone delete a table, so every doubt excludes the file. A transaction's new file is normally
//! named by its uncommitted pg_class tuple. It is not while `ALTER TABLE SET TABLESPACE` copies it, while a mapped catalog is
//! rewritten, and between an abort and the unlink.

use std::collections::HashSet;
use std::fs::DirEntry;
use std::os::unix::fs::MetadataExt;

use common::error::Result;
use common::ids::Oid;
use page::visibility::TupleStatus;
use serde::Deserialize;

use crate::diagnostics::scan::class_tuples::{self, PG_CLASS};
use crate::diagnostics::scan::files::{self, RelationLocator};
use crate::diagnostics::scan::targets;
use crate::pg::catalog::acl;
use crate::pg::catalog::relation::Relation;
use crate::pg::executor::spi;
use crate::pg::server;
use crate::pg::xact::MvccSnapshot;

/// File times come from a clock that advances with the kernel's timer tick.
const CLOCK_TOLERANCE_SECONDS: f64 = 0.02;

/// A backend that waits for its client or in pg_sleep is outside the steps in which its files have no pg_class tuple.
/// One that waits for a lock may be inside: SET TABLESPACE locks the tuple after the copy.
const ACTIVITY_SQL: &str = "
    SELECT (SELECT extract(epoch FROM min(CASE state WHEN 'disabled' THEN backend_start ELSE xact_start END))::float8
            FROM pg_stat_activity
            WHERE datname = current_database() AND pid <> pg_backend_pid() AND usesysid IS NOT NULL
              AND (wait_event IN ('ClientRead', 'PgSleep')) IS NOT TRUE),
           EXISTS (SELECT FROM pg_locks JOIN pg_class ON oid = relation
                   WHERE database = $1::oid AND mode = 'AccessExclusiveLock' AND granted AND relfilenode = 0 AND relkind IN ('r', 't', 'i'))";

#[derive(Deserialize)]
struct ConcurrentActivity {
    /// The start of the oldest transaction that is executing a statement, in Unix time.
    oldest_start: Option<f64>,
    is_mapped_catalog_locked: bool,
}

pub struct OrphanedFile {
    pub locator: RelationLocator,
    pub path: String,
    pub size_bytes: u64,
}

/// Sorted by path. `None` if that cannot be determined now, as on a standby, which cannot see the primary's sessions.
pub fn find_orphaned_files(snapshot: &MvccSnapshot) -> Result<Option<Vec<OrphanedFile>>> {
    if server::in_recovery() {
        return Ok(None);
    }
    Ok(targets::try_scan_relation(snapshot, PG_CLASS, find_unreferenced_files)?.ok().flatten())
}

fn find_unreferenced_files(pg_class: &Relation) -> Result<Option<Vec<OrphanedFile>>> {
    let (snapshot, referenced) = (pg_class.snapshot(), list_referenced_locators(pg_class)?);
    let mut candidates: Vec<(RelationLocator, DirEntry)> = Vec::new();
    for (tablespace, directory) in files::list_database_directories(server::get_database_oid()) {
        for entry in files::iter_entries(directory) {
            let locator = RelationLocator::parse(tablespace, &files::get_entry_name(&entry));
            // A dropped relation leaves an empty file until the next checkpoint.
            if let Some(locator) = locator.filter(|locator| !referenced.contains(locator))
                && files::measure_entry(&entry) > 0
            {
                candidates.push((locator, entry));
            }
        }
    }
    if candidates.is_empty() {
        return Ok(Some(Vec::new()));
    }

    // The order matters. A backend that is not in `activity` has already written its tuple or unlinked its file.
    spi::execute(snapshot, "SELECT pg_stat_clear_snapshot()", &[])?;
    let read_activity = || spi::query_tuples(snapshot, ACTIVITY_SQL, &[server::get_database_oid().into()]);
    let activity: Option<ConcurrentActivity> = acl::run_as_superuser(snapshot, read_activity)?.pop();
    let Some(activity) = activity.filter(|activity| !activity.is_mapped_catalog_locked) else { return Ok(None) };
    let mut excluded = list_referenced_locators(pg_class)?;
    let mut orphans = Vec::new();
    for (locator, entry) in candidates {
        let Ok(metadata) = entry.metadata() else { continue };
        let change_time = metadata.mtime() as f64 + metadata.mtime_nsec() as f64 / 1e9;
        if activity.oldest_start.is_some_and(|start| change_time + CLOCK_TOLERANCE_SECONDS >= start) {
            excluded.insert(locator);
        } else if metadata.is_file() && metadata.len() > 0 {
            orphans.push(OrphanedFile {
                locator,
                path: entry.path().display().to_string(),
                size_bytes: metadata.len(),
            });
        }
    }
    orphans.retain(|file| !excluded.contains(&file.locator));
    orphans.sort_by(|left, right| left.path.cmp(&right.path));
    Ok(Some(orphans))
}

/// A tuple counts unless its transaction aborted: after a committed DROP, the server itself removes the files.
fn list_referenced_locators(pg_class: &Relation) -> Result<HashSet<RelationLocator>> {
    let snapshot = pg_class.snapshot();
    let sql = "SELECT dattablespace FROM pg_database WHERE oid = $1::oid";
    let default_tablespace: Oid =
        spi::query_value(snapshot, sql, &[server::get_database_oid().into()])?.unwrap_or_default();
    let (mut locators, mut mapped_relations) = (HashSet::new(), Vec::new());
    class_tuples::for_each_class_tuple(pg_class, |tuple| {
        let tablespace = if tuple.tablespace == Oid::INVALID { default_tablespace } else { tuple.tablespace };
        if tuple.status == TupleStatus::Aborted {
            return;
        }
        if tuple.filenode != Oid::INVALID {
            locators.insert(RelationLocator { tablespace, filenode: tuple.filenode, is_temporary: tuple.is_temporary });
        } else if tuple.tablespace == Oid::INVALID && b"rti".contains(&tuple.kind) {
            mapped_relations.push(tuple.oid);
        }
    })?;
    let sql = "SELECT filenode FROM unnest($1::oid[]) relation, pg_relation_filenode(relation) filenode WHERE filenode IS NOT NULL";
    for filenode in spi::query_column(snapshot, sql, &[spi::format_oid_array(&mapped_relations)])? {
        locators.insert(RelationLocator { tablespace: default_tablespace, filenode, is_temporary: false });
    }
    Ok(locators)
}
