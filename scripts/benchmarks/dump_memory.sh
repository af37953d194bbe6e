# shellcheck shell=bash
# lo_dump_estimate against the measured peak memory of each pg_dump that supports this server, at 100,000 objects. The target ratio is 0.85 to 1.15.

need_packages time

# compare_dump_memory LABEL [STATEMENT]: executes STATEMENT for each large object, formatted with its OID and two role numbers.
compare_dump_memory() {
    local dump_version estimated_kb actual_kb
    sql -v statement="${2:-}" -o /dev/null <<'SQL'
TRUNCATE pg_largeobject_metadata;
DELETE FROM pg_description WHERE classoid = 'pg_largeobject'::regclass;
DELETE FROM pg_shdepend WHERE classid = 'pg_largeobject'::regclass;
SELECT count(lo_create(n::oid)) FROM generate_series(100000, 199999) n;
SELECT string_agg(format(:'statement', n, n / 400 - 250, 250 + n % 400), ';') FROM generate_series(100000, 199999) n
WHERE :'statement' <> '' GROUP BY n / 1000 \gexec
VACUUM ANALYZE;
SQL
    for dump_version in $(printf "%s\n" 16 17 18 "$MAJOR" | sort -u | grep -v "^1[345]"); do
        [ "$dump_version" -ge "$MAJOR" ] || continue
        estimated_kb=$(sql -At -c "SELECT memory_bytes / 1024 FROM lo_dump_estimate() WHERE pg_dump_version = $dump_version")
        actual_kb=$({ [ "$dump_version" = "$MAJOR" ] || need_server "$dump_version"; } && command time -f %M "$BIN/pg_dump" -Fc -f /dev/null --no-sync 2>&1)
        print_row "pg_dump $dump_version's memory, $1" "$estimated_kb kB" "$actual_kb kB" "$(awk "BEGIN { printf \"%.2f\", $estimated_kb / $actual_kb }")" 1.00 ''
    done
}

sql -c "ALTER DATABASE $PGDATABASE SET allow_system_table_mods = on" -o /dev/null -f - <<'SQL'
SELECT format('CREATE ROLE r%s', n) FROM generate_series(0, 649) n \gexec
SQL
# shellcheck disable=SC2016
{
    compare_dump_memory "plain"
    compare_dump_memory "the same ACL on each" 'GRANT SELECT ON LARGE OBJECT %1$s TO r0'
    compare_dump_memory "a comment on each" 'COMMENT ON LARGE OBJECT %1$s IS $$a scanned invoice$$'
    compare_dump_memory "a different ACL on each" 'GRANT SELECT ON LARGE OBJECT %1$s TO r%2$s, r%3$s'
}
