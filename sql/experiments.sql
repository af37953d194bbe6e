SELECT name, needs FROM bench_lab.experiment_catalog ORDER BY name COLLATE "C";
-- Each built-in definition passes the checks that a user's must.
SELECT count(bench_define_experiment('copy', definition)) FROM bench_lab.experiment_catalog WHERE is_built_in;
SELECT bench_define_experiment('copy', NULL);

-- Bad input is refused before any work.
CALL bench_experiment('no_such');
CALL bench_experiment('failed_inserts', '{"attempt": 5}');
CALL bench_experiment('failed_inserts', '{"attempts": 0}');
CALL bench_experiment('failed_inserts', '{"attempts": "many"}');
CALL bench_experiment('failed_inserts', '{"size": "huge"}');
CALL bench_experiment('txid_scaling', '{"clients": []}');
CALL bench_experiment('txid_scaling', '{"targets": ["no_such"]}');
CALL bench_experiment('soak', '[]');
SELECT bench_define_experiment('mine', '{"probe": "SELECT 1"}');
SELECT bench_define_experiment('mine', '{"probes": "\\set x"}');
SELECT bench_define_experiment('mine', '{"workload": {"run": {"client": 2}}}');
CALL bench_sweep('{"client": 2}', '{"mode": ["simple"]}');
CALL bench_sweep('{"clients": "two"}', '{"mode": ["simple"]}');
CALL bench_sweep('{"duration": "soon"}', '{"mode": ["simple"]}');
CALL bench_sweep('{}', '{"clinets": [1, 2]}');
CALL bench_sweep('{}', '{"clients": 2}');
CALL bench_sweep('{}', '{"clients": [1, 0]}');
CALL bench_sweep('{}', '{}');
CALL bench_compare('{}', '{}', '{"driver": "connections"}');
CALL bench_compare('{}', '{}', '{}', pairs => 0);
SELECT bench_export();
SELECT bench_plot(experiment_id => 12345);
SELECT bench_import('{}');
SELECT bench_import('{"pg_bench_lab_format": 99}');
SELECT bench_forget();
SELECT count(*) FROM bench_lab.experiments;
