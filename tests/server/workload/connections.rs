//! Features of the "connections" driver: pipelines, reconnect, and multiple clients per worker.

use crate::support::cluster::{Cluster, WAIT_TIMEOUT, wait_until};
use crate::support::runs::{SEEN_VALUES_SQL, assert_balances_consistent, start_with_seen_table, wait_for_transactions};

fn build_run_sql(script: &str, arguments: &str) -> String {
    format!("CALL bench_run($script${script}$script$, driver => 'connections', {arguments})")
}

#[test]
fn pipelines_execute_retry_and_report_failed_line() {
    let (_cluster, mut session) = start_with_seen_table();
    let script = "\\set n :n + 1\n\\startpipeline\nINSERT INTO seen VALUES ('a' || :n::int);\n\\syncpipeline\nBEGIN;
                  INSERT INTO seen VALUES ('b' || conflict(:n));\nINSERT INTO seen VALUES ('c' || 6 / (4 - :n));\nCOMMIT;\n\\endpipeline";
    let build_arguments = |mode, transaction_count| {
        format!(
            "mode => '{mode}', transactions_per_client => {transaction_count}, max_tries => 2, variables => '{{\"n\": 0}}'"
        )
    };
    if session.get_major_version() < 14 {
        session.assert_error(
            &build_run_sql(script, &build_arguments("prepared", 1)),
            "0A000",
            "script line 2: pipelines require",
        );
        return;
    }
    session.execute("CREATE FUNCTION conflict(n int) RETURNS int LANGUAGE plpgsql AS $$ BEGIN IF n = 1 THEN RAISE deadlock_detected; END IF; RETURN n; END $$");
    for mode in ["extended", "prepared"] {
        session.execute("TRUNCATE seen");
        session.execute(&build_run_sql(script, &build_arguments(mode, 2)));
        session.assert_query(SEEN_VALUES_SQL, "a1,a2,a3,b2,b3,c3,c6");
        session.assert_error(&build_run_sql(script, &build_arguments(mode, 3)), "22012", "script line 7");
    }
    // Exceeds the socket buffers in both directions.
    let long_script = format!("\\startpipeline\n{}\\endpipeline", "SELECT repeat(:text, 3);\n".repeat(2000));
    session.execute(&build_run_sql(&long_script, "mode => 'extended', clients => 3, transactions_per_client => 2, variables => jsonb_build_object('text', repeat('x', 2000))"));
    session.assert_error(&build_run_sql(script, "mode => 'simple'"), "0A000", "simple mode");
    session.assert_error(&build_run_sql("\\startpipeline\nSELECT 1", "mode => 'extended'"), "25001", "pipeline");
    session.assert_error(
        &build_run_sql("\\startpipeline\nSELECT 1 AS a \\gset\n\\endpipeline", "mode => 'extended'"),
        "42601",
        "in a pipeline",
    );
    session.assert_error(
        &format!("CALL bench_run($${script}$$, mode => 'prepared')"),
        "0A000",
        "requires driver \"connections\"",
    );
}

#[test]
fn reconnect_uses_new_backend_per_transaction() {
    let (_cluster, mut session) = start_with_seen_table();
    session.execute(&build_run_sql(
        "INSERT INTO seen VALUES (pg_backend_pid())",
        "reconnect => true, clients => 5, transactions_per_client => 8, mode => 'prepared'",
    ));
    session.assert_query("SELECT count(*), count(DISTINCT v) FROM seen", "40|40");
}

#[test]
fn waiting_client_does_not_block_other_clients() {
    let (_cluster, mut session) = start_with_seen_table();
    let script = "\\if :client_id = 0\nBEGIN; LOCK seen;\n\\sleep 400 ms\nCOMMIT;\n\\else\nSET lock_timeout = '20s';\n\\sleep 100 ms
                  INSERT INTO seen VALUES ('done');\n\\endif";
    session.execute(&build_run_sql(script, "clients => 9, transactions_per_client => 1, mode => 'prepared'"));
    session.assert_query("SELECT count(*) FROM seen", "8");
}

#[test]
fn clients_are_distributed_over_workers_up_to_limits() {
    // With this max_files_per_process, a worker can open about 20 connections.
    let cluster = Cluster::start_with_settings("max_files_per_process = 100\nmax_connections = 250");
    let mut session = cluster.connect();
    session.execute("CALL bench_init()");
    session.execute(&build_run_sql("tpcb-like", "clients => 60, idle_clients => 20, transactions_per_client => 3"));
    assert_balances_consistent(&mut session);
    let get_hint = |error: postgres::error::DbError| error.hint().unwrap().to_owned();
    assert!(
        get_hint(session.assert_error(&build_run_sql("SELECT 1", "clients => 240"), "53400", "240 connections"))
            .contains("max_files_per_process")
    );
    let small_cluster = Cluster::start_with_settings("max_connections = 20");
    assert!(
        get_hint(small_cluster.connect().assert_error(
            &build_run_sql("SELECT 1", "clients => 30"),
            "53300",
            "30 connections"
        ))
        .contains("max_connections")
    );
}

#[test]
fn bench_stop_cancels_running_queries() {
    let (_cluster, mut session) = start_with_seen_table();
    session.execute("SELECT bench_start('\\if :client_id > 0\nSELECT pg_sleep(3600);\n\\endif\nSELECT 1', driver => 'connections', clients => 4, duration => '1h')");
    wait_for_transactions(&mut session);
    session.assert_query("SELECT bench_stop(1)", "t");
    wait_until("all client backends have exited", WAIT_TIMEOUT, || {
        session.query_number("SELECT count(*) FROM pg_stat_activity WHERE application_name = 'pg_bench_lab'") == 0.0
    });
}

#[test]
fn large_results_are_streamed_and_aset_stores_last_row() {
    let (_cluster, mut session) = start_with_seen_table();
    // Each execution returns 150 MB. VmHWM, the worker's peak memory, is in kB.
    let script = "SELECT n, repeat('x', 1000) AS filler FROM generate_series(1, 150001) n \\aset
        INSERT INTO seen SELECT :n || ' ' || (substring(pg_read_file('/proc/' || pid || '/status') FROM 'VmHWM:\\s*(\\d+)')::int < 80000)
        FROM pg_stat_activity WHERE backend_type = 'pg_bench_lab connections'";
    session.execute(&build_run_sql(script, "transactions_per_client => 3"));
    session.assert_query(SEEN_VALUES_SQL, "150001 true,150001 true,150001 true");
}
