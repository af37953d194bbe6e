# shellcheck shell=bash
# The connections driver against pgbench, both on a Unix socket: select-only, prepared.

need_packages time
ulimit -n "$(ulimit -Hn)"
"$BIN/pgbench" -i -q -s 10 2>/dev/null
sql -c 'ALTER SYSTEM SET max_connections = 5100' -c 'ALTER SYSTEM SET max_files_per_process = 4000'
restart_server 2GB

# run_select_only ARGUMENTS: prints the run's tps and the driver's CPU time per transaction in microseconds.
run_select_only() {
    sql -At -F ' ' -o /dev/null -c "CALL bench_run('select-only', driver => 'connections', mode => 'prepared', $1)"
    sql -At -F ' ' -c 'SELECT tps, 1000 * driver_cpu_ms / transactions FROM bench_lab.runs ORDER BY run_id DESC LIMIT 1'
}

run_pgbench() {
    command time -f 'cpu %U %S' "$BIN/pgbench" -n -S -M prepared -j 2 -T 5 -c "$1" 2>&1 |
        awk '/^tps/ { tps = $3 } /actually processed/ { count = $NF } /^cpu/ { print tps, 1e6 * ($2 + $3) / count }'
}

compute_column_median() { cut -d ' ' -f "$1" "$CLUSTER/$2" | compute_median; }

for clients in 2 64 1000; do
    rm -f "$CLUSTER/extension" "$CLUSTER/peer"
    for _ in 1 2 3 4 5; do
        run_select_only "clients => $clients, duration => '5s'" >>"$CLUSTER/extension"
        run_pgbench "$clients" >>"$CLUSTER/peer"
    done
    report_rates "$clients clients : pgbench" 1 "$(compute_column_median 1 extension)" "$(compute_column_median 1 peer)"
    extension_cpu_us=$(compute_column_median 2 extension) peer_cpu_us=$(compute_column_median 2 peer)
    report_ratio "$clients clients, CPU per transaction" "$(printf '%.2f us' "$extension_cpu_us")" "$(printf '%.2f us' "$peer_cpu_us")" "$(awk "BEGIN { print $peer_cpu_us / $extension_cpu_us }")" 1
    [ "$clients" != 2 ] || half_tps=$(awk "BEGIN { print int($(compute_column_median 1 extension) / 2) }")
done

report_rates "a rate of half the capacity, achieved : requested" 0.98 \
    "$(run_select_only "clients => 2, duration => '10s', rate => $half_tps" | cut -d ' ' -f 1)" "$half_tps"

# measure_driver_kb CLIENTS: prints the private memory (RssAnon) of the driver's workers during a run.
measure_driver_kb() {
    local run_id
    run_id=$(sql -At -c "SELECT bench_start('select-only', driver => 'connections', mode => 'prepared', clients => $1, duration => '1h')")
    sleep 10
    sql -At -c "SELECT sum(substring(pg_read_file('/proc/' || pid || '/status') FROM 'RssAnon:\s*(\d+)')::int)
                FROM pg_stat_activity WHERE backend_type = 'pg_bench_lab connections'"
    sql -o /dev/null -c "SELECT bench_stop($run_id)"
}

kb_per_client=$(awk "BEGIN { print $(measure_driver_kb 5000) / 5000 }")
report_ratio "5,000 clients, memory per client : the limit" "$(printf '%.1f kB' "$kb_per_client")" "64 kB" "$(awk "BEGIN { print 64 / $kb_per_client }")" 1
sql -c 'ALTER SYSTEM RESET max_connections' -c 'ALTER SYSTEM RESET max_files_per_process'
restart_server 2GB
