//! Monitoring of all databases from one, and the alerts of the cluster.

use crate::support::cluster::{Cluster, WAIT_TIMEOUT, run_command, wait_until};
use crate::support::disk::{create_bloated_partitions, create_invalid_index};
use crate::support::html::render_and_check_report;

const SNAPSHOT_SQL: &str = "SELECT bloat_snapshot(databases => '%')";
const ALERTS_SQL: &str = "SELECT concat_ws(' ', database, kind, relation) FROM bloat_alerts() ORDER BY 1";

#[test]
fn alerts_of_another_database_fire_and_end_with_their_advice() {
    let cluster = Cluster::start();
    let mut session = cluster.connect();
    session.execute("CREATE DATABASE shop");
    let mut shop = cluster.connect_as("postgres", "shop");
    session.execute(SNAPSHOT_SQL);
    session.assert_query(ALERTS_SQL, "");
    session.execute("SELECT pg_create_physical_replication_slot('removed_standby', true)");
    session.execute("UPDATE bench_lab.thresholds SET warning = '16MB' WHERE name = 'retained_wal'");
    create_bloated_partitions(&mut shop, 100);
    create_invalid_index(&mut shop);
    let orphan_path = cluster
        .path()
        .join("data/base")
        .join(shop.query_text("SELECT oid FROM pg_database WHERE datname = 'shop'"))
        .join("3999999999");
    std::fs::write(&orphan_path, vec![0; 9 << 20]).unwrap();
    session.execute(SNAPSHOT_SQL);
    let all_alerts =
        "postgres retained_wal\nshop invalid_index public.failed\nshop orphaned_files\nshop table_bloat public.events";
    session.assert_query(ALERTS_SQL, all_alerts);
    session.assert_query(
        "SELECT database, value > 32 * 2 ^ 20 FROM bench_lab.metrics WHERE (metric, kind) = ('relation_reclaimable_bytes', 'heap') AND relation ~ 'events'",
        "shop|t",
    );
    session.assert_query("SELECT DISTINCT database FROM bloat_trend() WHERE relation ~ 'events'", "shop");
    session.assert_query("SELECT count(*) FROM bench_lab.bloat_history WHERE (database, root_table, part) = ('shop', 'public.events', 'heap')", "100");

    let table_alert_sql = "SELECT severity FROM bloat_alerts() WHERE kind = 'table_bloat'";
    for (statement, expected_severity) in [
        ("set_alert_threshold('events', 'table_bloat', warning => '1GB', database => 'shop')", ""),
        ("set_alert_threshold('public.events', 'table_bloat', critical => '20MB', database => 'shop')", "critical"),
        ("set_alert_threshold('Events', 'table_bloat', min_percent => 95, database => 'shop')", ""),
        ("set_alert_threshold('events', 'table_bloat', database => 'shop')", "warning"),
        ("mute_alerts('events', name => 'index_bloat', database => 'shop')", "warning"),
        ("mute_alerts('events', '1 hour', database => 'shop')", ""),
        ("mute_alerts('events', '0', database => 'shop')", "warning"),
    ] {
        session.execute(&format!("SELECT {statement}"));
        assert_eq!(session.query_text(table_alert_sql), expected_severity, "{statement}");
    }
    session.assert_query("TABLE bench_lab.table_thresholds", "");
    session.assert_error(
        "SELECT mute_alerts('events_1', database => 'shop')",
        "42809",
        "partition or child of public.events",
    );
    session.assert_error("SELECT mute_alerts('events')", "42P01", "does not exist");
    session.assert_error("SELECT mute_alerts('events', database => 'crm')", "3D000", "not monitored");
    session.assert_error(
        "SELECT set_alert_threshold('pg_class', 'horizon_time', 1)",
        "22023",
        "does not apply to single tables",
    );
    session.assert_error("SELECT set_alert_threshold('pg_class', 'catalog_bloat', 2, 1)", "22023", "out of range");

    for advice in
        session.query_rows("SELECT advice FROM bloat_alerts() WHERE database = 'shop' AND relation IS NOT NULL")
    {
        shop.execute(&advice);
    }
    let advice = session.query_text("SELECT advice FROM bloat_alerts() WHERE kind = 'retained_wal'");
    session.execute(&advice);
    std::fs::remove_file(orphan_path).unwrap();
    session.assert_query(ALERTS_SQL, "");

    let mut holder = cluster.connect_as("postgres", "shop");
    holder.hold_snapshot();
    shop.execute("DELETE FROM events");
    session.execute(&format!(
        "UPDATE bench_lab.thresholds SET warning = '1MB' WHERE name = 'horizon_held'; {SNAPSHOT_SQL}"
    ));
    session.assert_query(ALERTS_SQL, "shop horizon");
    let advice = session.query_text("SELECT advice FROM bloat_alerts()");
    session.execute(&advice);
    wait_until("the horizon alert ends", WAIT_TIMEOUT, || session.query_text(ALERTS_SQL).is_empty());
}

#[test]
fn history_follows_a_database_and_hides_its_names_from_other_roles() {
    let cluster = Cluster::start();
    let mut session = cluster.connect();
    session.execute_script(
        "CREATE DATABASE private;\nCREATE DATABASE latin ENCODING LATIN1 TEMPLATE template0;
         REVOKE CONNECT ON DATABASE private FROM PUBLIC; CREATE ROLE watcher LOGIN IN ROLE pg_monitor; SELECT bench_grant('watcher', 'monitor');
         UPDATE bench_lab.thresholds SET warning = 1 WHERE name = 'table_bloat'",
    );
    session.execute(SNAPSHOT_SQL);
    cluster.connect_as("postgres", "private").execute_script(
        "CREATE TABLE \"secret 表\" AS SELECT generate_series(1, 50000) AS id;\nDELETE FROM \"secret 表\" WHERE id % 9 > 0",
    );
    session.execute(&format!(
        "{SNAPSHOT_SQL}; SELECT mute_alerts('\"secret 表\"', name => 'index_bloat', database => 'private')"
    ));
    let mut watcher = cluster.connect_as("watcher", "postgres");
    for source in [
        "bench_lab.bloat_history",
        "bloat_alerts()",
        "bloat_trend()",
        "bench_lab.metrics",
        "bench_lab.table_thresholds",
        "html_report()",
        "bench_lab.dump_rows()",
    ] {
        let sql = format!("SELECT bool_or(entry::text ~ 'secret') IS TRUE FROM {source} entry");
        assert_eq!([session.query_text(&sql), watcher.query_text(&sql)], ["t", "f"], "{source}");
    }
    watcher.assert_query("SELECT count(*) FROM bench_lab.bloat_history WHERE 1 / (relation !~ 'secret')::int = 0", "0");
    watcher.execute(SNAPSHOT_SQL);
    watcher.assert_query("SELECT database, kind, message ~ 'denied$' FROM bloat_alerts()", "private|snapshot|t");

    // A rename and a restore keep the series, and a drop ends it.
    let series_sql = "SELECT database, count(*), count(DISTINCT series) FROM bench_lab.bloat_history WHERE relation ~ 'secret' GROUP BY 1";
    session.execute_script(&format!(
        "ALTER DATABASE private RENAME TO renamed;\n{SNAPSHOT_SQL};\nCREATE DATABASE restored"
    ));
    session.assert_query(series_sql, "renamed|2|1");
    cluster.run_psql("restored", &run_command(&mut cluster.build_command("pg_dump")));
    let mut restored = cluster.connect_as("postgres", "restored");
    restored.execute(SNAPSHOT_SQL);
    restored.assert_query(series_sql, "renamed|3|1");
    let mut latin = cluster.connect_as("postgres", "latin");
    latin.execute(&format!("CREATE EXTENSION pg_bench_lab; {SNAPSHOT_SQL}"));
    latin.assert_query("SELECT object FROM get_disk_usage() WHERE object ~ 'secret'", "public.\"secret <U+8868>\"");
    session.execute_script(&format!("DROP DATABASE renamed;\n{SNAPSHOT_SQL}"));
    session.assert_query(series_sql, "renamed|2|1");
    session.assert_query("SELECT count(*) FROM bench_lab.metrics WHERE database = 'renamed'", "0");
    session.execute("SELECT bloat_snapshot(keep => '1 ms')");
    session.assert_query("SELECT DISTINCT database FROM bench_lab.metrics", "postgres");
}

#[test]
fn forecasts_give_the_dates_of_a_full_disk_and_of_wraparound() {
    let cluster = Cluster::start_with_settings("autovacuum_freeze_max_age = 100000");
    let (mut session, mut holder) = (cluster.connect(), cluster.connect());
    holder.execute("BEGIN; SELECT txid_current()");
    session.execute("CREATE TABLE events (id int) PARTITION BY HASH (id); CREATE TABLE events_0 PARTITION OF events FOR VALUES WITH (MODULUS 1, REMAINDER 0)");
    for _ in 0..4 {
        session.execute("INSERT INTO events SELECT generate_series(1, 50000); SELECT bloat_snapshot()");
        session.execute("DO $$ BEGIN FOR n IN 1..31000 LOOP PERFORM txid_current(); COMMIT; END LOOP; END $$");
    }
    session.assert_query("SELECT count(growth_per_day) FROM bench_lab.forecasts", "0");
    // The bloat snapshots become a day apart, and each day takes a tenth of the free space and 400 million transaction IDs.
    session.execute(
        "UPDATE bench_lab.snapshot_store SET taken_at = now() - (4 - snapshot_id) * interval '24 h';
         UPDATE bench_lab.cluster_store SET taken_at = now() - (4 - snapshot_id) * interval '24 h',
             used = snapshot_id * CASE resource WHEN 'disk' THEN (SELECT max(remaining) / 10 FROM bench_lab.cluster_store WHERE resource = 'disk') ELSE 400000000 END",
    );
    session.assert_query(
        "SELECT resource, round(extract(epoch FROM exhausted_at - now()) / 86400) FROM bench_lab.forecasts ORDER BY 1",
        "disk|10\ntransaction_ids|5",
    );
    session.assert_query(
        "SELECT severity, kind, substring(message FROM 'on (.{10})$')::date - current_date BETWEEN 5 AND 11 FROM bloat_alerts() WHERE kind <> 'horizon'",
        "critical|wraparound|t\nwarning|disk_full|t",
    );
    let (host_name, first_date) = (
        run_command(std::process::Command::new("uname").arg("-n")),
        session.query_text("SELECT to_char(now() - interval '72 h', 'Mon FMDD')"),
    );
    render_and_check_report(
        &mut session,
        "",
        &[&format!("on {}:", host_name.trim()), &format!("<small>{first_date} "), "<span>public.events</span>"],
    );
    session.execute("UPDATE bench_lab.thresholds SET warning = 4, critical = 2 WHERE unit = 'days'");
    session.assert_query("SELECT count(*) FROM bloat_alerts() WHERE kind <> 'horizon'", "0");
    session.assert_error(
        "UPDATE bench_lab.thresholds SET critical = 5 WHERE name = 'disk_full'",
        "22023",
        "out of range",
    );
}
