# shellcheck shell=bash
# get_disk_usage on 20 and on 200 databases of 30 MB each, and explain_bloat on 500 MB.

list_databases() { sql -At -c "SELECT datname FROM pg_database WHERE datname LIKE 'tenant%'"; }

# One psql process connects to each database in turn.
run_pgstattuple() {
    list_databases | while read -r name; do
        echo "\\connect $name"
        echo "SELECT count(pgstattuple(oid)) FROM pg_class WHERE relkind IN ('r', 't', 'i') AND NOT relisshared;"
    done | sql
}

# create_tenants FIRST LAST
create_tenants() {
    local strategy=
    [ "$MAJOR" -lt 15 ] || strategy='STRATEGY file_copy'
    for number in $(seq "$1" "$2"); do echo "CREATE DATABASE tenant_$number TEMPLATE tenant_1 $strategy;"; done | sql
    sql -c CHECKPOINT
}

sql -c 'CREATE DATABASE tenant_1'
sql -d tenant_1 <<'SQL'
CREATE EXTENSION pgstattuple;
SELECT format('CREATE TABLE t%s (id int PRIMARY KEY, body text); INSERT INTO t%1$s SELECT n, repeat(md5(n::text), 2) FROM generate_series(1, 10000) n;
               DELETE FROM t%1$s WHERE id %% 5 = 0', n) FROM generate_series(1, 20) n \gexec
VACUUM ANALYZE;
SQL
create_tenants 2 20
twenty_ms=$(measure_elapsed_ms sql -c 'SELECT * FROM get_disk_usage()')
report_times "get_disk_usage, 20 databases : pgstattuple in each" 1 "$twenty_ms" "$(measure_elapsed_ms run_pgstattuple)"
create_tenants 21 200
report_times "get_disk_usage, 200 databases : 10 times that of 20" 0.9 "$(measure_elapsed_ms sql -c 'SELECT * FROM get_disk_usage()')" "$((10 * twenty_ms))"
sql -o /dev/null -c "SELECT bloat_snapshot(databases => '%')"
for call in "bloat_snapshot(databases => '%')" 'bloat_alerts()' bench_lab.metrics; do
    print_row "$call, 200 unchanged databases" "$(measure_elapsed_ms sql -c "SELECT * FROM $call") ms" '' '' '' ''
done
list_databases | sed 's/.*/DROP DATABASE &;/' | sql

"$BIN/pgbench" -i -q -s 34 2>/dev/null
sql -c 'UPDATE pgbench_accounts SET abalance = 1 WHERE aid % 4 = 0'
compare_queries "explain_bloat, 1 s : pg_sleep(1) and table_bloat" 1 \
    "SELECT * FROM explain_bloat('pgbench_accounts', '1s')" "SELECT pg_sleep(1); SELECT * FROM table_bloat('pgbench_accounts')" 3
compare_queries "explain_bloat, 0 s : table_bloat" 0.9 \
    "SELECT * FROM explain_bloat('pgbench_accounts', '0')" "SELECT * FROM table_bloat('pgbench_accounts')" 3
