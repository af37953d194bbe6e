//! Triggers each alert with a real workload, and clears it by executing its advice.

use crate::support::cluster::{self, Cluster};
use crate::support::session::Session;

fn set_warning_threshold(session: &mut Session, name: &str, warning: f64) {
    session.execute(&format!("UPDATE bench_lab.thresholds SET warning = {warning} WHERE name = '{name}'"));
}

#[track_caller]
fn assert_alerts_after_snapshot(session: &mut Session, expected_alerts: &str) {
    session.execute("SELECT bloat_snapshot()");
    session.assert_query(
        "SELECT concat_ws(' ', severity, kind, relation) FROM bloat_alerts() ORDER BY 1",
        expected_alerts,
    );
}

fn execute_advice(session: &mut Session, kind: &str) {
    for advice in session.query_rows(&format!("SELECT advice FROM bloat_alerts() WHERE kind = '{kind}'")) {
        session.execute(&advice);
    }
}

#[test]
fn relation_and_large_object_alerts_fire_and_clear() {
    let cluster = Cluster::start();
    let mut session = cluster.connect();
    session.assert_query("SELECT kind, message ~ '^no bloat snapshot' FROM bloat_alerts()", "schedule|t");
    session.assert_query(
        "SELECT metric, kind, value FROM bench_lab.metrics ORDER BY 1",
        "alerts_warning|schedule|1\nsnapshots||0",
    );
    assert_alerts_after_snapshot(&mut session, "");

    session.execute("CREATE TABLE t AS SELECT n, repeat(md5(n::text), 4) COLLATE \"C\" AS key FROM generate_series(1, 300000) n; CREATE INDEX i ON t (key)");
    session.execute("DELETE FROM t WHERE n % 10 > 0");
    assert_alerts_after_snapshot(&mut session, "warning index_bloat public.i\nwarning table_bloat public.t");
    session.execute("UPDATE bench_lab.thresholds SET critical = warning WHERE name = 'table_bloat'");
    session.assert_query(
        "SELECT severity, message FROM bloat_alerts() LIMIT 1",
        "critical|a rebuild would reclaim 43 MB of 48 MB (dead tuples)",
    );
    session.execute("BEGIN; ALTER TABLE t RENAME TO u; CREATE TABLE t ()");
    session.assert_query("SELECT count(*), count(advice) FROM bloat_alerts()", "2|0");
    session.execute("ROLLBACK");
    session.assert_query("SELECT kind FROM bloat_alerts() WHERE advice !~ '^--'", "table_bloat");
    execute_advice(&mut session, "table_bloat");
    session.assert_query("SELECT count(*) FROM bloat_alerts()", "0");

    session.execute("CREATE TABLE jobs AS SELECT n, repeat('x', 1000) FROM generate_series(1, 40000) n; DELETE FROM jobs WHERE n > 9");
    assert_alerts_after_snapshot(&mut session, "critical table_bloat public.jobs");
    execute_advice(&mut session, "table_bloat");
    cluster::wait_until("truncation clears the alert", cluster::WAIT_TIMEOUT, || {
        session.query_text("TABLE bench_lab.alerts").is_empty()
    });

    session.execute("CREATE TABLE keys (id int PRIMARY KEY, filler text); INSERT INTO keys VALUES (1)");
    session.execute("DO $$ BEGIN FOR n IN 1..1500 LOOP BEGIN INSERT INTO keys VALUES (1, repeat('x', 1000)); EXCEPTION WHEN unique_violation THEN END; END LOOP; END $$");
    assert_alerts_after_snapshot(&mut session, "warning failed_inserts public.keys");
    session.execute("VACUUM keys");

    session.execute("ALTER TABLE keys ALTER filler SET STORAGE EXTERNAL; INSERT INTO keys SELECT n, repeat('x', 5000) FROM generate_series(2, 501) n");
    set_warning_threshold(&mut session, "toast_oids", 100.0 * 501.0 / 2f64.powi(32));
    assert_alerts_after_snapshot(&mut session, "");
    session.execute("INSERT INTO keys VALUES (0, repeat('x', 5000))");
    assert_alerts_after_snapshot(&mut session, "warning toast_oids public.keys (toast)");
    session.execute("DROP TABLE keys");

    session.execute("SELECT count(lo_from_bytea(0, 'x')) FROM generate_series(1, 5000)");
    assert_alerts_after_snapshot(&mut session, "");
    session.execute("SELECT count(lo_from_bytea(0, 'x')) FROM generate_series(1, 5000)");
    assert_alerts_after_snapshot(&mut session, "warning large_objects");
    session.assert_query("SELECT max(items) FROM bench_lab.bloat_history WHERE kind = 'large_objects'", "10000");
}

#[test]
fn catalog_alerts_fire_and_clear() {
    let cluster = Cluster::start();
    let (mut session, mut snapshot_holder) = (cluster.connect(), cluster.connect());
    snapshot_holder.hold_snapshot();
    let login_sql =
        session.query_text("SELECT create_sql || drop_sql FROM bench_lab.builtin_ddl WHERE name = 'shop_login'");
    (0..300).for_each(|_| session.execute(&login_sql));
    assert_alerts_after_snapshot(&mut session, "warning catalog_bloat pg_catalog.pg_attribute");
    session.assert_query("SELECT advice ~ 'vacuum_horizon' FROM bloat_alerts()", "t");
    snapshot_holder.execute("COMMIT");
    assert_alerts_after_snapshot(
        &mut session,
        "warning catalog_bloat pg_catalog.pg_attribute\nwarning catalog_truncation pg_catalog.pg_attribute",
    );
    execute_advice(&mut session, "catalog_truncation");
    assert_alerts_after_snapshot(&mut session, "");
}

#[test]
fn database_wide_alerts_fire_and_clear() {
    let cluster = Cluster::start();
    let (mut session, mut snapshot_holder) = (cluster.connect(), cluster.connect());
    let pid = snapshot_holder.query_text("SELECT pg_backend_pid()");
    session.execute("CREATE TABLE t AS SELECT generate_series(1, 50000)");
    snapshot_holder.hold_snapshot();
    session.execute("DELETE FROM t");
    (0..300).for_each(|_| session.execute("SELECT txid_current()"));
    assert_alerts_after_snapshot(&mut session, "");
    for (name, warning) in [("horizon_time", 0.001), ("horizon_xids", 300.0), ("horizon_held", 1e6)] {
        set_warning_threshold(&mut session, name, warning);
        session.assert_query(
            &format!("SELECT kind, message ~ '^session {pid} .* retains 1776 kB' FROM bloat_alerts()"),
            "horizon|t",
        );
        session.execute("UPDATE bench_lab.thresholds SET warning = NULL");
    }
    set_warning_threshold(&mut session, "horizon_xids", 1.0);
    execute_advice(&mut session, "horizon");
    cluster::wait_until("the horizon alert clears", cluster::WAIT_TIMEOUT, || {
        session.query_text("TABLE bench_lab.alerts").is_empty()
    });

    set_warning_threshold(&mut session, "xid_age", 300.0);
    assert_alerts_after_snapshot(&mut session, "warning xid_age");
    session.execute("ALTER DATABASE template0 ALLOW_CONNECTIONS true");
    // Each database must be vacuumed from a connection to it.
    for _ in 0..3 {
        let database = session.query_text("SELECT substring(message FROM 'in database (\\w+)') FROM bloat_alerts()");
        let mut database_session = cluster.connect_as("postgres", &database);
        if database == "postgres" {
            execute_advice(&mut database_session, "xid_age")
        } else {
            database_session.execute("VACUUM (FREEZE)")
        }
    }
    assert_alerts_after_snapshot(&mut session, "");

    // The first segment file holds 52,352 members, and n lockers of one row make multixacts with 2 to n members.
    set_warning_threshold(&mut session, "multixact_members", 100.0 * 60_000.0 / 2f64.powi(32));
    assert_alerts_after_snapshot(&mut session, "");
    let mut lockers: Vec<_> = (0..20).map(|_| cluster.connect()).collect();
    session.execute("CREATE TABLE shared AS SELECT generate_series(1, 300) AS id");
    lockers.iter_mut().for_each(|locker| locker.execute("BEGIN; DO $$ BEGIN FOR n IN 1..300 LOOP BEGIN PERFORM FROM shared WHERE id = n FOR SHARE; EXCEPTION WHEN OTHERS THEN RAISE; END; END LOOP; END $$"));
    lockers.iter_mut().for_each(|locker| locker.execute("COMMIT"));
    session.execute("CHECKPOINT; UPDATE bench_lab.thresholds SET warning = NULL WHERE name <> 'multixact_members'");
    session.assert_query("SELECT severity, kind FROM bloat_alerts()", "warning|multixact_members");
    session.execute("UPDATE bench_lab.thresholds SET warning = NULL");

    // The schedule alert fires only when the last bloat snapshot is older than twice the usual interval.
    set_warning_threshold(&mut session, "schedule", 0.001);
    session.execute(
        "UPDATE bench_lab.snapshot_store SET taken_at = clock_timestamp() - (4 - snapshot_id) * interval '1 s'",
    );
    session.assert_query("SELECT count(*) FROM bloat_alerts()", "0");
    session.execute("SELECT pg_sleep(2.1)");
    session.assert_query("SELECT severity, kind FROM bloat_alerts()", "warning|schedule");
    session.execute("UPDATE bench_lab.thresholds SET warning = NULL");

    session.execute("INSERT INTO t VALUES (1)");
    cluster.modify_relation_file("t", |bytes| bytes[12..16].fill(0xFF));
    assert_alerts_after_snapshot(&mut cluster.connect(), "critical damaged public.t");
}
