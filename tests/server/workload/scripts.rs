//! Script execution under each driver, compared with pgbench where it has the same feature.

use crate::support::cluster::{WAIT_TIMEOUT, get_bin_directory, run_command, wait_until};
use crate::support::random_tables::TestRng;
use crate::support::runs::{SEEN_VALUES_SQL, start_with_seen_table};
use crate::support::session::Session;

thread_local! {
    static DRIVER: std::cell::Cell<&'static str> = const { std::cell::Cell::new("workers") };
}

/// Runs each test's body once for each driver.
macro_rules! with_both_drivers {
    ($($test:ident),+) => {
        mod workers {
            $(#[test] fn $test() { super::$test() })+
        }
        mod connections {
            $(#[test] fn $test() { super::DRIVER.set("connections"); super::$test() })+
        }
    };
}

with_both_drivers!(
    sql_executes_in_every_mode_with_bom_crlf_or_trailing_spaces,
    rules_triggers_and_functions_work_in_every_mode,
    mvcc_snapshot_timing_matches_client_connection,
    serialization_failures_and_replanning_do_not_leak_memory,
    sleeping_client_is_reported_as_idle,
    error_reports_script_line_and_preserves_measurements,
    percentiles_reflect_slow_transactions,
    same_seed_yields_same_values_as_pgbench,
    weighted_script_selection_matches_pgbench,
    retry_restores_random_state,
    row_count_includes_only_successful_transactions,
    rate_limited_latency_is_measured_from_scheduled_start,
    warmup_and_idle_clients_are_excluded_from_metrics
);

fn build_run_sql(script: &str, arguments: &str) -> String {
    format!("CALL bench_run($script${script}$script$, {arguments}, driver => '{}')", DRIVER.get())
}

fn run_script(session: &mut Session, script: &str, arguments: &str) -> String {
    session.execute("TRUNCATE seen");
    session.execute(&build_run_sql(script, arguments));
    session.query_text(SEEN_VALUES_SQL)
}

fn sql_executes_in_every_mode_with_bom_crlf_or_trailing_spaces() {
    let (_cluster, mut session) = start_with_seen_table();
    let script = "-- a comment; with :colons
\\set n 2 + \\
  3
CREATE TABLE scratch (id int);
BEGIN;
INSERT INTO scratch VALUES (:n) /* :n; */;
SAVEPOINT s;
INSERT INTO scratch VALUES (100);
ROLLBACK TO s;
COMMIT;
VACUUM scratch;
CREATE INDEX CONCURRENTLY ON scratch (id);
DO $$ BEGIN INSERT INTO scratch VALUES (1); COMMIT; END $$;
SELECT sum(id) AS total FROM scratch \\gset
DROP TABLE scratch;
\\if :total = 6
INSERT INTO seen VALUES ('a;
b' || :total::int);
\\else
SELECT 1 / 0;
\\endif";
    let script_variants = [
        script.to_owned(),
        format!("\u{feff}{}\r\n", script.replace('\n', "\r\n")),
        script.replace("\n", "  \n").replace("a;  ", "a;"),
    ];
    for (script, mode) in
        script_variants.iter().flat_map(|script| ["simple", "extended", "prepared"].map(|mode| (script, mode)))
    {
        assert_eq!(
            run_script(&mut session, script, &format!("transactions_per_client => 2, mode => '{mode}'")),
            "a;\nb6,a;\nb6",
            "{mode}: {script:?}"
        );
    }
}

fn rules_triggers_and_functions_work_in_every_mode() {
    let (_cluster, mut session) = start_with_seen_table();
    session.execute(
        "CREATE TABLE t (n int); CREATE TABLE also (n int); CREATE TABLE instead (n int); CREATE TABLE never (n int);
         CREATE RULE r AS ON INSERT TO also DO ALSO INSERT INTO seen VALUES ('also ' || new.n);
         CREATE RULE r AS ON INSERT TO instead DO INSTEAD INSERT INTO seen VALUES ('instead ' || new.n);
         CREATE RULE r AS ON INSERT TO never DO INSTEAD NOTHING;
         CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS $$BEGIN INSERT INTO seen VALUES (tg_name); RETURN NULL; END$$;
         CREATE TRIGGER after AFTER UPDATE ON t EXECUTE FUNCTION note();
         CREATE CONSTRAINT TRIGGER deferred AFTER UPDATE ON t INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION note();
         CREATE FUNCTION analyzed() RETURNS int LANGUAGE plpgsql AS $$BEGIN ANALYZE t; RETURN 1; END$$;
         CREATE FUNCTION is_new(int) RETURNS bool STABLE LANGUAGE plpgsql AS $$BEGIN RETURN $1 NOT IN (TABLE t); END$$;
         CREATE DOMAIN new_number AS int CHECK (is_new(VALUE));
         CREATE FUNCTION twice(new_number) RETURNS int LANGUAGE sql AS 'SELECT 2 * $1'",
    );
    let script = "\\set n 3
        INSERT INTO also VALUES (:n); INSERT INTO instead VALUES (:n); INSERT INTO never VALUES (:n);
        INSERT INTO t VALUES (twice(:n)) RETURNING n AS a \\gset
        UPDATE t SET n = n + analyzed();
        WITH gone AS (DELETE FROM t RETURNING n) SELECT n AS b FROM gone \\gset
        INSERT INTO seen VALUES (:a::int * 10 + :b::int)";
    for mode in ["simple", "extended", "prepared"] {
        assert_eq!(
            run_script(&mut session, script, &format!("transactions_per_client => 2, mode => '{mode}'")),
            "67,67,after,after,also 3,also 3,deferred,deferred,instead 3,instead 3",
            "{mode}"
        );
    }
}

fn start_run(session: &mut Session, script: &str, arguments: &str) -> String {
    session.query_text(&build_run_sql(script, arguments).replacen("CALL bench_run", "SELECT bench_start", 1))
}

fn wait_for_client(session: &mut Session, condition: &str) {
    let sql = format!("SELECT count(*) FROM pg_stat_activity WHERE {condition}");
    wait_until(condition, WAIT_TIMEOUT, || session.query_number(&sql) == 1.0);
}

fn mvcc_snapshot_timing_matches_client_connection() {
    let (cluster, mut session) = start_with_seen_table();
    let mut writer = cluster.connect();
    // The second transaction has its statement prepared, and waits for a writer's lock.
    for (isolation_level, expected_counts) in [("READ COMMITTED", "0,1"), ("REPEATABLE READ", "0,0")] {
        writer.execute("TRUNCATE seen; DROP TABLE IF EXISTS gate; CREATE TABLE gate (); SELECT pg_advisory_lock(2)");
        let script = format!(
            "\\set i :i + 1\nSELECT pg_advisory_xact_lock(:i);
             BEGIN ISOLATION LEVEL {isolation_level}; INSERT INTO seen SELECT count(*) FROM gate; COMMIT"
        );
        let run_id = start_run(
            &mut session,
            &script,
            "transactions_per_client => 2, mode => 'prepared', variables => '{\"i\": 0}'",
        );
        wait_for_client(&mut session, "wait_event = 'advisory'");
        writer.execute("BEGIN; LOCK gate; INSERT INTO gate DEFAULT VALUES; SELECT pg_advisory_unlock(2)");
        wait_for_client(&mut session, "wait_event = 'relation'");
        writer.execute("COMMIT");
        session.execute(&format!("CALL bench_wait({run_id})"));
        session.assert_query(SEEN_VALUES_SQL, expected_counts);
    }
}

fn serialization_failures_and_replanning_do_not_leak_memory() {
    let (_cluster, mut session) = start_with_seen_table();
    session.execute(
        "CREATE FUNCTION conflict(i int) RETURNS void LANGUAGE plpgsql
         AS $$BEGIN IF i % 2 = 1 THEN RAISE serialization_failure; END IF; END$$",
    );
    let script = "\\set i :i + 1\nSELECT conflict(:i);\n\\if :i % 2000 = 0
        INSERT INTO seen SELECT substring(pg_read_file('/proc/self/status') FROM 'RssAnon:\\s*(\\d+)');\n\\endif";
    let arguments = r#"transactions_per_client => 10000, mode => 'prepared', variables => '{"i": 0}',
                       settings => '{"plan_cache_mode": "force_custom_plan", "log_min_messages": "fatal"}'"#;
    run_script(&mut session, script, arguments);
    session.assert_query("SELECT count(*), max(v::int) - min(v::int) < 1000 FROM seen", "5|t");
    session.assert_query("SELECT failed FROM bench_lab.runs", "5000");
}

fn sleeping_client_is_reported_as_idle() {
    let (_cluster, mut session) = start_with_seen_table();
    for (script, state) in
        [("SELECT 42;\n\\sleep 1 s", "idle"), ("BEGIN; SELECT 42;\n\\sleep 1 s\nCOMMIT", "idle in transaction")]
    {
        let run_id = start_run(&mut session, script, "duration => '1h'");
        wait_for_client(&mut session, &format!("query LIKE 'SELECT 42%' AND state = '{state}'"));
        session.execute(&format!("SELECT bench_stop({run_id})"));
    }
}

fn error_reports_script_line_and_preserves_measurements() {
    let (_cluster, mut session) = start_with_seen_table();
    let script = "\\set i :i + 1\n\nINSERT INTO seen VALUES (6 / (3 - :i));";
    session.assert_error(
        &build_run_sql(script, "transactions_per_client => 9, variables => '{\"i\": 0}'"),
        "22012",
        "script line 3: division by zero",
    );
    session.assert_query("SELECT status, transactions FROM bench_lab.runs", "failed|2");
    for (script, sqlstate, message_fragment) in [
        ("DO $$ BEGIN RAISE 'ours' USING ERRCODE = 'ZZ123'; END $$", "ZZ123", "ours"),
        ("BEGIN; INSERT INTO seen VALUES ('never');", "25001", "ends inside a transaction"),
        ("SELECT 1 AS a WHERE false \\gset", "21000", "expected one row"),
        ("SELECT :typo", "42P02", "\"typo\" is not defined"),
        ("COPY seen TO STDOUT", "0A000", "COPY"),
        ("SET statement_timeout = 20; SELECT pg_sleep(60)", "57014", "statement timeout"),
    ] {
        for mode in ["simple", "prepared"] {
            session.assert_error(&build_run_sql(script, &format!("mode => '{mode}'")), sqlstate, message_fragment);
        }
    }
    session.assert_query(SEEN_VALUES_SQL, "3,6");
}

fn percentiles_reflect_slow_transactions() {
    let (_cluster, mut session) = start_with_seen_table();
    let script = "\\set i :i + 1\n\\if :i % 20 = 0\nSELECT pg_sleep(0.1);\n\\endif\nSELECT 1";
    run_script(&mut session, script, "transactions_per_client => 100, variables => '{\"i\": 0}'");
    session
        .assert_query("SELECT p90_ms < 50, p99_ms > 99, max_ms >= p99_ms, mean_ms >= 5 FROM bench_lab.runs", "t|t|t|t");
}

#[test]
fn result_rows_are_detoasted_as_for_client_connection() {
    let (_cluster, mut session) = start_with_seen_table();
    session.execute("CREATE TABLE wide (body text); ALTER TABLE wide ALTER body SET STORAGE EXTERNAL; INSERT INTO wide VALUES (repeat('x', 9000))");
    let script = "BEGIN; TABLE wide;
                  INSERT INTO seen SELECT pg_stat_get_xact_tuples_fetched(indexrelid) > 0 FROM pg_index JOIN pg_class c ON indrelid = reltoastrelid
                  WHERE relname = 'wide'; COMMIT";
    assert_eq!(run_script(&mut session, script, "transactions_per_client => 1"), "true");
}

fn generate_expression(rng: &mut TestRng, depth: usize) -> String {
    let mut generate_operand = || generate_expression(rng, depth.saturating_sub(1));
    let (a, b) = if depth == 0 { Default::default() } else { (generate_operand(), generate_operand()) };
    match if depth == 0 { rng.next_below(7) } else { 7 + rng.next_below(10) } {
        0 => rng.choose(&["0", "7", "-3", "2.5", "1e3", ".125", ":client_id", "pi()"]).to_owned(),
        1 | 2 => format!("random({}, 1000)", rng.next_below(900)),
        3 => "random_exponential(1, 999, 3)".to_owned(),
        4 => "random_gaussian(-99, 99, 2.5)".to_owned(),
        5 => "random_zipfian(1, 999, 1.2)".to_owned(),
        6 => format!(
            "({}(random(1, 99)) % 1000 + permute(random(1, 99), {}))",
            rng.choose(&["hash", "hash_fnv1a"]),
            1 + rng.next_below(999)
        ),
        7..=9 => format!("{a} {} {b}", rng.choose(&["+", "-"])),
        10 => format!("({a}) % 100 * (({b}) % 100)"),
        11 => format!("({a}) / (1 + abs({b}))"),
        12 => format!("({a} {} {b})", rng.choose(&["|", "&", "#"])),
        13 => format!("{}({a}, {b})", rng.choose(&["least", "GREATEST"])),
        14 => format!("{}(abs({a}) + 1) - int({b})", rng.choose(&["sqrt", "ln", "double", "-int"])),
        15 => format!("(~ {a} >> 1)"),
        _ => format!(
            "CASE WHEN {a} {} {b} {} THEN {b} ELSE -({a}) END",
            rng.choose(&["<", ">=", "<>", ">"]),
            rng.choose(&["", "IS NOT TRUE", "OR NOT 1 = 1"])
        ),
    }
}

fn same_seed_yields_same_values_as_pgbench() {
    let (cluster, mut session) = start_with_seen_table();
    // pgbench before 15 uses a different random number generator.
    let actual = run_script(
        &mut session,
        "\\set r random(1, 1000000)\nINSERT INTO seen VALUES (:r)",
        "transactions_per_client => 2, seed => 42",
    );
    assert_eq!(actual, "668251,855542");
    let rng = &mut TestRng::new(7);
    let generate_line = |line_number| {
        format!("\\set v {}\nINSERT INTO seen VALUES (':client_id {line_number} :v');\n", generate_expression(rng, 3))
    };
    let script: String = (0..300).map(generate_line).collect();
    std::fs::write(cluster.path().join("script"), &script).unwrap();
    session.execute("TRUNCATE seen");
    run_command(cluster.build_command_in(&get_bin_directory("18"), "pgbench").args([
        "-n",
        "-c",
        "2",
        "-j",
        "2",
        "-t",
        "2",
        "--random-seed=9",
        "-f",
        "script",
    ]));
    let expected = session.query_text(SEEN_VALUES_SQL);
    assert_eq!(run_script(&mut session, &script, "clients => 2, transactions_per_client => 2, seed => 9"), expected);

    let history_sql = "SELECT tid, bid, aid, delta FROM pgbench_history ORDER BY 1, 2, 3, 4; TRUNCATE pgbench_history";
    session.execute("CALL bench_init(scale => 2)");
    for name in ["tpcb-like", "simple-update"] {
        run_command(cluster.build_command_in(&get_bin_directory("18"), "pgbench").args([
            "-n",
            "-t",
            "20",
            "--random-seed=9",
            "-b",
            name,
        ]));
        let expected = session.query_text(history_sql);
        session.execute(&build_run_sql(name, "transactions_per_client => 20, seed => 9"));
        assert_eq!(session.query_text(history_sql), expected);
    }
}

fn weighted_script_selection_matches_pgbench() {
    let (cluster, mut session) = start_with_seen_table();
    let build_script = |name| format!("\\set r random(1, 999)\nINSERT INTO seen VALUES ('{name} :client_id :r')");
    for name in ["a", "b", "c"] {
        std::fs::write(cluster.path().join(name), build_script(name)).unwrap();
    }
    run_command(
        cluster
            .build_command_in(&get_bin_directory("18"), "pgbench")
            .args("-n -c 3 -j 3 -t 40 --random-seed=5 -f a@9 -f b@0 -f c@4".split(' ')),
    );
    let expected = session.query_text(SEEN_VALUES_SQL);
    let mix = [("a", 9), ("b", 0), ("c", 4)]
        .map(|(name, weight)| format!("jsonb_build_object('script', $${}$$, 'weight', {weight})", build_script(name)));
    session.execute("TRUNCATE seen");
    session.execute(&format!(
        "CALL bench_run(mix => jsonb_build_array({}), clients => 3, transactions_per_client => 40, seed => 5, driver => '{}')",
        mix.join(", "),
        DRIVER.get()
    ));
    session.assert_query(SEEN_VALUES_SQL, &expected);
    let expected_counts = session.query_text("SELECT count(v) FROM unnest('{a, b, c}'::text[]) name LEFT JOIN seen ON left(v, 1) = name GROUP BY name ORDER BY name");
    session.assert_query("SELECT calls FROM bench_lab.statements", &expected_counts);
}

fn retry_restores_random_state() {
    let (_cluster, mut session) = start_with_seen_table();
    let script = "\\set n :n + 1\n\\set r random(1, 1000000)\nINSERT INTO seen VALUES (':n=:r');\nBEGIN;\nINSERT INTO seen VALUES ('kept :n');
                  \\if :n < 3\nDO $$ BEGIN RAISE serialization_failure; END $$;\n\\endif\nCOMMIT";
    let build_arguments = |max_tries| {
        format!("transactions_per_client => 2, max_tries => {max_tries}, seed => 42, variables => '{{\"n\": 0}}'")
    };
    assert_eq!(
        run_script(&mut session, script, &build_arguments(3)),
        "1=668251,2=668251,3=668251,4=855542,kept 3,kept 4"
    );
    assert_eq!(run_script(&mut session, script, &build_arguments(2)), "1=668251,2=668251,3=855542,kept 3");
    session.assert_query(
        "SELECT transactions, failed, retried, retries FROM bench_lab.runs ORDER BY run_id",
        "2|0|1|2\n1|1|1|1",
    );
}

fn row_count_includes_only_successful_transactions() {
    let (_cluster, mut session) = start_with_seen_table();
    // 3 + 3 + 5 + 3 rows, and none for the statement inside the DO block. Every second attempt fails.
    let script =
        "\\set n :n + 1\nBEGIN; INSERT INTO seen SELECT generate_series(1, 3); UPDATE seen SET v = 'x' RETURNING v;
                  SELECT generate_series(1, 5); DO $$ BEGIN UPDATE seen SET v = 'y'; END $$; DELETE FROM seen;
                  \\if :n % 2 = 1\nDO $$ BEGIN RAISE serialization_failure; END $$;\n\\endif\nCOMMIT";
    for (mode, max_tries) in [("simple", 1), ("prepared", 2)] {
        let arguments = format!("transactions_per_client => 4, mode => '{mode}', max_tries => {max_tries}");
        run_script(&mut session, script, &format!("{arguments}, variables => '{{\"n\": 0}}'"));
    }
    run_script(&mut session, "TABLE seen", "transactions_per_client => 3");
    session.assert_query("SELECT transactions, row_count FROM bench_lab.runs ORDER BY run_id", "2|28\n4|56\n3|0");
}

fn rate_limited_latency_is_measured_from_scheduled_start() {
    let (_cluster, mut session) = start_with_seen_table();
    let script = "\\set i :i + 1\n\\if :i = 20\nSELECT pg_sleep(0.5);\n\\endif\nSELECT 1";
    let arguments = "transactions_per_client => 200, rate => 200, seed => 1, variables => '{\"i\": 0}'";
    run_script(&mut session, script, arguments);
    session.assert_query(
        "SELECT p90_ms > 300, service_p99_ms < 300, elapsed > '0.8s', skipped FROM bench_lab.runs",
        "t|t|t|",
    );
    run_script(&mut session, script, &format!("{arguments}, latency_limit => '200ms'"));
    session.assert_query(
        "SELECT skipped > 30, late > 0, transactions + skipped FROM bench_lab.runs WHERE run_id = 2",
        "t|t|200",
    );
}

fn warmup_and_idle_clients_are_excluded_from_metrics() {
    let (_cluster, mut session) = start_with_seen_table();
    let script = "\\set i :i + 1\n\\if :i = 1\nSELECT pg_sleep(2);\n\\endif
                  INSERT INTO seen SELECT count(*) FROM pg_stat_activity WHERE application_name = 'pg_bench_lab'";
    let backend_counts = run_script(
        &mut session,
        script,
        "transactions_per_client => 3, warmup => '1s', idle_clients => 3, variables => '{\"i\": 0}'",
    );
    // The count includes the coordinator and, with the "connections" driver, its control connection and the worker.
    assert_eq!(backend_counts, if DRIVER.get() == "workers" { "5,5,5,5" } else { "7,7,7,7" });
    session.assert_query("SELECT transactions, max_ms < 1500 FROM bench_lab.runs", "3|t");
}
