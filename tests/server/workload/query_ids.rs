//! Statements are matched to pg_stat_statements by query id, and each entry counts once.

use crate::support::cluster::Cluster;
use crate::support::runs::{DRIVERS, FROM_LAST_RUN, get_warning_codes};
use crate::support::session::Session;

const FROM_LAST_RUN_STATEMENTS: &str =
    "FROM bench_lab.statements WHERE run_id = (SELECT max(run_id) FROM bench_lab.runs)";

fn start_with_pg_stat_statements() -> (Cluster, Session) {
    let cluster = Cluster::start_with_settings("shared_preload_libraries = 'pg_stat_statements'");
    let mut session = cluster.connect();
    session.execute("CREATE EXTENSION pg_stat_statements; CREATE TABLE users (id int PRIMARY KEY, email text)");
    (cluster, session)
}

#[test]
fn statement_is_matched_by_query_id_despite_different_text() {
    let (_cluster, mut session) = start_with_pg_stat_statements();
    let script = "\\set id random(1, 9)\nBEGIN;\nSELECT u.email FROM public.users AS u WHERE u.id = :id;\nEND";
    for (driver, mode) in DRIVERS.into_iter().flat_map(|driver| [(driver, "simple"), (driver, "extended")]) {
        // The application executes the statements first, so the entries have its query texts.
        session.execute("SELECT pg_stat_statements_reset()");
        session.execute_script("BEGIN;\nSELECT email FROM users u WHERE id = 5;\nCOMMIT");
        session.0.query("SELECT email FROM users u WHERE id = $1", &[&5]).unwrap();
        session.execute(&format!(
            "CALL bench_run($${script}$$, transactions_per_client => 20, driver => '{driver}', mode => '{mode}')"
        ));
        let counts_sql = format!("SELECT server_calls {FROM_LAST_RUN_STATEMENTS}");
        if driver == "connections" && session.get_major_version() < 14 {
            // Before PostgreSQL 14, a client connection cannot obtain the query id.
            session.assert_query(&counts_sql, "20\n\n20");
            assert_eq!(get_warning_codes(&mut session), ["statements_unmatched"]);
            continue;
        }
        session.assert_query(&counts_sql, "20\n20\n20");
        session.assert_query(
            &format!("SELECT left(query, 23) FROM pg_stat_statements WHERE queryid IN (SELECT query_id {FROM_LAST_RUN_STATEMENTS} AND line = 3)"),
            "SELECT email FROM users",
        );
        assert_eq!(get_warning_codes(&mut session), [""; 0]);
    }
}

#[test]
fn pg_stat_statements_entry_is_counted_once() {
    let (_cluster, mut session) = start_with_pg_stat_statements();
    session.execute("CREATE TABLE part_1 (); CREATE TABLE part_2 (); CREATE TABLE log (n int)");
    for driver in DRIVERS {
        let run_scripts = |session: &mut Session, scripts: &str| {
            session.execute(&format!(
                "CALL bench_run({scripts}, clients => 2, transactions_per_client => 25, driver => '{driver}')"
            ));
        };
        run_scripts(&mut session, "'SELECT abs(1); SELECT abs(2)'");
        session.assert_query(
            &format!("SELECT sum(calls), sum(server_calls), sum(rows), count(query_id), count(DISTINCT query_id) {FROM_LAST_RUN_STATEMENTS}"),
            "100|100|100|2|1",
        );
        run_scripts(
            &mut session,
            r#"mix => '[{"script": "BEGIN; TABLE part_1; COMMIT"}, {"script": "BEGIN; TABLE part_2; COMMIT"}]'"#,
        );
        session.assert_query(
            &format!("SELECT sum(calls), sum(server_calls), count(query_id) {FROM_LAST_RUN_STATEMENTS}"),
            "150|150|6",
        );

        // Looking up the query ids does not execute the statements again.
        session.execute("TRUNCATE log");
        run_scripts(&mut session, r"'INSERT INTO log VALUES (1) \; TABLE part_1'");
        session.assert_query("SELECT count(*) FROM log", "50");
        if driver == "workers" || session.get_major_version() >= 14 {
            session.assert_query(&format!("SELECT calls, server_calls {FROM_LAST_RUN_STATEMENTS}"), "50|100");
        }
        // The id of a statement on a temporary table may differ from session to session.
        run_scripts(&mut session, "'CREATE TEMP TABLE own (); SELECT FROM own; DROP TABLE own'");
        session.assert_query(&format!("SELECT server_calls {FROM_LAST_RUN_STATEMENTS}"), "50\n50\n50");
        session.assert_query(&format!("SELECT status {FROM_LAST_RUN}"), "done");
    }
}
