//! pg_cron, Prometheus's postgres_exporter and promtool, and multiple servers monitored through postgres_fdw.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::{Command, Stdio};

use crate::support::cluster::{ChildProcess, Cluster, WAIT_TIMEOUT, get_env_directory, run_command, wait_until};
use crate::support::html::create_special_character_tables;
use crate::support::project_files::{find_sql_block, read_project_file};

const MONITORING_DIRECTORY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/monitoring");

fn build_unpacked_command(program: &str) -> Command {
    Command::new(get_env_directory("PG_BENCH_LAB_WORK").join("unpacked/usr/bin").join(program))
}

#[test]
fn pg_cron_job_takes_bloat_snapshot_under_password_authentication() {
    let manual = read_project_file("docs/monitoring.md");
    let cluster = Cluster::start_with_settings(manual.split("```ini").nth(1).unwrap().split("```").next().unwrap());
    cluster.connect().execute("CREATE DATABASE shop");
    let hba_rules = "local all postgres trust\nlocal all all scram-sha-256\nhost all all all scram-sha-256";
    std::fs::write(cluster.path().join("data/pg_hba.conf"), hba_rules).unwrap();
    cluster.connect().execute(&find_sql_block("docs/monitoring.md", "cron.").replace("0 * * * *", "@reboot"));
    cluster.run_pg_ctl(&["restart"]);
    let (mut session, job_runs_sql) = (cluster.connect(), "SELECT DISTINCT username, status FROM cron.job_run_details");
    wait_until("the job has run", WAIT_TIMEOUT, || session.query_text(job_runs_sql) == "bloat_monitor|succeeded");
    session.assert_query(
        "SELECT DISTINCT database, errors FROM bench_lab.snapshots WHERE status = 'ok' ORDER BY 1",
        "postgres|\nshop|\ntemplate1|",
    );
}

#[test]
fn exporter_serves_metrics_used_by_rules_and_dashboard() {
    let cluster = Cluster::start();
    let mut session = cluster.connect();
    create_special_character_tables(&mut session);
    session.execute("CREATE ROLE exporter LOGIN IN ROLE pg_monitor; UPDATE bench_lab.thresholds SET warning = 1 WHERE name = 'table_bloat'");
    session.execute("SELECT pg_create_physical_replication_slot('removed_standby', true)");
    for _ in 0..3 {
        session.execute("SELECT pg_switch_wal(); SELECT bloat_snapshot()");
    }
    session.execute("UPDATE bench_lab.cluster_store SET taken_at = now() - (3 - snapshot_id) * interval '24 h', used = snapshot_id * 1e8");
    let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let mut exporter = build_unpacked_command("prometheus-postgres-exporter");
    exporter.env("DATA_SOURCE_NAME", format!("host={} user=exporter dbname=postgres", cluster.path().display()));
    exporter.args([
        format!("--web.listen-address={address}"),
        format!("--extend.query-path={MONITORING_DIRECTORY}/postgres_exporter.yml"),
    ]);
    let _exporter = ChildProcess(
        exporter
            .args(["--disable-default-metrics", "--disable-settings-metrics"])
            .stderr(Stdio::null())
            .spawn()
            .unwrap(),
    );
    wait_until("the exporter listens", WAIT_TIMEOUT, || TcpStream::connect(address).is_ok());
    let (mut socket, mut response) = (TcpStream::connect(address).unwrap(), String::new());
    socket.write_all(b"GET /metrics HTTP/1.0\r\n\r\n").and_then(|()| socket.read_to_string(&mut response)).unwrap();
    let extension_metrics: String =
        response.lines().filter(|line| line.contains("pg_bench_lab_")).flat_map(|line| [line, "\n"]).collect();

    let get_sample_value = |prefix: &str| {
        extension_metrics
            .lines()
            .find(|line| line.starts_with(prefix))
            .expect(prefix)
            .rsplit(' ')
            .next()
            .unwrap()
            .parse::<f64>()
            .unwrap()
    };
    let heap_labels = r#"{database="postgres",part="heap",relation="public.\"line\nbreak\"""#;
    assert_eq!(
        get_sample_value(&format!("pg_bench_lab_relation_size_bytes{heap_labels}")),
        session.query_number("SELECT pg_relation_size('\"line\nbreak\"')")
    );
    assert_eq!(get_sample_value(r#"pg_bench_lab_alerts_active{database="postgres",kind="table_bloat""#), 5.0);
    let rules_and_dashboard =
        read_project_file("monitoring/alert_rules.yml") + &read_project_file("monitoring/grafana_dashboard.json");
    for name in rules_and_dashboard
        .split(|character: char| !character.is_alphanumeric() && character != '_')
        .filter(|word| word.starts_with("pg_bench_lab_"))
    {
        assert!(get_sample_value(&format!("{name}{{")).is_finite());
    }

    // sql_exporter's collector has the same queries and metrics.
    let [collector, queries] =
        ["sql", "postgres"].map(|name| read_project_file(&format!("monitoring/{name}_exporter.yml")));
    let list_query_lines = |text: &str| -> Vec<String> {
        let is_query_line = |line: &&str| ["SELECT", "max(", "FROM"].iter().any(|prefix| line.starts_with(prefix));
        text.lines().map(str::trim).filter(is_query_line).map(str::to_owned).collect()
    };
    assert_eq!(list_query_lines(&collector), list_query_lines(&queries));
    for name in extension_metrics.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split(' ').next()) {
        assert!(collector.contains(&format!("metric_name: {name},")), "{name}");
    }

    let write_file = |name: &str, text: &str| {
        std::fs::write(cluster.path().join(name), text).unwrap();
        cluster.path().join(name)
    };
    run_command(
        build_unpacked_command("promtool")
            .args(["check", "metrics"])
            .stdin(std::fs::File::open(write_file("metrics", &extension_metrics)).unwrap()),
    );
    let dashboard: serde_json::Value =
        serde_json::from_str(&read_project_file("monitoring/grafana_dashboard.json")).unwrap();
    let queries = dashboard["panels"].as_array().unwrap().iter().flat_map(|panel| panel["targets"].as_array().unwrap());
    let rules: Vec<_> = queries
        .zip(0..)
        .map(|(query, index)| serde_json::json!({ "record": format!("q{index}"), "expr": query["expr"] }))
        .collect();
    let panel_rules_path =
        write_file("panels.yml", &serde_json::json!({ "groups": [{ "name": "panels", "rules": rules }] }).to_string());
    run_command(
        build_unpacked_command("promtool")
            .args(["check", "rules", &format!("{MONITORING_DIRECTORY}/alert_rules.yml")])
            .arg(panel_rules_path),
    );
    run_command(build_unpacked_command("promtool").args([
        "test",
        "rules",
        concat!(env!("CARGO_MANIFEST_DIR"), "/tests/alert_rules_test.yml"),
    ]));
}

#[test]
fn documented_fdw_setup_aggregates_two_servers() {
    let (local, servers) = (Cluster::start(), [("east", 1, Cluster::start()), ("west", 2, Cluster::start())]);
    let recipe = find_sql_block("docs/monitoring.md", "fleet.");
    let [setup_sql, per_server_sql, report_sql] = recipe.split("\n\n").collect::<Vec<_>>()[..] else {
        panic!("{recipe}")
    };
    let mut session = local.connect();
    session.execute(setup_sql);
    for (name, size_factor, server) in &servers {
        let mut server_session = server.connect();
        server_session.execute("CREATE ROLE bloat_monitor LOGIN; SELECT bench_grant('bloat_monitor', 'monitor')");
        server_session.execute(&format!("CREATE TABLE t AS SELECT generate_series(1, 22600 * {size_factor})"));
        server_session.execute_script("SELECT bloat_snapshot();\nDELETE FROM t;\nSELECT bloat_snapshot()");
        let socket_directory = server.path().display().to_string();
        session.execute(
            &per_server_sql
                .replace("east.example.com", &socket_directory)
                .replace("east", name)
                .replace("shop", "postgres"),
        );
    }
    let top_growth_sql = format!(
        "SELECT server, relation, growth_bytes FROM ({}) report LIMIT 2",
        report_sql.trim_end().trim_end_matches(';')
    );
    session.assert_query(&top_growth_sql, "fleet.west|public.t|1638400\nfleet.east|public.t|819200");
}
