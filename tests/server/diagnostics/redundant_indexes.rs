//! `find_redundant_indexes` on indexes that look alike.

use crate::support::cluster::{Cluster, WAIT_TIMEOUT, wait_until};
use crate::support::disk::create_invalid_index;

const TABLE_SQL: &str = "(a int NOT NULL, b int NOT NULL, c text)";

#[test]
fn only_covered_indexes_are_duplicates_or_prefixes() {
    let cluster = Cluster::start();
    let mut session = cluster.connect();
    // The definitions of the indexes x and y on one table, and the finding.
    let cases = [
        ("INDEX (a)", "INDEX (a)", "y duplicate x"),
        ("INDEX (a)", "INDEX (a, b)", "x prefix y"),
        ("INDEX (b)", "INDEX (a, b)", ""),
        ("INDEX (a)", "UNIQUE INDEX (a)", "x duplicate y"),
        ("UNIQUE INDEX (a)", "UNIQUE INDEX (a, b)", ""),
        ("UNIQUE INDEX (a)", "INDEX (a) INCLUDE (b)", ""),
        ("INDEX (a) WHERE b > 0", "INDEX (a)", ""),
        ("INDEX (a) WHERE b > 0", "INDEX (a) WHERE b > 1", ""),
        ("INDEX (a) WHERE b IN (1, 2)", "INDEX (a,   c) WHERE b IN (1,  2)", "x prefix y"),
        ("INDEX (lower(c))", "INDEX (upper(c))", ""),
        ("INDEX (lower(c))", "INDEX (  lower( c ), a)", "x prefix y"),
        ("INDEX (a) INCLUDE (c)", "INDEX (a, b)", ""),
        ("INDEX (a, b)", "INDEX (a) INCLUDE (b, c)", ""),
        ("INDEX (a)", "INDEX (a) INCLUDE (b)", "x duplicate y"),
        ("INDEX (c)", "INDEX (c COLLATE \"POSIX\")", ""),
        ("INDEX (c)", "INDEX (c text_pattern_ops)", ""),
        ("INDEX (a, b)", "INDEX (a, b DESC)", ""),
        ("INDEX (a)", "INDEX (a NULLS FIRST, b)", ""),
        ("INDEX (a)", "INDEX USING hash (a)", ""),
        ("INDEX USING brin (a)", "INDEX USING brin (a) WITH (pages_per_range = 1)", ""),
        ("INDEX USING brin (a)", "INDEX USING brin (a, b)", ""),
    ];
    let findings_sql = "SELECT concat_ws(' ', index_name, reason, covered_by) FROM find_redundant_indexes() WHERE reason <> 'unused' ORDER BY 1";
    let build_sql =
        |name, definition: &str| format!("CREATE {};", definition.replacen("INDEX", &format!("INDEX {name} ON t"), 1));
    for (x, y, expected) in cases {
        session.execute(&format!("CREATE TABLE t {TABLE_SQL}; {} {}", build_sql("x", x), build_sql("y", y)));
        assert_eq!(session.query_text(findings_sql), expected, "{x}; {y}");
        session.execute("DROP TABLE t");
    }

    session.execute(&format!(
        "CREATE TABLE identified {TABLE_SQL}; ALTER TABLE identified ADD PRIMARY KEY (a), ADD UNIQUE (a, b) DEFERRABLE;
         CREATE UNIQUE INDEX identity ON identified (a); ALTER TABLE identified REPLICA IDENTITY USING INDEX identity;
         CREATE UNIQUE INDEX immediate ON identified (a, b);
         CREATE TABLE chain {TABLE_SQL}; CREATE INDEX one ON chain (a); CREATE INDEX two ON chain (a, b); CREATE INDEX three ON chain (a, b, c);
         CREATE TABLE parted {TABLE_SQL} PARTITION BY HASH (a); CREATE TABLE part PARTITION OF parted FOR VALUES WITH (MODULUS 1, REMAINDER 0);
         CREATE INDEX whole ON parted (b); CREATE INDEX local_wide ON part (b, c); CREATE INDEX whole_copy ON parted (b);
         CREATE INDEX pending ON ONLY parted (c)"
    ));
    create_invalid_index(&mut session);
    session
        .assert_query(findings_sql, "failed invalid\none prefix three\ntwo prefix three\nwhole_copy duplicate whole");
    for statement in session.query_rows("SELECT drop_sql FROM find_redundant_indexes()") {
        session.execute(&statement);
    }
    session.assert_query(findings_sql, "");
    session.assert_query(
        "SELECT count(to_regclass(name)) FROM unnest('{three, whole, identity, immediate}'::text[]) name",
        "4",
    );
}

#[test]
fn unused_index_states_its_period_and_is_not_reported_on_standby() {
    let cluster = Cluster::start();
    let mut session = cluster.connect();
    session.execute(&format!(
        "CREATE TABLE parent (id int PRIMARY KEY); CREATE TABLE t {TABLE_SQL}; ALTER TABLE t ADD FOREIGN KEY (a) REFERENCES parent;
         CREATE INDEX for_foreign_key ON t (a); CREATE INDEX scanned ON t (b); CREATE INDEX idle ON t (c)"
    ));
    cluster.connect().execute("SET enable_seqscan = off; SELECT * FROM t WHERE b = 1");
    let sql = "SELECT index_name, reason, unused_since BETWEEN pg_postmaster_start_time() AND now(), caveat ~ 'since 2.*standby'
               FROM find_redundant_indexes()";
    wait_until("the scan is counted", WAIT_TIMEOUT, || session.query_text(sql) == "idle|unused|t|t");
    let mut locker = cluster.connect();
    locker.execute("BEGIN; LOCK t");
    session.assert_query(sql, "idle|unused|t|t");
    locker.execute("ROLLBACK");
    cluster.start_standby("").connect().assert_query(sql, "");
}
