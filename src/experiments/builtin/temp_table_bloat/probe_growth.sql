SELECT string_agg('pg_catalog.' || value, ', ') AS list FROM jsonb_array_elements_text(:catalogs) \gset
SELECT quote_literal(jsonb_agg(sizes)) AS grown FROM sizes \gset
VACUUM :list;
SELECT jsonb_object_agg(relname || metric, value) AS each_catalog
FROM jsonb_populate_recordset(NULL::sizes, :before) before JOIN jsonb_populate_recordset(NULL::sizes, :grown) grown USING (relname)
     JOIN sizes vacuumed USING (relname),
     LATERAL (VALUES ('.growth_bytes', grown.heap - before.heap), ('.index_growth_bytes', grown.indexes - before.indexes),
                     ('.given_back_bytes', grown.heap - vacuumed.heap),
                     ('.index_given_back_bytes', grown.indexes - vacuumed.indexes)) metrics (metric, value)
