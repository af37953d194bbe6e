rule_files: [../monitoring/alert_rules.yml]
tests:
  - interval: 1m
    input_series:
      - series: 'pg_bench_lab_alerts_active{database="shop", kind="table_bloat", severity="critical"}'
        values: 2x10
      - series: 'pg_bench_lab_snapshot_timestamp_seconds{database="shop"}'
        values: 1x10 stale
    alert_rule_test:
      - eval_time: 8m
        alertname: PgBenchLabFinding
        exp_alerts:
          - exp_labels: {database: shop, kind: table_bloat, severity: critical}
            exp_annotations:
              summary: 2 table_bloat alerts in database shop
              description: SELECT * FROM bloat_alerts() lists each affected relation and the recommended action.
      - eval_time: 10m
        alertname: PgBenchLabMetricsMissing
      - eval_time: 30m
        alertname: PgBenchLabMetricsMissing
        exp_alerts:
          - exp_labels: {database: shop, severity: warning}
            exp_annotations: {summary: Database shop no longer reports bloat metrics}
  - interval: 1m
    input_series:
      - series: 'pg_bench_lab_snapshots{database="shop"}'
        values: 0x200
      - series: 'pg_bench_lab_snapshots{database="crm"}'
        values: 0x60 1x140
    alert_rule_test:
      - eval_time: 3h
        alertname: PgBenchLabNeverMonitored
        exp_alerts:
          - exp_labels: {database: shop, severity: warning}
            exp_annotations:
              summary: No bloat snapshot has succeeded in database shop
              description: Run SELECT bloat_snapshot() as the scheduled role, and check the scheduler and exporter logs.
  - interval: 1m
    input_series:
      - series: 'pg_bench_lab_disk_full_timestamp_seconds{location="data directory"}'
        values: 90000x200
    alert_rule_test:
      - eval_time: 30m
        alertname: PgBenchLabDiskFullSoon
      - eval_time: 2h
        alertname: PgBenchLabDiskFullSoon
        exp_alerts:
          - exp_labels: {location: data directory, severity: critical}
            exp_annotations:
              summary: The file system of the data directory will be full within 24 hours
              description: SELECT * FROM get_disk_usage() shows what uses the space, and what can be reclaimed.
