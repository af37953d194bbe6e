# For postgres_exporter: --extend.query-path=postgres_exporter.yml, connected as a member of pg_monitor.
pg_bench_lab:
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
  metrics:
    - database: {usage: LABEL}
    - snapshots: {usage: GAUGE, description: "Number of stored bloat snapshots; 0 if none has succeeded"}
    - snapshot_timestamp_seconds: {usage: GAUGE, description: "Unix time of the latest bloat snapshot"}
    - snapshot_duration_seconds: {usage: GAUGE, description: "Duration of the latest bloat snapshot"}
    - tables_waiting: {usage: GAUGE, description: "Number of changed tables that the latest bloat snapshot could not scan"}
    - size_bytes: {usage: GAUGE, description: "Total size of the monitored relations"}
    - reclaimable_bytes: {usage: GAUGE, description: "Space that rebuilding the monitored relations would reclaim"}
    - held_bytes: {usage: GAUGE, description: "Additional space that becomes reclaimable when the xmin horizon advances"}
    - large_objects: {usage: GAUGE, description: "Number of large objects"}
    - large_object_bytes: {usage: GAUGE, description: "Space required by large objects"}
    - orphaned_bytes: {usage: GAUGE, description: "Size of the files that belong to no relation"}
    - xid_age: {usage: GAUGE, description: "Age of the oldest unfrozen transaction ID (wraparound)"}
    - multixact_age: {usage: GAUGE, description: "Age of the oldest multixact ID"}
    - horizon_xid_age: {usage: GAUGE, description: "Age of the xmin horizon, in transactions"}

pg_bench_lab_relation:
  query: |
    SELECT database, relation, kind AS part,
           max(value) FILTER (WHERE metric = 'relation_size_bytes') AS size_bytes,
           max(value) FILTER (WHERE metric = 'relation_reclaimable_bytes') AS reclaimable_bytes,
           max(value) FILTER (WHERE metric = 'relation_held_bytes') AS held_bytes
    FROM bench_lab.metrics WHERE relation IS NOT NULL GROUP BY 1, 2, 3
  metrics:
    - database: {usage: LABEL}
    - relation: {usage: LABEL}
    - part: {usage: LABEL}
    - size_bytes: {usage: GAUGE, description: "Size of the relation"}
    - reclaimable_bytes: {usage: GAUGE, description: "Space that rebuilding the relation would reclaim"}
    - held_bytes: {usage: GAUGE, description: "Additional space that becomes reclaimable when the xmin horizon advances"}

pg_bench_lab_disk:
  query: |
    SELECT kind AS location,
           max(value) FILTER (WHERE metric = 'disk_used_bytes') AS used_bytes,
           max(value) FILTER (WHERE metric = 'disk_free_bytes') AS free_bytes,
           max(value) FILTER (WHERE metric = 'disk_full_timestamp_seconds') AS full_timestamp_seconds
    FROM bench_lab.metrics WHERE metric LIKE 'disk%' GROUP BY 1
  metrics:
    - location: {usage: LABEL}
    - used_bytes: {usage: GAUGE, description: "Used space of a file system of the cluster"}
    - free_bytes: {usage: GAUGE, description: "Free space of a file system of the cluster"}
    - full_timestamp_seconds: {usage: GAUGE, description: "Unix time at which the file system is full, at the rate of the last 7 days"}

pg_bench_lab_wal:
  query: |
    SELECT kind AS holder, value AS retained_bytes FROM bench_lab.metrics WHERE metric = 'retained_wal_bytes'
  metrics:
    - holder: {usage: LABEL}
    - retained_bytes: {usage: GAUGE, description: "WAL that a replication slot or the archiver retains"}

pg_bench_lab_wraparound:
  query: |
    SELECT max(value) AS timestamp_seconds FROM bench_lab.metrics WHERE metric = 'wraparound_timestamp_seconds'
  metrics:
    - timestamp_seconds: {usage: GAUGE, description: "Unix time at which transaction IDs would wrap around without a vacuum"}

pg_bench_lab_alerts:
  query: |
    SELECT database, kind, substr(metric, 8) AS severity, value AS active FROM bench_lab.metrics WHERE metric LIKE 'alerts%'
  metrics:
    - database: {usage: LABEL}
    - kind: {usage: LABEL}
    - severity: {usage: LABEL}
    - active: {usage: GAUGE, description: "Number of alerts returned by bloat_alerts()"}
