//! Measured DDL footprints, by name.

use common::error::{Error, Result};
use common::sqlstate::SqlState;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::storage;
use crate::pg::catalog::acl;
use crate::pg::executor::spi;
use crate::pg::utils::elog;
use crate::pg::version;
use crate::pg::xact::Transaction;

pub fn save_footprints(transaction: &Transaction, name: &str, footprints: &[impl Serialize]) -> Result<()> {
    let (user, is_superuser) = (acl::get_current_user(), acl::is_superuser(transaction));
    storage::execute_write(transaction, || {
        let is_name_in_use = spi::query_value::<bool>(
            transaction,
            "SELECT EXISTS (SELECT FROM bench_lab.builtin_ddl WHERE name = $1)
                 OR EXISTS (SELECT FROM bench_lab.footprints WHERE name = $1 AND owner <> pg_get_userbyid($2::oid))",
            &[name.into(), user.into()],
        )?;
        if is_name_in_use == Some(true) && !is_superuser {
            return Err(Error::new(
                SqlState::DUPLICATE_OBJECT,
                format!("footprint \"{name}\" is built in or belongs to another role"),
            )
            .hint("Choose another name."));
        }
        spi::execute(transaction, "DELETE FROM bench_lab.footprint_store WHERE name = $1", &[name.into()])?;
        spi::execute(
            transaction,
            "INSERT INTO bench_lab.footprint_store
             SELECT $1, catalog, net_rows, row_versions, heap_bytes, index_bytes, $3, now(), pg_get_userbyid($4::oid)
             FROM jsonb_populate_recordset(NULL::bench_lab.footprint_store, $2)",
            &[name.into(), serde_json::to_value(footprints)?, version::MAJOR_VERSION.into(), user.into()],
        )
    })
}

pub fn load_footprints<T: DeserializeOwned>(transaction: &Transaction, name: &str) -> Result<Vec<T>> {
    #[derive(Deserialize)]
    struct StoredFootprint<T> {
        server_version: u32,
        #[serde(flatten)]
        footprint: T,
    }
    let view = if storage::is_readable(transaction)? { "footprints" } else { "builtin_footprints" };
    let sql = format!("SELECT * FROM bench_lab.{view} WHERE name = $1 ORDER BY heap_bytes DESC, catalog");
    let stored: Vec<StoredFootprint<T>> = spi::query_rows(transaction, &sql, &[name.into()])?;
    let Some(StoredFootprint { server_version, .. }) = stored.first() else {
        let valid_names: Vec<String> =
            spi::query_column(transaction, &format!("SELECT DISTINCT name FROM bench_lab.{view} ORDER BY 1"), &[])?;
        return Err(Error::new(SqlState::UNDEFINED_OBJECT, format!("footprint \"{name}\" does not exist")).hint(
            format!(
                "Specify one of {}, or store a footprint with ddl_footprint(..., name => ...).",
                valid_names.join(", ")
            ),
        ));
    };
    if *server_version != version::MAJOR_VERSION {
        let message =
            format!("footprint \"{name}\" was measured on PostgreSQL {server_version}, whose catalogs differ");
        elog::report_warning(&Error::new(SqlState::WARNING, message).hint(
            "Measure it again with ddl_footprint. The DDL of the built-in footprints is in bench_lab.builtin_ddl.",
        ));
    }
    Ok(stored.into_iter().map(|stored| stored.footprint).collect())
}
