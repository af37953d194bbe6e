//! The built-in experiments at a small scale, a user-defined experiment, and the cleanup of temporary resources.

use crate::support::cluster::{Cluster, WAIT_TIMEOUT, get_bin_directory, get_env_directory, wait_until};
use crate::support::runs::FROM_WORKERS;
use crate::support::session::Session;
use crate::support::{html, project_files};

fn list_leaked_resources(session: &mut Session) -> String {
    session.query_text(&format!(
        "SELECT nspname FROM pg_namespace WHERE nspname ~ 'scratch' UNION ALL SELECT datname FROM pg_database WHERE datname ~ 'scratch'
         UNION ALL SELECT relname FROM pg_class WHERE relnamespace = 'public'::regnamespace AND relname <> 'mine'
         UNION ALL SELECT oid::text FROM pg_largeobject_metadata UNION ALL SELECT pg_ls_dir('base/pgsql_tmp', true, false)
         UNION ALL SELECT backend_type {FROM_WORKERS}"
    ))
}

/// Runs experiment `name`, asserts that it leaks no resource, and returns `outcome|finding`.
fn run_experiment(session: &mut Session, name: &str, params: &str) -> String {
    let row = session.query_text(&format!("CALL bench_experiment('{name}', $${params}$$)"));
    assert_eq!(list_leaked_resources(session), "", "{name}");
    row.split_once('|').unwrap().1.to_owned()
}

fn run_experiment_to_completion(session: &mut Session, name: &str, params: &str) -> String {
    let result = run_experiment(session, name, params);
    assert!(result.starts_with("done|") && result.ends_with('.') && !result.contains("  "), "{name}: {result}");
    let experiment_id = session.query_text("SELECT max(experiment_id) FROM bench_lab.experiments");
    html::render_and_check_report(session, &format!("experiment_id => {experiment_id}"), &["<h2>Results"]);
    result
}

#[test]
fn failed_inserts_reproduces_published_counts() {
    let cluster = Cluster::start();
    let mut session = cluster.connect();
    let finding = run_experiment_to_completion(&mut session, "failed_inserts", "{}");
    assert!(finding.contains("by_keys_and_amount 21000 (1000)") && finding.contains("Use ON CONFLICT"), "{finding}");
    session.assert_query(
        "SELECT variant, primary_key_entries, xids / 10, sequence_values FROM bench_lab.failed_inserts",
        "on_conflict|1000|60|20000\nplain|21000|2000|20000\nunique_indexes_first|21000|2000|20000",
    );
    // Since 19 an insert sets pd_prune_xid, so the aborted tuples of each full page are pruned.
    let failing_variant = if session.get_major_version() >= 19 { "91|622592" } else { "20000|1269760" };
    session.assert_query(
        "SELECT dead_tuples, heap_bytes FROM bench_lab.failed_inserts",
        &format!("0|65536\n{failing_variant}\n{failing_variant}"),
    );
}

#[test]
fn temp_table_bloat_matches_its_projection() {
    let cluster = Cluster::start();
    let mut session = cluster.connect();
    run_experiment_to_completion(&mut session, "temp_table_bloat", r#"{"logins": 30}"#);
    session.assert_query("SELECT count(*) FROM bench_lab.temp_table_bloat WHERE given_back_bytes > growth_bytes", "0");
    html::render_and_check_report(&mut session, "experiment_id => 1", &["<figcaption>pg_class: growth"]);
    let held_from_clause =
        "FROM bench_lab.temp_table_bloat WHERE variant IN ('temporary, old snapshot', 'pivot_table, old snapshot')";
    session.assert_query(&format!("SELECT string_agg(rows_per_login::text, ' ' ORDER BY variant, catalog) {held_from_clause} AND catalog ~ 'pg_(attr|class)'"), "27 62 9 3 232 32");
    session.assert_query(&format!("SELECT abs(growth_bytes::float8 / projected_bytes - 1) < 0.06, given_back_bytes > 0 {held_from_clause} AND catalog = 'pg_attribute'"), "t|t\nt|t");
}

#[test]
fn large_objects_measures_memory_of_each_pg_dump_version() {
    let cluster = Cluster::start();
    let mut session = cluster.connect();
    let last_version = session.get_major_version().max(18);
    let pg_dump_paths: Vec<_> = (16..=last_version)
        .map(|version| match version {
            ..=18 => get_bin_directory(&version.to_string()),
            _ => get_env_directory("PG_BENCH_LAB_BIN"),
        })
        .map(|directory| directory.join("pg_dump").display().to_string())
        .collect();
    let finding = run_experiment_to_completion(
        &mut session,
        "large_objects",
        &format!(r#"{{"objects": 20000, "pg_dump": {pg_dump_paths:?}}}"#),
    );
    let versions = session.get_major_version().max(16)..=last_version;
    assert_eq!(finding.contains("Skipped"), *versions.start() > 16, "{finding}");
    // Bytes per object: about 800 in pg_dump 16, 200 in later versions. The first 2 MB or so reuse freed memory.
    let expected: Vec<_> =
        versions.map(|version| format!("{version}|{}|t|t|t|20000", if version == 16 { "t" } else { "f" })).collect();
    session.assert_query(
        "SELECT pg_dump_version, memory_bytes > 20e6, abs(estimated_memory_bytes - memory_bytes) < 3.5e6,
                toc_entries - estimated_toc_entries BETWEEN 0 AND 5, files - estimated_files = 1, orphans
         FROM bench_lab.large_objects WHERE format = 'directory' ORDER BY 1",
        &expected.join("\n"),
    );
}

#[test]
fn jit_leak_distinguishes_leak_from_constant_memory() {
    let cluster = Cluster::start();
    let mut session = cluster.connect();
    let leaking_params = r#"{"executions": 100, "ceiling_mb": 32, "query": "SELECT set_config('leak.n' || txid_current(), repeat('x', 500000), false) IS NULL"}"#;
    assert!(run_experiment_to_completion(&mut session, "jit_leak", leaking_params).contains("Memory leaks"));
    session.assert_query("SELECT bool_and(leaks AND executions < 75 AND growth_bytes_per_execution BETWEEN 4e5 AND 1e6) FROM bench_lab.jit_leak", "t");
    let has_jit = session.query_text("SET jit = on; SELECT pg_jit_available()") == "t";
    let result = run_experiment(&mut session, "jit_leak", r#"{"seconds": 300, "executions": 600}"#);
    assert!(
        result.starts_with(if has_jit { "done|No leak was found" } else { "not_applicable|Not run: requires JIT" }),
        "{result}"
    );
    let expected_jit_rows = if has_jit { "inlining|t\njit_off|f\nno_inlining|t" } else { "" };
    session.assert_query(
        "SELECT variant, jit_functions > 0 FROM bench_lab.jit_leak WHERE experiment_id = 2 ORDER BY 1",
        expected_jit_rows,
    );
}

#[test]
fn prefetch_compression_and_memory_experiments_report_expected_metrics() {
    let cluster = Cluster::start();
    let mut session = cluster.connect();
    assert!(
        run_experiment_to_completion(
            &mut session,
            "analyze_prefetch",
            r#"{"scale": 2, "concurrency": [0, 10], "statistics_target": 2, "repeats": 2}"#
        )
        .contains("cache was cold")
    );

    let finding = run_experiment_to_completion(
        &mut session,
        "toast_compression",
        r#"{"documents": 300, "clients": [1], "seconds": 0.05, "repeats": 2}"#,
    );
    assert_eq!(finding.contains("Skipped lz4"), !session.has_lz4(), "{finding}");
    html::render_and_check_report(
        &mut session,
        "experiment_id => 2",
        &["<figcaption>size", "<figcaption>scan start tps"],
    );
    session.assert_query(
        "SELECT none.size_bytes > 1.5 * pglz.size_bytes, none.pglz_after_copy > 60, none.pglz_after_cast, pglz.external_percent BETWEEN 25 AND 40, pglz.scan_end_tps > 0
         FROM bench_lab.toast_compression none, bench_lab.toast_compression pglz WHERE (none.method, pglz.method) = ('none', 'pglz')",
        "t|t|0|t|t",
    );
    session
        .execute("CREATE TABLE mine AS SELECT json_build_object('it''s', n) AS \"A b\" FROM generate_series(1, 50) n");
    run_experiment_to_completion(
        &mut session,
        "toast_compression",
        r#"{"table": "mine", "column": "A b", "clients": [1], "seconds": 0.05, "repeats": 1}"#,
    );

    let result = run_experiment(&mut session, "backend_memory", r#"{"tables": [0, 600]}"#);
    if session.get_major_version() < 14 {
        assert!(result.starts_with("not_applicable|Not run: requires PostgreSQL 14"), "{result}");
    } else {
        let memory_cost = session.query_text(
            "SELECT pg_size_pretty(100 * (max(total_bytes) - min(total_bytes))) FROM bench_lab.backend_memory",
        );
        assert!(
            result.contains("to the server log") && result.contains(&format!("{memory_cost} allocated")),
            "{result}"
        );
        session.assert_query(
            "SELECT (max(cache_bytes) - min(cache_bytes)) / 600 BETWEEN 1000 AND 9000 FROM bench_lab.backend_memory",
            "t",
        );
        assert!(std::fs::read_to_string(cluster.path().join("log")).unwrap().contains("CacheMemoryContext"));
    }
}

#[test]
fn load_experiments_interleave_targets_and_reserve_connection_slots() {
    let (local, old_cluster) = (
        Cluster::start(),
        Cluster::start_without_extension(get_bin_directory("10"), "max_connections = 20\nmax_wal_senders = 0"),
    );
    let mut session = local.connect();
    let targets =
        format!(r#""targets": [null, "host={} user=postgres dbname=postgres"]"#, old_cluster.path().display());
    let throughput_sql = "format(' %s tps with %s', tps, clients)";
    // Each finding must quote the values that the experiment's view has for each server.
    for (name, params, fragment_sql) in [
        ("txid_scaling", r#""clients": [1, 500], "seconds": 0.1, "repeats": 2"#, format!("{throughput_sql} FROM bench_lab.txid_scaling ORDER BY server, tps DESC")),
        ("connection_scaling", r#""scale": 1, "clients": [1, 4], "seconds": 0.1, "repeats": 1"#, format!("{throughput_sql} FROM bench_lab.connection_scaling ORDER BY server, tps DESC")),
        ("idle_connections", r#""scale": 1, "idle_clients": [0, 500], "seconds": 0.1, "repeats": 1"#, "format(' %s', tps) FROM bench_lab.idle_connections ORDER BY server, idle_clients DESC".to_owned()),
        ("bulk_load", r#""scale": 1, "repeats": 2"#, "format('On %s, the load took %s s and wrote %s of WAL', server, round(max((medians ->> 'total_ms')::numeric) / 1000, 2), pg_size_pretty(sum(wal_bytes))) FROM bench_lab.bulk_load JOIN bench_lab.results USING (experiment_id, server) GROUP BY server".to_owned()),
        ("soak", r#""scale": 1, "transactions": 800"#, "format('On %s, 800 transactions at %s tps grew the database by %s', server, tps, pg_size_pretty(growth_bytes)) FROM bench_lab.soak".to_owned()),
    ] {
        let finding = run_experiment_to_completion(&mut session, name, &format!("{{{targets}, {params}}}"));
        for expected in session.query_rows(&format!("SELECT DISTINCT ON (server) {fragment_sql}")) {
            assert!(finding.contains(&expected) && finding.contains("that on PostgreSQL 10."), "{name}: no {expected:?} in {finding}");
        }
        session.assert_query(&format!("SELECT count(DISTINCT server) FROM bench_lab.{name}"), "2");
        old_cluster.connect().assert_query("SELECT count(*) FROM pg_namespace WHERE nspname ~ 'scratch'", "0");
    }
    session.assert_query("SELECT max(clients + idle_clients) BETWEEN 12 AND 15 FROM bench_lab.runs", "t");
    session.assert_query("SELECT bool_and(wal_bytes > 1e7) FROM bench_lab.bulk_load WHERE phase = 'generate'", "t");
    session.assert_query("SELECT DISTINCT transactions, index_bytes > 0 FROM bench_lab.soak", "800|t");
    session.assert_query(
        "SELECT name FROM bench_lab.experiments WHERE finding ~ 'capped at 1., instead of 500: on PostgreSQL 10.*max_connections is 20' ORDER BY 1",
        "idle_connections\ntxid_scaling",
    );
    // The target was scanned with pgstattuple, which must not remain installed.
    session.assert_query("SELECT count(live_tuple_percent) FROM bench_lab.soak", "2");
    old_cluster.connect().assert_query("SELECT extname FROM pg_extension", "plpgsql");
}

#[test]
fn soak_counts_live_tuples_by_scanning() {
    let cluster = Cluster::start();
    let mut session = cluster.connect();
    let finding = run_experiment_to_completion(&mut session, "soak", r#"{"scale": 1, "transactions": 12000}"#);
    // Pruning removes most dead tuples, but n_dead_tup still counts them, which would give 89%.
    let live_percent = session
        .query_text("SELECT live_tuple_percent FROM bench_lab.soak WHERE live_tuple_percent BETWEEN 96 AND 99.9");
    assert!(finding.contains(&format!("found {live_percent}% of the tuples live")), "{finding}");
}

#[test]
fn temp_resources_are_dropped_after_stop_cancel_error_or_crash() {
    let cluster = Cluster::start();
    let mut session = cluster.connect();
    let start_experiment = |session: &mut Session, name, params| {
        let experiment_id = session.query_text(&format!("SELECT bench_experiment_start('{name}', '{params}')"));
        let phase_sql = format!(
            "SELECT count(*) FROM bench_lab.progress WHERE experiment_id = {experiment_id} AND phase LIKE 'repeat%'"
        );
        wait_until("the experiment is running", WAIT_TIMEOUT, || session.query_number(&phase_sql) == 1.0);
    };
    start_experiment(&mut session, "large_objects", r#"{"objects": 200000}"#);
    session.assert_query("SELECT bench_stop(experiment_id => 1)", "t");
    assert!(session.query_text("CALL bench_wait(experiment_id => 1)").ends_with("1|failed|Stopped before completion."));

    session.execute("SET statement_timeout = 1500");
    session.assert_error(r#"CALL bench_experiment('soak', '{"scale": 1, "seconds": 3600}')"#, "57014", "timeout");
    session.execute("RESET statement_timeout");
    wait_until("the canceled experiment has dropped its resources", WAIT_TIMEOUT, || {
        list_leaked_resources(&mut session).is_empty()
    });

    session.assert_error(
        r#"CALL bench_experiment('toast_compression', '{"table": "missing", "column": "x"}')"#,
        "42P01",
        "missing",
    );
    assert_eq!(list_leaked_resources(&mut session), "");

    start_experiment(&mut session, "temp_table_bloat", r#"{"logins": 5000}"#);
    cluster.run_pg_ctl(&["restart", "-m", "immediate"]);
    let mut session = cluster.connect();
    assert!(list_leaked_resources(&mut session).contains("scratch"));
    run_experiment_to_completion(&mut session, "failed_inserts", r#"{"attempts": 10}"#);
    session.assert_query(
        "SELECT string_agg(outcome, ' ' ORDER BY experiment_id), count(leftovers) FROM bench_lab.experiments",
        "failed failed failed failed done|0",
    );
}

#[test]
fn role_runs_own_definition_and_unmet_preconditions_are_reported() {
    let cluster = Cluster::start();
    let mut admin = cluster.connect();
    admin.execute("CREATE ROLE tester LOGIN; SELECT bench_grant('tester')");
    let mut tester = cluster.connect_as("tester", "postgres");
    for (name, reason) in [
        ("failed_inserts", "CREATE privilege on the database"),
        ("temp_table_bloat", "CREATEDB privilege"),
        ("large_objects", "pg_execute_server_program"),
        ("txid_scaling", "a superuser or a target"),
    ] {
        let row = tester.query_text(&format!("CALL bench_experiment('{name}')"));
        assert!(row.contains(&format!("not_applicable|Not run: requires {reason}")), "{row}");
    }
    let row = admin.query_text(r#"CALL bench_experiment('soak', '{"size": "full", "transactions": 1000000000000}')"#);
    assert!(row.contains("not_applicable") && row.contains("of free disk"), "{row}");

    admin.execute("GRANT CREATE ON DATABASE postgres TO tester");
    tester.execute(&project_files::find_sql_block("docs/experiments.md", "bench_define_experiment("));
    assert!(
        tester.query_text(r#"CALL bench_experiment('fillfactor', '{"seconds": 0.2}')"#).contains("|done|With room")
    );
    tester.assert_query(
        "SELECT variant, (medians ->> 'hot_percent')::float8 > 99 FROM bench_lab.results",
        "full|f\nroomy|t",
    );
    admin.assert_error("CALL bench_experiment('fillfactor')", "42704", "fillfactor");
    tester.assert_error("SELECT bench_define_experiment('soak', NULL)", "42710", "built in");
    assert_eq!(list_leaked_resources(&mut admin), "");
}
