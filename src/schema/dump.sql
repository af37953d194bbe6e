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
