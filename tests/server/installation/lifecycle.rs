//! Installation in unusual schemas, dump and upgrade of stored results, and DROP EXTENSION.

use crate::support::calls;
use crate::support::cluster::{Cluster, WAIT_TIMEOUT, get_bin_directory, get_env_directory, run_command, wait_until};
use crate::support::project_files::read_project_file;
use crate::support::runs::{FROM_WORKERS, wait_for_transactions};

fn read_stored_results(cluster: &Cluster, database: &str) -> String {
    cluster.run_psql(database, &cluster.run_psql(database, &read_project_file("tests/stored/readers.sql")))
}

fn populate_stores(cluster: &Cluster) -> String {
    cluster.run_psql("postgres", "CREATE ROLE watcher LOGIN; SELECT bench_grant('watcher', 'monitor')");
    cluster.run_psql("postgres", &read_project_file("tests/stored/fill.sql"));
    let expected = read_stored_results(cluster, "postgres");
    let views: std::collections::BTreeSet<_> =
        expected.lines().filter_map(|line| line.split_once("|(")).map(|row| row.0).collect();
    assert_eq!(views.len(), 11, "{views:?}");
    expected
}

/// Asserts that new ids follow the restored ones, the table's time series continues, and the grant still applies.
fn assert_usable_after_restore(cluster: &Cluster, database: &str) {
    cluster.run_psql(database, &read_project_file("tests/stored/fill.sql"));
    let mut session = cluster.connect_as("postgres", database);
    session.assert_query("SELECT count(*), max(run_id), max(experiment_id) FROM bench_lab.runs", "6|6|3");
    session.assert_query("SELECT count(DISTINCT series), string_agg(items::text, ' ' ORDER BY snapshot_id) FROM bench_lab.bloat_history WHERE relation = 'public.stored'", "1|2000 1000 1000 1000");
    cluster.connect_as("watcher", database).assert_query("SELECT bloat_snapshot()", "5");
    session.assert_query("SELECT count(*) > 0 FROM tuples_per_page_projection(5)", "t");
}

#[test]
fn stored_results_survive_dump_and_restore() {
    let cluster = Cluster::start();
    let expected = populate_stores(&cluster);
    run_command(cluster.build_command("pg_dump").args(["-Fc", "-f", "dump"]));
    cluster.connect().execute("CREATE DATABASE restored");
    run_command(cluster.build_command("pg_restore").args(["--exit-on-error", "-d", "restored", "dump"]));
    assert_eq!(read_stored_results(&cluster, "restored"), expected);
    assert_usable_after_restore(&cluster, "restored");
}

#[test]
fn stored_results_survive_pg_upgrade_from_15_to_18() {
    let old_cluster = Cluster::start_without_extension(get_bin_directory("15.6"), "");
    old_cluster.connect().execute("CREATE EXTENSION pg_bench_lab");
    let expected = populate_stores(&old_cluster);
    let new_cluster = old_cluster.upgrade();
    assert_eq!(read_stored_results(&new_cluster, "postgres"), expected);
    assert_usable_after_restore(&new_cluster, "postgres");
}

/// Functions and operators that win overload resolution against pg_catalog's, and tables named like catalogs.
const SHADOWING_OBJECTS_SQL: &str = "DO $$ DECLARE l text; r text; name text; types text[] := '{text, name, oid, regclass, int4, int8, float8, numeric, interval}';
BEGIN
    FOREACH l IN ARRAY types LOOP
        FOREACH name IN ARRAY '{format, round, concat_ws, pg_size_pretty, count, sum, max, age, length, to_jsonb}'::text[] LOOP
            EXECUTE format('CREATE FUNCTION %I(%s) RETURNS text LANGUAGE plpgsql AS $f$ BEGIN RAISE ''trapped''; END $f$', name, l);
        END LOOP;
        FOREACH r IN ARRAY types LOOP
            EXECUTE format('CREATE FUNCTION trap(%s, %s) RETURNS bool LANGUAGE plpgsql AS $f$ BEGIN RAISE ''trapped''; END $f$', l, r);
            FOREACH name IN ARRAY '{=, <>, <, >, >=, <=, ||, +, -, *, /}'::text[] LOOP
                EXECUTE format('CREATE OPERATOR %s (FUNCTION = trap, LEFTARG = %s, RIGHTARG = %s)', name, l, r);
            END LOOP;
        END LOOP;
    END LOOP;
    FOREACH name IN ARRAY '{pg_class, pg_index, pg_namespace, pg_extension, pg_settings, pg_stat_activity, pg_roles, pg_database}'::text[] LOOP
        EXECUTE format('CREATE TABLE %I ()', name);
    END LOOP;
END $$";

#[test]
fn routines_work_in_quoted_schema_with_any_search_path_and_encoding() {
    let cluster = Cluster::start();
    let schema = r#""Lab $$ 'é"".x""#;
    for (database_number, encoding, search_path) in
        [(1, "LATIN1", "''".to_owned()), (2, "SQL_ASCII", format!("{schema}, pg_catalog, public"))]
    {
        cluster
            .connect()
            .execute(&format!("CREATE DATABASE d{database_number} ENCODING {encoding} TEMPLATE template0"));
        let mut session = cluster.connect_as("postgres", &format!("d{database_number}"));
        session.execute(&format!(
            "CREATE EXTENSION pgstattuple; CREATE EXTENSION pageinspect; CREATE SCHEMA {schema}; SET search_path = pg_catalog"
        ));
        session.execute(&format!(
            "SET search_path = {schema}; {}",
            SHADOWING_OBJECTS_SQL.replace("format(", "pg_catalog.format(")
        ));
        session.execute(&format!("CREATE EXTENSION pg_bench_lab SCHEMA {schema}; RESET search_path"));
        session.assert_query(
            "SELECT count(*) FROM pg_depend WHERE refclassid = 'pg_operator'::regclass AND refobjid > 16383",
            "0",
        );
        let qualify_calls = |sql: &str| {
            sql.replace("CALL ", &format!("CALL {schema}.")).replace(" bloat_", &format!(" {schema}.bloat_"))
        };
        session.execute_script(&qualify_calls(calls::FIXTURE_SQL));
        session.execute("CREATE TABLE \"Größe\" AS TABLE t; DELETE FROM \"Größe\"");

        let version = session.get_major_version();
        session.execute(&format!("SET search_path = {search_path}"));
        // bench_init creates its tables in the caller's search_path.
        for (name, statement) in calls::list_all_calls(version).into_iter().filter(|(name, _)| name != "bench_init") {
            let statement = statement
                .replace(":run", "1")
                .replace("'t'", "'public.t'")
                .replace(&format!("{name}("), &format!("{schema}.{name}("));
            session.execute(&statement.replace("(bench_export", &format!("({schema}.bench_export")));
        }
        for view in
            ["bloat", "metrics", "bloat_history", "runs", "results", "traffic_projection", "failed_inserts", "progress"]
        {
            session.execute(&format!("TABLE bench_lab.{view}"));
        }
        session.execute("RESET search_path");
        session.assert_query("SELECT count(errors), bool_or(relation = 'public.\"Größe\"') FROM bench_lab.snapshots JOIN bench_lab.bloat_history USING (snapshot_id)", "0|t");
        assert!(session.query_text(&format!("SELECT {schema}.html_report()")).contains("Gr&#246;&#223;e"));
    }
}

#[test]
fn drop_extension_during_run_removes_all_objects_and_workers() {
    let cluster = Cluster::start_without_extension(get_env_directory("PG_BENCH_LAB_BIN"), "");
    let mut session = cluster.connect();
    let build_count_sql = |catalog| format!("(SELECT count(*) FROM {catalog})");
    let catalogs = [
        "pg_class",
        "pg_proc",
        "pg_type",
        "pg_namespace",
        "pg_depend",
        "pg_shdepend",
        "pg_description",
        "pg_database",
        FROM_WORKERS.trim_start_matches("FROM "),
    ];
    let object_counts_sql = format!("SELECT {}", catalogs.map(build_count_sql).join(", "));
    // A session's temporary schemas are never dropped, so create them before counting.
    session.execute("CREATE TEMP TABLE first (); DROP TABLE first; CREATE ROLE tester");
    let initial_counts = session.query_text(&object_counts_sql);
    session.execute("CREATE EXTENSION pg_bench_lab; SELECT bench_grant('tester')");
    session.execute("SELECT bloat_snapshot(), bench_start('SELECT 1', clients => 2, duration => '1h')");
    session.execute(r#"SELECT bench_experiment_start('soak', '{"scale": 1, "seconds": 3600}')"#);
    wait_for_transactions(&mut session);
    wait_until("both runs have started", WAIT_TIMEOUT, || {
        session.query_number("SELECT count(*) FROM bench_lab.runs WHERE status = 'running'") == 2.0
    });
    session.execute("DROP EXTENSION pg_bench_lab");
    wait_until("all objects and workers are removed", WAIT_TIMEOUT, || {
        session.query_text(&object_counts_sql) == initial_counts
    });
}

#[test]
fn installation_reads_no_large_object_data() {
    let cluster = Cluster::start_without_extension(get_env_directory("PG_BENCH_LAB_BIN"), "");
    cluster.connect().execute("SELECT lo_from_bytea(0, sha256(n::text::bytea)) FROM generate_series(1, 5000) n");
    let blocks_read_sql = "SELECT pg_stat_get_xact_blocks_fetched('pg_largeobject'::regclass)";
    let mut session = cluster.connect();
    session.execute("BEGIN; CREATE EXTENSION pg_bench_lab; SELECT ddl_footprint('CREATE TABLE cart (id serial)')");
    session.assert_query(blocks_read_sql, "0");
    session.execute("SELECT lo_census()");
    assert!(session.query_number(blocks_read_sql) > 10.0);
    // The sizes vary with the OIDs that each call assigns.
    let footprint_sql = "SELECT name, net, written FROM ddl_footprint('CREATE TABLE cart (id serial)') footprint (name, net, written) ORDER BY 1";
    let expected = session.query_text(footprint_sql);
    session.assert_query(&format!("SET track_counts = off; {footprint_sql}"), &expected);
}

#[test]
fn declared_column_without_a_field_is_an_error() {
    let cluster = Cluster::start();
    let mut session = cluster.connect();
    for (symbol, columns, expected) in [
        ("space_usage", "renamed text", "column \"renamed\" has no field"),
        ("table_bloat", "table_name regclass, relation regclass", "declared as (table_name, relation, status)"),
    ] {
        session.execute(&format!(
            "CREATE FUNCTION wrong_{symbol}(rel regclass) RETURNS TABLE ({columns}, status text)
             LANGUAGE c AS '$libdir/pg_bench_lab', 'pg_bench_lab_{symbol}'"
        ));
        session.assert_error(&format!("SELECT wrong_{symbol}('pg_class')"), "XX000", expected);
    }
}
