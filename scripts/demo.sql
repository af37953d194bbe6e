CREATE EXTENSION pg_bench_lab;

\echo '\n== Background workers run a short TPC-B benchmark.\n'
CALL bench_init(scale => 2);
CALL bench_run('tpcb-like', clients => 2, duration => '3s', mode => 'prepared');

\echo '\n== 300 shop logins: each creates five temporary tables, and drops them.\n'
SELECT create_sql || drop_sql AS login FROM bench_lab.builtin_ddl WHERE name = 'shop_login' \gset
\set ECHO none
\echo 'CALL bench_run(:''login'', clients => 2, transactions_per_client => 150);'
CALL bench_run(:'login', clients => 2, transactions_per_client => 150);
\set ECHO queries

\echo '== The resulting system catalog bloat.\n'
SELECT catalog, pg_size_pretty(relation_size) AS heap, pg_size_pretty(index_bytes) AS indexes,
       tuple_count, dead_tuple_count, pg_size_pretty(reclaimable_bytes) AS reclaimable
FROM catalog_bloat_report() LIMIT 5;

\echo '== Projected catalog growth on Black Friday: 50,000 logins without a vacuum.\n'
SELECT * FROM tuples_per_page_projection(50000);

\echo '== Reclaimable space in the whole database.\n'
SELECT * FROM bench_lab.bloat LIMIT 8;

\echo '== TOAST storage and compression per column, and large objects per owner.\n'
CREATE TABLE orders AS
SELECT n AS id, (SELECT jsonb_agg(md5((n * line % 50)::text)) FROM generate_series(1, n % 400) line) AS items,
       lo_from_bytea(0, repeat('invoice ', n)::bytea) AS invoice
FROM generate_series(1, 1000) n;
SELECT relation, column_name, inline_plain, inline_compressed, external_compressed, raw_bytes, stored_bytes, compression_ratio
FROM toast_compression_audit('orders');
SELECT * FROM lo_census();

\echo '== A table bloats under load, because every update changes an indexed column and autovacuum is off.\n'
CREATE TABLE sessions (id int PRIMARY KEY, seen_at timestamptz, data text) WITH (autovacuum_enabled = off);
INSERT INTO sessions SELECT n, now(), repeat('x', 200) FROM generate_series(1, 20000) n;
CREATE INDEX ON sessions (seen_at);
SELECT bench_start(E'\\set id random(1, 20000)\nUPDATE sessions SET seen_at = now() WHERE id = :id', clients => 2, rate => 300, duration => '10min') AS run_id \gset
DO $$ BEGIN FOR n IN 1..4 LOOP UPDATE sessions SET seen_at = now(); END LOOP; END $$;
SELECT rank, cause, object FROM explain_bloat('sessions', observe => '1s');

\echo '== The space comes back while the load runs.\n'
SELECT step, relation, action, pg_size_pretty(gain_bytes) AS gain, pg_size_pretty(peak_disk_bytes) AS disk, duration FROM plan_maintenance('sessions');
CALL run_maintenance('sessions');
SELECT bench_stop(:run_id);

\echo '== Alerts after a bloat snapshot.\n'
SELECT bloat_snapshot();
SELECT severity, kind, relation, message FROM bloat_alerts();

\set ECHO none
SELECT html_report() \g (format=unaligned tuples_only) :report
\echo '== SELECT html_report() has been saved as' :report
