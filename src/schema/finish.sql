-- A subscriber that lacks a published table cannot refresh its subscription, and only unlogged tables escape a
-- publication for all tables. They stay empty until bench_set_storage makes a choice.
SELECT bench_lab.set_persistence(false) FROM bench_lab.storage WHERE publication IS NOT NULL;

-- ALTER DEFAULT PRIVILEGES may have opened our objects to any role, so every grantee is revoked, not only PUBLIC.
DO $$
DECLARE
    item record;
    grantee text;
BEGIN
    FOR item IN SELECT * FROM bench_lab.grantable WHERE privilege <> 'UPDATE' LOOP
        FOR grantee IN
            SELECT 'PUBLIC' UNION
            SELECT entry.grantee::regrole::text FROM aclexplode(item.acl) entry
            WHERE entry.grantee NOT IN (0::oid, entry.grantor)
        LOOP
            EXECUTE format('REVOKE ALL ON %s FROM %s', item.object, grantee);
        END LOOP;
        FOR grantee IN
            SELECT rolname FROM pg_roles WHERE CASE WHEN rolname = 'pg_stat_scan_tables' THEN 'scan'
                                                    WHEN rolname IN ('pg_database_owner', 'pg_read_all_data') THEN 'backup' END = ANY (item.levels)
            ORDER BY 1
        LOOP
            EXECUTE format('GRANT %s ON %s TO %s', item.privilege, item.object, grantee);
        END LOOP;
    END LOOP;
END $$;

-- PostgreSQL 13 has no pg_database_owner, and before 16 a NOINHERIT owner lacks its privileges.
CREATE FUNCTION bench_lab.execute_outside_extension(statement text) RETURNS void
LANGUAGE c AS 'MODULE_PATHNAME', 'pg_bench_lab_execute_outside_extension';
SELECT bench_lab.execute_outside_extension(format('GRANT %s ON %s TO %s', privilege, object, datdba::regrole))
FROM bench_lab.grantable, pg_database JOIN pg_roles ON pg_roles.oid = datdba
WHERE 'backup' = ANY (levels) AND datname = current_database() AND NOT rolsuper
  AND (to_regrole('pg_database_owner') IS NULL OR NOT rolinherit);
ALTER EXTENSION pg_bench_lab DROP FUNCTION bench_lab.execute_outside_extension;
DROP FUNCTION bench_lab.execute_outside_extension;

DO $$
DECLARE
    routine regprocedure;
BEGIN
    FOR routine IN SELECT oid FROM pg_proc WHERE pronamespace = 'bench_lab_new'::regnamespace LOOP
        EXECUTE format('ALTER ROUTINE %s SET SCHEMA %s', routine, (SELECT extnamespace::regnamespace FROM pg_extension WHERE extname = 'pg_bench_lab'));
    END LOOP;
END $$;
ALTER EXTENSION pg_bench_lab DROP SCHEMA bench_lab_new;
DROP SCHEMA bench_lab_new;
