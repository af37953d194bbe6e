CREATE FUNCTION bench_lab.known_runs()
RETURNS TABLE (token bigint, is_running boolean, phase text, percent numeric, elapsed interval, transactions bigint, tps float8)
LANGUAGE c ROWS 10 SUPPORT bench_lab.bench_privileges AS 'MODULE_PATHNAME', 'pg_bench_lab_known_runs';
COMMENT ON FUNCTION bench_lab.known_runs IS 'Internal: the current role''s running and recently finished runs and experiments in shared memory';

CREATE VIEW bench_lab.own_runs WITH (security_barrier) AS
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

CREATE VIEW bench_lab.own_experiments WITH (security_barrier) AS
SELECT experiment_id, token, owner, name, outcome, finding, params, headline, x_name, result, error,
       started_at, finished_at, imported_at, server_version, server_settings, host, leftovers,
       outcome = 'running' AND NOT pg_is_in_recovery() AND token NOT IN (SELECT token FROM bench_lab.known_runs()) AS has_crashed
FROM bench_lab.experiment_store
WHERE (owner, owner_id) = (SELECT rolname, oid FROM pg_roles WHERE rolname = current_user) OR (SELECT rolsuper FROM pg_roles WHERE rolname = current_user);
COMMENT ON VIEW bench_lab.own_experiments IS 'Internal: the experiments visible to the current role';

CREATE VIEW bench_lab.runs AS
SELECT run_id, CASE WHEN has_crashed THEN 'crashed' ELSE status END AS status,
       label, tps, transactions, failed, mean_ms, p50_ms, p90_ms, p95_ms, p99_ms, p999_ms, max_ms, notes, error,
       retried, retries, skipped, late, service_mean_ms, service_p50_ms, service_p99_ms, driver_cpu_ms,
       owner, experiment_id, started_at, finished_at, imported_at, elapsed, wal_bytes, xids,
       script, mix, clients, duration, transactions_per_client, mode, variables, seed, rate, latency_limit, max_tries,
       reconnect, driver, target, warmup, idle_clients, settings, watch, server_version, server_settings, host, histogram,
       threads, continue_on_error, warnings, parallel_workers_planned, parallel_workers_launched, row_count
FROM bench_lab.own_runs;
COMMENT ON VIEW bench_lab.runs IS 'One row per benchmark run: results, arguments and server configuration';

CREATE VIEW bench_lab.experiments AS
SELECT experiment_id, name, CASE WHEN has_crashed THEN 'failed' ELSE outcome END AS outcome,
       CASE WHEN has_crashed THEN 'The experiment was interrupted by a crash or a shutdown.' ELSE finding END AS finding,
       params, headline, x_name, result, error, owner, started_at, finished_at, imported_at, server_version, server_settings, host, leftovers
FROM bench_lab.own_experiments;
COMMENT ON VIEW bench_lab.experiments IS 'One row per sweep, comparison or experiment, with its finding';

CREATE FUNCTION bench_lab.list_maintenance_steps() RETURNS TABLE (token bigint, relation regclass, elapsed interval)
LANGUAGE c ROWS 10 SUPPORT bench_lab.bench_privileges AS 'MODULE_PATHNAME', 'pg_bench_lab_list_maintenance_steps';
COMMENT ON FUNCTION bench_lab.list_maintenance_steps IS 'Internal: the current role''s maintenance steps in shared memory';

CREATE VIEW bench_lab.progress AS
SELECT run_id, experiment_id, phase, percent, coalesce(job.elapsed, live.elapsed) AS elapsed, live.transactions, live.tps, relation,
       coalesce(job.elapsed, live.elapsed) * ((100 - percent) / nullif(percent, 0))::float8 AS time_left
FROM bench_lab.known_runs() live
JOIN (SELECT token, run_id, NULL::bigint AS experiment_id, NULL::regclass AS relation, NULL::interval AS elapsed
      FROM bench_lab.own_runs WHERE status = 'running'
      UNION ALL SELECT token, NULL, experiment_id, NULL, NULL FROM bench_lab.own_experiments WHERE outcome = 'running'
      UNION ALL SELECT token, NULL, NULL, relation, elapsed FROM bench_lab.list_maintenance_steps()) job USING (token)
WHERE is_running;
COMMENT ON VIEW bench_lab.progress IS 'Progress of the running benchmark runs, experiments and maintenance calls; time_left is an estimate';

CREATE VIEW bench_lab.timeline WITH (security_barrier) AS
SELECT run_id, elapsed, transactions, tps, p50_ms, p99_ms, xids, wal_records, wal_images, wal_bytes, wal_buffers_full,
       wal_writes, wal_syncs, wal_write_ms, wal_sync_ms, checkpoints, checkpoint_writes, bgwriter_writes, backend_writes,
       blocks_hit, blocks_read, hit_rate, size_bytes, dead_tuples, autovacuum_count, frozen_xid_age, watched
FROM bench_lab.timeline_store WHERE run_id IN (SELECT run_id FROM bench_lab.own_runs) ORDER BY run_id, number;
COMMENT ON VIEW bench_lab.timeline IS 'One row per sampling interval of a run: throughput, latency and deltas of the server''s statistics counters';

CREATE VIEW bench_lab.statements WITH (security_barrier) AS
SELECT run_id, script, line, statement, calls, mean_ms, max_ms,
       query_id, server_calls, server_mean_ms, server_stddev_ms, rows, blocks_hit, blocks_read, wal_bytes
FROM bench_lab.statement_store WHERE run_id IN (SELECT run_id FROM bench_lab.own_runs) ORDER BY run_id, number;
COMMENT ON VIEW bench_lab.statements IS 'One row per statement of a run: latency and, in query_id and the following columns, pg_stat_statements deltas';

CREATE VIEW bench_lab.activity WITH (security_barrier) AS
SELECT run_id, query_id, wait_event_type, wait_event, samples,
       round(100.0 * samples / sum(samples) OVER (PARTITION BY run_id), 2) AS percent
FROM bench_lab.activity_store WHERE run_id IN (SELECT run_id FROM bench_lab.own_runs) ORDER BY run_id, samples DESC;
COMMENT ON VIEW bench_lab.activity IS 'Wait event samples of active sessions during a run; a NULL wait_event means running on or waiting for a CPU';

CREATE VIEW bench_lab.measurements WITH (security_barrier) AS
SELECT * FROM bench_lab.measurement_store WHERE experiment_id IN (SELECT experiment_id FROM bench_lab.own_experiments);
COMMENT ON VIEW bench_lab.measurements IS 'One row per measured value of a sweep, comparison or experiment';

CREATE VIEW bench_lab.results AS
SELECT experiment_id, name, server, variant, x, jsonb_object_agg(metric, median) AS medians
FROM (SELECT experiment_id, server, variant, x, metric, percentile_cont(0.5::float8) WITHIN GROUP (ORDER BY value) AS median
      FROM bench_lab.measurements GROUP BY 1, 2, 3, 4, 5) each_metric
JOIN bench_lab.own_experiments USING (experiment_id)
GROUP BY 1, 2, 3, 4, 5 ORDER BY 1, 3, 4, 5;
COMMENT ON VIEW bench_lab.results IS 'Median of each metric across repeats, for each variant of an experiment';

CREATE FUNCTION bench_lab.list_builtin_experiments() RETURNS TABLE (name text, definition jsonb)
LANGUAGE c STABLE ROWS 10 SUPPORT bench_lab.bench_privileges AS 'MODULE_PATHNAME', 'pg_bench_lab_list_builtin_experiments';
COMMENT ON FUNCTION bench_lab.list_builtin_experiments IS 'Internal: the experiment definitions that are embedded in the library';

CREATE VIEW bench_lab.experiment_catalog WITH (security_barrier) AS
SELECT name, definition ->> 'question' AS question, definition -> 'parameters' AS parameters,
       ARRAY(SELECT need ->> 'what' FROM jsonb_array_elements(definition -> 'needs') need) AS needs, is_built_in, definition
FROM (SELECT name, definition, true AS is_built_in FROM bench_lab.list_builtin_experiments()
      UNION ALL SELECT name, definition, false FROM bench_lab.definition_store
      WHERE (owner, owner_id) = (SELECT rolname, oid FROM pg_roles WHERE rolname = current_user)) visible
ORDER BY name;
COMMENT ON VIEW bench_lab.experiment_catalog IS 'The built-in experiments and those defined by the current role';
