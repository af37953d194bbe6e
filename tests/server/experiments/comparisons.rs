//! Sweeps and comparisons.

use crate::support::cluster::{Cluster, WAIT_TIMEOUT, get_bin_directory, wait_until};
use crate::support::html::render_and_check_report;
use crate::support::session::Session;

#[test]
fn sweep_applies_grid_values_and_before_each_to_every_run() {
    let cluster = Cluster::start();
    let mut session = cluster.connect();
    session.execute("CREATE TABLE seen (v text); CREATE TABLE starts (n serial)");
    let row = session.query_text(
        r#"CALL bench_sweep('{"script": "INSERT INTO seen VALUES (current_setting(''work_mem'') || '' :tag :client_id'')", "transactions_per_client": 1}',
                            '{"clients": [1, 2], "work_mem": ["1MB", "2MB"], "variables": {"tag": ["x"]}}', 2, 'INSERT INTO starts DEFAULT VALUES')"#,
    );
    assert!(row.starts_with("1|done|") && row.contains("had the most throughput"), "{row}");
    session.assert_query(
        "SELECT v, count(*) FROM seen GROUP BY 1 ORDER BY 1",
        "1MB x 0|4\n1MB x 1|2\n2MB x 0|4\n2MB x 1|2",
    );
    session.assert_query("SELECT count(*) FROM starts", "8");
    session.assert_query(
        "SELECT variant, x, count(*) FROM bench_lab.measurements m JOIN bench_lab.runs r USING (run_id)
         WHERE metric = 'tps' AND value = tps AND x = clients GROUP BY 1, 2 ORDER BY 1, 2",
        "tag=x, work_mem=1MB|1|2\ntag=x, work_mem=1MB|2|2\ntag=x, work_mem=2MB|1|2\ntag=x, work_mem=2MB|2|2",
    );
}

#[test]
fn comparison_detects_slowdown_from_randomized_pairs() {
    let cluster = Cluster::start();
    let mut session = cluster.connect();
    let build_compare_sql = |pair_count| {
        format!(
            r#"CALL bench_compare('{{"script": "\\sleep :ms ms", "transactions_per_client": 2}}', '{{"variables": {{"ms": 20}}}}', '{{"variables": {{"ms": 40}}}}', {pair_count})"#
        )
    };
    assert!(session.query_text(&build_compare_sql(24)).starts_with("1|slower|0."));
    session.assert_query(
        "SELECT count(*), count(DISTINCT sides) FROM (SELECT string_agg(label, '' ORDER BY run_id) AS sides FROM bench_lab.runs GROUP BY seed) pairs",
        "24|2",
    );
    session.assert_query(
        "SELECT abs(exp(sum(ln(tps) * CASE label WHEN 'b' THEN 1 ELSE -1 END) / 24) - (result ->> 'ratio')::float8) < 0.0001
         FROM bench_lab.runs JOIN bench_lab.experiments USING (experiment_id) GROUP BY result",
        "t",
    );
    assert!(session.query_text(&build_compare_sql(5)).starts_with("2|inconclusive|0."));
    session.assert_query(r#"CALL bench_compare('{"script": "SELECT 1 / :n", "duration": "0.1s"}', '{"variables": {"n": 1}}', '{"variables": {"n": 0}}')"#, "3|inconclusive|||");
    session.assert_query(
        "SELECT outcome, finding ~ 'division by zero' FROM bench_lab.experiments WHERE experiment_id = 3",
        "failed|t",
    );
}

/// Runs bench_compare on variants `a` and `b`, and returns the verdict and the finding.
fn run_comparison(session: &mut Session, run_json: &str, a: &str, b: &str) -> (String, String) {
    let row = session.query_text(&format!(
        "CALL bench_compare($j${run_json}$j$, $j${a}$j$, $j${b}$j$, pairs => 6, threshold => 0.1)"
    ));
    let columns: Vec<&str> = row.split('|').collect();
    let finding =
        session.query_text(&format!("SELECT finding FROM bench_lab.experiments WHERE experiment_id = {}", columns[0]));
    (columns[1].to_owned(), finding)
}

#[test]
fn verdict_accounts_for_skipped_and_failed_transactions() {
    let cluster = Cluster::start();
    let mut session = cluster.connect();
    // One client can sustain at most a third of this rate.
    let run_json = r#"{"script": "\\sleep 30 ms", "rate": 100, "latency_limit": "20ms", "duration": "0.25s", "driver": "connections"}"#;
    let (verdict, finding) = run_comparison(&mut session, run_json, r#"{"clients": 30}"#, r#"{"clients": 1}"#);
    let skipped_count = session.query_text("SELECT sum(skipped) FROM bench_lab.runs WHERE label = 'b'");
    assert_eq!(verdict, "slower", "{finding}");
    assert!(
        finding.contains("fraction of completed") && finding.contains(&format!("b had {skipped_count} skipped")),
        "{finding}"
    );

    // b has the higher tps, but half of its transactions fail.
    session.execute(
        "CREATE SEQUENCE counter; CREATE FUNCTION fail_alternately() RETURNS void LANGUAGE plpgsql AS $$ BEGIN
                     IF nextval('counter') % 2 = 0 THEN RAISE serialization_failure; END IF; END $$",
    );
    let (a, b) = (r#"{"script": "SELECT pg_sleep(0.02)"}"#, r#"{"script": "SELECT fail_alternately()"}"#);
    let (verdict, finding) = run_comparison(&mut session, r#"{"transactions_per_client": 4}"#, a, b);
    assert_eq!(verdict, "inconclusive", "{finding}");
    assert!(finding.contains("b completed less") && finding.contains("b had 12 failed (50%) of 24"), "{finding}");
}

#[test]
fn slow_query_gets_verdict_and_empty_run_gets_hint() {
    let cluster = Cluster::start();
    let mut session = cluster.connect();
    let (a, b) = (r#"{"script": "SELECT pg_sleep(0.08)"}"#, r#"{"script": "SELECT pg_sleep(0.01)"}"#);
    let (verdict, finding) = run_comparison(&mut session, r#"{"duration": "0.05s"}"#, a, b);
    assert_eq!(verdict, "faster", "{finding}");

    let (verdict, finding) =
        run_comparison(&mut session, r#"{"script": "SELECT 1", "duration": "0.02s"}"#, r#"{"rate": 0.001}"#, "{}");
    assert_eq!(verdict, "inconclusive", "{finding}");
    assert!(finding.contains("No transaction completed: a in 6 of 6 runs. Raise duration"), "{finding}");
}

#[test]
fn comparisons_and_sweeps_report_differing_row_counts() {
    let cluster = Cluster::start();
    let mut session = cluster.connect();
    session.execute(
        "CREATE SCHEMA loaded CREATE TABLE events (id int); CREATE SCHEMA empty CREATE TABLE events (id int);
         INSERT INTO loaded.events SELECT generate_series(1, 5000)",
    );
    let (loaded, empty) = (r#"{"settings": {"search_path": "loaded"}}"#, r#"{"settings": {"search_path": "empty"}}"#);
    let build_run_json = |driver| {
        format!(
            r#"{{"script": "SELECT id FROM events WHERE id % 10 = 0", "transactions_per_client": 3, "driver": "{driver}"}}"#
        )
    };
    for driver in ["workers", "connections"] {
        let (verdict, finding) = run_comparison(&mut session, &build_run_json(driver), loaded, empty);
        assert_eq!(verdict, "inconclusive", "{finding}");
        assert!(finding.contains("different work: 500 rows per transaction with a, and 0 with b"), "{finding}");
    }
    assert!(!run_comparison(&mut session, &build_run_json("workers"), loaded, loaded).1.contains("different"));
    let row = session.query_text(&format!(
        r#"CALL bench_sweep('{}', '{{"search_path": ["loaded", "empty"]}}', 2)"#,
        build_run_json("workers")
    ));
    assert!(row.contains("different work: 500 rows per transaction with search_path=loaded, and 0 with"), "{row}");
}

#[test]
fn sweep_ranks_only_rates_within_latency_limit() {
    let cluster = Cluster::start();
    let run_json = r#"{"script": "\\sleep 10 ms", "duration": "0.5s", "latency_limit": "200ms"}"#;
    let mut session = cluster.connect();
    let row = session.query_text(&format!(r#"CALL bench_sweep('{run_json}', '{{"rate": [20, 400]}}', 1)"#));
    assert!(row.starts_with("1|done|Only rate=20 stayed within latency_limit"), "{row}");
    assert!(row.contains("missed latency_limit: rate=400 (") && row.contains(" skipped ("), "{row}");
    assert!(row.contains(" of 2 runs, the rate was not reached."), "{row}");
    let row = session.query_text(&format!(r#"CALL bench_sweep('{run_json}', '{{"rate": [20, 30, 400]}}', 1)"#));
    assert!(row.contains("The highest rate that stayed within latency_limit is 30."), "{row}");
}

#[test]
fn each_variant_is_stored_and_reported_with_its_server() {
    let (local, old_cluster) = (
        Cluster::start_with_settings("work_mem = 7MB"),
        Cluster::start_without_extension(get_bin_directory("10"), "work_mem = 3MB"),
    );
    let (mut session, target) = (local.connect(), old_cluster.get_connection_string(5432));
    let [old_version, new_version] = [&old_cluster, &local]
        .map(|cluster| cluster.connect().query_text("SELECT split_part(current_setting('server_version'), ' ', 1)"));
    // Each transaction consumes one XID in variant a, and two in variant b.
    session.execute(&format!(
        r#"CALL bench_compare('{{"script": "SELECT txid_current()", "transactions_per_client": 40, "driver": "connections"}}',
                              '{{"target": "{target}"}}', '{{"clients": 2, "script": "SELECT txid_current(); SELECT txid_current()"}}', 2)"#
    ));
    session.assert_query(
        "SELECT variant, server FROM bench_lab.results ORDER BY 1",
        &format!("a|PostgreSQL {old_version}\nb|PostgreSQL {new_version}"),
    );
    let page = render_and_check_report(
        &mut session,
        "experiment_id => 1",
        &[
            &format!("<h3>a: PostgreSQL {old_version}"),
            &format!("<h3>b: PostgreSQL {new_version}"),
            "<td>work_mem</td><td>3MB</td><td>7MB</td>",
        ],
    );
    let xids_chart = page.split("<figcaption>xids per transaction").nth(1).unwrap().split("</figure>").next().unwrap();
    assert!(xids_chart.contains("<span>1</span>") && xids_chart.contains("<span>2</span>"), "{xids_chart}");
    assert!(!page.contains("<figcaption>xids<") && !page.contains("<figcaption>WAL<"));

    // This experiment has probes but no run.
    session.execute(
        r#"SELECT bench_define_experiment('mine', '{"takes_targets": true, "scratch": "none", "probes": "SELECT 1 AS one"}')"#,
    );
    session.execute(&format!(r#"CALL bench_experiment('mine', '{{"targets": [null, "{target}"]}}')"#));
    render_and_check_report(
        &mut session,
        "experiment_id => 2",
        &[&format!("<h3>PostgreSQL {old_version}"), "<dd>3MB</dd>", "<dd>7MB</dd>"],
    );
}

#[test]
fn html_report_shows_settings_changed_by_before_each() {
    let cluster = Cluster::start();
    let mut session = cluster.connect();
    session.execute(
        r#"CALL bench_compare('{"script": "SELECT 1", "transactions_per_client": 1}', pairs => 1, before_each => $$
               SELECT CASE :variant WHEN 'a' THEN 64 ELSE 2048 END AS size_mb \gset
               ALTER SYSTEM SET max_wal_size = :size_mb;
               SELECT pg_reload_conf();
               \sleep 300 ms$$)"#,
    );
    render_and_check_report(&mut session, "experiment_id => 1", &["<td>max_wal_size</td><td>64MB</td><td>2GB</td>"]);
}

#[test]
fn built_in_script_sweep_and_comparison_run_on_standby() {
    let primary = Cluster::start();
    let mut session = primary.connect();
    session.execute("CALL bench_init()");
    let standby = primary.start_standby("");
    let target = standby.get_connection_string(5432);
    let run_json = r#"{"script": "select-only", "transactions_per_client": 10, "driver": "connections"}"#;
    let vacuum_count_sql = "SELECT vacuum_count FROM pg_stat_user_tables WHERE relname = 'pgbench_accounts'";
    let initial_count = session.query_number(vacuum_count_sql);
    session.execute(&format!(
        r#"CALL bench_sweep('{run_json}'::jsonb || '{{"target": "{target}"}}', '{{"clients": [1, 2]}}', 1)"#
    ));
    session.execute(&format!(r#"CALL bench_compare('{run_json}', '{{}}', '{{"target": "{target}"}}', 1)"#));
    session.assert_query("SELECT string_agg(outcome, ' ') FROM bench_lab.experiments", "done done");
    session.assert_query("SELECT sum(transactions) FROM bench_lab.runs WHERE target IS NOT NULL", "40");
    wait_until("the primary's pgbench_accounts is vacuumed", WAIT_TIMEOUT, || {
        session.query_number(vacuum_count_sql) > initial_count
    });
}
