CREATE TYPE bench_lab.bloat_row AS (
    relation regclass, table_name regclass, part text, access_method text, status text, method text,
    size_bytes bigint, rebuilt_bytes bigint, rebuilt_low_bytes bigint, rebuilt_high_bytes bigint,
    reclaimable_bytes bigint, reclaimable_percent numeric, held_bytes bigint, cause text, advice text,
    reorder_saves_bytes bigint, better_column_order text);
COMMENT ON TYPE bench_lab.bloat_row IS 'Result row of table_bloat() and bloat_report()';

CREATE FUNCTION table_bloat(rel regclass, sample float8 DEFAULT NULL, seed bigint DEFAULT NULL)
RETURNS SETOF bench_lab.bloat_row
LANGUAGE c ROWS 5 SUPPORT bench_lab.scan_privileges AS 'MODULE_PATHNAME', 'pg_bench_lab_table_bloat';
COMMENT ON FUNCTION table_bloat(regclass, float8, bigint) IS
    'Computes the bloat of a table, its TOAST relation and each index from their predicted sizes after VACUUM FULL';

CREATE FUNCTION bloat_report(
    schema_like text DEFAULT '%', min_bytes bench_lab.quantity DEFAULT '0', sample float8 DEFAULT NULL, budget interval DEFAULT NULL,
    seed bigint DEFAULT NULL)
RETURNS SETOF bench_lab.bloat_row
LANGUAGE c SUPPORT bench_lab.scan_privileges AS 'MODULE_PATHNAME', 'pg_bench_lab_bloat_report';
COMMENT ON FUNCTION bloat_report IS 'Returns table_bloat() for all tables in the database, most bloated first';

CREATE VIEW bench_lab.bloat AS
SELECT CASE WHEN length(name) > 34 THEN left(name, 15) || '...' || right(name, 16) ELSE name END
           AS relation,
       pg_size_pretty(size_bytes) AS size,
       CASE WHEN method <> 'exact' THEN '~' ELSE '' END || pg_size_pretty(reclaimable_bytes) AS reclaimable,
       round(reclaimable_percent) AS percent,
       pg_size_pretty(held_bytes) AS held,
       CASE WHEN status <> 'ok' THEN status ELSE cause END AS cause
FROM bloat_report('%'::text, '0'::bench_lab.quantity, NULL::float8, NULL::interval, NULL::bigint),
     LATERAL (SELECT CASE part WHEN 'toast' THEN table_name::text || ' (toast)'
                               WHEN 'toast_index' THEN table_name::text || ' (toast index)'
                               ELSE relation::text END) named (name);
COMMENT ON VIEW bench_lab.bloat IS 'bloat_report() formatted for a 120-column terminal, with human-readable sizes; ~ marks an estimate';

CREATE FUNCTION catalog_bloat_report()
RETURNS TABLE (
    catalog text, status text, checked_at timestamptz, relation_size bigint, relation_pages bigint, index_bytes bigint,
    reclaimable_bytes bigint, held_bytes bigint, truncatable_pages bigint,
    table_len bigint, tuple_count bigint, tuple_len bigint, tuple_percent float8,
    dead_tuple_count bigint, dead_tuple_len bigint, dead_tuple_percent float8, free_space bigint, free_percent float8,
    n_live_tup bigint, n_dead_tup bigint, last_vacuum timestamptz, last_autovacuum timestamptz,
    last_analyze timestamptz, last_autoanalyze timestamptz, advice text)
LANGUAGE c ROWS 64 SUPPORT bench_lab.scan_privileges AS 'MODULE_PATHNAME', 'pg_bench_lab_catalog_bloat_report';
COMMENT ON FUNCTION catalog_bloat_report() IS 'Returns the reclaimable space and tuple statistics of each system catalog, most bloated first';
