//! The alert thresholds and mutes of single tables, which are stored by name, so that they survive a restore.

use common::error::{Error, Result};
use common::sqlstate::SqlState;
use serde::Deserialize;
use serde_json::Value;

use super::coverage::ROOT_TABLES_SQL;
use super::storage;
use crate::pg::catalog::acl;
use crate::pg::executor::spi;
use crate::pg::xact::Transaction;

const TABLE_THRESHOLDS: [&str; 7] = [
    "catalog_bloat",
    "catalog_truncation",
    "failed_inserts",
    "index_bloat",
    "invalid_index",
    "table_bloat",
    "toast_oids",
];

#[derive(Deserialize)]
pub struct ThresholdTarget {
    table_name: String,
    name: Option<String>,
    database: Option<String>,
}

impl ThresholdTarget {
    /// Returns the key of table_threshold_store.
    fn resolve(&self, transaction: &Transaction) -> Result<Vec<Value>> {
        let name = self.name.as_ref().map(|name| name.trim().to_lowercase());
        if let Some(name) = name.as_deref().filter(|name| !TABLE_THRESHOLDS.contains(name)) {
            return Err(Error::invalid(format!(
                "threshold \"{name}\" does not exist, or does not apply to single tables"
            ))
            .hint(format!("Specify one of {}.", TABLE_THRESHOLDS.join(", "))));
        }
        let current_database: Option<String> = spi::query_value(transaction, "SELECT current_database()", &[])?;
        let other_database = self.database.as_deref().filter(|&database| Some(database) != current_database.as_deref());
        let (table, root) = match other_database {
            None => self.find_local_table(transaction)?,
            Some(database) => self.find_monitored_table(transaction, database)?,
        };
        if table != root {
            return Err(Error::new(SqlState::WRONG_OBJECT_TYPE, format!("{table} is a partition or child of {root}"))
                .hint("Alerts are summed under the root table, so specify that."));
        }
        Ok(vec![other_database.unwrap_or_default().into(), table.into(), name.unwrap_or_default().into()])
    }

    /// Returns the qualified names of the table and of its root.
    fn find_local_table(&self, transaction: &Transaction) -> Result<(String, String)> {
        let sql = "SELECT pg_catalog.to_regclass($1)::pg_catalog.oid AS oid";
        let rows: Vec<Value> = spi::query_with_user_search_path(transaction, sql, &[self.table_name.as_str().into()])?;
        let parameters: Vec<Value> = rows.into_iter().map(|row| row["oid"].clone()).collect();
        if parameters.iter().all(Value::is_null) {
            return Err(Error::new(
                SqlState::UNDEFINED_TABLE,
                format!("relation \"{}\" does not exist", self.table_name),
            )
            .hint("For a table in another monitored database, specify the argument database."));
        }
        let sql = format!(
            "SELECT pg_class.oid::regclass::text, coalesce(root_oid, pg_class.oid)::regclass::text
             FROM pg_class LEFT JOIN ({ROOT_TABLES_SQL}) roots ON member_oid = oid
             WHERE oid = coalesce((SELECT indrelid FROM pg_index WHERE indexrelid = $1::oid), $1::oid) AND relkind IN ('r', 'm', 'p')"
        );
        // regclass omits the schema of a catalog.
        let qualify = |name: String| if name.contains('.') { name } else { format!("pg_catalog.{name}") };
        let names = spi::query_tuples(transaction, &sql, &parameters)?
            .pop()
            .map(|(table, root)| (qualify(table), qualify(root)));
        names.ok_or_else(|| {
            Error::new(SqlState::WRONG_OBJECT_TYPE, format!("\"{}\" is not a table", self.table_name))
                .hint("Specify a table or a materialized view. Its thresholds apply to its indexes too.")
        })
    }

    /// A name without a schema is looked up in `public` and `pg_catalog`. An index stands for its table.
    fn find_monitored_table(&self, transaction: &Transaction, database: &str) -> Result<(String, String)> {
        let role = acl::get_current_user();
        let find_table = || {
            let sql = "SELECT database_id FROM bench_lab.database_readers JOIN bench_lab.databases USING (database_id, database)
                       WHERE database = $1 AND role_oid = $2::oid AND database_oid IS NOT NULL";
            let id: i32 = spi::query_value(transaction, sql, &[database.into(), role.into()])?.ok_or_else(|| {
                Error::new(
                    SqlState::UNDEFINED_DATABASE,
                    format!("database \"{database}\" is not monitored, or closed to this role"),
                )
                .hint("bench_lab.snapshots lists the monitored databases.")
            })?;
            let sql = "SELECT owner, coalesce(root_name, owner)
                       FROM bench_lab.current_store, LATERAL (VALUES (relation, table_name), (root_name, root_name)) named (name, owner),
                            unnest(ARRAY[trim($2), lower(trim($2)), quote_ident($2), (SELECT string_agg(quote_ident(part), '.') FROM unnest(
                                string_to_array(replace($2, '\"', ''), '.')) part)]) typed (typed_name)
                       WHERE database_id = $1 AND (name IN (typed_name, 'public.' || typed_name, 'pg_catalog.' || typed_name)
                                                   OR quote_ident($3) || '.' || name = typed_name)
                       ORDER BY 1 DESC LIMIT 1";
            Ok(spi::query_tuples(transaction, sql, &[id.into(), self.table_name.as_str().into(), database.into()])?
                .pop())
        };
        acl::run_as_extension_owner(transaction, find_table)?.ok_or_else(|| {
            let message =
                format!("table \"{}\" is not in the last bloat snapshot of database \"{database}\"", self.table_name);
            Error::new(SqlState::UNDEFINED_TABLE, message)
                .hint("Specify the name with its schema, as bloat_alerts() shows it.")
        })
    }

    fn write(&self, transaction: &Transaction, statements: &[&str], values: &[Value]) -> Result<()> {
        let parameters = [self.resolve(transaction)?.as_slice(), values].concat();
        let cleanup_sql = "DELETE FROM bench_lab.table_threshold_store
                           WHERE coalesce(warning, critical, min_percent) IS NULL AND (muted_until > now()) IS NOT TRUE";
        storage::execute_write(transaction, || {
            statements.iter().chain([&cleanup_sql]).try_for_each(|sql| spi::execute(transaction, sql, &parameters))
        })
    }

    /// `values` are the warning and the critical value, and `min_percent`.
    pub fn set_threshold(&self, transaction: &Transaction, values: [Value; 3]) -> Result<()> {
        if self.name.is_none() {
            return Err(Error::new(SqlState::NULL_NOT_ALLOWED, "name must not be NULL"));
        }
        let statements = [
            "SELECT bench_lab.check_threshold(name, unit, coalesce($4::numeric, least(warning::numeric, $5::numeric)),
                                              coalesce($5::numeric, greatest(critical::numeric, $4::numeric)), $6::numeric)
             FROM bench_lab.thresholds WHERE name = $3",
            "INSERT INTO bench_lab.table_threshold_store VALUES ($1, $2, $3, $4::float8, $5::float8, $6::float8)
             ON CONFLICT (database, table_name, name) DO UPDATE
             SET (warning, critical, min_percent) = (excluded.warning, excluded.critical, excluded.min_percent)",
        ];
        self.write(transaction, &statements, &values)
    }

    /// `None` mutes indefinitely. 0 without a threshold's name ends all mutes of the table. Returns the end of the mute.
    pub fn mute(&self, transaction: &Transaction, duration_micros: Option<u64>) -> Result<Option<i64>> {
        let statements = [
            "UPDATE bench_lab.table_threshold_store SET muted_until = NULL WHERE (database, table_name, $3, $4::bigint) = ($1, $2, '', 0)",
            "INSERT INTO bench_lab.table_threshold_store (database, table_name, name, muted_until)
             VALUES ($1, $2, $3, coalesce(now() + $4::bigint * interval '1 us', 'infinity'))
             ON CONFLICT (database, table_name, name) DO UPDATE SET muted_until = excluded.muted_until",
        ];
        self.write(transaction, &statements, &[duration_micros.into()])?;
        let sql = "SELECT coalesce(now() + $1::bigint * interval '1 us', 'infinity')";
        spi::query_value(transaction, sql, &[duration_micros.into()])
    }
}
