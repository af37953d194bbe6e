# shellcheck shell=bash
# Times every public function on a small database, and on one with ten times as many rows, tables and large objects.

mapfile -t calls < <(grep -v '^--' "$PROJECT/tests/calls.sql")
declare -A times
for size in 1 10; do
    sql -o /dev/null -v size=$size <<'SQL'
SET client_min_messages = warning;
DROP TABLE IF EXISTS t;
CREATE TABLE t (id int PRIMARY KEY, body text, file oid);
INSERT INTO t SELECT n, repeat(md5(n::text), CASE WHEN n % 100 = 0 THEN 9000 ELSE 3 END), CASE WHEN n % 10 = 0 THEN lo_from_bytea(0, 'x') END
FROM generate_series(1, 50000 * :size) n;
DELETE FROM t WHERE id % 3 = 0;
SELECT format('CREATE TABLE IF NOT EXISTS t%s (id int PRIMARY KEY, body text)', n) FROM generate_series(1, 100 * :size) n \gexec
CALL bench_run('SELECT 1', duration => '1s');
VACUUM ANALYZE;
SQL
    # psql times each statement after a warm-up pass in the same session.
    printf '%s;\n' "${calls[@]}" >"$CLUSTER/calls.sql"
    mapfile -t durations_ms < <(sql -o /dev/null -v run=1 -c 'SET client_min_messages = warning' -f "$CLUSTER/calls.sql" \
        -c '\timing on' -f "$CLUSTER/calls.sql" | awk '/^Time/ { print $2 }')
    for index in "${!calls[@]}"; do times[$size,$index]=${durations_ms[index]}; done
done
print_row '' small 'ten times' '' '' ''
for index in "${!calls[@]}"; do
    print_row "$(sed -E 's/\(.*//; s/.* //' <<<"${calls[index]}")" "$(printf '%.1f ms' "${times[1,$index]}")" "$(printf '%.1f ms' "${times[10,$index]}")" '' '' ''
done
