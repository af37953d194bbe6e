CREATE FUNCTION bench_lab.get_calling_role() RETURNS oid
LANGUAGE c STABLE AS 'MODULE_PATHNAME', 'pg_bench_lab_get_calling_role';
COMMENT ON FUNCTION bench_lab.get_calling_role IS 'Internal: returns the session''s current role, or NULL in a maintenance command that runs as the table owner';

CREATE FUNCTION bench_lab.choose_tree_advice(members jsonb) RETURNS text
LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'pg_bench_lab_choose_tree_advice';
COMMENT ON FUNCTION bench_lab.choose_tree_advice IS 'Internal: one statement for the bloated partitions or children of a table';

CREATE VIEW bench_lab.relation_alerts AS
WITH candidate AS MATERIALIZED (
    SELECT database_id, name, subject
    FROM bench_lab.relation_readings
    JOIN (SELECT name, min(warning) AS warning FROM (SELECT name, warning::float8 FROM bench_lab.thresholds
          UNION ALL SELECT name, warning FROM bench_lab.table_threshold_store) every_threshold GROUP BY 1) lowest USING (name)
    WHERE value > 0 GROUP BY 1, 2, 3 HAVING sum(value) >= min(warning)),
measured AS MATERIALIZED (
    SELECT name, subject, value, stored.*,
           bench_lab.measure_fork(path, CASE candidate.database_id WHEN 0 THEN 'infinity' ELSE (
               SELECT taken_at FROM bench_lab.snapshot_store WHERE database_id = candidate.database_id AND status = 'ok' ORDER BY snapshot_id DESC LIMIT 1) END) AS file_bytes
    FROM candidate JOIN bench_lab.relation_readings USING (database_id, name, subject) JOIN bench_lab.current_relations stored USING (series)),
member AS MATERIALIZED (
    SELECT measured.*, databases.database, kind, remaining, coalesce(subject = root_name, false) AS is_in_tree,
           coalesce(own.warning, least(common.warning::float8, own.critical)) AS warning,
           coalesce(own.critical, greatest(common.critical::float8, own.warning)) AS critical,
           coalesce(own.min_percent, common.min_percent::float8, 0) AS min_percent, least(file_bytes, size_bytes) AS current_bytes,
           -- After a rename, the stored advice could refer to a different table.
           database_id <> 0 OR coalesce(to_regclass(measured.table_name) = table_oid
               AND to_regclass(CASE part WHEN 'index' THEN relation ELSE measured.table_name END) IN (relid, table_oid), false) AS has_current_name
    FROM measured JOIN bench_lab.databases USING (database_id) JOIN bench_lab.thresholds common USING (name)
    CROSS JOIN LATERAL (SELECT CASE database_id WHEN 0 THEN '' ELSE database END, coalesce(root_name, measured.table_name),
                               greatest(value - CASE measured.name WHEN 'toast_oids' THEN 0 ELSE greatest(size_bytes - file_bytes, 0) END, 0))
         derived (key_database, key_table, remaining)
    LEFT JOIN bench_lab.table_threshold_store own ON (own.database, own.table_name, own.name) = (key_database, key_table, measured.name)
    WHERE (file_bytes > 0 OR file_bytes = size_bytes) AND NOT EXISTS (
        SELECT FROM bench_lab.table_threshold_store mute
        WHERE (mute.database, mute.table_name) = (key_database, key_table) AND mute.name IN ('', measured.name) AND muted_until > now())),
-- A tree also has an alert if its bloated members are a small part of it.
total AS (
    SELECT database_id, name, subject, sum(remaining) AS total_value, sum(current_bytes) AS total_bytes,
           count(DISTINCT table_oid) FILTER (WHERE remaining > 0) AS table_count,
           jsonb_agg(jsonb_build_object(
               'table_name', CASE database_id WHEN 0 THEN '' ELSE quote_ident(database) || '.' END || table_name, 'size_bytes', current_bytes,
               'reclaimable_bytes', remaining::bigint, 'held_bytes', held_bytes, 'truncatable_bytes', CASE WHEN file_bytes >= size_bytes THEN truncatable_bytes END,
               'table_oid', coalesce(table_oid::bigint, 0), 'compactable_root', CASE WHEN database_id = 0 AND to_regclass(root_name) IS NOT NULL
                   AND coalesce(cause, '') NOT IN ('a dropped column', 'older storage settings') THEN root_name END))
               FILTER (WHERE is_in_tree AND name = 'table_bloat' AND has_current_name AND status = 'ok') AS members
    FROM member GROUP BY 1, 2, 3
    HAVING sum(remaining) >= min(warning) AND 100 * sum(remaining) >= min(min_percent) * sum(current_bytes)
        OR sum(remaining) FILTER (WHERE is_in_tree AND 100 * remaining >= min_percent * current_bytes) >= min(warning)),
exceeded AS (
    SELECT DISTINCT ON (database_id, name, subject) *, bench_lab.choose_tree_advice(members) AS tree_advice
    FROM total JOIN member USING (database_id, name, subject) ORDER BY database_id, name, subject, remaining DESC)
SELECT database_id, database, total_value >= critical AS is_critical, kind, subject AS relation, total_value / warning AS threshold_ratio,
       format(CASE name WHEN 'catalog_bloat' THEN '%1$s of %2$s, including indexes, is bloat'
                        WHEN 'catalog_truncation' THEN 'the next VACUUM may truncate up to %1$s of trailing empty pages, under an ACCESS EXCLUSIVE lock that blocks other sessions'
                        WHEN 'invalid_index' THEN 'invalid index occupies %2$s'
                        WHEN 'failed_inserts' THEN 'dead tuples from failed inserts occupy %1$s of %2$s'
                        WHEN 'toast_oids' THEN '%4$s%% of the TOAST OIDs (chunk_id) are in use; inserts stall near exhaustion'
                        ELSE 'a rebuild would reclaim %1$s of %2$s (%3$s)' END,
              pg_size_pretty(total_value::bigint), pg_size_pretty(total_bytes), cause, round(total_value::numeric, 4)::float8)
           || CASE WHEN is_in_tree THEN format(', in %s of its partitions or children; the most in %s', table_count, exceeded.relation) ELSE '' END AS message,
       CASE WHEN name = 'failed_inserts' THEN '-- INSERT ... ON CONFLICT DO NOTHING leaves no dead tuple; see failed_insert_report() for details'
            WHEN name = 'toast_oids' THEN '-- delete and vacuum old rows, or partition the table: each partition has its own TOAST OID space'
            WHEN name = 'catalog_truncation'
            THEN 'VACUUM (TRUNCATE, INDEX_CLEANUP ON) ' || CASE database_id WHEN 0 THEN '' ELSE quote_ident(database) || '.' END || subject
                 || '; -- takes ACCESS EXCLUSIVE while it truncates, which also blocks new connections: run it during low load, before autovacuum does'
            -- The index may have become valid since the bloat snapshot, and only its own database can tell.
            WHEN name = 'invalid_index' AND database_id <> 0
            THEN format('DO %L; -- drops the index if it is still invalid; takes ACCESS EXCLUSIVE on its table, and fails after a lock_timeout of 100ms if that is in use',
                        format('BEGIN SET LOCAL lock_timeout = 100; IF (SELECT NOT indisvalid FROM pg_catalog.pg_index WHERE indexrelid = %s AND indexrelid = %L::pg_catalog.regclass) '
                               'THEN DROP INDEX %s; END IF; END', relid, quote_ident(database) || '.' || subject, quote_ident(database) || '.' || subject))
            WHEN tree_advice IS NOT NULL THEN tree_advice
            WHEN is_in_tree AND name = 'index_bloat' AND bool_or(name = 'table_bloat') OVER (PARTITION BY database_id, subject)
            THEN '-- first run the advice of the table_bloat alert on this table'
            WHEN advice IS NULL THEN '-- see table_bloat(): the reclaimable space is too small to justify a lock, and VACUUM makes it reusable'
            WHEN NOT has_current_name THEN NULL
            -- One rewrite covers the heap, the TOAST relation and all indexes of a table.
            WHEN row_number() OVER (PARTITION BY database_id, table_oid, advice, name IN ('failed_inserts', 'toast_oids', 'catalog_truncation')
                                    ORDER BY part LIKE '%index', total_value DESC) > 1
            THEN '-- the advice of another alert on this table also resolves this alert'
            WHEN database_id <> 0 THEN advice || '; the names are as of the last bloat snapshot'
            ELSE advice END AS advice
FROM exceeded;
COMMENT ON VIEW bench_lab.relation_alerts IS 'Internal: the alerts of tables, indexes and catalogs, in all monitored databases';

-- PL/pgSQL caches the plan. Planning this query costs more than executing it.
CREATE FUNCTION bloat_alerts() RETURNS TABLE (severity text, kind text, relation text, message text, advice text, database text)
LANGUAGE plpgsql STABLE SECURITY DEFINER ROWS 10 SUPPORT bench_lab.scan_privileges
SET search_path = pg_catalog, pg_temp SET jit = off SET IntervalStyle = postgres AS $$
#variable_conflict use_column
BEGIN
    RETURN QUERY
    WITH threshold AS MATERIALIZED (SELECT name, kind, warning::float8, critical::float8, unit = 'days' AS is_countdown FROM bench_lab.thresholds),
    readable AS MATERIALIZED (
        SELECT 0 AS database_id UNION SELECT database_id FROM bench_lab.database_readers WHERE role_oid = (SELECT bench_lab.get_calling_role())),
    attempt AS MATERIALIZED (
        SELECT * FROM bench_lab.databases,
             LATERAL (SELECT status, errors FROM bench_lab.snapshot_store WHERE database_id = databases.database_id ORDER BY snapshot_id DESC LIMIT 1) latest
        WHERE database_oid IS NOT NULL),
    alert (is_critical, kind, relation, message, advice, database, threshold_ratio) AS (
        SELECT is_critical, kind, relation, message, advice, database, threshold_ratio FROM bench_lab.relation_alerts JOIN readable USING (database_id)
        UNION ALL
        (SELECT DISTINCT ON (kind, subject) critical_ratio >= 1, kind, NULL, message, advice, database, warning_ratio
         FROM (SELECT name, value, message, advice, database, subject FROM bench_lab.database_readings
               UNION ALL SELECT name, value, message, advice, database, subject FROM bench_lab.horizon_readings) reading
         JOIN threshold USING (name),
              LATERAL (SELECT CASE WHEN is_countdown THEN warning / greatest(value, 1e-9) ELSE value / warning END,
                              CASE WHEN is_countdown THEN critical / greatest(value, 1e-9) ELSE value / critical END) ratios (warning_ratio, critical_ratio)
         WHERE warning_ratio >= 1 ORDER BY kind, subject, critical_ratio DESC)
        UNION ALL
        SELECT false, 'schedule', NULL, 'no bloat snapshot has succeeded in this database, so it is not monitored',
               'SELECT bloat_snapshot(); -- and schedule it; if it is already scheduled, check the job log for errors', NULL, 1
        WHERE NOT EXISTS (SELECT FROM bench_lab.snapshot_store)
        UNION ALL
        SELECT true, 'damaged', relation, 'a page is corrupted or unreadable',
               '-- see the server log for the block number; use amcheck to check for further corruption', database, 1
        FROM bench_lab.current_store stored JOIN attempt USING (database_id) JOIN readable USING (database_id) WHERE stored.status = 'damaged'
        UNION ALL
        SELECT false, 'snapshot', NULL,
               CASE WHEN status <> 'ok' THEN 'the last bloat snapshot could not scan this database: ' || status
                    WHEN database_id IN (TABLE readable) THEN 'the last bloat snapshot is incomplete: ' || errors
                    ELSE 'the last bloat snapshot is incomplete' END,
               CASE status WHEN 'denied' THEN '-- grant CONNECT on it to the role that takes bloat snapshots'
                           WHEN 'no_worker' THEN '-- increase max_worker_processes'
                           WHEN 'over_budget' THEN '-- increase the budget of bloat_snapshot()'
                           WHEN 'ok' THEN NULL ELSE '-- see the server log' END, database, 1
        FROM attempt WHERE errors IS NOT NULL OR status NOT IN ('ok', 'closed', 'locked', 'dropped'))
    SELECT CASE WHEN is_critical THEN 'critical' ELSE 'warning' END, kind, relation, message, advice, coalesce(database, current_database()::text) COLLATE "default"
    FROM alert ORDER BY is_critical DESC, threshold_ratio DESC;
END $$;
COMMENT ON FUNCTION bloat_alerts() IS 'Returns an alert for each exceeded threshold in bench_lab.thresholds, or no rows if there is none';

CREATE VIEW bench_lab.alerts AS SELECT severity, kind, relation, message, advice, database FROM bloat_alerts();
COMMENT ON VIEW bench_lab.alerts IS 'bloat_alerts() as a view, for postgres_fdw';
