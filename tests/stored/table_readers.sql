-- Generates a query for each table and sequence, which fails if it returns no row. Built-in data is excluded.
SELECT format('SELECT %L, coalesce(string_agg(stored::text, E''\n'' ORDER BY stored::text COLLATE "C"), (1 / count(*))::text)
               FROM (SELECT %s FROM bench_lab.%I WHERE %s) stored;',
              relname, string_agg(quote_ident(attname), ', ' ORDER BY attnum), relname,
              CASE relname WHEN 'definition_store' THEN 'owner IS NOT NULL' ELSE 'true' END)
FROM pg_class JOIN pg_attribute ON attrelid = oid AND attnum > 0 AND NOT attisdropped AND attname <> 'log_cnt'
WHERE relnamespace = 'bench_lab'::regnamespace AND relkind IN ('r', 'S') AND relname NOT IN ('builtin_ddl', 'dump', 'orphan_store')
GROUP BY relname ORDER BY relname;
