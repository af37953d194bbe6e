# shellcheck shell=bash
# tuple_stats and tuples_per_page on tables of about 500 MB.

"$BIN/pgbench" -i -q -s 39 2>/dev/null
sql <<'SQL'
CREATE TABLE third_deleted AS TABLE pgbench_accounts;
DELETE FROM third_deleted WHERE aid % 3 = 0;
CREATE TABLE wide_rows AS SELECT g AS id, rpad('', 868, md5(g::text)) AS pad FROM generate_series(1, 570000) g;
VACUUM wide_rows;
SQL

# compare_scans CACHE_LABEL TARGET_RATIO...
compare_scans() {
    local table cache_label=$1 targets=("${@:2}") index=0
    for table in pgbench_accounts third_deleted wide_rows; do
        compare_queries "tuple_stats, $table, $cache_label" "${targets[index++]}" \
            "SELECT * FROM tuple_stats('$table')" "SELECT * FROM pgstattuple('$table')"
    done
    compare_queries "tuples_per_page, pgbench_accounts, $cache_label" "${targets[index]}" "SELECT * FROM tuples_per_page('pgbench_accounts')" "
        SELECT count(*), min(n), max(n), avg(n), mode() WITHIN GROUP (ORDER BY n)
        FROM generate_series(0, (pg_relation_size('pgbench_accounts') / 8192)::int - 1) block,
             LATERAL (SELECT count(*) AS n FROM heap_page_items(get_raw_page('pgbench_accounts', block)) WHERE lp_len > 0) page" 3
}

restart_server 2GB
sql -o /dev/null -c "SELECT pg_prewarm('pgbench_accounts'), pg_prewarm('third_deleted'), pg_prewarm('wide_rows')"
compare_scans "shared buffers" 12 4 3 60
restart_server 32MB
compare_scans "OS cache" 4 3 2 20
restart_server 2GB
