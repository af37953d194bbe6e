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
