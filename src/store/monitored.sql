-- The existing relations that a bloat snapshot covers.
SELECT part.oid AS relid, heap.oid AS table_oid, named.table_name, kind.part, nspname = 'pg_catalog' AS is_catalog,
       CASE WHEN kind.part = 'toast' THEN named.table_name || '{toast_suffix}'
            WHEN kind.part = 'toast_index' AND indisvalid THEN named.table_name || '{toast_index_suffix}'
            WHEN kind.part = 'toast_index' THEN 'pg_toast.' || quote_ident(part.relname)
            ELSE quote_ident(nspname) || '.' || quote_ident(part.relname) END AS relation,
       root_name, {file_path} AS file_path
FROM pg_class heap
JOIN pg_namespace schema ON schema.oid = heap.relnamespace
CROSS JOIN LATERAL (SELECT quote_ident(nspname) || '.' || quote_ident(heap.relname)) named (table_name)
CROSS JOIN LATERAL unnest(ARRAY[heap.oid, heap.reltoastrelid]) owner
JOIN (SELECT oid, oid, relname, NULL::boolean FROM pg_class WHERE relkind IN ('r', 'm', 't')
      UNION ALL SELECT indrelid, oid, relname, indisvalid FROM pg_index JOIN pg_class ON oid = indexrelid)
     part (owner_oid, oid, relname, indisvalid) ON owner_oid = owner
CROSS JOIN LATERAL (SELECT CASE WHEN part.oid = heap.oid THEN 'heap' WHEN owner = heap.oid THEN 'index'
                                WHEN part.oid = owner THEN 'toast' ELSE 'toast_index' END) kind (part)
LEFT JOIN (SELECT member_oid, quote_ident(nspname) || '.' || quote_ident(relname)
           FROM ({root_tables}) roots JOIN pg_class ON pg_class.oid = root_oid JOIN pg_namespace ON pg_namespace.oid = relnamespace)
     root (member_oid, root_name) ON member_oid = heap.oid
WHERE {is_covered}
