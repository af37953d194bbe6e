//! HTML reports, and the escaping of identifiers in reports and advice.

use crate::support::cluster::Cluster;
use crate::support::html::{create_special_character_tables, render_and_check_report};

#[test]
fn special_characters_are_escaped_in_html_and_advice() {
    let cluster = Cluster::start();
    let mut session = cluster.connect();
    session.execute("SELECT bloat_snapshot(); UPDATE bench_lab.thresholds SET warning = 1 WHERE name IN ('table_bloat', 'index_bloat')");
    create_special_character_tables(&mut session);
    session.execute("SELECT bloat_snapshot()");
    render_and_check_report(
        &mut session,
        "",
        &["&lt;script&gt;alert(1)", "Gr&#246;&#223;e &#34920;", "Bloat by block range", "dead tuples"],
    );
    let advice = session.query_rows("SELECT advice FROM bloat_alerts()");
    assert_eq!(advice.len(), 10);
    advice.iter().for_each(|statement| session.execute(statement));
    session.assert_query("SELECT count(advice), 'kept'::regclass FROM bloat_report('public')", "0|kept");
}

#[test]
fn html_report_renders_runs_sweeps_and_comparisons() {
    let cluster = Cluster::start();
    let mut session = cluster.connect();
    session.execute("SELECT bench_start($$SELECT '</pre><script>'$$, duration => '2.5s', label => '<img>')");
    render_and_check_report(&mut session, "run_id => 1", &["still running"]);
    session.execute_script("SELECT pg_sleep(0.3);\nCHECKPOINT;\nCALL bench_wait(1)");
    let transaction_count = session.query_text("SELECT to_char(transactions, 'FM999,999,999') FROM bench_lab.runs");
    render_and_check_report(
        &mut session,
        "run_id => 1",
        &[&transaction_count, "&lt;/pre&gt;&lt;script&gt;", "class=\"mark\"", "Latency distribution", "fsync"],
    );

    let run_json = r#"'{"script": "SELECT 1", "duration": "0.05s"}'"#;
    session.execute(&format!(r#"CALL bench_sweep({run_json}, '{{"clients": [1, 2]}}')"#));
    render_and_check_report(
        &mut session,
        "experiment_id => 1",
        &["had the most throughput", "class=\"interval\"", ">clients<"],
    );
    session.execute(&format!(
        r#"CALL bench_compare({run_json}, '{{}}', '{{"script": "SELECT pg_sleep(0.005)"}}', pairs => 6)"#
    ));
    render_and_check_report(
        &mut session,
        "experiment_id => 2",
        &["b is slower than a", "no difference", "tps in each pair"],
    );
    session.execute("SELECT bench_import(bench_export(experiment_id => 1))");
    render_and_check_report(
        &mut session,
        "experiment_id => 1, beside => '{3}'",
        &["Experiment 1 vs. 3", "(experiment 3)"],
    );
    session.assert_error("SELECT html_report(run_id => 999)", "42704", "run 999 does not exist");
    session.assert_error(
        "SELECT html_report(experiment_id => 1, beside => '{9}')",
        "42704",
        "experiment 9 does not exist",
    );
}
