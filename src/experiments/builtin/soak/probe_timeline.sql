WITH halves AS (SELECT *, ntile(2) OVER (ORDER BY elapsed) AS half FROM bench_lab.timeline WHERE run_id = :run_id)
SELECT 100.0 * sum(blocks_hit) / nullif(sum(blocks_hit + blocks_read), 0) AS hit_percent, max(frozen_xid_age) AS frozen_xid_age,
       sum(bgwriter_writes) AS bgwriter_writes, avg(tps) FILTER (WHERE half = 1) AS early_tps, avg(tps) FILTER (WHERE half = 2) AS late_tps,
       sqrt(sum(spread)) AS noise_tps,
       (SELECT jsonb_strip_nulls(jsonb_object_agg(lower(split_part(statement, ' ', 1)) || metric, value)) FROM bench_lab.statements,
               LATERAL (VALUES ('_client_ms', mean_ms), ('_mean_ms', server_mean_ms), ('_stddev_ms', server_stddev_ms)) metrics (metric, value)
        WHERE run_id = :run_id AND statement LIKE '%pgbench%') AS each_statement
FROM (SELECT *, var_samp(tps) OVER each_half / (count(*) OVER each_half) ^ 2 AS spread FROM halves WINDOW each_half AS (PARTITION BY half)) timeline
