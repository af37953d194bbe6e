//! Experiments access only their scratch schema or database, and do not change the settings of pooled connections.

use crate::support::cluster::Cluster;
use crate::support::pooler::start_pooler;
use crate::support::session::Session;

fn start_with_unrelated_table() -> (Cluster, Session) {
    let cluster = Cluster::start();
    let mut session = cluster.connect();
    session.execute("CREATE TABLE t AS SELECT generate_series(1, 100) AS id");
    (cluster, session)
}

fn run_definition(session: &mut Session, definition: &str) -> String {
    session.execute(&format!("SELECT bench_define_experiment('mine', $json${definition}$json$)"));
    let experiment_id = session.query_text("CALL bench_experiment('mine')").split('|').next().unwrap().to_owned();
    format!("FROM bench_lab.measurements WHERE experiment_id = {experiment_id}")
}

#[test]
fn run_level_target_is_rejected_with_scratch_schema() {
    let (cluster, mut session) = start_with_unrelated_table();
    let run_json = format!(r#""run": {{"target": "{}"}}"#, cluster.get_connection_string(5432));
    for fragment in
        [format!(r#""variants": [{{"name": "far", {run_json}}}]"#), format!(r#""workload": {{{run_json}}}"#)]
    {
        let definition = format!(r#"{{{fragment}, "probes": "DROP TABLE IF EXISTS t"}}"#);
        session.assert_error(&format!("SELECT bench_define_experiment('mine', '{definition}')"), "22023", "target");
        // Simulate a definition stored by an earlier release.
        session.execute(&format!("TRUNCATE bench_lab.definition_store; INSERT INTO bench_lab.definition_store VALUES ('mine', 'postgres', '{definition}')"));
        session.assert_error("CALL bench_experiment('mine')", "22023", "target");
    }
    session.assert_query("SELECT count(*) FROM t", "100");
}

#[test]
fn settings_cannot_move_workers_out_of_scratch_schema() {
    let (_cluster, mut session) = start_with_unrelated_table();
    let build_definition = |settings: &str| {
        format!(
            r#"{{"setup": "CREATE TABLE t AS SELECT 1 AS id", "probes": "SELECT count(*) AS row_count FROM t",
                 "workload": {{"run": {{"script": "DELETE FROM t", "transactions_per_client": 1, "settings": {settings}}}}}}}"#
        )
    };
    let from_clause = run_definition(&mut session, &build_definition("null"));
    session.assert_query(&format!("SELECT value {from_clause} AND metric = 'row_count'"), "0");
    let variant_definition =
        r#"{"variants": [{"name": "a", "settings": {"search_path": "public"}}], "probes": "DELETE FROM t"}"#;
    for definition in [&build_definition(r#"{"search_path": "public"}"#), variant_definition] {
        session.execute(&format!("SELECT bench_define_experiment('mine', '{definition}')"));
        session.assert_error("CALL bench_experiment('mine')", "55000", "is not the scratch schema");
    }
    session.assert_query("SELECT count(*) FROM t", "100");
}

#[test]
fn both_drivers_and_recorder_use_scratch_database() {
    let (_cluster, mut session) = start_with_unrelated_table();
    for driver in ["workers", "connections"] {
        let from_clause = run_definition(
            &mut session,
            &format!(
                r#"{{"scratch": "database", "setup": ["CREATE TABLE t AS SELECT generate_series(1, 5) AS id", {{"init": {{}}}}],
                     "workload": [{{"run": {{"script": "DELETE FROM t", "driver": "{driver}", "transactions_per_client": 1}}}},
                                  {{"run": {{"script": "select-only", "driver": "{driver}", "duration": 0.2, "watch": ["pgbench_accounts"]}}}}],
                     "probes": "SELECT count(*) AS row_count FROM t"}}"#
            ),
        );
        session.assert_query(&format!("SELECT value {from_clause} AND metric = 'row_count'"), "0");
        session.assert_query("SELECT count(*) FROM t", "100");
        session.assert_query(
            "SELECT size_bytes > 10e6 FROM bench_lab.timeline WHERE run_id = (SELECT max(run_id) FROM bench_lab.runs)",
            "t",
        );
    }
}

#[test]
fn evict_is_restricted_to_scratch_schema() {
    let (_cluster, mut session) = start_with_unrelated_table();
    for scratch_override in [
        r#""parameters": {"scratch": {"default": "public"}}, "scratch": "none""#,
        r#""variants": [{"name": "v", "variables": {"scratch": "public"}}]"#,
    ] {
        session.execute(&format!(
            r#"SELECT bench_define_experiment('mine', '{{{scratch_override}, "workload": {{"evict": "t"}}}}')"#
        ));
        let result = format!("{:?}", session.try_query_rows("CALL bench_experiment('mine')"));
        assert!(result.contains("scratch schema"), "{result}");
    }
    session.assert_query("SELECT count(*) FROM bench_lab.measurements", "0");
}

#[test]
fn pooler_without_startup_options_is_rejected_with_settings_unchanged() {
    let (cluster, mut session) = start_with_unrelated_table();
    session.execute("CALL bench_init()");
    let _poolers = [(6432, "ignore_startup_parameters = options"), (6433, "")].map(|(port, extra_setting)| {
        start_pooler(&cluster, port, &format!("pool_mode = transaction\ndefault_pool_size = 1\n{extra_setting}"))
    });
    let changed_settings_sql =
        "SELECT name FROM pg_settings WHERE source = 'session' AND name NOT IN ('application_name', 'client_encoding')";
    let table_oid = session.query_text("SELECT 'pgbench_accounts'::regclass::oid");
    for (port, sqlstate) in [(6432, "55000"), (6433, "08001")] {
        let target = cluster.get_connection_string(port);
        let experiment_sql =
            format!(r#"CALL bench_experiment('bulk_load', '{{"scale": 1, "targets": ["{target}"]}}')"#);
        session.assert_error(&experiment_sql, sqlstate, "");
        let insert_run_sql = format!(
            r#"CALL bench_run('INSERT INTO t VALUES (0)', target => '{target}', settings => '{{"work_mem": "64MB"}}')"#
        );
        session.assert_error(&insert_run_sql, sqlstate, "");
        let run_json = format!(r#"{{"script": "select-only", "transactions_per_client": 1, "target": "{target}"}}"#);
        session.execute(&format!(r#"CALL bench_sweep('{run_json}', '{{"clients": [1]}}', 1)"#));
        cluster.connect_to_port(port, "postgres", "postgres").assert_query(changed_settings_sql, "");
    }
    session.assert_query("SELECT 'pgbench_accounts'::regclass::oid, count(*) FROM t", &format!("{table_oid}|100"));
    session.assert_query("SELECT count(leftovers) FROM bench_lab.experiments", "0");
}

#[test]
fn settings_are_verified_in_any_spelling_and_on_each_reconnection() {
    let (cluster, mut session) = start_with_unrelated_table();
    let settings = r#"{"work_mem": "65536", "DateStyle": "iso", "app.tenant": "it's", "log_disconnections": true}"#;
    session.execute(&format!(
        "CALL bench_run($$INSERT INTO t SELECT -1 WHERE current_setting('work_mem') = '64MB'$$, transactions_per_client => 3,
                        reconnect => true, settings => $${settings}$$, target => '{}')",
        cluster.get_connection_string(5432)
    ));
    session.assert_query("SELECT count(*) FROM t WHERE id = -1", "3");
}

#[test]
fn session_pool_serves_more_clients_than_pool_size() {
    let (cluster, mut session) = start_with_unrelated_table();
    for (port, pool_size) in [(6432, 1), (6433, 3)] {
        let _pooler =
            start_pooler(&cluster, port, &format!("default_pool_size = {pool_size}\nquery_wait_timeout = 10"));
        let target = cluster.get_connection_string(port);
        session.execute(&format!(
            "CALL bench_run('SELECT 1', clients => 4, transactions_per_client => 10, target => '{target}')"
        ));
    }
    session.assert_query("SELECT DISTINCT status, transactions, xids FROM bench_lab.runs", "done|40|0");
}
