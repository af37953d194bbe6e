# Prometheus alerting rules: list this file under rule_files. The thresholds are in bench_lab.thresholds.
groups:
  - name: pg_bench_lab
    rules:
      - alert: PgBenchLabFinding
        expr: pg_bench_lab_alerts_active > 0
        for: 5m
        annotations:
          summary: "{{ $value }} {{ $labels.kind }} alerts in database {{ $labels.database }}"
          description: SELECT * FROM bloat_alerts() lists each affected relation and the recommended action.
      - alert: PgBenchLabMetricsMissing
        expr: max_over_time(pg_bench_lab_snapshot_timestamp_seconds[1d]) unless pg_bench_lab_snapshot_timestamp_seconds
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "Database {{ $labels.database }} no longer reports bloat metrics"
      - alert: PgBenchLabNeverMonitored
        expr: pg_bench_lab_snapshots == 0 or absent(pg_bench_lab_snapshots)
        for: 2h
        labels:
          severity: warning
        annotations:
          summary: "No bloat snapshot has succeeded {{ with $labels.database }}in database {{ . }}{{ else }}that the exporter can read{{ end }}"
          description: Run SELECT bloat_snapshot() as the scheduled role, and check the scheduler and exporter logs.
      - alert: PgBenchLabBudgetTooSmall
        expr: pg_bench_lab_tables_waiting > 0
        for: 1d
        labels:
          severity: warning
        annotations:
          summary: "No bloat snapshot of database {{ $labels.database }} has scanned all changed tables in the last 24 hours"
          description: Increase the budget argument of bloat_snapshot(), or schedule it more often.
      - alert: PgBenchLabDiskFullSoon
        expr: pg_bench_lab_disk_full_timestamp_seconds - time() < 86400
        labels:
          severity: critical
        annotations:
          summary: "The file system of the {{ $labels.location }} will be full within 24 hours"
          description: SELECT * FROM get_disk_usage() shows what uses the space, and what can be reclaimed.
