//! A client session is initialized like a psql session, and a run stores its clients' settings.

use crate::support::cluster::{Cluster, WAIT_TIMEOUT, get_bin_directory, wait_until};
use crate::support::runs::{DRIVERS, FROM_LAST_RUN};

#[test]
fn clients_inherit_all_settings_of_calling_session() {
    let cluster = Cluster::start_with_settings("random_page_cost = 1.5");
    let mut session = cluster.connect();
    session.execute(
        "CREATE TABLE observed (source text, name text, value text);
         ALTER DATABASE postgres SET synchronous_commit = off; ALTER DATABASE postgres SET jit = on; ALTER ROLE postgres SET lock_timeout = '7s';
         ALTER DATABASE postgres SET session_preload_libraries = auto_explain",
    );
    if session.get_major_version() >= 17 {
        session.execute(
            "CREATE FUNCTION set_login_values() RETURNS event_trigger LANGUAGE plpgsql AS $$BEGIN
                 SET app.login = 'done'; INSERT INTO observed VALUES ('login', current_setting('application_name')); END$$;
             CREATE EVENT TRIGGER on_login ON login EXECUTE FUNCTION set_login_values()",
        );
    }
    let build_observe_sql = |source: &str| {
        format!(
            "INSERT INTO public.observed SELECT '{source}', name, current_setting(name, true)
             FROM (SELECT name FROM pg_settings UNION VALUES ('app.tenant_id'), ('app.login'), ('app.api_key')) names
             WHERE name <> 'application_name' AND name NOT LIKE 'pg_bench_lab.%'"
        )
    };
    let set_statements = r"SET work_mem = '9MB'; SET jit = off; SET search_path = pg_temp, public; SET DateStyle = 'German';
                    SET log_temp_files = 5; SET app.tenant_id = '4 \2'; SET app.api_key = 'hunter2';";
    for (index, set_statements) in ["", set_statements].into_iter().enumerate() {
        let calls = DRIVERS.map(|driver| {
            format!(
                "CALL bench_run($${}$$, transactions_per_client => 1, driver => '{driver}');",
                build_observe_sql(driver)
            )
        });
        session.execute("DELETE FROM observed");
        cluster.run_psql("postgres", &format!("{set_statements} {}; {}", build_observe_sql("psql"), calls.concat()));
        for driver in DRIVERS {
            let build_select_sql = |source| format!("SELECT name, value FROM observed WHERE source = '{source}'");
            let (client_sql, psql_sql) = (build_select_sql(driver), build_select_sql("psql"));
            session.assert_query(
                &format!("({client_sql} EXCEPT {psql_sql}) UNION ALL ({psql_sql} EXCEPT {client_sql})"),
                "",
            );
            session.assert_query(
                &format!("{client_sql} AND name IN ('app.tenant_id', 'auto_explain.log_analyze', 'jit') ORDER BY 1"),
                [
                    "app.tenant_id|\nauto_explain.log_analyze|off\njit|on",
                    "app.tenant_id|4 \\2\nauto_explain.log_analyze|off\njit|off",
                ][index],
            );
        }
    }
    session.assert_query(
        &format!("SELECT settings ->> 'app.tenant_id', settings ->> 'app.api_key' {FROM_LAST_RUN}"),
        "4 \\2|********",
    );
    if session.get_major_version() >= 17 {
        session.execute("DELETE FROM observed");
        session.execute("CALL bench_run('SELECT 1', clients => 3, transactions_per_client => 1)");
        session
            .assert_query("SELECT count(*) >= 3 FROM observed WHERE source = 'login' AND name = 'pg_bench_lab'", "t");
    }
}

#[test]
fn stored_settings_and_version_match_client_sessions() {
    let (local, target) =
        (Cluster::start(), Cluster::start_without_extension(get_bin_directory("10"), "shared_buffers = 24MB"));
    let defaults_sql =
        "ALTER DATABASE postgres SET synchronous_commit = off; ALTER DATABASE postgres SET lock_timeout = '7s';
                    ALTER DATABASE postgres SET default_transaction_isolation = 'repeatable read';
                    ALTER DATABASE postgres SET work_mem = '9MB'";
    local.connect().execute(&format!("{defaults_sql}; ALTER DATABASE postgres SET jit = off"));
    target.connect().execute(defaults_sql);
    let mut session = local.connect();
    let build_settings_sql = |names: &str| {
        let columns: Vec<_> = names.split(' ').map(|name| format!("server_settings ->> '{name}'")).collect();
        format!("SELECT {}", columns.join(", "))
    };
    let names = "synchronous_commit lock_timeout default_transaction_isolation work_mem";
    let call = r#"CALL bench_run('SELECT 1', transactions_per_client => 1, settings => '{"work_mem": "5MB"}'"#;
    for driver in DRIVERS {
        session.execute(&format!("{call}, driver => '{driver}')"));
        session.assert_query(
            &format!("{} {FROM_LAST_RUN}", build_settings_sql(&format!("{names} jit"))),
            "off|7s|repeatable read|5MB|off",
        );
    }
    session.execute(&format!("{call}, target => '{}')", target.get_connection_string(5432)));
    session.assert_query(
        &format!("{}, server_version {FROM_LAST_RUN}", build_settings_sql(&format!("{names} shared_buffers"))),
        &format!("off|7s|repeatable read|5MB|24MB|{}", target.connect().query_text("SHOW server_version")),
    );

    session.execute("CREATE TABLE observed (variant text, value text)");
    session.execute(
        r#"CALL bench_compare(run => '{"transactions_per_client": 1}', pairs => 1,
               a => '{"script": "INSERT INTO observed SELECT ''a'', current_setting(''max_wal_size'')"}',
               b => '{"script": "INSERT INTO observed SELECT ''b'', current_setting(''max_wal_size'')"}', before_each => $$
               SELECT CASE :variant WHEN 'a' THEN 640 ELSE 2048 END AS size_mb \gset
               ALTER SYSTEM SET max_wal_size = :size_mb;
               SELECT pg_reload_conf();
               \sleep 300 ms
               $$)"#,
    );
    session.assert_query(
        &format!(
            "{}, value FROM bench_lab.runs JOIN observed ON label = variant ORDER BY label",
            build_settings_sql("max_wal_size")
        ),
        "640MB|640MB\n2GB|2GB",
    );
    session.assert_query(
        &format!("{} FROM bench_lab.experiments", build_settings_sql(names)),
        "off|7s|repeatable read|9MB",
    );
}

#[test]
fn both_drivers_write_same_statement_log() {
    let cluster = Cluster::start_with_settings("log_line_prefix = ''");
    let mut session = cluster.connect();
    session.execute("CREATE TABLE marker (n int)");
    let script =
        "\\set n 7\nINSERT INTO marker VALUES (:n); SELECT count(*) FROM marker; SELECT 1 / (n - 7) FROM marker";
    for (settings, expected_line_count) in [
        ("{}", 1),
        (r#"{"log_statement": "mod"}"#, 2),
        (r#"{"log_statement": "all"}"#, 4),
        (r#"{"log_min_duration_statement": 0}"#, 3),
        (r#"{"log_transaction_sample_rate": 1}"#, 3),
    ] {
        for mode in ["simple", "extended"] {
            let [worker_lines, connection_lines] = DRIVERS.map(|driver| {
                let log_offset = cluster.read_log().len();
                let call = format!(
                    "CALL bench_run($${script}$$, mode => '{mode}', settings => '{settings}', driver => '{driver}')"
                );
                session.assert_error(&call, "22012", "division by zero");
                wait_until("the caller's error is logged", WAIT_TIMEOUT, || {
                    cluster.read_log()[log_offset..].contains("CALL bench_run")
                });
                let log = cluster.read_log();
                // Stop at the caller's error. A worker logs no separate parse and bind messages.
                let lines = log[log_offset..].lines().take_while(|line| !line.contains("script line"));
                let lines = lines
                    .filter(|line| line.contains("marker") && !line.contains("parse <") && !line.contains("bind <"));
                lines.map(|line| line.replace(|character: char| character.is_ascii_digit(), "")).collect::<Vec<_>>()
            });
            assert_eq!(worker_lines, connection_lines, "{settings}, {mode}");
            assert_eq!(worker_lines.len(), expected_line_count, "{settings}, {mode}: {worker_lines:?}");
        }
    }
    let log_offset = cluster.read_log().len();
    session.execute(
        r#"CALL bench_run('SELECT :n::int', mode => 'prepared', transactions_per_client => 3, variables => '{"n": 12}',
                          settings => '{"log_statement": "all"}')"#,
    );
    assert_eq!(cluster.read_log()[log_offset..].matches("arameters: $1 = '12'").count(), 3);
}
