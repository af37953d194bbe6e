-- The rows of extractor::TypePart for the type $1. A dropped attribute keeps its position in stored values.
SELECT CASE WHEN t.typtype = 'd' THEN 'domain'
            WHEN t.typtype = 'c' THEN 'composite'
            WHEN t.typelem <> 0 AND t.typlen = -1 THEN 'array'
            WHEN t.oid = 'oid'::regtype THEN 'oid'
            WHEN t.oid IN ('int2'::regtype, 'int4'::regtype, 'int8'::regtype, to_regtype('pg_catalog.oid8')) THEN 'integer'
            WHEN t.oid IN ('float4'::regtype, 'float8'::regtype) THEN 'float'
            WHEN t.oid = 'name'::regtype THEN 'name'
            WHEN t.typlen <> -1 THEN 'other'
            WHEN t.oid IN ('text'::regtype, 'varchar'::regtype, 'bpchar'::regtype, 'json'::regtype, 'xml'::regtype)
                 OR t.typcategory = 'S' THEN 'text'
            WHEN t.oid IN ('jsonb'::regtype, 'numeric'::regtype) OR t.typname = 'hstore' THEN t.typname::text
            ELSE 'other' END AS family,
       nullif(coalesce(atttypid, inner_type.oid), 0) AS part,
       coalesce(attlen, inner_type.typlen, t.typlen) AS length,
       coalesce(attalign, inner_type.typalign, t.typalign)::text AS alignment
FROM pg_type t
LEFT JOIN pg_type inner_type ON inner_type.oid = CASE t.typtype WHEN 'd' THEN t.typbasetype ELSE t.typelem END
LEFT JOIN pg_attribute ON attrelid = t.typrelid AND attnum > 0
WHERE t.oid = $1::oid
ORDER BY attnum
