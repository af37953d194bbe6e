//! Compares tuple_stats, space_usage and tuples_per_page with pgstattuple and pageinspect.

use std::time::{Duration, Instant};

use crate::support::cluster::{Cluster, wait_until};
use crate::support::reference::assert_relation_matches_reference;
use crate::support::session::Session;
use crate::support::{random_tables, scenarios};

fn assert_schema_matches_reference(session: &mut Session, context: &str) {
    let relations = session.query_rows(
        "WITH own AS (SELECT oid, reltoastrelid FROM pg_class WHERE relnamespace = 'work'::regnamespace)
         SELECT oid FROM pg_class
         WHERE (oid IN (SELECT oid FROM own) OR oid IN (SELECT reltoastrelid FROM own))
           AND (relkind IN ('r', 'm', 't', 'S') OR relkind = 'i' AND relam = 403)",
    );
    assert!(!relations.is_empty());
    relations.iter().for_each(|oid| assert_relation_matches_reference(session, oid, context));
    assert_eq!(session.query_text("SELECT * FROM scan_crosscheck('t') WHERE equal IS NOT TRUE"), "", "{context}");
}

#[test]
fn scenario_scans_match_pgstattuple_and_pageinspect() {
    scenarios::for_each_scenario(|scenario, session, _| assert_schema_matches_reference(session, scenario.name));
}

#[test]
fn random_table_scans_match_pgstattuple_and_pageinspect() {
    let cluster = Cluster::start();
    let (mut session, mut snapshot_holder) = (cluster.connect(), cluster.connect());
    for seed in random_tables::get_seeds(12) {
        let script = random_tables::generate_script(1000 + seed, session.has_lz4());
        scenarios::set_up_schema(&script, &mut session, &mut snapshot_holder);
        // An index scan sets LP_DEAD on dead index tuples.
        session.execute("SET enable_seqscan = off; SELECT count(*) FROM t; RESET enable_seqscan");
        assert_schema_matches_reference(&mut session, &script);
    }
}

const TUPLE_BUCKETS_SQL: &str =
    "SELECT string_agg(bucket || ' ' || items, ', ') FROM (SELECT * FROM space_usage('t') LIMIT 6) s";

#[test]
fn tuples_are_classified_by_transaction_state() {
    let cluster = Cluster::start();
    let [mut session, mut open_transaction, mut prepared_transaction, mut first_locker, mut second_locker] =
        [(); 5].map(|()| cluster.connect());
    session.execute_script(
        "CREATE TABLE t (id int PRIMARY KEY, hits int) WITH (fillfactor = 20);
         INSERT INTO t SELECT generate_series(1, 1000), 0;
         DELETE FROM t WHERE id <= 10;
         BEGIN; INSERT INTO t SELECT generate_series(2001, 2020); ROLLBACK",
    );
    prepared_transaction.execute(
        "BEGIN; INSERT INTO t SELECT generate_series(3001, 3030); DELETE FROM t WHERE id BETWEEN 101 AND 103; PREPARE TRANSACTION 'p'",
    );
    open_transaction.execute(
        "BEGIN; DELETE FROM t WHERE id BETWEEN 201 AND 204;
         SAVEPOINT undone; INSERT INTO t VALUES (4001); DELETE FROM t WHERE id = 205; ROLLBACK TO undone",
    );
    // Overflow the backend's subtransaction XID cache (PGPROC_MAX_CACHED_SUBXIDS).
    for id in 4101..=4170 {
        open_transaction.execute(&format!("SAVEPOINT kept; INSERT INTO t VALUES ({id}); RELEASE kept"));
    }
    for locker in [&mut first_locker, &mut second_locker] {
        locker.execute("BEGIN; SELECT FROM t WHERE id BETWEEN 301 AND 310 FOR SHARE; SELECT FROM t WHERE id BETWEEN 401 AND 420 FOR KEY SHARE");
    }
    // Updates of locked rows create multixacts: one committed, one aborted and one in progress.
    session.execute_script(
        "UPDATE t SET hits = 1 WHERE id BETWEEN 401 AND 405;
         BEGIN; UPDATE t SET hits = 1 WHERE id BETWEEN 406 AND 407; ROLLBACK",
    );
    open_transaction.execute("UPDATE t SET hits = 1 WHERE id = 410");
    session.assert_query(
        TUPLE_BUCKETS_SQL,
        "live 982, inserting 101, deleting 8, dead_removable 10, dead_held 5, aborted 23",
    );

    for session in [&mut session, &mut open_transaction, &mut first_locker] {
        assert_relation_matches_reference(session, "'t'", "with transactions in progress");
    }
    open_transaction.execute("DELETE FROM t WHERE id = 4101; SET LOCAL min_parallel_table_scan_size = 0");
    assert_relation_matches_reference(
        &mut open_transaction,
        "'t'",
        "after deleting a tuple inserted by the same transaction",
    );
    session.execute("COMMIT PREPARED 'p'");
    open_transaction.execute("ROLLBACK");
    assert_relation_matches_reference(&mut session, "'t'", "after the transactions ended");
}

#[test]
fn writer_in_other_database_does_not_hold_back_xmin_horizon() {
    let cluster = Cluster::start();
    let mut session = cluster.connect();
    session.execute_script("CREATE DATABASE other;\nCREATE TABLE t AS SELECT generate_series(1, 100) AS id");
    let mut writer = cluster.connect_as("postgres", "other");
    writer.execute("BEGIN; SELECT txid_current()");
    session.execute("DELETE FROM t WHERE id > 40");
    session
        .assert_query(TUPLE_BUCKETS_SQL, "live 40, inserting 0, deleting 0, dead_removable 60, dead_held 0, aborted 0");
    session.execute("VACUUM t");
    session.assert_query("SELECT dead_tuple_count FROM pgstattuple('t')", "0");
}

fn create_large_table(session: &mut Session, row_count: u32) {
    session.execute_script(&format!(
        "CREATE TABLE t AS SELECT n AS id, repeat('x', 400) AS pad FROM generate_series(1, {row_count}) n;
         CREATE INDEX t_id ON t (id);
         BEGIN; DELETE FROM t WHERE id % 7 = 0; ROLLBACK;
         DELETE FROM t WHERE id % 3 = 0"
    ));
}

#[test]
fn parallel_scan_matches_reference() {
    let cluster = Cluster::start_with_settings("log_min_messages = debug1");
    let mut session = cluster.connect();
    create_large_table(&mut session, 150_000);
    session.execute("SET min_parallel_table_scan_size = 0; BEGIN; DELETE FROM t WHERE id % 11 = 0");
    assert_relation_matches_reference(&mut session, "'t'", "in parallel");
    assert_relation_matches_reference(&mut session, "'t_id'", "in parallel");
    let log = std::fs::read_to_string(cluster.path().join("log")).unwrap();
    assert!(log.contains("starting background worker process \"parallel worker"));
}

#[test]
fn scan_dirties_no_buffers_and_writes_no_wal() {
    let cluster = Cluster::start();
    let mut session = cluster.connect();
    session.execute("CREATE EXTENSION pg_buffercache");
    let scans_sql = "SELECT * FROM tuple_stats('t'), tuples_per_page('t'), space_usage('t'), tuple_stats('t_id') i, table_bloat('t')";
    create_large_table(&mut session, 20_000);
    // The first call sets hint bits on the catalog tuples that it reads, which must not count against the scan.
    session.execute(scans_sql);
    session.execute_script("DELETE FROM t WHERE id % 5 = 0;\nCHECKPOINT");
    let plan = session.query_text(&format!("BEGIN; EXPLAIN (ANALYZE, BUFFERS, WAL) {scans_sql}"));
    assert!(plan.contains("shared hit") && !plan.contains("dirtied") && !plan.contains("WAL"), "{plan}");
    session.assert_query("SELECT txid_current_if_assigned()", "");
    let has_dirty_buffers_sql = "SELECT count(*) > 0 FROM pg_buffercache WHERE isdirty AND relfilenode IN (pg_relation_filenode('t'), pg_relation_filenode('t_id'))";
    session.assert_query(has_dirty_buffers_sql, "f");
    session.execute("SELECT pgstattuple('t')");
    session.assert_query(has_dirty_buffers_sql, "t");
}

#[test]
fn scan_is_cancelable_and_uses_bounded_memory() {
    let cluster = Cluster::start();
    let (mut session, mut observer) = (cluster.connect(), cluster.connect());
    create_large_table(&mut session, 300_000);
    session.execute("SELECT tuple_stats('t_id')");
    assert!(session.measure_memory_growth("SELECT tuple_stats('t'), tuples_per_page('t')") < 1024);

    // At this max_scan_rate, the scan would take over a minute.
    session.execute("SET pg_bench_lab.max_scan_rate = '2MB'");
    let pid = session.query_text("SELECT pg_backend_pid()");
    let scan_thread = std::thread::spawn(move || {
        session.assert_error("SELECT tuple_stats('t')", "57014", "canceling statement");
        session
    });
    let lock_count_sql = format!("SELECT count(*) FROM pg_locks WHERE pid = {pid} AND relation = 't'::regclass");
    wait_until("the scan starts", Duration::from_secs(10), || observer.query_number(&lock_count_sql) == 1.0);
    let canceled_at = Instant::now();
    observer.execute(&format!("SELECT pg_cancel_backend({pid})"));
    let mut session = scan_thread.join().unwrap();
    assert!(canceled_at.elapsed() < Duration::from_secs(2));

    session.execute("RESET pg_bench_lab.max_scan_rate; SET min_parallel_table_scan_size = 0");
    for timeout_ms in 1..20 {
        let result = session.try_query_rows(&format!(
            "SET statement_timeout = {timeout_ms}; SELECT tuple_stats('t') FROM generate_series(1, 999)"
        ));
        assert_eq!(result.unwrap_err().code().unwrap().code(), "57014");
    }
    assert_relation_matches_reference(&mut session, "'t'", "after cancels");
}

#[test]
fn zero_pages_are_counted_and_corrupted_block_is_reported() {
    let cluster = Cluster::start();
    cluster.connect().execute("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t SELECT generate_series(1, 1000)");
    for relation in ["t", "t_pkey"] {
        cluster.modify_relation_file(relation, |bytes| bytes.extend([0; 3 * 8192]));
        let mut session = cluster.connect();
        session.assert_query(&format!("SELECT items FROM space_usage('{relation}') WHERE bucket = 'zero_pages'"), "3");
        assert_relation_matches_reference(&mut session, &format!("'{relation}'"), "with zero pages");
    }
    cluster
        .modify_relation_file("t", |bytes| bytes[8192 + 24..8192 + 28].copy_from_slice(&0xfffe_ffffu32.to_le_bytes()));
    cluster.connect().assert_error("SELECT tuple_stats('t')", "XX001", "block 1 of \"t\"");
}
