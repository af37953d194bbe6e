-- Each table that a bloat snapshot covers, smallest first, with a signature that changes when its rows or its definition do.
-- A pg_class row has a new xmin after ALTER, TRUNCATE and a rewrite. The xact counters are this backend's unflushed statistics.
-- It includes the extension's version, $2, so that an update refreshes the stored estimates, causes and advice.
WITH indexes AS (
    SELECT indrelid AS oid, sum(hashtextextended(concat_ws(' ', indexrelid, pg_class.xmin, indisvalid), 0)) AS versions
    FROM pg_index JOIN pg_class ON oid = indexrelid GROUP BY 1)
SELECT heap.oid,
       hashtextextended(concat_ws(' ', nspname, heap.xmin, own.versions, toast.versions,
           pg_stat_get_tuples_inserted(heap.oid) + pg_stat_get_xact_tuples_inserted(heap.oid)
               + pg_stat_get_tuples_updated(heap.oid) + pg_stat_get_xact_tuples_updated(heap.oid)
               + pg_stat_get_tuples_deleted(heap.oid) + pg_stat_get_xact_tuples_deleted(heap.oid),
           pg_stat_get_vacuum_count(heap.oid) + pg_stat_get_autovacuum_count(heap.oid)
               + pg_stat_get_vacuum_count(reltoastrelid) + pg_stat_get_autovacuum_count(reltoastrelid),
           (SELECT concat(extract(epoch FROM pg_stat_get_db_stat_reset_time($1::oid)),
                          CASE current_setting('track_counts') WHEN 'off' THEN random() END, $2, datname, dattablespace)
            FROM pg_database WHERE oid = $1::oid)), 0)
FROM pg_class heap JOIN pg_namespace schema ON schema.oid = relnamespace
LEFT JOIN indexes own ON own.oid = heap.oid LEFT JOIN indexes toast ON toast.oid = reltoastrelid
WHERE {is_covered}
ORDER BY relpages, heap.oid
