# shellcheck shell=bash
# The workers driver against pgbench on a Unix socket: 2 clients, prepared, synchronous_commit off.

"$BIN/pgbench" -i -q -s 39 2>/dev/null
sql -o /dev/null -c "SELECT pg_prewarm('pgbench_accounts'), pg_prewarm('pgbench_accounts_pkey')"
echo 'SELECT txid_current();' >"$CLUSTER/txid.sql"

# compare_tps LABEL TARGET_RATIO SCRIPT PGBENCH_ARGUMENT...
compare_tps() {
    local extension_tps=() peer_tps=()
    for _ in 1 2 3 4 5; do
        extension_tps+=("$(sql -At -c "CALL bench_run('$3', clients => 2, duration => '5s', mode => 'prepared',
                                             settings => '{\"synchronous_commit\": \"off\"}')" | cut -d '|' -f 2)")
        peer_tps+=("$(PGOPTIONS='-c synchronous_commit=off' "$BIN/pgbench" -n -c 2 -j 2 -T 5 -M prepared "${@:4}" |
            awk '/^tps/ { tps = $3 } END { print tps }')")
    done
    report_rates "$1" "$2" "$(printf '%s\n' "${extension_tps[@]}" | compute_median)" "$(printf '%s\n' "${peer_tps[@]}" | compute_median)"
}

compare_tps select-only 3 select-only -b select-only
compare_tps tpcb-like 2 tpcb-like -b tpcb-like
compare_tps 'SELECT txid_current()' 6 'SELECT txid_current()' -f "$CLUSTER/txid.sql"
