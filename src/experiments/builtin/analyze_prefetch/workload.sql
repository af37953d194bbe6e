SET maintenance_io_concurrency = :x;
SET default_statistics_target = :statistics_target;
BEGIN;
ANALYZE pgbench_accounts;
SELECT 1000 * extract(epoch FROM clock_timestamp() - now()) AS ms,
       100 - 100.0 * (pg_stat_get_xact_blocks_fetched(oid) - pg_stat_get_xact_blocks_hit(oid))
           / least(relpages, 300 * :statistics_target) AS hits
FROM pg_class WHERE oid = 'pgbench_accounts'::regclass \gset
COMMIT;
SELECT :ms AS analyze_ms, greatest(:hits, 0) AS buffer_hit_percent
