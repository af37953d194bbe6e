\pset format unaligned
\pset tuples_only on
CREATE TEMP VIEW member AS
SELECT classid, objid FROM pg_depend
WHERE deptype = 'e' AND refobjid = (SELECT oid FROM pg_extension WHERE extname = 'pg_bench_lab');

-- These names are the public API.
SELECT proname, string_agg(name, ', ' ORDER BY at) FILTER (WHERE coalesce(mode, 'i') = 'i'),
       string_agg(name, ', ' ORDER BY at) FILTER (WHERE mode <> 'i')
FROM pg_proc JOIN member ON classid = 'pg_proc'::regclass AND objid = oid,
     unnest(proargnames, proargmodes) WITH ORDINALITY argument (name, mode, at)
WHERE pronamespace = 'public'::regnamespace GROUP BY proname ORDER BY proname COLLATE "C";

SELECT relname, string_agg(attname, ', ' ORDER BY attnum)
FROM pg_class JOIN pg_attribute ON attrelid = oid AND attnum > 0
WHERE relnamespace = 'bench_lab'::regnamespace AND obj_description(oid, 'pg_class') NOT LIKE 'Internal%'
GROUP BY relname ORDER BY relname COLLATE "C";

-- Every object has a comment, and PUBLIC has no privilege on any.
SELECT pg_describe_object(classid, objid, 0) FROM member
WHERE NOT EXISTS (SELECT FROM pg_description WHERE classoid = classid AND objoid = objid)
  AND NOT EXISTS (SELECT FROM pg_type WHERE classid = 'pg_type'::regclass AND oid = objid AND (typrelid <> 0 OR typelem <> 0));
SELECT object FROM bench_lab.grantable WHERE acl IS NULL OR 0 IN (SELECT grantee FROM aclexplode(acl));

-- For a role without privileges, the error names the required privileges.
CREATE ROLE regress_nobody;
SET ROLE regress_nobody;
SELECT tuple_stats('pg_class');
\echo :SQLSTATE
SELECT bench_start('SELECT 1');
CALL bench_run('SELECT 1');
\echo :SQLSTATE
RESET ROLE;
GRANT pg_monitor TO regress_nobody;
SET ROLE regress_nobody;
SELECT tuple_count > 0 FROM tuple_stats('pg_class');
SELECT ddl_footprint('CREATE TEMP TABLE t ()');
RESET ROLE;
DROP ROLE regress_nobody;
