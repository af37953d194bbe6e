# shellcheck shell=bash
# Each diagnostic against its peer on worst-case table layouts of about 10 MB and 100 MB, in shared buffers and with a cold cache.

# compare_diagnostics TABLE ROUNDS: the peers run on each leaf partition, because they reject a partitioned table.
compare_diagnostics() {
    local leaves="(SELECT oid::regclass FROM pg_class WHERE relkind = 'r' AND relname >= '$1' AND relname < '$1~') leaves (leaf)"
    local heaps="(SELECT heap::regclass FROM $leaves, pg_class, unnest(ARRAY[oid, reltoastrelid]) heap WHERE oid = leaf AND heap <> 0) heaps (heap)"
    local indexes="(SELECT indexrelid::regclass FROM pg_index, $heaps WHERE indrelid = heap) indexes (index)"
    compare_queries "$1, tuple_stats" 1 "SELECT * FROM tuple_stats('$1')" "SELECT pgstattuple(leaf) FROM $leaves" "$2"
    compare_queries "$1, space_usage" 1 "SELECT * FROM space_usage('$1')" "SELECT pgstattuple(leaf) FROM $leaves" "$2"
    compare_queries "$1, failed_insert_report" 1 "SELECT * FROM failed_insert_report('$1')" "SELECT pgstattuple(leaf) FROM $leaves" "$2"
    compare_queries "$1, tuples_per_page" 1 "SELECT * FROM tuples_per_page('$1')" \
        "SELECT count(*) FROM $leaves, generate_series(0, pg_relation_size(leaf)::int / 8192 - 1) block, heap_page_items(get_raw_page(leaf::text, block))" 1
    compare_queries "$1, table_bloat" 1 "SELECT * FROM table_bloat('$1')" \
        "SELECT pgstattuple(heap) FROM $heaps; SELECT pgstatindex(index) FROM $indexes" "$2"
    compare_queries "$1, toast_compression_audit" 1 "SELECT * FROM toast_compression_audit('$1')" \
        "$(sql -At -c "SELECT 'SELECT ' || string_agg(format('sum(pg_column_size(%I)), count(%s)', attname, format(CASE WHEN $MAJOR > 13 THEN 'pg_column_compression(%I)' ELSE '%I' END, attname)), ', ') || ' FROM $1'
                       FROM pg_attribute WHERE attrelid = '$1'::regclass AND attlen = -1")" "$2"
}

# measure_cold_ms SQL TABLE: times SQL in a new backend, with TABLE in neither shared buffers nor the OS page cache.
measure_cold_ms() {
    restart_server 2GB
    dd if="$CLUSTER/data/$(sql -At -c "SELECT pg_relation_filepath('$2')")" iflag=nocache count=0 status=none
    sql -At -v query="$1" <<<"SELECT milliseconds(:'query')"
}

restart_server 2GB
for size in 1 10; do
    sql -v size="$size" -f "$SUITES/shapes.sql"
    print_row "at ${size}0 MB" '' '' '' '' ''
    for shape in many_columns mostly_null partitioned long_keys; do compare_diagnostics $shape 5; done
    # The peer sets hint bits, so each round uses a new table.
    for call in tuple_stats table_bloat; do
        read -r extension_ms peer_ms < <(sql -At -F ' ' <<SQL
CREATE TABLE unhinted (LIKE template);
INSERT INTO unhinted TABLE template;
SELECT milliseconds('SELECT $call(''template'')') AS warm_up \gset
SELECT milliseconds('SELECT $call(''unhinted'')'), milliseconds('SELECT pgstattuple(''unhinted'')');
DROP TABLE unhinted;
SQL
        )
        report_times "unhinted, $call" 1 "$extension_ms" "$peer_ms"
    done
    for call in tuple_stats table_bloat; do
        report_times "cold, $call" 1 "$(for _ in 1 2 3; do measure_cold_ms "SELECT $call('template')" template; done | compute_median)" \
            "$(for _ in 1 2 3; do measure_cold_ms "SELECT pgstattuple('template')" template; done | compute_median)"
    done
done
