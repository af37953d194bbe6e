//! Produces each cause of bloat with a real workload under autovacuum, and checks its remedy.

use std::thread::{scope, sleep};
use std::time::Duration;

use crate::support::cluster::{Cluster, WAIT_TIMEOUT, wait_until};
use crate::support::disk::create_bloated_partitions;
use crate::support::session::Session;

const AUTOVACUUM_SETTINGS: &str =
    "autovacuum = on\nautovacuum_naptime = 1s\nautovacuum_max_workers = 8\ndeadlock_timeout = 50ms";
const ROUND_COUNT: usize = 5;
const UPDATE_ALL: &str = "UPDATE $t SET total = total + 1";

/// Calls `explain_bloat`, and runs `workload` while it observes. Returns each row's cause, object, evidence and remedy.
fn explain_during(
    cluster: &Cluster,
    user: &str,
    database: &str,
    table: &str,
    workload: impl FnOnce(),
) -> Vec<[String; 4]> {
    let (mut session, mut watcher) = (cluster.connect_as(user, database), cluster.connect());
    let pid = session.query_text("SELECT pg_backend_pid()");
    let sql = format!(
        "SELECT concat(cause, '¦', object, '¦', evidence, '¦', remedy_sql) FROM explain_bloat('{table}', '3s') ORDER BY rank"
    );
    let rows = scope(|scope| {
        let call = scope.spawn(|| session.query_rows(&sql));
        let is_waiting_sql = format!("SELECT wait_event = 'Extension' FROM pg_stat_activity WHERE pid = {pid}");
        wait_until("explain_bloat observes", WAIT_TIMEOUT, || {
            call.is_finished() || watcher.query_text(&is_waiting_sql) == "t"
        });
        workload();
        call.join().unwrap()
    });
    rows.iter().map(|row| row.split('¦').map(str::to_owned).collect::<Vec<_>>().try_into().unwrap()).collect()
}

/// A table named after the cause that `workload` produces in it. `$t` stands for that name.
struct Scenario {
    cause: &'static str,
    /// `$pid` stands for the session that runs `interference`.
    object: &'static str,
    setup: &'static str,
    interference: &'static str,
    workload: &'static str,
    /// Whether the remedy works through autovacuum.
    needs_vacuum: bool,
}

impl Scenario {
    /// A session of its own reports its statistics when it ends.
    fn execute(&self, cluster: &Cluster, sql: &str) {
        self.connect(cluster).execute_script(&sql.replace("$t", self.cause));
    }

    /// A holder of the xmin horizon would affect the other scenarios.
    fn get_database(&self) -> &str {
        if self.cause == "xmin_horizon" { "isolated" } else { "postgres" }
    }

    fn connect(&self, cluster: &Cluster) -> Session {
        cluster.connect_as("postgres", self.get_database())
    }

    fn load_rows(&self, cluster: &Cluster) {
        self.execute(cluster, "TRUNCATE $t; INSERT INTO $t SELECT n, 0, repeat('x', 100) FROM generate_series(1, 10000) n;\nVACUUM ANALYZE $t");
    }

    /// After each round, autovacuum has its chance: 1.5 s, or as long as it takes if `expects_vacuum`.
    fn measure_growth(&self, cluster: &Cluster, expects_vacuum: bool) -> f64 {
        let mut session = self.connect(cluster);
        let size_sql = format!("SELECT pg_total_relation_size('{}')", self.cause);
        let vacuum_count_sql = format!("SELECT pg_stat_get_autovacuum_count('{}'::regclass)", self.cause);
        let dead_sql = format!("SELECT pg_stat_get_dead_tuples('{}'::regclass)", self.cause);
        let initial_bytes = session.query_number(&size_sql);
        for round in 0..ROUND_COUNT {
            let vacuum_count = session.query_number(&vacuum_count_sql);
            self.execute(cluster, self.workload);
            if round + 1 == ROUND_COUNT {
                break;
            } else if expects_vacuum {
                wait_until(self.cause, WAIT_TIMEOUT, || {
                    sleep(Duration::from_millis(50));
                    session.query_number(&vacuum_count_sql) > vacuum_count && session.query_number(&dead_sql) < 1000.0
                });
            } else {
                sleep(Duration::from_millis(1500));
            }
        }
        session.query_number(&size_sql) - initial_bytes
    }

    /// Returns the growth, and the session that interferes with its PID.
    fn produce_bloat(&self, cluster: &Cluster) -> (f64, Session, String) {
        self.execute(cluster, &format!("CREATE TABLE $t (id int PRIMARY KEY, total int, filler text); {}", self.setup));
        self.load_rows(cluster);
        let mut interferer = self.connect(cluster);
        let pid = interferer.query_text("SELECT pg_backend_pid()");
        interferer.execute(&self.interference.replace("$t", self.cause));
        (self.measure_growth(cluster, false), interferer, pid)
    }

    fn find_remedy(&self, cluster: &Cluster, pid: &str) -> String {
        sleep(Duration::from_millis(600));
        let rows = explain_during(cluster, "postgres", self.get_database(), self.cause, || {
            self.execute(cluster, self.workload)
        });
        let [cause, object, _, remedy] = &rows[0];
        assert_eq!([cause, object], [self.cause, &self.object.replace("$pid", pid)], "{rows:#?}");

        remedy.clone()
    }

    fn check_remedy(&self, cluster: &Cluster, growth_before: f64, remedy: &str) {
        let cause = self.cause;
        self.load_rows(cluster);
        let growth_after = self.measure_growth(cluster, self.needs_vacuum);
        assert!(
            growth_after < growth_before / 2.0,
            "{cause}: {growth_after} after {remedy}, and {growth_before} before"
        );
    }
}

#[test]
fn remedy_halves_growth_for_each_recurring_cause() {
    let cluster = Cluster::start_with_settings(AUTOVACUUM_SETTINGS);
    cluster.connect().execute("CREATE DATABASE isolated");
    cluster.connect_as("postgres", "isolated").execute("CREATE EXTENSION pg_bench_lab");
    let scenario = |cause, object, setup, interference| Scenario {
        cause,
        object,
        setup,
        interference,
        workload: UPDATE_ALL,
        needs_vacuum: true,
    };
    let scenarios = [
        scenario("xmin_horizon", "session $pid", "", "BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1"),
        scenario("autovacuum_disabled", "autovacuum_enabled", "ALTER TABLE $t SET (autovacuum_enabled = off)", ""),
        scenario(
            "autovacuum_threshold",
            "autovacuum_vacuum_scale_factor",
            "ALTER TABLE $t SET (autovacuum_vacuum_scale_factor = 20)",
            "",
        ),
        scenario(
            "autovacuum_too_slow",
            "autovacuum_vacuum_cost_limit",
            "ALTER TABLE $t SET (autovacuum_vacuum_cost_limit = 1, autovacuum_vacuum_cost_delay = 100)",
            "",
        ),
        scenario("autovacuum_blocked", "session $pid", "", "BEGIN; LOCK $t IN SHARE UPDATE EXCLUSIVE MODE"),
        Scenario {
            needs_vacuum: false,
            workload: "UPDATE $t SET total = total + 1 WHERE id % 3 = 0",
            ..scenario(
                "indexed_column_updates",
                "total",
                "ALTER TABLE $t SET (fillfactor = 65); CREATE INDEX ON $t (md5(total || filler || id))",
                "",
            )
        },
        Scenario {
            needs_vacuum: false,
            workload: "UPDATE $t SET total = total + 1 WHERE id % 2 = 0 AND total = (SELECT max(total) FROM $t)",
            ..scenario("full_page_updates", "fillfactor", "", "")
        },
    ];
    // An observation holds back the other tables' pruning, so each phase ends for all tables before the next starts.
    let cluster = &cluster;
    let bloats = scope(|scope| {
        let threads = scenarios.each_ref().map(|scenario| scope.spawn(|| scenario.produce_bloat(cluster)));
        threads.map(|thread| thread.join().unwrap())
    });
    let remedies: Vec<String> = scope(|scope| {
        let threads: Vec<_> = scenarios
            .iter()
            .zip(&bloats)
            .map(|(scenario, (_, _, pid))| scope.spawn(|| scenario.find_remedy(cluster, pid)))
            .collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    });
    scenarios.iter().zip(&remedies).for_each(|(scenario, remedy)| scenario.connect(cluster).execute(remedy));
    scope(|scope| {
        for ((scenario, &(growth_before, ..)), remedy) in scenarios.iter().zip(&bloats).zip(&remedies) {
            scope.spawn(move || scenario.check_remedy(cluster, growth_before, remedy));
        }
    });
}

#[test]
fn application_causes_are_named_and_healthy_tables_have_none() {
    let cluster = Cluster::start_with_settings(AUTOVACUUM_SETTINGS);
    let random_updates = "DO $$ DECLARE target int; BEGIN FOR n IN 1..3000 LOOP
        target := 1 + random() * 9999; UPDATE $t SET total = total + 1 WHERE id = target; COMMIT; END LOOP; END $$";
    let failing_inserts = "DO $$ BEGIN FOR n IN 1..400 LOOP
        BEGIN INSERT INTO $t VALUES (n, 0, repeat('x', 1000)); EXCEPTION WHEN unique_violation THEN END; END LOOP; END $$";
    let store_documents =
        "ALTER TABLE $t ALTER filler SET STORAGE EXTERNAL; UPDATE $t SET filler = repeat('x', 20000) WHERE id <= 50";
    // The table, its setup, its workload, the causes with their objects, and a part of the first row's evidence.
    let cases = [
        (
            "documents",
            store_documents,
            "UPDATE $t SET filler = filler || 'y' WHERE id <= 50",
            "toast_rewrites filler",
            "application must",
        ),
        ("purged", "DELETE FROM $t WHERE id % 10 > 0;\nVACUUM $t", "", "bulk_delete DELETE", "9,000 rows were deleted"),
        // An autovacuum that is due for the initial load would remove the aborted tuples.
        (
            "signups",
            "SELECT pg_sleep(0.6);\nVACUUM $t",
            failing_inserts,
            "failed_inserts public.signups_pkey",
            "ON CONFLICT DO NOTHING",
        ),
        ("narrowed", "ALTER TABLE $t DROP filler", "", "dropped_column (filler|column 3)", "DROP COLUMN"),
        (
            "carts",
            "ALTER TABLE $t SET (autovacuum_enabled = off); CREATE UNIQUE INDEX ON $t ((id + total))",
            "UPDATE $t SET total = total + 20000",
            "autovacuum_disabled autovacuum_enabled, indexed_column_updates total",
            "autovacuum_enabled = off",
        ),
        ("healthy", "", random_updates, "steady_state ", "is reused"),
        (
            "roomy",
            "ALTER TABLE $t SET (fillfactor = 80);\nVACUUM FULL $t",
            random_updates,
            "steady_state ",
            "is reused",
        ),
    ];
    let check = |(table, setup, workload, expected_causes, expected_evidence): (&str, &str, &str, &str, &str)| {
        let execute = |sql: &str| cluster.connect().execute_script(&sql.replace("$t", table));
        execute(
            "CREATE TABLE $t (id int PRIMARY KEY, total int, filler text); INSERT INTO $t SELECT n, 0, repeat('x', 150) FROM generate_series(1, 10000) n;\nANALYZE $t",
        );
        execute(setup);
        sleep(Duration::from_millis(600));
        let rows = explain_during(&cluster, "postgres", "postgres", table, || execute(workload));
        let causes: Vec<String> = rows.iter().map(|[cause, object, ..]| format!("{cause} {object}")).collect();
        let is_expected_sql = format!("SELECT '{}' ~ '^{expected_causes}$'", causes.join(", "));
        assert!(
            cluster.connect().query_text(&is_expected_sql) == "t" && rows[0][2].contains(expected_evidence),
            "{table}: {rows:#?}"
        );
        rows
    };
    let results =
        scope(|scope| cases.map(|case| scope.spawn(move || check(case))).map(|thread| thread.join().unwrap()));
    let mut session = cluster.connect();
    for ((table, ..), rows) in cases.iter().zip(results) {
        let [.., remedy] = rows.last().unwrap();
        if ["purged", "narrowed"].contains(table) {
            let size_sql = format!("SELECT pg_total_relation_size('{table}')");
            let initial_bytes = session.query_number(&size_sql);
            session.execute(remedy);
            assert!(session.query_number(&size_sql) < initial_bytes / 2.0, "{remedy}");
        } else {
            // The index of carts enforces a constraint.
            assert_eq!(remedy, "", "{table}");
        }
    }
}

#[test]
fn catalog_churn_names_role_statement_and_tables_and_projects_growth() {
    let cluster = Cluster::start_with_settings("shared_preload_libraries = pg_stat_statements");
    let mut session = cluster.connect();
    session.execute(
        "CREATE EXTENSION pg_stat_statements; CREATE ROLE shop LOGIN; CREATE ROLE scanner LOGIN IN ROLE pg_stat_scan_tables",
    );
    let log_in = || {
        let mut application = cluster.connect_as("shop", "postgres");
        for n in 0..100 {
            application.execute(&format!(
                "CREATE TEMP TABLE cart_{n} (id int, item text DEFAULT 'secret'); DROP TABLE cart_{n}"
            ));
        }
    };
    let rows = explain_during(&cluster, "postgres", "postgres", "pg_attribute", log_in);
    let [cause, object, evidence, _] = &rows[0];
    assert!(cause == "ddl_churn" && object.starts_with("CREATE TEMP TABLE cart_"), "{rows:#?}");
    assert!(evidence.starts_with("role shop ran it") && evidence.contains("(temporary, role shop; "), "{evidence}");
    let rows = cluster.connect_as("scanner", "postgres").query_text("SELECT * FROM explain_bloat('pg_attribute', '0')");
    assert!(rows.contains("ddl_churn|cart_") && !rows.contains("secret"), "{rows}");

    // Without free space, the catalog grows by what is written: in one observation, or twice that at twice the traffic.
    session.execute("VACUUM FULL pg_attribute");
    let initial_bytes = session.query_number("SELECT pg_relation_size('pg_attribute')");
    let mut watcher = cluster.connect();
    let projected_bytes = scope(|scope| {
        let sql = "SELECT heap_bytes FROM project_catalog_growth('2s', 2, '2s') WHERE catalog = 'pg_attribute'";
        let call = scope.spawn(|| watcher.query_number(sql));
        let waiter_sql = "SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'Extension'";
        wait_until("the projection observes", WAIT_TIMEOUT, || session.query_number(waiter_sql) == 1.0);
        let columns = (0..1500).map(|n| format!("c{n} int")).collect::<Vec<_>>().join(", ");
        session.execute(&format!("CREATE TEMP TABLE wide ({columns})"));
        call.join().unwrap()
    });
    let ratio =
        projected_bytes / 2.0 / (session.query_number("SELECT pg_relation_size('pg_attribute')") - initial_bytes);
    assert!((0.7..1.1).contains(&ratio), "{ratio}");
}

#[test]
fn partitions_are_one_finding_and_bad_input_is_rejected() {
    let cluster = Cluster::start();
    let mut session = cluster.connect();
    create_bloated_partitions(&mut session, 100);
    session.execute("CREATE VIEW recent AS TABLE events");
    session.assert_query(
        "SELECT table_name, reclaimable_bytes = (SELECT sum(reclaimable_bytes) FROM table_bloat('events')), cause FROM bench_lab.bloat_by_table LIMIT 1",
        "events|t|bulk_delete",
    );
    session.assert_query(
        "SELECT rank, cause, evidence ~ 'likewise in 99 more', remedy_sql ~ '^ALTER SYSTEM' FROM explain_bloat('events', '0')",
        "1|bulk_delete|t|f\n2|autovacuum_disabled|t|t\n2|autovacuum_disabled|t|f",
    );
    session.assert_error("SELECT explain_bloat('recent')", "42809", "it is a view");
    session.assert_error("SELECT explain_bloat('events', '-1s')", "22023", "observe is out of range");
    session.assert_error("SELECT explain_bloat(NULL)", "22004", "rel must not be NULL");
}

#[test]
fn remedy_is_withheld_where_it_would_harm_or_not_help() {
    let cluster = Cluster::start();
    let mut session = cluster.connect();
    let mut explain_after = |setup: &str| {
        cluster.connect().execute_script(&format!(
            "DROP TABLE IF EXISTS t; CREATE TABLE t AS SELECT n AS a, n AS b, repeat('x', 150) FROM generate_series(1, 20000) n;\n{setup}"
        ));
        sleep(Duration::from_millis(700));
        session.query_text(
            "SELECT cause, recurs, substring(remedy_sql FROM '^[A-Z]+') FROM explain_bloat('t', '0') WHERE cause <> 'autovacuum_disabled' ORDER BY rank",
        )
    };
    let (update_a, indexed) = ("UPDATE t SET a = a + 1", "indexed_column_updates|t|");
    assert_eq!(explain_after(&format!("CREATE INDEX ON t (a);\n{update_a}")), format!("{indexed}DROP\n{indexed}ALTER"));
    assert_eq!(explain_after(&format!("CREATE INDEX ON t (a);\nSELECT * FROM t WHERE a = 1;\n{update_a}")), indexed);
    assert_eq!(
        explain_after(&format!("CREATE INDEX ON t (a); CREATE UNIQUE INDEX ON t (b);\n{update_a}, b = -b")),
        format!("{indexed}\n{indexed}")
    );
    assert_eq!(explain_after(&format!("CREATE INDEX ON t (a);\nSELECT pg_stat_reset();\n{update_a}")), indexed);
    assert!(explain_after(update_a).starts_with("full_page_updates|f|"));
    let reload =
        "TRUNCATE t;\nINSERT INTO t SELECT n, n, repeat('x', 150) FROM generate_series(1, 20000) n;\n".repeat(3);
    assert!(!explain_after(&format!("{reload}DELETE FROM t WHERE a % 2 = 0")).contains("failed_inserts"));

    let mut migration = cluster.connect();
    migration.execute("BEGIN; ALTER TABLE t ADD c int");
    session.assert_query("SELECT cause, remedy_sql FROM explain_bloat('t', '0')", "autovacuum_blocked|");
}
