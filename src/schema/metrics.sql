-- What concerns the whole cluster has the name of this database.
CREATE VIEW bench_lab.metrics AS
WITH readable AS MATERIALIZED (SELECT database_id, database FROM bench_lab.database_readers WHERE role_name = current_user)
SELECT coalesce(database, current_database()::text) AS database, metric, relation, kind, value FROM (
    SELECT database, metric, NULL::text AS relation, NULL::text AS kind, value
    FROM bench_lab.latest_snapshots
    LEFT JOIN (SELECT database_id, sum((figures).size_bytes), sum(greatest((figures).reclaimable_bytes, 0)), sum((figures).held_bytes)
               FROM bench_lab.current_store GROUP BY 1) total (database_id, size, reclaimable, held) USING (database_id),
         LATERAL (VALUES ('snapshot_timestamp_seconds', extract(epoch FROM taken_at)::float8),
                         ('snapshot_duration_seconds', extract(epoch FROM elapsed)), ('tables_waiting', tables_waiting),
                         ('size_bytes', size), ('reclaimable_bytes', reclaimable), ('held_bytes', held),
                         ('large_objects', large_objects), ('large_object_bytes', large_object_bytes), ('orphaned_bytes', orphaned_bytes),
                         ('xid_age', xid_age), ('multixact_age', multixact_age), ('horizon_xid_age', horizon_xid_age)) sample (metric, value)
    UNION ALL
    SELECT database, 'snapshots', NULL, NULL, count(*) FILTER (WHERE status = 'ok')
    FROM bench_lab.databases LEFT JOIN bench_lab.snapshot_store USING (database_id) WHERE database_oid IS NOT NULL
    GROUP BY database HAVING bool_or(status <> 'closed') OR NOT EXISTS (SELECT FROM bench_lab.snapshot_store)
    UNION ALL
    -- Each relation adds several Prometheus time series, so only the 200 most bloated are exported.
    SELECT database, metric, relation, part, value
    FROM (SELECT database, coalesce(root_name, relation), part, sum((figures).size_bytes), sum((figures).reclaimable_bytes), sum((figures).held_bytes)
          FROM bench_lab.current_store JOIN readable USING (database_id) GROUP BY 1, 2, 3
          ORDER BY sum((figures).reclaimable_bytes + (figures).held_bytes) DESC NULLS LAST, 4 DESC NULLS LAST, 1, 2 LIMIT 200)
         most_bloated (database, relation, part, size, reclaimable, held),
         LATERAL (VALUES ('relation_size_bytes', size::float8), ('relation_reclaimable_bytes', reclaimable), ('relation_held_bytes', held)) sample (metric, value)
    UNION ALL
    SELECT NULL, metric, NULL, name, value
    FROM bench_lab.forecasts,
         LATERAL (VALUES ('disk', 'disk_used_bytes', used::float8), ('disk', 'disk_free_bytes', remaining),
                         ('disk', 'disk_full_timestamp_seconds', extract(epoch FROM exhausted_at)),
                         ('transaction_ids', 'wraparound_timestamp_seconds', extract(epoch FROM exhausted_at))) sample (of_resource, metric, value)
    WHERE resource = of_resource
    UNION ALL
    SELECT NULL, 'retained_wal_bytes', NULL, name, used FROM bench_lab.cluster_store
    WHERE resource = 'retained_wal' AND taken_at = (SELECT max(taken_at) FROM bench_lab.cluster_store)
    UNION ALL
    SELECT database, 'alerts_' || severity, NULL, kind, count(*) FROM bloat_alerts() GROUP BY database, severity, kind) samples
WHERE value IS NOT NULL;
COMMENT ON VIEW bench_lab.metrics IS 'Metrics from the latest bloat snapshot of each database, and alert counts, one row per Prometheus sample';
