-- The results of the built-in experiments. html_report shows the view that has the experiment's name.

CREATE VIEW bench_lab.load_results AS
SELECT experiment_id, name, server, x::int AS clients,
       round((medians ->> 'tps')::numeric)::bigint AS tps,
       round((medians ->> 'p50_ms')::numeric, 3) AS p50_ms,
       round((medians ->> 'p99_ms')::numeric, 3) AS p99_ms
FROM bench_lab.results;
COMMENT ON VIEW bench_lab.load_results IS 'Internal: throughput and latency for each number of clients';

CREATE VIEW bench_lab.analyze_prefetch AS
SELECT experiment_id, server, x::int AS maintenance_io_concurrency,
       round((medians ->> 'analyze_ms')::numeric, 1) AS analyze_ms,
       round((medians ->> 'cached_percent')::numeric, 1) AS cached_percent,
       round((medians ->> 'buffer_hit_percent')::numeric, 1) AS buffer_hit_percent
FROM bench_lab.results WHERE name = 'analyze_prefetch';
COMMENT ON VIEW bench_lab.analyze_prefetch IS 'ANALYZE on a cold cache, for each maintenance_io_concurrency';

CREATE VIEW bench_lab.backend_memory AS
SELECT experiment_id, server, x::int AS tables,
       round((medians ->> 'cache_bytes')::numeric)::bigint AS cache_bytes,
       round((medians ->> 'used_bytes')::numeric)::bigint AS used_bytes,
       round((medians ->> 'total_bytes')::numeric)::bigint AS total_bytes,
       round((medians ->> 'resident_bytes')::numeric)::bigint AS resident_bytes,
       round((medians ->> 'private_bytes')::numeric)::bigint AS private_bytes
FROM bench_lab.results WHERE name = 'backend_memory';
COMMENT ON VIEW bench_lab.backend_memory IS 'A backend''s memory usage for each number of tables accessed';

CREATE VIEW bench_lab.bulk_load AS
SELECT experiment_id, server, phase, round((medians ->> (phase || '_ms'))::numeric, 1) AS ms,
       (medians ->> (phase || '_wal_records'))::numeric::bigint AS wal_records,
       (medians ->> (phase || '_wal_images'))::numeric::bigint AS wal_images,
       (medians ->> (phase || '_wal_bytes'))::numeric::bigint AS wal_bytes,
       (medians ->> (phase || '_wal_buffers_full'))::numeric::bigint AS wal_buffers_full
FROM bench_lab.results, unnest('{generate, vacuum, keys}'::text[]) WITH ORDINALITY phases (phase, phase_number)
WHERE name = 'bulk_load' ORDER BY experiment_id, server, phase_number;
COMMENT ON VIEW bench_lab.bulk_load IS 'The duration and WAL volume of each phase of bench_init';

CREATE VIEW bench_lab.connection_scaling AS
SELECT experiment_id, server, clients, tps, p50_ms, p99_ms FROM bench_lab.load_results WHERE name = 'connection_scaling';
COMMENT ON VIEW bench_lab.connection_scaling IS 'Select-only throughput for each number of active connections';

CREATE VIEW bench_lab.failed_inserts AS
SELECT experiment_id, server, variant,
       round((medians ->> 'dead_tuples')::numeric)::bigint AS dead_tuples,
       round((medians ->> 'heap_bytes')::numeric)::bigint AS heap_bytes,
       round((medians ->> 'index_bytes')::numeric)::bigint AS index_bytes,
       round((medians ->> 'entries_pkey_entries')::numeric)::bigint AS primary_key_entries,
       round((medians ->> 'xids')::numeric)::bigint AS xids,
       round((medians ->> 'sequence_values')::numeric)::bigint AS sequence_values,
       round((medians ->> 'wal_bytes')::numeric)::bigint AS wal_bytes,
       round((medians ->> 'by_amount_entries')::numeric)::bigint AS by_amount_entries,
       round((medians ->> 'by_note_entries')::numeric)::bigint AS by_note_entries,
       round((medians ->> 'by_keys_and_amount_entries')::numeric)::bigint AS by_keys_and_amount_entries,
       round((medians ->> 'by_text_key_entries')::numeric)::bigint AS by_text_key_entries,
       round((medians ->> 'by_number_key_entries')::numeric)::bigint AS by_number_key_entries,
       round((medians ->> 'entries_pkey_bytes')::numeric)::bigint AS primary_key_bytes,
       round((medians ->> 'by_amount_bytes')::numeric)::bigint AS by_amount_bytes,
       round((medians ->> 'by_note_bytes')::numeric)::bigint AS by_note_bytes,
       round((medians ->> 'by_keys_and_amount_bytes')::numeric)::bigint AS by_keys_and_amount_bytes,
       round((medians ->> 'by_text_key_bytes')::numeric)::bigint AS by_text_key_bytes,
       round((medians ->> 'by_number_key_bytes')::numeric)::bigint AS by_number_key_bytes
FROM bench_lab.results WHERE name = 'failed_inserts';
COMMENT ON VIEW bench_lab.failed_inserts IS 'Dead tuples, index tuples, transaction IDs and WAL from unique violations, for each variant';

CREATE VIEW bench_lab.idle_connections AS
SELECT experiment_id, server, clients AS idle_clients, tps, p50_ms, p99_ms FROM bench_lab.load_results WHERE name = 'idle_connections';
COMMENT ON VIEW bench_lab.idle_connections IS 'One active client''s throughput for each number of idle connections';

CREATE VIEW bench_lab.jit_leak AS
-- A server without the leak frees the memory of inlining every 100 queries, so only the second half of the curve is fitted.
-- Its memory usage still varies by a few MB, so the threshold is higher with inlining.
-- The slope must also be 3.5 standard errors above zero. With fewer than three samples in that half, the whole curve is fitted.
SELECT experiment_id, server, variant, executions::bigint, first_bytes::bigint, last_bytes::bigint, jit_functions::int,
       slope::bigint AS growth_bytes_per_execution,
       coalesce(slope > 1024 AND slope * executions / 2 > CASE variant WHEN 'inlining' THEN 6 ELSE 1 END * 2 ^ 20
                AND (sample_count < 3 OR r_squared * (sample_count - 2) > 3.5 ^ 2 * (1 - r_squared)), false) AS leaks
FROM (SELECT experiment_id, server, variant, max(x) AS executions, (array_agg(bytes ORDER BY x))[1] AS first_bytes,
             max(bytes) FILTER (WHERE x = last_x) AS last_bytes, max((medians ->> 'jit_functions')::float8) AS jit_functions,
             count(bytes) FILTER (WHERE x >= last_x / 2) AS sample_count, regr_r2(bytes, x) FILTER (WHERE x >= last_x / 2) AS r_squared,
             CASE WHEN count(bytes) FILTER (WHERE x >= last_x / 2) < 3 THEN regr_slope(bytes, x)
                  ELSE regr_slope(bytes, x) FILTER (WHERE x >= last_x / 2) END AS slope
      FROM (SELECT *, (medians ->> 'resident_bytes')::float8 AS bytes, max(x) OVER (PARTITION BY experiment_id, variant) AS last_x
            FROM bench_lab.results WHERE name = 'jit_leak') samples
      GROUP BY 1, 2, 3) fitted;
COMMENT ON VIEW bench_lab.jit_leak IS 'The growth of a backend''s private memory as it repeats a query';

CREATE VIEW bench_lab.large_objects AS
SELECT experiment_id, server, x::bigint AS objects, variant AS program, (medians ->> 'version')::int AS pg_dump_version, format,
       round((medians ->> (prefix || 'ms'))::numeric) AS ms,
       (medians ->> (prefix || 'memory_bytes'))::numeric::bigint AS memory_bytes,
       (medians ->> (prefix || 'estimated_memory_bytes'))::numeric::bigint AS estimated_memory_bytes,
       (medians ->> (prefix || 'dump_bytes'))::numeric::bigint AS dump_bytes,
       (medians ->> (prefix || 'toc_bytes'))::numeric::bigint AS toc_bytes,
       (medians ->> (prefix || 'toc_entries'))::numeric::bigint AS toc_entries,
       (medians ->> (prefix || 'estimated_toc_entries'))::numeric::bigint AS estimated_toc_entries,
       (medians ->> (prefix || 'files'))::numeric::bigint AS files,
       (medians ->> (prefix || 'estimated_files'))::numeric::bigint AS estimated_files,
       (medians ->> 'orphans')::numeric::bigint AS orphans
FROM bench_lab.results, (VALUES ('custom', ''), ('directory', 'directory_')) formats (format, prefix) WHERE name = 'large_objects';
COMMENT ON VIEW bench_lab.large_objects IS 'Time, memory and output size of each pg_dump executable, with the estimates of lo_dump_estimate()';

CREATE VIEW bench_lab.soak AS
SELECT experiment_id, server,
       round((medians ->> 'transactions')::numeric)::bigint AS transactions,
       round((medians ->> 'tps')::numeric)::bigint AS tps,
       round((medians ->> 'early_tps')::numeric)::bigint AS early_tps,
       round((medians ->> 'late_tps')::numeric)::bigint AS late_tps,
       round((medians ->> 'noise_tps')::numeric)::bigint AS noise_tps,
       round((medians ->> 'mean_ms')::numeric, 3) AS mean_ms,
       round((medians ->> 'update_mean_ms')::numeric, 4) AS update_mean_ms,
       round((medians ->> 'update_stddev_ms')::numeric, 4) AS update_stddev_ms,
       round((medians ->> 'select_mean_ms')::numeric, 4) AS select_mean_ms,
       round((medians ->> 'select_stddev_ms')::numeric, 4) AS select_stddev_ms,
       round((medians ->> 'insert_mean_ms')::numeric, 4) AS insert_mean_ms,
       round((medians ->> 'insert_stddev_ms')::numeric, 4) AS insert_stddev_ms,
       round((medians ->> 'growth_bytes')::numeric)::bigint AS growth_bytes,
       round((medians ->> 'wal_bytes')::numeric)::bigint AS wal_bytes,
       round((medians ->> 'hit_percent')::numeric, 2) AS hit_percent,
       round((medians ->> 'live_tuple_percent')::numeric, 2) AS live_tuple_percent,
       round((medians ->> 'autovacuum_count')::numeric)::bigint AS autovacuum_count,
       round((medians ->> 'table_bytes')::numeric)::bigint AS table_bytes,
       round((medians ->> 'index_bytes')::numeric)::bigint AS index_bytes,
       round((medians ->> 'index_growth_bytes')::numeric)::bigint AS index_growth_bytes,
       round((medians ->> 'frozen_xid_age')::numeric)::bigint AS frozen_xid_age,
       round((medians ->> 'bgwriter_writes')::numeric)::bigint AS bgwriter_writes,
       round((medians ->> 'dead_bytes_percent')::numeric, 2) AS dead_bytes_percent
FROM bench_lab.results WHERE name = 'soak';
COMMENT ON VIEW bench_lab.soak IS 'Bloat and throughput after a long run; bench_lab.timeline has the time series';

CREATE VIEW bench_lab.temp_table_bloat AS
SELECT experiment_id, server, variant, catalog,
       (medians ->> (catalog || '.rows_per_login'))::numeric::bigint AS rows_per_login,
       (medians ->> (catalog || '.growth_bytes'))::numeric::bigint AS growth_bytes,
       (medians ->> (catalog || '.projected_bytes'))::numeric::bigint AS projected_bytes,
       (medians ->> (catalog || '.given_back_bytes'))::numeric::bigint AS given_back_bytes,
       (medians ->> (catalog || '.index_growth_bytes'))::numeric::bigint AS index_growth_bytes,
       (medians ->> (catalog || '.projected_index_bytes'))::numeric::bigint AS projected_index_bytes,
       (medians ->> (catalog || '.index_given_back_bytes'))::numeric::bigint AS index_given_back_bytes
FROM bench_lab.results, LATERAL (SELECT split_part(metric, '.', 1) FROM jsonb_object_keys(medians) metric WHERE metric LIKE '%.growth_bytes') c (catalog)
WHERE name = 'temp_table_bloat' ORDER BY experiment_id, variant, growth_bytes DESC;
COMMENT ON VIEW bench_lab.temp_table_bloat IS 'Each system catalog''s growth over many logins, with the projected growth and the bytes that VACUUM truncates';

CREATE VIEW bench_lab.toast_compression AS
SELECT experiment_id, server, variant AS method, x::int AS clients,
       round((overall ->> 'size_bytes')::numeric)::bigint AS size_bytes,
       round((overall ->> 'load_ms')::numeric)::bigint AS load_ms,
       round((overall ->> 'external_percent')::numeric)::bigint AS external_percent,
       round((overall ->> 'pglz_after_copy')::numeric)::bigint AS pglz_after_copy,
       round((overall ->> 'pglz_after_cast')::numeric)::bigint AS pglz_after_cast,
       round((medians ->> 'lookup_start_tps')::numeric, 1) AS lookup_start_tps,
       round((medians ->> 'lookup_middle_tps')::numeric, 1) AS lookup_middle_tps,
       round((medians ->> 'lookup_end_tps')::numeric, 1) AS lookup_end_tps,
       round((medians ->> 'scan_start_tps')::numeric, 1) AS scan_start_tps,
       round((medians ->> 'scan_middle_tps')::numeric, 1) AS scan_middle_tps,
       round((medians ->> 'scan_end_tps')::numeric, 1) AS scan_end_tps
FROM bench_lab.results r,
     -- The load metrics are not measured at every client count.
     LATERAL (SELECT jsonb_object_agg(metric, median) FROM (
                  SELECT metric, percentile_cont(0.5::float8) WITHIN GROUP (ORDER BY value) AS median FROM bench_lab.measurements m
                  WHERE (m.experiment_id, m.variant) = (r.experiment_id, r.variant) GROUP BY 1) each_metric) of_variant (overall)
WHERE name = 'toast_compression';
COMMENT ON VIEW bench_lab.toast_compression IS 'Size, load time and read throughput of the same documents for each compression method';

CREATE VIEW bench_lab.txid_scaling AS
SELECT experiment_id, server, clients, tps, p50_ms, p99_ms FROM bench_lab.load_results WHERE name = 'txid_scaling';
COMMENT ON VIEW bench_lab.txid_scaling IS 'Throughput of txid_current() for each number of clients';
