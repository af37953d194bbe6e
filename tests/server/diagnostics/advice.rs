//! Executes advice as the table owner with \gexec, and checks the freed space, disk usage and locks that it predicts.

use std::collections::BTreeSet;
use std::path::Path;

use crate::support::cluster::{Cluster, WAIT_TIMEOUT, run_command, wait_until};
use crate::support::random_tables::{TestRng, get_seeds};
use crate::support::session::Session;

const INDEX_DEFINITIONS: [&str; 10] = [
    "UNIQUE INDEX ON t (id)",
    "UNIQUE INDEX ON t (code)",
    "UNIQUE INDEX ON t (sparse)",
    "INDEX ON t (category, label)",
    "INDEX ON t (code) INCLUDE (id) WITH (fillfactor = 70) WHERE id % 3 > 0",
    "INDEX ON t USING hash (code)",
    "INDEX ON t USING gist (position)",
    "INDEX ON t USING spgist (position)",
    "INDEX ON t USING gin (tags)",
    "INDEX ON t USING brin (id)",
];
/// Total size of the main forks of `t`, its TOAST relation and their indexes.
const TOTAL_SIZE_SQL: &str = "
    SELECT sum(pg_relation_size(part.oid)) FROM pg_class heap, pg_class part LEFT JOIN pg_index ON indexrelid = part.oid
    WHERE heap.oid = 't'::regclass AND coalesce(indrelid, part.oid) IN (heap.oid, heap.reltoastrelid)";

/// Stands for VACUUM FULL and, since 19, for REPACK without CONCURRENTLY.
const LOCKING_REWRITE: &str = "locking rewrite";

/// A table whose changes are decoded gets the advice to rewrite it. `maintenance::advice` covers the other tables.
fn prevent_compaction_advice(session: &mut Session) {
    session.execute("SELECT pg_create_logical_replication_slot('audit', 'test_decoding')");
}

fn start_as_owner() -> (Cluster, Session) {
    let cluster = Cluster::start();
    cluster
        .connect()
        .execute("CREATE ROLE owner LOGIN IN ROLE pg_stat_scan_tables; GRANT CREATE ON SCHEMA public TO owner");
    prevent_compaction_advice(&mut cluster.connect());
    let session = cluster.connect_as("owner", "postgres");
    (cluster, session)
}

fn build_script(seed: u64) -> String {
    let rng = &mut TestRng::new(seed);
    let (row_count, toast_interval) = (30_000 + rng.next_below(20_000), rng.choose(&[1_000_000, 1_000_000, 30]));
    let mut statements = vec![
        "CREATE TABLE t (id int, code text, sparse int, category int, label text, position point, tags int[], body text)".to_owned(),
        "ALTER TABLE t ALTER body SET STORAGE EXTERNAL".to_owned(),
    ];
    // Consecutive seeds cover every entry of INDEX_DEFINITIONS.
    for index in [3 * seed as usize, 3 * seed as usize + 1, 3 * seed as usize + 2, rng.next_below(5)] {
        statements.push(format!("CREATE {}", INDEX_DEFINITIONS[index % INDEX_DEFINITIONS.len()]));
    }
    statements.push(format!(
        "INSERT INTO t SELECT n, md5(n::text) || n, nullif(n * (n % 50 = 0)::int, 0), n % 40, 'label of kind ' || n % 9, \
         point(n % 211, n % 223), ARRAY[n % 70, n], CASE WHEN n % {toast_interval} = 0 THEN repeat(md5(n::text), 120) END \
         FROM generate_series(1, {row_count}) n"
    ));
    statements.push(match seed % 4 {
        0 => format!("DELETE FROM t WHERE abs(hashint4(id)) % 10 < {}", 4 + rng.next_below(6)),
        1 => format!("DELETE FROM t WHERE id > {}", rng.next_below(row_count / 5)),
        2 => "UPDATE t SET id = -id, code = code || '.', category = category + 1".to_owned(),
        _ => format!("BEGIN; UPDATE t SET code = code || '.' WHERE id % {} = 0; ROLLBACK", 1 + rng.next_below(2)),
    });
    statements.push(rng.choose(&["VACUUM (TRUNCATE false) t", "ANALYZE t", "ALTER TABLE t DROP body"]).to_owned());
    statements.join(";\n")
}

fn measure_directory_size(directory: &Path) -> u64 {
    // Ignore errors: the server creates and removes files concurrently.
    let entries = std::fs::read_dir(directory).into_iter().flatten().flatten();
    let measure_entry = |entry: std::fs::DirEntry| match entry.metadata() {
        Ok(metadata) if metadata.is_dir() => measure_directory_size(&entry.path()),
        metadata => metadata.map_or(0, |metadata| metadata.len()),
    };
    entries.map(measure_entry).sum()
}

/// Executes the advice for `relation`, verifies its predictions, and returns the statement's first two words.
fn execute_and_verify_advice(cluster: &Cluster, session: &mut Session, relation: &str, context: &str) -> String {
    let advice_sql = format!("SELECT advice FROM table_bloat('t') WHERE relation = {relation}");
    let advice = session.query_text(&advice_sql);
    let mut parse_size = |pattern: &str| {
        session.query_number(&format!(
            "SELECT coalesce(pg_size_bytes(substring($advice${advice}$advice$ FROM '{pattern}')), 0)"
        ))
    };
    let (predicted_freed_bytes, predicted_disk_bytes) =
        (parse_size("frees ([^;]*);"), parse_size("requires (.*) of free"));
    let (initial_size, base_directory) = (session.query_number(TOTAL_SIZE_SQL), cluster.path().join("data/base"));
    let (initial_disk_bytes, mut peak_disk_bytes, mut lock_modes) =
        (measure_directory_size(&base_directory), 0, BTreeSet::new());
    let script_path = cluster.path().join("advice.sql");
    std::fs::write(
        &script_path,
        format!("{advice_sql} \\gset\nSET maintenance_work_mem = '1MB';\nSELECT :'advice' \\gexec"),
    )
    .unwrap();
    let lock_modes_sql =
        format!("SELECT mode FROM pg_locks WHERE relation = {}", session.query_text("SELECT 't'::regclass::oid"));
    std::thread::scope(|scope| {
        let psql = scope.spawn(|| {
            run_command(
                cluster
                    .build_command("psql")
                    .args("-X -U owner -v ON_ERROR_STOP=1 -d postgres -f".split(' '))
                    .arg(&script_path),
            )
        });
        while !psql.is_finished() {
            peak_disk_bytes =
                peak_disk_bytes.max(measure_directory_size(&base_directory).saturating_sub(initial_disk_bytes));
            lock_modes.extend(session.query_rows(&lock_modes_sql));
        }
    });
    let freed_bytes = initial_size - session.query_number(TOTAL_SIZE_SQL);
    let context = format!(
        "{context}\n{advice}\nfreed {freed_bytes} bytes, peak disk usage {peak_disk_bytes} bytes, locks {lock_modes:?}"
    );
    assert!(predicted_freed_bytes > 0.0 && freed_bytes >= 0.9 * predicted_freed_bytes, "{context}");
    // The catalogs, the FSM and VM forks and the relcache init file of psql's backend may grow by a few pages.
    assert!(peak_disk_bytes as f64 <= predicted_disk_bytes.max(300_000.0) && advice.contains(" WAL"), "{context}");
    let is_nonblocking =
        |mode: &String| ["AccessShareLock", "RowExclusiveLock", "ShareUpdateExclusiveLock"].contains(&mode.as_str());
    assert!(advice.contains("ACCESS EXCLUSIVE") || lock_modes.iter().all(is_nonblocking), "{context}");
    let statement = advice.split(" -- ").next().unwrap();
    assert!(
        !session.query_text("SELECT advice FROM table_bloat('t')").contains(statement),
        "advice repeated after execution: {context}"
    );
    let rewrite_fragment = if session.get_major_version() >= 19 { "; REPACK public.t;" } else { "VACUUM (FULL" };
    if statement.contains(rewrite_fragment) {
        return LOCKING_REWRITE.to_owned();
    }
    statement.split([' ', ',']).take(2).collect::<Vec<_>>().join(" ")
}

/// Executes advice until none remains, and returns the first two words of each statement.
fn execute_all_advice(cluster: &Cluster, session: &mut Session, context: &str) -> Vec<String> {
    let mut statements = Vec::new();
    loop {
        session.assert_query(
            "SELECT count(*) FILTER (WHERE advice ~ '^VACUUM|REPACK') <= 1, (bool_or(advice ~ '^VACUUM .FULL|REPACK') AND count(advice) > 1) IS NOT TRUE
             FROM table_bloat('t')",
            "t|t",
        );
        let next_oid = session.query_text("SELECT relation::oid FROM table_bloat('t') WHERE advice !~ '^--' LIMIT 1");
        if next_oid.is_empty() {
            return statements;
        }
        statements.push(execute_and_verify_advice(cluster, session, &next_oid, context));
        assert!(statements.len() < 8, "{context}\n{statements:?}");
    }
}

#[test]
fn advice_on_random_tables_matches_predicted_size_disk_and_locks() {
    let (cluster, mut session) = start_as_owner();
    let mut statement_kinds = BTreeSet::new();
    for seed in get_seeds(8) {
        let script = build_script(seed);
        session.execute_script(&format!("DROP TABLE IF EXISTS t;\n{script}"));
        statement_kinds.extend(execute_all_advice(&cluster, &mut session, &format!("seed {seed}:\n{script}")));
    }
    assert_eq!(Vec::from_iter(statement_kinds), ["REINDEX INDEX", "VACUUM (TRUNCATE", LOCKING_REWRITE]);
}

#[test]
fn advice_on_edge_case_tables_matches_predicted_size_disk_and_locks() {
    let (cluster, mut session) = start_as_owner();
    let cases: [(&str, &[&str]); 7] = [
        // REINDEX would not deduplicate the NULLs.
        (
            "CREATE TABLE t (id int, code bigint UNIQUE); INSERT INTO t SELECT n, nullif(n * (n % 100 = 1)::int, 0) FROM generate_series(1, 600000) n;
             DELETE FROM t WHERE id % 4 = 0;\nVACUUM t",
            &[],
        ),
        // The sort's temporary files are several times as large as the index.
        (
            "CREATE TABLE t (id int, category int, label text); CREATE INDEX ON t (category, label);
             INSERT INTO t SELECT n, n % 50, 'checkout_step_viewed_' || n % 23 FROM generate_series(1, 600000) n;
             DELETE FROM t WHERE id % 10 < 3;\nVACUUM t",
            &["REINDEX INDEX"],
        ),
        // VACUUM would bypass index vacuuming for a single dead tuple, and then could not truncate the heap.
        (
            "CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t SELECT generate_series(1, 100000); DELETE FROM t WHERE id < 100000;
             VACUUM t;\nDELETE FROM t",
            &["VACUUM (TRUNCATE", "REINDEX INDEX"],
        ),
        (
            "CREATE TABLE t (id int, body text); ALTER TABLE t ALTER body SET STORAGE EXTERNAL;
             INSERT INTO t SELECT n, repeat('x', 6400) FROM generate_series(1, 1000) n; DELETE FROM t WHERE id > 100",
            &["VACUUM (TRUNCATE"],
        ),
        // Newly built indexes whose size the models underestimate.
        (
            "CREATE TABLE t AS SELECT n * 7919 AS code, int4range(n, n + 10) AS during FROM generate_series(1, 100000) n;
             CREATE INDEX ON t USING hash (code); CREATE INDEX ON t USING spgist (during)",
            &[],
        ),
        (
            "CREATE TABLE t (id uuid UNIQUE); INSERT INTO t SELECT md5(n::text)::uuid FROM generate_series(1, 150000) n;
             REINDEX TABLE t; INSERT INTO t SELECT md5(n::text)::uuid FROM generate_series(150001, 174000) n",
            &[],
        ),
        (
            "CREATE TABLE t (id int, during int4range, EXCLUDE USING gist (during WITH &&));
             INSERT INTO t SELECT n, int4range(n, n + 1) FROM generate_series(1, 40000) n; DELETE FROM t WHERE id > 100",
            &["VACUUM (TRUNCATE", "DO $do$"],
        ),
    ];
    for (script, expected) in cases {
        session.execute_script(&format!("DROP TABLE IF EXISTS t;\n{script}"));
        assert_eq!(execute_all_advice(&cluster, &mut session, script), expected, "{script}");
    }
}

#[test]
fn bloat_below_threshold_gets_no_advice() {
    let cluster = Cluster::start();
    let mut session = cluster.connect();
    session.execute(
        "CREATE TABLE t AS SELECT n AS id, repeat('x', 1000) AS agent FROM generate_series(1, 50000) n;
         UPDATE t SET id = id WHERE id % 33 = 0",
    );
    session.assert_query(
        "SELECT reclaimable_bytes > 2 ^ 20, cause FROM table_bloat('t') WHERE part = 'heap'",
        "t|dead tuples",
    );
    session.assert_query("SELECT relation, advice FROM bloat_report() WHERE advice IS NOT NULL", "");
    session.assert_query("SELECT count(advice) FROM catalog_bloat_report()", "0");
}

#[test]
fn rewrite_advice_skips_locked_table_and_inheritance_children() {
    let cluster = Cluster::start();
    let (mut session, mut reader) = (cluster.connect(), cluster.connect());
    prevent_compaction_advice(&mut session);
    session.execute(
        "CREATE TABLE t (id int, body text); CREATE TABLE child () INHERITS (t); CREATE TABLE grandchild () INHERITS (t, child);
         INSERT INTO t SELECT generate_series(1, 90000); INSERT INTO grandchild TABLE ONLY t; DELETE FROM t WHERE id % 5 > 0",
    );
    session.assert_query("SELECT relation FROM table_bloat('t') WHERE advice IS NOT NULL ORDER BY 1", "t\ngrandchild");
    session.assert_query("SELECT tuple_count FROM tuple_stats('t')", "36000");
    let advice = session.query_text("SELECT advice FROM table_bloat('t') WHERE relation = 't'::regclass");
    assert!(advice.contains("blocks reads and writes"), "{advice}");
    let toast_advice_sql = "SELECT advice FROM pg_class, table_bloat(reltoastrelid) WHERE oid = 't'::regclass";
    session.assert_query(toast_advice_sql, "");
    let rewritten_tables_sql =
        "SELECT string_agg(relname, ' ') FROM pg_class WHERE relname IN ('t', 'grandchild') AND relfilenode <> oid";
    reader.execute("BEGIN; SELECT FROM t LIMIT 1");
    session.execute("SET statement_timeout = '20s'");
    if session.get_major_version() >= 19 {
        session.assert_error(&advice, "55P03", "lock timeout");
    } else {
        session.execute(&advice);
    }
    session.assert_query(rewritten_tables_sql, "");
    reader.execute("COMMIT");
    session.execute(&advice);
    session.assert_query(rewritten_tables_sql, "t");

    session.execute("SELECT pg_drop_replication_slot('audit')");
    session.execute("DO $$ BEGIN FOR n IN 1..60000 LOOP PERFORM lo_create(0); END LOOP; END $$");
    session.execute("DELETE FROM pg_largeobject_metadata WHERE oid::int % 9 > 0");
    session.assert_query("SELECT advice ~ '(FULL|REPACK).*logins' FROM catalog_bloat_report() LIMIT 1", "t");
    let catalog_advice = session.query_text("SELECT advice FROM catalog_bloat_report() LIMIT 1");
    session.execute(&catalog_advice);
    session.assert_query("SELECT count(advice) FROM catalog_bloat_report()", "0");
}

#[test]
fn invalid_index_is_reclaimable_after_build_ends() {
    let (cluster, mut session) = start_as_owner();
    let (mut builder, mut snapshot_holder) = (cluster.connect(), cluster.connect());
    session.execute("CREATE TABLE t AS SELECT n AS id, md5(n::text) AS code FROM generate_series(1, 100000) n");
    let pid = builder.query_text("SELECT pg_backend_pid()");
    let invalid_index_sql =
        "SELECT size_bytes > 1e6, reclaimable_percent, cause, advice FROM table_bloat('t') WHERE status = 'invalid'";
    snapshot_holder.hold_snapshot();
    std::thread::scope(|scope| {
        scope.spawn(|| builder.assert_error("CREATE INDEX CONCURRENTLY unfinished ON t (code)", "57014", "cancel"));
        let phase_sql = "SELECT phase FROM pg_stat_progress_create_index";
        wait_until("CREATE INDEX waits for old snapshots", WAIT_TIMEOUT, || {
            cluster.connect().query_text(phase_sql) == "waiting for old snapshots"
        });
        let row_during_build = session.query_text(invalid_index_sql);
        snapshot_holder.execute(&format!("SELECT pg_cancel_backend({pid})"));
        assert_eq!(row_during_build, "t||an index build in progress|");
    });
    snapshot_holder.execute("COMMIT");
    session.assert_query("SELECT relation, percent FROM bench_lab.bloat LIMIT 1", "unfinished|100");
    assert!(session.query_text("SELECT html_report()").contains("DROP INDEX CONCURRENTLY public.unfinished"));
    session.execute("DELETE FROM t WHERE id % 2 = 0");
    assert_eq!(execute_all_advice(&cluster, &mut session, "an invalid index"), ["DROP INDEX", LOCKING_REWRITE]);
}

#[test]
fn tuples_deleted_during_report_are_not_counted_in_held_bytes() {
    let cluster = Cluster::start();
    let (mut session, mut writer) = (cluster.connect(), cluster.connect());
    session.execute("CREATE TABLE t AS SELECT generate_series(1, 60000) AS id");
    writer.execute("SELECT pg_advisory_lock(1)");
    std::thread::scope(|scope| {
        let report_sql = "SELECT held_bytes, cause FROM pg_advisory_lock(1) awaited, table_bloat('t', seed => length(awaited::text))";
        scope.spawn(|| session.assert_query(report_sql, "0|dead tuples"));
        wait_until("the report waits for the advisory lock", WAIT_TIMEOUT, || {
            writer.query_text("SELECT count(*) FROM pg_locks WHERE NOT granted") == "1"
        });
        writer.execute_script("DELETE FROM t;\nSELECT pg_advisory_unlock(1)");
    });
}

#[test]
fn standby_defers_dead_tuple_advice_to_primary() {
    let primary = Cluster::start();
    let (mut session, mut snapshot_holder) = (primary.connect(), primary.connect());
    session.execute("CREATE TABLE t (id serial); INSERT INTO t SELECT FROM generate_series(1, 100000)");
    session.execute("CREATE TABLE account (id serial); INSERT INTO account DEFAULT VALUES");
    snapshot_holder.hold_snapshot();
    session.execute("DELETE FROM t WHERE id % 10 > 0");
    let standby = primary.start_standby("");
    standby.connect().assert_query("SELECT advice ~ '^--.* primary' FROM table_bloat('t')", "t");
    standby.connect().assert_query("SELECT sequence_gap FROM failed_insert_report('account')", "0");
}

#[test]
fn sampled_table_with_trailing_empty_pages_gets_truncate_advice() {
    let cluster = Cluster::start();
    let mut session = cluster.connect();
    session.execute("CREATE TABLE t AS SELECT generate_series(1, 400000) AS id; DELETE FROM t WHERE id > 1000");
    let advice = session.query_text("SELECT advice FROM table_bloat('t', sample => 0.02)");
    assert!(advice.starts_with("VACUUM (TRUNCATE"), "{advice}");
    session.execute(&advice);
    session.assert_query("SELECT pg_relation_size('t') / 8192", "5");
}

#[test]
fn report_names_skipped_relations_and_unmatched_schema_patterns() {
    let cluster = Cluster::start();
    let (mut session, mut locker) = (cluster.connect(), cluster.connect());
    session.execute(
        "CREATE SCHEMA sales; CREATE TABLE sales.orders AS SELECT generate_series(1, 50000); ANALYZE sales.orders",
    );
    for size in ["'1MB'", "1e6", "1000000", "1000000::bigint", "2 ^ 20", "'1 mb'::text", "pg_size_bytes('1MB')"] {
        session
            .assert_query(&format!("SELECT relation FROM bloat_report('sales', min_bytes => {size})"), "sales.orders");
    }
    session.assert_query("SELECT count(*) FROM bloat_report('sales', min_bytes => '100MB')", "0");
    session.assert_error("SELECT bloat_report(min_bytes => '1 mile')", "22023", "invalid size");
    session.execute("SELECT bloat_snapshot(max_bytes => '1GB'); UPDATE bench_lab.thresholds SET warning = '1GB' WHERE name = 'table_bloat'");
    session.assert_query(
        "SELECT warning, warning / 1024, critical > warning FROM bench_lab.thresholds WHERE name = 'table_bloat'",
        "1073741824|1048576.000000000000|t",
    );
    locker.execute("BEGIN; LOCK sales.orders");
    session.assert_query("SELECT relation, cause FROM bench_lab.bloat LIMIT 1", "sales.orders|locked");
    for (call, expected) in [
        ("bloat_report()", "skipped sales.orders (locked)"),
        ("failed_insert_report()", "skipped sales.orders (locked)"),
        ("bloat_report('Sales')", "specify 'sales'"),
        ("bloat_report('sales.orders')", "call table_bloat('sales.orders')"),
        ("bloat_report('absent')", "matches no schema"),
    ] {
        let output =
            cluster.build_command("psql").args(["-Xc", &format!("SELECT count(*) FROM {call}")]).output().unwrap();
        assert!(String::from_utf8_lossy(&output.stderr).contains(expected), "{output:?}");
    }
}

#[test]
fn concurrent_repack_matches_predicted_size_disk_and_wal_since_19() {
    let (cluster, mut session) = start_as_owner();
    let mut admin = cluster.connect();
    let mut repack_count = 0;
    for seed in get_seeds(12) {
        let script = build_script(seed).replacen("id int", "id int PRIMARY KEY", 1);
        session.execute_script(&format!(
            "DROP TABLE IF EXISTS t, predicted;\n{script};\nCREATE TABLE predicted AS SELECT * FROM table_bloat('t')"
        ));
        let repack_from = "FROM predicted WHERE advice ~ '^REPACK .CONCURRENTLY.*not MVCC-safe'";
        let relation = session.query_text(&format!("SELECT relation::oid {repack_from}"));
        if relation.is_empty() {
            continue;
        }
        let context = format!("seed {seed}:\n{script}");
        let start_lsn = admin.query_text("SELECT pg_current_wal_insert_lsn()");
        execute_and_verify_advice(&cluster, &mut session, &relation, &context);
        let wal_ratio = admin.query_number(&format!(
            "SELECT (pg_current_wal_insert_lsn() - '{start_lsn}') / pg_size_bytes(substring(advice FROM 'about (.*) of WAL')) {repack_from}"
        ));
        assert!((0.7..=1.3).contains(&wal_ratio), "WAL is {wal_ratio} times the prediction: {context}");
        // Bulk extension leaves up to 64 unused pages, and a unique index with NULLs is not deduplicated.
        let size_errors = session.query_text(
            "SELECT relation, rebuilt_bytes, actual_bytes FROM predicted, pg_relation_size(relation) actual_bytes
             WHERE (part = 'heap' OR part = 'index' AND access_method = 'btree' AND relation::text <> 't_sparse_idx')
               AND actual_bytes NOT BETWEEN rebuilt_bytes * 0.99 - 8192 AND rebuilt_bytes * 1.01 + CASE part WHEN 'heap' THEN 64 ELSE 1 END * 8192",
        );
        assert_eq!(size_errors, "", "{context}");
        repack_count += 1;
    }
    assert!(repack_count >= 4, "{repack_count}");
}

#[test]
fn concurrent_repack_is_advised_only_where_the_server_accepts_it_since_19() {
    // Compaction would not reclaim the dropped column.
    let fill_sql = "ALTER TABLE t ADD filler text; INSERT INTO t SELECT generate_series(1, 40000), repeat('x', 100); ALTER TABLE t DROP filler";
    let keyed_table = "CREATE TABLE t (id int PRIMARY KEY)";
    let check_advice = |session: &mut Session, ddl: &str, is_concurrent: bool| {
        session.execute(&format!("{ddl}; {fill_sql}"));
        let advice = session.query_text("SELECT advice FROM table_bloat('t') WHERE part = 'heap'");
        assert_eq!(advice.starts_with("REPACK (CONCURRENTLY)"), is_concurrent, "{ddl}: {advice}");
        session.execute(&advice);
        assert_eq!(session.try_query_rows("REPACK (CONCURRENTLY) t").is_ok(), is_concurrent, "{ddl}");
        session.execute("DROP TABLE t");
    };
    let (_cluster, mut session) = start_as_owner();
    for (ddl, is_concurrent) in [
        (keyed_table, true),
        ("CREATE TABLE t (id int NOT NULL UNIQUE); ALTER TABLE t REPLICA IDENTITY USING INDEX t_id_key", true),
        ("CREATE TABLE t (id int NOT NULL UNIQUE)", false),
        ("CREATE TABLE t (id int PRIMARY KEY DEFERRABLE)", false),
        ("CREATE TABLE t (id int PRIMARY KEY); ALTER TABLE t REPLICA IDENTITY FULL", false),
        ("CREATE TABLE t (id int PRIMARY KEY); ALTER TABLE t REPLICA IDENTITY NOTHING", false),
        ("CREATE TABLE t (id int PRIMARY KEY) WITH (user_catalog_table)", false),
        ("CREATE UNLOGGED TABLE t (id int PRIMARY KEY)", false),
        ("CREATE TEMP TABLE t (id int PRIMARY KEY)", false),
    ] {
        check_advice(&mut session, ddl, is_concurrent);
    }
    for settings in ["max_repack_replication_slots = 0", "wal_level = minimal\nmax_wal_senders = 0"] {
        let cluster = Cluster::start_with_settings(settings);
        check_advice(&mut cluster.connect(), keyed_table, false);
    }
}
