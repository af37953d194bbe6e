//! Calls that must fail before they change anything.

use super::fixtures::*;
use crate::support::subscriber::{HEARTBEAT_TABLE_SQL, Subscriber};

const ROW_VERSIONS_SQL: &str =
    "SELECT md5(string_agg(ctid || ':' || xmin, ',' ORDER BY id)), pg_total_relation_size('t') FROM t";

#[test]
fn bad_input_raises_an_error_and_changes_nothing() {
    let (cluster, mut session) = start_cluster("");
    create_bloated_table(&mut session, "t", 5000, 70);
    session.execute(
        "CREATE ROLE stranger LOGIN; SELECT bench_grant('stranger'); CREATE ROLE ungranted LOGIN; CREATE TEMP TABLE scratch (id int);
         CREATE TABLE decoded (id int) WITH (user_catalog_table = on); CREATE VIEW v AS SELECT 1;
         CREATE FUNCTION other_handler(internal) RETURNS table_am_handler LANGUAGE internal AS 'heap_tableam_handler';
         CREATE ACCESS METHOD other TYPE TABLE HANDLER other_handler; CREATE TABLE columnar (id int) USING other",
    );
    let (row_versions, standby) = (session.query_text(ROW_VERSIONS_SQL), cluster.start_standby(""));
    for routine in ["CALL compact_table", "CALL run_maintenance", "SELECT plan_maintenance"] {
        for (table, sqlstate, message) in [
            ("pg_class", "0A000", "it is a catalog"),
            ("decoded", "0A000", "it is a catalog"),
            ("columnar", "0A000", "its access method is \"other\""),
            ("scratch", "0A000", "temporary table"),
            ("v", "42809", "not a table"),
            ("t_pkey", "42809", "not a table"),
            ("4000000", "42P01", "does not exist"),
        ] {
            session.assert_error(&format!("{routine}('{table}')"), sqlstate, message);
        }
        let call = format!("{routine}('t')");
        standby.connect().assert_error(&call, "25006", "on a standby");
        cluster.connect_as("stranger", "postgres").assert_error(&call, "42501", "not its owner");
        cluster.connect_as("ungranted", "postgres").assert_error(&call, "42501", "permission denied");
    }
    for procedure in ["compact_table", "run_maintenance"] {
        cluster.connect().assert_error(&format!("BEGIN; CALL {procedure}('t')"), "25001", "transaction block");
        session.assert_error(&format!("CALL {procedure}('t', max_duration => '-1s')"), "22023", "max_duration");
        session.assert_error(&format!("CALL {procedure}('t', max_wal_rate => 0)"), "22023", "max_wal_rate");
    }
    session.assert_error("CALL compact_table(NULL)", "22004", "rel must not be NULL");
    cluster.connect_as("stranger", "postgres").assert_query("CALL run_maintenance(min_gain_bytes => 0)", "0|0|done");
    session.assert_query(ROW_VERSIONS_SQL, &row_versions);

    let (pid, call) = start_call(&cluster, "CALL compact_table('t', max_wal_rate => '50kB')");
    wait_for_phase(&mut session, "");
    session.assert_error("CALL compact_table('t')", "55006", "already compacting");
    session.execute(&format!("SELECT pg_cancel_backend({pid})"));
    assert_eq!(call.join().unwrap(), Err("57014".to_owned()));
    assert_eq!(compact_table(&mut session, "'t', max_lag_bytes => NULL").outcome, "done");
}

#[test]
fn logically_decoded_table_is_refused_by_default() {
    let (cluster, mut session) = start_cluster("");
    create_bloated_table(&mut session, "t", 3000, 70);
    session.execute(&format!(
        "{HEARTBEAT_TABLE_SQL}; CREATE TABLE keyless AS SELECT id FROM generate_series(1, 3000) id; DELETE FROM keyless WHERE id % 2 = 0;
         CREATE TABLE root (id int) PARTITION BY RANGE (id); CREATE TABLE leaf PARTITION OF root DEFAULT; CREATE TABLE private (id int);
         CREATE PUBLICATION everything FOR TABLE t, heartbeat; CREATE PUBLICATION others FOR TABLE root, keyless"
    ));
    let row_versions = session.query_text(ROW_VERSIONS_SQL);
    session.assert_error("CALL compact_table('t')", "55000", "publication \"everything\" would receive");
    session.assert_error("CALL compact_table('leaf')", "55000", "publication \"others\" would receive");
    session.assert_error("CALL compact_table('keyless', allow_logical_decoding => true)", "55000", "replica identity");
    session.assert_query("SELECT count(*) FROM plan_maintenance('t', 0) WHERE action = 'compact'", "0");
    session.assert_query(ROW_VERSIONS_SQL, &row_versions);

    let schema_sql = format!(
        "{HEARTBEAT_TABLE_SQL}; CREATE TABLE t (id int PRIMARY KEY, key int, body text); CREATE SEQUENCE updates;
         CREATE FUNCTION count_update() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN PERFORM nextval('public.updates'); RETURN NEW; END $$;
         CREATE TRIGGER count_update BEFORE UPDATE ON t FOR EACH ROW EXECUTE FUNCTION count_update(); ALTER TABLE t ENABLE ALWAYS TRIGGER count_update"
    );
    let mut subscriber = Subscriber::start(&cluster, "postgres", &schema_sql);
    subscriber.assert_caught_up(&mut session);
    assert_eq!(compact_table(&mut session, "'private'").outcome, "done");
    let summary = compact_table(&mut session, "'t', allow_logical_decoding => true");
    subscriber.assert_caught_up(&mut session);
    assert_eq!(compute_checksum(&mut subscriber.session, "t"), compute_checksum(&mut session, "t"));
    // The row versions that fill a page are not decoded.
    subscriber.session.assert_query("SELECT last_value FROM updates", &summary.moved_row_count.to_string());

    session.execute("SELECT pg_create_logical_replication_slot('audit', 'test_decoding')");
    session.assert_error("CALL compact_table('private')", "55000", "logical replication slot \"audit\"");
}
