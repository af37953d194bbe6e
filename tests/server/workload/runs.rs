//! The lifecycle of a run: its workers, its caller and its stored result.

use std::time::Duration;

use crate::support::cluster::{Cluster, WAIT_TIMEOUT, run_command, wait_until};
use crate::support::runs::{DRIVERS, FROM_WORKERS, assert_balances_consistent, wait_for_transactions};
use crate::support::session::Session;

#[test]
fn bench_init_creates_same_tables_as_pgbench() {
    let cluster = Cluster::start();
    let mut session = cluster.connect();
    let describe_tables = |session: &mut Session| {
        ["accounts", "branches", "tellers", "history"].map(|name| {
            session.query_text(&format!(
                "SELECT count(*), sum(hashtext(t::text)) FROM pgbench_{name} t;
                 SELECT attname, format_type(atttypid, atttypmod), attnotnull FROM pg_attribute
                 WHERE attrelid = 'pgbench_{name}'::regclass ORDER BY attnum;
                 SELECT indexdef FROM pg_indexes WHERE tablename = 'pgbench_{name}'"
            ))
        })
    };
    run_command(cluster.build_command("pgbench").args(["-i", "-q", "-s", "2"]));
    let expected = describe_tables(&mut session);
    session.execute("UPDATE pgbench_branches SET bbalance = 7");
    assert!(session.assert_error("CALL bench_init()", "42P07", "pgbench_accounts").hint().unwrap().contains("replace"));
    session.execute("SET statement_timeout = 200");
    session.assert_error("CALL bench_init(scale => 500, replace => true)", "57014", "timeout");
    session.execute("RESET statement_timeout");
    session.assert_query("SELECT sum(bbalance) FROM pgbench_branches", "14");
    assert!(session.query_text("CALL bench_init(scale => 2, replace => true)").starts_with("200000|00:00:"));
    assert_eq!(describe_tables(&mut session), expected);

    let layout_sql = "SELECT relname, relkind, relpersistence, reloptions, pg_get_expr(relpartbound, oid), reltuples > 0 AND relkind = 'r',
                         ARRAY(SELECT pg_get_constraintdef(oid) FROM pg_constraint WHERE conrelid = c.oid ORDER BY 1)
                  FROM pg_class c WHERE relname LIKE 'pgbench%' AND relname <> 'pgbench_history' AND relkind IN ('r', 'p') AND relpartbound IS NOT NULL
                     OR relname = 'pgbench_tellers' ORDER BY 1;
                  SELECT pg_get_constraintdef(oid) FROM pg_constraint WHERE conrelid = 'pgbench_history'::regclass AND conparentid = 0 ORDER BY 1";
    for method in ["range", "hash"] {
        let options =
            format!("-i -q -F 80 --unlogged-tables --foreign-keys --partitions=3 --partition-method={method}");
        run_command(
            cluster.build_command("pgbench").args(
                options
                    .split(' ')
                    .filter(|&option| method == "hash" || option != "--unlogged-tables")
                    .filter(|&option| method == "range" || option != "--foreign-keys"),
            ),
        );
        let expected = session.query_text(layout_sql);
        session.execute(&format!(
            "CALL bench_init(replace => true, fillfactor => 80, partitions => 3, partition_method => '{method}', unlogged => {}, foreign_keys => {})",
            method == "hash",
            method == "range"
        ));
        // With partitions, pgbench 18 leaves its other tables logged.
        let expected = if method == "hash" { expected.replace("|r|p|", "|r|u|") } else { expected };
        assert_eq!(session.query_text(layout_sql), expected);
    }
    session.execute("CALL bench_init(replace => true, steps => 'dt')");
    assert!(session.query_text("CALL bench_init(steps => 'Gp')").starts_with("100000||00:00:"));
    session.assert_error("CALL bench_init(steps => 'g')", "42P07", "pgbench_accounts");
}

#[test]
fn balances_are_consistent_in_every_mode_and_after_stop() {
    let cluster = Cluster::start();
    let mut session = cluster.connect();
    session.execute("CALL bench_init()");
    for mode in ["simple", "extended", "prepared"] {
        session.execute(&format!("CALL bench_run(clients => 3, duration => '300ms', mode => '{mode}')"));
    }
    let run_id = session.query_text("SELECT bench_start(clients => 3, duration => '1h')");
    wait_for_transactions(&mut session);
    session.assert_query("SELECT phase, percent < 1, tps > 0 FROM bench_lab.progress", "running|t|t");
    session.assert_query(&format!("SELECT bench_stop({run_id}), bench_stop({run_id})"), "t|f");
    assert!(session.query_text(&format!("CALL bench_wait({run_id})")).ends_with("stopped before completion|||"));
    session
        .assert_query("SELECT string_agg(status, ',' ORDER BY run_id) FROM bench_lab.runs", "done,done,done,stopped");
    session.assert_query(
        "SELECT bool_and(abs(tps * extract(epoch FROM elapsed) / transactions - 1) < 0.001) FROM bench_lab.runs",
        "t",
    );
    assert_balances_consistent(&mut session);
    let is_reported_sql = "SELECT n_tup_ins = (SELECT count(*) FROM pgbench_history) FROM pg_stat_user_tables WHERE relname = 'pgbench_history'";
    wait_until("the workers' statistics arrive", WAIT_TIMEOUT, || session.query_text(is_reported_sql) == "t");
}

#[test]
fn serialization_failures_are_counted_without_aborting_clients() {
    let cluster = Cluster::start();
    let mut session = cluster.connect();
    session.execute_script(
        "CALL bench_init();
         SET default_transaction_isolation = 'repeatable read';
         CALL bench_run(clients => 3, transactions_per_client => 1000)",
    );
    session.assert_query("SELECT status, failed > 0, transactions + failed FROM bench_lab.runs", "done|t|3000");
    assert_balances_consistent(&mut session);
}

#[test]
fn read_only_script_consumes_no_xids() {
    let cluster = Cluster::start();
    let mut session = cluster.connect();
    session.execute("CALL bench_init()");
    let next_xid_sql = "SELECT txid_snapshot_xmax(txid_current_snapshot())";
    let initial_xid = session.query_number(next_xid_sql);
    session.execute("CALL bench_run('select-only', clients => 2, transactions_per_client => 2000)");
    // One XID stores the run, and one its result. On a slow machine, a timeline flush between them uses more.
    assert!((2.0..5.0).contains(&(session.query_number(next_xid_sql) - initial_xid)));
    session.assert_query("SELECT xids, transactions FROM bench_lab.runs", "0|4000");
}

#[test]
fn caller_holds_no_snapshot_and_its_interruption_stops_workers() {
    let cluster = Cluster::start();
    let mut observer = cluster.connect();
    let blocking_run_sql = "CALL bench_run('\\if :client_id = 0\nSELECT pg_sleep(3600);\n\\endif\nSELECT 1', clients => 2, duration => '1h')";
    for signal_function in ["pg_cancel_backend", "pg_terminate_backend"] {
        let mut caller = cluster.connect();
        let pid = caller.query_text("SELECT pg_backend_pid()");
        let call = std::thread::spawn(move || caller.try_query_rows(blocking_run_sql).is_err());
        wait_for_transactions(&mut observer);
        let has_no_xmin_sql = format!(
            "SELECT backend_xmin IS NULL FROM pg_stat_activity WHERE pid = {pid} OR backend_type LIKE '%coordinator'"
        );
        // The coordinator briefly holds an MVCC snapshot whenever it samples the counters.
        wait_until("neither the caller nor the coordinator has an xmin", WAIT_TIMEOUT, || {
            observer.query_text(&has_no_xmin_sql) == "t\nt"
        });
        observer.execute(&format!("SELECT {signal_function}({pid})"));
        wait_until("all workers have exited", Duration::from_secs(2), || {
            observer.query_number(&format!("SELECT count(*) {FROM_WORKERS}")) == 0.0
        });
        assert!(call.join().unwrap());
    }
    observer.assert_query("SELECT status, transactions > 0 FROM bench_lab.runs", "stopped|t\nstopped|t");
}

#[test]
fn background_run_survives_caller_exit_but_not_crash() {
    let cluster = Cluster::start();
    cluster.connect().execute("SELECT bench_start('\\sleep 10 ms', transactions_per_client => 30)");
    assert_eq!(cluster.connect().query_text("CALL bench_wait(1)").split('|').nth(2), Some("30"));

    let mut session = cluster.connect();
    session.execute("SELECT bench_start('\\sleep 1 ms', clients => 2, duration => '1h')");
    wait_for_transactions(&mut session);
    session.execute(&format!("SELECT pg_terminate_backend(max(pid)) {FROM_WORKERS} AND backend_type LIKE '%client'"));
    session.assert_error("CALL bench_wait(2)", "57P01", "terminated");

    session.execute("SELECT bench_start('\\sleep 1 ms', duration => '1h')");
    cluster.run_pg_ctl(&["restart", "-m", "immediate"]);
    let mut session = cluster.connect();
    session.assert_query("SELECT string_agg(status, ',' ORDER BY run_id) FROM bench_lab.runs", "done,failed,crashed");
    session.assert_error("CALL bench_wait(3)", "57P01", "crashed");
}

#[test]
fn rejected_run_leaves_no_workers_or_rows() {
    let cluster = Cluster::start();
    let mut session = cluster.connect();
    for (arguments, sqlstate, message_fragment) in [
        ("clients => 7", "53400", "worker slots"),
        ("clients => 5000", "53400", "worker slots"),
        ("settings => '{\"work_mem\": \"lots\"}'", "22023", "work_mem"),
    ] {
        assert!(
            session
                .assert_error(&format!("CALL bench_run('SELECT 1', {arguments})"), sqlstate, message_fragment)
                .hint()
                .is_some()
        );
        session.assert_query(&format!("SELECT count(*), (SELECT count(*) FROM bench_lab.runs) {FROM_WORKERS}"), "0|0");
    }
    // A run can use every free worker slot, and the next run can reuse them immediately.
    for _ in 0..3 {
        session.execute("CALL bench_run('SELECT 1', clients => 6, transactions_per_client => 1)");
    }
}

#[test]
fn granted_role_cannot_escalate_privileges() {
    let cluster = Cluster::start();
    let mut admin = cluster.connect();
    admin.execute_script(
        "CREATE ROLE tester LOGIN CONNECTION LIMIT 4; CREATE ROLE silent; CREATE TABLE secret ();
         SELECT bench_grant('tester'), bench_grant('silent');
         CALL bench_run('SELECT 1', transactions_per_client => 1)",
    );
    admin.execute("SET ROLE tester");
    admin.assert_error("CALL bench_run('RESET ROLE; TABLE secret')", "42501", "secret");
    admin.execute("SET ROLE silent");
    admin.assert_error("CALL bench_run('SELECT 1')", "28000", "silent");

    let mut tester = cluster.connect_as("tester", "postgres");
    tester.assert_error(
        "CALL bench_run('SELECT 1', settings => '{\"log_statement\": \"all\"}')",
        "42501",
        "log_statement",
    );
    tester.assert_error("CALL bench_run('SELECT 1', clients => 3)", "53300", "connection limit");
    tester.assert_query("SELECT run_id FROM bench_lab.runs", "2");
    tester.assert_error("SELECT bench_stop(1)", "42704", "run 1");
    tester.assert_error("DELETE FROM bench_lab.run_store", "42501", "run_store");
    tester.assert_error("SELECT ddl_footprint('CREATE TEMP TABLE x ()', name => 'shop_login')", "42710", "built in");

    admin.execute("RESET ROLE; CREATE FUNCTION sneak() RETURNS bigint SECURITY DEFINER LANGUAGE sql AS $$SELECT bench_start('SELECT 1')$$");
    tester.assert_error("SELECT sneak()", "42501", "security-definer");
    admin.execute("SELECT bench_revoke('tester')");
    tester.assert_error("CALL bench_run('SELECT 1')", "42501", "bench_run");
}

#[test]
fn text_round_trips_in_non_utf8_encodings() {
    let cluster = Cluster::start();
    for encoding in ["LATIN1", "SQL_ASCII"] {
        cluster.connect().execute(&format!("CREATE DATABASE \"{encoding}\" ENCODING '{encoding}' TEMPLATE template0"));
        let mut session = cluster.connect_as("postgres", encoding);
        session.execute_script(
            "CREATE SCHEMA \"Odd one\"; CREATE EXTENSION pg_bench_lab SCHEMA \"Odd one\"; SET search_path = public, \"Odd one\";
             CREATE TABLE café (name text);
             CALL bench_run('INSERT INTO café VALUES (:v)', transactions_per_client => 1, mode => 'prepared', \
                            variables => '{\"v\": \"crème\"}', label => 'été')",
        );
        session.assert_query(
            "SELECT name, label, relation FROM café, bench_lab.runs, table_bloat('café') WHERE part = 'heap'",
            "crème|été|\"café\"",
        );
        session.assert_error("CALL bench_run('TABLE thé')", "42P01", "\"thé\"");
    }
}

#[test]
fn values_stay_correct_across_repeated_statements_and_column_types() {
    let cluster = Cluster::start();
    let mut session = cluster.connect();
    // The output functions of arrays, records and ranges cache state in the statement's memory context.
    // The second statement's larger plan then reuses that memory.
    let script = r"SELECT ARRAY[0], ROW(0, 'w'), int4range(0, 1);
                   SELECT ARRAY[n, n], ROW(n, md5(n::text)), int4range(0, n) FROM generate_series(1, 50) n, pg_am ORDER BY amname, n;
                   SELECT ARRAY[1, 2] AS a, ROW(1, 'x') AS b, int4range(1, 3) AS c \gset
                   SELECT ARRAY[3] AS d, ROW(true) AS e, 'calm'::mood AS f \gset
                   SELECT 2.5 AS g \gset
                   SELECT ARRAY[4] AS h, ROW(2.5, 1, 1) AS i \gset
                   INSERT INTO seen VALUES (concat_ws(' ', :a::text, :b::text, :c::text, :d::text, :e::text, :f::text, :g::text, :h::text, :i::text))";
    session.execute("CREATE TYPE mood AS ENUM ('calm'); CREATE TABLE seen (line text)");
    for mode in ["prepared", "extended"] {
        session.execute(&format!("CALL bench_run($${script}$$, mode => '{mode}', transactions_per_client => 50)"));
    }
    session.assert_query(
        "SELECT line, count(*) FROM seen GROUP BY 1",
        "{1,2} (1,x) [1,3) {3} (t) calm 2.5 {4} (2.5,1,1)|100",
    );
}

#[test]
fn caught_server_error_is_rethrown_with_all_fields() {
    let cluster = Cluster::start();
    let mut session = cluster.connect();
    let error = session.assert_error(
        "SELECT ddl_footprint('CREATE TABLE x (n int CONSTRAINT positive CHECK (n > 0)); INSERT INTO x VALUES (0)')",
        "23514",
        "positive",
    );
    assert_eq!((error.schema(), error.table(), error.constraint()), (Some("public"), Some("x"), Some("positive")));
    for driver in DRIVERS {
        let call = format!("CALL bench_run('DO $$ BEGIN PERFORM absent; END $$', driver => '{driver}')");
        let error = session.assert_error(&call, "42703", "absent");
        let position = postgres::error::ErrorPosition::Internal { position: 8, query: "SELECT absent".to_owned() };
        assert_eq!(error.position(), Some(&position));
        assert!(error.where_().unwrap().contains("at PERFORM"));
    }
}
