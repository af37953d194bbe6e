//! How run_maintenance deals with other sessions, interruptions and a scheduler.

use std::time::{Duration, Instant};

use super::fixtures::*;
use crate::support::cluster::{WAIT_TIMEOUT, wait_until};
use crate::support::project_files::find_sql_block;
use crate::support::session::Session;

const LOG_SQL: &str =
    "SELECT string_agg(relation || ' ' || outcome, ', ' ORDER BY step_id) FROM bench_lab.maintenance_log";

/// Rebuilding its bloated index takes 8 s while the table `delay` has a row.
fn create_slow_index(session: &mut Session) {
    session.execute(
        "CREATE TABLE delay (); CREATE TABLE t AS SELECT id FROM generate_series(1, 8000) id;
         CREATE FUNCTION widen(id int) RETURNS text LANGUAGE plpgsql IMMUTABLE AS $$
         BEGIN IF id % 100 = 0 THEN PERFORM pg_sleep(0.1) FROM public.delay; END IF; RETURN md5(id::text); END $$;
         CREATE INDEX slow ON t (widen(id)) WITH (fillfactor = 15); ALTER INDEX slow RESET (fillfactor); INSERT INTO delay DEFAULT VALUES",
    );
}

#[test]
fn interrupted_reindex_leaves_no_invalid_index() {
    let (cluster, mut session) = start_cluster("");
    create_slow_index(&mut session);
    let start_time = Instant::now();
    assert!(session.query_text("CALL run_maintenance('t', '1MB', max_duration => '0.7s')").ends_with("partial"));
    assert!(start_time.elapsed() < Duration::from_secs(2));
    session.assert_query(INVALID_INDEX_COUNT_SQL, "0");

    let wait_for_build = |session: &mut Session| {
        wait_until("the build has started", WAIT_TIMEOUT, || session.query_text(INVALID_INDEX_COUNT_SQL) == "1")
    };
    let (pid, call) = start_call(&cluster, "CALL run_maintenance('t', '1MB')");
    wait_for_build(&mut session);
    session.assert_query(LOG_SQL, "public.slow partial, public.slow running");
    // The REINDEX gives way, and starts again.
    session.execute("SET lock_timeout = '500ms'; ALTER TABLE t ADD added int");
    session.execute(&format!("SELECT pg_cancel_backend({pid})"));
    assert_eq!(call.join().unwrap(), Err("57014".to_owned()));
    wait_for_worker_exit(&mut session);
    session.assert_query(INVALID_INDEX_COUNT_SQL, "0");

    let (_, call) = start_call(&cluster, "CALL run_maintenance('t', '1MB')");
    wait_for_build(&mut session);
    session.execute("DELETE FROM delay");
    cluster.run_pg_ctl(&["restart", "-m", "immediate"]);
    assert!(call.join().unwrap().is_err());
    let mut session = cluster.connect();
    assert!(session.query_text("CALL run_maintenance('t', '1MB')").ends_with("done"));
    session.assert_query(INVALID_INDEX_COUNT_SQL, "0");
    session.assert_query(LOG_SQL, "public.slow partial, public.slow interrupted, public.slow interrupted, public.slow_ccnew done, public.slow done");
}

#[test]
fn checks_each_step_again_and_retries_its_lock_without_canceling_anyone() {
    let (cluster, mut session) = start_cluster("");
    create_bloated_table(&mut session, "first", 20_000, 0);
    create_bloated_table(&mut session, "second", 20_000, 70);
    session.execute("DELETE FROM first WHERE id > 2000");
    let mut reader = cluster.connect();
    reader.execute("BEGIN; LOCK first IN ACCESS SHARE MODE");
    let (_, call) = start_call(&cluster, "CALL run_maintenance(min_gain_bytes => '1MB')");
    wait_for_phase(&mut session, "step 1 of 2: truncating");
    session.execute("VACUUM FULL second");
    // A query that queued behind an untimed lock request would wait for the reader.
    session.execute("SET lock_timeout = '300ms'");
    for _ in 0..20 {
        session.execute("SELECT pg_sleep(0.02), count(*) FROM first");
    }
    assert!(!call.is_finished());
    reader.execute("COMMIT");
    let summary = call.join().unwrap().unwrap();
    session.assert_query("SELECT '1|' || sum(freed_bytes) || '|done' FROM bench_lab.maintenance_log", &summary);
    session.assert_query(LOG_SQL, "public.first done, public.second skipped");

    // The rows that pg_dump writes, restored as it restores them.
    let log_rows = session.query_text("TABLE bench_lab.maintenance_log");
    session.execute(
        "CREATE TABLE dumped AS SELECT bench_lab.dump_rows(); TRUNCATE bench_lab.maintenance_store; INSERT INTO bench_lab.dump TABLE dumped",
    );
    session.assert_query("TABLE bench_lab.maintenance_log", &log_rows);
}

#[test]
fn pg_cron_job_runs_maintenance() {
    let (cluster, mut session) = start_cluster("shared_preload_libraries = pg_cron\ncron.use_background_workers = on");
    create_bloated_toast_table(&mut session, "t", 3000);
    session.execute("CREATE EXTENSION pg_cron");
    session.execute(&find_sql_block("docs/maintenance.md", "cron.").replace("0 2 * * *", "@reboot"));
    cluster.run_pg_ctl(&["restart"]);
    let mut session = cluster.connect();
    wait_until("the job has run", WAIT_TIMEOUT, || {
        session.query_text("SELECT DISTINCT status FROM cron.job_run_details") == "succeeded"
    });
    session.assert_query(LOG_SQL, "public.t done");
}
