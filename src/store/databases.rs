//! The ids of the monitored databases. Call these functions as the extension's owner.

use std::collections::HashMap;

use common::error::Result;
use common::ids::Oid;
use serde::Deserialize;

use crate::pg::executor::spi;
use crate::pg::xact::Transaction;

#[derive(Clone, Copy, Deserialize)]
pub struct MonitoredDatabase {
    pub id: i32,
    /// Of its last bloat snapshot.
    pub elapsed_micros: Option<i64>,
}

pub fn list_monitored_databases(transaction: &Transaction) -> Result<HashMap<Oid, MonitoredDatabase>> {
    let sql = "SELECT database_oid, database_id,
                      (SELECT elapsed FROM bench_lab.snapshot_store WHERE database_id = databases.database_id ORDER BY snapshot_id DESC LIMIT 1)
               FROM bench_lab.databases WHERE database_oid IS NOT NULL";
    let rows: Vec<(Oid, i32, Option<i64>)> = spi::query_tuples(transaction, sql, &[])?;
    Ok(rows.into_iter().map(|(oid, id, elapsed_micros)| (oid, MonitoredDatabase { id, elapsed_micros })).collect())
}

/// Records the current OID and name of another database, and returns its id, which is a new one if `id` is `None`.
pub fn register_database(transaction: &Transaction, id: Option<i32>, oid: Oid, name: &str) -> Result<i32> {
    let sql = "INSERT INTO bench_lab.database_store AS stored
               SELECT coalesce($1::int, max(database_id) + 1, 1), $2::oid, $3 FROM bench_lab.database_store
               ON CONFLICT (database_id) DO UPDATE SET (database_oid, name) = ($2::oid, $3) WHERE (stored.database_oid, stored.name) IS DISTINCT FROM ($2::oid, $3)
               RETURNING database_id";
    Ok(spi::query_value(transaction, sql, &[id.into(), oid.into(), name.into()])?.or(id).unwrap_or_default())
}

/// The dropped databases whose relations are still in current_store.
pub fn list_dropped_databases(transaction: &Transaction) -> Result<Vec<i32>> {
    let sql = "SELECT database_id FROM bench_lab.databases
               WHERE database_oid IS NULL AND database_id IN (SELECT database_id FROM bench_lab.current_store)";
    spi::query_column(transaction, sql, &[])
}
