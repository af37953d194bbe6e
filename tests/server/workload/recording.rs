//! The metrics that a run records in addition to tps, and the export, import and deletion of stored results.

use crate::support::cluster::{Cluster, WAIT_TIMEOUT, wait_until};
use crate::support::pooler::start_pooler;
use crate::support::runs::{DRIVERS, FROM_LAST_RUN, get_warning_codes};

#[test]
fn timeline_statements_and_activity_match_run_totals() {
    let cluster = Cluster::start_with_settings("shared_preload_libraries = 'pg_stat_statements'");
    let mut session = cluster.connect();
    session.execute_script("CREATE EXTENSION pg_stat_statements;\nCALL bench_init();\nSELECT 'from before'::name");
    for (run_id, arguments) in [(1, "mode => 'simple'"), (2, "mode => 'prepared', driver => 'connections'")] {
        session.execute(&format!(
            "CALL bench_run(clients => 2, duration => '2.2s', watch => '{{pgbench_history}}', {arguments})"
        ));
        session.assert_query(
            &format!(
                "SELECT count(*) >= 2, sum(t.transactions) = r.transactions, sum(t.wal_bytes) = r.wal_bytes, r.xids = r.transactions,
                        max(t.elapsed) = r.elapsed, max(size_bytes) = pg_total_relation_size('pgbench_history'), max(hit_rate) > 0.5, notes
                 FROM bench_lab.timeline t JOIN bench_lab.runs r USING (run_id) WHERE run_id = {run_id}
                 GROUP BY r.transactions, r.wal_bytes, r.xids, r.elapsed, notes"
            ),
            "t|t|t|t|t|t|t|",
        );
        session.assert_query(
            &format!(
                "SELECT count(*), bool_and(calls = transactions AND (statement IN ('BEGIN', 'END') OR server_calls = calls AND server_mean_ms < s.mean_ms)), abs(sum(s.mean_ms) / r.mean_ms - 1) < 0.1
                 FROM bench_lab.statements s JOIN bench_lab.runs r USING (run_id) WHERE run_id = {run_id} GROUP BY r.mean_ms"
            ),
            "7|t|t",
        );
    }
    session.assert_query("SELECT calls FROM pg_stat_statements WHERE query = 'SELECT $1::name'", "1");
    let has_wal_counters = if session.get_major_version() >= 14 { "t" } else { "" };
    session.assert_query("SELECT sum(wal_records) > sum(transactions) FROM bench_lab.timeline", has_wal_counters);
    session.execute("CALL bench_run('SELECT pg_sleep(0.2)', duration => '1s')");
    session
        .assert_query("SELECT wait_event, percent > 70 FROM bench_lab.activity WHERE run_id = 3 LIMIT 1", "PgSleep|t");
}

#[test]
fn notes_report_measurement_warnings() {
    let cluster = Cluster::start();
    let (mut session, mut snapshot_holder) = (cluster.connect(), cluster.connect());
    let mut run_and_get_notes = |arguments: &str| {
        session.query_text(&format!("CALL bench_run({arguments})")).rsplit('|').next().unwrap().to_owned()
    };
    assert_eq!(
        run_and_get_notes("'SELECT txid_current(); CHECKPOINT', transactions_per_client => 1"),
        "a checkpoint occurred during the run"
    );
    assert_eq!(
        run_and_get_notes("'SELECT pg_sleep(0.02)', rate => 1000, duration => '0.5s'"),
        "the rate was not reached"
    );
    snapshot_holder.hold_snapshot();
    assert!(
        run_and_get_notes("'SELECT txid_current()', transactions_per_client => 500")
            .starts_with("the xmin horizon was held back")
    );
    // A script with no SQL saturates the driver's CPU, provided that the driver has a core to itself.
    wait_until("the driver is saturated", WAIT_TIMEOUT * 4, || {
        run_and_get_notes("'\\set n 1', driver => 'connections', duration => '150ms'").contains("CPU was saturated")
    });
}

#[test]
fn flushed_results_survive_crash() {
    let cluster = Cluster::start();
    let mut session = cluster.connect();
    session.execute("SELECT bench_start('\\sleep 1 ms', duration => '1h')");
    wait_until("the timeline is flushed", WAIT_TIMEOUT, || {
        session.query_number("SELECT count(*) FROM bench_lab.timeline") > 0.0
    });
    cluster.run_pg_ctl(&["restart", "-m", "immediate"]);
    cluster.connect().assert_query(
        "SELECT DISTINCT status, r.tps > 0, t.tps > 0 FROM bench_lab.runs r JOIN bench_lab.timeline t USING (run_id)",
        "crashed|t|t",
    );
}

#[test]
fn export_import_preserves_results_and_enforces_ownership() {
    let (source_cluster, destination_cluster) = (Cluster::start(), Cluster::start());
    let mut source = source_cluster.connect();
    source
        .execute("CALL bench_sweep('{\"script\": \"SELECT 1\", \"duration\": \"0.1s\"}', '{\"clients\": [1, 2]}', 2)");
    // These fractions need 17 significant digits to round-trip.
    source.execute(
        "INSERT INTO bench_lab.timeline_store (run_id, number, elapsed, hit_rate)
         SELECT 1, n, n * interval '1 min', n / (n + 1.0::float8) FROM generate_series(100, 300) n",
    );
    let export = source.query_text(
        "SET IntervalStyle = sql_standard; SET extra_float_digits = -3;
         SELECT quote_literal(bench_export(experiment_id => 1))",
    );
    source.execute("RESET ALL");

    let mut admin = destination_cluster.connect();
    admin.execute_script(
        "CREATE ROLE tester LOGIN; SELECT bench_grant('tester');\nCALL bench_run('SELECT 2', duration => '0.2s')",
    );
    let mut tester = destination_cluster.connect_as("tester", "postgres");
    tester.assert_query(&format!("SELECT bench_import({export})"), "1");
    let contents_sql = "SELECT to_jsonb(e) - 'owner' - 'imported_at' FROM bench_lab.experiments e;
                    SELECT variant, x, repeat, metric, value, to_jsonb(r) - 'run_id' - 'owner' - 'imported_at'
                    FROM bench_lab.measurements JOIN bench_lab.runs r USING (run_id) ORDER BY 1, 2, 3, 4;
                    SELECT to_jsonb(t) - 'run_id' FROM bench_lab.timeline t; SELECT to_jsonb(s) - 'run_id' FROM bench_lab.statements s;
                    SELECT bench_plot(experiment_id => 1)";
    tester.assert_query(contents_sql, &source.query_text(contents_sql));
    assert_eq!(tester.query_text("SELECT bench_plot(experiment_id => 1)").matches(" |#").count(), 2);
    assert!(admin.query_text("SELECT bench_plot(1, metric => 'p99_ms')").contains("0.2 s |####"));

    for call in ["bench_export(1)", "bench_plot(1)", "bench_forget(run_id => 1)"] {
        tester.assert_error(&format!("SELECT {call}"), "42704", "run 1");
    }
    tester.assert_query("SELECT bench_forget(older_than => '1 day'), bench_forget(older_than => '0')", "0|1");
    admin.assert_query("SELECT run_id, (SELECT count(DISTINCT run_id) FROM bench_lab.timeline), (SELECT count(*) FROM bench_lab.measurements) FROM bench_lab.runs", "1|1|0");
    admin.assert_query("SELECT bench_import(bench_export(1))", "6");
}

#[test]
fn short_run_records_complete_counters() {
    let cluster = Cluster::start();
    let mut session = cluster.connect();
    session.execute("CREATE TABLE t (filler text); ALTER TABLE t ALTER filler SET STORAGE PLAIN");
    // Each transaction adds one block.
    let call =
        "CALL bench_run($$INSERT INTO t VALUES (repeat('x', 8000))$$, clients => 4, transactions_per_client => 100";
    let from_clause = "FROM bench_lab.timeline WHERE run_id = (SELECT max(run_id) FROM bench_lab.runs)";
    for driver in DRIVERS.repeat(3) {
        session.execute(&format!("{call}, driver => '{driver}')"));
        session.assert_query(&format!("SELECT sum(blocks_hit) >= 400 {from_clause}"), "t");
        if session.get_major_version() >= 16 {
            session.assert_query(&format!("SELECT sum(backend_writes) BETWEEN 300 AND 700 {from_clause}"), "t");
        }
        if session.get_major_version() >= 14 {
            session.assert_query(&format!("SELECT sum(wal_records) BETWEEN 800 AND 1000 {from_clause}"), "t");
        }
    }
    let _pooler = start_pooler(&cluster, 6432, "pool_mode = transaction");
    session.execute(&format!("{call}, target => '{}')", cluster.get_connection_string(6432)));
    assert_eq!(get_warning_codes(&mut session), ["counters_delayed"]);
}

#[test]
fn recorder_reconnects_or_reports_incomplete_recording() {
    let cluster = Cluster::start();
    let mut session = cluster.connect();
    session.execute_script("CREATE DATABASE other;\nCREATE ROLE app LOGIN");
    let target = cluster.get_connection_string(5432).replace("user=postgres dbname=postgres", "user=app dbname=other");
    let terminate_sql = "SELECT count(pg_terminate_backend(pid)) FROM pg_stat_activity
                     WHERE usename = 'app' AND state = 'idle' AND query LIKE '%pg_stat_get_activity%'";
    for (login_option, expected, expected_codes) in
        [("LOGIN", "t", &[][..]), ("NOLOGIN", "f", &["recording_incomplete"])]
    {
        let run_id = session.query_text(&format!(
            "SELECT bench_start('SELECT pg_sleep(0.01)', duration => '1.5s', target => '{target}')"
        ));
        session.execute(&format!("ALTER ROLE app {login_option}"));
        wait_until("the recorder's connection is terminated", WAIT_TIMEOUT, || {
            session.query_number(terminate_sql) == 1.0
        });
        session.execute(&format!("CALL bench_wait({run_id})"));
        session.assert_query(&format!("SELECT xids IS NOT NULL {FROM_LAST_RUN}"), expected);
        assert_eq!(get_warning_codes(&mut session), expected_codes);
    }
}

#[test]
fn export_without_newer_columns_is_imported_with_notes() {
    let cluster = Cluster::start();
    let mut session = cluster.connect();
    session.execute("CALL bench_run('SELECT txid_current(); CHECKPOINT', transactions_per_client => 1)");
    session.execute(
        "SELECT bench_import(jsonb_set(document, '{runs, 0, run}', (document #> '{runs, 0, run}')
                    - '{threads, continue_on_error, warnings, parallel_workers_planned, parallel_workers_launched, row_count}'::text[]))
         FROM bench_export(1) document",
    );
    session.assert_query(
        "SELECT warnings -> 0 ->> 'code', html_report(run_id => run_id) ~ 'Warning: a checkpoint' FROM bench_lab.runs ORDER BY run_id",
        "checkpoint|t\n|t",
    );
}
