-- Client 1 holds back the xmin horizon from before the first login of client 0 until after the last.
-- They synchronize through a sequence, which is not transactional.
SELECT replace(concat_ws(E'\n', '\if :client_id = 0', 'CALL wait_for_progress(1);', replace(create_sql || drop_sql, 'pg_temp.', ''), $$SELECT nextval('progress');$$,
                         '\elif :is_first', '\set is_first false', 'BEGIN ISOLATION LEVEL REPEATABLE READ;', $$SELECT nextval('progress');$$,
                         CASE WHEN :holds THEN format('CALL wait_for_progress(%s);', :logins + 1) END, 'COMMIT;', '\endif'), 'TEMP TABLE', :kind) AS script,
       (SELECT jsonb_agg(catalog) FROM bench_lab.footprints WHERE name = :footprint) AS catalogs
FROM bench_lab.builtin_ddl WHERE name = :footprint
