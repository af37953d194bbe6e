//! Change detection, storage and retention of bloat snapshots.

use std::time::{Duration, Instant};

use crate::support::cluster::{self, Cluster};
use crate::support::session::Session;

const IS_LAST_SNAPSHOT: &str = "snapshot_id = (SELECT max(snapshot_id) FROM bench_lab.snapshots)";

fn take_snapshot(session: &mut Session, arguments: &str) {
    session.execute(&format!("SELECT bloat_snapshot({arguments})"));
}

fn create_tables(session: &mut Session, names: &str, row_count: u32) {
    for name in names.split(' ') {
        session.execute(&format!("CREATE TABLE {name} (id int PRIMARY KEY, filler text); INSERT INTO {name} SELECT n, repeat('x', 100) FROM generate_series(1, {row_count}) n"));
    }
}

/// Asserts that the latest bloat snapshot matches the current output of bloat_report.
#[track_caller]
fn assert_snapshot_is_current(session: &mut Session, context: &str) {
    let stored_sql = format!(
        "SELECT relid, size_bytes, reclaimable_bytes, held_bytes FROM bench_lab.bloat_history WHERE {IS_LAST_SNAPSHOT} AND relation LIKE 'public.%' ORDER BY 1"
    );
    let current_sql =
        "SELECT relation::oid, size_bytes, reclaimable_bytes, held_bytes FROM bloat_report('public') ORDER BY 1";
    assert_eq!(session.query_text(&stored_sql), session.query_text(current_sql), "{context}");
}

#[test]
fn snapshot_scans_exactly_the_changed_tables() {
    let cluster = Cluster::start();
    let (mut session, mut other_session, mut snapshot_holder) =
        (cluster.connect(), cluster.connect(), cluster.connect());
    create_tables(&mut session, "t quiet", 5000);
    for change in [
        "DELETE FROM t WHERE id BETWEEN 900 AND 1500",
        "VACUUM t",
        "UPDATE t SET filler = repeat('y', 300) WHERE id < 500",
        "ALTER TABLE t SET (fillfactor = 50)",
        "CREATE INDEX more ON t (filler)",
        "ALTER INDEX more SET (fillfactor = 20)",
        "SELECT pg_stat_reset(); DELETE FROM t WHERE id > 4000",
        "VACUUM FULL t",
        "ALTER TABLE t DROP filler",
        "TRUNCATE t",
        "DROP TABLE t",
    ] {
        session.execute(change);
        take_snapshot(&mut session, "");
        assert_snapshot_is_current(&mut session, change);
    }
    snapshot_holder.hold_snapshot();
    other_session.execute("SELECT 1");
    other_session.execute("DELETE FROM quiet WHERE id % 2 = 0");
    take_snapshot(&mut session, "");
    assert_snapshot_is_current(&mut session, "another session's change, before its statistics are flushed");
    snapshot_holder.execute("COMMIT");
    take_snapshot(&mut session, "");
    assert_snapshot_is_current(&mut session, "after the xmin horizon advanced");
    cluster::wait_until("a bloat snapshot scans no table", cluster::WAIT_TIMEOUT, || {
        take_snapshot(&mut session, "");
        session.query_text(&format!(
            "SELECT tables_scanned, tables_unchanged > 60 FROM bench_lab.snapshots WHERE {IS_LAST_SNAPSHOT}"
        )) == "0|t"
    });
    session.assert_query("SELECT count(errors) FROM bench_lab.snapshots", "0");
}

#[test]
fn series_tracks_relation_across_rename_and_rewrite() {
    let cluster = Cluster::start();
    let mut session = cluster.connect();
    create_tables(&mut session, "a b", 100);
    for change in [
        "ALTER TABLE a RENAME TO c; ALTER TABLE b RENAME TO a; ALTER TABLE c RENAME TO b",
        "REINDEX INDEX CONCURRENTLY a_pkey",
        "VACUUM FULL b",
        "DROP TABLE a",
        "",
    ] {
        take_snapshot(&mut session, "");
        session.execute(change);
    }
    session.assert_query(
        "SELECT string_agg(substr(relation, 8), ' ' ORDER BY snapshot_id) FROM bench_lab.bloat_history
         WHERE relation LIKE 'public.%' AND part IN ('heap', 'index') GROUP BY series ORDER BY series",
        "a b b b b\na_pkey a_pkey a_pkey a_pkey a_pkey\nb a a a\nb_pkey b_pkey b_pkey b_pkey",
    );
}

#[test]
fn small_budget_scans_every_table_across_snapshots() {
    let cluster = Cluster::start();
    let mut session = cluster.connect();
    create_tables(&mut session, "a b c d", 30_000);
    take_snapshot(&mut session, "");
    let unscanned_count_sql = format!(
        "SELECT count(*) FROM bench_lab.bloat_history WHERE {IS_LAST_SNAPSHOT} AND relation ~ '^public.[a-d]$' AND reclaimable_bytes < size_bytes / 3"
    );
    // No table can be scanned in full within the budget, and table a changes in every round.
    session.execute("SET pg_bench_lab.max_scan_rate = '2MB'");
    "abcd".chars().for_each(|name| session.execute(&format!("DELETE FROM {name} WHERE id % 2 = 0")));
    for round in 0.. {
        session.execute(&format!("DELETE FROM a WHERE id = 2 * {round} + 1"));
        let started = Instant::now();
        take_snapshot(&mut session, "budget => '0.5s'");
        // A full scan of all four tables would take eight seconds.
        assert!(started.elapsed() < Duration::from_secs(4) && round < 40);
        if session.query_number(&unscanned_count_sql) == 0.0 {
            break;
        }
    }
    session.assert_query(
        "SELECT bool_or(status = 'over_budget'), bool_or(method = 'sampled') FROM bench_lab.bloat_history",
        "t|t",
    );
}

#[test]
fn history_is_bounded_even_when_every_probe_fails() {
    let cluster = Cluster::start_with_settings("allow_system_table_mods = on");
    let (mut session, mut locker) = (cluster.connect(), cluster.connect());
    create_tables(&mut session, "t", 100);
    let insert_and_snapshot = |session: &mut Session, arguments| {
        session.execute("INSERT INTO t SELECT max(id) + 1 FROM t");
        take_snapshot(session, arguments);
    };
    (0..30).for_each(|_| insert_and_snapshot(&mut session, "max_bytes => 6000"));
    session.assert_query("SELECT count(*) BETWEEN 5 AND 15 FROM bench_lab.snapshots", "t");
    session.assert_query("SELECT sum(pg_column_size(p)) BETWEEN 500 AND 4000 FROM bench_lab.past_store p", "t");
    session.assert_query(
        "SELECT DISTINCT items - snapshot_id FROM bench_lab.bloat_history WHERE relation = 'public.t'",
        "100",
    );

    session.execute("INSERT INTO t VALUES (0)");
    locker.execute("BEGIN; LOCK t; ALTER VIEW pg_replication_slots RENAME TO gone");
    take_snapshot(&mut session, "");
    session.assert_query(&format!("SELECT errors ~ '^horizon: .*lock timeout', horizon_xid_age, tables_unchanged > 50 FROM bench_lab.snapshots WHERE {IS_LAST_SNAPSHOT}"), "t||t");
    session.assert_query(
        &format!(
            "SELECT status, items FROM bench_lab.bloat_history WHERE {IS_LAST_SNAPSHOT} AND relation = 'public.t'"
        ),
        "locked|130",
    );
    locker.execute("ROLLBACK");
    session.assert_query("SELECT kind FROM bloat_alerts()", "snapshot");

    session.execute("ALTER FUNCTION age(xid) RENAME TO gone; ALTER FUNCTION txid_snapshot_xmax RENAME TO gone; ALTER FUNCTION hashtextextended RENAME TO gone");
    take_snapshot(&mut session, "keep => '1 ms'");
    session.assert_query("SELECT errors ~ '^horizon.*; ages.*; tables', (SELECT count(*) FROM bench_lab.past_store) FROM bench_lab.snapshots", "t|0");
}

#[test]
fn table_is_scanned_by_next_snapshot_after_listing_error() {
    let cluster = Cluster::start();
    let mut session = cluster.connect();
    create_tables(&mut session, "t", 100);
    take_snapshot(&mut session, "");
    session.execute("DELETE FROM t WHERE id > 60; UPDATE pg_type SET typarray = 0 WHERE typname = 'oid'");
    take_snapshot(&mut session, "");
    let columns = "errors ~ 'relations: ', tables_scanned, tables_waiting > 0";
    session.assert_query(&format!("SELECT {columns} FROM bench_lab.snapshots WHERE {IS_LAST_SNAPSHOT}"), "t|0|t");
    session.execute("UPDATE pg_type SET typarray = '_oid'::regtype WHERE typname = 'oid'");
    take_snapshot(&mut session, "");
    session.assert_query(
        &format!("SELECT items FROM bench_lab.bloat_history WHERE {IS_LAST_SNAPSHOT} AND relation = 'public.t'"),
        "60",
    );
}

#[test]
fn concurrent_snapshots_are_serialized_and_rejected_on_standby() {
    let cluster = Cluster::start();
    let mut session = cluster.connect();
    create_tables(&mut session, "t", 100);
    session.execute("CREATE ROLE watcher LOGIN; SELECT bench_grant('watcher', 'monitor')");
    std::thread::scope(|scope| {
        for _ in 0..3 {
            let mut monitor = cluster.connect_as("watcher", "postgres");
            scope.spawn(move || (0..5).for_each(|_| take_snapshot(&mut monitor, "")));
        }
        (0..50).for_each(|_| session.execute("INSERT INTO t SELECT max(id) + 1 FROM t"));
    });
    session.assert_query(
        "SELECT count(*), count(DISTINCT snapshot_id) FROM bench_lab.bloat_history WHERE relation = 'public.t'",
        "15|15",
    );
    session.execute("BEGIN; SELECT bloat_snapshot()");
    cluster.connect().assert_error("SELECT bloat_snapshot('1 ms')", "55P03", "bloat snapshot lock");
    session.execute("COMMIT");

    let standby = cluster.start_standby("");
    let mut reader = standby.connect_as("watcher", "postgres");
    assert!(reader.assert_error("SELECT bloat_snapshot()", "25006", "standby").hint().unwrap().contains("primary"));
    for sql in [
        "SELECT * FROM bloat_alerts()",
        "SELECT relation, sparkline FROM bloat_trend() ORDER BY 1",
        "SELECT * FROM bench_lab.metrics ORDER BY 2, 3, 4",
    ] {
        assert_eq!(reader.query_text(sql), session.query_text(sql));
    }
    assert!(standby.connect().query_text("SELECT html_report()").contains("Rebuilding would free"));
}

#[test]
fn trend_reports_growth_rate_and_days_to_limit() {
    let cluster = Cluster::start();
    let mut session = cluster.connect();
    session.execute("CREATE TABLE t (filler text); ALTER TABLE t ALTER filler SET STORAGE PLAIN");
    for _ in 0..8 {
        session.execute("INSERT INTO t SELECT repeat('x', 8000) FROM generate_series(1, 128); DELETE FROM t");
        take_snapshot(&mut session, "");
    }
    session.execute("UPDATE bench_lab.snapshot_store SET taken_at = now() - (8 - snapshot_id) * interval '24 h'");
    session.execute("UPDATE bench_lab.thresholds SET warning = 1, critical = 18 * 2 ^ 20 WHERE name = 'table_bloat'");
    session.assert_query(
        "SELECT * FROM bloat_trend('1 year') LIMIT 1",
        "public.t|8388608|8388608|1048576|10|▁▂▃▄▅▆▇█|postgres",
    );
    session.assert_query("SELECT sparkline FROM bloat_trend('25 h') LIMIT 1", "▁█");
    session.assert_query("SELECT DISTINCT growth_bytes_per_day, days_to_limit FROM bloat_trend('1 h')", "|");
    session.assert_query("SELECT growth_bytes_per_day, days_to_limit FROM bloat_trend('25 h') LIMIT 1", "1048576|");
    session.execute("UPDATE bench_lab.snapshot_store SET taken_at = now() - (8 - snapshot_id) * interval '1 min'");
    session.assert_query("SELECT * FROM bloat_trend() LIMIT 1", "public.t|8388608|8388608|||▁▂▃▄▅▆▇█|postgres");
}

#[test]
fn second_snapshot_waits_at_every_isolation_level() {
    let cluster = Cluster::start();
    let (mut first_session, mut second_session, mut observer) =
        (cluster.connect(), cluster.connect(), cluster.connect());
    first_session.execute("CREATE TABLE t AS SELECT generate_series(1, 1000) AS id; SELECT bloat_snapshot()");
    for isolation_level in ["REPEATABLE READ", "SERIALIZABLE"] {
        first_session.execute("INSERT INTO t TABLE t");
        first_session.execute(&format!("BEGIN ISOLATION LEVEL {isolation_level}; SELECT bloat_snapshot()"));
        observer.execute("INSERT INTO t TABLE t");
        std::thread::scope(|scope| {
            scope.spawn(|| {
                second_session
                    .execute(&format!("BEGIN ISOLATION LEVEL {isolation_level}; SELECT bloat_snapshot(); COMMIT"))
            });
            let waiter_count_sql = "SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'Extension'";
            cluster::wait_until("the second session waits for the bloat snapshot lock", cluster::WAIT_TIMEOUT, || {
                observer.query_number(waiter_count_sql) == 1.0
            });
            first_session.execute("COMMIT");
        });
    }
    observer.assert_query("SELECT count(*), count(errors) FROM bench_lab.snapshots", "5|0");
    observer.assert_query("SELECT count(*) FROM bench_lab.bloat_history WHERE relation = 'public.t'", "5");
}
