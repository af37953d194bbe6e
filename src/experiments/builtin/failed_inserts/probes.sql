SELECT dead_tuple_count AS dead_tuples, table_len AS heap_bytes,
       txid_snapshot_xmax(txid_current_snapshot()) - :first_xid AS xids,
       pg_current_wal_insert_lsn() - '0/0' - :first_wal AS wal_bytes,
       (SELECT last_value - :rows FROM entries_id_seq) AS sequence_values, pg_indexes_size('entries') AS index_bytes,
       (SELECT jsonb_object_agg(relname || '_' || metric, value)
        FROM pg_index JOIN pg_class ON oid = indexrelid, :lab.tuple_stats(indexrelid) stats,
             LATERAL (VALUES ('entries', stats.tuple_count + stats.dead_tuple_count), ('bytes', stats.table_len)) metrics (metric, value)
        WHERE indrelid = 'entries'::regclass) AS each_index
FROM :lab.tuple_stats('entries')
