//! Bloated tables, and checks of a table after maintenance.

use std::thread::JoinHandle;

use crate::support::cluster::{Cluster, WAIT_TIMEOUT, wait_until};
use crate::support::session::Session;

pub const INVALID_INDEX_COUNT_SQL: &str = "SELECT count(*) FROM pg_index WHERE NOT indisvalid";

pub fn start_cluster(settings: &str) -> (Cluster, Session) {
    let cluster = Cluster::start_with_settings(settings);
    let mut session = cluster.connect();
    session.execute("CREATE EXTENSION amcheck");
    (cluster, session)
}

/// An SQL condition that is true for `percent` of the ids, scattered.
pub fn build_random_condition(percent: u32) -> String {
    format!("abs(hashint4(id + 7) % 100) < {percent}")
}

/// A table with two indexes, from which `deleted_percent` of the rows were deleted at random.
pub fn create_bloated_table(session: &mut Session, name: &str, row_count: u32, deleted_percent: u32) {
    session.execute(&format!(
        "CREATE TABLE {name} AS SELECT id, hashint4(id) AS key, repeat('x', 100) AS body FROM generate_series(1, {row_count}) id;
         ALTER TABLE {name} ADD PRIMARY KEY (id); CREATE INDEX ON {name} (key); DELETE FROM {name} WHERE {}",
        build_random_condition(deleted_percent)
    ));
}

/// Like `create_bloated_table`, with values of 1 to 6 TOAST chunks.
pub fn create_bloated_toast_table(session: &mut Session, name: &str, row_count: u32) {
    session.execute(&format!(
        "CREATE TABLE {name} (id int PRIMARY KEY, body text); ALTER TABLE {name} ALTER body SET STORAGE EXTERNAL;
         INSERT INTO {name} SELECT id, repeat(md5(id::text), 70 + abs(hashint4(id) % 300)) FROM generate_series(1, {row_count}) id;
         DELETE FROM {name} WHERE {}",
        build_random_condition(60)
    ));
}

#[derive(Debug)]
pub struct CompactionSummary {
    pub size_before_bytes: f64,
    pub size_after_bytes: f64,
    pub moved_row_count: u64,
    pub outcome: String,
}

#[track_caller]
pub fn compact_table(session: &mut Session, arguments: &str) -> CompactionSummary {
    let row = session.query_text(&format!("CALL compact_table({arguments})"));
    let columns: Vec<_> = row.split('|').collect();
    CompactionSummary {
        size_before_bytes: columns[0].parse().unwrap(),
        size_after_bytes: columns[1].parse().unwrap(),
        moved_row_count: columns[2].parse().unwrap(),
        outcome: columns[3].to_owned(),
    }
}

/// Returns the backend's PID, and the thread that gives the result row or the SQLSTATE.
pub fn start_call(cluster: &Cluster, sql: &str) -> (String, JoinHandle<Result<String, String>>) {
    let (mut session, sql) = (cluster.connect(), sql.to_owned());
    let pid = session.query_text("SELECT pg_backend_pid()");
    let get_sqlstate = |error: postgres::Error| error.code().map_or("closed", |sqlstate| sqlstate.code()).to_owned();
    (pid, std::thread::spawn(move || session.try_query_rows(&sql).map(|rows| rows.concat()).map_err(get_sqlstate)))
}

pub fn wait_for_phase(session: &mut Session, phase: &str) {
    let sql = format!("SELECT count(*) FROM bench_lab.progress WHERE phase LIKE '%{phase}%'");
    wait_until(phase, WAIT_TIMEOUT, || session.query_text(&sql) == "1");
}

pub fn wait_for_worker_exit(session: &mut Session) {
    let sql = "SELECT count(*) FROM pg_stat_activity WHERE backend_type = 'pg_bench_lab maintenance'";
    wait_until("the worker has exited", WAIT_TIMEOUT, || session.query_text(sql) == "0");
}

/// Independent of the order of the rows.
pub fn compute_checksum(session: &mut Session, table: &str) -> String {
    session.query_text(&format!("SELECT count(*), sum(hashtextextended(t::text, 0)) FROM {table} t"))
}

/// Runs amcheck on every user table and B-tree. Before 14 it cannot check a heap.
#[track_caller]
pub fn assert_no_corruption(session: &mut Session) {
    session.execute(
        "SELECT bt_index_check(indexrelid, true) FROM pg_index JOIN pg_class ON oid = indexrelid
         WHERE oid > 16384 AND relkind = 'i' AND relam = 403 AND indisvalid AND (relpersistence = 'p' OR NOT pg_is_in_recovery())",
    );
    if session.get_major_version() >= 14 {
        session.assert_query(
            "WITH heap AS MATERIALIZED (
                 SELECT oid FROM pg_class WHERE relnamespace = 'public'::regnamespace AND relkind IN ('r', 'm')
                    AND (relpersistence = 'p' OR NOT pg_is_in_recovery()))
             SELECT oid::regclass, msg FROM heap, verify_heapam(oid, check_toast => true)",
            "",
        );
    }
}

/// The sizes of the heap and of the TOAST relation.
pub fn measure_sizes(session: &mut Session, table: &str) -> [f64; 2] {
    ["oid", "reltoastrelid"].map(|column| {
        session.query_number(&format!(
            "SELECT coalesce(pg_relation_size({column}), 0) FROM pg_class WHERE oid = '{table}'::regclass"
        ))
    })
}

/// Runs VACUUM FULL as the reference.
#[track_caller]
pub fn assert_compact(session: &mut Session, table: &str) {
    let sizes = measure_sizes(session, table);
    session.execute(&format!("VACUUM FULL {table}"));
    let rewritten_sizes = measure_sizes(session, table);
    assert!(
        sizes.iter().zip(rewritten_sizes).all(|(&size, rewritten)| size <= 1.03 * rewritten),
        "{table}: {sizes:?}, {rewritten_sizes:?}"
    );
}

pub fn get_wal_position(session: &mut Session) -> f64 {
    session.query_number("SELECT pg_current_wal_insert_lsn() - '0/0'")
}
