//! Runs the demo and every public routine on a production-like cluster, and checks that the application is unaffected.

use std::process::Stdio;

use crate::support::calls;
use crate::support::cluster::{ChildProcess, Cluster, WAIT_TIMEOUT, get_env_directory, run_command, wait_until};
use crate::support::pooler::start_pooler;
use crate::support::project_files::read_project_file;
use crate::support::session::Session;
use crate::support::subscriber::{HEARTBEAT_TABLE_SQL, Subscriber};

const SESSION_POOL_PORT: u16 = 6432;
const TRANSACTION_POOL_PORT: u16 = 6433;
/// Application tables whose names also occur in the extension's code and documentation.
const APPLICATION_TABLES: [&str; 12] = [
    "pgbench_accounts",
    "pgbench_branches",
    "pgbench_history",
    "pgbench_tellers",
    "t",
    "t1",
    "keys",
    "source",
    "files",
    "documents_pglz",
    "session_events",
    "runs",
];

struct ProductionCluster {
    workload: ChildProcess,
    _poolers: [ChildProcess; 2],
    subscriber: Subscriber,
    standby: Cluster,
    primary: Cluster,
}

fn build_schema_sql() -> String {
    let create_tables_sql = APPLICATION_TABLES
        .map(|name| format!("CREATE TABLE {name} (id int PRIMARY KEY, body text, file oid);"))
        .concat();
    format!("{create_tables_sql} CREATE TABLE accounts (id int PRIMARY KEY, balance bigint); {HEARTBEAT_TABLE_SQL}")
}

impl ProductionCluster {
    /// The role `app` owns the database `shop`, whose tables are all published, and `lab`, which has no publication.
    fn start() -> Self {
        let settings = "autovacuum = on\nautovacuum_naptime = 1s\nmax_worker_processes = 12\nlog_line_prefix = '%m [%p] %a: '\nlog_lock_waits = on\ndeadlock_timeout = 1s";
        let primary = Cluster::start_without_extension(get_env_directory("PG_BENCH_LAB_BIN"), settings);
        primary.connect().execute_script(
            "CREATE ROLE app LOGIN CREATEDB;\nCREATE DATABASE shop OWNER app;\nCREATE DATABASE lab OWNER app",
        );
        for database in ["shop", "lab"] {
            let mut owner = primary.connect_as("app", database);
            owner.execute(&build_schema_sql());
            owner.execute("INSERT INTO accounts SELECT n, 0 FROM generate_series(1, 1000) n");
            for name in APPLICATION_TABLES {
                owner.execute(&format!(
                    "INSERT INTO {name} SELECT n, repeat(md5(n::text), n), CASE n WHEN 1 THEN lo_from_bytea(0, 'kept') END FROM generate_series(1, 200) n"
                ));
            }
        }
        primary.connect_as("postgres", "shop").execute("CREATE PUBLICATION everything FOR ALL TABLES");
        let subscriber = Subscriber::start(&primary, "shop", &build_schema_sql());
        let standby = primary.start_standby("hot_standby_feedback = on");
        let _poolers = [(SESSION_POOL_PORT, "session"), (TRANSACTION_POOL_PORT, "transaction")].map(|(port, mode)| {
            start_pooler(
                &primary,
                port,
                &format!("pool_mode = {mode}\ndefault_pool_size = 4\nignore_startup_parameters = options"),
            )
        });
        let script = "\\set id random(1, 1000)\nUPDATE accounts SET balance = balance + 1 WHERE id = :id;";
        std::fs::write(primary.path().join("workload.sql"), script).unwrap();
        let mut pgbench = primary.build_command("pgbench");
        pgbench
            .args(format!("-n -f workload.sql -c 2 -R 50 -T 3600 -U app -p {TRANSACTION_POOL_PORT} shop").split(' '));
        let workload = ChildProcess(pgbench.stdout(Stdio::null()).spawn().unwrap());
        Self { workload, _poolers, subscriber, standby, primary }
    }

    fn checksum_application_tables(&self) -> Vec<String> {
        let build_checksum_sql = |name| {
            format!(
                "SELECT '{name}', 'public.{name}'::regclass::oid, count(*), sum(hashtext(b::text)), max(lo_get(file)::text) FROM public.{name} b"
            )
        };
        let sql = APPLICATION_TABLES.map(build_checksum_sql).join(" UNION ALL ");
        ["shop", "lab"]
            .into_iter()
            .flat_map(|database| self.primary.connect_as("postgres", database).query_rows(&sql))
            .collect()
    }
}

/// Calls every public routine, and returns those that were rejected because of the publication.
fn run_every_routine(session: &mut Session) -> Vec<String> {
    let (mut rejected_routines, mut run_id) = (Vec::new(), "1".to_owned());
    for (name, statement) in calls::list_all_calls(session.get_major_version()) {
        // The bench_init call replaces tables, so it runs in a separate schema.
        let search_path = if name == "bench_init" { "bench, public" } else { "public" };
        session.execute(&format!("SET search_path = {search_path}"));
        match session.try_query_rows(&statement.replace(":run", &run_id)) {
            Ok(rows) if name == "bench_start" => run_id = rows.concat(),
            Ok(_) => {}
            Err(error) => match error.as_db_error().map(|error| (error.code().code(), error.message())) {
                Some(("55000", message)) if message.contains("publication \"everything\"") => {
                    rejected_routines.push(name)
                }
                // These calls reference the run that bench_start did not create.
                Some(("42704", message))
                    if message.contains("does not exist") && rejected_routines.contains(&"bench_start".to_owned()) => {}
                Some(("42501", _))
                    if ["bench_grant", "bench_revoke", "bench_set_storage", "scan_crosscheck"]
                        .contains(&name.as_str()) => {}
                _ => panic!("{statement}: {error:?}"),
            },
        }
    }
    session.execute("RESET search_path");
    rejected_routines
}

#[test]
fn routines_do_not_affect_application_workload() {
    let mut production = ProductionCluster::start();
    let (primary, initial_checksums) = (&production.primary, production.checksum_application_tables());
    let mut admin = primary.connect_as("postgres", "shop");
    for database in ["shop", "lab"] {
        let mut admin = primary.connect_as("postgres", database);
        admin.execute("CREATE EXTENSION pg_bench_lab; CREATE EXTENSION pgstattuple; CREATE EXTENSION pageinspect");
        run_command(primary.build_command("pg_dump").args(["-U", "app", database]));
        admin.execute("SELECT bench_grant('app'); CREATE SCHEMA bench AUTHORIZATION app");
    }
    production.subscriber.refresh_publication();

    let mut owner = primary.connect_to_port(SESSION_POOL_PORT, "app", "shop");
    assert_eq!(
        run_every_routine(&mut owner).join(" "),
        "bloat_snapshot set_alert_threshold mute_alerts bench_init bench_run bench_start bench_sweep bench_compare bench_define_experiment bench_experiment \
         bench_forget unlink_orphaned_large_objects run_maintenance compact_table"
    );
    let mut standby_session = production.standby.connect_as("app", "shop");
    wait_until("the standby has replayed the grant", WAIT_TIMEOUT, || {
        standby_session.try_query_rows("SELECT vacuum_horizon()").is_ok()
    });
    for scan in calls::list_scan_calls().filter(|scan| !scan.contains("crosscheck")) {
        standby_session.execute(&format!("SELECT * FROM {scan}"));
    }
    admin.execute("SELECT bench_set_storage('unlogged')");
    assert_eq!(run_every_routine(&mut owner), ["bench_init", "bench_experiment", "compact_table"]);
    let mut lab_owner = primary.connect_as("app", "lab");
    assert_eq!(run_every_routine(&mut lab_owner), [""; 0]);

    // Run the demo with the pgbench tables unlogged and in a separate schema.
    let demo_sql = read_project_file("scripts/demo.sql")
        .replace("CREATE EXTENSION pg_bench_lab;", "SET search_path = bench, public; \\set report demo.html")
        .replace("scale => 2", "scale => 1, unlogged => true")
        .replace("CREATE TABLE", "CREATE UNLOGGED TABLE")
        .replace("'3s'", "'0.5s'");
    primary.run_psql("user=app dbname=shop", &demo_sql);
    assert!(std::fs::read_to_string(primary.path().join("demo.html")).unwrap().contains("pg_attribute"));

    let mut lab_admin = primary.connect_as("postgres", "lab");
    for (name, parameters) in [
        ("bulk_load", r#"{"scale": 1}"#),
        ("backend_memory", r#"{"tables": [2]}"#),
        ("temp_table_bloat", r#"{"logins": 2}"#),
        ("toast_compression", r#"{"documents": 10, "clients": [1], "seconds": 0.05}"#),
    ] {
        lab_admin.execute(&format!("CALL bench_experiment('{name}', '{parameters}'::jsonb || '{{\"repeats\": 1}}')"));
    }
    for port in [SESSION_POOL_PORT, TRANSACTION_POOL_PORT] {
        let target = format!("host={} port={port} user=app dbname=shop", primary.path().display());
        lab_admin.execute(&format!(
            "CALL bench_run('SELECT count(*) FROM t', clients => 6, transactions_per_client => 3, target => '{target}')"
        ));
        let soak_sql = format!(
            "CALL bench_experiment('soak', '{{\"scale\": 1, \"targets\": [\"{}\"]}}')",
            target.replace("shop", "lab")
        );
        lab_admin.assert_error(&soak_sql, "55000", "search_path");
        primary
            .connect_to_port(port, "app", "shop")
            .execute_script("SELECT bloat_snapshot();\nCALL bench_run('SELECT 1', duration => '0.1s')");
    }

    assert_eq!(production.checksum_application_tables(), initial_checksums);
    assert_eq!(production.workload.0.try_wait().unwrap(), None, "the pgbench workload has exited");
    // Creating a replication slot waits for running transactions, and a benchmark's clients wait for each other's rows.
    let is_unexpected_wait = |line: &&str| {
        let is_tolerated = line.contains("ShareLock on transaction") && !line.contains("] pgbench: ");
        line.contains("deadlock") || (line.contains("still waiting for") && !is_tolerated)
    };
    assert_eq!(primary.read_log().lines().find(is_unexpected_wait), None);
    production.subscriber.refresh_publication();
    production.subscriber.assert_caught_up(&mut admin);
    production.subscriber.session.assert_query("SELECT sum(balance) > 0 FROM accounts", "t");
    for cluster in [primary, &production.standby] {
        run_command(cluster.build_command("pg_dump").args(["-U", "app", "shop"]));
    }
    run_command(primary.build_command("pg_dump").args(["-U", "app", "lab"]));
}
