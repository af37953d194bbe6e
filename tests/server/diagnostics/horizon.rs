//! vacuum_horizon with each kind of xmin horizon holder, and backend_memory_report.

use std::time::Duration;

use crate::support::cluster::{Cluster, WAIT_TIMEOUT, wait_until};
use crate::support::session::Session;

const HOLDERS_SQL: &str = "SELECT kind, holder FROM vacuum_horizon()";

fn execute_advice(session: &mut Session, from_clause: &str) {
    session.query_rows(&format!("SELECT advice FROM {from_clause}")).iter().for_each(|advice| session.execute(advice));
}

fn connect_with_application_name(cluster: &Cluster, name: &str, database: &str) -> Session {
    let mut session = cluster.connect_as("postgres", database);
    session.execute(&format!("SET application_name = '{name}'"));
    session
}

#[test]
fn advice_terminates_only_holder_blocking_tuple_removal() {
    const SESSIONS_AND_SLOTS_SQL: &str = "
        SELECT string_agg(name, ' ' ORDER BY name) FROM (
            SELECT application_name FROM pg_stat_activity WHERE backend_type = 'client backend' AND application_name <> ''
            UNION ALL SELECT slot_name FROM pg_replication_slots) alive (name)";
    for (from_clause, hold_horizon_sql) in [
        ("vacuum_horizon()", "BEGIN; SELECT txid_current()"),
        ("bloat_alerts()", "BEGIN; SELECT txid_current()"),
        ("bloat_alerts()", "BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1"),
    ] {
        let cluster = Cluster::start();
        let mut admin = cluster.connect();
        admin.execute_script(
            "SELECT pg_create_logical_replication_slot('cdc', 'pgoutput');
             UPDATE bench_lab.thresholds SET warning = '1MB' WHERE name = 'horizon_held'",
        );
        let mut other_database_session = connect_with_application_name(&cluster, "remote", "template1");
        other_database_session.hold_snapshot();
        admin.execute("CREATE TABLE locked (); CREATE TABLE t AS SELECT generate_series(1, 90000)");
        let [mut horizon_holder, mut newer_holder, mut locker, mut vacuum] = ["culprit", "later", "locker", "vacuum"]
            .map(|name| connect_with_application_name(&cluster, name, "postgres"));
        locker.execute("BEGIN; LOCK locked IN SHARE MODE");
        std::thread::scope(|scope| {
            scope.spawn(|| {
                vacuum.try_query_rows("SET lock_timeout = '30s'").and_then(|_| vacuum.try_query_rows("VACUUM locked"))
            });
            wait_until("VACUUM waits for its lock", WAIT_TIMEOUT, || {
                admin.query_text("SELECT count(*) FROM pg_locks WHERE NOT granted") == "1"
            });
            admin.execute("SELECT txid_current()");
            horizon_holder.execute(hold_horizon_sql);
            admin.execute("DELETE FROM t");
            newer_holder.hold_snapshot();
            admin.execute("SELECT bloat_snapshot()");
            admin.assert_query(
                "SELECT coalesce(application_name, holder), scope, state FROM vacuum_horizon() WHERE holder = 'cdc' OR advice !~ '^--'",
                "cdc|catalogs|inactive\nculprit|all|idle in transaction",
            );
            admin.assert_query("SELECT message ~ 'retains 3... kB .application culprit' FROM bloat_alerts()", "t");
            admin.assert_query("SELECT horizon_holder ~ '^session' FROM bench_lab.snapshots", "t");
            execute_advice(&mut admin, from_clause);
            wait_until("only the horizon holder has exited", WAIT_TIMEOUT, || {
                admin.query_text(SESSIONS_AND_SLOTS_SQL) == "cdc later locker remote vacuum"
            });
            // Its xmin is the terminated writer's XID, so take a new MVCC snapshot, as its next statement would.
            if hold_horizon_sql.contains("txid_current") {
                newer_holder.execute("COMMIT; BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1");
            }
            admin.execute("VACUUM t");
            admin.assert_query("SELECT pg_relation_size('t'), count(*) FROM bloat_alerts()", "0|0");
            locker.execute("COMMIT");
        });
    }
}

#[test]
fn scope_reports_relations_affected_by_holder() {
    const SCOPES_SQL: &str = "SELECT coalesce(application_name, holder), scope, xid_age FROM vacuum_horizon()";
    let cluster = Cluster::start_with_settings("max_slot_wal_keep_size = 1MB");
    let (mut admin, mut other_database_session) =
        (cluster.connect(), connect_with_application_name(&cluster, "remote", "template1"));
    admin.execute("SELECT pg_create_logical_replication_slot('lost', 'pgoutput')");
    (0..3).for_each(|_| admin.execute("SELECT txid_current(), pg_logical_emit_message(true, '', ''), pg_switch_wal()"));
    admin.execute("CHECKPOINT");
    admin
        .assert_query("SELECT wal_status, (SELECT count(*) FROM vacuum_horizon()) FROM pg_replication_slots", "lost|0");

    other_database_session.hold_snapshot();
    (0..20).for_each(|_| admin.execute("SELECT txid_current()"));
    admin.assert_query(SCOPES_SQL, "remote|shared_catalogs|20");
    other_database_session.execute("SELECT txid_current()");
    admin.execute("SELECT txid_current()");
    let mut reader = connect_with_application_name(&cluster, "reader", "postgres");
    reader.hold_snapshot();
    admin.assert_query(SCOPES_SQL, "remote|shared_catalogs|22\nreader|all|2");
    let advised_holder_sql = "SELECT application_name FROM vacuum_horizon() WHERE advice !~ '^--'";
    admin.assert_query(advised_holder_sql, "reader");
    admin.assert_query(&format!("SET ROLE pg_stat_scan_tables; {advised_holder_sql}; RESET ROLE"), "reader");
    reader.execute("COMMIT");
    admin.execute("SELECT pg_advisory_lock(1)");
    let reader_thread = std::thread::spawn(move || reader.try_query_rows("SELECT pg_advisory_lock(1)").is_ok());
    wait_until("a statement has the writer's XID as its xmin", WAIT_TIMEOUT, || {
        admin.query_text(SCOPES_SQL) == "remote|shared_catalogs|22\nremote|all|2\nreader|all|2"
    });
    admin.assert_query(
        "SELECT application_name, query FROM vacuum_horizon() WHERE advice !~ '^--'",
        "remote|SELECT txid_current()",
    );
    admin.execute("SELECT pg_advisory_unlock(1)");
    assert!(reader_thread.join().unwrap());
}

#[test]
fn old_read_committed_transaction_with_recent_xmin_raises_no_alert() {
    let cluster = Cluster::start();
    let (mut admin, mut reader) = (cluster.connect(), cluster.connect());
    admin.execute("SELECT bloat_snapshot(), pg_advisory_lock(1)");
    reader.execute("BEGIN; SELECT pg_sleep(2)");
    std::thread::scope(|scope| {
        scope.spawn(|| reader.execute("SELECT pg_advisory_lock(1)"));
        wait_until("the statement waits for the advisory lock", WAIT_TIMEOUT, || {
            admin.query_text("SELECT count(*) FROM pg_locks WHERE NOT granted") == "1"
        });
        // Set the threshold just below the transaction's age.
        admin.execute(
            "UPDATE bench_lab.thresholds SET warning = (SELECT extract(epoch FROM now() - min(xact_start)) - 0.1
                                                        FROM pg_stat_activity WHERE wait_event = 'advisory') WHERE name = 'horizon_time'",
        );
        let (holders, alerts) =
            (admin.query_text("SELECT xid_age FROM vacuum_horizon()"), admin.query_text("TABLE bench_lab.alerts"));
        admin.execute("SELECT pg_advisory_unlock(1)");
        assert_eq!((holders.as_str(), alerts.as_str()), ("1", ""));
    });
}

#[test]
fn writer_in_other_database_yields_plain_vacuum_advice() {
    let cluster = Cluster::start();
    let (mut admin, mut other_database_session) =
        (cluster.connect(), connect_with_application_name(&cluster, "remote", "template1"));
    // Without a primary key, because REPACK (CONCURRENTLY) would wait for the writer.
    admin.execute("CREATE TABLE t (id int UNIQUE); INSERT INTO t SELECT generate_series(1, 100000)");
    other_database_session.execute("BEGIN; SELECT txid_current()");
    admin.execute("DELETE FROM t WHERE id % 10 > 0");
    admin.assert_query("SELECT left(advice, 6) FROM table_bloat('t') WHERE advice IS NOT NULL", "VACUUM");
    (0..2).for_each(|_| execute_advice(&mut admin, "table_bloat('t') WHERE advice IS NOT NULL"));
    admin.assert_query("SELECT pg_total_relation_size('t') < 1e6, count(advice) FROM table_bloat('t')", "t|0");
}

#[test]
fn parallel_apply_worker_is_listed_as_holder() {
    let (publisher, subscriber) = (Cluster::start_with_settings("logical_decoding_work_mem = 64kB"), Cluster::start());
    let (mut writer, mut admin) = (publisher.connect(), subscriber.connect());
    writer.execute("CREATE TABLE t (id int); CREATE PUBLICATION events FOR TABLE t");
    admin.execute("CREATE TABLE t (id int)");
    let (connection_string, version) = (publisher.get_connection_string(5432), admin.get_major_version());
    let streaming = if version >= 16 { ", streaming = parallel" } else { "" };
    admin.execute(&format!(
        "CREATE SUBSCRIPTION events CONNECTION '{connection_string}' PUBLICATION events WITH (copy_data = false{streaming})"
    ));
    // The apply worker stays in its transaction while it waits for this row.
    admin.execute("CREATE UNIQUE INDEX ON t (id)");
    let mut blocker = connect_with_application_name(&subscriber, "blocker", "postgres");
    blocker.execute("BEGIN; INSERT INTO t VALUES (20000)");
    writer.execute("INSERT INTO t SELECT generate_series(1, 20000)");
    let worker_count_sql = "SELECT count(*) FROM vacuum_horizon() JOIN pg_stat_activity USING (pid) WHERE backend_type ~ 'logical replication' AND wait_event = 'transactionid'";
    wait_until("the worker is listed", WAIT_TIMEOUT, || admin.query_text(worker_count_sql) == "1");
}

#[test]
fn all_holder_kinds_are_listed_oldest_first() {
    let cluster = Cluster::start();
    let mut admin = cluster.connect();
    admin.execute("CREATE ROLE scanner LOGIN IN ROLE pg_stat_scan_tables");
    let mut scanner = cluster.connect_as("scanner", "postgres");
    admin.assert_query(&format!("BEGIN ISOLATION LEVEL REPEATABLE READ; CREATE TABLE t (); {HOLDERS_SQL}; COMMIT"), "");

    let mut other_database_session = cluster.connect_as("postgres", "template1");
    let mut reader = cluster.connect();
    let pid = reader.query_text("SELECT pg_backend_pid()");
    reader.hold_snapshot();
    other_database_session.hold_snapshot();
    admin.execute("INSERT INTO t DEFAULT VALUES");
    admin.execute("BEGIN; INSERT INTO t DEFAULT VALUES; PREPARE TRANSACTION 'it''s'");
    scanner.assert_query(HOLDERS_SQL, &format!("session|{pid}\nprepared|it's"));
    admin.assert_query("SELECT xid_age, since < now() FROM vacuum_horizon()", "2|t\n1|t");
    other_database_session.execute("COMMIT");
    for expected_holders in ["prepared|it's", ""] {
        execute_advice(&mut admin, "vacuum_horizon()");
        wait_until("the advice has removed the oldest holder", Duration::from_secs(20), || {
            admin.query_text(HOLDERS_SQL) == expected_holders
        });
    }

    admin.execute("SELECT pg_create_logical_replication_slot('forgotten', 'pgoutput')");
    scanner.assert_query(HOLDERS_SQL, "slot|forgotten");
    admin.execute("INSERT INTO t DEFAULT VALUES");
    execute_advice(&mut admin, "vacuum_horizon()");

    let standby =
        cluster.start_standby("hot_standby_feedback = on\nwal_receiver_status_interval = 1\ncluster_name = 'reports'");
    let mut standby_session = standby.connect();
    standby_session.hold_snapshot();
    standby_session.assert_query(HOLDERS_SQL, "");
    wait_until("hot standby feedback has arrived", Duration::from_secs(20), || {
        scanner.query_text(HOLDERS_SQL) == "standby|reports"
    });
}

#[test]
fn backend_memory_report_is_available_to_monitoring_role() {
    let cluster = Cluster::start();
    let mut session = cluster.connect();
    if session.get_major_version() < 14 {
        session.assert_error("SELECT backend_memory_report()", "0A000", "14 or later");
        return;
    }
    session.execute("CREATE ROLE scanner IN ROLE pg_stat_scan_tables; SET ROLE scanner");
    let cache_bytes_sql = "SELECT used_bytes FROM backend_memory_report() WHERE name = 'CacheMemoryContext' AND resident_bytes > total_bytes";
    let initial_bytes = session.query_number(cache_bytes_sql);
    session.execute("SELECT count(*) FROM bloat_report()");
    assert!(session.query_number(cache_bytes_sql) > initial_bytes + 100_000.0);
}

#[test]
fn conflict_detection_slot_is_not_advised_for_dropping_since_19() {
    let (publisher, subscriber) = (Cluster::start(), Cluster::start());
    let mut admin = subscriber.connect();
    publisher.connect().execute("CREATE PUBLICATION events");
    admin.execute(&format!(
        "CREATE SUBSCRIPTION events CONNECTION '{}' PUBLICATION events WITH (retain_dead_tuples, enabled = false)",
        publisher.get_connection_string(5432)
    ));
    wait_until("the launcher has created its slot", WAIT_TIMEOUT, || {
        admin.query_text("SELECT count(xmin) FROM pg_replication_slots") == "1"
    });
    admin.execute("CREATE TABLE t ()");
    admin.assert_query(
        "SELECT holder, advice ~ '^-- .*retain_dead_tuples' FROM vacuum_horizon() WHERE kind = 'slot'",
        "pg_conflict_detection|t",
    );
}
