\echo Use "ALTER EXTENSION pg_bench_lab UPDATE" to load this file. \quit

-- As in the installation script, the extension's schema is not in search_path: other roles may have created objects there.
CREATE SCHEMA bench_lab_new;
SET LOCAL search_path = bench_lab_new, pg_temp;

ALTER FUNCTION bench_lab.scan_rights RENAME TO scan_privileges;
ALTER FUNCTION bench_lab.bench_rights RENAME TO bench_privileges;
ALTER FUNCTION bench_lab.monitor_rights RENAME TO monitor_privileges;

-- A GRANT in this script would record its object's whole ACL in pg_init_privs, and pg_dump would omit it.
-- User grants on the recreated objects are therefore revoked here, and granted again at the end, outside the extension.
CREATE FUNCTION bench_lab.execute_outside_extension(statement text) RETURNS void
LANGUAGE c AS 'MODULE_PATHNAME', 'pg_bench_lab_execute_outside_extension';
CREATE UNLOGGED TABLE earlier_grants AS
SELECT object, privilege_type, is_grantable, CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END AS grantee
FROM bench_lab.grantable, aclexplode(acl)
WHERE grantee NOT IN (grantor, 'pg_stat_scan_tables'::regrole) AND privilege <> 'UPDATE';
CREATE UNLOGGED TABLE earlier_objects AS
SELECT object FROM bench_lab.grantable
WHERE object <> 'SCHEMA bench_lab'
  AND object !~ '[ .](builtin_ddl|database_readings|grantable|set_threshold|thresholds|bench_run|bench_start|bloat_alerts|bloat_report|bloat_snapshot|bloat_trend|relation_readings|vacuum_horizon)([(]|$)'
EXCEPT SELECT 'TABLE ' || unnest(extconfig)::regclass::text FROM pg_extension WHERE extname = 'pg_bench_lab';
SELECT bench_lab.execute_outside_extension(format('REVOKE ALL ON %s FROM %s CASCADE', object, grantee))
FROM earlier_grants WHERE object NOT IN (TABLE earlier_objects);

-- bench_lab.dump replaces these configuration tables. ALTER EXTENSION DROP removes a table from extconfig.
DO $$
DECLARE
    member text;
BEGIN
    FOR member IN
        SELECT CASE relkind WHEN 'S' THEN 'SEQUENCE ' ELSE 'TABLE ' END || pg_class.oid::regclass
        FROM pg_extension JOIN pg_class ON pg_class.oid = ANY (extconfig) WHERE extname = 'pg_bench_lab'
    LOOP
        EXECUTE 'ALTER EXTENSION pg_bench_lab DROP ' || member;
        EXECUTE 'ALTER EXTENSION pg_bench_lab ADD ' || member;
    END LOOP;
END $$;

-- The built-in rows become views. No row change may be published, so a table is unlogged while they are deleted, and
-- new columns are filled by a rewrite.
DO $$ BEGIN
    EXECUTE 'CREATE VIEW bench_lab.builtin_ddl_view (name, create_sql, drop_sql) AS VALUES '
        || (SELECT string_agg(format('(%L, %L, %L)', name, create_sql, drop_sql), ', ' ORDER BY name DESC) FROM bench_lab.builtin_ddl);
END $$;
DROP TABLE bench_lab.builtin_ddl;
ALTER VIEW bench_lab.builtin_ddl_view RENAME TO builtin_ddl;

ALTER TABLE bench_lab.footprints RENAME TO footprint_store;
ALTER INDEX bench_lab.footprints_pkey RENAME TO footprint_store_pkey;
DO $$ BEGIN
    EXECUTE format('CREATE VIEW bench_lab.builtin_footprints AS SELECT * FROM jsonb_populate_recordset(NULL::bench_lab.footprint_store, %L)',
        (SELECT jsonb_agg(measured) FROM bench_lab.footprint_store measured WHERE name IN (SELECT name FROM bench_lab.builtin_ddl)));
END $$;
ALTER TABLE bench_lab.footprint_store SET UNLOGGED;
DELETE FROM bench_lab.footprint_store WHERE name IN (SELECT name FROM bench_lab.builtin_ddl);
ALTER TABLE bench_lab.footprint_store SET LOGGED;

-- The built-in experiments are embedded in the library.
ALTER TABLE bench_lab.definition_store SET UNLOGGED;
DELETE FROM bench_lab.definition_store WHERE owner IS NULL;
ALTER TABLE bench_lab.definition_store SET LOGGED;

-- A subscriber needs a replica identity for each table.
ALTER TABLE bench_lab.definition_store DROP CONSTRAINT definition_store_name_owner_key, ADD PRIMARY KEY (name, owner);
ALTER TABLE bench_lab.past_store ADD PRIMARY KEY (last_snapshot, series, first_snapshot);
DROP INDEX bench_lab.past_store_last_snapshot_idx;
ALTER TABLE bench_lab.measurement_store REPLICA IDENTITY FULL;

DO $$
DECLARE
    store regclass;
BEGIN
    FOREACH store IN ARRAY '{bench_lab.experiment_store, bench_lab.run_store, bench_lab.definition_store}'::regclass[] LOOP
        EXECUTE format('ALTER TABLE %s ADD owner_id oid', store);
        EXECUTE format('ALTER TABLE %s ALTER owner_id TYPE oid USING coalesce(to_regrole(quote_ident(owner))::oid, 0), ALTER owner_id SET NOT NULL', store);
    END LOOP;
END $$;

ALTER TABLE bench_lab.run_store ADD threads int, ADD continue_on_error boolean, ADD warnings jsonb,
    ADD parallel_workers_planned bigint, ADD parallel_workers_launched bigint, ADD row_count bigint;
ALTER TABLE bench_lab.current_store ADD held_xid bigint, ADD database_id int NOT NULL DEFAULT 0, ADD root_name text, ADD file_path text;
ALTER TABLE bench_lab.past_store ADD database_id int NOT NULL DEFAULT 0, ADD root_name text;
ALTER TABLE bench_lab.visit_store ADD database_id int NOT NULL DEFAULT 0, DROP CONSTRAINT visit_store_pkey, ADD PRIMARY KEY (database_id, table_oid);
ALTER TABLE bench_lab.snapshot_store ADD database_id int NOT NULL DEFAULT 0, ADD status text NOT NULL DEFAULT 'ok', ADD orphaned_bytes bigint,
    ADD orphaned_files jsonb, DROP CONSTRAINT snapshot_store_pkey, ADD PRIMARY KEY (database_id, snapshot_id);

-- The statements below are those of the installation script, which expects the public routines in bench_lab_new.
DO $$
DECLARE
    routine regprocedure;
BEGIN
    FOR routine IN
        SELECT objid FROM pg_extension JOIN pg_depend ON (refclassid, refobjid, deptype) = (pg_extension.tableoid, pg_extension.oid, 'e')
        JOIN pg_proc ON (classid, objid, pronamespace) = (pg_proc.tableoid, pg_proc.oid, extnamespace)
        WHERE extname = 'pg_bench_lab'
    LOOP
        EXECUTE format('ALTER ROUTINE %s SET SCHEMA bench_lab_new', routine);
    END LOOP;
END $$;

-- CREATE OR REPLACE cannot change a signature or a column type. Views depend on these two functions until they are replaced.
ALTER FUNCTION bloat_alerts RENAME TO earlier_bloat_alerts;
ALTER FUNCTION bloat_report RENAME TO earlier_bloat_report;
DROP VIEW bench_lab.grantable, bench_lab.thresholds, bench_lab.database_readings, bench_lab.load_experiment, bench_lab.monitored,
    bench_lab.relation_readings;
DROP ROUTINE bench_run, bench_start, bloat_snapshot, bloat_trend, vacuum_horizon, bench_lab.set_threshold;

COMMENT ON SCHEMA bench_lab IS 'Tables and views of pg_bench_lab';
COMMENT ON FUNCTION bench_lab.scan_privileges IS 'Internal: adds the required privileges as a hint when permission for a diagnostic function is denied';
COMMENT ON FUNCTION bench_lab.bench_privileges IS 'Internal: adds the required privileges as a hint when permission for a benchmark function is denied';
COMMENT ON FUNCTION bench_lab.monitor_privileges IS 'Internal: adds the required privileges as a hint when permission for bloat_snapshot() is denied';

-- No built-in type accepts both '100MB' and 1e8. quantity is a numeric whose input may have a size unit.
CREATE TYPE bench_lab.quantity;

CREATE FUNCTION bench_lab.quantity_in(cstring) RETURNS bench_lab.quantity
LANGUAGE c IMMUTABLE STRICT AS 'MODULE_PATHNAME', 'pg_bench_lab_quantity_in';

CREATE FUNCTION bench_lab.quantity_out(bench_lab.quantity) RETURNS cstring LANGUAGE internal IMMUTABLE STRICT AS 'numeric_out';

CREATE FUNCTION bench_lab.quantity_send(bench_lab.quantity) RETURNS bytea LANGUAGE internal IMMUTABLE STRICT AS 'numeric_send';

CREATE TYPE bench_lab.quantity (
    INPUT = bench_lab.quantity_in, OUTPUT = bench_lab.quantity_out, SEND = bench_lab.quantity_send, LIKE = numeric, CATEGORY = 'N');
COMMENT ON TYPE bench_lab.quantity IS 'A numeric value that also accepts a size with a unit, such as 100MB';
COMMENT ON FUNCTION bench_lab.quantity_in IS 'Internal: input function; parses a number, or a size as pg_size_bytes() does';
COMMENT ON FUNCTION bench_lab.quantity_out IS 'Internal: output function of quantity';
COMMENT ON FUNCTION bench_lab.quantity_send IS 'Internal: binary output function of quantity';

DO $$
DECLARE
    cast_spec record;
BEGIN
    FOR cast_spec IN
        SELECT source || ' AS bench_lab.quantity' AS types, CASE source WHEN 'numeric' THEN 'WITHOUT FUNCTION' ELSE 'WITH INOUT' END || ' AS IMPLICIT' AS method
        FROM unnest('{numeric, int2, int4, int8, float8, text}'::text[]) source
        UNION ALL SELECT 'bench_lab.quantity AS numeric', 'WITHOUT FUNCTION AS IMPLICIT'
        -- The cast functions of numeric would depend on the cast above, which pg_upgrade may restore later.
        UNION ALL SELECT 'bench_lab.quantity AS ' || target, 'WITH INOUT AS ASSIGNMENT'
        FROM unnest('{int4, int8, float8}'::text[]) target
    LOOP
        EXECUTE format('CREATE CAST (%s) %s', cast_spec.types, cast_spec.method);
        EXECUTE format('COMMENT ON CAST (%s) IS %L', cast_spec.types, 'Internal: cast between quantity and a built-in type');
    END LOOP;
END $$;
COMMENT ON FUNCTION tuple_stats(regclass) IS 'Returns live tuple, dead tuple and free space statistics, as pgstattuple computes them';
COMMENT ON FUNCTION space_usage(regclass) IS 'Returns the space usage of a relation by category; the buckets sum to the relation size';
COMMENT ON FUNCTION tuples_per_page(regclass) IS 'Returns the minimum, maximum, mean and mode of the number of tuples, live or dead, per page of a table';
COMMENT ON FUNCTION tuples_per_page_histogram(regclass) IS 'Returns the number of pages for each tuple count';
COMMENT ON FUNCTION scan_crosscheck(regclass) IS 'Compares the scan results of pg_bench_lab with those of pgstattuple and pageinspect';
COMMENT ON FUNCTION failed_insert_report IS 'Reports the dead tuples and bloat that aborted inserts have left in each table';

CREATE FUNCTION vacuum_horizon()
RETURNS TABLE (
    kind text, holder text, xid_age bigint, since timestamptz, advice text, pid int, database text, role_name text,
    state text, application_name text, query text, scope text)
LANGUAGE c ROWS 10 SUPPORT bench_lab.scan_privileges AS 'MODULE_PATHNAME', 'pg_bench_lab_vacuum_horizon';
COMMENT ON FUNCTION vacuum_horizon IS 'Lists the holders of the xmin horizon, which prevent VACUUM from removing dead tuples, oldest first';

CREATE FUNCTION bench_lab.list_horizon_holders(databases jsonb)
RETURNS TABLE (
    affected_database text, database text, kind text, holder text, xid xid, xid_age bigint, since timestamptz,
    certain_since timestamptz, application_name text, scope text, is_inherited boolean, remedy text)
LANGUAGE c ROWS 10 AS 'MODULE_PATHNAME', 'pg_bench_lab_list_horizon_holders';
COMMENT ON FUNCTION bench_lab.list_horizon_holders IS 'Internal: the rows of vacuum_horizon() in each of the named databases, with the columns that the horizon alert requires';
COMMENT ON FUNCTION backend_memory_report IS 'Returns the memory contexts of this backend, grouped by name';
COMMENT ON TYPE bench_lab.bloat_row IS 'Result row of table_bloat() and bloat_report()';
COMMENT ON FUNCTION table_bloat(regclass, float8, bigint) IS
    'Computes the bloat of a table, its TOAST relation and each index from their predicted sizes after VACUUM FULL';

CREATE FUNCTION bloat_report(
    schema_like text DEFAULT '%', min_bytes bench_lab.quantity DEFAULT '0', sample float8 DEFAULT NULL, budget interval DEFAULT NULL,
    seed bigint DEFAULT NULL)
RETURNS SETOF bench_lab.bloat_row
LANGUAGE c SUPPORT bench_lab.scan_privileges AS 'MODULE_PATHNAME', 'pg_bench_lab_bloat_report';
COMMENT ON FUNCTION bloat_report IS 'Returns table_bloat() for all tables in the database, most bloated first';

CREATE OR REPLACE VIEW bench_lab.bloat AS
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
COMMENT ON FUNCTION catalog_bloat_report() IS 'Returns the reclaimable space and tuple statistics of each system catalog, most bloated first';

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
COMMENT ON FUNCTION toast_compression_audit IS 'Reports the storage form and compression of the values in each TOASTable column, from their varlena headers';
COMMENT ON FUNCTION toast_compression_trial IS 'Estimates the stored size of a column with no compression, pglz and lz4';
COMMENT ON FUNCTION toast_oid_usage IS 'Returns the number of TOAST OIDs (chunk_id) in use in each TOAST relation';

CREATE FUNCTION bench_lab.get_toast_oid_limit() RETURNS float8
LANGUAGE c IMMUTABLE AS 'MODULE_PATHNAME', 'pg_bench_lab_get_toast_oid_limit';
COMMENT ON FUNCTION bench_lab.get_toast_oid_limit IS 'Internal: the number of TOAST OIDs (chunk_id) available to one TOAST relation';
COMMENT ON FUNCTION bench_lab.uncompressed IS 'Returns the value decompressed, so that storing it applies the column''s current compression method';
COMMENT ON FUNCTION lo_census IS 'Returns the number and size of large objects per owner';
COMMENT ON FUNCTION lo_dump_estimate IS 'Estimates the TOC entries, memory and files that each pg_dump version requires for the large objects';
COMMENT ON FUNCTION lo_orphans IS 'Lists the large objects that no value of type oid references; deletes nothing';
COMMENT ON FUNCTION lo_dangling_references IS 'Lists the values of type oid that reference no existing large object';

-- loid is bigint, because vacuumlo treats any oid column as a reference. Not dumped, so a restore restarts the min_age period.
CREATE TABLE bench_lab.orphan_store (
    loid bigint PRIMARY KEY, version bigint NOT NULL, bytes bigint NOT NULL,
    found_at timestamptz NOT NULL, checked_at timestamptz NOT NULL, is_orphan boolean NOT NULL);
COMMENT ON TABLE bench_lab.orphan_store IS 'Internal: orphaned large objects found by unlink_orphaned_large_objects(), with the time of first detection';

CREATE PROCEDURE unlink_orphaned_large_objects(
    min_age interval DEFAULT '1 day', search text DEFAULT 'all', exclude text[] DEFAULT NULL,
    INOUT candidate_count bigint DEFAULT NULL, INOUT unlinked_count bigint DEFAULT NULL, INOUT unlinked_bytes bigint DEFAULT NULL)
LANGUAGE c AS 'MODULE_PATHNAME', 'pg_bench_lab_unlink_orphaned_large_objects';
COMMENT ON PROCEDURE unlink_orphaned_large_objects IS 'Records the currently orphaned large objects, and unlinks those that were also orphaned in a call at least min_age ago';
COMMENT ON VIEW bench_lab.builtin_ddl IS 'DDL of the built-in footprints; create_sql || drop_sql is a valid script for bench_run()';
COMMENT ON TABLE bench_lab.footprint_store IS 'Internal: catalog footprints stored by ddl_footprint()';
COMMENT ON FUNCTION ddl_footprint(text, text, text) IS 'Executes DDL, measures the tuples and bytes that it writes to each system catalog, and rolls it back';
COMMENT ON FUNCTION tuples_per_page_projection(bigint, text, int, int) IS
    'Projects the growth of each system catalog for the given number of logins, assuming no vacuum';
COMMENT ON VIEW bench_lab.traffic_projection IS 'Projected catalog growth for 30 minutes of the shop_login footprint at each traffic level';
COMMENT ON VIEW bench_lab.builtin_footprints IS 'Internal: catalog footprints measured during CREATE EXTENSION';

CREATE VIEW bench_lab.footprints AS
TABLE bench_lab.footprint_store
UNION ALL SELECT * FROM bench_lab.builtin_footprints WHERE name NOT IN (SELECT name FROM bench_lab.footprint_store);
COMMENT ON VIEW bench_lab.footprints IS 'Tuples and bytes that each named DDL script writes to each system catalog, as measured by ddl_footprint()';

CREATE FUNCTION bench_lab.restore_footprint() RETURNS trigger
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    INSERT INTO bench_lab.footprint_store SELECT NEW.*;
    RETURN NEW;
END $$;
COMMENT ON FUNCTION bench_lab.restore_footprint IS 'Internal: restores rows from a version 0.1.0 dump, in which bench_lab.footprints is a table';

CREATE TRIGGER restore_footprint INSTEAD OF INSERT ON bench_lab.footprints FOR EACH ROW EXECUTE FUNCTION bench_lab.restore_footprint();
COMMENT ON TABLE bench_lab.experiment_store IS 'Internal: base table of bench_lab.experiments';
COMMENT ON SEQUENCE bench_lab.experiment_store_experiment_id_seq IS 'Internal: sequence for experiment_id';
COMMENT ON TABLE bench_lab.run_store IS 'Internal: base table of bench_lab.runs';
COMMENT ON SEQUENCE bench_lab.run_store_run_id_seq IS 'Internal: sequence for run_id';
COMMENT ON TABLE bench_lab.timeline_store IS 'Internal: base table of bench_lab.timeline';
COMMENT ON TABLE bench_lab.statement_store IS 'Internal: base table of bench_lab.statements';
COMMENT ON TABLE bench_lab.activity_store IS 'Internal: base table of bench_lab.activity';
COMMENT ON TABLE bench_lab.measurement_store IS 'Internal: base table of bench_lab.measurements';

ALTER TABLE bench_lab.measurement_store REPLICA IDENTITY FULL;
COMMENT ON TABLE bench_lab.definition_store IS 'Internal: base table of bench_lab.experiment_catalog';

CREATE FUNCTION bench_lab.set_owner_id() RETURNS trigger
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    -- owner_id = 0 means that the role has been dropped.
    IF NEW.owner_id IS DISTINCT FROM 0 THEN
        NEW.owner_id := coalesce((SELECT oid FROM pg_roles WHERE rolname = NEW.owner), 0);
    END IF;
    RETURN NEW;
END $$;
COMMENT ON FUNCTION bench_lab.set_owner_id IS 'Internal: sets owner_id of a new row from the owner name, including during a restore';

CREATE TRIGGER set_owner_id BEFORE INSERT ON bench_lab.experiment_store FOR EACH ROW EXECUTE FUNCTION bench_lab.set_owner_id();

ALTER TABLE bench_lab.experiment_store ENABLE ALWAYS TRIGGER set_owner_id;

CREATE TRIGGER set_owner_id BEFORE INSERT ON bench_lab.run_store FOR EACH ROW EXECUTE FUNCTION bench_lab.set_owner_id();

ALTER TABLE bench_lab.run_store ENABLE ALWAYS TRIGGER set_owner_id;

CREATE TRIGGER set_owner_id BEFORE INSERT ON bench_lab.definition_store FOR EACH ROW EXECUTE FUNCTION bench_lab.set_owner_id();

ALTER TABLE bench_lab.definition_store ENABLE ALWAYS TRIGGER set_owner_id;
COMMENT ON FUNCTION bench_lab.known_runs IS 'Internal: the current role''s running and recently finished runs and experiments in shared memory';

CREATE OR REPLACE VIEW bench_lab.own_runs WITH (security_barrier) AS
SELECT run_id, token, owner, experiment_id, status, label, notes, error, started_at, finished_at, imported_at, elapsed,
       tps, transactions, failed, retried, retries, skipped, late, mean_ms, p50_ms, p90_ms, p95_ms, p99_ms, p999_ms, max_ms,
       service_mean_ms, service_p50_ms, service_p99_ms, histogram, driver_cpu_ms, wal_bytes, xids,
       script, mix, clients, duration, transactions_per_client, mode, variables, seed, rate, latency_limit, max_tries, reconnect,
       driver, target, warmup, idle_clients, settings, watch, server_version, server_settings, host,
       status = 'running' AND NOT pg_is_in_recovery() AND token NOT IN (SELECT token FROM bench_lab.known_runs()) AS has_crashed,
       threads, continue_on_error, warnings, parallel_workers_planned, parallel_workers_launched, row_count
FROM bench_lab.run_store
WHERE (owner, owner_id) = (SELECT rolname, oid FROM pg_roles WHERE rolname = current_user) OR (SELECT rolsuper FROM pg_roles WHERE rolname = current_user);
COMMENT ON VIEW bench_lab.own_runs IS 'Internal: the runs visible to the current role';

CREATE OR REPLACE VIEW bench_lab.own_experiments WITH (security_barrier) AS
SELECT experiment_id, token, owner, name, outcome, finding, params, headline, x_name, result, error,
       started_at, finished_at, imported_at, server_version, server_settings, host, leftovers,
       outcome = 'running' AND NOT pg_is_in_recovery() AND token NOT IN (SELECT token FROM bench_lab.known_runs()) AS has_crashed
FROM bench_lab.experiment_store
WHERE (owner, owner_id) = (SELECT rolname, oid FROM pg_roles WHERE rolname = current_user) OR (SELECT rolsuper FROM pg_roles WHERE rolname = current_user);
COMMENT ON VIEW bench_lab.own_experiments IS 'Internal: the experiments visible to the current role';

CREATE OR REPLACE VIEW bench_lab.runs AS
SELECT run_id, CASE WHEN has_crashed THEN 'crashed' ELSE status END AS status,
       label, tps, transactions, failed, mean_ms, p50_ms, p90_ms, p95_ms, p99_ms, p999_ms, max_ms, notes, error,
       retried, retries, skipped, late, service_mean_ms, service_p50_ms, service_p99_ms, driver_cpu_ms,
       owner, experiment_id, started_at, finished_at, imported_at, elapsed, wal_bytes, xids,
       script, mix, clients, duration, transactions_per_client, mode, variables, seed, rate, latency_limit, max_tries,
       reconnect, driver, target, warmup, idle_clients, settings, watch, server_version, server_settings, host, histogram,
       threads, continue_on_error, warnings, parallel_workers_planned, parallel_workers_launched, row_count
FROM bench_lab.own_runs;
COMMENT ON VIEW bench_lab.runs IS 'One row per benchmark run: results, arguments and server configuration';

CREATE OR REPLACE VIEW bench_lab.experiments AS
SELECT experiment_id, name, CASE WHEN has_crashed THEN 'failed' ELSE outcome END AS outcome,
       CASE WHEN has_crashed THEN 'The experiment was interrupted by a crash or a shutdown.' ELSE finding END AS finding,
       params, headline, x_name, result, error, owner, started_at, finished_at, imported_at, server_version, server_settings, host, leftovers
FROM bench_lab.own_experiments;
COMMENT ON VIEW bench_lab.experiments IS 'One row per sweep, comparison or experiment, with its finding';

CREATE FUNCTION bench_lab.list_maintenance_steps() RETURNS TABLE (token bigint, relation regclass, elapsed interval)
LANGUAGE c ROWS 10 SUPPORT bench_lab.bench_privileges AS 'MODULE_PATHNAME', 'pg_bench_lab_list_maintenance_steps';
COMMENT ON FUNCTION bench_lab.list_maintenance_steps IS 'Internal: the current role''s maintenance steps in shared memory';

CREATE OR REPLACE VIEW bench_lab.progress AS
SELECT run_id, experiment_id, phase, percent, coalesce(job.elapsed, live.elapsed) AS elapsed, live.transactions, live.tps, relation,
       coalesce(job.elapsed, live.elapsed) * ((100 - percent) / nullif(percent, 0))::float8 AS time_left
FROM bench_lab.known_runs() live
JOIN (SELECT token, run_id, NULL::bigint AS experiment_id, NULL::regclass AS relation, NULL::interval AS elapsed
      FROM bench_lab.own_runs WHERE status = 'running'
      UNION ALL SELECT token, NULL, experiment_id, NULL, NULL FROM bench_lab.own_experiments WHERE outcome = 'running'
      UNION ALL SELECT token, NULL, NULL, relation, elapsed FROM bench_lab.list_maintenance_steps()) job USING (token)
WHERE is_running;
COMMENT ON VIEW bench_lab.progress IS 'Progress of the running benchmark runs, experiments and maintenance calls; time_left is an estimate';
COMMENT ON VIEW bench_lab.timeline IS 'One row per sampling interval of a run: throughput, latency and deltas of the server''s statistics counters';
COMMENT ON VIEW bench_lab.statements IS 'One row per statement of a run: latency and, in query_id and the following columns, pg_stat_statements deltas';
COMMENT ON VIEW bench_lab.activity IS 'Wait event samples of active sessions during a run; a NULL wait_event means running on or waiting for a CPU';
COMMENT ON VIEW bench_lab.measurements IS 'One row per measured value of a sweep, comparison or experiment';
COMMENT ON VIEW bench_lab.results IS 'Median of each metric across repeats, for each variant of an experiment';

CREATE FUNCTION bench_lab.list_builtin_experiments() RETURNS TABLE (name text, definition jsonb)
LANGUAGE c STABLE ROWS 10 SUPPORT bench_lab.bench_privileges AS 'MODULE_PATHNAME', 'pg_bench_lab_list_builtin_experiments';
COMMENT ON FUNCTION bench_lab.list_builtin_experiments IS 'Internal: the experiment definitions that are embedded in the library';

CREATE OR REPLACE VIEW bench_lab.experiment_catalog WITH (security_barrier) AS
SELECT name, definition ->> 'question' AS question, definition -> 'parameters' AS parameters,
       ARRAY(SELECT need ->> 'what' FROM jsonb_array_elements(definition -> 'needs') need) AS needs, is_built_in, definition
FROM (SELECT name, definition, true AS is_built_in FROM bench_lab.list_builtin_experiments()
      UNION ALL SELECT name, definition, false FROM bench_lab.definition_store
      WHERE (owner, owner_id) = (SELECT rolname, oid FROM pg_roles WHERE rolname = current_user)) visible
ORDER BY name;
COMMENT ON VIEW bench_lab.experiment_catalog IS 'The built-in experiments and those defined by the current role';
COMMENT ON PROCEDURE bench_init IS 'Creates and populates the pgbench tables, and returns the duration of each phase';

-- The defaults of script and mix distinguish an omitted argument from NULL. Append new arguments, for positional callers.
CREATE PROCEDURE bench_run(
    script text DEFAULT 'default', clients int DEFAULT 1, duration interval DEFAULT NULL,
    transactions_per_client bigint DEFAULT NULL, mode text DEFAULT 'simple', variables jsonb DEFAULT NULL,
    seed bigint DEFAULT NULL, settings jsonb DEFAULT NULL, label text DEFAULT NULL, mix jsonb DEFAULT '"default"',
    rate float8 DEFAULT NULL, latency_limit interval DEFAULT NULL, max_tries int DEFAULT 1, reconnect boolean DEFAULT false,
    driver text DEFAULT NULL, target text DEFAULT NULL, warmup interval DEFAULT NULL, idle_clients int DEFAULT 0,
    watch regclass[] DEFAULT NULL,
    INOUT run_id bigint DEFAULT NULL, INOUT tps float8 DEFAULT NULL, INOUT transactions bigint DEFAULT NULL,
    INOUT failed bigint DEFAULT NULL, INOUT mean_ms float8 DEFAULT NULL, INOUT p50_ms float8 DEFAULT NULL,
    INOUT p99_ms float8 DEFAULT NULL, INOUT max_ms float8 DEFAULT NULL, INOUT notes text DEFAULT NULL,
    threads int DEFAULT NULL, continue_on_error boolean DEFAULT false)
LANGUAGE c AS 'MODULE_PATHNAME', 'pg_bench_lab_bench_run';
COMMENT ON PROCEDURE bench_run IS 'Runs a pgbench script to completion and returns its summary statistics';

CREATE FUNCTION bench_start(
    script text DEFAULT 'default', clients int DEFAULT 1, duration interval DEFAULT NULL,
    transactions_per_client bigint DEFAULT NULL, mode text DEFAULT 'simple', variables jsonb DEFAULT NULL,
    seed bigint DEFAULT NULL, settings jsonb DEFAULT NULL, label text DEFAULT NULL, mix jsonb DEFAULT '"default"',
    rate float8 DEFAULT NULL, latency_limit interval DEFAULT NULL, max_tries int DEFAULT 1, reconnect boolean DEFAULT false,
    driver text DEFAULT NULL, target text DEFAULT NULL, warmup interval DEFAULT NULL, idle_clients int DEFAULT 0,
    watch regclass[] DEFAULT NULL, threads int DEFAULT NULL, continue_on_error boolean DEFAULT false) RETURNS bigint
LANGUAGE c SUPPORT bench_lab.bench_privileges AS 'MODULE_PATHNAME', 'pg_bench_lab_bench_start';
COMMENT ON FUNCTION bench_start IS 'Starts a benchmark run in the background, independent of this session, and returns its run_id';
COMMENT ON PROCEDURE bench_wait IS 'Waits for a run or an experiment to finish and returns its summary';
COMMENT ON FUNCTION bench_stop IS 'Stops a run or an experiment and keeps its partial results; returns false if it had already finished';
COMMENT ON PROCEDURE bench_sweep IS 'Repeats a run for each combination of the argument or setting values in vary';
COMMENT ON PROCEDURE bench_compare IS 'Tests whether configuration b is significantly faster or slower than a, using paired runs in random order';
COMMENT ON PROCEDURE bench_experiment IS 'Runs an experiment from bench_lab.experiment_catalog and returns its finding';
COMMENT ON FUNCTION bench_experiment_start IS 'Starts an experiment in the background, independent of this session, and returns its experiment_id';
COMMENT ON FUNCTION bench_define_experiment IS 'Stores a user-defined experiment; a NULL definition deletes it';
COMMENT ON FUNCTION bench_plot IS 'Returns a text chart of the timeline of a run, or of one metric of an experiment';
COMMENT ON FUNCTION bench_export IS 'Exports a run or an experiment as a JSON document for bench_import()';
COMMENT ON FUNCTION bench_import IS 'Imports a document from bench_export() and returns the new experiment_id or run_id';
COMMENT ON FUNCTION bench_forget IS 'Deletes finished runs and experiments and returns the number deleted';
COMMENT ON FUNCTION bench_lab.contrast IS 'For findings: the ratio of a metric in other to that in base, each selected by server, variant and x, and its statistical significance';
COMMENT ON FUNCTION bench_lab.private_bytes IS 'For probes: the resident memory of this backend in bytes, excluding shared memory';

-- The storage mode is kept in a view definition, because a table row would be published or, if unlogged, lost in a crash.
CREATE VIEW bench_lab.storage_choice AS SELECT 'logged'::text AS storage;
COMMENT ON VIEW bench_lab.storage_choice IS 'Internal: the storage mode last set by bench_set_storage()';

CREATE VIEW bench_lab.storage AS
SELECT storage, relpersistence = 'p' AS is_logged, (SELECT min(pubname::text) FROM pg_publication WHERE puballtables) AS publication
FROM bench_lab.storage_choice, pg_class WHERE oid = 'bench_lab.run_store'::regclass::oid;
COMMENT ON VIEW bench_lab.storage IS 'The storage mode of the bench_lab tables, and the name of a FOR ALL TABLES publication if one exists';

CREATE FUNCTION bench_lab.check_storage() RETURNS void
LANGUAGE c AS 'MODULE_PATHNAME', 'pg_bench_lab_check_storage';
COMMENT ON FUNCTION bench_lab.check_storage IS 'Internal: raises an error unless the storage mode permits writes to the bench_lab tables';

CREATE FUNCTION bench_lab.set_persistence(is_logged boolean) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    store regclass;
BEGIN
    -- A logged table cannot reference an unlogged table, which determines the order.
    FOR store IN
        SELECT oid FROM pg_class JOIN pg_depend ON (classid, objid, deptype) = (pg_class.tableoid, oid, 'e')
        WHERE relnamespace = 'bench_lab'::regnamespace AND relkind = 'r' AND (relpersistence = 'p') <> is_logged
        ORDER BY CASE relname WHEN 'experiment_store' THEN 1 WHEN 'run_store' THEN 2 ELSE 3 END * CASE WHEN is_logged THEN 1 ELSE -1 END
    LOOP
        EXECUTE format('ALTER TABLE %s SET %s', store, CASE WHEN is_logged THEN 'LOGGED' ELSE 'UNLOGGED' END);
    END LOOP;
END $$;
COMMENT ON FUNCTION bench_lab.set_persistence IS 'Internal: sets all bench_lab tables to LOGGED or UNLOGGED';

CREATE FUNCTION bench_set_storage(storage text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    storage_mode text := lower(trim(storage));
    covering_publication text := (SELECT publication FROM bench_lab.storage);
BEGIN
    IF storage_mode IN ('logged', 'unlogged', 'replicated') IS NOT TRUE THEN
        RAISE invalid_parameter_value USING MESSAGE = format('unknown storage "%s"', storage),
            HINT = 'Valid values are logged, unlogged and replicated.';
    ELSIF storage_mode = 'logged' AND covering_publication IS NOT NULL THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = format('publication "%s" would cover the bench_lab tables', covering_publication),
            HINT = 'Specify unlogged, or replicated after installing the extension on every subscriber.';
    END IF;
    -- Every writer locks this view before it writes a table, so the other order could deadlock.
    EXECUTE format('CREATE OR REPLACE VIEW bench_lab.storage_choice AS SELECT %L::text AS storage', storage_mode);
    PERFORM bench_lab.set_persistence(storage_mode <> 'unlogged');
END $$;
COMMENT ON FUNCTION bench_set_storage IS 'Sets the storage mode of the bench_lab tables: logged or, with a FOR ALL TABLES publication, unlogged or replicated to subscribers that have the extension';

CREATE FUNCTION plan_maintenance(
    rel regclass DEFAULT NULL, min_gain_bytes bench_lab.quantity DEFAULT '10MB', max_disk_bytes bench_lab.quantity DEFAULT NULL,
    allow_exclusive_lock boolean DEFAULT false)
RETURNS TABLE (
    step int, relation regclass, action text, statement text, gain_bytes bigint, lock_mode text, peak_disk_bytes bigint,
    wal_bytes bigint, duration interval, caveat text)
LANGUAGE c ROWS 10 SUPPORT bench_lab.bench_privileges AS 'MODULE_PATHNAME', 'pg_bench_lab_plan_maintenance';
COMMENT ON FUNCTION plan_maintenance IS 'Lists the steps that reclaim space, in order, with estimates of their gain, disk space, WAL and duration; changes nothing';

CREATE PROCEDURE run_maintenance(
    rel regclass DEFAULT NULL, min_gain_bytes bench_lab.quantity DEFAULT '10MB', max_disk_bytes bench_lab.quantity DEFAULT NULL,
    allow_exclusive_lock boolean DEFAULT false,
    max_duration interval DEFAULT NULL, max_wal_rate bench_lab.quantity DEFAULT NULL, max_lag_bytes bench_lab.quantity DEFAULT '64MB',
    INOUT step_count int DEFAULT NULL, INOUT freed_bytes bigint DEFAULT NULL, INOUT outcome text DEFAULT NULL)
LANGUAGE c AS 'MODULE_PATHNAME', 'pg_bench_lab_run_maintenance';
COMMENT ON PROCEDURE run_maintenance IS 'Runs the steps of plan_maintenance(), and records each in bench_lab.maintenance_log';

CREATE PROCEDURE compact_table(
    rel regclass,
    max_duration interval DEFAULT NULL, max_wal_rate bench_lab.quantity DEFAULT NULL, max_lag_bytes bench_lab.quantity DEFAULT '64MB',
    reindex boolean DEFAULT true, allow_logical_decoding boolean DEFAULT false,
    INOUT size_before_bytes bigint DEFAULT NULL, INOUT size_after_bytes bigint DEFAULT NULL, INOUT moved_row_count bigint DEFAULT NULL,
    INOUT outcome text DEFAULT NULL)
LANGUAGE c AS 'MODULE_PATHNAME', 'pg_bench_lab_compact_table';
COMMENT ON PROCEDURE compact_table IS 'Shrinks a table and its TOAST relation in place while they are in use, then rebuilds its indexes concurrently';

CREATE TABLE bench_lab.maintenance_store (
    step_id bigserial PRIMARY KEY, owner name NOT NULL, owner_id oid NOT NULL, pid int NOT NULL,
    call_started_at timestamptz NOT NULL, started_at timestamptz NOT NULL, step int NOT NULL, table_id bigint NOT NULL,
    relation text NOT NULL, action text NOT NULL, statement text NOT NULL, outcome text NOT NULL, note text,
    predicted_gain_bytes bigint NOT NULL, freed_bytes bigint, predicted_peak_disk_bytes bigint NOT NULL,
    predicted_wal_bytes bigint NOT NULL, wal_bytes bigint, predicted_duration interval NOT NULL, duration interval);
COMMENT ON TABLE bench_lab.maintenance_store IS 'Internal: base table of bench_lab.maintenance_log';
COMMENT ON SEQUENCE bench_lab.maintenance_store_step_id_seq IS 'Internal: sequence for step_id';

CREATE TRIGGER set_owner_id BEFORE INSERT ON bench_lab.maintenance_store FOR EACH ROW EXECUTE FUNCTION bench_lab.set_owner_id();

ALTER TABLE bench_lab.maintenance_store ENABLE ALWAYS TRIGGER set_owner_id;

-- The caller of a running step holds an object lock on its table, with this objsubid.
CREATE VIEW bench_lab.maintenance_log WITH (security_barrier) AS
SELECT step_id, call_started_at, step, started_at, relation, action,
       CASE WHEN outcome = 'running' AND NOT pg_is_in_recovery()
                 AND (pid, table_id) NOT IN (SELECT pid, objid::bigint FROM pg_locks WHERE locktype = 'object' AND objsubid = 15898)
            THEN 'interrupted' ELSE outcome END AS outcome,
       predicted_gain_bytes, freed_bytes, predicted_peak_disk_bytes, predicted_wal_bytes, wal_bytes, predicted_duration, duration,
       statement, note, owner
FROM bench_lab.maintenance_store
WHERE (owner, owner_id) = (SELECT rolname, oid FROM pg_roles WHERE rolname = current_user) OR (SELECT rolsuper FROM pg_roles WHERE rolname = current_user)
ORDER BY step_id;
COMMENT ON VIEW bench_lab.maintenance_log IS 'One row per step of run_maintenance(), with its predicted and actual gain, WAL and duration';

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
COMMENT ON TABLE bench_lab.snapshot_store IS 'Internal: base table of bench_lab.snapshots';
COMMENT ON SEQUENCE bench_lab.snapshot_store_snapshot_id_seq IS 'Internal: sequence for snapshot_id';

-- resource is 'disk', 'retained_wal' or 'transaction_ids'.
CREATE TABLE bench_lab.cluster_store (
    taken_at timestamptz NOT NULL, resource text NOT NULL, name text NOT NULL, used bigint NOT NULL, remaining bigint,
    snapshot_id bigint NOT NULL, PRIMARY KEY (taken_at, snapshot_id, resource, name));
COMMENT ON TABLE bench_lab.cluster_store IS 'Internal: the cluster-wide measurements of each bloat snapshot';
COMMENT ON TYPE bench_lab.figures IS 'Internal: the statistics that a bloat snapshot records for a relation';
COMMENT ON TABLE bench_lab.current_store IS 'Internal: the statistics of each relation in the latest bloat snapshot';
COMMENT ON TABLE bench_lab.past_store IS 'Internal: relation statistics superseded by a later bloat snapshot';
COMMENT ON TABLE bench_lab.visit_store IS 'Internal: the bloat snapshot that last scanned each table, and the table''s change-detection fingerprints at that time';

CREATE OR REPLACE VIEW bench_lab.spans AS
SELECT * FROM bench_lab.past_store
UNION ALL
SELECT series, first_snapshot, 9223372036854775807, (figures).size_bytes, (figures).reclaimable_bytes, (figures).held_bytes,
       (figures).failed_insert_bytes, (figures).items, relid, is_catalog, relation, table_name, part, status, (figures).method,
       database_id, root_name
FROM bench_lab.current_store;
COMMENT ON VIEW bench_lab.spans IS 'Internal: all stored relation statistics, each with the range of bloat snapshots in which it is valid';

CREATE OR REPLACE VIEW bench_lab.snapshots AS
SELECT snapshot_id, taken_at, elapsed, tables_scanned, tables_unchanged, tables_waiting,
       CASE WHEN database_id IN (SELECT database_id FROM bench_lab.database_readers WHERE role_name = current_user) THEN errors END AS errors,
       large_objects, large_object_bytes, xid_age, multixact_age, horizon_holder, horizon_xid_age, database, status, orphaned_bytes
FROM bench_lab.snapshot_store JOIN bench_lab.databases USING (database_id);
COMMENT ON VIEW bench_lab.snapshots IS 'One row per bloat snapshot and database: its status, table counts, errors and database-level metrics';

-- A reader's own conditions may be evaluated before the join, so the names are also masked. A security barrier would
-- prevent the use of the indexes.
CREATE OR REPLACE VIEW bench_lab.bloat_history AS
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
COMMENT ON FUNCTION html_report(bigint, bigint, bigint[], interval) IS 'Returns an HTML report on a run or an experiment, or on database bloat if neither is specified';
COMMENT ON TABLE bench_lab.threshold_store IS 'Internal: user overrides of the default alert thresholds';

CREATE VIEW bench_lab.thresholds AS
SELECT name, kind, coalesce(overrides.warning, defaults.warning)::numeric::bench_lab.quantity AS warning,
       coalesce(overrides.critical, defaults.critical)::numeric::bench_lab.quantity AS critical,
       unit, coalesce(overrides.min_percent, defaults.min_percent)::numeric AS min_percent, measures
FROM (VALUES
    ('catalog_bloat', 'catalog_bloat', 8388608::float8, 1073741824::float8, 'bytes', 30::float8, 'reclaimable and not yet removable space of a system catalog and its indexes'),
    ('catalog_truncation', 'catalog_truncation', 8388608, 1073741824, 'bytes', NULL, 'trailing empty pages of a system catalog'),
    ('table_bloat', 'table_bloat', 33554432, 10737418240, 'bytes', 30, 'reclaimable space of a table or TOAST relation'),
    ('index_bloat', 'index_bloat', 33554432, 10737418240, 'bytes', 40, 'reclaimable space of an index'),
    ('horizon_time', 'horizon', 3600, 21600, 'seconds', NULL, 'duration of the transaction that holds back the xmin horizon'),
    ('horizon_xids', 'horizon', 5000000, 100000000, 'transactions', NULL, 'age of the xmin horizon'),
    ('horizon_held', 'horizon', 33554432, 10737418240, 'bytes', NULL, 'space of tuples that are dead but not yet removable because of the xmin horizon'),
    ('failed_inserts', 'failed_inserts', 1048576, 1073741824, 'bytes', 5, 'dead tuples from failed inserts in a table or TOAST relation'),
    ('large_object_count', 'large_objects', 10000, 1000000, 'objects', NULL, 'growth in the number of large objects in the last 7 days'),
    ('large_object_bytes', 'large_objects', 268435456, 107374182400, 'bytes', NULL, 'growth in the size of large objects in the last 7 days'),
    ('toast_oids', 'toast_oids', 50, 75, 'percent', NULL, 'TOAST OIDs (chunk_id) in use in a TOAST relation'),
    ('xid_age', 'xid_age', 500000000, 1200000000, 'transactions', NULL, 'highest transaction ID or multixact ID age of any database (wraparound)'),
    ('multixact_members', 'multixact_members', 50, 75, 'percent', NULL, 'multixact member space in use in the cluster'),
    ('invalid_index', 'invalid_index', 1, 10737418240, 'bytes', NULL, 'size of an invalid index that no session is building'),
    ('orphaned_files', 'orphaned_files', 8388608, 10737418240, 'bytes', NULL, 'files in a database that belong to no relation'),
    ('retained_wal', 'retained_wal', 268435456, 10737418240, 'bytes', NULL, 'WAL retained by a replication slot or for archiving; above max_wal_size too unless the holder is stalled'),
    ('disk_full', 'disk_full', 14, 3, 'days', NULL, 'time until a file system of the cluster is full'),
    ('wraparound', 'wraparound', 30, 7, 'days', NULL, 'time until transaction ID wraparound, once the age is 20% above autovacuum_freeze_max_age'),
    ('schedule', 'schedule', 7200, 86400, 'seconds', NULL, 'time since the last bloat snapshot, if over twice the longest of the last 10 intervals'))
    defaults (name, kind, warning, critical, unit, min_percent, measures)
LEFT JOIN bench_lab.threshold_store overrides USING (name);
COMMENT ON VIEW bench_lab.thresholds IS 'Alert thresholds for bloat_alerts(). UPDATE warning, critical or min_percent; NULL restores the default';

CREATE FUNCTION bench_lab.check_threshold(name text, unit text, warning numeric, critical numeric, min_percent numeric) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    max_value numeric := CASE unit WHEN 'percent' THEN 100 ELSE 1e15 END;
BEGIN
    IF NOT (least(warning, critical) > 0 AND greatest(warning, critical) <= max_value
            AND CASE unit WHEN 'days' THEN critical <= warning ELSE warning <= critical END) THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('threshold "%s" is out of range: warning %s, critical %s', name, warning, critical),
            HINT = format('Specify values in %s, with 0 < %s <= %s.', unit,
                          CASE unit WHEN 'days' THEN 'critical <= warning' ELSE 'warning <= critical' END, max_value);
    ELSIF min_percent NOT BETWEEN 0 AND 100 THEN
        RAISE invalid_parameter_value USING MESSAGE = format('min_percent of threshold "%s" is out of range: %s', name, min_percent),
            HINT = 'Valid values are between 0 and 100.';
    END IF;
END $$;
COMMENT ON FUNCTION bench_lab.check_threshold IS 'Internal: raises an error unless the values of a threshold are in range';

CREATE FUNCTION bench_lab.set_threshold() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF (NEW.name, NEW.kind, NEW.unit, NEW.measures) IS DISTINCT FROM (OLD.name, OLD.kind, OLD.unit, OLD.measures)
       OR (OLD.min_percent IS NULL AND NEW.min_percent IS NOT NULL) THEN
        RAISE invalid_parameter_value USING MESSAGE = format('cannot update a read-only column of threshold "%s"', OLD.name),
            HINT = 'Only warning, critical and a non-null min_percent can be updated.';
    END IF;
    PERFORM bench_lab.check_storage();
    INSERT INTO bench_lab.threshold_store VALUES (NEW.name, NEW.warning, NEW.critical, NEW.min_percent)
    ON CONFLICT (name) DO UPDATE SET (warning, critical, min_percent) = (excluded.warning, excluded.critical, excluded.min_percent);
    SELECT * INTO NEW FROM bench_lab.thresholds WHERE name = OLD.name;
    PERFORM bench_lab.check_threshold(NEW.name, NEW.unit, NEW.warning, NEW.critical, NEW.min_percent);
    RETURN NEW;
END $$;
COMMENT ON FUNCTION bench_lab.set_threshold IS 'Internal: validates and stores an UPDATE of bench_lab.thresholds';

CREATE TRIGGER set_threshold INSTEAD OF UPDATE ON bench_lab.thresholds FOR EACH ROW EXECUTE FUNCTION bench_lab.set_threshold();

-- database is empty for this database, and name is empty for a mute of all alerts.
CREATE TABLE bench_lab.table_threshold_store (
    database text, table_name text, name text, warning float8, critical float8, min_percent float8, muted_until timestamptz,
    PRIMARY KEY (database, table_name, name));
COMMENT ON TABLE bench_lab.table_threshold_store IS 'Internal: base table of bench_lab.table_thresholds';

CREATE VIEW bench_lab.table_thresholds WITH (security_barrier) AS
SELECT reader.database, table_name, nullif(name, '') AS name, warning::numeric, critical::numeric, min_percent::numeric, muted_until
FROM bench_lab.table_threshold_store stored
JOIN bench_lab.database_readers reader ON stored.database = CASE database_id WHEN 0 THEN '' ELSE reader.database END AND role_name = current_user
WHERE coalesce(warning, critical, min_percent) IS NOT NULL OR muted_until > now();
COMMENT ON VIEW bench_lab.table_thresholds IS 'The thresholds and mutes that set_alert_threshold() and mute_alerts() have set for single tables';

CREATE FUNCTION set_alert_threshold(
    table_name text, name text, warning bench_lab.quantity DEFAULT NULL, critical bench_lab.quantity DEFAULT NULL,
    min_percent float8 DEFAULT NULL, database text DEFAULT NULL)
RETURNS void
LANGUAGE c SUPPORT bench_lab.bench_privileges AS 'MODULE_PATHNAME', 'pg_bench_lab_set_alert_threshold';
COMMENT ON FUNCTION set_alert_threshold IS 'Overrides a threshold of bench_lab.thresholds for one table with its indexes and partitions; NULL restores the common value';

CREATE FUNCTION mute_alerts(table_name text, duration interval DEFAULT NULL, name text DEFAULT NULL, database text DEFAULT NULL)
RETURNS timestamptz
LANGUAGE c SUPPORT bench_lab.bench_privileges AS 'MODULE_PATHNAME', 'pg_bench_lab_mute_alerts';
COMMENT ON FUNCTION mute_alerts IS 'Mutes the alerts of one table with its indexes and partitions, for a duration or indefinitely, and returns until when; a duration of 0 unmutes them';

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

CREATE OR REPLACE VIEW bench_lab.alerts AS SELECT severity, kind, relation, message, advice, database FROM bloat_alerts();
COMMENT ON VIEW bench_lab.alerts IS 'bloat_alerts() as a view, for postgres_fdw';

-- What concerns the whole cluster has the name of this database.
CREATE OR REPLACE VIEW bench_lab.metrics AS
WITH readable AS MATERIALIZED (SELECT database_id, database FROM bench_lab.database_readers WHERE role_name = current_user)
SELECT coalesce(database, current_database()::text) AS database, metric, relation, kind, value FROM (
    SELECT database, metric, NULL::text AS relation, NULL::text AS kind, value
    FROM bench_lab.latest_snapshots
    LEFT JOIN (SELECT database_id, sum((figures).size_bytes), sum(greatest((figures).reclaimable_bytes, 0)), sum((figures).held_bytes)
               FROM bench_lab.current_store GROUP BY 1) total (database_id, size, reclaimable, held) USING (database_id),
         LATERAL (VALUES ('snapshot_timestamp_seconds', extract(epoch FROM taken_at)::float8),
                         ('snapshot_duration_seconds', extract(epoch FROM elapsed)), ('tables_waiting', tables_waiting),
                         ('size_bytes', size), ('reclaimable_bytes', reclaimable), ('held_bytes', held),
                         ('large_objects', large_objects), ('large_object_bytes', large_object_bytes), ('orphaned_bytes', orphaned_bytes),
                         ('xid_age', xid_age), ('multixact_age', multixact_age), ('horizon_xid_age', horizon_xid_age)) sample (metric, value)
    UNION ALL
    SELECT database, 'snapshots', NULL, NULL, count(*) FILTER (WHERE status = 'ok')
    FROM bench_lab.databases LEFT JOIN bench_lab.snapshot_store USING (database_id) WHERE database_oid IS NOT NULL
    GROUP BY database HAVING bool_or(status <> 'closed') OR NOT EXISTS (SELECT FROM bench_lab.snapshot_store)
    UNION ALL
    -- Each relation adds several Prometheus time series, so only the 200 most bloated are exported.
    SELECT database, metric, relation, part, value
    FROM (SELECT database, coalesce(root_name, relation), part, sum((figures).size_bytes), sum((figures).reclaimable_bytes), sum((figures).held_bytes)
          FROM bench_lab.current_store JOIN readable USING (database_id) GROUP BY 1, 2, 3
          ORDER BY sum((figures).reclaimable_bytes + (figures).held_bytes) DESC NULLS LAST, 4 DESC NULLS LAST, 1, 2 LIMIT 200)
         most_bloated (database, relation, part, size, reclaimable, held),
         LATERAL (VALUES ('relation_size_bytes', size::float8), ('relation_reclaimable_bytes', reclaimable), ('relation_held_bytes', held)) sample (metric, value)
    UNION ALL
    SELECT NULL, metric, NULL, name, value
    FROM bench_lab.forecasts,
         LATERAL (VALUES ('disk', 'disk_used_bytes', used::float8), ('disk', 'disk_free_bytes', remaining),
                         ('disk', 'disk_full_timestamp_seconds', extract(epoch FROM exhausted_at)),
                         ('transaction_ids', 'wraparound_timestamp_seconds', extract(epoch FROM exhausted_at))) sample (of_resource, metric, value)
    WHERE resource = of_resource
    UNION ALL
    SELECT NULL, 'retained_wal_bytes', NULL, name, used FROM bench_lab.cluster_store
    WHERE resource = 'retained_wal' AND taken_at = (SELECT max(taken_at) FROM bench_lab.cluster_store)
    UNION ALL
    SELECT database, 'alerts_' || severity, NULL, kind, count(*) FROM bloat_alerts() GROUP BY database, severity, kind) samples
WHERE value IS NOT NULL;
COMMENT ON VIEW bench_lab.metrics IS 'Metrics from the latest bloat snapshot of each database, and alert counts, one row per Prometheus sample';

-- pg_dump reads every configuration table of an extension, and fails without SELECT privilege or under row-level security.
-- The only configuration table is therefore always empty. Its dump condition appends the stored rows that are visible to
-- the dumping role, and its trigger restores them. pg_dump rejects access to views, so the condition calls a function.
CREATE TABLE bench_lab.dump (entry jsonb CONSTRAINT restored_by_trigger CHECK (false));
COMMENT ON TABLE bench_lab.dump IS 'Internal: always empty; pg_dump writes the stored data of the extension as rows of this table';

SELECT pg_extension_config_dump('bench_lab.dump', 'UNION ALL SELECT bench_lab.dump_rows()');

CREATE FUNCTION bench_lab.get_dumping_role() RETURNS oid
LANGUAGE c STABLE AS 'MODULE_PATHNAME', 'pg_bench_lab_get_dumping_role';
COMMENT ON FUNCTION bench_lab.get_dumping_role IS 'Internal: returns the session''s current role; raises an error in a maintenance command that runs as the table owner';

-- Referenced rows are returned before referencing rows. The CTEs prevent a parallel plan, which would interleave them.
CREATE FUNCTION bench_lab.dump_rows() RETURNS SETOF jsonb
LANGUAGE sql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET extra_float_digits = 3 SET IntervalStyle = postgres AS $$
    WITH caller AS MATERIALIZED (
        SELECT oid, rolname, rolsuper, rolcanlogin, rolconnlimit, has_table_privilege(oid, 'bench_lab.run_store', 'SELECT') AS can_read_all,
               has_table_privilege(oid, 'bench_lab.bloat_history', 'SELECT') AS can_read_history
        FROM pg_roles WHERE oid = (SELECT bench_lab.get_dumping_role())),
    role AS MATERIALIZED (SELECT rolname AS owner, oid AS owner_id FROM pg_roles),
    owned AS MATERIALIZED (
        SELECT store, id, fields || CASE WHEN (owner, owner_id) IN (TABLE role) THEN '{"owner_id": null}' ELSE '{"owner_id": 0}' END::jsonb AS fields
        FROM caller, (SELECT 'experiment_store', experiment_id, owner, owner_id, to_jsonb(stored) FROM bench_lab.experiment_store stored
                      UNION ALL SELECT 'run_store', run_id, owner, owner_id, to_jsonb(stored) FROM bench_lab.run_store stored
                      UNION ALL SELECT 'definition_store', NULL, owner, owner_id, to_jsonb(stored) FROM bench_lab.definition_store stored
                      UNION ALL SELECT 'maintenance_store', step_id, owner, owner_id, to_jsonb(stored) FROM bench_lab.maintenance_store stored)
                     parent (store, id, owner, owner_id, fields)
        WHERE can_read_all OR (owner, owner_id) = (rolname, oid)),
    -- The rows of bench_lab.database_readers for the caller.
    readable AS MATERIALIZED (
        SELECT database_id, coalesce(datname::text, name) AS database, pg_database.oid AS database_oid
        FROM caller, bench_lab.database_store LEFT JOIN pg_database ON coalesce(database_oid = oid, name = datname) AND datname <> current_database()
        WHERE can_read_history AND (rolsuper OR datallowconn AND rolcanlogin AND 0 NOT IN (datconnlimit, rolconnlimit)
                                                AND has_database_privilege(caller.oid, pg_database.oid, 'CONNECT'))
        UNION ALL SELECT 0, '', NULL FROM caller WHERE can_read_history),
    run AS MATERIALIZED (SELECT id FROM owned WHERE store = 'run_store')
    SELECT jsonb_build_array(store, fields) FROM (
        SELECT store, fields FROM owned WHERE store <> 'run_store'
        UNION ALL SELECT store, fields FROM owned WHERE store = 'run_store'
        UNION ALL SELECT 'measurement_store', to_jsonb(stored) FROM bench_lab.measurement_store stored
                  WHERE experiment_id IN (SELECT id FROM owned WHERE store = 'experiment_store')
        UNION ALL SELECT 'timeline_store', to_jsonb(stored) FROM bench_lab.timeline_store stored WHERE run_id IN (TABLE run)
        UNION ALL SELECT 'statement_store', to_jsonb(stored) FROM bench_lab.statement_store stored WHERE run_id IN (TABLE run)
        UNION ALL SELECT 'activity_store', to_jsonb(stored) FROM bench_lab.activity_store stored WHERE run_id IN (TABLE run)
        UNION ALL SELECT 'footprint_store', to_jsonb(stored) FROM bench_lab.footprint_store stored, caller
                  WHERE has_table_privilege(oid, 'bench_lab.footprints', 'SELECT')
        UNION ALL SELECT 'threshold_store', to_jsonb(stored) FROM bench_lab.threshold_store stored WHERE (SELECT can_read_history FROM caller)
        UNION ALL SELECT 'table_threshold_store', to_jsonb(stored) FROM bench_lab.table_threshold_store stored
                  WHERE database IN (SELECT database FROM readable)
        UNION ALL SELECT 'cluster_store', to_jsonb(stored) FROM bench_lab.cluster_store stored WHERE (SELECT can_read_history FROM caller)
        UNION ALL SELECT 'database_store', jsonb_build_object('database_id', database_id, 'name', database, 'database_oid', CASE WHEN database_oid IS NULL THEN 0 END)
                  FROM readable WHERE database_id <> 0
        UNION ALL SELECT 'snapshot_store', to_jsonb(stored) - 'orphaned_files' FROM bench_lab.snapshot_store stored
                  WHERE database_id IN (SELECT database_id FROM readable)
        UNION ALL SELECT 'current_store', to_jsonb(stored) - 'file_path' FROM bench_lab.current_store stored
                  WHERE database_id IN (SELECT database_id FROM readable)
        UNION ALL SELECT 'past_store', to_jsonb(stored) FROM bench_lab.past_store stored WHERE database_id IN (SELECT database_id FROM readable)
        UNION ALL SELECT 'experiment_store_experiment_id_seq', to_jsonb(last_value) FROM bench_lab.experiment_store_experiment_id_seq WHERE is_called
        UNION ALL SELECT 'maintenance_store_step_id_seq', to_jsonb(last_value) FROM bench_lab.maintenance_store_step_id_seq WHERE is_called
        UNION ALL SELECT 'run_store_run_id_seq', to_jsonb(last_value) FROM bench_lab.run_store_run_id_seq WHERE is_called
        UNION ALL SELECT 'snapshot_store_snapshot_id_seq', to_jsonb(last_value) FROM bench_lab.snapshot_store_snapshot_id_seq WHERE is_called) entry
$$;
COMMENT ON FUNCTION bench_lab.dump_rows IS 'Internal: returns the stored rows that are visible to the current role, for pg_dump';

CREATE FUNCTION bench_lab.restore_row() RETURNS trigger
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    store regclass := format('bench_lab.%I', NEW.entry ->> 0);
BEGIN
    IF jsonb_typeof(NEW.entry -> 1) = 'number' THEN
        PERFORM setval(store, (NEW.entry ->> 1)::bigint);
        RETURN NULL;
    END IF;
    -- A publication in the same dump may be restored first. Without a logical replication slot, it has no subscriber yet.
    PERFORM bench_lab.check_storage() FROM bench_lab.storage
    WHERE NOT is_logged OR publication IS NOT NULL AND EXISTS (SELECT FROM pg_replication_slots WHERE database = current_database());
    IF store = 'bench_lab.past_store'::regclass THEN
        -- past_store may have millions of rows, so use a static statement, whose plan is cached.
        INSERT INTO bench_lab.past_store SELECT * FROM jsonb_populate_record(NULL::bench_lab.past_store, NEW.entry -> 1);
    ELSE
        EXECUTE format('INSERT INTO %1$s SELECT * FROM jsonb_populate_record(NULL::%1$s, $1)', store) USING NEW.entry -> 1;
    END IF;
    RETURN NULL;
END $$;
COMMENT ON FUNCTION bench_lab.restore_row IS 'Internal: inserts a row from bench_lab.dump_rows() into its original table during a restore';

CREATE TRIGGER restore_row BEFORE INSERT ON bench_lab.dump FOR EACH ROW EXECUTE FUNCTION bench_lab.restore_row();

ALTER TABLE bench_lab.dump ENABLE ALWAYS TRIGGER restore_row;

-- Privileges by access level. 'scan' is pg_stat_scan_tables. 'backup' is the database owner and pg_read_all_data.
-- 'backup', 'monitor' and 'full' are the levels of bench_grant(). An object with no level is restricted to superusers.
CREATE VIEW bench_lab.privileges AS
SELECT privilege, levels::text[], name FROM (VALUES
    ('USAGE', '{scan, backup, monitor, full}', 'bench_lab'),
    ('EXECUTE', '{scan, backup, monitor, full}', 'dump_rows'),
    ('SELECT', '{scan, backup, monitor, full}', 'dump'),
    ('EXECUTE', '{scan, monitor, full}', 'bloat_alerts bloat_trend vacuum_horizon'),
    ('SELECT', '{scan, monitor, full}', 'alerts bloat_history forecasts metrics snapshots storage table_thresholds thresholds'),
    ('EXECUTE', '{scan, full}',
     'backend_memory_report bloat_report catalog_bloat_report explain_bloat failed_insert_report find_redundant_indexes get_disk_usage
      html_report list_bloat_by_table project_catalog_growth lo_census lo_dangling_references
      lo_dump_estimate lo_orphans scan_crosscheck space_usage table_bloat toast_compression_audit toast_compression_trial
      toast_oid_usage tuple_stats tuples_per_page tuples_per_page_histogram tuples_per_page_projection uncompressed'),
    ('SELECT', '{scan, full}', 'bloat bloat_by_table builtin_ddl builtin_footprints footprints traffic_projection'),
    -- The casts between a number and a quantity call them as the current role.
    ('EXECUTE', '{scan, monitor, full}', 'quantity_in quantity_out'),
    ('EXECUTE', '{monitor, full}', 'bloat_snapshot'),
    -- pg_read_all_data can read experiment_catalog, which calls it.
    ('EXECUTE', '{backup, full}', 'list_builtin_experiments'),
    ('EXECUTE', '{full}',
     'bench_compare bench_define_experiment bench_experiment bench_experiment_start bench_export bench_forget bench_import bench_init
      bench_plot bench_run bench_start bench_stop bench_sweep bench_wait contrast ddl_footprint known_runs median mute_alerts
      compact_table list_maintenance_steps plan_maintenance run_maintenance
      private_bytes scaling_finding set_alert_threshold unlink_orphaned_large_objects'),
    ('SELECT', '{full}',
     'activity experiment_catalog experiments maintenance_log measurements progress results runs statements timeline
      analyze_prefetch backend_memory bulk_load connection_scaling failed_inserts idle_connections jit_leak large_objects soak
      temp_table_bloat toast_compression txid_scaling'),
    ('UPDATE', '{full}', 'thresholds'),
    ('EXECUTE', '{}',
     'bench_grant bench_revoke bench_set_storage bench_privileges check_storage check_threshold choose_tree_advice get_calling_role
      get_dumping_role get_toast_oid_limit list_file_systems list_horizon_holders measure_fork
      monitor_privileges quantity_send restore_footprint restore_row
      scan_privileges set_owner_id set_persistence set_threshold'),
    ('SELECT', '{}',
     'activity_store current_store definition_store experiment_store footprint_store measurement_store orphan_store past_store run_store
      cluster_store database_store snapshot_store statement_store table_threshold_store threshold_store timeline_store visit_store
      maintenance_store maintenance_store_step_id_seq
      experiment_store_experiment_id_seq run_store_run_id_seq snapshot_store_snapshot_id_seq
      current_relations database_readers database_readings databases grantable horizon_readings latest_snapshots
      load_results own_experiments own_runs privileges
      relation_alerts relation_readings retained_wal spans storage_choice')) listed (privilege, levels, names),
    regexp_split_to_table(names, '\s+') name;
COMMENT ON VIEW bench_lab.privileges IS 'Internal: the access levels that are granted each privilege on each object';

-- levels is NULL for an object that bench_lab.privileges lacks.
CREATE VIEW bench_lab.grantable AS
WITH member AS (
    SELECT classid, objid FROM pg_depend
    WHERE deptype = 'e' AND refobjid = (SELECT oid FROM pg_extension WHERE extname = 'pg_bench_lab')),
object (name, privileges, object, acl) AS (
    SELECT proname::text, '{EXECUTE}'::text[], 'ROUTINE ' || oid::regprocedure::text, proacl
    FROM pg_proc JOIN member ON classid = tableoid AND objid = oid
    UNION ALL
    SELECT relname::text, '{SELECT, UPDATE}', 'TABLE ' || oid::regclass::text, relacl
    FROM pg_class JOIN member ON classid = tableoid AND objid = oid WHERE relkind <> 'c'
    UNION ALL
    SELECT nspname::text, '{USAGE}', 'SCHEMA bench_lab', nspacl FROM pg_namespace WHERE nspname = 'bench_lab')
SELECT coalesce(privilege, object.privileges[1]) AS privilege, object, acl, levels
FROM object LEFT JOIN bench_lab.privileges listed ON listed.name = object.name AND privilege = ANY (object.privileges);
COMMENT ON VIEW bench_lab.grantable IS 'Internal: the extension''s objects, with their ACLs and access levels';

CREATE OR REPLACE FUNCTION bench_grant(role regrole, level text DEFAULT 'full') RETURNS void
LANGUAGE plpgsql STRICT SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    object_privilege record;
BEGIN
    IF lower(trim(level)) NOT IN ('full', 'monitor', 'backup') THEN
        RAISE invalid_parameter_value USING MESSAGE = format('unknown level "%s"', level), HINT = 'Valid values are full, monitor and backup.';
    END IF;
    FOR object_privilege IN SELECT * FROM bench_lab.grantable WHERE lower(trim(level)) = ANY (levels) LOOP
        EXECUTE format('GRANT %s ON %s TO %s', object_privilege.privilege, object_privilege.object, role);
    END LOOP;
END $$;
COMMENT ON FUNCTION bench_grant IS 'Grants a role the privileges of a level: ''full'' (all features), ''monitor'' (take and read bloat snapshots) or ''backup'' (run pg_dump)';

CREATE OR REPLACE FUNCTION bench_revoke(role regrole) RETURNS void
LANGUAGE plpgsql STRICT SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    object_privilege record;
BEGIN
    FOR object_privilege IN SELECT * FROM bench_lab.grantable WHERE levels <> '{}' LOOP
        EXECUTE format('REVOKE %s ON %s FROM %s', object_privilege.privilege, object_privilege.object, role);
    END LOOP;
END $$;
COMMENT ON FUNCTION bench_revoke IS 'Revokes the privileges granted by bench_grant()';

-- Functions that the finding of an experiment can call.
CREATE OR REPLACE FUNCTION bench_lab.median(experiment_id bigint, metric text, variant text DEFAULT NULL, x float8 DEFAULT NULL) RETURNS numeric
LANGUAGE c STABLE SUPPORT bench_lab.bench_privileges AS 'MODULE_PATHNAME', 'pg_bench_lab_median';
COMMENT ON FUNCTION bench_lab.median IS 'For findings: the median of a metric, optionally for one variant or x';

CREATE OR REPLACE FUNCTION bench_lab.contrast(
    experiment_id bigint, metric text, base jsonb, other jsonb, test_count bigint, OUT ratio float8, OUT is_real boolean, OUT words text)
LANGUAGE c STABLE STRICT SUPPORT bench_lab.bench_privileges AS 'MODULE_PATHNAME', 'pg_bench_lab_contrast';
COMMENT ON FUNCTION bench_lab.contrast(bigint, text, jsonb, jsonb, bigint) IS
    'For findings: a contrast corrected for test_count comparisons, at a family-wise error rate of 5%';

CREATE OR REPLACE FUNCTION bench_lab.scaling_finding(experiment_id bigint, counted text, remedy text) RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp SUPPORT bench_lab.bench_privileges AS $$
    WITH curve AS (
        SELECT server, x, tps, first_value(x) OVER by_tps AS best_x, first_value(tps) OVER by_tps AS best_tps,
               max(x) OVER (PARTITION BY server) AS last_x,
               -- The best x is selected post hoc, so the multiple-comparison correction counts every ordered pair on every server.
               count(*) OVER () * (count(*) OVER (PARTITION BY server) - 1) AS test_count
        FROM bench_lab.results r, round((medians ->> 'tps')::numeric) tps WHERE r.experiment_id = $1 AND tps IS NOT NULL
        WINDOW by_tps AS (PARTITION BY server ORDER BY tps DESC, x)),
    tested AS (
        SELECT server, best_x, best_tps, last_x,
               (array_agg(format('%s tps with %s %s', tps, x, counted) ORDER BY x))[1]
                   || coalesce(max(format(' and %s tps with %s', tps, x)) FILTER (WHERE x = last_x AND test_count > 0), '') AS endpoints,
               count(*) AS x_count, bool_or(is_real) AS has_difference,
               string_agg(x::text, ', ' ORDER BY x) FILTER (WHERE is_real IS NOT TRUE AND x <> best_x) AS tied_xs,
               max(words) FILTER (WHERE is_real AND x = last_x) AS decline
        FROM curve, bench_lab.contrast($1, 'tps', jsonb_build_object('server', server, 'x', best_x),
                                       jsonb_build_object('server', server, 'x', x), greatest(test_count, 1))
        GROUP BY 1, 2, 3, 4)
    SELECT string_agg(format('On %s, throughput is %s', server, endpoints) || CASE
               WHEN x_count = 1 THEN '.'
               WHEN has_difference IS NOT TRUE THEN ', and no difference is statistically significant at this number of repeats.'
               ELSE CASE WHEN tied_xs IS NOT NULL THEN format('. It is highest with %s, at %s tps, but the difference from that with %s is not statistically significant', best_x, best_tps, tied_xs)
                         WHEN best_x = last_x THEN format('. It is highest with %s, the maximum tested', best_x)
                         ELSE format('. It peaks at %s tps with %s', best_tps, best_x) END
                    || coalesce('. With ' || last_x || ' it is ' || decline || ' the highest: ' || remedy, '') || '.' END, ' ' ORDER BY server)
    FROM tested
$$;
COMMENT ON FUNCTION bench_lab.scaling_finding IS 'For findings: the x at which tps peaks, and whether tps is significantly lower at the largest x';
COMMENT ON VIEW bench_lab.load_results IS 'Internal: throughput and latency for each number of clients';
COMMENT ON VIEW bench_lab.analyze_prefetch IS 'ANALYZE on a cold cache, for each maintenance_io_concurrency';

CREATE OR REPLACE VIEW bench_lab.backend_memory AS
SELECT experiment_id, server, x::int AS tables,
       round((medians ->> 'cache_bytes')::numeric)::bigint AS cache_bytes,
       round((medians ->> 'used_bytes')::numeric)::bigint AS used_bytes,
       round((medians ->> 'total_bytes')::numeric)::bigint AS total_bytes,
       round((medians ->> 'resident_bytes')::numeric)::bigint AS resident_bytes,
       round((medians ->> 'private_bytes')::numeric)::bigint AS private_bytes
FROM bench_lab.results WHERE name = 'backend_memory';
COMMENT ON VIEW bench_lab.backend_memory IS 'A backend''s memory usage for each number of tables accessed';

CREATE OR REPLACE VIEW bench_lab.bulk_load AS
SELECT experiment_id, server, phase, round((medians ->> (phase || '_ms'))::numeric, 1) AS ms,
       (medians ->> (phase || '_wal_records'))::numeric::bigint AS wal_records,
       (medians ->> (phase || '_wal_images'))::numeric::bigint AS wal_images,
       (medians ->> (phase || '_wal_bytes'))::numeric::bigint AS wal_bytes,
       (medians ->> (phase || '_wal_buffers_full'))::numeric::bigint AS wal_buffers_full
FROM bench_lab.results, unnest('{generate, vacuum, keys}'::text[]) WITH ORDINALITY phases (phase, phase_number)
WHERE name = 'bulk_load' ORDER BY experiment_id, server, phase_number;
COMMENT ON VIEW bench_lab.bulk_load IS 'The duration and WAL volume of each phase of bench_init';
COMMENT ON VIEW bench_lab.connection_scaling IS 'Select-only throughput for each number of active connections';

CREATE OR REPLACE VIEW bench_lab.failed_inserts AS
SELECT experiment_id, server, variant,
       round((medians ->> 'dead_tuples')::numeric)::bigint AS dead_tuples,
       round((medians ->> 'heap_bytes')::numeric)::bigint AS heap_bytes,
       round((medians ->> 'index_bytes')::numeric)::bigint AS index_bytes,
       round((medians ->> 'entries_pkey_entries')::numeric)::bigint AS primary_key_entries,
       round((medians ->> 'xids')::numeric)::bigint AS xids,
       round((medians ->> 'sequence_values')::numeric)::bigint AS sequence_values,
       round((medians ->> 'wal_bytes')::numeric)::bigint AS wal_bytes,
       round((medians ->> 'by_amount_entries')::numeric)::bigint AS by_amount_entries,
       round((medians ->> 'by_note_entries')::numeric)::bigint AS by_note_entries,
       round((medians ->> 'by_keys_and_amount_entries')::numeric)::bigint AS by_keys_and_amount_entries,
       round((medians ->> 'by_text_key_entries')::numeric)::bigint AS by_text_key_entries,
       round((medians ->> 'by_number_key_entries')::numeric)::bigint AS by_number_key_entries,
       round((medians ->> 'entries_pkey_bytes')::numeric)::bigint AS primary_key_bytes,
       round((medians ->> 'by_amount_bytes')::numeric)::bigint AS by_amount_bytes,
       round((medians ->> 'by_note_bytes')::numeric)::bigint AS by_note_bytes,
       round((medians ->> 'by_keys_and_amount_bytes')::numeric)::bigint AS by_keys_and_amount_bytes,
       round((medians ->> 'by_text_key_bytes')::numeric)::bigint AS by_text_key_bytes,
       round((medians ->> 'by_number_key_bytes')::numeric)::bigint AS by_number_key_bytes
FROM bench_lab.results WHERE name = 'failed_inserts';
COMMENT ON VIEW bench_lab.failed_inserts IS 'Dead tuples, index tuples, transaction IDs and WAL from unique violations, for each variant';
COMMENT ON VIEW bench_lab.idle_connections IS 'One active client''s throughput for each number of idle connections';

CREATE OR REPLACE VIEW bench_lab.jit_leak AS
-- A server without the leak frees the memory of inlining every 100 queries, so only the second half of the curve is fitted.
-- Its memory usage still varies by a few MB, so the threshold is higher with inlining.
-- The slope must also be 3.5 standard errors above zero. With fewer than three samples in that half, the whole curve is fitted.
SELECT experiment_id, server, variant, executions::bigint, first_bytes::bigint, last_bytes::bigint, jit_functions::int,
       slope::bigint AS growth_bytes_per_execution,
       coalesce(slope > 1024 AND slope * executions / 2 > CASE variant WHEN 'inlining' THEN 6 ELSE 1 END * 2 ^ 20
                AND (sample_count < 3 OR r_squared * (sample_count - 2) > 3.5 ^ 2 * (1 - r_squared)), false) AS leaks
FROM (SELECT experiment_id, server, variant, max(x) AS executions, (array_agg(bytes ORDER BY x))[1] AS first_bytes,
             max(bytes) FILTER (WHERE x = last_x) AS last_bytes, max((medians ->> 'jit_functions')::float8) AS jit_functions,
             count(bytes) FILTER (WHERE x >= last_x / 2) AS sample_count, regr_r2(bytes, x) FILTER (WHERE x >= last_x / 2) AS r_squared,
             CASE WHEN count(bytes) FILTER (WHERE x >= last_x / 2) < 3 THEN regr_slope(bytes, x)
                  ELSE regr_slope(bytes, x) FILTER (WHERE x >= last_x / 2) END AS slope
      FROM (SELECT *, (medians ->> 'resident_bytes')::float8 AS bytes, max(x) OVER (PARTITION BY experiment_id, variant) AS last_x
            FROM bench_lab.results WHERE name = 'jit_leak') samples
      GROUP BY 1, 2, 3) fitted;
COMMENT ON VIEW bench_lab.jit_leak IS 'The growth of a backend''s private memory as it repeats a query';
COMMENT ON VIEW bench_lab.large_objects IS 'Time, memory and output size of each pg_dump executable, with the estimates of lo_dump_estimate()';

CREATE OR REPLACE VIEW bench_lab.soak AS
SELECT experiment_id, server,
       round((medians ->> 'transactions')::numeric)::bigint AS transactions,
       round((medians ->> 'tps')::numeric)::bigint AS tps,
       round((medians ->> 'early_tps')::numeric)::bigint AS early_tps,
       round((medians ->> 'late_tps')::numeric)::bigint AS late_tps,
       round((medians ->> 'noise_tps')::numeric)::bigint AS noise_tps,
       round((medians ->> 'mean_ms')::numeric, 3) AS mean_ms,
       round((medians ->> 'update_mean_ms')::numeric, 4) AS update_mean_ms,
       round((medians ->> 'update_stddev_ms')::numeric, 4) AS update_stddev_ms,
       round((medians ->> 'select_mean_ms')::numeric, 4) AS select_mean_ms,
       round((medians ->> 'select_stddev_ms')::numeric, 4) AS select_stddev_ms,
       round((medians ->> 'insert_mean_ms')::numeric, 4) AS insert_mean_ms,
       round((medians ->> 'insert_stddev_ms')::numeric, 4) AS insert_stddev_ms,
       round((medians ->> 'growth_bytes')::numeric)::bigint AS growth_bytes,
       round((medians ->> 'wal_bytes')::numeric)::bigint AS wal_bytes,
       round((medians ->> 'hit_percent')::numeric, 2) AS hit_percent,
       round((medians ->> 'live_tuple_percent')::numeric, 2) AS live_tuple_percent,
       round((medians ->> 'autovacuum_count')::numeric)::bigint AS autovacuum_count,
       round((medians ->> 'table_bytes')::numeric)::bigint AS table_bytes,
       round((medians ->> 'index_bytes')::numeric)::bigint AS index_bytes,
       round((medians ->> 'index_growth_bytes')::numeric)::bigint AS index_growth_bytes,
       round((medians ->> 'frozen_xid_age')::numeric)::bigint AS frozen_xid_age,
       round((medians ->> 'bgwriter_writes')::numeric)::bigint AS bgwriter_writes,
       round((medians ->> 'dead_bytes_percent')::numeric, 2) AS dead_bytes_percent
FROM bench_lab.results WHERE name = 'soak';
COMMENT ON VIEW bench_lab.soak IS 'Bloat and throughput after a long run; bench_lab.timeline has the time series';
COMMENT ON VIEW bench_lab.temp_table_bloat IS 'Each system catalog''s growth over many logins, with the projected growth and the bytes that VACUUM truncates';

CREATE OR REPLACE VIEW bench_lab.toast_compression AS
SELECT experiment_id, server, variant AS method, x::int AS clients,
       round((overall ->> 'size_bytes')::numeric)::bigint AS size_bytes,
       round((overall ->> 'load_ms')::numeric)::bigint AS load_ms,
       round((overall ->> 'external_percent')::numeric)::bigint AS external_percent,
       round((overall ->> 'pglz_after_copy')::numeric)::bigint AS pglz_after_copy,
       round((overall ->> 'pglz_after_cast')::numeric)::bigint AS pglz_after_cast,
       round((medians ->> 'lookup_start_tps')::numeric, 1) AS lookup_start_tps,
       round((medians ->> 'lookup_middle_tps')::numeric, 1) AS lookup_middle_tps,
       round((medians ->> 'lookup_end_tps')::numeric, 1) AS lookup_end_tps,
       round((medians ->> 'scan_start_tps')::numeric, 1) AS scan_start_tps,
       round((medians ->> 'scan_middle_tps')::numeric, 1) AS scan_middle_tps,
       round((medians ->> 'scan_end_tps')::numeric, 1) AS scan_end_tps
FROM bench_lab.results r,
     -- The load metrics are not measured at every client count.
     LATERAL (SELECT jsonb_object_agg(metric, median) FROM (
                  SELECT metric, percentile_cont(0.5::float8) WITHIN GROUP (ORDER BY value) AS median FROM bench_lab.measurements m
                  WHERE (m.experiment_id, m.variant) = (r.experiment_id, r.variant) GROUP BY 1) each_metric) of_variant (overall)
WHERE name = 'toast_compression';
COMMENT ON VIEW bench_lab.toast_compression IS 'Size, load time and read throughput of the same documents for each compression method';
COMMENT ON VIEW bench_lab.txid_scaling IS 'Throughput of txid_current() for each number of clients';

DROP FUNCTION earlier_bloat_alerts, earlier_bloat_report;

DO $$
DECLARE
    routine regprocedure;
BEGIN
    FOR routine IN SELECT oid FROM pg_proc WHERE pronamespace = 'bench_lab_new'::regnamespace LOOP
        EXECUTE format('ALTER ROUTINE %s SET SCHEMA %s', routine, (SELECT extnamespace::regnamespace FROM pg_extension WHERE extname = 'pg_bench_lab'));
    END LOOP;
END $$;

DO $$
DECLARE
    item record;
    grantee text;
BEGIN
    FOR item IN SELECT * FROM bench_lab.grantable WHERE privilege <> 'UPDATE' AND object NOT IN (TABLE earlier_objects) LOOP
        FOR grantee IN
            SELECT 'PUBLIC' UNION
            SELECT entry.grantee::regrole::text FROM aclexplode(item.acl) entry
            WHERE entry.grantee NOT IN (0::oid, entry.grantor)
        LOOP
            EXECUTE format('REVOKE ALL ON %s FROM %s', item.object, grantee);
        END LOOP;
        FOR grantee IN
            SELECT rolname FROM pg_roles WHERE CASE WHEN rolname = 'pg_stat_scan_tables' THEN 'scan'
                                                    WHEN rolname IN ('pg_database_owner', 'pg_read_all_data') THEN 'backup' END = ANY (item.levels)
            ORDER BY 1
        LOOP
            EXECUTE format('GRANT %s ON %s TO %s', item.privilege, item.object, grantee);
        END LOOP;
    END LOOP;
END $$;

-- Restore the user grants, and grant each role the new objects of its level.
SELECT bench_lab.execute_outside_extension(
           format('GRANT %s ON %s TO %s', privilege_type, new.object, grantee) || CASE WHEN is_grantable THEN ' WITH GRANT OPTION' ELSE '' END)
FROM earlier_grants earlier JOIN (SELECT DISTINCT object FROM bench_lab.grantable) new
     ON regexp_replace(new.object, '[(][^(]*[)]$', '') = regexp_replace(earlier.object, '[(][^(]*[)]$', '')
WHERE earlier.object NOT IN (TABLE earlier_objects);
SELECT bench_lab.execute_outside_extension(format('GRANT %s ON %s TO %s', privilege, new.object, grantee))
FROM bench_lab.grantable new,
     (SELECT grantee, CASE WHEN count(*) = 2 THEN 'full' ELSE 'monitor' END AS level FROM earlier_grants
      WHERE object ~ '[ .](bloat_snapshot|bench_forget)[(]' GROUP BY grantee HAVING bool_or(object ~ 'bloat_snapshot')) granted
WHERE level = ANY (levels) AND new.object NOT IN (TABLE earlier_objects);
-- A view's functions run with the privileges of its reader.
SELECT bench_lab.execute_outside_extension(format('GRANT EXECUTE ON FUNCTION bench_lab.list_builtin_experiments TO %s', grantee))
FROM earlier_grants WHERE object = 'TABLE bench_lab.experiment_catalog' AND privilege_type = 'SELECT';
-- PostgreSQL 13 has no pg_database_owner, and before 16 a NOINHERIT owner lacks its privileges.
SELECT bench_lab.execute_outside_extension(format('GRANT %s ON %s TO %s', privilege, object, datdba::regrole))
FROM bench_lab.grantable, pg_database JOIN pg_roles ON pg_roles.oid = datdba
WHERE 'backup' = ANY (levels) AND datname = current_database() AND NOT rolsuper
  AND (to_regrole('pg_database_owner') IS NULL OR NOT rolinherit);

ALTER EXTENSION pg_bench_lab DROP FUNCTION bench_lab.execute_outside_extension;
DROP FUNCTION bench_lab.execute_outside_extension;
DROP TABLE earlier_grants, earlier_objects;
ALTER EXTENSION pg_bench_lab DROP SCHEMA bench_lab_new;
DROP SCHEMA bench_lab_new;
