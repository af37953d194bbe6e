CREATE PROCEDURE bench_init(
    scale int DEFAULT 1, replace boolean DEFAULT false, fillfactor int DEFAULT 100, partitions int DEFAULT 0,
    partition_method text DEFAULT NULL, unlogged boolean DEFAULT false, foreign_keys boolean DEFAULT false,
    steps text DEFAULT NULL, target text DEFAULT NULL,
    INOUT accounts bigint DEFAULT NULL, INOUT create_time interval DEFAULT NULL, INOUT generate_time interval DEFAULT NULL,
    INOUT keys_time interval DEFAULT NULL, INOUT vacuum_time interval DEFAULT NULL, INOUT total_time interval DEFAULT NULL)
LANGUAGE c AS 'MODULE_PATHNAME', 'pg_bench_lab_bench_init';
COMMENT ON PROCEDURE bench_init IS 'Creates and populates the pgbench tables, and returns the duration of each phase';

-- The defaults of script and mix distinguish an omitted argument from NULL. Append new arguments, for positional callers.
CREATE PROCEDURE bench_run(
    script text DEFAULT 'default', clients int DEFAULT 1, duration interval DEFAULT NULL,
    transactions_per_client bigint DEFAULT NULL, mode text DEFAULT 'simple', variables jsonb DEFAULT NULL,
    seed bigint DEFAULT NULL, settings jsonb DEFAULT NULL, label text DEFAULT NULL, mix jsonb DEFAULT '"default"',
    rate float8 DEFAULT NULL, latency_limit interval DEFAULT NULL, max_tries int DEFAULT 1, reconnect boolean DEFAULT false,
    driver text DEFAULT NULL, target text DEFAULT NULL, warmup interval DEFAULT NULL, idle_clients int DEFAULT 0,
    watch regclass[] DEFAULT NULL,
    INOUT run_id bigint DEFAULT NULL, INOUT tps float8 DEFAULT NULL, INOUT transactions bigint DEFAULT NULL,
    INOUT failed bigint DEFAULT NULL, INOUT mean_ms float8 DEFAULT NULL, INOUT p50_ms float8 DEFAULT NULL,
    INOUT p99_ms float8 DEFAULT NULL, INOUT max_ms float8 DEFAULT NULL, INOUT notes text DEFAULT NULL,
    threads int DEFAULT NULL, continue_on_error boolean DEFAULT false)
LANGUAGE c AS 'MODULE_PATHNAME', 'pg_bench_lab_bench_run';
COMMENT ON PROCEDURE bench_run IS 'Runs a pgbench script to completion and returns its summary statistics';

CREATE FUNCTION bench_start(
    script text DEFAULT 'default', clients int DEFAULT 1, duration interval DEFAULT NULL,
    transactions_per_client bigint DEFAULT NULL, mode text DEFAULT 'simple', variables jsonb DEFAULT NULL,
    seed bigint DEFAULT NULL, settings jsonb DEFAULT NULL, label text DEFAULT NULL, mix jsonb DEFAULT '"default"',
    rate float8 DEFAULT NULL, latency_limit interval DEFAULT NULL, max_tries int DEFAULT 1, reconnect boolean DEFAULT false,
    driver text DEFAULT NULL, target text DEFAULT NULL, warmup interval DEFAULT NULL, idle_clients int DEFAULT 0,
    watch regclass[] DEFAULT NULL, threads int DEFAULT NULL, continue_on_error boolean DEFAULT false) RETURNS bigint
LANGUAGE c SUPPORT bench_lab.bench_privileges AS 'MODULE_PATHNAME', 'pg_bench_lab_bench_start';
COMMENT ON FUNCTION bench_start IS 'Starts a benchmark run in the background, independent of this session, and returns its run_id';

CREATE PROCEDURE bench_wait(
    INOUT run_id bigint DEFAULT NULL, INOUT tps float8 DEFAULT NULL, INOUT transactions bigint DEFAULT NULL,
    INOUT failed bigint DEFAULT NULL, INOUT mean_ms float8 DEFAULT NULL, INOUT p50_ms float8 DEFAULT NULL,
    INOUT p99_ms float8 DEFAULT NULL, INOUT max_ms float8 DEFAULT NULL, INOUT notes text DEFAULT NULL,
    INOUT experiment_id bigint DEFAULT NULL, INOUT outcome text DEFAULT NULL, INOUT finding text DEFAULT NULL)
LANGUAGE c AS 'MODULE_PATHNAME', 'pg_bench_lab_bench_wait';
COMMENT ON PROCEDURE bench_wait IS 'Waits for a run or an experiment to finish and returns its summary';

CREATE FUNCTION bench_stop(run_id bigint DEFAULT NULL, experiment_id bigint DEFAULT NULL) RETURNS boolean
LANGUAGE c SUPPORT bench_lab.bench_privileges AS 'MODULE_PATHNAME', 'pg_bench_lab_bench_stop';
COMMENT ON FUNCTION bench_stop IS 'Stops a run or an experiment and keeps its partial results; returns false if it had already finished';

CREATE PROCEDURE bench_sweep(
    run jsonb DEFAULT NULL, vary jsonb DEFAULT NULL, repeats int DEFAULT 3, before_each text DEFAULT NULL,
    INOUT experiment_id bigint DEFAULT NULL, INOUT outcome text DEFAULT NULL, INOUT finding text DEFAULT NULL)
LANGUAGE c AS 'MODULE_PATHNAME', 'pg_bench_lab_bench_sweep';
COMMENT ON PROCEDURE bench_sweep IS 'Repeats a run for each combination of the argument or setting values in vary';

CREATE PROCEDURE bench_compare(
    run jsonb DEFAULT NULL, a jsonb DEFAULT NULL, b jsonb DEFAULT NULL, pairs int DEFAULT 10, threshold float8 DEFAULT 0.02,
    before_each text DEFAULT NULL,
    INOUT experiment_id bigint DEFAULT NULL, INOUT verdict text DEFAULT NULL, INOUT ratio float8 DEFAULT NULL,
    INOUT ratio_low float8 DEFAULT NULL, INOUT ratio_high float8 DEFAULT NULL)
LANGUAGE c AS 'MODULE_PATHNAME', 'pg_bench_lab_bench_compare';
COMMENT ON PROCEDURE bench_compare IS 'Tests whether configuration b is significantly faster or slower than a, using paired runs in random order';

CREATE PROCEDURE bench_experiment(
    name text, params jsonb DEFAULT NULL,
    INOUT experiment_id bigint DEFAULT NULL, INOUT outcome text DEFAULT NULL, INOUT finding text DEFAULT NULL)
LANGUAGE c AS 'MODULE_PATHNAME', 'pg_bench_lab_bench_experiment';
COMMENT ON PROCEDURE bench_experiment IS 'Runs an experiment from bench_lab.experiment_catalog and returns its finding';

CREATE FUNCTION bench_experiment_start(name text, params jsonb DEFAULT NULL) RETURNS bigint
LANGUAGE c SUPPORT bench_lab.bench_privileges AS 'MODULE_PATHNAME', 'pg_bench_lab_bench_experiment_start';
COMMENT ON FUNCTION bench_experiment_start IS 'Starts an experiment in the background, independent of this session, and returns its experiment_id';

CREATE FUNCTION bench_define_experiment(name text, definition jsonb) RETURNS void
LANGUAGE c SUPPORT bench_lab.bench_privileges AS 'MODULE_PATHNAME', 'pg_bench_lab_bench_define_experiment';
COMMENT ON FUNCTION bench_define_experiment IS 'Stores a user-defined experiment; a NULL definition deletes it';

CREATE FUNCTION bench_plot(run_id bigint DEFAULT NULL, experiment_id bigint DEFAULT NULL, metric text DEFAULT NULL) RETURNS text
LANGUAGE c STABLE SUPPORT bench_lab.bench_privileges AS 'MODULE_PATHNAME', 'pg_bench_lab_bench_plot';
COMMENT ON FUNCTION bench_plot IS 'Returns a text chart of the timeline of a run, or of one metric of an experiment';

CREATE FUNCTION bench_export(run_id bigint DEFAULT NULL, experiment_id bigint DEFAULT NULL) RETURNS jsonb
LANGUAGE c STABLE SUPPORT bench_lab.bench_privileges AS 'MODULE_PATHNAME', 'pg_bench_lab_bench_export';
COMMENT ON FUNCTION bench_export IS 'Exports a run or an experiment as a JSON document for bench_import()';

CREATE FUNCTION bench_import(export jsonb) RETURNS bigint
LANGUAGE c SUPPORT bench_lab.bench_privileges AS 'MODULE_PATHNAME', 'pg_bench_lab_bench_import';
COMMENT ON FUNCTION bench_import IS 'Imports a document from bench_export() and returns the new experiment_id or run_id';

CREATE FUNCTION bench_forget(older_than interval DEFAULT NULL, run_id bigint DEFAULT NULL, experiment_id bigint DEFAULT NULL) RETURNS bigint
LANGUAGE c SUPPORT bench_lab.bench_privileges AS 'MODULE_PATHNAME', 'pg_bench_lab_bench_forget';
COMMENT ON FUNCTION bench_forget IS 'Deletes finished runs and experiments and returns the number deleted';

CREATE FUNCTION bench_lab.contrast(
    experiment_id bigint, metric text, base jsonb, other jsonb, OUT ratio float8, OUT is_real boolean, OUT words text)
LANGUAGE c STABLE STRICT SUPPORT bench_lab.bench_privileges AS 'MODULE_PATHNAME', 'pg_bench_lab_contrast';
COMMENT ON FUNCTION bench_lab.contrast IS 'For findings: the ratio of a metric in other to that in base, each selected by server, variant and x, and its statistical significance';

CREATE FUNCTION bench_lab.private_bytes() RETURNS bigint
LANGUAGE c SUPPORT bench_lab.bench_privileges AS 'MODULE_PATHNAME', 'pg_bench_lab_private_bytes';
COMMENT ON FUNCTION bench_lab.private_bytes IS 'For probes: the resident memory of this backend in bytes, excluding shared memory';
