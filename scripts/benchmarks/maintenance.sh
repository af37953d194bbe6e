# shellcheck shell=bash
# compact_table against pg_repack, which Debian packages for its own version, and the plan's predictions against each run.
# MAINTENANCE_ROWS lists the row counts of the scaling runs; 5000000 rows are a heap of 5 GB.

# create_bloated_table ROW_COUNT DELETED_PERCENT [BODY_BYTES]
create_bloated_table() {
    sql <<SQL
SET client_min_messages = warning;
DROP TABLE IF EXISTS bloated;
CREATE TABLE bloated AS SELECT id, hashint4(id) AS key, repeat('x', ${3:-120}) AS body FROM generate_series(1, $1) id;
ALTER TABLE bloated ADD PRIMARY KEY (id);
CREATE INDEX ON bloated (key);
DELETE FROM bloated WHERE abs(hashint4(id + 7) % 100) < $2;
VACUUM ANALYZE bloated;
CHECKPOINT;
SQL
}

# time_on_bloated_table DELETED_PERCENT COMMAND...: prints the elapsed milliseconds of one run on a new table.
time_on_bloated_table() {
    local start_ns
    create_bloated_table 500000 "$1"
    start_ns=$(date +%s%N)
    "${@:2}" >/dev/null
    echo $((($(date +%s%N) - start_ns) / 1000000))
}

# report_predictions TABLE LABEL: runs the table's plan, and prints each step's predicted values divided by the actual ones.
report_predictions() {
    sql -c 'SET client_min_messages = warning' -c "CALL run_maintenance('$1', allow_exclusive_lock => true)" >/dev/null
    sql -At -c "SELECT format('%s, %s: %s s; predicted / actual: gain %s, WAL %s, duration %s', '$2', action, round(seconds, 2),
                              round(1.0 * predicted_gain_bytes / freed_bytes, 3), round(1.0 * predicted_wal_bytes / wal_bytes, 2),
                              round(extract(epoch FROM predicted_duration)::numeric / seconds, 2))
                FROM bench_lab.maintenance_log, CAST(extract(epoch FROM duration) AS numeric) seconds
                WHERE call_started_at = (SELECT max(call_started_at) FROM bench_lab.maintenance_log)"
}

if debian_has "$MAJOR"; then
    need_packages "postgresql-$MAJOR-repack"
    cp -u "/usr/lib/postgresql/$MAJOR/lib/pg_repack.so" "$("$BIN/pg_config" --pkglibdir)"
    cp -u "/usr/share/postgresql/$MAJOR/extension"/pg_repack* "$("$BIN/pg_config" --sharedir)/extension"
    sql -c 'CREATE EXTENSION pg_repack'
    # Each case is the deleted percentage, and the inverse of the highest acceptable multiple of pg_repack's time.
    for case in 70:0.286 30:0.588; do
        extension_times=() peer_times=()
        for _ in 1 2 3; do
            extension_times+=("$(time_on_bloated_table "${case%:*}" sql -c "CALL compact_table('bloated')")")
            peer_times+=("$(time_on_bloated_table "${case%:*}" "/usr/lib/postgresql/$MAJOR/bin/pg_repack" --elevel=warning --table=bloated)")
        done
        report_times "500,000 rows, ${case%:*}% deleted, two indexes : pg_repack" "${case#*:}" \
            "$(printf '%s\n' "${extension_times[@]}" | compute_median)" "$(printf '%s\n' "${peer_times[@]}" | compute_median)"
    done
fi

for row_count in ${MAINTENANCE_ROWS:-125000 500000}; do
    create_bloated_table "$row_count" 70 980
    report_predictions bloated "$row_count rows of 1 kB, 70% deleted"
done

create_bloated_table 1000000 0
sql <<'SQL'
DELETE FROM bloated WHERE id > 300000;
CREATE TABLE documents (id int PRIMARY KEY, body text);
ALTER TABLE documents ALTER body SET STORAGE EXTERNAL;
INSERT INTO documents SELECT id, repeat(md5(id::text), 70 + abs(hashint4(id) % 300)) FROM generate_series(1, 20000) id;
DELETE FROM documents WHERE abs(hashint4(id + 7) % 100) < 60;
CREATE TABLE narrowed AS SELECT id, md5(id::text) AS code, repeat('x', 200) AS dropped FROM generate_series(1, 500000) id;
CREATE INDEX ON narrowed (id);
ALTER TABLE narrowed DROP dropped;
SQL
report_predictions bloated "The last 70% of 1000000 rows deleted"
report_predictions documents "150 MB of TOAST, 60% deleted"
report_predictions narrowed "A dropped column"
