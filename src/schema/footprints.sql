CREATE TABLE bench_lab.footprint_store (
    name text NOT NULL,
    catalog text NOT NULL,
    net_rows bigint NOT NULL,
    row_versions bigint NOT NULL,
    heap_bytes bigint NOT NULL,
    index_bytes bigint NOT NULL,
    server_version int NOT NULL,
    measured_at timestamptz NOT NULL,
    owner name NOT NULL,
    PRIMARY KEY (name, catalog));
COMMENT ON TABLE bench_lab.footprint_store IS 'Internal: catalog footprints stored by ddl_footprint()';

CREATE FUNCTION ddl_footprint(create_sql text, drop_sql text DEFAULT NULL, name text DEFAULT NULL)
RETURNS TABLE (catalog text, net_rows bigint, row_versions bigint, heap_bytes bigint, index_bytes bigint)
LANGUAGE c ROWS 10 SUPPORT bench_lab.bench_privileges AS 'MODULE_PATHNAME', 'pg_bench_lab_ddl_footprint';
COMMENT ON FUNCTION ddl_footprint(text, text, text) IS 'Executes DDL, measures the tuples and bytes that it writes to each system catalog, and rolls it back';

CREATE FUNCTION tuples_per_page_projection(
    logins bigint, footprint text DEFAULT 'shop_login', rows_per_login int DEFAULT NULL, tuples_per_page int DEFAULT NULL)
RETURNS TABLE (catalog text, logins bigint, rows bigint, tuples_per_page int, pages bigint, size_mb numeric, index_bytes bigint)
LANGUAGE c STABLE ROWS 10 SUPPORT bench_lab.scan_privileges AS 'MODULE_PATHNAME', 'pg_bench_lab_tuples_per_page_projection';
COMMENT ON FUNCTION tuples_per_page_projection(bigint, text, int, int) IS
    'Projects the growth of each system catalog for the given number of logins, assuming no vacuum';

CREATE VIEW bench_lab.traffic_projection AS
SELECT traffic.scenario, growth.*
FROM (VALUES ('afternoon', 1000), ('evening', 3000), ('payday', 8000), ('payday peak', 15000),
             ('Black Friday weekend', 20000), ('Singles'' Day', 40000), ('Black Friday', 50000),
             ('Thanksgiving', 60000), ('every user', 100000)) traffic (scenario, logins),
     tuples_per_page_projection(traffic.logins::bigint, 'shop_login'::text, NULL::int, NULL::int) growth;
COMMENT ON VIEW bench_lab.traffic_projection IS 'Projected catalog growth for 30 minutes of the shop_login footprint at each traffic level';

DO $$ BEGIN
    EXECUTE format('CREATE VIEW bench_lab.builtin_footprints AS SELECT * FROM jsonb_populate_recordset(NULL::bench_lab.footprint_store, %L)',
        (SELECT jsonb_agg(measured) FROM (
             SELECT name, footprint.*, current_setting('server_version_num')::int / 10000 AS server_version, now() AS measured_at, current_user AS owner
             FROM bench_lab.builtin_ddl, ddl_footprint(create_sql, drop_sql) footprint) measured));
END $$;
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
