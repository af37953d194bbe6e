//! bloat_report with many relations, concurrent DDL and corrupted pages.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use crate::support::cluster::{self, Cluster};

const STATUSES_SQL: &str = "SELECT string_agg(relname || ' ' || status, ', ' ORDER BY relname)
                        FROM bloat_report() JOIN pg_class ON oid = relation WHERE relname LIKE 't\\_%'";

#[test]
fn skip_reasons_are_reported_as_statuses() {
    let cluster = Cluster::start();
    let (mut session, mut other_session) = (cluster.connect(), cluster.connect());
    session.execute(
        "CREATE EXTENSION bloom;
         CREATE TABLE t_fine AS SELECT n AS id, n % 9 AS k FROM generate_series(1, 3000) n;
         CREATE INDEX t_bloom ON t_fine USING bloom (id);
         CREATE INDEX t_busy ON t_fine (id);
         CREATE TABLE t_locked (id int PRIMARY KEY)",
    );
    session.assert_error("CREATE UNIQUE INDEX CONCURRENTLY t_invalid ON t_fine (k)", "23505", "t_invalid");
    other_session.execute_script(
        "CREATE TEMP TABLE t_temp (id int);\nBEGIN; LOCK t_locked; ALTER INDEX t_busy SET TABLESPACE pg_default",
    );
    session.execute("SET statement_timeout = '20s'");
    session.assert_query(
        STATUSES_SQL,
        "t_bloom ok, t_busy locked, t_fine ok, t_invalid invalid, t_locked locked, t_locked_pkey locked, t_temp other_session_temp",
    );
    session.assert_query("SELECT size_bytes > 0, method, rebuilt_bytes, cause FROM table_bloat('t_bloom')", "t|||");
    session
        .assert_query("SELECT size_bytes, cause FROM table_bloat('t_invalid')", "0|an invalid index that is not ready");
    session.assert_query("SELECT status, size_bytes FROM table_bloat('t_locked') WHERE part = 'heap'", "locked|");
}

#[test]
fn corrupted_page_affects_only_its_relation() {
    let cluster = Cluster::start();
    for table in ["t_a", "t_b", "t_c"] {
        cluster.connect().execute(&format!(
            "CREATE TABLE {table} (id int PRIMARY KEY); INSERT INTO {table} SELECT generate_series(1, 2000)"
        ));
    }
    cluster.modify_relation_file("t_a", |bytes| bytes[8192..8192 + 64].fill(0xab));
    // Make btpo_next of the second leaf point back to the first.
    cluster.modify_relation_file("t_b_pkey", |bytes| bytes[3 * 8192 - 12] = 1);
    let expected = "t_a damaged, t_a_pkey damaged, t_b ok, t_b_pkey damaged, t_c ok, t_c_pkey ok";
    cluster.connect().assert_query(STATUSES_SQL, expected);
}

#[test]
fn lock_count_stays_bounded_with_twenty_thousand_tables() {
    let cluster = Cluster::start();
    let mut session = cluster.connect();
    session.execute("DO $$ BEGIN FOR n IN 1..20000 LOOP EXECUTE format('CREATE TABLE t_%s ()', n); IF n % 500 = 0 THEN COMMIT; END IF; END LOOP; END $$");
    session.execute("BEGIN");
    session.assert_query("SELECT count(*) FROM bloat_report('public') WHERE status = 'ok'", "20000");
    assert!(session.query_number("SELECT count(*) FROM pg_locks WHERE pid = pg_backend_pid()") < 30.0);
}

#[test]
fn report_tolerates_concurrent_ddl() {
    let cluster = Cluster::start();
    let (mut session, mut other_session, is_done) = (cluster.connect(), cluster.connect(), AtomicBool::new(false));
    std::thread::scope(|scope| {
        scope.spawn(|| {
            let started = Instant::now();
            while started.elapsed() < Duration::from_secs(3) {
                other_session.execute_script(
                    "CREATE TABLE t (id int PRIMARY KEY, body text);
                     INSERT INTO t SELECT n, repeat(md5(n::text), n % 90) FROM generate_series(1, 900) n;
                     DELETE FROM t WHERE id > 100;
                     VACUUM t;
                     REINDEX TABLE CONCURRENTLY t;
                     TRUNCATE t;
                     DROP TABLE t",
                );
            }
            is_done.store(true, Ordering::SeqCst);
        });
        let deadline = Instant::now() + Duration::from_secs(60);
        while !is_done.load(Ordering::SeqCst) && Instant::now() < deadline {
            session.assert_query(
                "SELECT * FROM bloat_report('public') WHERE status NOT IN ('ok', 'locked', 'dropped', 'invalid')",
                "",
            );
        }
    });
}

#[test]
fn max_scan_rate_and_budget_are_enforced() {
    let cluster = Cluster::start();
    let mut session = cluster.connect();
    session.execute_script(
        "CREATE TABLE t_small AS SELECT 1 AS id;
         CREATE TABLE t_large AS SELECT generate_series(1, 226 * 512) AS id;
         CREATE TABLE t_larger AS SELECT generate_series(1, 226 * 1024) AS id;
         ANALYZE t_small, t_large, t_larger;
         SET pg_bench_lab.max_scan_rate = '8MB'",
    );
    let started = Instant::now();
    session.assert_query("SELECT status FROM table_bloat('t_large')", "ok");
    assert!(started.elapsed() > Duration::from_millis(450));

    session.execute("SET pg_bench_lab.max_scan_rate = '80kB'");
    let statuses_sql = "SELECT relation, status FROM bloat_report('public', budget => '1s') ORDER BY relation::text";
    session.assert_query(statuses_sql, "t_large|over_budget\nt_larger|over_budget\nt_small|ok");
    session.execute("RESET pg_bench_lab.max_scan_rate");
    session.assert_query("SELECT relation FROM bloat_report('public', min_bytes => 6000000)", "t_larger");
}

#[test]
fn bloat_view_fits_120_columns() {
    let cluster = Cluster::start();
    let name = "a_table_with_a_name_that_is_as_long_as_the_server_lets_it_be_";
    cluster.connect().execute(&format!(
        "CREATE TABLE {name} AS SELECT generate_series(1, 9000) id; ALTER TABLE {name} ADD b text DEFAULT repeat('b', 99)"
    ));
    let psql_output = cluster::run_command(cluster.build_command("psql").args(["-X", "-c", "TABLE bench_lab.bloat"]));
    assert!(
        psql_output.contains("a column added with a default")
            && psql_output.lines().all(|line| line.chars().count() <= 120),
        "{psql_output}"
    );
}
