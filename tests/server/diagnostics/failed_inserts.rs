//! Compares failed_insert_report with pgstattuple after unique violations.

use crate::support::cluster::Cluster;
use crate::support::session::Session;

fn execute_failing_inserts(session: &mut Session, attempt_count: u32, insert_sql: &str) {
    session.execute(&format!("DO $$ BEGIN FOR n IN 1..{attempt_count} LOOP BEGIN {insert_sql}; EXCEPTION WHEN unique_violation THEN END; END LOOP; END $$"));
}

#[test]
fn aborted_inserts_are_distinguished_from_other_dead_tuples() {
    let cluster = Cluster::start();
    let (mut session, mut snapshot_holder) = (cluster.connect(), cluster.connect());
    // Before the first insert, which since 19 makes its page prunable.
    snapshot_holder.hold_snapshot();
    session.execute_script(
        "CREATE TABLE t (id serial PRIMARY KEY, login text, score int, body text, code int);
         ALTER TABLE t ALTER body SET STORAGE EXTERNAL;
         CREATE INDEX early ON t (score); CREATE INDEX hashed ON t USING hash (score); CREATE UNIQUE INDEX refusing ON t (login);
         CREATE INDEX late ON t (score, id); CREATE UNIQUE INDEX never_reached ON t (code);
         INSERT INTO t (login) SELECT generate_series(1, 100)",
    );
    session.assert_query("SELECT aborted_tuples, sequence_gap, advice FROM failed_insert_report('t')", "0|0|");
    execute_failing_inserts(
        &mut session,
        300,
        "INSERT INTO t (login, score, body) VALUES (1, n, repeat('b', n % 3 * 3000))",
    );
    let expected = session.query_text(
        "SELECT heap.dead_tuple_count, heap.dead_tuple_len, toast.dead_tuple_len
         FROM pg_class, pgstattuple(oid) heap, pgstattuple(reltoastrelid) toast WHERE relname = 't'",
    );
    assert!(expected.starts_with("300|"));
    session.execute_script("DELETE FROM t WHERE id > 90;\nBEGIN; UPDATE t SET score = 1 WHERE id <= 20; ROLLBACK");
    snapshot_holder.execute("INSERT INTO t (login) VALUES ('in progress')");
    session.assert_query("SELECT aborted_tuples, aborted_bytes, toast_bytes FROM failed_insert_report()", &expected);
    session.assert_query(
        "SELECT aborted_updates, sequence_gap, indexes_hit_first FROM failed_insert_report('t')",
        "20|310|{t_pkey,early,hashed}",
    );

    snapshot_holder.execute("COMMIT");
    for expected in ["REINDEX INDEX CONCURRENTLY public.early;", "REINDEX INDEX CONCURRENTLY public.hashed;", "VACUUM "]
    {
        // Since 19 each REINDEX prunes the aborted tuples, so the next advice follows new failures.
        if session.get_major_version() >= 19 {
            execute_failing_inserts(&mut session, 300, "INSERT INTO t (login, score) VALUES (1, n)");
        }
        let advice = session.query_text("SELECT advice FROM failed_insert_report('t')");
        assert!(advice.starts_with(expected), "{advice}");
        session.execute(&advice);
    }
    session.assert_query("SELECT advice FROM failed_insert_report('t')", "");
    let entry_count_sql = "SELECT tuple_count FROM pgstattuple('early')";
    let initial_entry_count = session.query_text(entry_count_sql);
    execute_failing_inserts(&mut session, 10, "INSERT INTO t (login, score) VALUES (1, n)");
    session.assert_query("SELECT aborted_tuples, indexes_hit_first FROM failed_insert_report('t')", "10|{t_pkey}");
    session.assert_query(entry_count_sql, &initial_entry_count);
}

#[test]
fn rollback_reports_no_index_and_parent_has_no_sequence_gap() {
    let cluster = Cluster::start();
    let mut session = cluster.connect();
    session.execute_script(
        "CREATE TABLE t (id serial, name text); CREATE INDEX ON t (name); CREATE UNIQUE INDEX ON t (id);
         CREATE TABLE child () INHERITS (t); INSERT INTO child SELECT FROM generate_series(1, 1000);
         BEGIN; INSERT INTO t SELECT FROM generate_series(1, 1000); ROLLBACK",
    );
    session.assert_query(
        "SELECT relation, aborted_tuples, sequence_gap, indexes_hit_first, left(advice, 6) FROM failed_insert_report('t')",
        "t|1000||{}|VACUUM\nchild|0||{}|",
    );
}

#[test]
fn sequence_gap_uses_first_readable_noncycling_sequence() {
    let cluster = Cluster::start();
    let (mut session, mut other_session) = (cluster.connect(), cluster.connect());
    session.execute_script(
        "CREATE TABLE t (wraps int GENERATED ALWAYS AS IDENTITY (CYCLE), late int, last serial);
         ALTER TABLE t ALTER late SET NOT NULL, ALTER late ADD GENERATED ALWAYS AS IDENTITY (START 90 INCREMENT -10 MAXVALUE 90);
         INSERT INTO t DEFAULT VALUES; SELECT setval('t_wraps_seq', 50), setval('t_late_seq', 60), setval('t_last_seq', 8);
         CREATE ROLE watcher IN ROLE pg_monitor",
    );
    let gap_sql = "SELECT status, sequence_gap FROM failed_insert_report('t')";
    session.assert_query(gap_sql, "ok|3");
    other_session.execute("BEGIN; ALTER SEQUENCE t_late_seq RENAME TO renamed");
    session.assert_query(gap_sql, "ok|");
    other_session.execute("ROLLBACK");
    session.execute("SET ROLE watcher");
    session.assert_query(gap_sql, "ok|");
    other_session.execute("GRANT USAGE ON t_last_seq TO watcher");
    session.assert_query(gap_sql, "ok|7");
}
