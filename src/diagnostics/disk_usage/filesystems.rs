//! The used and free space of the file systems that hold the cluster.

use std::collections::HashSet;
use std::os::unix::fs::MetadataExt;

use common::error::Result;
use serde::Serialize;

use crate::pg::executor::spi;
use crate::pg::xact::Transaction;

#[derive(Serialize)]
pub struct FileSystem {
    /// The first of the cluster's directories on it.
    pub location: String,
    pub used_bytes: u64,
    /// Excludes the space that is reserved for root.
    pub free_bytes: u64,
}

pub fn list_file_systems(transaction: &Transaction) -> Result<Vec<FileSystem>> {
    let sql = "SELECT 'tablespace ' || quote_ident(spcname), 'pg_tblspc/' || oid FROM pg_tablespace ORDER BY oid";
    let mut locations: Vec<(String, String)> =
        vec![("data directory".to_owned(), "base".to_owned()), ("pg_wal".to_owned(), "pg_wal".to_owned())];
    locations.extend(spi::query_tuples(transaction, sql, &[])?);
    let (mut devices, mut file_systems) = (HashSet::new(), Vec::new());
    for (location, path) in locations {
        // The two built-in tablespaces have no such path.
        if let (Ok(metadata), Ok(space)) = (std::fs::metadata(&path), rustix::fs::statvfs(&path))
            && devices.insert(metadata.dev())
        {
            let used_bytes = space.f_blocks.saturating_sub(space.f_bfree) * space.f_frsize;
            file_systems.push(FileSystem { location, used_bytes, free_bytes: space.f_bavail * space.f_frsize });
        }
    }
    Ok(file_systems)
}
