//! Each storage option that the error hint suggests under a FOR ALL TABLES publication, with a logical subscriber.

use crate::support::cluster::{Cluster, WAIT_TIMEOUT, get_env_directory, run_command, wait_until};
use crate::support::project_files::read_project_file;
use crate::support::session::Session;
use crate::support::subscriber::{HEARTBEAT_TABLE_SQL, Subscriber};

const CREATE_PUBLICATION_SQL: &str = "CREATE PUBLICATION everything FOR ALL TABLES";
const STORED_TABLE_SQL: &str = "CREATE TABLE stored (n int); ALTER TABLE stored REPLICA IDENTITY FULL";

/// Creates the publication before the extension.
fn start_publisher() -> (Cluster, Session, Subscriber) {
    let cluster = Cluster::start_without_extension(get_env_directory("PG_BENCH_LAB_BIN"), "");
    let (mut session, schema_sql) = (cluster.connect(), format!("{HEARTBEAT_TABLE_SQL}; {STORED_TABLE_SQL}"));
    session.execute(&format!("{schema_sql}; {CREATE_PUBLICATION_SQL}"));
    let subscriber = Subscriber::start(&cluster, "postgres", &schema_sql);
    session.execute("CREATE EXTENSION pg_bench_lab");
    (cluster, session, subscriber)
}

#[track_caller]
fn assert_writes_rejected(session: &mut Session) {
    for statement in [
        "SELECT bloat_snapshot()",
        "SELECT ddl_footprint('CREATE TEMP TABLE cart ()', name => 'cart')",
        "UPDATE bench_lab.thresholds SET warning = NULL",
        "CALL bench_run('SELECT 1')",
        "CALL bench_experiment('failed_inserts')",
        "SELECT bench_define_experiment('mine', NULL)",
        "SELECT bench_import('{\"pg_bench_lab_format\": 1}')",
        "SELECT bench_forget('0 s')",
        "CALL unlink_orphaned_large_objects()",
    ] {
        let error = session.assert_error(statement, "55000", "publication \"everything\"");
        for suggestion in ["another database", "bench_set_storage('unlogged')", "bench_set_storage('replicated')"] {
            assert!(error.hint().unwrap().contains(suggestion), "{statement}: {error:?}");
        }
    }
}

#[test]
fn unlogged_storage_requires_explicit_selection() {
    let (cluster, mut session, mut subscriber) = start_publisher();
    subscriber.refresh_publication();
    assert_writes_rejected(&mut session);
    session.assert_query(
        "SELECT rows FROM tuples_per_page_projection(1, 'pivot_table') WHERE catalog = 'pg_namespace'",
        "",
    );
    session.assert_error("SELECT bench_set_storage('logged')", "55000", "everything");
    session.assert_error("SELECT bench_set_storage(NULL)", "22023", "unknown storage");
    session.execute("SELECT bench_set_storage(' Unlogged')");
    cluster.run_psql("postgres", &read_project_file("tests/stored/fill.sql"));
    subscriber.refresh_publication();
    subscriber.assert_caught_up(&mut session);

    subscriber.session.execute("DROP SUBSCRIPTION everything");
    session.execute("DROP PUBLICATION everything; SELECT bench_set_storage('logged')");
    cluster.run_pg_ctl(&["restart", "-m", "immediate"]);
    cluster.connect().assert_query("SELECT count(*) FROM bench_lab.runs", "3");
}

#[test]
fn unselected_unlogged_storage_rejects_writes_after_drop_publication() {
    let cluster = Cluster::start_without_extension(get_env_directory("PG_BENCH_LAB_BIN"), "");
    let mut session = cluster.connect();
    session.execute(&format!("{CREATE_PUBLICATION_SQL}; CREATE EXTENSION pg_bench_lab; DROP PUBLICATION everything"));
    let error = session.assert_error("SELECT bloat_snapshot()", "55000", "unlogged");
    session.execute(error.hint().unwrap().trim_start_matches("Have a superuser run ").trim_end_matches('.'));
    session.assert_query("SELECT bloat_snapshot(), is_logged FROM bench_lab.storage", "1|t");
}

#[test]
fn replicated_storage_replicates_to_subscriber_with_extension() {
    let (cluster, mut session, mut subscriber) = start_publisher();
    subscriber.session.execute("CREATE EXTENSION pg_bench_lab");
    session.execute("SELECT bench_set_storage('replicated')");
    subscriber.refresh_publication();
    subscriber.assert_caught_up(&mut session);
    // Populate twice and then purge, so that every table replicates updates and deletes.
    cluster.run_psql("postgres", &read_project_file("tests/stored/fill.sql").repeat(2));
    session.execute("SELECT bench_forget(experiment_id => 1), bloat_snapshot(keep => '1 us'), lo_create(0)");
    session.execute_script("CALL unlink_orphaned_large_objects();\nCALL unlink_orphaned_large_objects('0')");
    subscriber.assert_caught_up(&mut session);
    let read_results_sql = cluster.run_psql("postgres", &read_project_file("tests/stored/readers.sql"));
    assert_eq!(
        subscriber.cluster.run_psql("postgres", &read_results_sql),
        cluster.run_psql("postgres", &read_results_sql)
    );
}

#[test]
fn publication_created_after_extension_publishes_no_stored_rows() {
    let cluster = Cluster::start();
    let mut session = cluster.connect();
    // CREATE SUBSCRIPTION fails if the subscriber lacks a published table, so replace the publication afterwards.
    session.execute(&format!(
        "{HEARTBEAT_TABLE_SQL}; CREATE PUBLICATION everything FOR TABLE heartbeat; SELECT bloat_snapshot()"
    ));
    let mut subscriber = Subscriber::start(&cluster, "postgres", HEARTBEAT_TABLE_SQL);
    session.execute(&format!("DROP PUBLICATION everything; {CREATE_PUBLICATION_SQL}"));
    assert_writes_rejected(&mut session);
    session.assert_query("SELECT is_logged, (SELECT count(*) FROM bench_lab.snapshots) FROM bench_lab.storage", "t|1");
    subscriber.assert_caught_up(&mut session);
    session.execute("SELECT bench_set_storage('unlogged'); SELECT bloat_snapshot()");
    session.assert_query("SELECT count(*) FROM bench_lab.snapshots", "2");
    subscriber.refresh_publication();
    subscriber.assert_caught_up(&mut session);
}

#[test]
fn pgbench_and_scratch_tables_are_published_only_on_request() {
    let (cluster, mut session, mut subscriber) = start_publisher();
    session.execute_script("SELECT bench_set_storage('unlogged');\nCREATE DATABASE lab");
    for arguments in ["", "steps => 't'", "partitions => 2"] {
        let error =
            session.assert_error(&format!("CALL bench_init({arguments})"), "55000", "publication \"everything\"");
        assert!(error.hint().unwrap().contains("unlogged => true"));
    }
    session.assert_error("CALL bench_experiment('failed_inserts')", "55000", "scratch tables");
    session.assert_query("SELECT count(*) FROM pg_class WHERE relname ~ '^pgbench'", "0");

    let lab_target = format!("host={} user=postgres dbname=lab", cluster.path().display());
    session.execute(&format!("CALL bench_init(target => '{lab_target}')"));
    session.execute(&format!(
        "CALL bench_experiment('bulk_load', '{{\"scale\": 1, \"repeats\": 1, \"targets\": [\"{lab_target}\"]}}')"
    ));
    session.execute_script(
        "CALL bench_init(unlogged => true, partitions => 2);\nCALL bench_run(transactions_per_client => 5)",
    );
    subscriber.refresh_publication();
    subscriber.assert_caught_up(&mut session);

    run_command(subscriber.cluster.build_command("pgbench").args(["-i", "-I", "dtp"]));
    session.execute_script("SET pg_bench_lab.publish_pgbench_tables = on;\nCALL bench_init(replace => true)");
    subscriber.refresh_publication();
    session.execute("CALL bench_run(transactions_per_client => 5)");
    subscriber.assert_caught_up(&mut session);
    subscriber
        .session
        .assert_query("SELECT count(*), (SELECT count(*) FROM pgbench_history) FROM pgbench_accounts", "100000|5");
}

#[test]
fn bench_init_rejects_every_publication_kind_covering_its_tables() {
    let cluster = Cluster::start();
    let mut session = cluster.connect();
    let mut publications = vec![("ALL TABLES WITH (publish_via_partition_root)", "unlogged => true, partitions => 2")];
    publications.extend((session.get_major_version() >= 15).then_some(("TABLES IN SCHEMA public", "")));
    for (tables, arguments) in publications {
        session.execute(&format!("CREATE PUBLICATION some_tables FOR {tables}"));
        session.assert_error(&format!("CALL bench_init({arguments})"), "55000", "some_tables");
        session.execute("DROP PUBLICATION some_tables");
    }
    session.execute_script("CALL bench_init(steps => 't');\nCREATE PUBLICATION one_table FOR TABLE pgbench_tellers");
    session.assert_error("CALL bench_init(steps => 'g')", "55000", "one_table");
}

#[test]
fn set_storage_waits_for_a_writer_without_deadlock() {
    let cluster = Cluster::start();
    let (mut admin, mut writer) = (cluster.connect(), cluster.connect());
    for storage_mode in ["logged", "unlogged"] {
        writer.execute("BEGIN; SELECT bench_lab.check_storage()");
        std::thread::scope(|scope| {
            scope.spawn(|| admin.execute(&format!("SELECT bench_set_storage('{storage_mode}')")));
            wait_until("bench_set_storage waits for the writer", WAIT_TIMEOUT, || {
                writer.query_number("SELECT count(*) FROM pg_locks WHERE NOT granted") == 1.0
            });
            writer.execute("SELECT bloat_snapshot(); COMMIT");
        });
    }
    admin.assert_query("SELECT storage, is_logged FROM bench_lab.storage", "unlogged|f");
}
