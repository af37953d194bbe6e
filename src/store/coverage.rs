//! The tables that database-wide reports and bloat snapshots cover, and the display names of their TOAST relations.

/// An SQL condition on pg_class joined with pg_namespace. It includes the system catalogs.
pub const COVERED_TABLE_CONDITION: &str =
    "relkind IN ('r', 'm') AND nspname NOT IN ('information_schema', 'bench_lab')";

/// A TOAST relation and its index are named after their table, because their own names contain an OID.
/// The view bench_lab.bloat uses the same suffixes.
pub const TOAST_SUFFIX: &str = " (toast)";
pub const TOAST_INDEX_SUFFIX: &str = " (toast index)";

/// A query for each relation in a partition or inheritance tree, and its root. With several roots, the oldest counts.
pub const ROOT_TABLES_SQL: &str = "
    WITH RECURSIVE tree (member_oid, root_oid) AS (
        SELECT inhparent, inhparent FROM pg_inherits link WHERE NOT EXISTS (SELECT FROM pg_inherits WHERE inhrelid = link.inhparent)
        UNION SELECT inhrelid, root_oid FROM tree JOIN pg_inherits ON inhparent = member_oid)
    SELECT member_oid, min(root_oid) AS root_oid FROM tree GROUP BY 1";

/// A query for the relations that a bloat snapshot covers. Shared catalogs belong to the extension's database, and only
/// the relations of another database need their file's path stored.
pub fn build_monitored_sql(is_extension_database: bool) -> String {
    format!(
        include_str!("monitored.sql"),
        is_covered = build_monitored_condition(is_extension_database),
        toast_suffix = TOAST_SUFFIX,
        toast_index_suffix = TOAST_INDEX_SUFFIX,
        root_tables = ROOT_TABLES_SQL,
        file_path = if is_extension_database { "NULL::text" } else { "pg_relation_filepath(part.oid)" }
    )
}

/// An SQL condition on pg_class, with the alias `heap`, joined with pg_namespace.
pub fn build_monitored_condition(is_extension_database: bool) -> String {
    format!("{COVERED_TABLE_CONDITION} AND relpersistence <> 't' AND ({is_extension_database} OR NOT heap.relisshared)")
}
