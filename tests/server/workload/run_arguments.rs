//! The SQL declarations of the run options, names of built-in scripts, NULLs, and JSON arguments of the wrong type.

use crate::support::cluster::{self, Cluster, run_command};
use crate::support::runs::FROM_LAST_RUN;

#[test]
fn built_in_script_names_resolve_as_in_pgbench() {
    let cluster = Cluster::start();
    let mut session = cluster.connect();
    session.execute("CALL bench_init()");
    let build_run_sql = |script: &str| format!("CALL bench_run('{script}', transactions_per_client => 1)");
    for name in ["tpcb", "se", "simple", "select-only@9", "tpcc", "s", "select-only@x", "select-only@0"] {
        let pgbench = cluster.build_command("pgbench").args(["-n", "-t", "1", "-b", name]).output().unwrap();
        assert_eq!(session.try_query_rows(&build_run_sql(name)).is_ok(), pgbench.status.success(), "{name}");
    }
    session.assert_query(
        "SELECT script FROM bench_lab.runs ORDER BY run_id",
        "tpcb-like\nselect-only\nsimple-update\nselect-only",
    );
    for (script, expected_script) in
        [(" SELECT-ONLY\n", "select-only"), ("select", "select"), ("CHECKPOINT", "CHECKPOINT")]
    {
        session.execute(&build_run_sql(script));
        session.assert_query(&format!("SELECT script {FROM_LAST_RUN}"), expected_script);
    }
    for (script, message_fragment) in [
        ("tpcc", "built-in script \"tpcc\" does not exist"),
        ("select only", "built-in script \"select only\" does not exist"),
        ("s", "ambiguous"),
        ("select-only@x", "weight"),
        ("scripts/login.sql", "file name"),
    ] {
        assert!(session.assert_error(&build_run_sql(script), "22023", message_fragment).hint().is_some());
    }

    let history_sql = "SELECT aid, delta FROM pgbench_history ORDER BY 1, 2; TRUNCATE pgbench_history";
    session.execute(history_sql);
    run_command(
        cluster
            .build_command_in(&cluster::get_bin_directory("18"), "pgbench")
            .args("-n -t 40 --random-seed 2 -b se@3 -b tpcb".split(' ')),
    );
    let expected = session.query_text(history_sql);
    session.execute(r#"CALL bench_run(mix => '[{"script": "se@3"}, {"script": "tpcb"}]', transactions_per_client => 40, seed => 2)"#);
    session.assert_query(history_sql, &expected);
}

#[test]
fn null_script_is_rejected_and_positional_arguments_stay_compatible() {
    let cluster = Cluster::start();
    let mut session = cluster.connect();
    session.execute("CALL bench_init()");
    session.assert_error("CALL bench_run(NULL, transactions_per_client => 1)", "22004", "script must not be NULL");
    session.assert_error("SELECT bench_start(mix => NULL)", "22004", "mix must not be NULL");
    session.assert_error(
        r#"CALL bench_sweep('{"script": null}', '{"clients": [1]}')"#,
        "22004",
        "script must not be NULL",
    );
    session.assert_query("SELECT count(*) FROM pgbench_history", "0");

    // Pass every argument of release 0.1.0 by position, followed by its output parameters.
    let mix = r#"'[{"script": "SELECT 1"}]'"#;
    let arguments = format!(
        "NULL, 2, NULL, 3, 'simple', NULL, 1, NULL, 'old', {mix}, NULL, NULL, 1, false, NULL, NULL, NULL, 0, NULL"
    );
    let row = session.query_text(&format!("CALL bench_run({arguments}{})", ", NULL".repeat(9)));
    assert_eq!((row.split('|').nth(2), row.split('|').count()), (Some("6"), 9));
    session.execute("CALL bench_run(transactions_per_client => 1)");
    session.assert_query("SELECT count(*) FROM pgbench_history", "1");
}

#[test]
fn json_errors_name_key_and_omit_rust_types() {
    let cluster = Cluster::start();
    let mut session = cluster.connect();
    let build_mix_sql = |json: &str| format!("CALL bench_run(mix => '{json}')");
    let build_sweep_sql = |json: &str| format!("CALL bench_sweep('{json}', '{{\"mode\": [\"simple\"]}}')");
    let build_define_sql = |json: &str| format!("SELECT bench_define_experiment('mine', '{json}')");
    for (call, expected) in [
        (
            build_mix_sql(r#"[{"script": "SELECT 1", "weight": 0.9}]"#),
            "mix entry 1: weight: expected a non-negative integer, but got 0.9",
        ),
        (
            build_mix_sql(r#"[{"script": "SELECT 1", "weight": -1}]"#),
            "mix entry 1: weight: -1 is out of range for a non-negative integer",
        ),
        (build_mix_sql(r#"{"script": "SELECT 1"}"#), "mix: expected an array, but got an object"),
        (build_mix_sql(r#"[{"weight": 1}]"#), "mix entry 1: missing key \"script\""),
        (
            build_mix_sql(r#"["se"]"#),
            "mix entry 1: expected an object with a script and a weight, but got the string \"se\"",
        ),
        (build_sweep_sql(r#"{"clients": "two"}"#), "run: clients: expected an integer, but got the string \"two\""),
        (build_sweep_sql(r#"{"rate": [1]}"#), "run: rate: expected a number, but got an array"),
        (build_sweep_sql(r#"{"continue_on_error": 1}"#), "run: continue_on_error: expected a boolean, but got 1"),
        (build_sweep_sql(r#"{"work_mem": "4MB"}"#), "run: \"work_mem\" is a setting, not an argument of a run"),
        (build_define_sql("5"), "expected an object, but got 5"),
        (build_define_sql(r#"{"variants": [true]}"#), "variants: expected an object with a name, but got true"),
        (build_define_sql(r#"{"variants": {}}"#), "variants: expected an array, but got an object"),
    ] {
        session.assert_error(&call, "22023", expected);
    }
}

#[test]
fn sql_objects_match_declared_run_options() {
    let cluster = Cluster::start();
    let mut session = cluster.connect();
    // The hint lists the options that `declare_run_options!` declares.
    let error =
        session.assert_error(r#"CALL bench_sweep('{"no_such_option": 1}', '{"clients": [1]}')"#, "22023", "unknown");
    let mut option_names: Vec<&str> =
        error.hint().unwrap().trim_start_matches("Valid values are ").trim_end_matches('.').split(", ").collect();
    option_names.sort_unstable();

    let build_arguments_sql = |function: &str| {
        format!(
            "SELECT name || ' ' || replace(type::regtype::text, 'regclass', 'text')
             FROM pg_proc, unnest(proargnames, proargtypes::oid[], proargmodes) argument (name, type, mode)
             WHERE proname = '{function}' AND coalesce(mode, 'i') = 'i' ORDER BY name COLLATE \"C\""
        )
    };
    let arguments = session.query_rows(&build_arguments_sql("bench_run"));
    let argument_names: Vec<&str> = arguments.iter().map(|argument| argument.split_once(' ').unwrap().0).collect();
    assert_eq!(argument_names, option_names);
    assert_eq!(session.query_rows(&build_arguments_sql("bench_start")), arguments);
    for relation in ["run_store", "runs"] {
        let columns = session.query_rows(&format!(
            "SELECT attname || ' ' || atttypid::regtype FROM pg_attribute
             WHERE attrelid = 'bench_lab.{relation}'::regclass AND attname = ANY ('{{{}}}') ORDER BY attname",
            option_names.join(",")
        ));
        assert_eq!(columns, arguments, "{relation}");
    }

    // An option that is not declared as an interval would be stored as that many seconds, not microseconds.
    for name in arguments.iter().filter_map(|argument| argument.strip_suffix(" interval")) {
        let limit = if name == "duration" { "" } else { ", transactions_per_client => 1" };
        session.execute(&format!("CALL bench_run('SELECT 1', {name} => '20ms'{limit})"));
        session.assert_query(&format!("SELECT {name} {FROM_LAST_RUN}"), "00:00:00.02");
    }
}
