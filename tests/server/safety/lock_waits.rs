//! A scan releases its lock when another session waits for it, and an error in one relation does not fail a
//! multi-relation call.

use std::os::unix::fs::PermissionsExt;
use std::time::Duration;

use crate::support::cluster::{Cluster, WAIT_TIMEOUT, wait_until};

/// A scan releases its lock within 200 ms. The remainder is a margin for a loaded machine.
const DDL_LOCK_TIMEOUT: &str = "SET lock_timeout = '500ms'";
const CREATE_TABLE_SQL: &str = "CREATE TABLE t (id int PRIMARY KEY, file oid, body text); SELECT lo_create(0);
    INSERT INTO t SELECT n, 0, repeat('x', 900) FROM generate_series(1, 4000) n";

/// Starts `scan_sql` at 2 MB/s, executes `ddl_sql` once the scan has locked `relation`, and returns the scan's result.
fn scan_with_concurrent_ddl(
    cluster: &Cluster,
    scan_sql: &str,
    relation: &str,
    ddl_sql: &str,
) -> Result<Vec<String>, postgres::Error> {
    let (mut scanner, mut application) = (cluster.connect(), cluster.connect());
    let pid = scanner.query_text("SELECT pg_backend_pid()");
    scanner.execute("SET pg_bench_lab.max_scan_rate = '2MB'");
    let is_sleeping_sql = format!(
        "SELECT count(*) > 0 FROM pg_locks JOIN pg_stat_activity USING (pid)
         WHERE pid = {pid} AND relation = '{relation}'::regclass AND wait_event = 'Extension'"
    );
    std::thread::scope(|scope| {
        let result = scope.spawn(|| scanner.try_query_rows(scan_sql));
        wait_until(scan_sql, WAIT_TIMEOUT, || application.query_text(&is_sleeping_sql) == "t");
        application.execute(&format!("{DDL_LOCK_TIMEOUT}; {ddl_sql}"));
        result.join().unwrap()
    })
}

#[test]
fn multi_relation_call_reports_contended_relation_as_locked() {
    let cluster = Cluster::start();
    cluster.connect().execute(CREATE_TABLE_SQL);
    for (scan_sql, expected) in [
        ("SELECT DISTINCT status FROM bloat_report('public')", "locked"),
        ("SELECT DISTINCT status FROM table_bloat('t')", "locked"),
        ("SELECT status FROM toast_compression_audit()", "locked"),
        ("SELECT status FROM failed_insert_report()", "locked"),
        ("SELECT verdict, seen_in FROM lo_orphans()", "unknown|public.t is locked"),
        ("SELECT bloat_snapshot(); SELECT status FROM bench_lab.bloat_history WHERE relation = 'public.t'", "locked"),
    ] {
        // The lock is kept until the scan ends, because a bloat snapshot opens the table a second time.
        let rows = scan_with_concurrent_ddl(&cluster, scan_sql, "t", "BEGIN; ALTER TABLE t SET WITHOUT OIDS").unwrap();
        assert_eq!(rows.last().unwrap(), expected, "{scan_sql}");
    }
}

#[test]
fn single_relation_call_resumes_with_same_result() {
    let cluster = Cluster::start();
    let mut session = cluster.connect();
    session.execute(&format!(
        "{CREATE_TABLE_SQL}; CREATE TABLE parent (LIKE t) PARTITION BY RANGE (id); ALTER TABLE parent ATTACH PARTITION t DEFAULT;
         SELECT lo_from_bytea(0, (SELECT string_agg(sha256(n::text::bytea), '') FROM generate_series(1, 60000) n))"
    ));
    for (scan_sql, relation, locked_relation) in [
        ("SELECT * FROM tuple_stats('t')", "t", "t"),
        ("SELECT * FROM tuples_per_page('parent')", "t", "parent"),
        ("SELECT method, stored_bytes FROM toast_compression_trial('parent', 'body', 1)", "t", "parent"),
        ("SELECT * FROM lo_census()", "pg_largeobject", "pg_largeobject"),
    ] {
        assert_eq!(
            scan_with_concurrent_ddl(&cluster, scan_sql, relation, &format!("LOCK {locked_relation}")).unwrap(),
            session.query_rows(scan_sql),
            "{scan_sql}"
        );
    }
}

#[test]
fn scan_ignores_waiter_blocked_by_own_transaction() {
    let cluster = Cluster::start();
    let (mut scanner, mut application) = (cluster.connect(), cluster.connect());
    scanner.execute_script(&format!(
        "{CREATE_TABLE_SQL};\nBEGIN; SELECT FROM t LIMIT 1; SET LOCAL pg_bench_lab.max_scan_rate = '20MB'"
    ));
    std::thread::scope(|scope| {
        scope.spawn(|| application.execute("TRUNCATE t"));
        wait_until("TRUNCATE waits", WAIT_TIMEOUT, || {
            scanner.query_number("SELECT count(*) FROM pg_locks WHERE NOT granted") == 1.0
        });
        let counts = scanner.try_query_rows("SELECT tuple_count FROM tuple_stats('t')");
        scanner.execute("END");
        assert_eq!(counts.unwrap(), ["4000"]);
    });
}

#[test]
fn ddl_footprint_neither_holds_nor_awaits_contended_lock() {
    let cluster = Cluster::start();
    let (mut session, mut reader) = (cluster.connect(), cluster.connect());
    session.execute(CREATE_TABLE_SQL);
    let footprint_sql = "SET pg_bench_lab.max_scan_rate = '8kB'; SELECT ddl_footprint('ALTER TABLE t ADD c int')";
    let error = scan_with_concurrent_ddl(&cluster, footprint_sql, "t", "SELECT FROM t LIMIT 1").unwrap_err();
    assert_eq!(error.code().unwrap().code(), "55P03");
    reader.execute("BEGIN; SELECT FROM t LIMIT 1");
    session.assert_error(footprint_sql, "55P03", "lock timeout");
}

#[test]
fn locked_toast_index_is_reported_without_deadlock() {
    let cluster = Cluster::start();
    let (mut session, mut migration) = (cluster.connect(), cluster.connect());
    session.use_pglz();
    session.execute(
        "CREATE TABLE document AS SELECT (SELECT string_agg(md5(i::text || n), '') FROM generate_series(1, 200) i) AS body
         FROM generate_series(1, 10) n; SELECT lo_create(0); SET statement_timeout = '5s'",
    );
    migration.execute("BEGIN; REINDEX TABLE document");
    session.assert_query("SELECT status FROM bloat_report('public') WHERE part = 'heap'", "locked");
    session.assert_query("SELECT verdict, seen_in FROM lo_orphans()", "unknown|public.document is locked");
    session.assert_error("SELECT toast_compression_trial('document', 'body')", "55P03", "pg_toast");
    migration.execute("ALTER TABLE document ADD title text; COMMIT");
}

#[test]
fn unreadable_file_affects_only_its_relation() {
    let cluster = Cluster::start();
    let mut session = cluster.connect();
    session.execute(&format!("{CREATE_TABLE_SQL}; CREATE TABLE sound AS SELECT 'x'::text AS body"));
    let path = cluster.path().join("data").join(session.query_text("SELECT pg_relation_filepath('t')"));
    let standby = cluster.start_standby("");
    std::fs::set_permissions(&path, PermissionsExt::from_mode(0o0)).unwrap();
    let standby_path = standby.path().join(path.strip_prefix(cluster.path()).unwrap());
    std::fs::set_permissions(standby_path, PermissionsExt::from_mode(0o0)).unwrap();
    for mut session in [cluster.connect(), standby.connect()] {
        for call in
            ["bloat_report('public') WHERE part = 'heap'", "toast_compression_audit()", "failed_insert_report()"]
        {
            session
                .assert_query(&format!("SELECT relation::text, status FROM {call} ORDER BY 1"), "sound|ok\nt|damaged");
        }
        session
            .assert_query("SELECT verdict, seen_in FROM lo_orphans()", "unknown|public.t is corrupted or unreadable");
        session.execute("SELECT html_report()");
        session.assert_query("SELECT count(*) FROM pg_locks WHERE pid = pg_backend_pid() AND relation > 16383", "0");
    }
}

#[test]
fn internal_error_is_not_reported_as_corruption() {
    let cluster = Cluster::start();
    let mut session = cluster.connect();
    // Opening the table then fails with "cache lookup failed", XX000.
    session.execute("CREATE TABLE t (); UPDATE pg_class SET relam = 1 WHERE relname = 't'");
    let mut session = cluster.connect();
    session.assert_query("SELECT status FROM bloat_report('public')", "error");
    session.execute("SELECT bloat_snapshot()");
    session.assert_query("SELECT severity, kind, message ~ 'public.t' FROM bloat_alerts()", "warning|snapshot|t");
}

#[test]
fn recovery_conflict_cancels_report_without_closing_connection() {
    let primary = Cluster::start();
    let mut session = primary.connect();
    session.execute(&format!("{CREATE_TABLE_SQL}; CREATE TABLE other AS SELECT generate_series(1, 1000) AS id"));
    let standby = primary.start_standby("max_standby_streaming_delay = 100ms");
    let (mut reporter, mut observer) = (standby.connect(), standby.connect());
    reporter.execute("SET pg_bench_lab.max_scan_rate = '100kB'");
    std::thread::scope(|scope| {
        scope.spawn(|| reporter.assert_error("SELECT bloat_report('public')", "40001", "canceling statement"));
        wait_until("the report has locked t", WAIT_TIMEOUT, || {
            observer.query_number("SELECT count(*) FROM pg_locks WHERE relation = 't'::regclass") > 0.0
        });
        std::thread::sleep(Duration::from_millis(50));
        session.execute_script("DELETE FROM other;\nVACUUM (TRUNCATE off) other;\nSELECT pg_switch_wal()");
    });
    reporter.assert_query("SELECT 1", "1");
}
