-- If a target has neither extension, pgstattuple is installed in a transaction that is rolled back.
BEGIN;
SELECT current_setting('is_superuser')::bool
       AND NOT EXISTS (SELECT FROM pg_extension WHERE extname IN ('pg_bench_lab', 'pgstattuple'))
       AND EXISTS (SELECT FROM pg_available_extensions WHERE name = 'pgstattuple') AS must_install \gset
\if :must_install
CREATE EXTENSION pgstattuple SCHEMA :scratch;
\endif
SELECT count(*) > 0 AS can_scan, min(format('%s.%I', pronamespace::regnamespace, proname)) AS scan_function
FROM pg_proc p JOIN pg_depend ON (classid, objid, deptype) = (p.tableoid, p.oid, 'e') JOIN pg_extension e ON e.oid = refobjid
WHERE (extname::text, proname::text) IN (('pg_bench_lab', 'tuple_stats'), ('pgstattuple', 'pgstattuple'))
  AND proargtypes[0] = 'regclass'::regtype::oid AND has_function_privilege(p.oid, 'EXECUTE') AND has_schema_privilege(pronamespace, 'USAGE') \gset
\if :can_scan
SELECT 100.0 * tuple_count / (tuple_count + dead_tuple_count) AS live, dead_tuple_percent AS dead
FROM :scan_function('pgbench_accounts'::regclass) \gset
ROLLBACK;
SELECT :live AS live_tuple_percent, :dead AS dead_bytes_percent;
\else
ROLLBACK;
\endif
