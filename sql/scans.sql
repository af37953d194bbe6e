CREATE TABLE counted (id int PRIMARY KEY, note text);
INSERT INTO counted SELECT n, 'row' FROM generate_series(1, 1000) n;
DELETE FROM counted WHERE id % 4 = 0;
BEGIN;
INSERT INTO counted VALUES (0, 'row');
ROLLBACK;

-- 1,001 tuples of 32 bytes, 226 per page.
SELECT table_len, tuple_count, tuple_len, dead_tuple_count, dead_tuple_len FROM tuple_stats('counted');
SELECT * FROM space_usage('counted');
SELECT * FROM tuples_per_page('counted');
SELECT * FROM tuples_per_page_histogram('counted');
SELECT part, method, size_bytes, rebuilt_bytes FROM table_bloat('counted');

-- Statistics that are undefined for an empty table are NULL.
CREATE TABLE nothing ();
SELECT * FROM tuples_per_page('nothing');

-- Invalid arguments.
CREATE VIEW a_view AS SELECT 1;
CREATE FOREIGN DATA WRAPPER a_wrapper;
CREATE SERVER a_server FOREIGN DATA WRAPPER a_wrapper;
CREATE FOREIGN TABLE a_foreign_table () SERVER a_server;
SELECT tuple_stats('a_view');
\echo :SQLSTATE
SELECT space_usage('a_foreign_table');
SELECT tuples_per_page('counted_pkey');
SELECT tuple_stats(4000000000::oid);
SELECT scan_crosscheck('counted');
SELECT table_bloat('a_view');
SELECT table_bloat(NULL);
SELECT table_bloat('counted', sample => 0);
\echo :SQLSTATE
SELECT table_bloat('counted', sample => 1.5);
SELECT table_bloat('counted', sample => 'NaN');
SELECT bloat_report(budget => '-1s');
SELECT bloat_report(min_bytes => -1);
