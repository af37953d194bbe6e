//! unlink_orphaned_large_objects.

use crate::support::cluster::Cluster;
use crate::support::large_objects::{create_large_objects, wait_for_scan};

const UNLINK_SQL: &str = "CALL unlink_orphaned_large_objects('0')";
const REMAINING_OBJECTS_SQL: &str =
    "SELECT string_agg((oid::int - 700000)::text, ' ' ORDER BY oid) FROM pg_largeobject_metadata";

#[test]
fn unlink_does_not_exhaust_lock_table() {
    let cluster = Cluster::start_with_settings("max_connections = 20\nmax_locks_per_transaction = 20");
    let mut session = cluster.connect();
    create_large_objects(&mut session, 700_001, 712_000);
    session
        .execute("CREATE TABLE t AS SELECT 700001::oid AS ref, 700002 AS number; SELECT lo_put(700003, 0, 'seven b')");
    session.assert_error("SELECT lo_unlink(loid) FROM lo_orphans()", "53200", "shared memory");
    session.execute("SET maintenance_work_mem = '1MB'");
    session.assert_query(UNLINK_SQL, "11998|0|0");
    session.assert_query("CALL unlink_orphaned_large_objects()", "11998|0|0");
    session.assert_query(UNLINK_SQL, "11998|11998|7");
    session.assert_query(REMAINING_OBJECTS_SQL, "1 2");
    session.assert_query("SELECT count(*) FROM bench_lab.orphan_store", "0");
    session.assert_error("CALL unlink_orphaned_large_objects('-1 day')", "22023", "min_age");
    session.assert_error("CALL unlink_orphaned_large_objects(NULL)", "22004", "min_age");
    session.assert_error(&format!("BEGIN; {UNLINK_SQL}"), "25001", "transaction block");
}

#[test]
fn object_is_unlinked_only_if_continuously_orphaned_and_unmodified() {
    let cluster = Cluster::start();
    let (mut session, mut application) = (cluster.connect(), cluster.connect());
    create_large_objects(&mut session, 700_001, 700_006);
    session
        .execute("CREATE TABLE document (content oid); CREATE TABLE large AS SELECT -generate_series(1, 30000) AS id");
    session.assert_query(UNLINK_SQL, "6|0|0");
    // Object 1 is referenced temporarily, 2 is recreated, and 3 is modified. The table lock then makes the verdict
    // of the others unknown.
    application.execute(
        "INSERT INTO document VALUES (700001); SELECT lo_unlink(700002), lo_create(700002), lo_put(700003, 0, 'x')",
    );
    application.execute("BEGIN; LOCK large");
    session.assert_query(UNLINK_SQL, "0|0|0");
    application.execute("DELETE FROM document; COMMIT");

    // Object 4 gains a reference during the search, and 5 is locked by another transaction.
    session.execute("SET pg_bench_lab.max_scan_rate = '1MB'");
    std::thread::scope(|scope| {
        scope.spawn(|| session.assert_query(UNLINK_SQL, "5|1|0"));
        wait_for_scan(&mut application, "large");
        application
            .execute_script("INSERT INTO document VALUES (700004);\nBEGIN; COMMENT ON LARGE OBJECT 700005 IS 'in use'");
    });
    session.assert_query(REMAINING_OBJECTS_SQL, "1 2 3 4 5");
}

#[test]
fn role_unlinks_only_its_own_objects() {
    let cluster = Cluster::start();
    let mut admin = cluster.connect();
    admin.execute("CREATE ROLE app LOGIN; SELECT bench_grant('app'), lo_create(700001)");
    admin.assert_query(UNLINK_SQL, "1|0|0");
    let mut app = cluster.connect_as("app", "postgres");
    app.execute("SELECT lo_create(700002)");
    app.assert_query(UNLINK_SQL, "1|0|0");
    app.assert_query(UNLINK_SQL, "1|1|0");
    admin.assert_query(REMAINING_OBJECTS_SQL, "1");
    admin.assert_query(UNLINK_SQL, "1|1|0");
}
