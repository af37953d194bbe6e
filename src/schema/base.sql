\echo Use "CREATE EXTENSION pg_bench_lab" to load this file. \quit

-- Other roles may have created operators and functions in the extension's schema that match better than pg_catalog's.
-- The public functions are therefore created in a private schema, and finish.sql moves them.
CREATE SCHEMA bench_lab_new;
SET LOCAL search_path = bench_lab_new, pg_temp;

CREATE SCHEMA bench_lab;
COMMENT ON SCHEMA bench_lab IS 'Tables and views of pg_bench_lab';

-- Planner support functions that add a hint to the server's "permission denied" error.
CREATE FUNCTION bench_lab.scan_privileges(internal) RETURNS internal
LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'pg_bench_lab_explain_scan_rights';
COMMENT ON FUNCTION bench_lab.scan_privileges IS 'Internal: adds the required privileges as a hint when permission for a diagnostic function is denied';

CREATE FUNCTION bench_lab.bench_privileges(internal) RETURNS internal
LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'pg_bench_lab_explain_bench_rights';
COMMENT ON FUNCTION bench_lab.bench_privileges IS 'Internal: adds the required privileges as a hint when permission for a benchmark function is denied';

CREATE FUNCTION bench_lab.monitor_privileges(internal) RETURNS internal
LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'pg_bench_lab_explain_monitor_rights';
COMMENT ON FUNCTION bench_lab.monitor_privileges IS 'Internal: adds the required privileges as a hint when permission for bloat_snapshot() is denied';
