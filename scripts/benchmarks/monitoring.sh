# shellcheck shell=bash
# Bloat snapshots of a 2 GB database; then alerts and metrics over 90 days of hourly history for 1,000 relations.

"$BIN/pgbench" -i -q -s 134 2>/dev/null
restart_server 1GB
read -r first_ms second_ms < <(sql -At -F ' ' <<'SQL'
SELECT milliseconds('SELECT bloat_snapshot()') AS first \gset
SELECT milliseconds('SELECT bloat_snapshot()') AS second \gset
SELECT :first, :second
SQL
)
report_times "second snapshot of an unchanged 2 GB : the first" 20 "$second_ms" "$first_ms"

sql -o /dev/null <<'SQL'
DROP TABLE pgbench_accounts;
DO $$ BEGIN
    FOR n IN 1..500 LOOP
        EXECUTE format('CREATE TABLE t%s (id int PRIMARY KEY, total int); INSERT INTO t%1$s SELECT generate_series(1, 20000), 0', n);
        COMMIT;
    END LOOP;
END $$;
TRUNCATE bench_lab.snapshot_store, bench_lab.past_store;
ALTER SEQUENCE bench_lab.snapshot_store_snapshot_id_seq RESTART 2160;
SELECT bloat_snapshot();
-- The worst case: every relation changed in every hour.
INSERT INTO bench_lab.snapshot_store (snapshot_id, taken_at, elapsed, large_objects, history_bytes)
SELECT id, now() - (2160 - id) * interval '1 h', '1 s', 0, 150000 FROM generate_series(1, 2159) id;
INSERT INTO bench_lab.past_store
SELECT series, id, id, size_bytes - 2160 + id, reclaimable_bytes, 0, 0, items, relid, false, relation, table_name, part, status, method
FROM generate_series(1, 2159) id, (SELECT * FROM bench_lab.spans WHERE relation LIKE 'public.t%') present ORDER BY id;
VACUUM ANALYZE;
SQL
full_snapshot_sql="SELECT pg_stat_reset(); SELECT bloat_snapshot()"
compare_queries "bloat_alerts, 90 days of history : a snapshot" 10 "SELECT * FROM bloat_alerts()" "$full_snapshot_sql"
compare_queries "bench_lab.metrics, 90 days of history : a snapshot" 10 "TABLE bench_lab.metrics" "$full_snapshot_sql"
compare_queries "bloat_alerts : a snapshot that finds nothing changed" 1 "SELECT * FROM bloat_alerts()" "SELECT bloat_snapshot()"
compare_queries "bloat_trend over 7 days : a snapshot" 1 "SELECT * FROM bloat_trend()" "$full_snapshot_sql" 3

# A timeline has at most 600 rows, whatever the run's duration. This generates 600 rows that span 24 hours.
sql -o /dev/null <<'SQL'
CALL bench_run('UPDATE t1 SET total = total + 1 WHERE id = 1', duration => '3s', watch => '{t1}');
INSERT INTO bench_lab.timeline_store
SELECT (jsonb_populate_record(sample, jsonb_build_object('number', n, 'elapsed', n * interval '144 s', 'checkpoints', n % 2, 'tps', tps * random()))).*
FROM bench_lab.timeline_store sample, generate_series(4, 600) n WHERE number = 1;
SQL
print_row "html_report of a day-long run" "$(sql -At -c 'SELECT length(html_report(run_id => 1)) / 1000') kB" '' '' '2000 kB' ''
