\set SHOW_CONTEXT never
-- Invalid arguments.
SELECT bloat_snapshot(budget => '0');
SELECT bloat_snapshot(keep => '-1 day');
SELECT bloat_snapshot(max_bytes => 0);
SELECT bloat_snapshot(NULL);
SELECT * FROM bloat_trend('0');
SELECT html_report(run_id => 1, experiment_id => 1);
SELECT html_report(beside => '{1}');
SELECT bench_grant('pg_monitor', 'all');
UPDATE bench_lab.thresholds SET warning = -1 WHERE name = 'table_bloat';
UPDATE bench_lab.thresholds SET critical = 101 WHERE name = 'toast_oids';
UPDATE bench_lab.thresholds SET critical = 'NaN' WHERE name = 'xid_age';
UPDATE bench_lab.thresholds SET min_percent = 120 WHERE name = 'index_bloat';
UPDATE bench_lab.thresholds SET min_percent = 1 WHERE name = 'xid_age';

-- Alerts, trends and metrics before the first bloat snapshot.
SELECT (SELECT count(*) FROM bloat_alerts()) AS alerts, (SELECT count(*) FROM bloat_trend()) AS trends,
       (SELECT count(*) FROM bench_lab.metrics) AS metrics;
SELECT name, warning, critical, unit, min_percent FROM bench_lab.thresholds ORDER BY name COLLATE "C";
