//! With continue_on_error, a run continues after errors, lost connections and a failover.

use crate::support::cluster::{Cluster, WAIT_TIMEOUT, wait_until};
use crate::support::runs::{DRIVERS, FROM_LAST_RUN, get_warning_codes};

#[test]
fn errors_count_as_failed_transactions() {
    let cluster = Cluster::start();
    let mut session = cluster.connect();
    session.execute("CREATE TABLE t (n int CONSTRAINT not_third CHECK (n % 3 <> 0))");
    let script = "\\set n :n + 1\nBEGIN; INSERT INTO t VALUES (1); INSERT INTO t VALUES (:n); COMMIT";
    for (driver, mode) in DRIVERS.into_iter().flat_map(|driver| [(driver, "simple"), (driver, "prepared")]) {
        let build_run_sql = |script: &str, continue_on_error: bool| {
            format!(
                "CALL bench_run($${script}$$, clients => 2, transactions_per_client => 9, variables => '{{\"n\": 0}}',
                                driver => '{driver}', mode => '{mode}', continue_on_error => {continue_on_error})"
            )
        };
        let error = session.assert_error(&build_run_sql(script, false), "23514", "not_third");
        assert_eq!((error.table(), error.constraint()), (Some("t"), Some("not_third")));

        session.execute("TRUNCATE t");
        session.execute(&build_run_sql(script, true));
        session.assert_query(
            &format!("SELECT status, transactions, failed, (SELECT count(*) FROM t) {FROM_LAST_RUN}"),
            "done|12|6|24",
        );
        assert_eq!(get_warning_codes(&mut session), ["errors_tolerated"]);
        session.assert_query(&format!("SELECT notes ~ 'script line 2: .*not_third' {FROM_LAST_RUN}"), "t");
        // As in pgbench, an error in a meta-command or a variable reference still aborts the run.
        session.assert_error(&build_run_sql("\\set x 1 / 0", true), "22012", "division by zero");
        session.assert_error(&build_run_sql("SELECT :typo", true), "42P02", "typo");
    }
}

#[test]
fn terminated_client_reconnects() {
    let cluster = Cluster::start();
    let mut session = cluster.connect();
    session.execute("CREATE SEQUENCE counter; CREATE TABLE t (client_id int, pid int)");
    let script =
        "\\if :client_id = 0\nSELECT pg_terminate_backend(pg_backend_pid()), pg_sleep(5) WHERE nextval('counter') = 4;
                  \\endif\nINSERT INTO t VALUES (:client_id, pg_backend_pid())";
    for (arguments, pid_count) in
        [("driver => 'workers'", 2), ("driver => 'connections'", 2), ("driver => 'connections', reconnect => true", 9)]
    {
        session.execute("ALTER SEQUENCE counter RESTART; TRUNCATE t");
        session.execute(&format!(
            "CALL bench_run($${script}$$, clients => 3, transactions_per_client => 10, mode => 'prepared',
                            continue_on_error => true, {arguments})"
        ));
        session.assert_query(&format!("SELECT status, transactions, failed {FROM_LAST_RUN}"), "done|29|1");
        session
            .assert_query("SELECT count(*), count(DISTINCT pid) FROM t WHERE client_id = 0", &format!("9|{pid_count}"));
        assert!(get_warning_codes(&mut session).contains(&"connection_lost".to_owned()), "{arguments}");
    }

    // A connection that is terminated between transactions causes no failed transaction.
    session.execute(
        "SELECT bench_start('SELECT 42', rate => 1, seed => 5, transactions_per_client => 3, driver => 'connections',
                            continue_on_error => true)",
    );
    let terminate_sql =
        "SELECT count(pg_terminate_backend(pid)) FROM pg_stat_activity WHERE query = 'SELECT 42' AND state = 'idle'";
    wait_until("the client is idle", WAIT_TIMEOUT, || session.query_number(terminate_sql) == 1.0);
    session.execute("CALL bench_wait(4)");
    session.assert_query(&format!("SELECT transactions, failed {FROM_LAST_RUN}"), "3|0");
    assert_eq!(get_warning_codes(&mut session), ["connection_lost"]);
}

#[test]
fn timeline_shows_failover_outage() {
    let (local, primary) = (Cluster::start(), Cluster::start());
    primary.connect().execute("CREATE TABLE t (n int)");
    let standby = primary.start_standby("");
    let mut session = local.connect();
    session.execute(&format!(
        "SELECT bench_start($$INSERT INTO t VALUES (1);\n\\sleep 5 ms$$, clients => 3, duration => '1h', continue_on_error => true,
                            target => 'host={},{} user=postgres dbname=postgres target_session_attrs=read-write')",
        primary.path().display(),
        standby.path().display()
    ));
    let progress_sql = "SELECT coalesce(max(transactions), 0) FROM bench_lab.progress";
    wait_until("the run has started", WAIT_TIMEOUT, || session.query_number(progress_sql) > 20.0);
    primary.run_pg_ctl(&["stop", "-m", "fast"]);
    std::thread::sleep(std::time::Duration::from_millis(2300));
    let count_before = session.query_number(progress_sql);
    standby.run_pg_ctl(&["promote"]);
    wait_until("the clients have reconnected", WAIT_TIMEOUT, || {
        session.query_number(progress_sql) > count_before + 300.0
    });
    session.execute("SELECT bench_stop(1)");

    let row_count = standby.connect().query_number("SELECT count(*) FROM t");
    // A transaction whose connection is lost after the commit counts as failed.
    session.assert_query(
        &format!("SELECT {row_count} - transactions BETWEEN 0 AND 3, failed > 3, wal_bytes {FROM_LAST_RUN}"),
        "t|t|",
    );
    session.assert_query(
        "SELECT string_agg(CASE transactions WHEN 0 THEN '.' ELSE '#' END, '' ORDER BY elapsed) ~ '^#+[.]+#+$' FROM bench_lab.timeline",
        "t",
    );
    let codes = get_warning_codes(&mut session);
    for code in ["recording_incomplete", "counters_reset", "errors_tolerated", "connection_lost"] {
        assert!(codes.iter().any(|actual_code| actual_code == code), "{code}: {codes:?}");
    }
}

#[test]
fn client_fails_over_from_unresponsive_host() {
    let (local, first_host, second_host) = (Cluster::start(), Cluster::start(), Cluster::start());
    second_host.connect().execute("CREATE TABLE t (n int)");
    first_host.connect().execute("CREATE TABLE t (n int)");
    let mut session = local.connect();
    session.execute(&format!(
        "SELECT bench_start($$INSERT INTO t VALUES (1);\n\\sleep 1500 ms$$, transactions_per_client => 3, continue_on_error => true,
                            target => 'host={},{} user=postgres dbname=postgres connect_timeout=1')",
        first_host.path().display(),
        second_host.path().display()
    ));
    let mut admin = first_host.connect();
    let terminate_sql =
        "SELECT count(pg_terminate_backend(pid)) FROM pg_stat_activity WHERE query LIKE 'INSERT%' AND state = 'idle'";
    wait_until("the client sleeps", WAIT_TIMEOUT, || admin.query_number(terminate_sql) == 1.0);
    wait_until("its backend has exited", WAIT_TIMEOUT, || admin.query_number(terminate_sql) == 0.0);
    let suspended = first_host.suspend();
    let mut observer = second_host.connect();
    wait_until("the client has connected to the second host", WAIT_TIMEOUT, || {
        observer.query_number("SELECT count(*) FROM t") == 1.0
    });
    drop(suspended);
    session.execute("CALL bench_wait(1)");
    session.assert_query(&format!("SELECT transactions, failed {FROM_LAST_RUN}"), "1|2");
}
