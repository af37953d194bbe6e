-- The indexes of the tables $1, or of all user tables. It takes no lock on them, as pg_get_expr and pg_relation_size would.
-- Expression trees are compared as text, without their positions in the original statement.
SELECT indexrelid AS oid, indrelid AS table_oid, relam AS access_method, relkind = 'I' AS is_partitioned,
       (SELECT inhparent FROM pg_inherits WHERE inhrelid = indexrelid) AS parent,
       indisvalid AS is_valid, indisunique AS is_unique, indimmediate AS is_immediate,
       coalesce(to_jsonb(pg_index) -> 'indnullsnotdistinct' = 'true', false) AS has_equal_nulls,
       to_jsonb(indkey::int2[]) AS columns,
       (SELECT jsonb_agg(concat_ws(' ', indkey[key], indclass[key], indcollation[key], indoption[key], attoptions) ORDER BY key)
        FROM generate_series(0, indnkeyatts - 1) key JOIN pg_attribute ON attrelid = indexrelid AND attnum = key + 1) AS keys,
       regexp_replace(indexprs::text, ':\w*(location|list_start|list_end) -?\d+', '', 'g') AS expressions,
       regexp_replace(indpred::text, ':\w*(location|list_start|list_end) -?\d+', '', 'g') AS predicate,
       reloptions::text AS options,
       indisreplident OR indisclustered OR indisexclusion OR indexrelid IN (SELECT conindid FROM pg_constraint)
           OR indexrelid IN (SELECT objid FROM pg_depend WHERE classid = 'pg_class'::regclass AND deptype = 'e') AS is_required,
       EXISTS (SELECT FROM pg_constraint WHERE conrelid = indrelid AND contype = 'f' AND indkey[0] = ANY (conkey)) AS serves_foreign_key,
       (SELECT coalesce(jsonb_agg(refobjsubid), '[]') FROM pg_depend
        WHERE classid = 'pg_class'::regclass AND objid = indexrelid AND refclassid = classid AND refobjid = indrelid) AS referenced_columns,
       pg_stat_get_numscans(indexrelid) + pg_stat_get_tuples_returned(indexrelid)
           + pg_stat_get_xact_numscans(indexrelid) > 0 AS is_used,
       pg_relation_filepath(indexrelid) AS path
FROM pg_index JOIN pg_class ON oid = indexrelid
WHERE indislive AND (relpersistence <> 't' OR $1::oid[] IS NOT NULL) AND indrelid >= 16384
  AND relnamespace NOT IN (SELECT oid FROM pg_namespace WHERE nspname IN ('bench_lab', 'pg_toast'))
  AND ($1::oid[] IS NULL OR indrelid = ANY ($1::oid[]))
ORDER BY indrelid, indexrelid
