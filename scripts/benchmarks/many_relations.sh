# shellcheck shell=bash
# Elapsed time and peak private memory at 50,000 relations, and how quickly a scan releases a lock that another session waits for.

sql -o /dev/null <<'SQL'
SET synchronous_commit = off;
SELECT format('CREATE TABLE t%s (id int PRIMARY KEY, body text)', n) FROM generate_series(1, 12500) n \gexec
SELECT lo_create(0);
VACUUM ANALYZE pg_class, pg_index, pg_attribute, pg_depend;
SQL

# measure_call CALL [END_COMMAND]: runs CALL in a new session, and ends the transaction with END_COMMAND (default: COMMIT).
measure_call() {
    local client_pid backend_pid rss_kb peak_kb=0
    sql -At -c 'SELECT pg_backend_pid()' -c BEGIN -c '\timing on' -c "SELECT count(*) FROM $1" -c '\timing off' -c "${2:-COMMIT}" \
        >"$CLUSTER/output" 2>/dev/null &
    client_pid=$!
    while kill -0 "$client_pid" 2>/dev/null; do
        backend_pid=${backend_pid:-$(head -n 1 "$CLUSTER/output")}
        rss_kb=$(awk '/^RssAnon/ { print $2 }' "/proc/$backend_pid/status" 2>/dev/null || true)
        peak_kb=$((${rss_kb:-0} > peak_kb ? rss_kb : peak_kb))
        sleep 0.01
    done
    wait "$client_pid"
    print_row "$1" "$(awk '/^Time/ { printf "%.0f ms", $2 }' "$CLUSTER/output")" "$((peak_kb / 1024)) MB" '' '' ''
}

print_row '' time memory '' '' ''
measure_call "bloat_snapshot(budget => '1s')" ROLLBACK
for call in 'bloat_report()' "bloat_report(budget => '1s')" "bloat_report(budget => '10ms')" 'bloat_snapshot()' 'bloat_snapshot()' \
    'bloat_trend()' 'bloat_alerts()' 'html_report()' "html_report(budget => '1s')" 'failed_insert_report()' 'toast_compression_audit()' \
    'toast_oid_usage()' 'lo_orphans()'; do
    measure_call "$call"
done

sql -c 'CREATE TABLE scanned AS SELECT generate_series(1, 1000000)'
for _ in 1 2 3 4 5 6 7; do
    sql -o /dev/null -c "SET pg_bench_lab.max_scan_rate = '1MB'" -c "SELECT table_bloat('scanned')" &
    sleep 0.5
    sql -c BEGIN -c '\timing on' -c 'LOCK scanned' -c '\timing off' -c COMMIT | awk '/^Time/ { print $2 }'
    wait
done | sort -g | tail -n 1 | { read -r max_wait_ms && print_row 'The longest of 7 waits for a lock behind a throttled scan' "$max_wait_ms ms" '' '' '' ''; }
