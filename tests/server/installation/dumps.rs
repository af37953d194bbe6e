//! pg_dump by non-superuser roles.

use crate::support::cluster::{Cluster, run_command};
use crate::support::project_files::read_project_file;

const COUNTS_SQL: &str =
    "SELECT (SELECT string_agg(DISTINCT owner, ' ') FROM bench_lab.runs), (SELECT count(*) FROM bench_lab.snapshots)";

#[test]
fn pg_dump_includes_only_rows_visible_to_role() {
    let cluster = Cluster::start();
    let mut admin = cluster.connect();
    admin.execute_script(
        "CREATE ROLE app LOGIN NOINHERIT; CREATE ROLE tester LOGIN; CREATE ROLE archiver LOGIN;
         CREATE DATABASE shop OWNER app",
    );
    let mut shop_admin = cluster.connect_as("postgres", "shop");
    shop_admin
        .execute("CREATE EXTENSION pg_bench_lab; SELECT bench_grant('tester'), bench_grant('archiver', 'backup')");
    cluster.run_psql("shop", &read_project_file("tests/stored/fill.sql"));
    shop_admin.execute("DROP TABLE stored");
    cluster.connect_as("tester", "shop").execute("CALL bench_run('SELECT 1', transactions_per_client => 1)");
    let mut roles = vec![("app", "|0"), ("archiver", "|0"), ("tester", "tester|2"), ("postgres", "postgres tester|2")];
    if admin.get_major_version() >= 14 {
        admin.execute("CREATE ROLE reader LOGIN IN ROLE pg_read_all_data");
        roles.push(("reader", "postgres tester|2"));
    }
    for (role, expected) in roles {
        for (dump_style, options) in [("copy", ["-Fc", "-U", role]), ("inserts", ["--inserts", "--role", role])] {
            let database = format!("{role}_{dump_style}");
            run_command(cluster.build_command("pg_dump").args(["-Fc", "-f", "dump"]).args(options).arg("shop"));
            admin.execute(&format!("CREATE DATABASE {database}"));
            run_command(cluster.build_command("pg_restore").args([
                "--exit-on-error",
                "-j",
                "2",
                "-d",
                &database,
                "dump",
            ]));
            cluster.connect_as("postgres", &database).assert_query(COUNTS_SQL, expected);
        }
    }
    cluster.connect_as("tester", "postgres_copy").assert_query(COUNTS_SQL, "tester|2");
    let mut owner = cluster.connect_as("app", "shop");
    owner.assert_error("TABLE bench_lab.run_store", "42501", "permission denied");

    // REFRESH by a superuser evaluates each materialized view as its owner.
    owner
        .execute("CREATE SCHEMA own; CREATE MATERIALIZED VIEW own.dumped AS SELECT bench_lab.dump_rows() WITH NO DATA");
    shop_admin.assert_error("REFRESH MATERIALIZED VIEW own.dumped", "42501", "security-restricted");
    shop_admin.execute_script(
        "CREATE MATERIALIZED VIEW owners AS SELECT DISTINCT owner FROM bench_lab.runs WITH NO DATA;
         ALTER MATERIALIZED VIEW owners OWNER TO tester; REFRESH MATERIALIZED VIEW owners",
    );
    shop_admin.assert_query("TABLE owners", "tester");
}

#[test]
fn restore_is_rejected_with_publication_and_replication_slot() {
    let cluster = Cluster::start();
    let mut session = cluster.connect();
    session.execute("SELECT bloat_snapshot()");
    run_command(cluster.build_command("pg_dump").args(["--data-only", "-f", "data.sql"]));
    session.execute("CREATE DATABASE published");
    let mut published = cluster.connect_as("postgres", "published");
    published.execute_script(
        "CREATE EXTENSION pg_bench_lab; CREATE PUBLICATION everything FOR ALL TABLES;
         SELECT pg_create_logical_replication_slot('subscriber', 'pgoutput')",
    );
    let restore_output = cluster.build_command("psql").args(["-X", "-f", "data.sql", "published"]).output().unwrap();
    assert!(
        String::from_utf8_lossy(&restore_output.stderr).contains("publication \"everything\""),
        "{restore_output:?}"
    );
    published.assert_query("SELECT count(*) FROM bench_lab.snapshots", "0");
}
