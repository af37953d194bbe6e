//! What compaction achieves on an idle table, and what it leaves untouched.

use super::fixtures::*;

#[test]
fn heap_and_toast_end_within_3_percent_of_vacuum_full() {
    let (_cluster, mut session) = start_cluster("");
    let (most_ids, some_ids) = (build_random_condition(70), build_random_condition(30));
    create_bloated_table(&mut session, "keyed", 12_000, 70);
    create_bloated_toast_table(&mut session, "documents", 800);
    session.execute(&format!(
        "CREATE TABLE keyless AS SELECT id, repeat('x', abs(hashint4(id) % 1500)) AS body FROM generate_series(1, 4000) id;
         DELETE FROM keyless WHERE {some_ids};
         CREATE TABLE half_full WITH (fillfactor = 50) AS SELECT id, repeat('x', 200) AS body FROM generate_series(1, 5000) id;
         DELETE FROM half_full WHERE {most_ids};
         CREATE UNLOGGED TABLE queue AS SELECT id FROM generate_series(1, 40000) id; DELETE FROM queue WHERE id < 30000;
         CREATE TABLE compressed AS SELECT id, repeat(hashes, 3) AS first, CASE WHEN id % 2 = 0 THEN hashes END AS second
         FROM generate_series(1, 600) id, LATERAL (SELECT string_agg(md5((id * n)::text) || 'abcdefghijklmnopqrstuvwxyz012345', '') FROM generate_series(1, 70) n) h (hashes);
         DELETE FROM compressed WHERE {most_ids}; ALTER TABLE compressed ADD added int DEFAULT 5;
         CREATE TABLE emptied AS SELECT id FROM generate_series(1, 2000) id; DELETE FROM emptied;
         CREATE TABLE source AS SELECT id, repeat('x', 300) AS body FROM generate_series(1, 3000) id;
         CREATE MATERIALIZED VIEW summary AS TABLE source; CREATE UNIQUE INDEX ON summary (id); DELETE FROM source WHERE {most_ids};
         REFRESH MATERIALIZED VIEW CONCURRENTLY summary"
    ));
    for table in ["keyed", "documents", "keyless", "half_full", "queue", "compressed", "emptied", "summary"] {
        let describe_sql = format!(
            "SELECT pg_total_relation_size(oid), pg_relation_filenode(oid), pg_relation_filenode(reltoastrelid) FROM pg_class WHERE oid = '{table}'::regclass"
        );
        let (checksum, description) = (compute_checksum(&mut session, table), session.query_text(&describe_sql));
        let summary = compact_table(&mut session, &format!("'{table}'"));
        assert_eq!((summary.outcome.as_str(), summary.moved_row_count > 0), ("done", table != "emptied"), "{table}");
        // The files are the same, so nothing was copied.
        let filenodes = description.strip_prefix(&summary.size_before_bytes.to_string()).unwrap();
        session.assert_query(&describe_sql, &format!("{}{filenodes}", summary.size_after_bytes));
        assert_eq!(compute_checksum(&mut session, table), checksum, "{table}");
        assert_no_corruption(&mut session);
        // The planner's row estimate follows from these.
        session.assert_query(
            &format!("SELECT relpages * 8192 = pg_relation_size(oid) FROM pg_class WHERE oid = '{table}'::regclass"),
            "t",
        );
        session.assert_query(
            &format!(
                "SELECT count(*) FROM table_bloat('{table}') WHERE part LIKE '%index' AND reclaimable_percent > 3"
            ),
            "0",
        );
        assert_eq!(compact_table(&mut session, &format!("'{table}'")).moved_row_count, 0, "{table}");
        if table == "half_full" {
            session.assert_query(
                "SELECT max(count) FROM (SELECT count(*) FROM half_full GROUP BY (ctid::text::point)[0]) page",
                "17",
            );
        }
        assert_compact(&mut session, table);
    }
}

#[test]
fn toast_values_are_moved_in_several_passes_within_maintenance_work_mem() {
    let (_cluster, mut session) = start_cluster("maintenance_work_mem = 1MB\nwal_level = replica");
    session.execute(
        "CREATE UNLOGGED TABLE t (id int, body text) WITH (toast_tuple_target = 128); ALTER TABLE t ALTER body SET STORAGE EXTERNAL;
         INSERT INTO t SELECT id, repeat(md5(id::text), 64) FROM generate_series(1, 12000) id; DELETE FROM t WHERE id <= 6000",
    );
    let checksum = compute_checksum(&mut session, "t");
    let summary = compact_table(&mut session, "'t'");
    assert!(summary.outcome == "done" && summary.moved_row_count > 5600, "{summary:?}");
    assert_eq!(compute_checksum(&mut session, "t"), checksum);
    assert_compact(&mut session, "t");
}

#[test]
fn reports_what_moving_rows_cannot_reclaim_and_moves_none() {
    let (cluster, mut session) = start_cluster("");
    session.execute(
        "CREATE TABLE narrowed AS SELECT id, repeat('x', 500) AS dropped FROM generate_series(1, 3000) id; ALTER TABLE narrowed DROP dropped;
         CREATE TABLE gaps (id int, body text); ALTER TABLE gaps ALTER body SET STORAGE PLAIN;
         INSERT INTO gaps SELECT id, repeat('x', CASE WHEN id <= 3000 THEN 100 ELSE 7000 END) FROM generate_series(1, 3010) id;
         DELETE FROM gaps WHERE id <= 3000 AND id % 2 = 0",
    );
    for (table, expected_warning) in
        [("narrowed", "moving rows cannot reclaim the 1476 kB in dropped columns"), ("gaps", "the heap is still")]
    {
        assert_eq!(compact_table(&mut session, &format!("'{table}'")).moved_row_count, 0);
        assert!(
            cluster.read_log().contains(&format!("WARNING:  public.{table}: {expected_warning}")),
            "{}",
            cluster.read_log()
        );
    }
    let mut holder = cluster.connect();
    let pid = holder.query_text("SELECT pg_backend_pid()");
    create_bloated_table(&mut session, "held", 3000, 70);
    holder.hold_snapshot();
    let summary = compact_table(&mut session, "'held'");
    assert_eq!((summary.moved_row_count, summary.outcome.as_str()), (0, "partial"));
    assert!(cluster.read_log().contains(&format!("WARNING:  public.held: session {pid} holds back the xmin horizon")));
}

#[test]
fn owner_without_superuser_rebuilds_toast_index_and_expressions_run_as_table_owner() {
    let (cluster, mut session) = start_cluster("");
    session.execute("CREATE ROLE app; CREATE ROLE operator LOGIN IN ROLE app; SELECT bench_grant('operator'); GRANT CREATE ON SCHEMA public TO app; SET ROLE app");
    create_bloated_toast_table(&mut session, "t", 1500);
    session.execute(
        "CREATE FUNCTION check_role(id int) RETURNS int LANGUAGE plpgsql IMMUTABLE AS $$ BEGIN ASSERT current_user = 'app'; RETURN id; END $$;
         CREATE INDEX ON t (check_role(id)); ALTER TABLE t ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY;
         CREATE RULE no_updates AS ON UPDATE TO t DO INSTEAD NOTHING; RESET ROLE",
    );
    let summary = compact_table(&mut cluster.connect_as("operator", "postgres"), "'t'");
    assert!(summary.outcome == "done" && summary.moved_row_count > 0, "{summary:?}");
    session.assert_query("SELECT reclaimable_bytes <= 0 FROM table_bloat('t') WHERE part = 'toast_index'", "t");
}

/// The reader's predicate lock is on the old version of the row, and the writer updates the moved one.
#[test]
fn write_skew_across_a_move_is_detected() {
    let (cluster, mut session) = start_cluster("");
    create_bloated_table(&mut session, "t", 6000, 0);
    session.execute("DELETE FROM t WHERE id <= 3000; CREATE TABLE other AS SELECT 0 AS value");
    let (_, call) = start_call(&cluster, "CALL compact_table('t', max_wal_rate => '1MB', reindex => false)");
    wait_for_phase(&mut session, "moving rows");
    let (mut reader, ctid_sql) = (cluster.connect(), "SELECT ctid FROM t WHERE id = 3500");
    reader.execute("BEGIN ISOLATION LEVEL SERIALIZABLE");
    let old_ctid = reader.query_text(ctid_sql);
    wait_for_phase(&mut session, "xmin horizon");
    assert_ne!(session.query_text(ctid_sql), old_ctid);
    session.execute("BEGIN ISOLATION LEVEL SERIALIZABLE; TABLE other; UPDATE t SET body = 'y' WHERE id = 3500; COMMIT");
    reader.assert_error("UPDATE other SET value = 1; COMMIT", "40001", "could not serialize");
    drop(reader);
    assert!(call.join().unwrap().unwrap().ends_with("done"));
}
