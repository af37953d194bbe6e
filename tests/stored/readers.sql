-- Generates a query for each view of stored data. Built-in footprints and experiments are excluded: CREATE EXTENSION recreates them.
-- So is the column database, which has the name of the restored database.
SELECT format('SELECT %L, stored::text FROM (SELECT %s FROM bench_lab.%I WHERE %s) stored ORDER BY stored::text COLLATE "C";',
              relname, string_agg(quote_ident(attname), ', ' ORDER BY attnum), relname,
              CASE relname WHEN 'footprints' THEN $$name = 'cart'$$ WHEN 'experiment_catalog' THEN 'NOT is_built_in' ELSE 'true' END)
FROM pg_class JOIN pg_attribute ON attrelid = oid AND attnum > 0 AND attname <> 'database'
WHERE relnamespace = 'bench_lab'::regnamespace
  AND relname IN ('runs', 'timeline', 'statements', 'activity', 'experiments', 'measurements', 'experiment_catalog', 'footprints',
                  'snapshots', 'bloat_history', 'thresholds')
GROUP BY relname ORDER BY relname;
