-- Stores every kind of persistent data. Safe to run repeatedly.
CREATE TABLE IF NOT EXISTS stored (n int);
INSERT INTO stored SELECT generate_series(1, 2000) WHERE NOT EXISTS (TABLE stored);
SELECT bloat_snapshot();
DELETE FROM stored WHERE n % 2 = 0;
SELECT bloat_snapshot();
UPDATE bench_lab.thresholds SET warning = 12345 WHERE name = 'table_bloat';
SELECT ddl_footprint('CREATE TEMP TABLE cart (id serial)', 'DROP TABLE cart', 'cart');
CALL bench_run('SELECT pg_sleep(0.01)', duration => '0.3s', label => 'it''s kept', watch => '{stored}');
CALL bench_sweep('{"script": "SELECT 1", "duration": "0.05s"}', '{"clients": [1, 2]}', repeats => 1);
SELECT bench_define_experiment('mine', '{"scratch": "none", "probes": "SELECT 7 AS seven"}');
CALL bench_experiment('mine');
