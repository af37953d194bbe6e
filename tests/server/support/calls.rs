//! One call of every public routine, for tests that must cover all of them.

use super::session;

/// Creates the objects that the calls reference: a table, and a run and an experiment with id 1.
pub const FIXTURE_SQL: &str = r#"CREATE TABLE t (id int PRIMARY KEY, body text, file oid);
INSERT INTO t SELECT n, repeat(md5(n::text), n), CASE WHEN n < 4 THEN lo_from_bytea(0, 'x') END FROM generate_series(1, 200) n;
DELETE FROM t WHERE id % 3 = 0;
GRANT SELECT ON t TO PUBLIC;
CALL bench_run('SELECT 1', transactions_per_client => 5);
CALL bench_sweep('{"script": "SELECT 1", "transactions_per_client": 1}', '{"clients": [1]}', 1);
SELECT bloat_snapshot()"#;

const CALLS_SQL: &str = include_str!("../../calls.sql");

pub fn list_scan_calls() -> impl Iterator<Item = &'static str> {
    CALLS_SQL.lines().filter_map(|line| line.strip_prefix("SELECT * FROM "))
}

/// Returns each routine's name and statement. `:run` is a placeholder for the id of the role's last run.
pub fn list_all_calls(version: u32) -> Vec<(String, String)> {
    let statements = CALLS_SQL.lines().skip(1).map(str::to_owned);
    let name = |statement: &str| statement.split('(').next().unwrap().rsplit(' ').next().unwrap().to_owned();
    statements
        .map(|statement| (name(&statement), statement))
        .filter(|(name, _)| version >= 14 || name != "backend_memory_report")
        .collect()
}

/// Executes every call, and returns each routine's name and whether the role has the privilege to call it.
pub fn try_all_calls(session: &mut session::Session) -> Vec<(String, bool)> {
    let mut run_id = "1".to_owned();
    let version = session.get_major_version();
    let try_call = |(name, statement): (String, String)| {
        match session.try_query_rows(&statement.replace(":run", &run_id)) {
            Ok(rows) if name == "bench_start" => run_id = rows.concat(),
            Ok(_) => {}
            Err(error) if error.as_db_error().is_some_and(|error| error.message().contains("not its owner")) => {}
            Err(error) if error.code().is_some_and(|sqlstate| sqlstate.code() == "42501") => return (name, false),
            Err(error) => panic!("{statement}: {error:?}"),
        }
        (name, true)
    };
    list_all_calls(version).into_iter().map(try_call).collect()
}
