//! Sessions that meet a maintenance step while it scans, moves rows or waits for a lock.

use super::fixtures::*;
use crate::support::cluster::{WAIT_TIMEOUT, wait_until};
use crate::support::subscriber::{HEARTBEAT_TABLE_SQL, Subscriber};

#[test]
fn lock_upgrade_gets_no_deadlock_error() {
    let (cluster, mut session) = start_cluster("");
    for (change, call) in [
        ("DELETE FROM t WHERE id > 1000", "CALL run_maintenance('t', 0)"),
        ("ALTER TABLE t DROP body", "CALL run_maintenance('t', '500kB', allow_exclusive_lock => true)"),
    ] {
        session.execute(&format!(
            "CREATE TABLE t AS SELECT id, repeat('x', 100) AS body FROM generate_series(1, 10000) id; {change}"
        ));
        session.execute("VACUUM (TRUNCATE false) t");
        session.execute("BEGIN; LOCK t IN ROW EXCLUSIVE MODE");
        let (_, call) = start_call(&cluster, call);
        session.execute(
            "SET LOCAL statement_timeout = '10s';
             DO $$ BEGIN
                 WHILE NOT EXISTS (SELECT FROM pg_locks WHERE relation = 't'::regclass AND NOT granted) LOOP
                     PERFORM pg_sleep(0.002);
                 END LOOP;
                 LOCK t;
             END $$; COMMIT",
        );
        assert!(call.join().unwrap().unwrap().ends_with("done"));
        session.execute("DROP TABLE t");
    }
}

#[test]
fn scan_yields_to_ddl() {
    let (cluster, mut session) = start_cluster("");
    create_bloated_table(&mut session, "t", 30_000, 70);
    session.execute("ALTER ROLE postgres SET pg_bench_lab.max_scan_rate = '1MB'");
    let (pid, call) = start_call(&cluster, "CALL compact_table('t')");
    wait_for_phase(&mut session, "measuring");
    std::thread::sleep(std::time::Duration::from_millis(100));
    session.execute("SET lock_timeout = '1s'; ALTER TABLE t ADD added int");
    session.execute(&format!("SELECT pg_cancel_backend({pid})"));
    assert_eq!(call.join().unwrap(), Err("57014".to_owned()));
}

/// The apply worker's sequential scan is suspended in an equality operator, just before the row that it searches for.
#[test]
fn subscriber_loses_no_update() {
    let (cluster, mut publisher) = start_cluster("");
    let table_sql = format!("{HEARTBEAT_TABLE_SQL}; CREATE TABLE t (tag json, id int, body text)");
    publisher.execute(&format!(
        "{table_sql}; ALTER TABLE t REPLICA IDENTITY FULL; CREATE PUBLICATION everything FOR TABLE t, heartbeat;
         INSERT INTO t SELECT to_json(id), id, repeat('x', 100) FROM generate_series(1, 6000) id"
    ));
    let schema_sql = format!(
        "{table_sql}; CREATE EXTENSION pg_bench_lab;
         CREATE FUNCTION compare_tags(json, json) RETURNS boolean LANGUAGE plpgsql AS $$ BEGIN
             IF '3299' IN ($1::text, $2::text) THEN PERFORM pg_advisory_xact_lock(1); END IF;
             RETURN $1::text = $2::text;
         END $$;
         CREATE OPERATOR = (FUNCTION = compare_tags, LEFTARG = json, RIGHTARG = json);
         CREATE OPERATOR CLASS json_ops DEFAULT FOR TYPE json USING hash AS OPERATOR 1 ="
    );
    let mut subscriber = Subscriber::start(&cluster, "postgres", &schema_sql);
    subscriber.assert_caught_up(&mut publisher);
    subscriber.session.execute("DELETE FROM t WHERE id <= 3000; SELECT pg_advisory_lock(1)");
    let (_, call) = start_call(&subscriber.cluster, "CALL compact_table('t', max_wal_rate => '500kB')");
    wait_for_phase(&mut subscriber.session, "moving rows");
    publisher.execute("UPDATE t SET body = 'updated' WHERE id = 3300");
    let is_blocked_sql = "SELECT EXISTS (SELECT FROM pg_locks WHERE locktype = 'advisory' AND NOT granted)
        AND (EXISTS (SELECT FROM pg_locks WHERE relation = 't'::regclass AND mode = 'ShareLock' AND NOT granted)
             OR EXISTS (SELECT FROM t WHERE id = 3300 AND ctid < '(50,0)'))";
    wait_until("the compaction waits, or has moved the row", WAIT_TIMEOUT, || {
        subscriber.session.query_text(is_blocked_sql) == "t"
    });
    subscriber.session.execute("SELECT pg_advisory_unlock(1)");
    assert!(call.join().unwrap().unwrap().ends_with("done"));
    wait_until("the update is applied", WAIT_TIMEOUT, || {
        subscriber.session.query_text("SELECT body FROM t WHERE id = 3300") == "updated"
    });
}
