//! Compares the predictions of table_bloat with VACUUM FULL.

use crate::support::cluster::Cluster;
use crate::support::reference::find_prediction_errors;
use crate::support::session::Session;
use crate::support::{random_tables, scenarios};

fn store_predictions(session: &mut Session) {
    session
        .execute("DROP TABLE IF EXISTS predicted; CREATE TEMP TABLE predicted AS SELECT * FROM bloat_report('work')");
    assert!(session.query_number("SELECT count(*) FROM predicted") > 0.0);
}

fn find_prediction_errors_at_both_horizons(session: &mut Session, snapshot_holder: &mut Session) -> String {
    let current_errors = find_prediction_errors(session, "rebuilt_bytes");
    if session.query_number("SELECT sum(held_bytes) FROM predicted") == 0.0 {
        return current_errors;
    }
    store_predictions(session);
    snapshot_holder.execute("ROLLBACK");
    current_errors + &find_prediction_errors(session, "rebuilt_bytes - held_bytes")
}

#[test]
fn scenario_predictions_match_vacuum_full() {
    scenarios::for_each_scenario(|scenario, session, snapshot_holder| {
        store_predictions(session);
        let (relation, expected_cause) = scenario.expected_cause;
        let relation = if relation.starts_with('(') { relation.to_owned() } else { format!("'{relation}'") };
        let actual_cause =
            session.query_text(&format!("SELECT cause FROM table_bloat('t') WHERE relation = {relation}::regclass"));
        assert_eq!(actual_cause, expected_cause, "{}", scenario.name);
        assert_eq!(find_prediction_errors_at_both_horizons(session, snapshot_holder), "", "{}", scenario.name);
        let advice = session.query_text("SELECT relation, advice FROM bloat_report('work') WHERE advice IS NOT NULL");
        assert_eq!(advice, "", "advice remains after VACUUM FULL: {}", scenario.name);
    });
}

#[test]
fn random_table_predictions_match_vacuum_full() {
    let cluster = Cluster::start();
    let (mut session, mut snapshot_holder) = (cluster.connect(), cluster.connect());
    let mut failures = String::new();
    for seed in random_tables::get_seeds(40) {
        let script = random_tables::generate_script(seed, session.has_lz4());
        scenarios::set_up_schema(&script, &mut session, &mut snapshot_holder);
        store_predictions(&mut session);
        let errors = find_prediction_errors_at_both_horizons(&mut session, &mut snapshot_holder);
        if !errors.is_empty() {
            failures += &format!("seed {seed}:\n{script}{errors}\n\n");
        }
    }
    assert!(failures.is_empty(), "{failures}");
}

#[test]
fn deep_btree_predictions_match_vacuum_full() {
    let cluster = Cluster::start();
    let (mut session, mut snapshot_holder) = (cluster.connect(), cluster.connect());
    let script = "CREATE TABLE t AS SELECT n % 900 AS k, (SELECT string_agg(md5(n % 2000 || '.' || i), '') \
                  FROM generate_series(1, 5 + n % 2000 % 60) i) AS long FROM generate_series(1, 6000) n;
                  CREATE INDEX ON t (long);
                  CREATE INDEX ON t (k, long) WITH (deduplicate_items = off);
                  CREATE INDEX ON t (k) INCLUDE (long);
                  DELETE FROM t WHERE k % 3 = 0";
    scenarios::set_up_schema(script, &mut session, &mut snapshot_holder);
    store_predictions(&mut session);
    assert_eq!(find_prediction_errors(&mut session, "rebuilt_bytes"), "");
}

#[test]
fn not_valid_constraint_does_not_imply_attribute_is_present() {
    let cluster = Cluster::start();
    let (mut session, mut snapshot_holder) = (cluster.connect(), cluster.connect());
    let constraint = if session.get_major_version() >= 18 { "NOT NULL i" } else { "CHECK (i IS NOT NULL)" };
    let script = format!(
        "CREATE TABLE t AS SELECT n a, n b, n c, n d, n e, n f, n g, n h FROM generate_series(1, 200000) n;
         ALTER TABLE t ADD i int; ALTER TABLE t ADD CONSTRAINT present {constraint} NOT VALID;
         VACUUM t"
    );
    scenarios::set_up_schema(&script, &mut session, &mut snapshot_holder);
    store_predictions(&mut session);
    assert_eq!(find_prediction_errors(&mut session, "rebuilt_bytes"), "");
}

#[test]
fn values_once_stored_plain_match_rewrite() {
    let cluster = Cluster::start();
    let (mut session, mut snapshot_holder) = (cluster.connect(), cluster.connect());
    // Since 19, a rewrite keeps their 4-byte headers. SET STORAGE EXTENDED would otherwise let it shorten them.
    let script =
        "CREATE TABLE t (a text, b text, c text); ALTER TABLE t ALTER a SET STORAGE PLAIN, ALTER b SET STORAGE PLAIN;
                  INSERT INTO t SELECT n % 10, n % 7, 'c' FROM generate_series(1, 100000) n;
                  ALTER TABLE t ALTER a SET STORAGE EXTENDED, ALTER b SET STORAGE EXTENDED";
    scenarios::set_up_schema(script, &mut session, &mut snapshot_holder);
    store_predictions(&mut session);
    assert_eq!(find_prediction_errors(&mut session, "rebuilt_bytes"), "");
}

#[test]
fn column_reorder_saves_predicted_bytes() {
    let cluster = Cluster::start();
    let (mut session, mut snapshot_holder) = (cluster.connect(), cluster.connect());
    scenarios::set_up_schema(scenarios::SCENARIOS[0].script, &mut session, &mut snapshot_holder);
    let column_order = session.query_text("SELECT better_column_order FROM table_bloat('t')");
    assert_eq!(column_order, "b, d, f, c, a, e");
    session.execute_script(&format!("CREATE TABLE reordered AS SELECT {column_order} FROM t;\nVACUUM FULL reordered"));
    session.assert_query(
        "SELECT abs(rebuilt_bytes - reorder_saves_bytes - pg_relation_size('reordered')) <= 8192, reorder_saves_bytes > 1e5 FROM table_bloat('t')",
        "t|t",
    );
    session.assert_query("SELECT reorder_saves_bytes, better_column_order FROM table_bloat('reordered')", "0|");
}

#[test]
fn advice_executes_verbatim_and_frees_predicted_space() {
    let cluster = Cluster::start();
    let mut session = cluster.connect();
    let quoted_name = "\"a \"\"b\"\"\n; DROP é\"";
    session.execute(&format!("CREATE SCHEMA {quoted_name}"));
    // Compaction and REPACK (CONCURRENTLY) would leave unused pages, so they have tests of their own.
    session.execute("SELECT pg_create_logical_replication_slot('prevents_compaction', 'test_decoding')");
    let rewrite_prefix = if session.get_major_version() >= 19 { "DO $do$" } else { "VACUUM (FULL, " };
    for (delete_condition, part, expected_prefix) in [
        ("id % 5 > 0", "heap", rewrite_prefix),
        ("id > 4000", "heap", "VACUUM (TRUNCATE, "),
        ("id > 4000", "index", "REINDEX INDEX CONCURRENTLY "),
    ] {
        session.execute(&format!(
            "CREATE TABLE {quoted_name}.{quoted_name} (id int UNIQUE); INSERT INTO {quoted_name}.{quoted_name} SELECT generate_series(1, 80000)"
        ));
        session.execute(&format!("DELETE FROM {quoted_name}.{quoted_name} WHERE {delete_condition}"));
        let from_clause = format!("FROM table_bloat('{quoted_name}.{quoted_name}') WHERE part = '{part}'");
        let (advice, predicted_bytes) = (
            session.query_text(&format!("SELECT advice {from_clause}")),
            session.query_text(&format!("SELECT rebuilt_bytes {from_clause}")),
        );
        assert!(
            advice.starts_with(expected_prefix) && advice.contains("EXCLUSIVE") && advice.contains("free disk"),
            "{advice}"
        );
        session.execute(&advice);
        session.assert_query(&format!("SELECT size_bytes, advice {from_clause}"), &format!("{predicted_bytes}|"));
        session.execute(&format!("DROP TABLE {quoted_name}.{quoted_name}"));
    }
}

#[test]
fn memory_stays_within_maintenance_work_mem() {
    let cluster = Cluster::start();
    let (mut session, mut snapshot_holder) = (cluster.connect(), cluster.connect());
    let script = "CREATE TABLE t AS SELECT generate_series(1, 1500000) AS id;
                  CREATE INDEX ON t (id);
                  HOLD;
                  DELETE FROM t WHERE id % 3 = 0";
    scenarios::set_up_schema(script, &mut session, &mut snapshot_holder);
    let from_clause = "FROM table_bloat('t') WHERE part = 'index'";
    session.execute("SELECT table_bloat('pg_am'); SET maintenance_work_mem = '1MB'");
    assert!(session.measure_memory_growth(&format!("SELECT * {from_clause}")) < 1024);
    // The map of retained TIDs exceeds maintenance_work_mem, so the method is "sampled" instead of "exact".
    session.assert_query(
        &format!("SELECT method, abs(held_bytes * 3.0 / size_bytes - 1) < 0.02 {from_clause}"),
        "sampled|t",
    );
    session.execute("RESET maintenance_work_mem");
    session.assert_query(&format!("SELECT method {from_clause}"), "exact");
}
