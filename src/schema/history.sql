-- In every table, database_id 0 is this database, which has no row here. database_oid is NULL after a restore, which
-- changes OIDs, and the database is then matched by name.
CREATE TABLE bench_lab.database_store (database_id int PRIMARY KEY, database_oid oid, name text NOT NULL);
COMMENT ON TABLE bench_lab.database_store IS 'Internal: the other databases that bloat snapshots have covered';

CREATE VIEW bench_lab.databases AS
SELECT database_id, coalesce(datname::text, name) AS database, oid AS database_oid
FROM bench_lab.database_store LEFT JOIN pg_database ON coalesce(database_oid = oid, name = datname) AND datname <> current_database()
UNION ALL
SELECT 0, datname::text, oid FROM pg_database WHERE datname = current_database();
COMMENT ON VIEW bench_lab.databases IS 'Internal: the current name and OID of each monitored database; the OID is NULL if it has been dropped';

CREATE VIEW bench_lab.database_readers AS
SELECT database_id, database, rolname AS role_name, pg_roles.oid AS role_oid
FROM bench_lab.databases LEFT JOIN pg_database ON oid = database_oid, pg_roles
WHERE database_id = 0 OR rolsuper
   OR datallowconn AND rolcanlogin AND 0 NOT IN (datconnlimit, rolconnlimit) AND has_database_privilege(pg_roles.oid, database_oid, 'CONNECT');
COMMENT ON VIEW bench_lab.database_readers IS 'Internal: the roles that may see the relation names of each monitored database';

CREATE TABLE bench_lab.snapshot_store (
    snapshot_id bigserial, taken_at timestamptz NOT NULL, elapsed interval NOT NULL,
    tables_scanned int, tables_unchanged int, tables_waiting int, errors text,
    large_objects bigint, large_object_bytes bigint, xid_age bigint, multixact_age bigint,
    horizon_holder text, horizon_xid_age bigint,
    history_bytes bigint NOT NULL,
    database_id int NOT NULL DEFAULT 0, status text NOT NULL DEFAULT 'ok', orphaned_bytes bigint, orphaned_files jsonb,
    PRIMARY KEY (database_id, snapshot_id));
COMMENT ON TABLE bench_lab.snapshot_store IS 'Internal: base table of bench_lab.snapshots';
COMMENT ON SEQUENCE bench_lab.snapshot_store_snapshot_id_seq IS 'Internal: sequence for snapshot_id';
CREATE INDEX ON bench_lab.snapshot_store (taken_at);

-- resource is 'disk', 'retained_wal' or 'transaction_ids'.
CREATE TABLE bench_lab.cluster_store (
    taken_at timestamptz NOT NULL, resource text NOT NULL, name text NOT NULL, used bigint NOT NULL, remaining bigint,
    snapshot_id bigint NOT NULL, PRIMARY KEY (taken_at, snapshot_id, resource, name));
COMMENT ON TABLE bench_lab.cluster_store IS 'Internal: the cluster-wide measurements of each bloat snapshot';

CREATE TYPE bench_lab.figures AS (
    method text, size_bytes bigint, reclaimable_bytes bigint, held_bytes bigint, failed_insert_bytes bigint, items bigint,
    truncatable_bytes bigint, cause text, advice text, filenode oid);
COMMENT ON TYPE bench_lab.figures IS 'Internal: the statistics that a bloat snapshot records for a relation';

-- A relation's statistics are stored once for each range of bloat snapshots in which they are unchanged. series identifies
-- a relation across renames and rebuilds.
CREATE TABLE bench_lab.current_store (
    series bigint PRIMARY KEY, relid oid NOT NULL, table_oid oid NOT NULL, relation text NOT NULL, table_name text NOT NULL,
    is_catalog boolean NOT NULL, part text NOT NULL, status text NOT NULL, figures bench_lab.figures,
    first_snapshot bigint NOT NULL, held_xid bigint, database_id int NOT NULL DEFAULT 0, root_name text, file_path text);
COMMENT ON TABLE bench_lab.current_store IS 'Internal: the statistics of each relation in the latest bloat snapshot';

CREATE TABLE bench_lab.past_store (
    series bigint NOT NULL, first_snapshot bigint NOT NULL, last_snapshot bigint NOT NULL,
    size_bytes bigint, reclaimable_bytes bigint, held_bytes bigint, failed_insert_bytes bigint, items bigint,
    relid oid NOT NULL, is_catalog boolean NOT NULL, relation text NOT NULL, table_name text NOT NULL,
    part text NOT NULL, status text NOT NULL, method text, database_id int NOT NULL DEFAULT 0, root_name text,
    PRIMARY KEY (last_snapshot, series, first_snapshot));
COMMENT ON TABLE bench_lab.past_store IS 'Internal: relation statistics superseded by a later bloat snapshot';

-- Not dumped, because a restore changes OIDs. While it is empty, relations are matched by name only.
CREATE TABLE bench_lab.visit_store (
    table_oid oid, visited_in bigint NOT NULL, signature bigint, glance bigint, page_limit bigint,
    database_id int NOT NULL DEFAULT 0, PRIMARY KEY (database_id, table_oid));
COMMENT ON TABLE bench_lab.visit_store IS 'Internal: the bloat snapshot that last scanned each table, and the table''s change-detection fingerprints at that time';

CREATE VIEW bench_lab.spans AS
SELECT * FROM bench_lab.past_store
UNION ALL
SELECT series, first_snapshot, 9223372036854775807, (figures).size_bytes, (figures).reclaimable_bytes, (figures).held_bytes,
       (figures).failed_insert_bytes, (figures).items, relid, is_catalog, relation, table_name, part, status, (figures).method,
       database_id, root_name
FROM bench_lab.current_store;
COMMENT ON VIEW bench_lab.spans IS 'Internal: all stored relation statistics, each with the range of bloat snapshots in which it is valid';

CREATE VIEW bench_lab.snapshots AS
SELECT snapshot_id, taken_at, elapsed, tables_scanned, tables_unchanged, tables_waiting,
       CASE WHEN database_id IN (SELECT database_id FROM bench_lab.database_readers WHERE role_name = current_user) THEN errors END AS errors,
       large_objects, large_object_bytes, xid_age, multixact_age, horizon_holder, horizon_xid_age, database, status, orphaned_bytes
FROM bench_lab.snapshot_store JOIN bench_lab.databases USING (database_id);
COMMENT ON VIEW bench_lab.snapshots IS 'One row per bloat snapshot and database: its status, table counts, errors and database-level metrics';

-- A reader's own conditions may be evaluated before the join, so the names are also masked. A security barrier would
-- prevent the use of the indexes.
CREATE VIEW bench_lab.bloat_history AS
WITH readable AS MATERIALIZED (SELECT database_id, database FROM bench_lab.database_readers WHERE role_name = current_user),
snapshot AS NOT MATERIALIZED (SELECT * FROM bench_lab.snapshot_store JOIN readable USING (database_id) WHERE status = 'ok')
SELECT snapshot_id, taken_at, CASE WHEN is_catalog THEN 'catalog' WHEN part LIKE 'toast%' THEN 'toast' ELSE 'relation' END AS kind,
       series, relid, CASE WHEN is_readable THEN relation END AS relation, CASE WHEN is_readable THEN table_name END AS table_name,
       part, spans.status, method, size_bytes, reclaimable_bytes, held_bytes, failed_insert_bytes,
       items, NULL::bigint AS xid_age, NULL::text AS holder, database, CASE WHEN is_readable THEN coalesce(root_name, table_name) END AS root_table
FROM (SELECT *, database_id = ANY (ARRAY(SELECT database_id FROM readable)) AS is_readable FROM bench_lab.spans) spans
JOIN snapshot ON snapshot.database_id = spans.database_id AND snapshot_id BETWEEN first_snapshot AND last_snapshot
UNION ALL
SELECT snapshot_id, taken_at, 'large_objects', NULL, NULL, NULL, NULL, NULL, 'ok', NULL, large_object_bytes, NULL, NULL, NULL,
       large_objects, NULL, NULL, database, NULL
FROM snapshot WHERE large_objects IS NOT NULL
UNION ALL
SELECT snapshot_id, taken_at, 'horizon', NULL, NULL, NULL, NULL, NULL, 'ok', NULL, NULL, NULL, NULL, NULL, NULL, horizon_xid_age, horizon_holder,
       database, NULL
FROM snapshot WHERE horizon_xid_age IS NOT NULL;
COMMENT ON VIEW bench_lab.bloat_history IS 'For each bloat snapshot and database, one row per relation, one for large objects and one for the xmin horizon';

-- A rate requires three bloat snapshots over 12 hours, and a line that explains at least half of the variance.
CREATE VIEW bench_lab.forecasts AS
SELECT resource, name, used, remaining, round(growth_per_day)::bigint AS growth_per_day,
       CASE WHEN days <= 3650 THEN date_trunc('minute', taken_at + days * interval '1 day') END AS exhausted_at
FROM (SELECT resource, name, CASE WHEN count(*) >= 3 AND max(taken_at) - min(taken_at) >= '12 hours' AND regr_r2(used, day) >= 0.5
                                  THEN regr_slope(used, day) END AS growth_per_day
      FROM bench_lab.cluster_store, CAST(date_part('epoch', taken_at - now()) / 86400 AS float8) day
      WHERE taken_at >= (SELECT max(taken_at) - interval '7 days' FROM bench_lab.cluster_store) AND remaining IS NOT NULL GROUP BY 1, 2) rate
JOIN bench_lab.cluster_store USING (resource, name),
     LATERAL (SELECT CASE WHEN growth_per_day >= 1 THEN remaining / growth_per_day END) forecast (days)
WHERE taken_at = (SELECT max(taken_at) FROM bench_lab.cluster_store);
COMMENT ON VIEW bench_lab.forecasts IS 'When each file system fills up, and when transaction IDs would wrap around without a vacuum, at the rate of the last 7 days';

CREATE FUNCTION bloat_snapshot(
    budget interval DEFAULT '60s', keep interval DEFAULT '90 days', max_bytes bench_lab.quantity DEFAULT '512MB',
    databases text DEFAULT NULL)
RETURNS bigint
LANGUAGE c SUPPORT bench_lab.monitor_privileges AS 'MODULE_PATHNAME', 'pg_bench_lab_bloat_snapshot';
COMMENT ON FUNCTION bloat_snapshot IS 'Records a bloat snapshot of this database, or of those that match a LIKE pattern, in bench_lab.bloat_history, and returns its snapshot_id';

CREATE FUNCTION bloat_trend(since interval DEFAULT '7 days')
RETURNS TABLE (
    relation text, size_bytes bigint, reclaimable_bytes bigint, growth_bytes_per_day bigint, days_to_limit numeric, sparkline text,
    database text)
LANGUAGE c STABLE SUPPORT bench_lab.scan_privileges AS 'MODULE_PATHNAME', 'pg_bench_lab_bloat_trend';
COMMENT ON FUNCTION bloat_trend(interval) IS 'Returns the growth rate of each relation over the stored bloat snapshots, fastest first';

CREATE FUNCTION html_report(run_id bigint DEFAULT NULL, experiment_id bigint DEFAULT NULL, beside bigint[] DEFAULT NULL, budget interval DEFAULT '60s')
RETURNS text
LANGUAGE c SUPPORT bench_lab.scan_privileges AS 'MODULE_PATHNAME', 'pg_bench_lab_html_report';
COMMENT ON FUNCTION html_report(bigint, bigint, bigint[], interval) IS 'Returns an HTML report on a run or an experiment, or on database bloat if neither is specified';
