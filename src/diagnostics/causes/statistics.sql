-- The cumulative statistics and storage parameters of the tables $1 and of their TOAST relations.
-- A TOAST relation without parameters of its own uses those of its table, as in do_autovacuum (autovacuum.c).
SELECT heap.oid, greatest(heap.reltuples, 0)::float8 AS estimated_rows, pg_stat_get_dead_tuples(heap.oid) AS dead_count,
       pg_stat_get_tuples_inserted(heap.oid) AS insert_count, pg_stat_get_tuples_updated(heap.oid) AS update_count,
       pg_stat_get_tuples_hot_updated(heap.oid) AS hot_update_count, pg_stat_get_tuples_deleted(heap.oid) AS delete_count,
       extract(epoch FROM clock_timestamp() - coalesce(
           greatest(pg_stat_get_last_vacuum_time(heap.oid), pg_stat_get_last_autovacuum_time(heap.oid)),
           pg_postmaster_start_time()))::float8 AS seconds_since_vacuum,
       (SELECT coalesce(jsonb_object_agg(option_name, lower(option_value)), '{}')
        FROM pg_options_to_table(coalesce(heap.reloptions, owner.reloptions))) AS options,
       heap.reloptions IS NULL AS has_inherited_options,
       heap.oid IN (SELECT relid FROM pg_stat_progress_vacuum WHERE datname = current_database()) AS is_being_vacuumed,
       (SELECT count(*) FROM pg_stat_activity WHERE backend_type = 'autovacuum worker') AS worker_count
FROM pg_class owner JOIN pg_class heap ON heap.oid = ANY (ARRAY[owner.oid, owner.reltoastrelid])
WHERE owner.oid = ANY ($1::oid[])
