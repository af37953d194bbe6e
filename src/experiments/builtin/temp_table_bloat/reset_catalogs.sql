SELECT string_agg('pg_catalog.' || value, ', ') AS list FROM jsonb_array_elements_text(:catalogs) \gset
ALTER SEQUENCE progress RESTART;
VACUUM FULL :list;
VACUUM :list;
SELECT jsonb_agg(sizes) AS before FROM sizes WHERE :catalogs::jsonb ? relname
