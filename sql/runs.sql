-- Invalid arguments are rejected before the run starts.
CALL bench_run();
CALL bench_run('tpcb_like');
CALL bench_run('tpcc');
CALL bench_run(NULL);
CALL bench_run(E'SELECT 1;\n\\set x 1 +');
\echo :SQLSTATE
CALL bench_run(E'\\shell ls');
CALL bench_run('SELECT 1', clients => 0);
CALL bench_run('SELECT 1', clients => 500);
\echo :SQLSTATE
CALL bench_run('SELECT 1', mode => 'fast');
CALL bench_run('SELECT 1', duration => '1s', transactions_per_client => 1);
CALL bench_run('SELECT 1', variables => '[1]');
CALL bench_run('\set x ' || repeat('(', 100000) || '1' || repeat(')', 100000));
CALL bench_run(repeat('SELECT 1;', 12000000));
CALL bench_run(mix => '[{"script": "SELECT 1", "wieght": 2}]');
CALL bench_run(mix => '[{"script": "SELECT 1", "weight": 0}]');
CALL bench_run(mix => '[{"script": "SELECT 1"}, {"script": "\\if"}]');
CALL bench_run('SELECT 1', rate => 0);
CALL bench_run('SELECT 1', reconnect => true);
CALL bench_run('SELECT 1', max_tries => 0, transactions_per_client => 1);
CALL bench_init(scale => 0);
CALL bench_init(steps => 'dtx');
CALL bench_wait(12345);
BEGIN;
CALL bench_run('SELECT 1');
\echo :SQLSTATE
ROLLBACK;
CREATE TABLE pgbench_history ();
CALL bench_init();
\echo :SQLSTATE
DROP TABLE pgbench_history;
SELECT count(*) FROM bench_lab.runs;
