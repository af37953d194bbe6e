SELECT set_config('search_path', :callers_path, false);
SELECT CASE WHEN :table IS NOT NULL OR :column IS NOT NULL THEN (
    SELECT format('SELECT %1$I::text::jsonb FROM %2$I.%3$I WHERE jsonb_typeof(%1$I::text::jsonb) = ''object'' ORDER BY random() LIMIT %4$s',
                  :column, nspname, relname, :documents)
    FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace WHERE c.oid = coalesce(:table, 'table')::text::regclass) END AS own_documents
