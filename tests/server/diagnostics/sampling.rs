//! Compares sampled estimates with exact results.

use crate::support::cluster::Cluster;

#[test]
fn confidence_interval_covers_exact_size_and_sample_reads_requested_fraction() {
    let cluster = Cluster::start();
    let mut session = cluster.connect();
    for delete_condition in ["hashint4(id) % 3 = 0", "id BETWEEN 70000 AND 130000", "id > 9000 AND id % 2 = 0"] {
        session.execute_script(&format!(
            "DROP TABLE IF EXISTS t, exact;
             CREATE UNLOGGED TABLE t (id int, k int, name text, body text);
             ALTER TABLE t ALTER body SET STORAGE EXTERNAL;
             INSERT INTO t SELECT n, hashint4(n + 1) % 500, left(md5(n::text), 8 + n % 24), \
                    repeat('b', CASE WHEN n % 50 = 0 THEN 5000 ELSE n % 200 END) FROM generate_series(1, 300000) n;
             CREATE UNIQUE INDEX ON t (id);
             CREATE INDEX ON t (k);
             CREATE INDEX ON t (name);
             CREATE INDEX ON t (id) WHERE k > 0;
             DELETE FROM t WHERE {delete_condition};
             CREATE TABLE exact AS SELECT relation, rebuilt_bytes AS truth FROM table_bloat('t')"
        ));
        let trials_from_clause = "FROM generate_series(1, 100) seed, table_bloat('t', 0.1, seed) JOIN exact USING (relation) GROUP BY relation";
        let coverage_count_sql =
            "count(*) FILTER (WHERE truth BETWEEN rebuilt_low_bytes AND rebuilt_high_bytes AND method <> 'exact')";
        assert_eq!(
            session.query_text(&format!(
                "SELECT relation, {coverage_count_sql} {trials_from_clause} HAVING {coverage_count_sql} < 90"
            )),
            "",
            "{delete_condition}"
        );
        let mean_error_sql = "avg(abs(rebuilt_bytes - truth)::float8 / size_bytes)";
        assert_eq!(
            session.query_text(&format!(
                "SELECT relation, {mean_error_sql} {trials_from_clause} HAVING {mean_error_sql} > 0.04"
            )),
            "",
            "{delete_condition}"
        );
    }
    let plan = session.query_text("EXPLAIN (ANALYZE, BUFFERS, FORMAT JSON) SELECT * FROM table_bloat('t', 0.05)");
    let plan: serde_json::Value = serde_json::from_str(&plan).unwrap();
    let blocks_read: f64 =
        ["Shared Hit Blocks", "Shared Read Blocks"].iter().map(|key| plan[0]["Plan"][key].as_f64().unwrap()).sum();
    let read_fraction = blocks_read / session.query_number("SELECT pg_total_relation_size('t') / 8192");
    assert!((0.04..0.065).contains(&read_fraction), "{read_fraction}");
}
