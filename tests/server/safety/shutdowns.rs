//! bench_stop, pg_terminate_backend, a shutdown and DROP DATABASE end runs and experiments promptly, even when the
//! target is unresponsive.

use std::time::{Duration, Instant};

use crate::support::cluster::{Cluster, WAIT_TIMEOUT, get_env_directory, wait_until};
use crate::support::runs::{FROM_WORKERS, wait_for_transactions};
use crate::support::session::Session;

const STOP_TIMEOUT: Duration = Duration::from_secs(5);
const SCRATCH_OBJECTS_SQL: &str = "SELECT nspname FROM pg_namespace WHERE nspname ~ 'scratch' UNION ALL SELECT datname FROM pg_database WHERE datname ~ 'scratch'";

fn start_target() -> Cluster {
    Cluster::start_without_extension(get_env_directory("PG_BENCH_LAB_BIN"), "")
}

#[track_caller]
fn assert_within_stop_timeout(description: &str, action: impl FnOnce()) {
    let started = Instant::now();
    action();
    assert!(started.elapsed() < STOP_TIMEOUT, "{description} took {:?}", started.elapsed());
}

/// Starts a run or an experiment on `target`, and returns the `bench_stop` argument that identifies it.
fn start_job(session: &mut Session, is_experiment: bool, target: &Cluster) -> String {
    let (target, run_options) =
        (target.get_connection_string(5432), r#""script": "SELECT 1", "clients": 20, "rate": 2000, "duration": "1h""#);
    session.execute(&format!(
        r#"SELECT bench_define_experiment('mine', '{{"takes_targets": true, "workload": {{"run": {{{run_options}}}}}}}')"#
    ));
    let start_sql = if is_experiment {
        format!(r#"SELECT 'experiment_id => ' || bench_experiment_start('mine', '{{"targets": ["{target}"]}}')"#)
    } else {
        format!("SELECT bench_start('SELECT 1', clients => 20, rate => 2000, duration => '1h', target => '{target}')")
    };
    let stop_argument = session.query_text(&start_sql);
    wait_for_transactions(session);
    stop_argument
}

#[test]
fn unresponsive_target_does_not_delay_stop_terminate_or_shutdown() {
    let (local, target) = (Cluster::start(), start_target());
    for is_experiment in [false, true] {
        for stop_method in ["stop", "terminate", "shutdown"] {
            let mut session = local.connect();
            let stop_argument = start_job(&mut session, is_experiment, &target);
            let _suspended = target.suspend();
            std::thread::sleep(Duration::from_millis(300));
            assert_within_stop_timeout(&format!("{stop_method} of {stop_argument}"), || match stop_method {
                "stop" => session.assert_query(&format!("SELECT bench_stop({stop_argument})"), "t"),
                "terminate" => {
                    session.execute(&format!("SELECT pg_terminate_backend(pid) {FROM_WORKERS}"));
                    wait_until("the workers have exited", WAIT_TIMEOUT, || {
                        session.query_text(&format!("SELECT pid {FROM_WORKERS}")).is_empty()
                    });
                }
                _ => local.run_pg_ctl(&["restart", "-m", "fast"]),
            });
        }
    }
    let mut session = local.connect();
    session.assert_query("SELECT DISTINCT status IN ('stopped', 'failed') FROM bench_lab.runs", "t");
    session.execute(r#"CALL bench_experiment('failed_inserts', '{"attempts": 2}')"#);
    target.connect().assert_query(SCRATCH_OBJECTS_SQL, "");
}

#[test]
fn unresponsive_target_fails_run_and_honors_statement_timeout() {
    let (local, target) = (Cluster::start(), start_target());
    let (mut session, connection_string) = (local.connect(), target.get_connection_string(5432) + " connect_timeout=2");
    session.execute(&format!(
        "SELECT bench_start('SELECT 1', rate => 100, duration => '2s', target => '{connection_string}')"
    ));
    wait_for_transactions(&mut session);
    let _suspended = target.suspend();
    session.execute("SET statement_timeout = '30s'");
    session.assert_error("CALL bench_wait(1)", "08006", "does not respond");
    session.execute("SET statement_timeout = 300");
    assert_within_stop_timeout("bench_init", || {
        _ = session.assert_error(&format!("CALL bench_init(target => '{connection_string}')"), "57014", "timeout")
    });
}

#[test]
fn unresponsive_host_in_host_list_is_skipped() {
    let (local, first_host) = (Cluster::start(), start_target());
    let _suspended = first_host.suspend();
    let target =
        format!("host={},{} user=postgres connect_timeout=1", first_host.path().display(), local.path().display());
    let mut session = local.connect();
    session.execute(&format!(
        "CALL bench_run('SELECT 1', clients => 3, transactions_per_client => 2, target => '{target}')"
    ));
    session.assert_query("SELECT transactions FROM bench_lab.runs", "6");
}

#[test]
fn locked_scratch_table_on_target_does_not_delay_shutdown() {
    let (local, target) = (Cluster::start(), start_target());
    let mut session = local.connect();
    start_job(&mut session, true, &target);
    let mut blocker = target.connect();
    let schema = blocker.query_text(SCRATCH_OBJECTS_SQL);
    blocker.execute_script(&format!("CREATE TABLE {schema}.t ();\nBEGIN; LOCK {schema}.t"));
    assert_within_stop_timeout("the shutdown", || local.run_pg_ctl(&["stop", "-m", "fast"]));
}

#[test]
fn shutdown_removes_scratch_schemas_and_databases() {
    let cluster = Cluster::start();
    for (mode, scratch_kind) in [("fast", "schema"), ("fast", "database"), ("smart", "schema")] {
        let mut session = cluster.connect();
        session.execute(&format!(
            r#"SELECT bench_define_experiment('mine', '{{"scratch": "{scratch_kind}", "setup": "CREATE TABLE t ()",
                   "workload": {{"run": {{"script": "TABLE t", "driver": "connections", "rate": 100, "duration": "1h"}}}}}}')"#
        ));
        session.execute("SELECT bench_experiment_start('mine')");
        wait_for_transactions(&mut session);
        drop(session);
        assert_within_stop_timeout(mode, || cluster.run_pg_ctl(&["restart", "-m", mode]));
        cluster.connect().assert_query(SCRATCH_OBJECTS_SQL, "");
    }
    cluster
        .connect()
        .assert_query("SELECT DISTINCT finding, leftovers FROM bench_lab.experiments", "Stopped before completion.|");
}

#[test]
fn forced_drop_database_terminates_experiment() {
    let cluster = Cluster::start();
    let mut admin = cluster.connect();
    admin.execute("CREATE DATABASE dropped");
    let mut session = cluster.connect_as("postgres", "dropped");
    session.execute("CREATE EXTENSION pg_bench_lab");
    session.execute(r#"SELECT bench_experiment_start('failed_inserts', '{"attempts": 1000000}')"#);
    wait_until("the experiment runs", WAIT_TIMEOUT, || {
        session.query_text("SELECT phase FROM bench_lab.progress").starts_with("repeat")
    });
    admin.execute("DROP DATABASE dropped WITH (FORCE)");
}

#[test]
fn session_timeouts_exempt_waiting_caller_and_are_reported_for_clients() {
    let cluster = Cluster::start();
    let mut session = cluster.connect();
    session.assert_error("CALL bench_run('LISTEN events')", "0A000", "LISTEN cannot run");
    let setting =
        if session.get_major_version() >= 14 { "idle_session_timeout" } else { "idle_in_transaction_session_timeout" };
    let script = if session.get_major_version() >= 14 {
        r"SELECT 1;\n\\sleep 1 s\nSELECT 1"
    } else {
        r"BEGIN;\n\\sleep 1 s\nEND"
    };
    let run_sql =
        format!(r#"CALL bench_run(E'{script}', driver => 'connections', settings => '{{"{setting}": "400ms"}}')"#);
    let error = session.try_query_rows(&run_sql).unwrap_err();
    assert!(error.as_db_error().unwrap().message().contains("terminating connection due to idle"), "{error:?}");
    if session.get_major_version() >= 17 {
        session.execute("SET transaction_timeout = '1s'");
        session.execute("CALL bench_run('SELECT 1', rate => 10, duration => '1.5s')");
        session.execute("SET pg_bench_lab.max_scan_rate = '1MB'");
        session.assert_query("SELECT bloat_snapshot()", "1");
    }
}
