//! Compaction of seeded random schemas under concurrent clients, each of whose transactions also changes a twin table.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::fixtures::*;
use crate::support::cluster::{Cluster, WAIT_TIMEOUT, wait_until};
use crate::support::random_tables::{TestRng, get_seeds};
use crate::support::session::Session;

const ISOLATION_LEVELS: [&str; 3] = ["READ COMMITTED", "REPEATABLE READ", "SERIALIZABLE"];
const ID_COUNT: usize = 2400;
const DIFFERENCE_SQL: &str =
    "SELECT count(*) FROM ((TABLE t EXCEPT ALL TABLE twin) UNION ALL (TABLE twin EXCEPT ALL TABLE t)) difference";
/// An index, and a condition that it serves.
const OTHER_INDEXES: [(&str, &str); 5] = [
    ("hash (counter)", "counter = 0"),
    ("gin (tags)", "tags && '{0, 1, 2}'"),
    ("gist (point(id, counter))", "point(id, counter) <@ box '(0, 0), (9000, 9000)'"),
    ("spgist (int4range(-id, 1))", "int4range(-id, 1) @> -900"),
    ("brin ((id + 1)) WITH (pages_per_range = 2)", "id + 1 BETWEEN 1500 AND 2300"),
];

struct Schema {
    has_key: bool,
    is_logged: bool,
    has_foreign_key: bool,
    /// One in this many rows has an external value.
    toast_interval: usize,
}

impl Schema {
    /// The low bits of `seed` give the first seeds every kind of table.
    fn create(session: &mut Session, seed: u64) -> Self {
        let mut rng = TestRng::new(seed);
        let (is_partitioned, is_logged, has_key) = (seed % 3 == 1, seed % 3 != 2, seed % 4 != 2);
        let schema = Self {
            has_key,
            is_logged,
            has_foreign_key: has_key && is_logged,
            toast_interval: rng.choose(&[4, 10, 50]),
        };
        let (persistence, fillfactor) = (if is_logged { "" } else { "UNLOGGED" }, rng.choose(&[100, 100, 70]));
        let columns = "id int NOT NULL, counter int, body text, dropped text, tags int[], span int4range,
                       doubled int GENERATED ALWAYS AS (counter * 2) STORED";
        let mut statements = vec![format!(
            "DROP TABLE IF EXISTS child, t, twin; CREATE TABLE twin ({columns}); CREATE INDEX ON twin (id)"
        )];
        let leaves = if is_partitioned { vec!["t0", "t1"] } else { vec!["t"] };
        if is_partitioned {
            statements.push(format!("CREATE TABLE t ({columns}) PARTITION BY HASH (id)"));
            statements.extend((0..2).map(|remainder| {
                format!("CREATE TABLE t{remainder} PARTITION OF t FOR VALUES WITH (MODULUS 2, REMAINDER {remainder})")
            }));
        } else {
            statements.push(format!("CREATE {persistence} TABLE t ({columns})"));
        }
        for leaf in leaves {
            statements
                .push(format!("ALTER TABLE {leaf} SET (fillfactor = {fillfactor}), ALTER body SET STORAGE EXTERNAL"));
            if has_key {
                let timing = rng.choose(&["", "DEFERRABLE", "DEFERRABLE INITIALLY DEFERRED"]);
                statements.push(format!("ALTER TABLE {leaf} ADD EXCLUDE USING gist (span WITH &&) {timing}, ADD UNIQUE (span) DEFERRABLE INITIALLY DEFERRED"));
            }
        }
        statements
            .push(if has_key { "ALTER TABLE t ADD PRIMARY KEY (id)" } else { "CREATE INDEX ON t (id)" }.to_owned());
        statements.push("CREATE INDEX ON t (doubled, length(body)) WHERE id % 2 = 0".to_owned());
        for table in ["t", "twin"] {
            statements.push(format!(
                "{} FROM generate_series(1, {ID_COUNT}) id; DELETE FROM {table} WHERE abs(hashint4(id + {seed}) % 100) < 65;
                 ALTER TABLE {table} DROP dropped, ADD added int DEFAULT 7",
                schema.build_insert(table)
            ));
        }
        statements.extend(OTHER_INDEXES.map(|(definition, _)| format!("CREATE INDEX ON t USING {definition}")));
        if schema.has_foreign_key {
            statements.push("CREATE TABLE child (id int REFERENCES t ON UPDATE CASCADE ON DELETE CASCADE)".to_owned());
        }
        statements.push(
            "CREATE TRIGGER for_rows AFTER INSERT OR UPDATE OR DELETE ON t FOR EACH ROW EXECUTE FUNCTION reject_workers();
             CREATE TRIGGER for_statements BEFORE UPDATE ON t EXECUTE FUNCTION reject_workers();
             CREATE CONSTRAINT TRIGGER deferred AFTER UPDATE ON t INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION reject_workers()"
                .to_owned(),
        );
        session.execute(&statements.join("; "));
        schema
    }

    /// Requires a FROM clause with a column `id`.
    fn build_insert(&self, table: &str) -> String {
        format!(
            "INSERT INTO {table} (id, counter, body, tags, span) SELECT id, 0, repeat(md5(id::text), CASE WHEN id % {} = 0 THEN 70 + id % 90 ELSE id % 9 END),
                    ARRAY[id % 5], int4range(id, id + 1)",
            self.toast_interval
        )
    }

    fn build_change(&self, table: &str, operation: usize, id: usize) -> String {
        let insert = format!("{} FROM (SELECT {id} AS id) new", self.build_insert(table));
        let insert_if_missing = format!("{insert} WHERE NOT EXISTS (SELECT FROM {table} WHERE id = {id})");
        let increment = format!("UPDATE {table} SET counter = counter + 1 WHERE id = {id}");
        match operation {
            0 => insert_if_missing,
            1 => format!("DELETE FROM {table} WHERE id = {id}"),
            2 if self.has_key && table == "t" => {
                format!("{insert} ON CONFLICT (id) DO UPDATE SET counter = t.counter + 1")
            }
            2 => format!("{increment}; {insert_if_missing}"),
            3 => format!("SELECT FROM {table} WHERE id = {id} FOR UPDATE; SELECT pg_sleep(0.005); {increment}"),
            4 => format!(
                "SELECT FROM {table} WHERE id = {id} FOR SHARE; SAVEPOINT s; {increment}; SELECT pg_sleep(0.005); ROLLBACK TO s"
            ),
            5 if self.has_foreign_key && table == "t" => {
                format!("INSERT INTO child SELECT id FROM t WHERE id = {id}; SELECT pg_sleep(0.005)")
            }
            5 => format!("SELECT FROM {table} WHERE id = {id} FOR KEY SHARE"),
            6 => format!("UPDATE {table} SET body = reverse(body) WHERE id = {id}"),
            7 => format!("UPDATE {table} SET added = added + 1 WHERE id = {id}"),
            _ => increment,
        }
    }

    /// Each client has its own ids, so it can conflict only with the compaction. Returns its number of commits.
    fn run_client(&self, mut session: Session, client_index: usize, seed: u64, is_stopped: &AtomicBool) -> u32 {
        let (mut rng, mut commit_count) = (TestRng::new(seed * 10 + client_index as u64), 0);
        while !is_stopped.load(Relaxed) {
            let (operation, id) = (rng.next_below(9), rng.next_below(ID_COUNT / 3) * 3 + client_index);
            let changes = ["t", "twin"].map(|table| self.build_change(table, operation, id)).join("; ");
            match session
                .try_query_rows(&format!("BEGIN ISOLATION LEVEL {}; {changes}; COMMIT", ISOLATION_LEVELS[client_index]))
            {
                Ok(_) => commit_count += 1,
                Err(error) if client_index > 0 && error.code().is_some_and(|sqlstate| sqlstate.code() == "40001") => {
                    session.execute("ROLLBACK")
                }
                Err(error) => panic!("seed {seed}, client {client_index}: {changes}\n{error:?}"),
            }
            std::thread::sleep(Duration::from_millis(2));
        }
        commit_count
    }
}

fn read_with_old_snapshots(mut session: Session, is_stopped: &AtomicBool) {
    while !is_stopped.load(Relaxed) {
        session.hold_snapshot();
        std::thread::sleep(Duration::from_millis(150));
        assert_eq!(compute_checksum(&mut session, "t"), compute_checksum(&mut session, "twin"));
        session.execute("COMMIT");
        std::thread::sleep(Duration::from_millis(100));
    }
}

fn assert_table_is_intact(session: &mut Session, seed: u64) {
    assert_eq!(session.query_text(DIFFERENCE_SQL), "0", "seed {seed}");
    assert_no_corruption(session);
    session.execute("SET enable_seqscan = off; SET enable_indexscan = off; SET jit = off");
    for (definition, condition) in OTHER_INDEXES {
        let build_query = |table| format!("SELECT count(*), sum(id) FROM {table} WHERE {condition}");
        assert!(
            session.query_text(&format!("EXPLAIN {}", build_query("t"))).contains("Bitmap Index Scan"),
            "{definition}"
        );
        assert_eq!(
            session.query_text(&build_query("t")),
            session.query_text(&build_query("twin")),
            "seed {seed}, {definition}"
        );
    }
    session.execute("RESET ALL");
}

fn wait_for_replay(primary: &mut Session, standby: &Cluster) {
    let position = primary.query_text("SELECT pg_logical_emit_message(true, 'flush', '')");
    let (mut session, sql) = (standby.connect(), format!("SELECT pg_last_wal_replay_lsn() >= '{position}'"));
    wait_until("the standby has caught up", 2 * WAIT_TIMEOUT, || session.query_text(&sql) == "t");
}

/// PG_BENCH_LAB_SEEDS sets the number of schemas.
#[test]
fn concurrent_clients_lose_no_update() {
    let (cluster, mut session) = start_cluster("deadlock_timeout = 100ms");
    session.execute(
        "CREATE FUNCTION reject_workers() RETURNS trigger LANGUAGE plpgsql AS $$
         BEGIN ASSERT current_setting('application_name') <> 'pg_bench_lab'; RETURN NULL; END $$",
    );
    let standby = cluster.start_standby("");
    for seed in get_seeds(3) {
        let (schema, is_stopped) = (&Schema::create(&mut session, seed), &AtomicBool::new(false));
        // The worker inherits this setting. For all sessions, its full-page images would dominate the test's duration.
        session.execute("SET wal_consistency_checking = 'all'");
        let (result, commit_counts) = std::thread::scope(|scope| {
            let clients = [0, 1, 2].map(|index| {
                let client = cluster.connect();
                scope.spawn(move || schema.run_client(client, index, seed, is_stopped))
            });
            scope.spawn(|| read_with_old_snapshots(cluster.connect(), is_stopped));
            let result = session.try_query_rows("CALL compact_table('t')");
            is_stopped.store(true, Relaxed);
            (result, clients.map(|client| client.join().unwrap()))
        });
        let summary: Vec<f64> = result.unwrap()[0].split('|').take(3).map(|column| column.parse().unwrap()).collect();
        assert!(summary[1] < 0.8 * summary[0] && summary[2] > 200.0, "seed {seed}: {summary:?}");
        assert!(commit_counts.iter().all(|&count| count > 0), "seed {seed}: {commit_counts:?}");
        session.execute("RESET wal_consistency_checking");
        assert_table_is_intact(&mut session, seed);
        wait_for_replay(&mut session, &standby);
        if schema.is_logged {
            assert_table_is_intact(&mut standby.connect(), seed);
        }
    }
}
