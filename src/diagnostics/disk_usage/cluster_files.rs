//! Measures the files that belong to no database and are not WAL: temporary files, logs and the server's own state.

use std::collections::BTreeMap;
use std::fs::DirEntry;
use std::path::PathBuf;

use common::error::Result;

use super::row::{DiskCategory, DiskItem};
use crate::diagnostics::scan::database_list::Database;
use crate::diagnostics::scan::files;
use crate::pg::executor::spi;
use crate::pg::xact::Transaction;

/// The name of the directory of temporary files, and the prefix of each, which the PID of its backend follows.
const TEMPORARY_PREFIX: &str = "pgsql_tmp";
/// Measured elsewhere, or entry by entry.
const KNOWN_DIRECTORIES: [&str; 4] = ["base", "global", "pg_tblspc", "pg_wal"];
/// Any role may know these names. Other file names are as private as pg_ls_dir.
const SERVER_DIRECTORIES: &str = "log pg_commit_ts pg_dynshmem pg_logical pg_multixact pg_notify pg_replslot pg_serial pg_snapshots \
    pg_stat pg_stat_tmp pg_subtrans pg_twophase pg_xact";
/// Smaller entries are summed.
const MIN_NAMED_BYTES: u64 = 1 << 20;

pub fn measure_other_files(transaction: &Transaction, databases: &[Database]) -> Result<Vec<DiskItem>> {
    let mut entries: Vec<DirEntry> = files::iter_entries(".").collect();
    entries.retain(|entry| !KNOWN_DIRECTORIES.contains(&files::get_entry_name(entry).as_str()));
    // A tablespace's location, or pg_wal's, may be inside the data directory.
    let links = files::iter_entries("pg_tblspc").map(|link| link.path()).chain(["pg_wal".into()]);
    let locations: Vec<PathBuf> = links.filter_map(|link| link.canonicalize().ok()).collect();
    entries.retain(|entry| {
        !entry.path().canonicalize().is_ok_and(|path| locations.iter().any(|location| location.starts_with(&path)))
    });
    for link in files::iter_entries("pg_tblspc") {
        entries.extend(files::iter_entries(link.path()).filter(|entry| !files::is_own_version_directory(entry)));
    }
    let mut temporary_bytes = BTreeMap::<Option<i32>, u64>::new();
    for entry in files::list_tablespace_directories().iter().flat_map(|(_, directory)| files::iter_entries(directory)) {
        let name = files::get_entry_name(&entry);
        if name == TEMPORARY_PREFIX {
            for file in files::iter_entries(entry.path()) {
                *temporary_bytes.entry(parse_owner_pid(&file)).or_default() += files::measure_entry(&file);
            }
        } else if !name.parse().is_ok_and(|oid: u32| databases.iter().any(|database| database.oid.0 == oid)) {
            entries.push(entry);
        }
    }
    let mut items = describe_entries(transaction, &entries)?;
    for (pid, size_bytes) in temporary_bytes {
        items.push(describe_temporary_files(transaction, pid, size_bytes)?);
    }
    Ok(items)
}

fn parse_owner_pid(file: &DirEntry) -> Option<i32> {
    files::get_entry_name(file).strip_prefix(TEMPORARY_PREFIX)?.split('.').next()?.parse().ok()
}

fn describe_entries(transaction: &Transaction, entries: &[DirEntry]) -> Result<Vec<DiskItem>> {
    let sql = "SELECT has_function_privilege('pg_ls_dir(text)', 'EXECUTE')";
    let can_list_files = spi::query_value(transaction, sql, &[])? == Some(true);
    let (mut items, mut unnamed_bytes) = (Vec::new(), 0);
    for entry in entries {
        let (size_bytes, path) = (files::measure_entry(entry), entry.path().display().to_string());
        let path = path.strip_prefix("./").unwrap_or(&path);
        if size_bytes >= MIN_NAMED_BYTES && (can_list_files || SERVER_DIRECTORIES.split(' ').any(|name| name == path)) {
            items.push(DiskItem::new(DiskCategory::Other, path, size_bytes));
        } else {
            unnamed_bytes += size_bytes;
        }
    }
    items.push(DiskItem::new(DiskCategory::Other, "other files", unnamed_bytes));
    Ok(items)
}

fn describe_temporary_files(transaction: &Transaction, pid: Option<i32>, size_bytes: u64) -> Result<DiskItem> {
    let sql = "SELECT datname FROM pg_stat_activity WHERE pid = $1";
    let sessions: Vec<Option<String>> = spi::query_column(transaction, sql, &[pid.unwrap_or(0).into()])?;
    let (object, advice) = match pid {
        Some(pid) if !sessions.is_empty() => (
            format!("session {pid}"),
            format!(
                "SELECT * FROM pg_stat_activity WHERE pid = {pid}; -- its sort or hash exceeds work_mem: the files are removed when \
                 the statement ends or is canceled, and temp_file_limit limits them"
            ),
        ),
        _ => (
            pid.map_or(TEMPORARY_PREFIX.to_owned(), |pid| format!("ended session {pid}")),
            "-- no session uses these files; the server removes those that a crash has left at its next start"
                .to_owned(),
        ),
    };
    let item = DiskItem::new(DiskCategory::TemporaryFiles, object, size_bytes);
    Ok(DiskItem { database: sessions.into_iter().flatten().next(), advice: Some(advice), ..item })
}
