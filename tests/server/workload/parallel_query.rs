//! A run's workers and parallel query workers both count against max_worker_processes.

use crate::support::cluster::Cluster;
use crate::support::runs::{FROM_LAST_RUN, FROM_WORKERS, get_warning_codes};
use crate::support::session::Session;

const SCRIPT: &str = "INSERT INTO observed SELECT get_launched_count()";

fn create_parallel_query(session: &mut Session) {
    session.execute(
        r#"CREATE TABLE t WITH (parallel_workers = 2) AS SELECT generate_series(1, 1000) AS id; ANALYZE t;
           CREATE TABLE observed (launched_count int); SET parallel_setup_cost = 0; SET parallel_tuple_cost = 0;
           CREATE FUNCTION get_launched_count() RETURNS int LANGUAGE plpgsql AS $$
           DECLARE
               plan jsonb;
           BEGIN
               EXECUTE 'EXPLAIN (ANALYZE, FORMAT JSON) SELECT count(*) FROM t' INTO plan;
               RETURN jsonb_path_query_first(plan, '$.**."Workers Launched"');
           END $$"#,
    );
}

#[test]
fn workers_driver_parallel_worker_counts_match_explain() {
    let cluster = Cluster::start();
    let mut session = cluster.connect();
    create_parallel_query(&mut session);
    let counts_sql = format!(
        "SELECT parallel_workers_planned, parallel_workers_launched, (SELECT sum(launched_count) FROM observed) {FROM_LAST_RUN}"
    );
    session.execute(&format!("CALL bench_run('{SCRIPT}', transactions_per_client => 2)"));
    session.assert_query(&counts_sql, "4|4|4");
    assert_eq!(get_warning_codes(&mut session), [""; 0]);

    session.execute("TRUNCATE observed");
    session.execute(&format!("CALL bench_run('{SCRIPT}', clients => 6, transactions_per_client => 2)"));
    session.assert_query(&counts_sql, "24|0|0");
    assert_eq!(get_warning_codes(&mut session), ["parallel_workers_not_launched"]);

    session.execute("CALL bench_run('SELECT 1', clients => 6, transactions_per_client => 2)");
    assert_eq!(get_warning_codes(&mut session), [""; 0]);
}

#[test]
fn connections_driver_reserves_worker_slots_unless_threads_is_set() {
    // The coordinator and the logical replication launcher use two slots, which leaves three.
    let cluster = Cluster::start_with_settings("max_worker_processes = 5");
    let mut session = cluster.connect();
    create_parallel_query(&mut session);
    let script = format!(
        "\\if :client_id = 0\n{SCRIPT}; INSERT INTO threads SELECT count(*) {FROM_WORKERS} AND backend_type LIKE '%connections';\n\\endif"
    );
    let build_run_sql = |threads: &str| {
        format!(
            "CALL bench_run($${script}$$, clients => 4, transactions_per_client => 1, driver => 'connections', threads => {threads})"
        )
    };
    session.execute("CREATE TABLE threads (thread_count int)");
    let observed_sql = "TABLE threads; TABLE observed; TRUNCATE threads, observed";
    session.execute(&build_run_sql("NULL"));
    session.assert_query(observed_sql, "1\n2");
    assert_eq!(get_warning_codes(&mut session), [""; 0]);

    session.execute(&build_run_sql("3"));
    session.assert_query(observed_sql, "3\n0");
    let expected =
        if session.get_major_version() >= 18 { "parallel_workers_not_launched" } else { "parallel_slots_taken" };
    assert_eq!(get_warning_codes(&mut session), [expected]);

    session.assert_error(&build_run_sql("4"), "53400", "slots for 4 threads");
    session.assert_error(&build_run_sql("0"), "22023", "threads is out of range");
    // As in pgbench, threads is capped at clients.
    session.execute("CALL bench_run('SELECT 1', transactions_per_client => 1, driver => 'connections', threads => 50)");
    session.assert_query(&format!("SELECT threads {FROM_LAST_RUN}"), "1");
}
