//! Compares DDL footprints, the projection and catalog_bloat_report with the measured catalog growth of logins.

use crate::support::cluster::{Cluster, run_command};
use crate::support::reference;
use crate::support::session::Session;

fn simulate_logins(session: &mut Session, login_count: u32) {
    let script = session.query_text(
        "SELECT quote_literal(create_sql || drop_sql) FROM bench_lab.builtin_ddl WHERE name = 'shop_login'",
    );
    session.execute(&format!("CALL bench_run({script}, clients => 2, transactions_per_client => {})", login_count / 2));
}

#[test]
fn built_in_footprints_match_reference_row_counts() {
    let cluster = Cluster::start();
    let mut session = cluster.connect();
    for (name, expected) in [("shop_login", "3,232,32"), ("pivot_table", "27,62,9")] {
        let from_clause = format!("FROM bench_lab.footprints WHERE name = '{name}'");
        let counts_sql = format!(
            "SELECT string_agg(net_rows::text, ',' ORDER BY catalog) {from_clause} AND catalog IN ('pg_attrdef', 'pg_attribute', 'pg_class')"
        );
        session.assert_query(&counts_sql, expected);
        // The footprint measured during CREATE EXTENSION must equal one measured afterwards.
        let remeasured_from =
            format!("bench_lab.builtin_ddl, ddl_footprint(create_sql, drop_sql) WHERE name = '{name}'");
        session.assert_query(
            &format!("SELECT catalog, net_rows FROM {remeasured_from} EXCEPT SELECT catalog, net_rows {from_clause}"),
            "",
        );
    }
    // The reference totals are for an ordinary role, whose objects get rows in pg_shdepend.
    session.execute("CREATE ROLE shop; SELECT bench_grant('shop'); SET ROLE shop");
    let total_rows = session.query_text(
        "SELECT sum(net_rows) FROM bench_lab.builtin_ddl, ddl_footprint(create_sql) WHERE name = 'shop_login'",
    );
    let expected = match session.get_major_version() {
        ..=13 => "381",
        18.. => "383",
        _ => "369",
    };
    assert_eq!(total_rows, expected);
}

#[test]
fn projection_matches_300_logins_with_xmin_horizon_held() {
    let cluster = Cluster::start();
    let (mut session, mut snapshot_holder) = (cluster.connect(), cluster.connect());
    let attribute_size_sql = "SELECT pg_relation_size('pg_attribute')";
    let catalog_size_sql =
        "SELECT sum(pg_relation_size(oid)) FROM pg_class WHERE relnamespace = 'pg_catalog'::regnamespace";
    snapshot_holder.hold_snapshot();
    let initial_sizes = [attribute_size_sql, catalog_size_sql].map(|sql| session.query_number(sql));
    simulate_logins(&mut session, 300);
    let projected_growth = [
        session.query_number("SELECT pages * 8192 FROM tuples_per_page_projection(300) WHERE catalog = 'pg_attribute'"),
        session.query_number("SELECT sum(pages * 8192 + index_bytes) FROM tuples_per_page_projection(300)"),
    ];
    for (index, (sql, tolerance)) in [(attribute_size_sql, 0.05), (catalog_size_sql, 0.15)].into_iter().enumerate() {
        let relative_error = projected_growth[index] / (session.query_number(sql) - initial_sizes[index]) - 1.0;
        println!("{sql}: relative error of the projection is {relative_error:+.3}");
        assert!(relative_error.abs() < tolerance, "{sql}: {relative_error}");
    }

    let top_catalog_from = "FROM catalog_bloat_report() LIMIT 1";
    session.assert_query(
        &format!("SELECT catalog, status, held_bytes > 9000000, reclaimable_bytes < 3000000 {top_catalog_from}"),
        "pg_attribute|ok|t|t",
    );
    snapshot_holder.execute("ROLLBACK");
    session.assert_query(
        &format!(
            "SELECT catalog, held_bytes, reclaimable_bytes > 9000000, truncatable_pages > 1000 {top_catalog_from}"
        ),
        "pg_attribute|0|t|t",
    );
    let pgstattuple_columns = "table_len, tuple_count, tuple_len, tuple_percent, dead_tuple_count, dead_tuple_len, dead_tuple_percent, free_space, free_percent";
    assert_eq!(
        session.query_text(&format!("SELECT {pgstattuple_columns} {top_catalog_from}")),
        session.query_text("SELECT * FROM pgstattuple('pg_attribute')")
    );
    let remaining_page_count =
        session.query_number(&format!("SELECT relation_pages - truncatable_pages {top_catalog_from}"));
    session.execute("VACUUM pg_attribute");
    assert_eq!(session.query_number(attribute_size_sql), remaining_page_count * 8192.0);
}

#[test]
fn catalog_predictions_match_vacuum_full() {
    let cluster = Cluster::start();
    let mut session = cluster.connect();
    session.execute("CREATE TEMP TABLE predicted OF bench_lab.bloat_row");
    simulate_logins(&mut session, 60);
    session.execute_script("CREATE TABLE pins_the_end (a int, b text);\nVACUUM");
    for catalog in ["pg_attribute", "pg_class", "pg_type", "pg_depend"] {
        session
            .execute(&format!("DELETE FROM predicted; INSERT INTO predicted SELECT * FROM table_bloat('{catalog}')"));
        let reported_bytes = session
            .query_text(&format!("SELECT reclaimable_bytes FROM catalog_bloat_report() WHERE catalog = '{catalog}'"));
        session.assert_query("SELECT sum(reclaimable_bytes) FROM predicted", &reported_bytes);
        assert_eq!(reference::find_prediction_errors(&mut session, "rebuilt_bytes"), "");
    }
}

#[test]
fn locked_catalog_is_reported_as_status() {
    let cluster = Cluster::start();
    let mut locker = cluster.connect();
    locker.execute("BEGIN; LOCK pg_seclabel");
    cluster.connect().assert_query(
        "SELECT catalog, status, tuple_count FROM catalog_bloat_report() WHERE status <> 'ok'",
        "pg_seclabel|locked|",
    );
}

#[test]
fn stored_results_survive_pg_dump() {
    let cluster = Cluster::start();
    let mut session = cluster.connect();
    session.execute_script(
        "SELECT ddl_footprint('CREATE TABLE mine (a int)', name => 'mine');
         CALL bench_run('SELECT 1', transactions_per_client => 5, label => 'kept');
         CREATE DATABASE restored",
    );
    run_command(cluster.build_command("pg_dump").args(["-f", "dump.sql"]));
    run_command(cluster.build_command("psql").args(["-X", "-v", "ON_ERROR_STOP=1", "-f", "dump.sql", "restored"]));
    let mut restored = cluster.connect_as("postgres", "restored");
    for sql in ["TABLE bench_lab.runs", "SELECT name, catalog, net_rows FROM bench_lab.footprints ORDER BY 1, 2"] {
        assert_eq!(restored.query_text(sql), session.query_text(sql));
    }
    restored.assert_query("SELECT bench_start('SELECT 1', transactions_per_client => 1)", "2");
}
