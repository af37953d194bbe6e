//! Interruptions at seeded random moments.

use std::time::{Duration, Instant};

use super::fixtures::*;
use crate::support::random_tables::{TestRng, get_seeds};
use crate::support::session::Session;

const ROW_COUNT: usize = 2400;

/// An index expression raises disk_full at the evaluation that `countdown` gives, as an index page split would.
fn create_table(session: &mut Session) {
    session.execute(&format!(
        "DROP TABLE IF EXISTS t; SELECT setval('countdown', 1000000);
         CREATE TABLE t (id int PRIMARY KEY, body text); ALTER TABLE t ALTER body SET STORAGE EXTERNAL;
         INSERT INTO t SELECT id, repeat(md5(id::text), CASE WHEN id % 4 = 0 THEN 150 ELSE 30 END) FROM generate_series(1, {ROW_COUNT}) id;
         CREATE INDEX ON t (count_down(id)); DELETE FROM t WHERE {}",
        build_random_condition(60)
    ));
}

/// PG_BENCH_LAB_SEEDS sets the number of faults.
#[test]
fn interrupted_compaction_loses_nothing_and_the_next_call_finishes() {
    let (cluster, mut session) = start_cluster("");
    session.execute(
        "CREATE SEQUENCE countdown INCREMENT -1 MINVALUE -1000000 MAXVALUE 1000000;
         CREATE FUNCTION count_down(id int) RETURNS int LANGUAGE plpgsql IMMUTABLE AS $$
         BEGIN IF nextval('public.countdown') = 0 THEN RAISE disk_full; END IF; RETURN id; END $$",
    );
    create_table(&mut session);
    let (checksum, start_time) = (compute_checksum(&mut session, "t"), Instant::now());
    session.execute("SELECT setval('countdown', 1000000)");
    compact_table(&mut session, "'t'");
    let (duration, evaluation_count) =
        (start_time.elapsed(), session.query_number("SELECT 1000000 - last_value FROM countdown") as usize);
    let mut interrupted_count = 0;
    for seed in get_seeds(10) {
        let (mut rng, fault) = (
            TestRng::new(seed),
            ["cancel", "terminate", "terminate_worker", "shutdown", "full_disk"][seed as usize % 5],
        );
        create_table(&mut session);
        if fault == "full_disk" {
            session.execute(&format!("SELECT setval('countdown', {})", 1 + rng.next_below(evaluation_count - 1)));
        }
        let (pid, call) = start_call(&cluster, "CALL compact_table('t')");
        std::thread::sleep(duration.mul_f64(rng.next_below(80) as f64 / 100.0) + Duration::from_millis(5));
        match fault {
            "shutdown" => cluster.run_pg_ctl(&["restart", "-m", "immediate"]),
            "terminate_worker" => session.execute("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE backend_type = 'pg_bench_lab maintenance'"),
            "full_disk" => {}
            _ => session.execute(&format!("SELECT pg_{fault}_backend({pid})")),
        }
        let result = call.join().unwrap();
        assert!(fault != "full_disk" || result == Err("53100".to_owned()), "seed {seed}: {result:?}");
        interrupted_count += usize::from(result.is_err());
        session = cluster.connect();
        wait_for_worker_exit(&mut session);
        assert_eq!(compute_checksum(&mut session, "t"), checksum, "seed {seed}");
        assert_no_corruption(&mut session);
        assert!(fault == "shutdown" || session.query_text(INVALID_INDEX_COUNT_SQL) == "0", "seed {seed}");
        assert_eq!(compact_table(&mut session, "'t'").outcome, "done", "seed {seed}");
        session.assert_query(INVALID_INDEX_COUNT_SQL, "0");
        assert_eq!(compute_checksum(&mut session, "t"), checksum, "seed {seed}");
        assert_compact(&mut session, "t");
    }
    assert!(interrupted_count > get_seeds(10).count() / 3, "{interrupted_count}");
}

#[test]
fn write_that_fails_with_enospc_loses_nothing() {
    let (cluster, mut session) = start_cluster("");
    // Since 19, a query of t would create its visibility map.
    session.execute("CREATE TABLE t AS SELECT generate_series(1, 9000) AS id; CREATE TABLE twin AS SELECT generate_series(3, 9000, 3) AS id; DELETE FROM t WHERE id % 3 > 0");
    let checksum = compute_checksum(&mut session, "twin");
    // Every write to /dev/full fails with ENOSPC.
    let map_path = cluster.path().join("data").join(session.query_text("SELECT pg_relation_filepath('t') || '_vm'"));
    std::os::unix::fs::symlink("/dev/full", &map_path).unwrap();
    cluster.connect().assert_error("CALL compact_table('t')", "53100", "No space left");
    std::fs::remove_file(map_path).unwrap();
    session = cluster.connect();
    assert_eq!(compact_table(&mut session, "'t'").outcome, "done");
    assert_eq!(compute_checksum(&mut session, "t"), checksum);
    assert_compact(&mut session, "t");
}
