-- Reproduces the published table: 173 rows per login, 23 tuples per page.
SELECT logins, rows, pages, size_mb
FROM unnest('{1, 1000, 3000, 15000, 20000, 60000, 100000}'::int[]) n,
     tuples_per_page_projection(n, rows_per_login => 173, tuples_per_page => 23)
WHERE catalog = 'pg_attribute';

SELECT name, catalog, net_rows FROM bench_lab.footprints
WHERE catalog IN ('pg_attribute', 'pg_attrdef', 'pg_class') ORDER BY 1, 2;
SELECT scenario, logins FROM bench_lab.traffic_projection WHERE catalog = 'pg_attribute' ORDER BY logins;

-- One user column and six system columns; the CREATE TABLE is rolled back.
SELECT net_rows FROM ddl_footprint('CREATE TABLE measured (id int)', name => 'mine') WHERE catalog = 'pg_attribute';
SELECT to_regclass('measured');
SELECT rows FROM tuples_per_page_projection(10, 'mine') WHERE catalog = 'pg_attribute';

-- Invalid arguments.
SELECT tuples_per_page_projection(-1);
\echo :SQLSTATE
SELECT tuples_per_page_projection(1, tuples_per_page => 0);
SELECT tuples_per_page_projection(1, 'no_such');
SELECT ddl_footprint('CREATE TABLE measured (); COMMIT');
SELECT ddl_footprint('SELECT 1', name => 'empty');
