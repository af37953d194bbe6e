//! The databases that a call covers, and whether the caller may connect to each.

use common::error::{Error, Result};
use common::ids::Oid;
use common::sqlstate::SqlState;
use serde::Deserialize;

use super::targets::ScanStatus;
use crate::pg::executor::spi;
use crate::pg::server;
use crate::pg::xact::Transaction;

#[derive(Deserialize)]
pub struct Database {
    pub oid: Oid,
    pub name: String,
    /// Anything but `Ok` is the reason not to connect.
    pub status: ScanStatus,
}

impl Database {
    pub fn is_current(&self) -> bool {
        self.oid == server::get_database_oid()
    }
}

/// datconnlimit is -2 after an interrupted DROP DATABASE. The server enforces no connection limit for a background worker.
const DATABASES_SQL: &str = "
    SELECT pg_database.oid, datname AS name,
           CASE WHEN datname = current_database() THEN 'ok'
                WHEN datconnlimit = -2 THEN 'dropped'
                WHEN NOT datallowconn THEN 'closed'
                WHEN NOT rolcanlogin OR has_database_privilege(pg_database.oid, 'CONNECT') IS NOT TRUE
                     OR NOT rolsuper AND 0 IN (datconnlimit, rolconnlimit) THEN 'denied'
                ELSE 'ok' END AS status
    FROM pg_database, pg_roles
    WHERE rolname = current_user AND coalesce(datname LIKE $1, datname = current_database()) ORDER BY datname";

/// `pattern` is a LIKE pattern, and `None` is the current database.
pub fn list_databases(transaction: &Transaction, pattern: Option<&str>) -> Result<Vec<Database>> {
    let databases: Vec<Database> = spi::query_rows(transaction, DATABASES_SQL, &[pattern.into()])?;
    if !databases.is_empty() {
        return Ok(databases);
    }
    let message = format!("no database matches \"{}\"", pattern.unwrap_or_default());
    Err(Error::new(SqlState::UNDEFINED_DATABASE, message)
        .hint("Specify one LIKE pattern, such as '%' for all databases. It is case-sensitive and takes no quotes."))
}
