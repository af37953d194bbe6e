# A collector for sql_exporter: list this file under collector_files, and pg_bench_lab under the collectors of a target that
# connects as a member of pg_monitor. It exports the same metrics as postgres_exporter.yml.
collector_name: pg_bench_lab

metrics:
  - {metric_name: pg_bench_lab_snapshots, type: gauge, query_ref: pg_bench_lab, values: [snapshots], key_labels: [database],
     help: "Number of stored bloat snapshots; 0 if none has succeeded"}
  - {metric_name: pg_bench_lab_snapshot_timestamp_seconds, type: gauge, query_ref: pg_bench_lab, values: [snapshot_timestamp_seconds], key_labels: [database],
     help: "Unix time of the latest bloat snapshot"}
  - {metric_name: pg_bench_lab_snapshot_duration_seconds, type: gauge, query_ref: pg_bench_lab, values: [snapshot_duration_seconds], key_labels: [database],
     help: "Duration of the latest bloat snapshot"}
  - {metric_name: pg_bench_lab_tables_waiting, type: gauge, query_ref: pg_bench_lab, values: [tables_waiting], key_labels: [database],
     help: "Number of changed tables that the latest bloat snapshot could not scan"}
  - {metric_name: pg_bench_lab_size_bytes, type: gauge, query_ref: pg_bench_lab, values: [size_bytes], key_labels: [database],
     help: "Total size of the monitored relations"}
  - {metric_name: pg_bench_lab_reclaimable_bytes, type: gauge, query_ref: pg_bench_lab, values: [reclaimable_bytes], key_labels: [database],
     help: "Space that rebuilding the monitored relations would reclaim"}
  - {metric_name: pg_bench_lab_held_bytes, type: gauge, query_ref: pg_bench_lab, values: [held_bytes], key_labels: [database],
     help: "Additional space that becomes reclaimable when the xmin horizon advances"}
  - {metric_name: pg_bench_lab_large_objects, type: gauge, query_ref: pg_bench_lab, values: [large_objects], key_labels: [database],
     help: "Number of large objects"}
  - {metric_name: pg_bench_lab_large_object_bytes, type: gauge, query_ref: pg_bench_lab, values: [large_object_bytes], key_labels: [database],
     help: "Space required by large objects"}
  - {metric_name: pg_bench_lab_orphaned_bytes, type: gauge, query_ref: pg_bench_lab, values: [orphaned_bytes], key_labels: [database],
     help: "Size of the files that belong to no relation"}
  - {metric_name: pg_bench_lab_xid_age, type: gauge, query_ref: pg_bench_lab, values: [xid_age], key_labels: [database],
     help: "Age of the oldest unfrozen transaction ID (wraparound)"}
  - {metric_name: pg_bench_lab_multixact_age, type: gauge, query_ref: pg_bench_lab, values: [multixact_age], key_labels: [database],
     help: "Age of the oldest multixact ID"}
  - {metric_name: pg_bench_lab_horizon_xid_age, type: gauge, query_ref: pg_bench_lab, values: [horizon_xid_age], key_labels: [database],
     help: "Age of the xmin horizon, in transactions"}
  - {metric_name: pg_bench_lab_relation_size_bytes, type: gauge, query_ref: pg_bench_lab_relation, values: [size_bytes], key_labels: [database, relation, part],
     help: "Size of the relation"}
  - {metric_name: pg_bench_lab_relation_reclaimable_bytes, type: gauge, query_ref: pg_bench_lab_relation, values: [reclaimable_bytes], key_labels: [database, relation, part],
     help: "Space that rebuilding the relation would reclaim"}
  - {metric_name: pg_bench_lab_relation_held_bytes, type: gauge, query_ref: pg_bench_lab_relation, values: [held_bytes], key_labels: [database, relation, part],
     help: "Additional space that becomes reclaimable when the xmin horizon advances"}
  - {metric_name: pg_bench_lab_disk_used_bytes, type: gauge, query_ref: pg_bench_lab_disk, values: [used_bytes], key_labels: [location],
     help: "Used space of a file system of the cluster"}
  - {metric_name: pg_bench_lab_disk_free_bytes, type: gauge, query_ref: pg_bench_lab_disk, values: [free_bytes], key_labels: [location],
     help: "Free space of a file system of the cluster"}
  - {metric_name: pg_bench_lab_disk_full_timestamp_seconds, type: gauge, query_ref: pg_bench_lab_disk, values: [full_timestamp_seconds], key_labels: [location],
     help: "Unix time at which the file system is full, at the rate of the last 7 days"}
  - {metric_name: pg_bench_lab_wal_retained_bytes, type: gauge, query_ref: pg_bench_lab_wal, values: [retained_bytes], key_labels: [holder],
     help: "WAL that a replication slot or the archiver retains"}
  - {metric_name: pg_bench_lab_wraparound_timestamp_seconds, type: gauge, query_ref: pg_bench_lab_wraparound, values: [timestamp_seconds],
     help: "Unix time at which transaction IDs would wrap around without a vacuum"}
  - {metric_name: pg_bench_lab_alerts_active, type: gauge, query_ref: pg_bench_lab_alerts, values: [active], key_labels: [database, kind, severity],
     help: "Number of alerts returned by bloat_alerts()"}

queries:
  - query_name: pg_bench_lab
    query: |
      SELECT database,
             max(value) FILTER (WHERE metric = 'snapshots') AS snapshots,
             max(value) FILTER (WHERE metric = 'snapshot_timestamp_seconds') AS snapshot_timestamp_seconds,
             max(value) FILTER (WHERE metric = 'snapshot_duration_seconds') AS snapshot_duration_seconds,
             max(value) FILTER (WHERE metric = 'tables_waiting') AS tables_waiting,
             max(value) FILTER (WHERE metric = 'size_bytes') AS size_bytes,
             max(value) FILTER (WHERE metric = 'reclaimable_bytes') AS reclaimable_bytes,
             max(value) FILTER (WHERE metric = 'held_bytes') AS held_bytes,
             max(value) FILTER (WHERE metric = 'large_objects') AS large_objects,
             max(value) FILTER (WHERE metric = 'large_object_bytes') AS large_object_bytes,
             max(value) FILTER (WHERE metric = 'orphaned_bytes') AS orphaned_bytes,
             max(value) FILTER (WHERE metric = 'xid_age') AS xid_age,
             max(value) FILTER (WHERE metric = 'multixact_age') AS multixact_age,
             max(value) FILTER (WHERE metric = 'horizon_xid_age') AS horizon_xid_age
      FROM bench_lab.metrics GROUP BY database
  - query_name: pg_bench_lab_relation
    query: |
      SELECT database, relation, kind AS part,
             max(value) FILTER (WHERE metric = 'relation_size_bytes') AS size_bytes,
             max(value) FILTER (WHERE metric = 'relation_reclaimable_bytes') AS reclaimable_bytes,
             max(value) FILTER (WHERE metric = 'relation_held_bytes') AS held_bytes
      FROM bench_lab.metrics WHERE relation IS NOT NULL GROUP BY 1, 2, 3
  - query_name: pg_bench_lab_disk
    query: |
      SELECT kind AS location,
             max(value) FILTER (WHERE metric = 'disk_used_bytes') AS used_bytes,
             max(value) FILTER (WHERE metric = 'disk_free_bytes') AS free_bytes,
             max(value) FILTER (WHERE metric = 'disk_full_timestamp_seconds') AS full_timestamp_seconds
      FROM bench_lab.metrics WHERE metric LIKE 'disk%' GROUP BY 1
  - query_name: pg_bench_lab_wal
    query: |
      SELECT kind AS holder, value AS retained_bytes FROM bench_lab.metrics WHERE metric = 'retained_wal_bytes'
  - query_name: pg_bench_lab_wraparound
    query: |
      SELECT max(value) AS timestamp_seconds FROM bench_lab.metrics WHERE metric = 'wraparound_timestamp_seconds'
  - query_name: pg_bench_lab_alerts
    query: |
      SELECT database, kind, substr(metric, 8) AS severity, value AS active FROM bench_lab.metrics WHERE metric LIKE 'alerts%'
