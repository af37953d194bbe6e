-- WAL is retained in whole segments, from a holder's oldest required one to the one before the current.
CREATE VIEW bench_lab.retained_wal AS
WITH wal AS (
    SELECT segment_bytes, floor((CASE WHEN pg_is_in_recovery() THEN greatest(pg_last_wal_receive_lsn(), pg_last_wal_replay_lsn())
                                      ELSE pg_current_wal_lsn() END - '0/0') / segment_bytes) AS current_segment
    FROM pg_size_bytes(current_setting('wal_segment_size')) segment_bytes),
holder (holder, kind, database, first_segment, is_stalled, advice) AS (
    SELECT slot_name::text, 'slot', database::text, floor((restart_lsn - '0/0') / segment_bytes), NOT active,
           CASE WHEN pg_is_in_recovery() AND to_jsonb(slot) -> 'synced' = 'true' THEN '-- it follows the slot of the same name on the primary: check that one'
                WHEN active THEN '-- its consumer is connected but lags: see pg_stat_replication; max_slot_wal_keep_size limits what a slot retains'
                ELSE format('SELECT pg_drop_replication_slot(%L); -- only if its consumer will never reconnect: a dropped slot cannot be '
                            'restored; the next checkpoint then removes or recycles the WAL', slot_name) END
    FROM pg_replication_slots slot, wal WHERE wal_status IS DISTINCT FROM 'lost'
    UNION ALL
    -- A segment's name is its timeline, then the high and the low part of its number.
    SELECT 'archive', 'archive', NULL,
           (SELECT min(('x' || substr(name, 9, 8))::bit(32)::bigint * (4294967296 / segment_bytes) + ('x' || substr(name, 17, 8))::bit(32)::bigint)
            FROM pg_ls_dir('pg_wal/archive_status') name WHERE name ~ '^[0-9A-F]{24}[.]ready$'),
           is_failing,
           CASE WHEN is_failing THEN format('-- archiving of %s has failed: see the server log, and fix archive_command or its destination', last_failed_wal)
                ELSE '-- archiving lags, hangs or has no command: see pg_stat_archiver and archive_command' END
    FROM wal, pg_stat_archiver, coalesce(last_failed_time > coalesce(last_archived_time, '-infinity'), false) is_failing
    WHERE current_setting('archive_mode') = ANY (ARRAY['always', CASE WHEN NOT pg_is_in_recovery() THEN 'on' END]))
SELECT holder, kind, database, ((current_segment - first_segment) * segment_bytes)::bigint AS retained_bytes, is_stalled, advice
FROM holder, wal WHERE first_segment < current_segment;
COMMENT ON VIEW bench_lab.retained_wal IS 'Internal: the WAL that each replication slot and the archiver retain';

CREATE FUNCTION get_disk_usage(budget interval DEFAULT '60s')
RETURNS TABLE (
    database text, category text, object text, status text, size_bytes bigint, reclaimable_bytes bigint, advice text,
    held_bytes bigint, method text, reclaimable_low_bytes bigint, reclaimable_high_bytes bigint)
LANGUAGE c SUPPORT bench_lab.scan_privileges AS 'MODULE_PATHNAME', 'pg_bench_lab_get_disk_usage';
COMMENT ON FUNCTION get_disk_usage IS 'Accounts for the disk space of the whole cluster, with the reclaimable part of each item, largest first';

CREATE FUNCTION bench_lab.list_bloat_by_table()
RETURNS TABLE (table_name regclass, size_bytes bigint, reclaimable_bytes bigint, held_bytes bigint, cause text)
LANGUAGE c SUPPORT bench_lab.scan_privileges AS 'MODULE_PATHNAME', 'pg_bench_lab_list_bloat_by_table';
COMMENT ON FUNCTION bench_lab.list_bloat_by_table IS 'Internal: the rows of bench_lab.bloat_by_table';

CREATE VIEW bench_lab.bloat_by_table AS SELECT * FROM bench_lab.list_bloat_by_table();
COMMENT ON VIEW bench_lab.bloat_by_table IS 'The bloat of each table with its TOAST, indexes, partitions and children, and its main cause, most bloated first';

CREATE FUNCTION explain_bloat(rel regclass, observe interval DEFAULT '5s')
RETURNS TABLE (rank int, cause text, object text, evidence text, recurs boolean, remedy_sql text)
LANGUAGE c ROWS 3 SUPPORT bench_lab.scan_privileges AS 'MODULE_PATHNAME', 'pg_bench_lab_explain_bloat';
COMMENT ON FUNCTION explain_bloat IS 'Observes a table''s workload, and returns the causes of its bloat with their remedies, most important first';

CREATE FUNCTION project_catalog_growth(period interval DEFAULT '1 hour', traffic_factor float8 DEFAULT 1, observe interval DEFAULT '5s')
RETURNS TABLE (catalog text, status text, tuples_per_second float8, rows bigint, heap_bytes bigint)
LANGUAGE c ROWS 10 SUPPORT bench_lab.scan_privileges AS 'MODULE_PATHNAME', 'pg_bench_lab_project_catalog_growth';
COMMENT ON FUNCTION project_catalog_growth IS 'Measures the current rate of writes to each system catalog, and projects its growth, assuming no vacuum';

CREATE FUNCTION find_redundant_indexes()
RETURNS TABLE (
    index_name regclass, table_name regclass, reason text, covered_by regclass, size_bytes bigint, drop_sql text, caveat text,
    unused_since timestamptz)
LANGUAGE c ROWS 10 SUPPORT bench_lab.scan_privileges AS 'MODULE_PATHNAME', 'pg_bench_lab_find_redundant_indexes';
COMMENT ON FUNCTION find_redundant_indexes IS 'Lists the indexes that are invalid, covered by another index or unused, largest first';
