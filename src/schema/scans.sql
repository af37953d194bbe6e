CREATE FUNCTION tuple_stats(
    rel regclass,
    OUT table_len bigint, OUT tuple_count bigint, OUT tuple_len bigint, OUT tuple_percent float8,
    OUT dead_tuple_count bigint, OUT dead_tuple_len bigint, OUT dead_tuple_percent float8,
    OUT free_space bigint, OUT free_percent float8)
LANGUAGE c STRICT SUPPORT bench_lab.scan_privileges AS 'MODULE_PATHNAME', 'pg_bench_lab_tuple_stats';
COMMENT ON FUNCTION tuple_stats(regclass) IS 'Returns live tuple, dead tuple and free space statistics, as pgstattuple computes them';

CREATE FUNCTION space_usage(rel regclass)
RETURNS TABLE (bucket text, items bigint, bytes bigint, percent numeric)
LANGUAGE c STRICT ROWS 12 SUPPORT bench_lab.scan_privileges AS 'MODULE_PATHNAME', 'pg_bench_lab_space_usage';
COMMENT ON FUNCTION space_usage(regclass) IS 'Returns the space usage of a relation by category; the buckets sum to the relation size';

CREATE FUNCTION tuples_per_page(
    rel regclass,
    OUT pages_total bigint, OUT min_tuples_per_page int, OUT max_tuples_per_page int,
    OUT avg_tuples_per_page numeric, OUT mode_tuples_per_page int)
LANGUAGE c STRICT SUPPORT bench_lab.scan_privileges AS 'MODULE_PATHNAME', 'pg_bench_lab_tuples_per_page';
COMMENT ON FUNCTION tuples_per_page(regclass) IS 'Returns the minimum, maximum, mean and mode of the number of tuples, live or dead, per page of a table';

CREATE FUNCTION tuples_per_page_histogram(rel regclass)
RETURNS TABLE (tuples int, pages bigint, bar text)
LANGUAGE c STRICT ROWS 30 SUPPORT bench_lab.scan_privileges AS 'MODULE_PATHNAME', 'pg_bench_lab_tuples_per_page_histogram';
COMMENT ON FUNCTION tuples_per_page_histogram(regclass) IS 'Returns the number of pages for each tuple count';

CREATE FUNCTION scan_crosscheck(rel regclass)
RETURNS TABLE (metric text, value numeric, reference_value numeric, reference text, equal boolean)
LANGUAGE c STRICT ROWS 14 SUPPORT bench_lab.scan_privileges AS 'MODULE_PATHNAME', 'pg_bench_lab_scan_crosscheck';
COMMENT ON FUNCTION scan_crosscheck(regclass) IS 'Compares the scan results of pg_bench_lab with those of pgstattuple and pageinspect';

CREATE FUNCTION failed_insert_report(rel regclass DEFAULT NULL)
RETURNS TABLE (
    relation regclass, status text, aborted_tuples bigint, aborted_bytes bigint, toast_bytes bigint, sequence_gap bigint,
    indexes_hit_first regclass[], advice text, aborted_updates bigint)
LANGUAGE c SUPPORT bench_lab.scan_privileges AS 'MODULE_PATHNAME', 'pg_bench_lab_failed_insert_report';
COMMENT ON FUNCTION failed_insert_report IS 'Reports the dead tuples and bloat that aborted inserts have left in each table';

CREATE FUNCTION vacuum_horizon()
RETURNS TABLE (
    kind text, holder text, xid_age bigint, since timestamptz, advice text, pid int, database text, role_name text,
    state text, application_name text, query text, scope text)
LANGUAGE c ROWS 10 SUPPORT bench_lab.scan_privileges AS 'MODULE_PATHNAME', 'pg_bench_lab_vacuum_horizon';
COMMENT ON FUNCTION vacuum_horizon IS 'Lists the holders of the xmin horizon, which prevent VACUUM from removing dead tuples, oldest first';

CREATE FUNCTION bench_lab.list_horizon_holders(databases jsonb)
RETURNS TABLE (
    affected_database text, database text, kind text, holder text, xid xid, xid_age bigint, since timestamptz,
    certain_since timestamptz, application_name text, scope text, is_inherited boolean, remedy text)
LANGUAGE c ROWS 10 AS 'MODULE_PATHNAME', 'pg_bench_lab_list_horizon_holders';
COMMENT ON FUNCTION bench_lab.list_horizon_holders IS 'Internal: the rows of vacuum_horizon() in each of the named databases, with the columns that the horizon alert requires';

CREATE FUNCTION backend_memory_report()
RETURNS TABLE (name text, contexts bigint, total_bytes bigint, used_bytes bigint, resident_bytes bigint)
LANGUAGE c ROWS 50 SUPPORT bench_lab.scan_privileges AS 'MODULE_PATHNAME', 'pg_bench_lab_backend_memory_report';
COMMENT ON FUNCTION backend_memory_report IS 'Returns the memory contexts of this backend, grouped by name';
