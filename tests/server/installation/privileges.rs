//! Calls every routine as five roles, and compares the result with the privilege table in docs/security.md.

use crate::support::calls;
use crate::support::cluster::{Cluster, run_command};
use crate::support::project_files::read_project_file;

const ROLES: [&str; 5] = ["nobody", "reader", "watcher", "tester", "postgres"];

#[test]
fn documented_privilege_table_is_accurate_and_complete() {
    let cluster = Cluster::start();
    let mut admin = cluster.connect();
    admin.execute_script(calls::FIXTURE_SQL);
    admin.execute(
        "CREATE ROLE nobody LOGIN; CREATE ROLE reader LOGIN IN ROLE pg_monitor; CREATE ROLE watcher LOGIN; CREATE ROLE tester LOGIN;
         SELECT bench_grant('watcher', 'monitor'), bench_grant('tester'); GRANT CREATE ON SCHEMA public TO tester",
    );
    let security_doc = read_project_file("docs/security.md");
    let find_table_row = |name: &str| {
        security_doc.lines().find(|line| line.starts_with("| `") && line.contains(&format!("`{name}`"))).expect(name)
    };
    let is_documented_as_allowed =
        |name: &str, role_index: usize| find_table_row(name).split('|').nth(2 + role_index).unwrap().trim() == "yes";
    for (role_index, role) in ROLES.iter().enumerate() {
        let mut session = cluster.connect_as(role, "postgres");
        for (name, is_allowed) in calls::try_all_calls(&mut session) {
            assert_eq!(is_allowed, is_documented_as_allowed(&name, role_index), "{name} for {role}");
        }
        for view in ["bloat", "footprints", "bloat_history", "metrics", "thresholds", "runs", "experiments"] {
            let is_allowed = session.try_query_rows(&format!("TABLE bench_lab.{view}")).is_ok();
            assert_eq!(
                is_allowed,
                is_documented_as_allowed(&format!("bench_lab.{view}"), role_index),
                "{view} for {role}"
            );
        }
        assert_eq!(
            session.try_query_rows("UPDATE bench_lab.thresholds SET warning = NULL").is_ok(),
            role_index > 2,
            "{role}"
        );
        assert_eq!(session.try_query_rows("TABLE bench_lab.run_store").is_ok(), role_index > 3, "{role}");
        assert_eq!(session.try_query_rows("SELECT html_report(run_id => 1)").is_ok(), role_index > 3, "{role}");
    }
    let mut called_routines: Vec<String> = calls::list_all_calls(18).into_iter().map(|(name, _)| name).collect();
    called_routines.sort();
    let public_routines_sql = "SELECT proname FROM pg_proc WHERE pronamespace = 'public'::regnamespace AND oid IN (
                      SELECT objid FROM pg_depend JOIN pg_extension e ON e.oid = refobjid WHERE extname = 'pg_bench_lab') ORDER BY 1";
    admin.assert_query("SELECT object FROM bench_lab.grantable WHERE levels IS NULL", "");
    assert_eq!(called_routines, admin.query_rows(public_routines_sql));
    let reference_doc = read_project_file("docs/reference.md");
    assert!(called_routines.iter().all(|name| reference_doc.contains(&format!("`{name}("))));

    admin.execute("SELECT bench_revoke('watcher'), bench_revoke('tester')");
    for role in ["watcher", "tester"] {
        assert!(
            calls::try_all_calls(&mut cluster.connect_as(role, "postgres")).iter().all(|(_, is_allowed)| !is_allowed)
        );
    }
}

#[test]
fn role_cannot_see_other_jobs_or_results_of_dropped_role_with_same_name() {
    let cluster = Cluster::start();
    let mut admin = cluster.connect();
    let create_role_sql = "CREATE ROLE tester LOGIN; SELECT bench_grant('tester')";
    let visible_counts_sql = "SELECT (SELECT count(*) FROM bench_lab.runs), (SELECT count(*) FROM bench_lab.experiment_catalog WHERE NOT is_built_in),
                                 (SELECT count(*) FROM bench_lab.known_runs())";
    admin.execute_script(&format!(
        "{create_role_sql};\nCREATE DATABASE other;\nCALL bench_run('SELECT 1', transactions_per_client => 1)"
    ));
    let mut tester = cluster.connect_as("tester", "postgres");
    tester.execute_script("CALL bench_run('SELECT 1', transactions_per_client => 1);\nSELECT bench_define_experiment('mine', '{\"probes\": \"SELECT 1\"}')");
    tester.assert_query(visible_counts_sql, "1|1|1");
    drop(tester);
    admin.execute(&format!("SELECT bench_revoke('tester'); DROP ROLE tester; {create_role_sql}"));
    cluster.connect_as("tester", "postgres").assert_query(visible_counts_sql, "0|0|0");
    admin.assert_query(visible_counts_sql, "2|0|2");

    let mut other_database_session = cluster.connect_as("postgres", "other");
    cluster.run_psql("other", &run_command(&mut cluster.build_command("pg_dump")));
    other_database_session.assert_query(visible_counts_sql, "2|0|0");
    cluster.connect_as("tester", "other").assert_query(visible_counts_sql, "0|0|0");
}

#[test]
fn function_requiring_client_connection_works_in_worker() {
    let cluster = Cluster::start_with_settings("log_line_prefix = '%u %d %r %h %a %i '");
    let mut session = cluster.connect();
    let columns = "ssl_is_used() AS is_used, ssl_version() AS version, ssl_client_dn() AS name, inet_client_addr() AS address, inet_server_port() AS port";
    session.execute(&format!("CREATE EXTENSION sslinfo; CREATE TABLE seen AS SELECT {columns}"));
    session.execute(&format!("CALL bench_run('INSERT INTO seen SELECT {columns}', transactions_per_client => 1)"));
    session.assert_query("TABLE seen", "f||||\nf||||");
    session.assert_error(
        "CALL bench_run('DO $$ BEGIN RAISE LOG ''from a worker''; END $$; SELECT 1 / 0')",
        "22012",
        "zero",
    );
    let log = cluster.read_log();
    assert!(
        log.lines()
            .any(|line| line.starts_with("postgres postgres [local] [local]") && line.ends_with("from a worker")),
        "{log}"
    );
}
