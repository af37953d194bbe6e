WITH measured AS (SELECT * FROM bench_lab.backend_memory WHERE experiment_id = :experiment_id)
SELECT format('After accessing %s tables, a backend has allocated %s, and %s of its memory is resident and private. ',
              most.tables, pg_size_pretty(most.total_bytes), pg_size_pretty(most.private_bytes))
       || CASE WHEN most.tables = fewest.tables THEN ''
               ELSE format('Compared with %s tables, that is %s kB allocated for each table, with %s kB used in CacheMemoryContext; '
                           || 'for 100 connections, the total is %s allocated and %s private. ', fewest.tables,
                           round((most.total_bytes - fewest.total_bytes) / 1024.0 / (most.tables - fewest.tables), 1),
                           round((most.cache_bytes - fewest.cache_bytes) / 1024.0 / (most.tables - fewest.tables), 1),
                           pg_size_pretty(100 * (most.total_bytes - fewest.total_bytes)),
                           pg_size_pretty(100 * (most.private_bytes - fewest.private_bytes))) END
       || CASE WHEN most.total_bytes > 2 * fewest.total_bytes
               THEN 'That more than doubles a backend''s memory, so limit the connection lifetime in the pooler. ' ELSE '' END
       || (SELECT format('The largest memory contexts are %s.',
                         string_agg(format('%s (%s)', split_part(key, '.', 1), pg_size_pretty(round(value::numeric))), ', ' ORDER BY value::numeric DESC))
           FROM bench_lab.results, jsonb_each_text(medians)
           WHERE experiment_id = :experiment_id AND x = most.tables AND key LIKE '%.context_bytes')
       || coalesce((SELECT ' pg_log_backend_memory_contexts wrote the memory contexts of another backend, PID ' || max(value) || ', to the server log.'
                    FROM bench_lab.measurements WHERE experiment_id = :experiment_id AND metric = 'logged_pid'), '')
FROM (SELECT * FROM measured ORDER BY tables LIMIT 1) fewest, (SELECT * FROM measured ORDER BY tables DESC LIMIT 1) most
