-- Lists each extension object with its definition, ACL and comment. Omits the definition of builtin_footprints, which embeds measurements.
CREATE FUNCTION pg_temp.sort_acl(acl aclitem[]) RETURNS text[] LANGUAGE sql AS 'SELECT array_agg(item::text ORDER BY item::text) FROM unnest(acl) item';
SELECT pg_describe_object(classid, objid, 0), description,
       (SELECT pg_temp.sort_acl(initprivs) FROM pg_init_privs initial
        WHERE (initial.classoid, initial.objoid) = (classid, objid) AND cardinality(initprivs) > 1),
       (SELECT pg_temp.sort_acl(nspacl) FROM pg_namespace WHERE classid = 'pg_namespace'::regclass AND oid = objid),
       (SELECT concat_ws(' ', pg_get_functiondef(oid), pg_temp.sort_acl(proacl)) FROM pg_proc WHERE classid = 'pg_proc'::regclass AND oid = objid),
       (SELECT concat_ws(' ', CASE WHEN relname <> 'builtin_footprints' THEN pg_get_viewdef(oid) END, pg_temp.sort_acl(relacl), reloptions,
                         relpersistence, relreplident, oid = ANY (extconfig), extcondition[array_position(extconfig, oid)],
                         ARRAY(SELECT concat_ws(' ', attname, format_type(atttypid, atttypmod), attnotnull) FROM pg_attribute
                               WHERE attrelid = objid AND attnum > 0 AND NOT attisdropped ORDER BY attnum),
                         ARRAY(SELECT pg_get_indexdef(indexrelid) FROM pg_index WHERE indrelid = objid ORDER BY 1),
                         ARRAY(SELECT pg_get_constraintdef(oid) FROM pg_constraint WHERE conrelid = objid ORDER BY 1),
                         ARRAY(SELECT concat(pg_get_triggerdef(oid), tgenabled) FROM pg_trigger WHERE tgrelid = objid AND NOT tgisinternal ORDER BY 1))
        FROM pg_class WHERE classid = 'pg_class'::regclass AND oid = objid)
FROM pg_depend JOIN pg_extension extension ON extension.oid = refobjid AND extname = 'pg_bench_lab'
LEFT JOIN pg_description ON (classoid, objoid) = (classid, objid)
WHERE deptype = 'e' ORDER BY 1;
SELECT name, definition FROM bench_lab.experiment_catalog WHERE is_built_in;
SELECT name, catalog, net_rows, row_versions FROM bench_lab.footprints WHERE name IN (SELECT name FROM bench_lab.builtin_ddl) ORDER BY 1, 2;
