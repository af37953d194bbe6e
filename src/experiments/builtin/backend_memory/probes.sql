SELECT :x = :most AND has_function_privilege('pg_log_backend_memory_contexts(int)', 'EXECUTE')
       AND (:version >= 150000 OR current_setting('is_superuser')::bool) AS may_log \gset
\if :may_log
SELECT pid AS logged_pid FROM pg_stat_activity
WHERE backend_type = 'pg_bench_lab director' AND usename = current_user AND pid <> pg_backend_pid() LIMIT 1 \gset
SELECT :logged_pid AS logged_pid WHERE pg_log_backend_memory_contexts(:logged_pid);
\endif
