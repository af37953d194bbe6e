# shellcheck shell=bash
# table_bloat and bloat_report, on a table of about 500 MB with a primary key, and on 10,000 small tables.

"$BIN/pgbench" -i -q -s 39 2>/dev/null
sql <<'SQL'
CREATE TABLE third_deleted AS TABLE pgbench_accounts;
ALTER TABLE third_deleted ADD PRIMARY KEY (aid);
DELETE FROM third_deleted WHERE aid % 3 = 0;
CREATE TABLE tenth AS SELECT * FROM pgbench_accounts WHERE aid <= 390000;
ALTER TABLE tenth ADD PRIMARY KEY (aid);
VACUUM tenth;
CREATE SCHEMA small;
DO $$ BEGIN
    FOR n IN 1..10000 LOOP
        EXECUTE format('CREATE TABLE small.t%s (id int PRIMARY KEY, total int); INSERT INTO small.t%1$s SELECT generate_series(1, 100), 0', n);
        COMMIT;
    END LOOP;
END $$;
ANALYZE pg_class, pg_index;
SQL
restart_server 2GB
sql -o /dev/null -c "SELECT pg_prewarm(oid) FROM pg_class WHERE relnamespace = 'public'::regnamespace AND relkind IN ('r', 'i')"

for table in pgbench_accounts third_deleted; do
    compare_queries "table_bloat, $table : pgstattuple + pgstatindex" 2 "SELECT * FROM table_bloat('$table')" \
        "SELECT pgstattuple('$table'), pgstatindex('${table}_pkey')"
done
compare_queries "1% sample, third_deleted : pgstattuple_approx" 20 "SELECT * FROM table_bloat('third_deleted', sample => 0.01)" \
    "SELECT pgstattuple_approx('third_deleted')"
compare_queries "table_bloat, 12 times a tenth of the size : the whole" 1 "SELECT * FROM table_bloat('pgbench_accounts')" \
    "SELECT table_bloat('tenth') FROM generate_series(1, 12)"
compare_queries "bloat_report, 10,000 tables : pgstattuple on each" 1 "SELECT * FROM bloat_report('small')" \
    "SELECT pgstattuple(oid::regclass) FROM pg_class WHERE relnamespace = 'small'::regnamespace" 3
report_times "table_bloat, pgbench_accounts : VACUUM FULL" 10 \
    "$(sql -At -c "SELECT milliseconds('SELECT table_bloat(''pgbench_accounts'')') FROM generate_series(1, 5)" | compute_median)" \
    "$(measure_elapsed_ms sql -c 'VACUUM FULL pgbench_accounts')"
