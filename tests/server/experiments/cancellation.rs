//! A stop request cancels a job's statement, but no statement of its cleanup.

use crate::support::cluster::{Cluster, WAIT_TIMEOUT, wait_until};
use crate::support::runs::FROM_WORKERS;
use crate::support::session::Session;

const SCRATCH_SCHEMAS_SQL: &str = "SELECT nspname FROM pg_namespace WHERE nspname ~ 'scratch'";
const FROM_LAST_EXPERIMENT: &str = "FROM bench_lab.experiments ORDER BY experiment_id DESC LIMIT 1";

fn define_experiment(session: &mut Session, fields: &str) {
    session.execute(&format!(
        r#"SELECT bench_define_experiment('mine', $json${{"setup": "CREATE TABLE t ()", {fields}}}$json$)"#
    ));
}

fn wait_for_worker(session: &mut Session, condition: &str) {
    wait_until(condition, WAIT_TIMEOUT, || {
        session.query_number(&format!("SELECT count(*) {FROM_WORKERS} AND {condition}")) > 0.0
    });
}

#[test]
fn stop_cancels_lock_wait_and_finding_and_keeps_cleanup() {
    let cluster = Cluster::start();
    let (mut session, mut blocker) = (cluster.connect(), cluster.connect());
    // The workers' lock_timeout is 30 s.
    session.execute("SET statement_timeout = '10s'");
    define_experiment(&mut session, r#""probes": "SELECT 1 AS value", "finding": "SELECT pg_sleep(3600)""#);
    blocker.execute("BEGIN; LOCK bench_lab.measurement_store IN SHARE MODE");
    for (condition, next_blocker_sql) in [("wait_event = 'relation'", "COMMIT"), ("wait_event = 'PgSleep'", "SELECT")] {
        let experiment_id = session.query_text("SELECT bench_experiment_start('mine')");
        wait_for_worker(&mut session, condition);
        session.assert_query(&format!("SELECT bench_stop(experiment_id => {experiment_id})"), "t");
        session
            .assert_query(&format!("SELECT finding, leftovers {FROM_LAST_EXPERIMENT}"), "Stopped before completion.|");
        session.assert_query(SCRATCH_SCHEMAS_SQL, "");
        blocker.execute(next_blocker_sql);
    }
}

#[test]
fn stop_cancels_lock_wait_of_run_and_stores_its_status() {
    let cluster = Cluster::start();
    let (mut session, mut blocker) = (cluster.connect(), cluster.connect());
    session.execute("SET statement_timeout = '10s'");
    blocker.execute("BEGIN; LOCK bench_lab.timeline_store IN SHARE MODE");
    session.execute("SELECT bench_start('SELECT 1', rate => 20, duration => '1h')");
    wait_for_worker(&mut session, "wait_event = 'relation'");
    session.assert_query("SELECT bench_stop(1)", "t");
    session.assert_query(
        r#"SELECT status, transactions > 0, warnings @> '[{"code": "recording_incomplete"}]' FROM bench_lab.runs"#,
        "stopped|t|t",
    );
}

#[test]
fn cancel_during_blocked_cleanup_keeps_result_and_defers_drop() {
    let cluster = Cluster::start();
    let (mut session, mut blocker, mut caller) = (cluster.connect(), cluster.connect(), cluster.connect());
    define_experiment(&mut session, r#""probes": "SELECT 1 AS value FROM pg_advisory_lock(1)""#);
    blocker.execute("SELECT pg_advisory_lock(1)");
    let caller_pid = caller.query_text("SELECT pg_backend_pid()");
    let call =
        std::thread::spawn(move || caller.assert_error("CALL bench_experiment('mine')", "57014", "user request"));
    wait_for_worker(&mut session, "wait_event = 'advisory'");
    let schema = blocker.query_text(SCRATCH_SCHEMAS_SQL);
    blocker.execute(&format!("BEGIN; LOCK {schema}.t; SELECT pg_advisory_unlock(1)"));
    wait_for_worker(&mut session, "wait_event = 'relation' AND query ~ 'DROP TABLE'");

    // The cleanup retries after its own lock_timeout, which the server signals with SIGINT.
    let query_start = session.query_text(&format!("SELECT query_start {FROM_WORKERS}"));
    wait_for_worker(&mut session, &format!("wait_event = 'relation' AND query_start > '{query_start}'"));
    session.execute(&format!("SELECT pg_cancel_backend({caller_pid})"));
    call.join().unwrap();
    // Its remaining attempts would take about 30 s.
    session.execute("SET statement_timeout = '10s'");
    session.execute("CALL bench_wait(experiment_id => 1)");
    session.assert_query(&format!("SELECT outcome, leftovers IS NOT NULL {FROM_LAST_EXPERIMENT}"), "done|t");
    blocker.execute("COMMIT");
    session.execute("CALL bench_experiment('mine')");
    session.assert_query(SCRATCH_SCHEMAS_SQL, "");
}
