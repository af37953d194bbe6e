//! Lists and measures files, which takes no lock. Paths are relative to the data directory, a backend's working directory.
//! Files are created and removed concurrently, so one that cannot be read counts as absent.

use std::fs::{self, DirEntry, Metadata};
use std::io;
use std::path::{Path, PathBuf};
use std::time::{SystemTime, UNIX_EPOCH};

use common::ids::Oid;

use crate::pg::ipc::interrupt;
use crate::pg::version;

/// 2000-01-01, the epoch of a TimestampTz, in Unix time.
const POSTGRES_EPOCH_MICROS: i64 = 946_684_800_000_000;
pub const DEFAULT_TABLESPACE: Oid = Oid(1663);
pub const GLOBAL_TABLESPACE: Oid = Oid(1664);

pub fn iter_entries(directory: impl AsRef<Path>) -> impl Iterator<Item = DirEntry> {
    fs::read_dir(directory).into_iter().flatten().flatten().inspect(|_| interrupt::check_for_interrupts())
}

pub fn get_entry_name(entry: &DirEntry) -> String {
    entry.file_name().to_string_lossy().into_owned()
}

/// The size of a file, or of all files under a directory. A symbolic link is not followed.
pub fn measure_entry(entry: &DirEntry) -> u64 {
    match entry.metadata() {
        Ok(metadata) if metadata.is_dir() => measure_directory(entry.path()),
        Ok(metadata) if metadata.is_file() => metadata.len(),
        _ => 0,
    }
}

pub fn measure_directory(directory: impl AsRef<Path>) -> u64 {
    iter_entries(directory).map(|entry| measure_entry(&entry)).sum()
}

/// The size of a relation fork with all its segments. `None` if it does not exist.
pub fn measure_fork(path: &str) -> Option<u64> {
    let later_segments = (1..).map_while(|segment| fs::metadata(format!("{path}.{segment}")).ok());
    Some(fs::metadata(path).ok()?.len() + later_segments.map(|metadata| metadata.len()).sum::<u64>())
}

/// The time that `get_time` reads from a file's metadata, as a TimestampTz.
pub fn read_file_time(path: impl AsRef<Path>, get_time: fn(&Metadata) -> io::Result<SystemTime>) -> Option<i64> {
    let time = get_time(&fs::metadata(path).ok()?).ok()?;
    Some(time.duration_since(UNIX_EPOCH).ok()?.as_micros() as i64 - POSTGRES_EPOCH_MICROS)
}

/// Whether an entry of a tablespace's location belongs to this major version.
pub fn is_own_version_directory(entry: &DirEntry) -> bool {
    get_entry_name(entry).starts_with(&format!("PG_{}_", version::MAJOR_VERSION))
}

/// The directory in which each tablespace has a subdirectory for each database.
pub fn list_tablespace_directories() -> Vec<(Oid, PathBuf)> {
    let mut directories = vec![(DEFAULT_TABLESPACE, PathBuf::from("base"))];
    for link in iter_entries("pg_tblspc") {
        let Ok(tablespace) = get_entry_name(&link).parse() else { continue };
        for entry in iter_entries(link.path()).filter(is_own_version_directory) {
            directories.push((Oid(tablespace), entry.path()));
        }
    }
    directories
}

pub fn list_database_directories(database: Oid) -> Vec<(Oid, PathBuf)> {
    let tablespaces = list_tablespace_directories().into_iter();
    tablespaces.map(|(tablespace, directory)| (tablespace, directory.join(database.to_string()))).collect()
}

/// Identifies the files of one relation in a database, as `RelFileLocator` does.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct RelationLocator {
    pub tablespace: Oid,
    pub filenode: Oid,
    pub is_temporary: bool,
}

impl RelationLocator {
    /// Parses a name of the form `[tBACKEND_]FILENODE[_FORK][.SEGMENT]`.
    pub fn parse(tablespace: Oid, file_name: &str) -> Option<Self> {
        let (name, segment) = file_name.split_once('.').unwrap_or((file_name, "0"));
        let name = ["_fsm", "_vm", "_init"].iter().find_map(|fork| name.strip_suffix(fork)).unwrap_or(name);
        let temporary_parts = name.strip_prefix('t').and_then(|name| name.split_once('_'));
        let (backend, filenode) = temporary_parts.unwrap_or(("0", name));
        segment.parse::<u32>().and(backend.parse::<u32>()).ok()?;
        Some(Self { tablespace, filenode: Oid(filenode.parse().ok()?), is_temporary: temporary_parts.is_some() })
    }
}
