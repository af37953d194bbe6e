CREATE FUNCTION bench_lab.measure_fork(path text, listed_at timestamptz) RETURNS bigint
LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'pg_bench_lab_measure_fork';
COMMENT ON FUNCTION bench_lab.measure_fork IS 'Internal: the size of a relation file with all its segments, or NULL if it does not exist or was emptied after listed_at; takes no lock';

CREATE FUNCTION bench_lab.list_file_systems() RETURNS TABLE (location text, used_bytes bigint, free_bytes bigint)
LANGUAGE c ROWS 2 AS 'MODULE_PATHNAME', 'pg_bench_lab_list_file_systems';
COMMENT ON FUNCTION bench_lab.list_file_systems IS 'Internal: the used and free space of each file system of the cluster';

-- A rewrite or a DROP empties the old file, and a truncation shortens it. So the file's size tells in any database how much
-- of the stored bloat is gone.
CREATE VIEW bench_lab.current_relations AS
SELECT database_id, series, relid, table_oid, relation, table_name, root_name, is_catalog, part, status, held_xid, (figures).*,
       CASE WHEN database_id <> 0 THEN file_path WHEN pg_relation_filenode(relid) = (figures).filenode THEN pg_relation_filepath(relid) END AS path
FROM bench_lab.current_store;
COMMENT ON VIEW bench_lab.current_relations IS 'Internal: current_store with the path of the file that was measured';

-- The readings of one subject are summed: the parts of a catalog, or the partitions and children of a table.
CREATE VIEW bench_lab.relation_readings AS
WITH stored AS NOT MATERIALIZED (
    SELECT database_id, series, relation, table_name, root_name, is_catalog, part, status, (figures).* FROM bench_lab.current_store)
SELECT database_id, series, 'catalog_bloat' AS name, table_name AS subject, (reclaimable_bytes + held_bytes)::float8 AS value
FROM stored WHERE is_catalog
UNION ALL
SELECT database_id, series, 'catalog_truncation', relation, coalesce(truncatable_bytes, reclaimable_bytes) FROM stored WHERE is_catalog AND part = 'heap'
UNION ALL
SELECT database_id, series, CASE WHEN part LIKE '%index' THEN 'index_bloat' ELSE 'table_bloat' END, coalesce(root_name, relation), reclaimable_bytes
FROM stored WHERE NOT is_catalog AND status <> 'invalid' AND (advice IS NOT NULL OR part IN ('heap', 'toast'))
UNION ALL
SELECT database_id, series, 'invalid_index', relation, greatest(size_bytes, 1) FROM stored WHERE status = 'invalid' AND advice IS NOT NULL
UNION ALL
SELECT database_id, series, 'failed_inserts', coalesce(root_name, relation), failed_insert_bytes FROM stored WHERE failed_insert_bytes > 0 AND NOT is_catalog
UNION ALL
SELECT database_id, series, 'toast_oids', relation, items * 100 / bench_lab.get_toast_oid_limit() FROM stored WHERE part = 'toast' AND items > 0;
COMMENT ON VIEW bench_lab.relation_readings IS 'Internal: the value in the latest bloat snapshot for each relation and per-relation threshold';

-- Holders are read at query time, because advice to terminate a backend must not be stale. A relation's held_bytes are
-- attributed to each holder whose xid is at least as old as held_xid and whose scope covers the relation.
CREATE VIEW bench_lab.horizon_readings AS
WITH held_space AS MATERIALIZED (
    SELECT database AS affected_database, age(held_xid::text::xid) AS deleter_xid_age, is_catalog,
           database_id = 0 AND (SELECT relisshared FROM pg_class WHERE oid = relid) AS is_shared, sum(held_bytes) AS bytes
    FROM bench_lab.current_relations JOIN bench_lab.databases USING (database_id)
    WHERE CASE WHEN held_xid IS NOT NULL THEN bench_lab.measure_fork(path, now()) > 0 END GROUP BY 1, 2, 3, 4),
holder AS (
    SELECT kind, holder, database, scope, max(xid_age) AS xid_age, min(since) AS since, min(certain_since) AS certain_since,
           min(application_name) AS application_name, min(remedy) AS remedy, sum(held_bytes) AS held_bytes
    FROM bench_lab.list_horizon_holders((SELECT jsonb_agg(database) FROM bench_lab.databases WHERE database_oid IS NOT NULL)) holder,
         LATERAL (SELECT sum(bytes) FROM held_space
                  WHERE affected_database = holder.affected_database AND deleter_xid_age <= age(xid)
                    AND CASE scope WHEN 'all' THEN true WHEN 'catalogs' THEN is_catalog ELSE is_shared END) space (held_bytes)
    WHERE xid_age > 0 AND NOT is_inherited GROUP BY 1, 2, 3, 4)
SELECT name, kind || ' ' || holder AS subject, value,
       format('%s %s holds back the xmin horizon%s by %s transactions', kind, holder,
              CASE scope WHEN 'catalogs' THEN ' of the catalogs' WHEN 'shared_catalogs' THEN ' of the shared catalogs' END, xid_age)
           || coalesce(', for ' || round(seconds) * interval '1 s', '') || coalesce(', and retains ' || pg_size_pretty(held_bytes), '')
           || coalesce(' (application ' || nullif(application_name, '') || ')', '') AS message,
       remedy AS advice, database
FROM holder,
     -- Non-NULL held_bytes proves that the holder's MVCC snapshot predates its current statement.
     CAST(extract(epoch FROM clock_timestamp() - CASE WHEN held_bytes IS NULL THEN certain_since ELSE since END) AS float8) seconds,
     LATERAL (VALUES ('horizon_time', seconds), ('horizon_xids', xid_age), ('horizon_held', held_bytes)) reading (name, value)
WHERE scope <> 'shared_catalogs' OR name = 'horizon_held';
COMMENT ON VIEW bench_lab.horizon_readings IS 'Internal: the current value of each horizon threshold for each holder of the xmin horizon';

CREATE VIEW bench_lab.latest_snapshots AS
SELECT database, latest.*, last_status
FROM bench_lab.databases,
     LATERAL (SELECT status FROM bench_lab.snapshot_store WHERE database_id = databases.database_id ORDER BY snapshot_id DESC LIMIT 1) attempt (last_status),
     LATERAL (SELECT * FROM bench_lab.snapshot_store WHERE database_id = databases.database_id AND status = 'ok'
              ORDER BY snapshot_id DESC LIMIT 1) latest
WHERE database_oid IS NOT NULL;
COMMENT ON VIEW bench_lab.latest_snapshots IS 'Internal: the last successful bloat snapshot of each existing database';

-- There is at most one alert for each kind and subject.
CREATE VIEW bench_lab.database_readings AS
WITH latest AS MATERIALIZED (SELECT * FROM bench_lab.latest_snapshots),
forecast AS MATERIALIZED (SELECT * FROM bench_lab.forecasts WHERE growth_per_day > 0),
-- Near wraparound, VACUUM (FREEZE) would not finish before the remaining transaction IDs are consumed.
database_ages AS MATERIALIZED (
    SELECT datname, xids, multixacts, CASE
        WHEN NOT datallowconn THEN '-- only autovacuum can connect to that database: check the server log for autovacuum failures'
        WHEN datname <> current_database() THEN '-- connect to that database, release its xmin horizon, and run VACUUM'
        ELSE CASE WHEN greatest(xids, multixacts) < 2e9 THEN 'VACUUM (FREEZE);' ELSE 'VACUUM;' END
             || ' -- takes SHARE UPDATE EXCLUSIVE on each table in turn; first end the xmin horizon holders that vacuum_horizon() lists' END AS advice,
           (datname = current_database())::int + datallowconn::int AS preference
    FROM pg_database, age(datfrozenxid) xids, mxid_age(datminmxid) multixacts
    -- datconnlimit = -2 marks a database left invalid by an interrupted DROP DATABASE. The server ignores it too.
    WHERE datconnlimit <> -2)
SELECT name, value, format('large objects have grown by %s (%s) in %s, to %s', objects, pg_size_pretty(bytes),
                           date_trunc('second', latest.taken_at - earlier.taken_at), latest.large_objects) AS message,
       CASE latest.database_id WHEN 0 THEN '' ELSE '-- with the extension in that database: ' END
           || 'SELECT * FROM lo_orphans(); -- lists unreferenced large objects; lo_dump_estimate() estimates the memory usage of pg_dump' AS advice,
       database, database AS subject
FROM latest,
     LATERAL (SELECT * FROM bench_lab.snapshot_store first
              WHERE first.taken_at >= latest.taken_at - interval '7 days' AND first.database_id = latest.database_id
                AND first.large_objects IS NOT NULL ORDER BY first.taken_at LIMIT 1) earlier,
     LATERAL (SELECT latest.large_objects - earlier.large_objects, latest.large_object_bytes - earlier.large_object_bytes) growth (objects, bytes),
     LATERAL (VALUES ('large_object_count', objects), ('large_object_bytes', bytes)) reading (name, value)
UNION ALL
SELECT 'orphaned_files', bytes, format('%s of files belong to no relation, such as %s', pg_size_pretty(bytes), path),
       'SELECT * FROM get_disk_usage() WHERE category = ''orphaned_files''; -- lists them, and deletes nothing', database, database
FROM latest,
     LATERAL (SELECT orphaned_bytes - sum(value::bigint - coalesce(size, 0))::bigint, min(key) FILTER (WHERE size > 0)
              FROM jsonb_each_text(orphaned_files), pg_stat_file(key, true)) remaining (bytes, path)
WHERE orphaned_bytes > 0 AND path IS NOT NULL
UNION ALL
SELECT 'retained_wal', retained_bytes,
       format('%s retains %s of WAL', CASE kind WHEN 'slot' THEN 'replication slot ' || holder ELSE 'archiving' END, pg_size_pretty(retained_bytes)),
       advice, database, kind || holder
FROM bench_lab.retained_wal WHERE is_stalled OR retained_bytes > pg_size_bytes(current_setting('max_wal_size'))
UNION ALL
SELECT 'disk_full', days,
       format('the file system of the %s has %s free; at %s per day it is full on %s', location, pg_size_pretty(free_bytes),
              pg_size_pretty(growth_per_day), to_char(now() + least(days, 1e5) * interval '1 day', 'YYYY-MM-DD')),
       'SELECT * FROM get_disk_usage() LIMIT 20; -- shows what uses the space, and what can be reclaimed', NULL, location
FROM forecast JOIN bench_lab.list_file_systems() ON (resource, name) = ('disk', location), CAST(free_bytes::float8 / growth_per_day AS float8) days
UNION ALL
-- Up to autovacuum_freeze_max_age, a growing age is normal. The server stops assigning IDs 3 million before 2^31.
(SELECT 'wraparound', days,
        format('database %I has the transaction ID age %s; at %s transactions per day, wraparound protection blocks writes on %s',
               datname, xids, growth_per_day, to_char(now() + least(days, 1e5) * interval '1 day', 'YYYY-MM-DD')), advice, datname, ''
 FROM forecast, database_ages, greatest((2144483647 - xids)::float8 / growth_per_day, 0) days
 WHERE resource = 'transaction_ids' AND xids > 1.2 * current_setting('autovacuum_freeze_max_age')::bigint ORDER BY 2, preference DESC LIMIT 1)
UNION ALL
(SELECT 'xid_age', greatest(xids, multixacts),
        format('in database %I, the transaction ID age is %s and the multixact ID age is %s; wraparound protection blocks writes near 2,100,000,000',
               datname, xids, multixacts), advice, datname, ''
 FROM database_ages ORDER BY 2 DESC, preference DESC LIMIT 1)
UNION ALL
-- An SLRU segment has 32 pages of 1,636 members. Only vacuuming the database with the oldest multixact frees segments.
SELECT 'multixact_members', percent,
       format('%s%% of the multixact member space is in use, and row locks that require a multixact fail when it is exhausted; database %I has the oldest multixact',
              round(percent::numeric, 4)::float8, datname), advice, datname, ''
FROM (SELECT count(*) * 32 * 1636 * 100 / 4294967296::float8 FROM pg_ls_dir('pg_multixact/members')) used (percent),
     (SELECT * FROM database_ages ORDER BY multixacts DESC, preference DESC LIMIT 1) oldest
UNION ALL
-- A database that was covered only once or twice, and not by the newest bloat snapshot, has no schedule.
SELECT 'schedule', extract(epoch FROM snapshot_age), 'the last bloat snapshot was taken ' || date_trunc('second', snapshot_age) || ' ago',
       CASE WHEN EXISTS (SELECT FROM bench_lab.database_store) THEN 'SELECT bloat_snapshot(databases => ''%'');' ELSE 'SELECT bloat_snapshot();' END
           || ' -- and check why the scheduled job has stopped, or bench_lab.snapshots.status', database, ''
FROM latest, LATERAL (SELECT clock_timestamp() - taken_at) since (snapshot_age),
     LATERAL (SELECT count(*), max(gap) FROM (
                  SELECT taken_at - lag(taken_at) OVER (ORDER BY taken_at) FROM (
                      SELECT taken_at FROM bench_lab.snapshot_store WHERE database_id = latest.database_id ORDER BY snapshot_id DESC LIMIT 11) recent
              ) gaps (gap)) history (snapshot_count, longest_gap)
WHERE snapshot_age > 2 * coalesce(longest_gap, '0') AND last_status <> 'closed'
  AND (snapshot_count >= 3 OR snapshot_id = (SELECT max(snapshot_id) FROM latest));
COMMENT ON VIEW bench_lab.database_readings IS 'Internal: the current value for each threshold of a database or of the cluster';
