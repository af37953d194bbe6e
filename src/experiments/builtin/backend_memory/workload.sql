-- Each step runs in a new backend, so the catalog caches start empty.
DO $$ BEGIN FOR n IN 1..:x LOOP EXECUTE format('SELECT count(*) FROM t%s', n); COMMIT; END LOOP; END $$;
SELECT sum(used_bytes) FILTER (WHERE name = 'CacheMemoryContext') AS cache_bytes, sum(used_bytes) AS used_bytes,
       sum(total_bytes) AS total_bytes, max(resident_bytes) AS resident_bytes, bench_lab.private_bytes() AS private_bytes,
       jsonb_object_agg(name || '.context_bytes', total_bytes) FILTER (WHERE rank <= 3) AS largest_contexts
FROM (SELECT *, row_number() OVER (ORDER BY total_bytes DESC) AS rank FROM :lab.backend_memory_report()) contexts
