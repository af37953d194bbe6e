//! Finds the consumers that would receive each row that compaction moves, as an UPDATE.

use common::error::Result;
use common::ids::Oid;

use crate::pg::catalog::syscache;
use crate::pg::executor::spi;
use crate::pg::version;
use crate::pg::xact::Transaction;

/// Describes a publication or a replication slot that covers `table`. pgoutput sends only published tables, and
/// pgrepack only the table of its own REPACK.
pub fn find_consumer(transaction: &Transaction, table: Oid) -> Result<Option<String>> {
    let schema_condition = match version::HAS_SCHEMA_PUBLICATIONS {
        true => {
            "OR oid IN (SELECT pnpubid FROM pg_publication_namespace JOIN pg_class c ON relnamespace = pnnspid WHERE c.oid = ANY ($2::oid[]))"
        }
        false => "",
    };
    let sql = format!(
        "SELECT consumer FROM (
             SELECT format('publication \"%s\"', pubname) FROM pg_publication
             WHERE pubupdate AND (puballtables OR oid IN (SELECT prpubid FROM pg_publication_rel WHERE prrelid = ANY ($2::oid[])) {schema_condition})
             UNION ALL
             SELECT format('logical replication slot \"%s\"', slot_name) FROM pg_replication_slots
             WHERE database = current_database() AND plugin NOT IN ('pgoutput', 'pgrepack')) found (consumer)
         WHERE EXISTS (SELECT FROM pg_class WHERE oid = $1::oid AND relkind = 'r' AND relpersistence = 'p')"
    );
    let ancestors = syscache::get_partition_ancestors(transaction, table);
    spi::query_value(transaction, &sql, &[table.into(), spi::format_oid_array(&ancestors)])
}
