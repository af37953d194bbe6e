//! Out-of-memory errors, input that exceeds a limit, and databases with 50,000 relations.

use std::time::{Duration, Instant};

use crate::support::cluster::Cluster;
use crate::support::runs;
use crate::support::session::Session;

const EXHAUST_MEMORY_SQL: &str = "CREATE FUNCTION exhaust_memory() RETURNS void LANGUAGE plpgsql AS $$
    BEGIN FOR i IN 1..10000000 LOOP EXECUTE format('PREPARE p%s AS SELECT 1', i); END LOOP; END $$";

#[test]
fn out_of_memory_terminates_at_most_one_backend() {
    let cluster = Cluster::start_with_memory_limit(400_000_000);
    let (mut session, mut other_session) = (cluster.connect(), cluster.connect());
    session.execute(EXHAUST_MEMORY_SQL);
    for driver in ["workers", "connections"] {
        let run_sql =
            format!("CALL bench_run('SELECT exhaust_memory()', transactions_per_client => 1, driver => '{driver}')");
        session.assert_error(&run_sql, "53200", "out of memory");
    }
    cluster.connect().assert_error("SELECT ddl_footprint('SELECT exhaust_memory()')", "53200", "out of memory");
    // Each client copies the variable with the Rust allocator.
    let large_variable_sql = "CALL bench_run('SELECT length('':a'')', clients => 60, driver => 'connections',
                                 variables => jsonb_build_object('a', repeat('x', 10000000)))";
    session.assert_error(large_variable_sql, "57P01", "terminated");
    assert!(cluster.read_log().contains("An allocation failed in pg_bench_lab"));
    other_session.assert_query("SELECT 1", "1");
}

#[test]
fn oversized_input_is_rejected_within_one_gigabyte() {
    let cluster = Cluster::start_with_memory_limit(1_000_000_000);
    let mut session = cluster.connect();
    session.execute(
        "SET statement_timeout = '10s';
         SELECT bench_define_experiment('grid', jsonb_build_object('probes', 'SELECT 1 AS a', 'x', 'xs',
             'parameters', jsonb_build_object('xs', jsonb_build_object('default', (SELECT jsonb_agg(g) FROM generate_series(1, 100) g))),
             'variants', (SELECT jsonb_agg(jsonb_build_object('name', g::text)) FROM generate_series(1, 2000) g)))",
    );
    let (large_array_sql, megabyte_sql) =
        (r#"('[' || repeat('{"a":1},', 500000) || '1]')::jsonb"#, "repeat('1', 1000000)");
    let expanding_arguments =
        format!("'SELECT ' || repeat(':a,', 1300) || '1', variables => jsonb_build_object('a', {megabyte_sql})");
    let seed_grid_sql = "jsonb_build_object('seed', (SELECT jsonb_agg(g) FROM generate_series(1, 1000) g))";
    for (statement, sqlstate, message) in [
        (format!("SELECT bench_import({large_array_sql})"), "22023", "not an export"),
        (
            format!(
                "SELECT bench_import(jsonb_build_object('pg_bench_lab_format', 1, 'experiment', {large_array_sql}))"
            ),
            "54000",
            "100000 values",
        ),
        (format!("CALL bench_run(mix => {large_array_sql})"), "54000", "100000 values"),
        ("CALL bench_run(label => repeat('x', 100000000))".to_owned(), "54000", "16 MB"),
        ("CALL bench_run(variables => (repeat('[', 1000) || repeat(']', 1000))::jsonb)".to_owned(), "54000", "levels"),
        (
            "CALL bench_run(mix => ('[' || repeat('1e131071,', 9000) || '1]')::jsonb)".to_owned(),
            "22023",
            "out of range",
        ),
        (format!("CALL bench_run({expanding_arguments})"), "54000", "16 MB"),
        (format!("CALL bench_run({expanding_arguments}, driver => 'connections')"), "54000", "16 MB"),
        (r"CALL bench_run('SELECT repeat(''x'', 200000000) AS a \gset')".to_owned(), "54000", "16 MB"),
        (
            r"CALL bench_run('SELECT repeat(''x'', 100000000) AS a \gset', driver => 'connections')".to_owned(),
            "54000",
            "16 MB",
        ),
        ("CALL bench_experiment('grid')".to_owned(), "22023", "variants"),
    ] {
        session.assert_error(&statement, sqlstate, message);
    }
    let seed_grid = session.query_text(&format!("SELECT {seed_grid_sql}"));
    session.assert_error(
        &format!("CALL bench_sweep(jsonb_build_object('script', 'SELECT ' || {megabyte_sql}), '{seed_grid}')"),
        "22023",
        "total length",
    );
    // Script validation takes linear time. The error about the target is raised after it.
    session.assert_error(
        "CALL bench_run('SELECT ' || repeat(':a', 400000), driver => 'connections', target => 'none')",
        "42704",
        "none",
    );
}

#[test]
fn import_rejects_out_of_range_values() {
    let cluster = Cluster::start();
    let mut session = cluster.connect();
    session.execute(
        r#"SELECT bench_define_experiment('long', jsonb_build_object('variants', jsonb_build_array(jsonb_build_object('name', repeat('v', 70000))),
               'workload', '{"run": {"script": "SELECT pg_sleep(0.3)", "transactions_per_client": 1}}'::jsonb))"#,
    );
    session.execute("CALL bench_experiment('long')");
    session.assert_query(
        "SELECT length(bench_plot(experiment_id => bench_import(bench_export(experiment_id => 1)))) < 400",
        "t",
    );
    for (path, value) in [
        ("measurements, 0, value", "\"NaN\""),
        ("runs, 0, run, tps", "\"Infinity\""),
        ("measurements, 0, repeat", "-1"),
        ("runs, 0, activity, 0, samples", "0"),
    ] {
        let import_sql =
            format!("SELECT bench_import(jsonb_set(bench_export(experiment_id => 1), '{{{path}}}', '{value}'))");
        session.assert_error(&import_sql, "22023", path.rsplit(' ').next().unwrap());
    }
    session.assert_query("SELECT count(*) FROM bench_lab.experiments", "2");
}

#[test]
fn pipeline_does_not_buffer_large_result() {
    let cluster = Cluster::start();
    let mut session = cluster.connect();
    let start_sql = r"SELECT bench_start(E'\\startpipeline\nSELECT 1;\nSELECT repeat(''x'', 1000), generate_series(1, 100000);\n\\endpipeline',
                                     mode => 'prepared', driver => 'connections', duration => '1h')";
    if session.get_major_version() < 14 {
        session.assert_error(start_sql, "0A000", "pipelines require");
        return;
    }
    session.execute(start_sql);
    runs::wait_for_transactions(&mut session);
    session.assert_query(
        r"SELECT substring(pg_read_file('/proc/' || pid || '/status') FROM 'VmHWM:\s*(\d+)')::int < 50000
          FROM pg_stat_activity WHERE backend_type = 'pg_bench_lab connections'",
        "t",
    );
}

fn create_many_tables(session: &mut Session) {
    session.execute(
        "DO $$ BEGIN FOR i IN 1..12500 LOOP
             EXECUTE format('CREATE TABLE t%s (id int PRIMARY KEY, body text); INSERT INTO t%1$s VALUES (1, ''x'')', i);
             IF i % 200 = 0 THEN COMMIT; END IF;
         END LOOP; END $$",
    );
    session.execute("SELECT lo_create(0); ANALYZE pg_class, pg_index, pg_attribute, pg_depend");
}

#[test]
fn fifty_thousand_relations_stay_within_memory_limit_and_budget() {
    const MAINTENANCE_KILOBYTES: u64 = 64 << 10;
    let cluster = Cluster::start();
    create_many_tables(&mut cluster.connect());
    // The budget is a third of the measured time, so a call that ignores it fails on any machine.
    let measure_elapsed = |sql: &str| {
        let (mut session, started) = (cluster.connect(), Instant::now());
        session.execute(&format!("BEGIN; {sql}; ROLLBACK"));
        started.elapsed()
    };
    for call in ["bloat_snapshot", "count(*) FROM bloat_report"] {
        let budget = measure_elapsed(&format!("SELECT {call}()")) / 3;
        let elapsed = measure_elapsed(&format!("SELECT {call}(budget => '{} ms')", budget.as_millis()));
        assert!(elapsed < 2 * budget + Duration::from_millis(500), "{call}: {elapsed:?} for a budget of {budget:?}");
    }
    for call in [
        "bloat_report()",
        "bloat_snapshot()",
        "bloat_snapshot()",
        "bloat_trend()",
        "html_report()",
        "failed_insert_report()",
        "toast_compression_audit()",
        "toast_oid_usage()",
        "lo_orphans()",
    ] {
        let mut session = cluster.connect();
        let initial_bytes = session.query_number("SELECT bench_lab.private_bytes()");
        let peak_kilobytes = session.measure_memory_growth(&format!("SELECT count(*) FROM {call}"));
        let retained_kilobytes =
            (session.query_number("SELECT bench_lab.private_bytes()") - initial_bytes) as u64 >> 10;
        println!("{call}: peak {peak_kilobytes} kB, retained {retained_kilobytes} kB");
        assert!(peak_kilobytes < 2 * MAINTENANCE_KILOBYTES, "{call}: peak of {peak_kilobytes} kB");
        assert!(retained_kilobytes < MAINTENANCE_KILOBYTES / 2, "{call}: {retained_kilobytes} kB retained");
    }
}
