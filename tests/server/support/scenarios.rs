//! Tables that bloat estimators are known to get wrong. Each script creates a table `t`, and possibly others.

use super::cluster::Cluster;
use super::session::Session;

pub struct Scenario {
    pub name: &'static str,
    pub script: &'static str,
    /// A relation, and the `cause` that table_bloat must report for it.
    pub expected_cause: (&'static str, &'static str),
}

/// `HOLD` takes an MVCC snapshot in a second session, which holds back the xmin horizon.
pub const SCENARIOS: &[Scenario] = &[
    Scenario {
        name: "padding between columns",
        script: "CREATE TABLE t (a bool, b float8, c int2, d timestamptz, e bool, f bigint);
                 INSERT INTO t SELECT false, n, 1, now(), true, n FROM generate_series(1, 20000) n;
                 VACUUM t",
        expected_cause: ("t", ""),
    },
    Scenario {
        name: "B-trees with and without deduplication",
        script: "CREATE TABLE t AS SELECT n AS id, n % 7 AS k, (n % 7)::numeric AS amount FROM generate_series(1, 60000) n;
                 CREATE INDEX merged ON t (k);
                 CREATE INDEX unmerged ON t (k) WITH (deduplicate_items = off);
                 CREATE INDEX unmergeable ON t (amount);
                 CREATE INDEX merged_later ON t (k) WITH (deduplicate_items = off);
                 ALTER INDEX merged_later RESET (deduplicate_items);
                 DELETE FROM t WHERE id % 4 = 0;
                 VACUUM t",
        expected_cause: ("merged_later", "missed deduplication"),
    },
    Scenario {
        name: "NULLs in a unique index, which only VACUUM FULL deduplicates",
        script: "CREATE TABLE t AS SELECT CASE WHEN n % 9 = 0 THEN n END AS code FROM generate_series(1, 30000) n;
                 ALTER TABLE t ADD UNIQUE (code)",
        expected_cause: ("t_code_key", "missed deduplication"),
    },
    Scenario {
        name: "a queue table",
        script: "CREATE TABLE t (id bigint PRIMARY KEY);
                 INSERT INTO t SELECT generate_series(1, 60000);
                 DELETE FROM t WHERE id < 55000;
                 VACUUM t",
        expected_cause: ("t_pkey", "deleted index pages"),
    },
    Scenario {
        name: "a dropped column",
        script: "CREATE TABLE t AS SELECT n AS id, repeat(md5(n::text), 7) AS gone, n % 3 AS kept FROM generate_series(1, 9000) n;
                 ALTER TABLE t DROP gone;
                 VACUUM t",
        expected_cause: ("t", "a dropped column"),
    },
    Scenario {
        name: "failed inserts",
        script: "CREATE TABLE t (id serial PRIMARY KEY, login text UNIQUE, note text);
                 INSERT INTO t (login) SELECT n FROM generate_series(1, 500) n;
                 DO $$ BEGIN FOR n IN 1..3000 LOOP BEGIN INSERT INTO t (login, note) VALUES (1 + n % 500, repeat('n', 90)); \
                 EXCEPTION WHEN unique_violation THEN END; END LOOP; END $$;
                 INSERT INTO t (login) VALUES ('last')",
        expected_cause: ("t", "failed inserts"),
    },
    Scenario {
        name: "a column added with a default",
        script: "CREATE TABLE t AS SELECT generate_series(1, 20000) AS id;
                 ALTER TABLE t ADD remark text DEFAULT repeat('r', 70)",
        expected_cause: ("t", "a column added with a default"),
    },
    Scenario {
        name: "fillfactors",
        script: "CREATE TABLE roomy WITH (fillfactor = 40) AS SELECT n, md5(n::text) FROM generate_series(1, 9000) n;
                 CREATE INDEX ON roomy (n) WITH (fillfactor = 40);
                 CREATE TABLE t AS TABLE roomy;
                 ALTER TABLE t SET (fillfactor = 40)",
        expected_cause: ("t", "a lower fillfactor"),
    },
    Scenario {
        name: "deletes and updates with the xmin horizon held back",
        script: "CREATE TABLE t (id int PRIMARY KEY, hits int, body text) WITH (fillfactor = 70);
                 INSERT INTO t SELECT n, 0, md5(n::text) FROM generate_series(1, 20000) n;
                 HOLD;
                 UPDATE t SET hits = 1 WHERE id % 10 = 0;
                 DELETE FROM t WHERE id % 5 > 1;
                 VACUUM t",
        expected_cause: ("t", "dead tuples not yet removable"),
    },
    Scenario {
        name: "non-B-tree indexes",
        script: "CREATE TABLE t AS SELECT n AS id, ARRAY[n % 80, n] AS tags, point(n % 151, n % 163) AS at FROM generate_series(1, 32000) n;
                 CREATE INDEX ON t USING gin (tags);
                 CREATE INDEX ON t USING gist (at);
                 CREATE INDEX ON t USING spgist (at);
                 CREATE INDEX ON t USING hash (id);
                 CREATE INDEX ON t USING brin (id);
                 DELETE FROM t WHERE id % 4 > 0;
                 VACUUM t",
        expected_cause: ("t", "free space"),
    },
    Scenario {
        name: "partitions, one of them empty",
        script: "CREATE TABLE t (id int PRIMARY KEY, body text) PARTITION BY RANGE (id);
                 CREATE TABLE low PARTITION OF t FOR VALUES FROM (0) TO (9000);
                 CREATE TABLE high PARTITION OF t FOR VALUES FROM (9000) TO (20000) PARTITION BY HASH (id);
                 CREATE TABLE high_0 PARTITION OF high FOR VALUES WITH (MODULUS 1, REMAINDER 0);
                 CREATE TABLE rest PARTITION OF t DEFAULT;
                 INSERT INTO t SELECT n, md5(n::text) FROM generate_series(1, 18000) n;
                 DELETE FROM low WHERE id % 9 > 0",
        expected_cause: ("low", "dead tuples"),
    },
    Scenario {
        name: "deletes after the last ANALYZE, with no VACUUM",
        script: "CREATE TABLE t (id int PRIMARY KEY, body text);
                 INSERT INTO t SELECT n, md5(n::text) FROM generate_series(1, 20000) n;
                 ANALYZE t;
                 DELETE FROM t WHERE id % 6 > 0;
                 CREATE MATERIALIZED VIEW copy AS SELECT generate_series(1, 5000)",
        expected_cause: ("t_pkey", "dead tuples"),
    },
    Scenario {
        name: "TOAST bloat, with chunk_id not in heap order",
        script: "CREATE TABLE t (id int PRIMARY KEY, body text);
                 ALTER TABLE t ALTER body SET STORAGE EXTERNAL;
                 INSERT INTO t SELECT n, rpad('', 2200 + n % 3 * 2000, md5(n::text)) FROM generate_series(1, 3000) n;
                 UPDATE t SET id = -id WHERE id % 7 < 3;
                 DELETE FROM t WHERE id % 2 = 0;
                 VACUUM t",
        expected_cause: ("(SELECT reltoastrelid FROM pg_class WHERE relname = 't')", "free space"),
    },
    Scenario {
        name: "external values that a rewrite compresses",
        script: "CREATE TABLE t (id int, body text);
                 ALTER TABLE t ALTER body SET STORAGE EXTERNAL;
                 INSERT INTO t SELECT n, repeat(md5(n::text), 100 + n) FROM generate_series(1, 400) n;
                 ALTER TABLE t ALTER body SET STORAGE EXTENDED",
        expected_cause: ("(SELECT reltoastrelid FROM pg_class WHERE relname = 't')", "older storage settings"),
    },
    Scenario {
        name: "recently dead incompressible external values, after a compressible inline value",
        script: "CREATE TABLE t (id int, body text);
                 ALTER TABLE t ALTER body SET STORAGE PLAIN; INSERT INTO t VALUES (0, repeat('x', 3000));
                 ALTER TABLE t ALTER body SET STORAGE EXTENDED;
                 INSERT INTO t SELECT n, (SELECT string_agg(md5(n || '.' || i), '') FROM generate_series(1, 99) i) FROM generate_series(1, 300) n;
                 HOLD;
                 DELETE FROM t WHERE id > 0",
        expected_cause: ("(SELECT reltoastrelid FROM pg_class WHERE relname = 't')", "dead tuples not yet removable"),
    },
    Scenario {
        name: "a TOAST relation that a rewrite drops",
        script: "CREATE TABLE t AS SELECT n, (SELECT string_agg(md5(n || '.' || i), '') FROM generate_series(1, 99) i) AS body \
                 FROM generate_series(1, 300) n;
                 ALTER TABLE t DROP body",
        expected_cause: ("(SELECT reltoastrelid FROM pg_class WHERE relname = 't')", "a dropped column"),
    },
    Scenario {
        name: "tuples that leave unusable free space on each page",
        script: "CREATE UNLOGGED TABLE t (id int, body text);
                 INSERT INTO t SELECT n, rpad('', 1620, md5(n::text)) FROM generate_series(1, 900) n",
        expected_cause: ("t", ""),
    },
    Scenario {
        name: "pages full of line pointers, and pages preallocated by bulk extension",
        script: "CREATE TABLE t ();
                 INSERT INTO t SELECT FROM generate_series(1, 9000);
                 CREATE TABLE loaded AS SELECT n, md5(n::text) FROM generate_series(1, 90000) n",
        expected_cause: ("t", ""),
    },
];

/// Executes `script` in a new schema `work`. If it contains `HOLD`, `snapshot_holder` is left in a transaction.
pub fn set_up_schema(script: &str, session: &mut Session, snapshot_holder: &mut Session) {
    snapshot_holder.execute("ROLLBACK");
    session.execute("DROP SCHEMA IF EXISTS work CASCADE; CREATE SCHEMA work; SET search_path = work, public");
    for (index, part) in script.split("HOLD;\n").enumerate() {
        if index > 0 {
            snapshot_holder.hold_snapshot();
        }
        session.execute_script(part);
    }
}

/// Sets up each scenario and calls `check` on it.
pub fn for_each_scenario(mut check: impl FnMut(&Scenario, &mut Session, &mut Session)) {
    let cluster = Cluster::start();
    let (mut session, mut snapshot_holder) = (cluster.connect(), cluster.connect());
    for scenario in SCENARIOS {
        set_up_schema(scenario.script, &mut session, &mut snapshot_holder);
        check(scenario, &mut session, &mut snapshot_holder);
    }
}
