//! Interrupts, a full disk and concurrent DDL. After each, no lock, buffer pin or worker remains, and the server log
//! has no WARNING.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use crate::support::calls;
use crate::support::cluster::{Cluster, WAIT_TIMEOUT, wait_until};
use crate::support::random_tables::{TestRng, get_seeds};
use crate::support::runs::{FROM_WORKERS, wait_for_transactions};
use crate::support::session::Session;

const PARALLEL_SETTINGS: &str = "min_parallel_table_scan_size = 0\nmax_worker_processes = 16";
const LONG_RUNNING_CALLS: [&str; 6] = [
    "CALL bench_init(scale => 20, replace => true)",
    "CALL bench_run('UPDATE t SET id = id WHERE id = 1', clients => 2, duration => '1h')",
    "CALL bench_run('SELECT 1', clients => 4, duration => '1h', driver => 'connections')",
    r#"CALL bench_sweep('{"script": "SELECT 1", "duration": "0.05s"}', '{"clients": [1, 2]}', 1000)"#,
    r#"CALL bench_compare('{"script": "SELECT 1", "duration": "0.05s"}', pairs => 1000)"#,
    r#"CALL bench_experiment('failed_inserts', '{"attempts": 1000000}')"#,
];

fn start_with_fixture() -> (Cluster, Session) {
    let cluster = Cluster::start_with_settings(PARALLEL_SETTINGS);
    let mut session = cluster.connect();
    session.execute_script(calls::FIXTURE_SQL);
    (cluster, session)
}

#[track_caller]
fn assert_no_leaks(cluster: &Cluster, session: &mut Session) {
    session.execute("CREATE EXTENSION IF NOT EXISTS pg_buffercache");
    let leaked_resources_sql = format!(
        "SELECT backend_type {FROM_WORKERS} OR backend_type = 'parallel worker' OR application_name = 'pg_bench_lab'
         UNION ALL SELECT mode FROM pg_locks WHERE pid <> pg_backend_pid() AND locktype = 'relation'
         UNION ALL SELECT 'pin' FROM pg_buffercache WHERE pinning_backends > 0
         UNION ALL SELECT nspname FROM pg_namespace WHERE nspname ~ 'scratch'"
    );
    wait_until("all workers, locks, pins and scratch schemas are released", WAIT_TIMEOUT, || {
        session.query_text(&leaked_resources_sql).is_empty()
    });
    assert_eq!(cluster.read_log().lines().find(|line| line.contains("WARNING")), None);
}

#[test]
fn long_running_calls_are_interruptible_without_leaks() {
    let (cluster, mut admin) = start_with_fixture();
    admin.execute("INSERT INTO t SELECT n, md5(n::text), 0 FROM generate_series(1000, 150000) n; SELECT count(lo_create(0)) FROM generate_series(1, 5000)");
    // Loop, so that the call is still running when the fault is injected.
    let build_loop_sql = |call: &str| format!("DO $$ BEGIN LOOP PERFORM * FROM {call}; END LOOP; END $$");
    let scans = calls::list_scan_calls().chain([
        "bloat_snapshot()",
        "bloat_trend()",
        "ddl_footprint('CREATE TABLE c (a serial)')",
    ]);
    let statements: Vec<String> = scans.map(build_loop_sql).chain(LONG_RUNNING_CALLS.map(str::to_owned)).collect();
    for seed in get_seeds(1) {
        let mut rng = TestRng::new(seed);
        for (statement, fault) in
            statements.iter().flat_map(|statement| ["cancel", "terminate", "timeout"].map(|fault| (statement, fault)))
        {
            let (mut interrupted_session, delay_ms) =
                (cluster.connect(), 1 + rng.next_below(if statement.starts_with("CALL") { 400 } else { 60 }) as u64);
            let pid = interrupted_session.query_text("SELECT pg_backend_pid()");
            interrupted_session
                .execute(&format!("SET statement_timeout = {}", if fault == "timeout" { delay_ms } else { 0 }));
            let error = std::thread::scope(|scope| {
                let call = scope.spawn(|| interrupted_session.try_query_rows(statement).expect_err(statement));
                let is_active_sql =
                    format!("SELECT state = 'active' AND query !~ '^SET' FROM pg_stat_activity WHERE pid = {pid}");
                if fault != "timeout" {
                    wait_until(statement, WAIT_TIMEOUT, || {
                        admin.query_text(&is_active_sql) == "t" || call.is_finished()
                    });
                    std::thread::sleep(Duration::from_millis(delay_ms));
                    admin.execute(&format!("SELECT pg_{fault}_backend({pid})"));
                }
                wait_until(&format!("{fault} of {statement} after {delay_ms} ms"), WAIT_TIMEOUT, || call.is_finished());
                call.join().unwrap()
            });
            let sqlstate = error.code().map(|sqlstate| sqlstate.code());
            assert!(
                matches!((fault, sqlstate), ("terminate", None | Some("57P01")) | (_, Some("57014"))),
                "{fault} of {statement}: {error:?}"
            );
            drop(interrupted_session);
            assert_no_leaks(&cluster, &mut admin);
        }
    }
    admin.assert_query("SELECT count(*) FROM bench_lab.runs WHERE status IN ('running', 'crashed')", "0");
}

#[test]
fn terminated_worker_ends_run() {
    let (cluster, mut session) = start_with_fixture();
    for (driver, worker_type, expected_status) in [
        ("workers", "client", "failed"),
        ("workers", "coordinator", "stopped"),
        ("connections", "connections", "failed"),
    ] {
        let run_id = session.query_text(&format!(
            "SELECT bench_start('SELECT 1', clients => 2, duration => '1h', driver => '{driver}')"
        ));
        wait_for_transactions(&mut session);
        session.execute(&format!(
            "SELECT pg_terminate_backend(max(pid)) {FROM_WORKERS} AND backend_type = 'pg_bench_lab {worker_type}'"
        ));
        let result = session.try_query_rows(&format!("CALL bench_wait({run_id})"));
        assert_eq!(result.is_ok(), expected_status == "stopped", "{worker_type}: {result:?}");
        assert_no_leaks(&cluster, &mut session);
        session.assert_query(&format!("SELECT status FROM bench_lab.runs WHERE run_id = {run_id}"), expected_status);
    }
}

#[test]
fn full_disk_raises_error_and_preserves_stored_results() {
    let (cluster, mut session) = start_with_fixture();
    session.execute(
        "TRUNCATE bench_lab.statement_store, bench_lab.past_store; CREATE TABLE full_up (n int); DELETE FROM t",
    );
    let stored_rows_sql = "SELECT runs::text FROM bench_lab.runs WHERE run_id < 3 UNION ALL SELECT snapshots::text FROM bench_lab.snapshots";
    let initial_rows = session.query_text(stored_rows_sql);
    // Every write to /dev/full fails with ENOSPC.
    let simulate_full_disk = |table: &str| {
        let path = cluster
            .path()
            .join("data")
            .join(cluster.connect().query_text(&format!("SELECT pg_relation_filepath('{table}')")));
        cluster.run_pg_ctl(&["stop"]);
        std::fs::remove_file(&path).and_then(|()| std::os::unix::fs::symlink("/dev/full", &path)).unwrap();
        cluster.run_pg_ctl(&["start"]);
        cluster.connect()
    };
    simulate_full_disk("full_up").assert_error(
        "CALL bench_run('INSERT INTO full_up VALUES (1)')",
        "53100",
        "No space left",
    );
    simulate_full_disk("bench_lab.past_store").assert_error("SELECT bloat_snapshot()", "53100", "No space left");
    let mut session = simulate_full_disk("bench_lab.statement_store");
    session.assert_error("CALL bench_run('SELECT 1', duration => '0.2s')", "53100", "No space left");
    assert_no_leaks(&cluster, &mut session);
    session.assert_query(stored_rows_sql, &initial_rows);
    session.assert_query("SELECT count(*) FROM bench_lab.runs WHERE status = 'running'", "0");
}

/// PG_BENCH_LAB_SECONDS sets the duration.
#[test]
fn concurrent_scans_tolerate_dml_and_ddl_on_primary_and_standby() {
    let (primary, mut session) = start_with_fixture();
    session.execute("CREATE TABLE steady AS SELECT id, body, lo_create((700000 + id)::oid) AS file FROM t; ALTER TABLE steady ADD PRIMARY KEY (id)");
    // These queries return no row, regardless of rewrites, unless a result is wrong.
    let wrong_result_queries = [
        format!(
            "SELECT FROM tuple_stats('steady') WHERE tuple_count <> {}",
            session.query_text("SELECT count(*) FROM steady")
        ),
        format!(
            "SELECT FROM toast_compression_audit('steady') WHERE raw_bytes <> {}",
            session.query_text("SELECT sum(octet_length(body)) FROM steady")
        ),
        "SELECT FROM table_bloat('steady') WHERE status NOT IN ('ok', 'locked') OR reclaimable_bytes > 0".to_owned(),
        "SELECT FROM lo_orphans() WHERE loid > 700000 AND verdict = 'orphan'".to_owned(),
    ];
    let standby = primary.start_standby("max_standby_streaming_delay = 200ms");
    [&primary, &standby].into_iter().for_each(Cluster::lower_priority);
    let seconds = std::env::var("PG_BENCH_LAB_SECONDS").map_or(10, |seconds| seconds.parse().unwrap());
    let (should_stop, started) = (AtomicBool::new(false), Instant::now());
    let insert_sql = "INSERT INTO t SELECT n, repeat(md5(n::text), n % 300), n FROM generate_series(1, 3000) n ON CONFLICT DO NOTHING";
    let recreate_sql = format!(
        "DROP TABLE t; CREATE TABLE t (id int PRIMARY KEY, body text, file oid); CREATE INDEX ON t USING hash (file); {insert_sql}"
    );
    let dml_statements = [
        insert_sql,
        "UPDATE t SET body = body || 'x' WHERE id % 7 = 0",
        "DELETE FROM t WHERE id > 500",
        "BEGIN; DELETE FROM t; ROLLBACK",
    ];
    let ddl_statements = [
        "VACUUM t",
        insert_sql,
        "VACUUM FULL t",
        "TRUNCATE t",
        insert_sql,
        "REINDEX TABLE t",
        &recreate_sql,
        "SELECT bloat_snapshot()",
        "VACUUM FULL steady",
    ];
    let scans: Vec<_> = calls::list_scan_calls()
        .map(|call| format!("SELECT count(*) FROM {call}"))
        .chain(wrong_result_queries)
        .collect();
    let scans: &[&str] = &scans.iter().map(String::as_str).collect::<Vec<_>>();
    // Returns the number of successful statements. A dropped table, a recovery conflict or a deadlock may fail one.
    let execute_until_stopped = |cluster: &Cluster, statements: &[&str], seed| {
        let (mut session, mut rng, mut success_count) = (cluster.connect(), TestRng::new(seed), 0);
        while !should_stop.load(Relaxed) {
            let statement = statements[rng.next_below(statements.len())];
            match session.try_query_rows(statement) {
                Ok(rows) if statement.starts_with("SELECT FROM") && !rows.is_empty() => {
                    panic!("{statement} returned a row")
                }
                Ok(_) => success_count += 1,
                Err(error) => {
                    let is_expected = error.code().map_or(std::ptr::eq(cluster, &standby), |sqlstate| {
                        ["42P01", "40001", "40P01", "55P03"].contains(&sqlstate.code())
                    });
                    // pgstattuple and pageinspect reopen the table, by OID and by name.
                    let messages =
                        ["could not open relation with OID", "is out of range for relation", "invalid name syntax"];
                    let is_table_dropped = statement.contains("crosscheck")
                        && messages.iter().any(|message| format!("{error:?}").contains(message));
                    assert!(is_expected || is_table_dropped, "{statement}: {error:?}");
                    session = cluster.connect();
                }
            }
        }
        success_count
    };
    std::thread::scope(|scope| {
        let mut threads = vec![
            scope.spawn(|| execute_until_stopped(&primary, &dml_statements, 1)),
            scope.spawn(|| execute_until_stopped(&primary, &ddl_statements, 2)),
        ];
        for (seed, cluster) in (0..12).map(|seed| (seed, if seed < 10 { &primary } else { &standby })) {
            threads.push(scope.spawn(move || execute_until_stopped(cluster, scans, seed)));
        }
        while started.elapsed().as_secs() < seconds && !threads.iter().any(|thread| thread.is_finished()) {
            std::thread::sleep(Duration::from_millis(100));
        }
        should_stop.store(true, Relaxed);
        assert!(threads.into_iter().all(|thread| thread.join().unwrap() > 0));
    });
    assert_no_leaks(&primary, &mut session);
    session.assert_query("SELECT count(errors) FROM bench_lab.snapshots", "0");
    assert_eq!(standby.read_log().lines().find(|line| line.contains("WARNING")), None);
}

/// A round makes 10,000 calls, or stops after one second and at least 30 calls. PG_BENCH_LAB_ALL_REPEATS raises
/// the timeout to one hour.
#[test]
fn repeated_diagnostics_do_not_leak_backend_memory() {
    const NOISE_BYTES: f64 = 100e3;
    const MAX_BYTES_PER_CALL: f64 = 16.0;
    let (_cluster, mut session) = start_with_fixture();
    let timeout = Duration::from_secs(if std::env::var_os("PG_BENCH_LAB_ALL_REPEATS").is_some() { 3600 } else { 1 });
    for call in calls::list_scan_calls().chain(["bloat_alerts()", "bloat_trend()"]) {
        let mut measure_after_calls = |max_call_count: usize| {
            let started = Instant::now();
            let completed_count = (0..max_call_count)
                .take_while(|&completed_count| completed_count < 30 || started.elapsed() < timeout)
                .map(|_| session.execute(&format!("SELECT count(*) FROM {call}")))
                .count();
            // A call of this duration returns free memory to the operating system.
            session.execute("SELECT ddl_footprint('SELECT pg_sleep(0.07)')");
            (completed_count, session.query_number("SELECT bench_lab.private_bytes()"))
        };
        let (mut previous_bytes, mut growths) = (measure_after_calls(20).1, Vec::new());
        // A leak grows memory in every round; allocator fragmentation does not.
        let is_memory_stable = (0..3).any(|_| {
            let (call_count, bytes) = measure_after_calls(10_000);
            let growth = bytes - std::mem::replace(&mut previous_bytes, bytes);
            growths.push((growth, call_count));
            (growth - NOISE_BYTES) / (call_count as f64) < MAX_BYTES_PER_CALL
        });
        assert!(is_memory_stable, "{call}: (bytes, calls) of each round: {growths:?}");
    }
}
