//! Compares the TOAST reports with the server's functions, toastinfo and actual rewrites.

use crate::support::cluster::Cluster;
use crate::support::session::Session;

/// Defines `words()`, which returns about `length` characters in which each MD5 hash is repeated `repeats` times.
const WORDS_FUNCTION_SQL: &str = "CREATE FUNCTION words(seed int, length int, repeats int) RETURNS text LANGUAGE sql AS
    $$ SELECT string_agg(repeat(md5(seed || '.' || i), repeats), ' ') FROM generate_series(0, length / 32 / repeats) i $$";

fn start_with_words_function() -> (Cluster, Session) {
    let cluster = Cluster::start();
    let mut session = cluster.connect();
    session.execute(WORDS_FUNCTION_SQL);
    session.use_pglz();
    (cluster, session)
}

fn insert_rows(session: &mut Session, id_range: &str) {
    session.execute(&format!(
        "INSERT INTO t (id, plain, bytes, doc, list, named)
         SELECT n, body, body::bytea, jsonb_build_object('body', body), string_to_array(body, ' '), body
         FROM generate_series({id_range}) n, words(n, (ARRAY[NULL, 0, 200, 1500, 3000, 30000])[1 + n % 6], 1 + n % 5 * 3) body"
    ));
}

#[test]
fn compression_audit_matches_server_functions() {
    let (cluster, mut session) = start_with_words_function();
    session.execute_script(
        "CREATE DOMAIN story AS text;
         CREATE TABLE t (id int, gone text DEFAULT 'x', plain text, bytes bytea, doc jsonb, list text[], named story) PARTITION BY RANGE (id);
         CREATE TABLE low PARTITION OF t FOR VALUES FROM (0) TO (300);
         ALTER TABLE low ALTER bytes SET STORAGE EXTERNAL, ALTER named SET STORAGE MAIN",
    );
    insert_rows(&mut session, "1, 200");
    session.execute(
        "ALTER TABLE t DROP gone, ADD late text DEFAULT repeat('l', 300); CREATE TABLE high PARTITION OF t DEFAULT",
    );
    if session.has_lz4() {
        session.execute("SET default_toast_compression = lz4");
    }
    insert_rows(&mut session, "201, 500");
    session.execute_script("DELETE FROM t WHERE id % 7 = 0;\nBEGIN; UPDATE t SET plain = 'x'; ROLLBACK");

    // The audit must ignore uncommitted changes, and changes committed after its MVCC snapshot.
    let (mut open_transaction, mut later_writer) = (cluster.connect(), cluster.connect());
    open_transaction.execute("BEGIN; DELETE FROM t WHERE id % 10 = 1");
    insert_rows(&mut open_transaction, "501, 530");
    session.hold_snapshot();
    later_writer.execute("UPDATE t SET plain = NULL WHERE id % 10 = 2; SELECT count(*) FROM t");
    session.execute("UPDATE t SET doc = '{}' WHERE id % 10 = 3; SET min_parallel_table_scan_size = 0");

    let has_toastinfo =
        session.query_number("SELECT count(*) FROM pg_available_extensions WHERE name = 'toastinfo'") == 1.0;
    if has_toastinfo {
        session.execute("CREATE EXTENSION toastinfo");
    }
    let columns =
        session.query_rows("SELECT relation, column_name FROM toast_compression_audit('t') WHERE status = 'ok'");
    assert_eq!(columns.len(), 12);
    for (table, column) in columns.iter().filter_map(|row| row.split_once('|')) {
        let build_count_sql = |condition: String| format!("count(*) FILTER (WHERE {condition})");
        let count_by_method = |name| build_count_sql(format!("pg_column_compression({column}) = '{name}'"));
        let count_by_storage = |pattern| build_count_sql(format!("pg_toastinfo({column})::text ~ '{pattern}'"));
        let mut expression_pairs = vec![
            ("null_values", build_count_sql(format!("{column} IS NULL"))),
            ("stored_bytes", format!("sum(pg_column_size({column}))")),
            ("inline_plain + inline_compressed + external_plain + external_compressed", format!("count({column})")),
            (
                "raw_bytes",
                match column {
                    "doc" | "list" => format!("sum(pg_column_size(bench_lab.uncompressed({column})) - 4)"),
                    _ => format!("sum(octet_length({column}))"),
                },
            ),
        ];
        if session.get_major_version() >= 14 {
            expression_pairs.extend([("pglz_values", count_by_method("pglz")), ("lz4_values", count_by_method("lz4"))]);
        }
        if has_toastinfo {
            expression_pairs.extend([
                ("inline_compressed", count_by_storage("inline.* compressed")),
                ("external_plain", count_by_storage("toasted.*uncompressed")),
                ("external_compressed", count_by_storage("toasted.* compressed")),
            ]);
        }
        let (audit_expressions, reference_expressions): (Vec<_>, Vec<_>) = expression_pairs.into_iter().unzip();
        let expected = session.query_text(&format!("SELECT {} FROM {table}", reference_expressions.join(", ")));
        session.assert_query(
            &format!(
                "SELECT {} FROM toast_compression_audit('{table}') WHERE column_name = '{column}'",
                audit_expressions.join(", ")
            ),
            &expected,
        );
    }
}

#[test]
fn compression_audit_reads_no_toast_page_and_waits_for_no_lock() {
    let (cluster, mut session) = start_with_words_function();
    session.execute("CREATE TABLE t AS SELECT words(n, 20000, 3) AS body FROM generate_series(1, 50) n; CREATE TABLE busy (body text)");
    let mut locker = cluster.connect();
    locker.execute("BEGIN; LOCK busy");
    let blocks_fetched_sql = "SELECT pg_stat_get_xact_blocks_fetched(reltoastrelid) FROM pg_class WHERE relname = 't'";
    let mut reader = cluster.connect();
    reader.execute("BEGIN");
    reader.assert_query(
        "SELECT relation, status, external_compressed FROM toast_compression_audit()",
        "t|ok|50\nbusy|locked|",
    );
    reader.assert_query(blocks_fetched_sql, "0");
    reader.use_pglz();
    let advice = reader.query_text("SELECT advice FROM toast_compression_audit('t')");
    assert_eq!(advice.contains("lz4 is not available"), !reader.has_lz4(), "{advice}");
    assert_eq!(reader.query_rows(&advice).len(), 3);
    assert!(reader.query_number(blocks_fetched_sql) > 0.0);
}

#[test]
fn compression_trial_matches_actual_rewrite() {
    let (_cluster, mut session) = start_with_words_function();
    // On these versions, the first conversion is to the method that the values already have.
    if session.get_major_version() >= 18 {
        session.execute("SET default_toast_compression = lz4");
    }
    session.execute_script(
        "CREATE TABLE t (id int PRIMARY KEY, other text, doc jsonb, \"Odd one\" varchar(900000) COLLATE \"C\" DEFAULT 'x');
         INSERT INTO t SELECT n, words(n, n % 3 * 900, 1), to_jsonb(string_to_array(body, ' ')), body FROM generate_series(1, 2500) n, \
             words(n, CASE WHEN n % 500 = 0 THEN 800000 ELSE nullif(n % 9, 0) * n % 7000 END, 2 + n % 4) body;
         CREATE TABLE parted (LIKE t) PARTITION BY HASH (id);
         CREATE TABLE part_0 PARTITION OF parted FOR VALUES WITH (MODULUS 2, REMAINDER 0);
         CREATE TABLE part_1 PARTITION OF parted FOR VALUES WITH (MODULUS 2, REMAINDER 1);
         INSERT INTO parted SELECT * FROM t WHERE id < 700;
         CREATE VIEW in_use AS SELECT doc FROM t",
    );
    let has_lz4 = session.has_lz4();
    for (table, column) in [("t", "doc"), ("t", "Odd one"), ("parted", "Odd one")] {
        let checksum_sql = format!("SELECT sum(hashtext(t::text)), pg_collation_for(min(\"Odd one\")) FROM {table} t");
        let initial_checksum = session.query_text(&checksum_sql);
        for method in ["lz4", "none", "pglz"] {
            let from_clause = format!(
                "FROM toast_compression_trial('{table}', '{column}', sample => 0.7, seed => 1) WHERE method = '{method}'"
            );
            if method == "lz4" && !has_lz4 {
                session.assert_query(
                    &format!("SELECT available, stored_bytes, note LIKE 'lz4 is not available%' {from_clause}"),
                    "f||t",
                );
                continue;
            }
            let predicted_bytes = session.query_number(&format!("SELECT stored_bytes {from_clause}"));
            let rewrite_sql = session.query_text(&format!("SELECT rewrite_sql {from_clause}"));
            assert_eq!(rewrite_sql.contains(" TYPE "), (table, column) == ("t", "Odd one"), "{rewrite_sql}");
            session.execute(&rewrite_sql);
            let actual_bytes = session.query_number(&format!("SELECT sum(pg_column_size(\"{column}\")) FROM {table}"));
            assert!(
                (predicted_bytes / actual_bytes - 1.0).abs() < 0.03,
                "{table}.{column} with {method}: predicted {predicted_bytes} bytes, actual {actual_bytes}"
            );
            let setting = if method == "none" { "external".to_owned() } else { format!("extended {method}") };
            session.assert_query(
                &format!(
                    "SELECT DISTINCT storage || CASE WHEN storage = 'external' THEN '' ELSE ' ' || declared_method END, pglz_values > 0, lz4_values > 0
                     FROM toast_compression_audit('{table}') WHERE column_name = '{column}'"
                ),
                &format!("{setting}|{}", match method { "none" => "f|f", "pglz" => "t|f", _ => "f|t" }),
            );
        }
        session.assert_query(&checksum_sql, &initial_checksum);
    }
}

#[test]
fn compression_trial_reports_growth_and_insufficient_sample() {
    let (_cluster, mut session) = start_with_words_function();
    session.execute("CREATE TABLE t AS SELECT words(n, 4000, 1 + n % 2 * 30) AS body FROM generate_series(1, 4000) n");
    let build_from_clause =
        |sample| format!("FROM toast_compression_trial('t', 'body', sample => {sample}, seed => 1)");
    session.assert_query(
        &format!(
            "SELECT change_percent, error_percent, compress_ms > 0 {} WHERE method = 'pglz'",
            build_from_clause(1.0)
        ),
        "0|0|t",
    );
    session.assert_query(
        &format!("SELECT change_percent > 80, note {} WHERE method = 'none'", build_from_clause(1.0)),
        "t|",
    );
    session.execute("ALTER TABLE t ALTER body SET STORAGE EXTERNAL; UPDATE t SET body = body || ''");
    session.assert_query(
        &format!("SELECT note {} WHERE method = 'pglz'", build_from_clause(0.01)),
        "the sample is too small: specify a larger sample",
    );
}

#[test]
fn reading_values_requires_select_privilege() {
    let (cluster, mut admin) = start_with_words_function();
    admin.execute_script(
        "CREATE ROLE monitor LOGIN IN ROLE pg_monitor;
         CREATE TABLE t AS SELECT 'a'::text AS open, 'b'::text AS secret;
         CREATE TABLE guarded (body text) PARTITION BY LIST (body);
         CREATE TABLE guarded_all PARTITION OF guarded DEFAULT;
         GRANT SELECT (open) ON t TO monitor; GRANT SELECT ON guarded TO monitor",
    );
    let mut monitor = cluster.connect_as("monitor", "postgres");
    let audit_sql = "SELECT column_name, status, raw_bytes FROM toast_compression_audit()";
    monitor.assert_query(audit_sql, "open|ok|1\nsecret|denied|\nbody|ok|0");
    monitor.assert_error("SELECT toast_compression_trial('t', 'secret')", "42501", "secret");
    monitor.assert_query("SELECT stored_bytes FROM toast_compression_trial('t', 'open') WHERE method = 'pglz'", "2");
    admin.execute("ALTER TABLE guarded ENABLE ROW LEVEL SECURITY");
    monitor.assert_query(audit_sql, "open|ok|1\nsecret|denied|\nbody|denied|");
    monitor.assert_error("SELECT toast_compression_trial('guarded_all', 'body')", "42501", "row security");
}

#[test]
fn partition_column_requires_select_on_partition_or_ancestor() {
    let (cluster, mut admin) = start_with_words_function();
    admin.execute_script(
        "CREATE ROLE monitor LOGIN IN ROLE pg_monitor;
         CREATE SCHEMA closed;
         CREATE TABLE top (a text, b text, c text, d text) PARTITION BY LIST (a);
         CREATE TABLE closed.middle PARTITION OF top DEFAULT PARTITION BY LIST (b);
         CREATE TABLE leaf (gone text, d text, c text, b text, a text);
         ALTER TABLE leaf DROP gone;
         ALTER TABLE closed.middle ATTACH PARTITION leaf DEFAULT",
    );
    let mut monitor = cluster.connect_as("monitor", "postgres");
    for (change, expected_columns) in [
        ("GRANT SELECT (a) ON top TO monitor", "a"),
        ("GRANT SELECT (b) ON leaf TO monitor", "a,b"),
        ("GRANT SELECT (c) ON closed.middle TO monitor", "a,b"),
        ("GRANT USAGE ON SCHEMA closed TO monitor", "a,b,c"),
        ("ALTER TABLE top ENABLE ROW LEVEL SECURITY; GRANT SELECT ON top TO monitor", "b,c"),
        ("ALTER ROLE monitor BYPASSRLS", "a,b,c,d"),
        ("ALTER TABLE closed.middle DETACH PARTITION leaf", "b"),
    ] {
        admin.execute(change);
        let audited_columns_sql =
            "SELECT string_agg(column_name, ',' ORDER BY column_name) FROM toast_compression_audit('leaf')";
        assert_eq!(
            monitor.query_text(&format!("{audited_columns_sql} WHERE status = 'ok'")),
            expected_columns,
            "{change}"
        );
        monitor.assert_query(audited_columns_sql, "a,b,c,d");
    }
}

#[test]
fn dead_values_retain_toast_oids_until_vacuum() {
    let (_cluster, mut session) = start_with_words_function();
    session.execute("CREATE TABLE t AS SELECT n, words(n, 9000, 1) AS a, words(-n, n % 2 * 5000, 1) AS b FROM generate_series(1, 600) n");
    let toast_relation = session.query_text("SELECT relation FROM toast_oid_usage('t')");
    session.assert_query(&format!("SELECT count(DISTINCT chunk_id) FROM {toast_relation}"), "900");
    session.execute("DELETE FROM t WHERE n > 200");
    session.assert_query(
        "SELECT table_name, oids_taken, round(percent_of_limit * 1e6) FROM toast_oid_usage()",
        "t|900|21",
    );
    session.execute("VACUUM t");
    session.assert_query(&format!("SELECT oids_taken FROM toast_oid_usage('{toast_relation}')"), "300");
}

#[test]
fn fetching_external_values_dirties_no_page() {
    let cluster = Cluster::start();
    let mut session = cluster.connect();
    session.execute_script(
        "CREATE TABLE document AS SELECT id, (SELECT string_agg(md5(i::text || id), '') FROM generate_series(1, 80) i) AS body
             FROM generate_series(1, 1000) id; SELECT lo_create(0);
         DELETE FROM document WHERE id % 2 = 0",
    );
    let file_checksums_sql = "SELECT md5(pg_read_binary_file(pg_relation_filepath(oid))) FROM pg_class WHERE relname ~ ('document'::regclass::oid || '|^document')";
    session.execute("CHECKPOINT");
    let initial_checksums = session.query_rows(file_checksums_sql);
    session.execute_script(
        "SELECT table_bloat('document'), lo_orphans(), toast_compression_trial('document', 'body');\nCHECKPOINT",
    );
    assert_eq!(initial_checksums.len(), 3);
    assert_eq!(session.query_rows(file_checksums_sql), initial_checksums);
}

#[test]
fn rewrite_sql_releases_exclusive_lock_and_is_omitted_when_unsafe() {
    let (cluster, mut session) = start_with_words_function();
    let build_from_clause =
        |table: &str| format!("FROM toast_compression_trial('{table}', 'body') WHERE method = 'none'");
    session.execute_script(
        "CREATE TABLE t (id int, body text UNIQUE); INSERT INTO t VALUES (1, repeat('abc', 1500)), (2, 'short');
         CREATE TABLE logged AS TABLE t; CREATE VIEW in_use AS TABLE logged; CREATE PUBLICATION events FOR TABLE logged;
         CREATE TABLE tagged AS SELECT ARRAY[body] AS body FROM t; CREATE INDEX ON tagged USING gin (body);
         CREATE TABLE odd AS SELECT body AS found FROM t; CREATE VIEW odd_in_use AS TABLE odd",
    );
    session.assert_query(&format!("SELECT rewrite_sql, note ~ '^an index' {}", build_from_clause("tagged")), "|t");
    let sql =
        session.query_text("SELECT rewrite_sql FROM toast_compression_trial('odd', 'found') WHERE method = 'none'");
    session.execute(&sql);
    session.assert_query(&format!("SELECT rewrite_sql, note ~ '^an index' {}", build_from_clause("t")), "|t");
    session
        .assert_query(&format!("SELECT rewrite_sql, note ~ 'replica identity' {}", build_from_clause("logged")), "|t");
    session.execute_script(
        "ALTER TABLE logged REPLICA IDENTITY FULL; CREATE TABLE seen_locks (mode text);
         CREATE FUNCTION record_locks() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN \
             INSERT INTO seen_locks SELECT mode FROM pg_locks WHERE relation = TG_RELID; RETURN NULL; END $$;
         CREATE TRIGGER record_locks AFTER UPDATE ON logged EXECUTE FUNCTION record_locks()",
    );
    let sql = session.query_text(&format!("SELECT rewrite_sql {}", build_from_clause("logged")));
    assert!(["MVCC", "free disk", "replication"].iter().all(|cost| sql.contains(cost)), "{sql}");
    let mut reader = cluster.connect();
    reader.execute("BEGIN; TABLE logged");
    session.assert_error(&sql, "55P03", "lock timeout");
    reader.execute("COMMIT");
    session.execute(&sql);
    session.assert_query("TABLE seen_locks", "RowExclusiveLock");
    session.assert_query(
        &format!("SELECT rewrite_sql !~ 'UPDATE', note ~ '^no stored value' {}", build_from_clause("logged")),
        "t|t",
    );
}

#[test]
fn external_storage_advice_is_weighted_by_bytes() {
    let (_cluster, mut session) = start_with_words_function();
    let advice_sql = "SELECT advice FROM toast_compression_audit('t')";
    session.execute("CREATE TABLE t AS SELECT words(n, 3200, 1) AS body FROM generate_series(1, 1000) n");
    let statement = session.query_text(advice_sql);
    session.execute(&format!("BEGIN; {statement}"));
    session.assert_query("SELECT storage FROM toast_compression_audit('t')", "external");
    session.execute("ROLLBACK; INSERT INTO t SELECT repeat('abc', 1000000)");
    assert!(!session.query_text(advice_sql).contains("EXTERNAL"));
}
