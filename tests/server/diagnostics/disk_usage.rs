//! `get_disk_usage` against the files on disk, with the extension in one database only.

use std::process::Command;
use std::thread::scope;

use crate::support::cluster::{Cluster, WAIT_TIMEOUT, run_command, wait_until};
use crate::support::disk::{create_bloated_partitions, create_invalid_index};
use crate::support::html::render_and_check_report;

fn sum_file_sizes(cluster: &Cluster) -> f64 {
    let sizes = run_command(
        Command::new("find").arg("-L").arg(cluster.path().join("data")).args(["-type", "f", "-printf", "%s\n"]),
    );
    sizes.lines().map(|size| size.parse::<f64>().unwrap()).sum()
}

#[test]
fn items_add_up_and_name_wal_temporary_and_orphaned_files() {
    let cluster = Cluster::start_with_settings("archive_mode = on\narchive_command = 'false'\nmin_wal_size = 32MB");
    let mut session = cluster.connect();
    let location = cluster.path().join("space");
    session.execute(&format!("COPY (SELECT) TO PROGRAM 'cat >/dev/null; mkdir {}'", location.display()));
    session
        .execute_script(&format!("CREATE TABLESPACE space LOCATION '{}';\nCREATE DATABASE shop", location.display()));
    // A real crash leaves the files of an open transaction, and keeps those of a prepared one.
    let mut crashed = cluster.connect_as("postgres", "shop");
    crashed.execute("BEGIN; CREATE TABLE prepared AS SELECT generate_series(1, 50000); PREPARE TRANSACTION 'open'");
    crashed.execute("BEGIN; CREATE TABLE lost TABLESPACE space AS SELECT generate_series(1, 300000)");
    let (lost_path, lost_bytes) = (
        crashed.query_text("SELECT pg_relation_filepath('lost')"),
        crashed.query_number("SELECT pg_table_size('lost')"),
    );
    session.execute("CHECKPOINT");
    cluster.run_pg_ctl(&["restart", "-m", "immediate"]);

    let (mut session, mut shop, mut writer) =
        (cluster.connect(), cluster.connect_as("postgres", "shop"), cluster.connect_as("postgres", "shop"));
    session.execute("SELECT pg_create_physical_replication_slot('removed_standby', true)");
    shop.execute("COMMIT PREPARED 'open'");
    create_bloated_partitions(&mut shop, 10);
    create_invalid_index(&mut shop);
    shop.execute("CREATE TABLE moved AS SELECT generate_series(1, 50000); CREATE TABLE dropped AS TABLE moved");
    shop.execute("DROP TABLE dropped");
    shop.execute("BEGIN; CREATE TABLE awaited AS TABLE moved; PREPARE TRANSACTION 'open'");
    writer.execute("BEGIN; CREATE TABLE loading AS TABLE moved; TRUNCATE prepared; INSERT INTO prepared TABLE loading; ALTER TABLE loading SET TABLESPACE space");
    writer.execute("SET work_mem = 64; DECLARE sorted CURSOR FOR SELECT * FROM generate_series(1, 200000) n ORDER BY -n; FETCH sorted");
    let pid = writer.query_text("SELECT pg_backend_pid()");
    session.execute("CREATE TEMP TABLE usage AS SELECT * FROM get_disk_usage()");

    let ratio = session.query_number("SELECT sum(size_bytes) FROM usage") / sum_file_sizes(&cluster);
    assert!((0.99..1.01).contains(&ratio), "{ratio}");
    session.assert_query(
        "SELECT database, category, object, status FROM usage WHERE category NOT IN ('catalog', 'other') AND object !~ '^bench_lab|usage' ORDER BY 2, 3",
        &format!(
            "shop|invalid_index|public.failed|ok\nshop|orphaned_files|{lost_path}|ok\n|retained_wal|archive|ok\n|retained_wal|removed_standby|ok\n\
             shop|table|public.events|ok\nshop|table|public.keys|ok\nshop|table|public.moved|ok\nshop|table|public.prepared|locked\n\
             shop|temporary_files|session {pid}|ok\n|wal|pg_wal|ok"
        ),
    );
    assert_eq!(session.query_number("SELECT size_bytes FROM usage WHERE category = 'orphaned_files'"), lost_bytes);
    assert!(cluster.path().join("data").join(&lost_path).exists());
    session.assert_query("SELECT sum(size_bytes) >= 32 * 2 ^ 20 FROM usage WHERE category = 'retained_wal'", "t");
    render_and_check_report(&mut session, "", &["removed_standby", "database shop", "orphaned files", "public.events"]);

    // The advice fails in any other database.
    writer.execute("ROLLBACK");
    shop.execute("ROLLBACK PREPARED 'open'");
    let [advice, predicted_bytes] = ["advice", "size_bytes - reclaimable_bytes"].map(|column| {
        session.query_text(&format!("SELECT {column} FROM get_disk_usage() WHERE object = 'public.events'"))
    });
    session.assert_error(&advice, "0A000", "cross-database");
    shop.execute(&advice);
    // The rewrite also removes the free space maps.
    let sql = format!(
        "SELECT size_bytes / {predicted_bytes}.0 BETWEEN 0.97 AND 1 FROM get_disk_usage() WHERE object = 'public.events'"
    );
    session.assert_query(&sql, "t");
}

#[test]
fn files_of_concurrent_ddl_are_never_orphans() {
    let cluster = Cluster::start();
    let (mut session, mut writer) = (cluster.connect(), cluster.connect());
    let location = cluster.path().join("space");
    session.execute(&format!("COPY (SELECT) TO PROGRAM 'cat >/dev/null; mkdir {}'", location.display()));
    session.execute(&format!("CREATE TABLESPACE space LOCATION '{}'", location.display()));
    session.execute("CREATE TABLE t AS SELECT generate_series(1, 200000)");
    scope(|scope| {
        let ddl = scope.spawn(|| {
            for _ in 0..8 {
                writer.execute_script(
                    "ALTER TABLE t SET TABLESPACE space;\nALTER TABLE t SET TABLESPACE pg_default;\nVACUUM FULL pg_proc;
                     BEGIN; CREATE TABLE u AS TABLE t; ROLLBACK",
                );
            }
        });
        while !ddl.is_finished() {
            session.execute("SELECT bloat_snapshot('1s')");
        }
    });
    // SET TABLESPACE copies the file, and then waits for the transaction that has updated its pg_class tuple.
    let mut granter = cluster.connect();
    granter.execute("BEGIN; GRANT SELECT ON t TO PUBLIC");
    scope(|scope| {
        scope.spawn(|| writer.execute("ALTER TABLE t SET TABLESPACE space"));
        wait_until("the move waits", WAIT_TIMEOUT, || {
            session.query_number("SELECT count(*) FROM pg_locks WHERE NOT granted") == 1.0
        });
        session.execute("SELECT bloat_snapshot()");
        granter.execute("ROLLBACK");
    });
    session.assert_query("SELECT max(orphaned_bytes) FROM bench_lab.snapshots", "0");
}

#[test]
fn unavailable_database_is_a_row_and_drop_is_never_blocked() {
    let cluster = Cluster::start();
    let mut session = cluster.connect();
    session.execute_script(
        "CREATE DATABASE private;\nCREATE DATABASE stuck;\nCREATE ROLE tenant LOGIN;\nCREATE DATABASE doomed OWNER tenant;
         REVOKE CONNECT ON DATABASE private FROM PUBLIC; CREATE ROLE monitor LOGIN IN ROLE pg_monitor",
    );
    cluster.connect_as("postgres", "private").execute("CREATE TABLE secret AS SELECT 1");
    let mut locker = cluster.connect_as("postgres", "stuck");
    locker.execute("BEGIN; LOCK pg_class");
    let statuses_sql = "SELECT database, status, size_bytes > 1e6 FROM get_disk_usage() WHERE status <> 'ok' OR object ~ 'secret' ORDER BY 1";
    let mut monitor = cluster.connect_as("monitor", "postgres");
    monitor.assert_query(statuses_sql, "private|denied|t\nstuck|locked|t\ntemplate0|closed|t");
    drop(locker);

    // At this rate, the scan of doomed would outlast the 5 s for which DROP DATABASE waits.
    cluster.connect_as("postgres", "doomed").execute("CREATE TABLE t AS SELECT generate_series(1, 1000000)");
    session
        .execute("REVOKE CONNECT ON DATABASE stuck, template1 FROM PUBLIC; SELECT bench_grant('monitor', 'monitor')");
    monitor.execute("SET pg_bench_lab.max_scan_rate = '1MB'");
    scope(|scope| {
        scope.spawn(|| monitor.execute("SELECT bloat_snapshot(databases => 'doomed')"));
        let worker_sql =
            "SELECT count(*) FROM pg_stat_activity WHERE datname = 'doomed' AND backend_type = 'pg_bench_lab scan'";
        wait_until("the worker has connected", WAIT_TIMEOUT, || session.query_number(worker_sql) == 1.0);
        cluster.connect_as("tenant", "postgres").execute("DROP DATABASE doomed WITH (FORCE)");
    });
    session.assert_query("SELECT database, status IN ('locked', 'dropped') FROM bench_lab.snapshots", "doomed|t");
    session.assert_error("SELECT bloat_snapshot(databases => 'doomed')", "3D000", "no database matches");

    session.execute("ALTER SYSTEM SET max_worker_processes = 0");
    cluster.run_pg_ctl(&["restart"]);
    cluster.connect().assert_query(
        statuses_sql,
        "private|no_worker|t\nstuck|no_worker|t\ntemplate0|closed|t\ntemplate1|no_worker|t",
    );
}
