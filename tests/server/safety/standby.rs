//! Diagnostics on a hot standby, as a member of pg_monitor.

use crate::support::cluster::Cluster;
use crate::support::reference;

#[test]
fn pg_monitor_member_runs_diagnostics_on_standby() {
    let primary = Cluster::start();
    let mut session = primary.connect();
    session.execute_script(
        "CREATE ROLE monitor LOGIN IN ROLE pg_monitor;
         CREATE UNLOGGED TABLE scratch (id int PRIMARY KEY);
         CREATE TABLE t AS SELECT n AS id, md5(n::text) FROM generate_series(1, 9000) n;
         GRANT SELECT ON t TO monitor; SELECT lo_from_bytea(0, 'x');
         DELETE FROM t WHERE id % 3 = 0;
         BEGIN; INSERT INTO t VALUES (0); ROLLBACK",
    );
    let standby = primary.start_standby("");
    let mut monitor = standby.connect_as("monitor", "postgres");
    for sql in [
        "SELECT * FROM tuple_stats('t')",
        "SELECT * FROM space_usage('t')",
        "SELECT * FROM tuples_per_page('t')",
        "SELECT * FROM table_bloat('t')",
        "SELECT * FROM toast_compression_audit('t')",
        "SELECT method, stored_bytes FROM toast_compression_trial('t', 'md5', sample => 1)",
        "SELECT * FROM toast_oid_usage('t'), failed_insert_report('t')",
        "SELECT * FROM lo_census(), lo_dump_estimate(), lo_orphans('oid')",
        "SELECT * FROM tuples_per_page_projection(50000)",
        "SELECT * FROM bench_lab.traffic_projection",
        "SELECT count(*), bool_and(status = 'ok') FROM catalog_bloat_report()",
    ] {
        assert_eq!(monitor.query_text(sql), session.query_text(sql), "{sql}");
    }
    reference::assert_relation_matches_reference(&mut standby.connect(), "'t'", "on a standby");
    monitor.assert_query("SELECT DISTINCT status FROM table_bloat('scratch')", "unlogged_on_standby");
    monitor.assert_error("SELECT tuple_stats('scratch')", "0A000", "unlogged");
    standby.connect().assert_error("CALL bench_run('SELECT 1')", "25006", "standby");
}
