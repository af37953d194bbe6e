//! The limits of a compaction, and its effect on other sessions.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use super::fixtures::*;
use crate::support::cluster::{WAIT_TIMEOUT, wait_until};

#[test]
fn wal_rate_holds_and_progress_is_shown() {
    const WAL_RATE: f64 = 1_500_000.0;
    let (cluster, mut session) = start_cluster("wal_level = replica");
    create_bloated_table(&mut session, "t", 30_000, 70);
    let (start_position, start_time) = (get_wal_position(&mut session), Instant::now());
    let (_, call) = start_call(&cluster, &format!("CALL compact_table('t', max_wal_rate => {WAL_RATE})"));
    let mut samples = Vec::new();
    while !call.is_finished() {
        let sql = "SELECT percent, extract(epoch FROM time_left) FROM bench_lab.progress WHERE relation = 't'::regclass AND phase = 'moving rows'";
        if let Some((percent, seconds_left)) = session.query_text(sql).split_once('|') {
            samples.push([
                percent.parse().unwrap(),
                seconds_left.parse().unwrap(),
                start_time.elapsed().as_secs_f64(),
                get_wal_position(&mut session),
            ]);
        }
        std::thread::sleep(Duration::from_millis(20));
    }
    let seconds = start_time.elapsed().as_secs_f64();
    let rate = (get_wal_position(&mut session) - start_position) / seconds;
    assert!((0.7 * WAL_RATE..1.1 * WAL_RATE).contains(&rate), "{rate}");
    let [first, middle, last] = [samples[0], samples[samples.len() / 2], samples[samples.len() - 1]];
    let moving_rate = (last[3] - first[3]) / (last[2] - first[2]);
    assert!((0.8 * WAL_RATE..1.1 * WAL_RATE).contains(&moving_rate), "{moving_rate}");
    assert!(samples.is_sorted_by_key(|sample| sample[0]) && first[0] < 20.0 && last[0] > 50.0, "{first:?} {last:?}");
    assert!((0.4..2.5).contains(&(middle[1] / (seconds - middle[2]))), "{middle:?} of {seconds} s");
    session.assert_query("SELECT count(*) FROM bench_lab.progress", "0");
}

#[test]
fn pauses_while_a_standby_lags() {
    let (cluster, mut session) = start_cluster("wal_receiver_status_interval = 1s");
    create_bloated_table(&mut session, "t", 20_000, 70);
    session.execute("VACUUM t");
    let standby = cluster.start_standby("");
    wait_until("the standby streams", WAIT_TIMEOUT, || {
        session.query_text("SELECT count(replay_lsn) FROM pg_stat_replication") == "1"
    });
    standby.connect().execute("SELECT pg_wal_replay_pause()");
    let start_position = get_wal_position(&mut session);
    let (_, call) = start_call(&cluster, "CALL compact_table('t', max_lag_bytes => '500kB')");
    wait_for_phase(&mut session, "waiting for a standby");
    std::thread::sleep(Duration::from_millis(700));
    assert!(!call.is_finished() && get_wal_position(&mut session) - start_position < 1_500_000.0);
    session.execute("BEGIN; LOCK t NOWAIT; COMMIT");
    standby.connect().execute("SELECT pg_wal_replay_resume()");
    assert!(call.join().unwrap().unwrap().ends_with("done"));
}

#[test]
fn stops_at_max_duration_and_the_next_call_continues() {
    let (_cluster, mut session) = start_cluster("wal_level = replica");
    create_bloated_table(&mut session, "t", 10_000, 70);
    let start_time = Instant::now();
    let first = compact_table(&mut session, "'t', max_duration => '1s', max_wal_rate => '700kB'");
    assert!(start_time.elapsed() < Duration::from_millis(1500), "{:?}", start_time.elapsed());
    let second = compact_table(&mut session, "'t'");
    assert!(
        first.outcome == "partial" && first.moved_row_count > 0 && second.outcome == "done",
        "{first:?} {second:?}"
    );
    assert!(first.moved_row_count + second.moved_row_count < 2300, "{first:?} {second:?}");
    assert_compact(&mut session, "t");
}

#[test]
fn free_space_remains_usable_after_max_duration() {
    let (_cluster, mut session) = start_cluster("wal_level = replica");
    session.execute(
        "CREATE EXTENSION pg_freespacemap;
         CREATE TABLE t AS SELECT id, repeat('x', 100) AS body FROM generate_series(1, 40000) id;
         DELETE FROM t WHERE id NOT BETWEEN 10000 AND 16000 AND id < 40000",
    );
    session.execute("VACUUM t");
    let free_space_sql = "SELECT sum(avail) FROM pg_freespace('t')";
    let free_bytes = session.query_number(free_space_sql);
    let summary = compact_table(&mut session, "'t', max_duration => '1.5s', max_wal_rate => '200kB'");
    assert!(summary.outcome == "partial" && summary.moved_row_count > 1, "{summary:?}");
    session.execute("VACUUM (TRUNCATE false) t");
    assert!(session.query_number(free_space_sql) > 0.9 * free_bytes);
}

/// The clients' transactions overlap, so the table is never free for the conditional lock with which VACUUM truncates.
#[test]
fn application_waits_less_than_100_ms_and_the_table_shrinks() {
    let (cluster, mut session) = start_cluster("deadlock_timeout = 100ms\nlog_lock_waits = on\nwal_level = replica");
    create_bloated_table(&mut session, "t", 40_000, 70);
    let (cluster, is_stopped) = (&cluster, &AtomicBool::new(false));
    let result = std::thread::scope(|scope| {
        for client_index in 0..3 {
            scope.spawn(move || {
                let mut client = cluster.connect();
                for iteration in (0..).take_while(|_| !is_stopped.load(Relaxed)) {
                    // Rows in descending and ascending order meet those of a batch in both orders.
                    let id = (iteration * 7919) % 13_000 * 3 + client_index;
                    client.execute(&format!(
                        "BEGIN; UPDATE t SET body = reverse(body) WHERE id IN ({id}, {id} + 30, {id} + 300); SELECT pg_sleep(0.005);
                         UPDATE t SET key = key / 2 WHERE id IN ({id} - 30, {id} - 300); INSERT INTO t VALUES (-1 - {iteration} * 3 - {client_index}, 0, ''); COMMIT"
                    ));
                }
            });
        }
        let result = session.try_query_rows("CALL compact_table('t')");
        is_stopped.store(true, Relaxed);
        result
    });
    assert!(result.unwrap()[0].ends_with("done"));
    let log = cluster.read_log();
    // Only REINDEX CONCURRENTLY waits for a virtual transaction, and it blocks nobody meanwhile.
    assert!(!log.lines().any(|line| line.contains("still waiting") && !line.contains("virtual transaction")), "{log}");
    assert!(session.query_number("SELECT reclaimable_percent FROM table_bloat('t') WHERE part = 'heap'") < 10.0);
}

#[test]
fn yields_to_ddl_and_skips_locked_rows() {
    let (cluster, mut session) = start_cluster("");
    create_bloated_table(&mut session, "t", 8000, 70);
    let (_, call) = start_call(&cluster, "CALL compact_table('t', max_wal_rate => '1MB')");
    wait_for_phase(&mut session, "moving rows");
    session.execute("SET lock_timeout = '500ms'; ALTER TABLE t ADD added int DEFAULT 1; CREATE INDEX ON t (added, id)");
    let (mut locker, checksum) = (cluster.connect(), compute_checksum(&mut session, "t"));
    locker.execute("BEGIN; SELECT FROM t WHERE id BETWEEN 3000 AND 3050 FOR UPDATE");
    wait_for_phase(&mut session, "xmin horizon");
    session.assert_query("SELECT min(id) >= 3000 AND max(id) <= 3050 FROM t WHERE ctid > '(48,0)'", "t");
    locker.execute("COMMIT");
    assert!(call.join().unwrap().unwrap().ends_with("done"));
    assert_eq!(compute_checksum(&mut session, "t"), checksum);
    assert_no_corruption(&mut session);
    assert_compact(&mut session, "t");

    create_bloated_table(&mut session, "truncated", 8000, 70);
    let (_, call) = start_call(&cluster, "CALL compact_table('truncated', max_wal_rate => '1MB')");
    wait_for_phase(&mut session, "moving rows");
    session.execute("TRUNCATE truncated");
    assert!(call.join().unwrap().unwrap().ends_with("partial"));
}
