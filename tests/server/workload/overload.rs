//! Rate-limited runs and warm-ups on an overloaded server. The scripts sleep, which fixes their maximum throughput.

use crate::support::cluster::{Cluster, get_bin_directory, run_command};
use crate::support::runs::{DRIVERS, FROM_LAST_RUN, get_warning_codes};

#[test]
fn overloaded_run_reports_actual_tps_and_rate_not_reached() {
    let cluster = Cluster::start();
    let mut session = cluster.connect();
    session.execute("CREATE TABLE t (started_at timestamptz)");
    for driver in DRIVERS {
        let build_run_sql = |sleep: &str, arguments: &str| {
            format!(
                "CALL bench_run($$INSERT INTO t VALUES (now());\n\\sleep {sleep}$$, driver => '{driver}', {arguments})"
            )
        };
        for latency_limit in ["NULL", "'50ms'"] {
            session.execute("TRUNCATE t");
            session.execute(&build_run_sql(
                "20 ms",
                &format!("rate => 20000, warmup => '0.2s', duration => '0.8s', latency_limit => {latency_limit}"),
            ));
            let actual_tps = session
                .query_number("SELECT (count(*) - 1) / extract(epoch FROM max(started_at) - min(started_at)) FROM t");
            let tps = session.query_number(&format!("SELECT tps {FROM_LAST_RUN}"));
            assert!(
                (tps / actual_tps - 1.0).abs() < 0.25,
                "{driver}: reported {tps} tps, measured {actual_tps} tps from the inserted rows"
            );
            assert_eq!(get_warning_codes(&mut session), ["rate_not_reached"]);
        }
        // One transaction takes longer than warmup plus duration.
        for (rate, expected_codes) in [("NULL", &[][..]), ("100", &["rate_not_reached"])] {
            session.execute(&build_run_sql(
                "400 ms",
                &format!("rate => {rate}, seed => 1, warmup => '0.1s', duration => '0.2s'"),
            ));
            session.assert_query(&format!("SELECT transactions, tps BETWEEN 1.5 AND 2.5 {FROM_LAST_RUN}"), "1|t");
            assert_eq!(get_warning_codes(&mut session), expected_codes);
        }
        // A low number of scheduled transactions does not indicate overload.
        session.execute(&build_run_sql("1 ms", "rate => 4, seed => 1, duration => '0.5s'"));
        assert_eq!(get_warning_codes(&mut session), [""; 0]);
    }
}

#[test]
fn rate_limited_latency_matches_pgbench() {
    let cluster = Cluster::start();
    let mut session = cluster.connect();
    let script = "\\sleep 100 ms";
    std::fs::write(cluster.path().join("script"), script).unwrap();
    let latencies = [("1", "NULL"), ("4", "4")].map(|(jobs, threads)| {
        let arguments = format!("-n -f script -c 4 -j {jobs} -t 15 -R 28 --random-seed 3");
        let pgbench_output =
            run_command(cluster.build_command_in(&get_bin_directory("18"), "pgbench").args(arguments.split(' ')));
        let (_, rest) = pgbench_output.split_once("latency average = ").unwrap();
        let expected: f64 = rest.split(' ').next().unwrap().parse().unwrap();
        for driver in DRIVERS {
            session.execute(&format!(
                "CALL bench_run('{script}', clients => 4, transactions_per_client => 15, rate => 28, seed => 3,
                                threads => {threads}, driver => '{driver}')"
            ));
            let actual = session.query_number(&format!("SELECT mean_ms {FROM_LAST_RUN}"));
            eprintln!("{driver}, threads {threads}: {actual} ms; pgbench: {expected} ms");
            assert!(
                (actual / expected - 1.0).abs() < 0.08,
                "{driver}, threads {threads}: {actual} ms; pgbench: {expected} ms"
            );
        }
        expected
    });
    assert!(latencies[1] > 1.2 * latencies[0], "the seed does not distinguish one queue from four: {latencies:?}");
}

#[test]
fn client_with_late_warmup_end_does_not_inflate_tps() {
    let cluster = Cluster::start();
    let mut session = cluster.connect();
    // The lock caps the throughput at 50 tps. Client 1 sleeps through the measured interval in its first transaction.
    let script = "\\if :client_id = 1 and :is_first = 1\n\\sleep 1200 ms\n\\endif\n\\set is_first 0
                  SELECT pg_advisory_xact_lock(1), pg_sleep(0.02)";
    for driver in DRIVERS {
        session.execute(&format!(
            "CALL bench_run($${script}$$, clients => 2, driver => '{driver}', variables => '{{\"is_first\": 1}}', warmup => '0.1s', duration => '1s')"
        ));
        session.assert_query(&format!("SELECT tps BETWEEN 5 AND 52 {FROM_LAST_RUN}"), "t");
    }
}
