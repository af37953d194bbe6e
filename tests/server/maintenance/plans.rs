//! The actions that plan_maintenance chooses, and its predictions against the real run.

use std::path::Path;

use super::fixtures::*;
use crate::support::cluster::Cluster;
use crate::support::session::Session;

fn create_rewrite_only_table(session: &mut Session, name: &str) {
    session.execute(&format!(
        "CREATE TABLE {name} AS SELECT id, repeat('x', 500) AS dropped FROM generate_series(1, 8000) id; ALTER TABLE {name} DROP dropped"
    ));
}

#[test]
fn chooses_the_cheapest_action_and_writes_nothing() {
    let (_cluster, mut session) = start_cluster("");
    for (name, deleted_percent) in [("sparse", 70), ("healthy", 0), ("tail", 0), ("indexed", 0)] {
        create_bloated_table(&mut session, name, 20_000, deleted_percent);
    }
    create_rewrite_only_table(&mut session, "keyless");
    create_rewrite_only_table(&mut session, "keyed");
    session.execute(
        "ALTER TABLE keyed ADD PRIMARY KEY (id); DELETE FROM tail WHERE id > 8000;
         CREATE INDEX loose ON indexed (id, key) WITH (fillfactor = 15); ALTER INDEX loose RESET (fillfactor);
         CREATE INDEX invalid ON healthy (body, id); UPDATE pg_index SET indisvalid = false WHERE indexrelid = 'invalid'::regclass",
    );
    let plan_sql = |arguments: &str| {
        format!("SELECT step, relation, action FROM plan_maintenance(min_gain_bytes => '1MB'{arguments})")
    };
    let steps = ["1|invalid|drop_index", "2|tail|truncate", "3|sparse|compact"].join("\n");
    let has_repack = session.get_major_version() >= 19;
    let (online_steps, locking_steps) = match has_repack {
        true => (
            "4|keyed|repack_concurrently\n5|loose|reindex_concurrently\n|keyless|none",
            "keyed|repack_concurrently\nkeyless|rewrite",
        ),
        false => ("4|loose|reindex_concurrently\n|keyless|none\n|keyed|none", "keyed|rewrite\nkeyless|rewrite"),
    };
    let list_actions = |steps: &str| {
        let mut actions: Vec<String> = steps.lines().map(|line| line.split_once('|').unwrap().1.to_owned()).collect();
        actions[3..].sort();
        actions
    };
    assert_eq!(list_actions(&session.query_text(&plan_sql(""))), list_actions(&format!("{steps}\n{online_steps}")));
    // The first call has set the catalogs' hint bits.
    session.execute("BEGIN READ ONLY");
    let position = get_wal_position(&mut session);
    let locking_sql = "SELECT relation, action FROM plan_maintenance(NULL, '1MB', NULL, true) WHERE relation::text LIKE 'key%' ORDER BY relation::text";
    session.assert_query(locking_sql, locking_steps);
    session.assert_query("SELECT txid_current_if_assigned()", "");
    // The background writer may log the running transactions.
    assert!(get_wal_position(&mut session) - position < 200.0);
    session.execute("COMMIT");

    // The rebuild fits only after the earlier steps have freed space.
    assert!(session.query_text(&plan_sql(", max_disk_bytes => 0")).contains("loose|reindex_concurrently"));
    session.assert_query(&plan_sql(", rel => 'indexed', max_disk_bytes => '100kB'"), "");
    session.assert_query("CALL run_maintenance('indexed', '1MB', '100kB')", "0|0|partial");

    // Only the name of the extension matters to the plan.
    session.execute("BEGIN; UPDATE pg_extension SET extname = 'pg_repack' WHERE extname = 'amcheck'");
    let commands = session.query_text(
        "SELECT substring(caveat FROM 'pg_repack .*') FROM plan_maintenance(NULL, '1MB') WHERE caveat ~ 'pg_repack'",
    );
    assert_eq!(
        commands,
        if has_repack { "" } else { "pg_repack --no-kill-backend --dbname='postgres' --table='public.keyed'" }
    );
    session.execute("ROLLBACK");

    session.execute("SET search_path = ''");
    for statement in session.query_rows("SELECT statement FROM public.plan_maintenance(NULL, '1MB', NULL, true)") {
        session.execute(&statement);
    }
    session.assert_query("SELECT count(*) FROM public.plan_maintenance(NULL, '1MB', NULL, true)", "0");
}

fn sum_file_sizes(directory: &Path) -> u64 {
    let entries = std::fs::read_dir(directory).into_iter().flatten().flatten();
    let get_size = |entry: std::fs::DirEntry| match entry.metadata() {
        Ok(metadata) if metadata.is_dir() => sum_file_sizes(&entry.path()),
        metadata => metadata.map_or(0, |metadata| metadata.len()),
    };
    entries.map(get_size).sum()
}

/// Runs the plan of `table`, which must have one step, and returns the most extra disk space that was seen.
fn run_and_measure_peak(cluster: &Cluster, session: &mut Session, table: &str) -> f64 {
    let base_directory = cluster.path().join("data/base");
    let directories = [
        base_directory.join(session.query_text("SELECT oid FROM pg_database WHERE datname = current_database()")),
        base_directory.join("pgsql_tmp"),
    ];
    let measure = || directories.iter().map(|directory| sum_file_sizes(directory)).sum::<u64>();
    let (start_bytes, mut peak_bytes) = (measure(), 0);
    let (_, call) =
        start_call(cluster, &format!("CALL run_maintenance('{table}', '1MB', allow_exclusive_lock => true)"));
    while !call.is_finished() {
        peak_bytes = peak_bytes.max(measure());
        std::thread::sleep(std::time::Duration::from_millis(1));
    }
    let summary = call.join().unwrap().unwrap();
    assert!(summary.starts_with("1|") && summary.ends_with("done"), "{table}: {summary}");
    peak_bytes.saturating_sub(start_bytes) as f64
}

#[test]
fn predictions_match_the_run() {
    /// A new page in the log or in a catalog, which no prediction includes.
    const LOG_BYTES: f64 = 50_000.0;
    /// The fixed margin for the sort of an index build, and what sampling the files may miss.
    const FIXED_BYTES: f64 = 400_000.0;
    let (cluster, mut session) = start_cluster("wal_level = replica");
    create_bloated_table(&mut session, "sparse", 30_000, 70);
    create_bloated_table(&mut session, "dense", 60_000, 30);
    create_bloated_table(&mut session, "tail", 30_000, 0);
    create_bloated_table(&mut session, "indexed", 30_000, 0);
    create_bloated_toast_table(&mut session, "documents", 1500);
    create_rewrite_only_table(&mut session, "narrowed");
    session.execute_script(
        "DELETE FROM tail WHERE id > 10000; CREATE INDEX loose ON indexed (id, body) WITH (fillfactor = 40); ALTER INDEX loose RESET (fillfactor);\n\
         VACUUM dense, indexed",
    );
    for table in ["sparse", "dense", "tail", "indexed", "documents", "narrowed"] {
        // Half of the steps write a full-page image of every page that they change.
        if table == "dense" {
            session.execute("CHECKPOINT");
        }
        let mut peak_bytes = run_and_measure_peak(&cluster, &mut session, table);
        if table == "narrowed" {
            // Its copy exists beside it too briefly for the sampling.
            peak_bytes = peak_bytes.max(session.query_number("SELECT pg_total_relation_size('narrowed')"));
        }
        let row = session.query_text(
            "SELECT predicted_gain_bytes::float8 / freed_bytes, predicted_wal_bytes::float8 / wal_bytes, predicted_peak_disk_bytes,
                    extract(epoch FROM predicted_duration) / extract(epoch FROM duration), wal_bytes
             FROM bench_lab.maintenance_log ORDER BY step_id DESC LIMIT 1",
        );
        let [gain_ratio, wal_ratio, predicted_peak_bytes, duration_ratio, _] =
            *row.split('|').map(|column| column.parse().unwrap()).collect::<Vec<f64>>()
        else {
            panic!("{row}")
        };
        let context = format!("{table}: {row}, peak {peak_bytes}");
        assert!((0.95..1.05).contains(&gain_ratio) && (0.7..1.3).contains(&wal_ratio), "{context}");
        assert!(
            peak_bytes <= predicted_peak_bytes + LOG_BYTES && predicted_peak_bytes <= 1.5 * peak_bytes + FIXED_BYTES,
            "{context}"
        );
        // Other tests share the CPUs, so scripts/benchmark checks the factor of 2 on an idle server.
        assert!((0.1..4.0).contains(&duration_ratio), "{context}");
    }
}

#[test]
fn compaction_is_planned_with_its_final_heap_and_postponed_under_a_holder() {
    let (cluster, mut session) = start_cluster("");
    // The heap shrinks below min_parallel_table_scan_size, so its index is then sorted in memory.
    session.execute_script(
        "CREATE TABLE t AS SELECT id, md5(id::text) AS key FROM generate_series(1, 150000) id; DELETE FROM t WHERE id % 10 < 3;
         VACUUM t;\nCREATE INDEX i ON t (key)",
    );
    let plan_sql = "SELECT peak_disk_bytes FROM plan_maintenance('t', '1MB')";
    let predicted_bytes = session.query_number(plan_sql);
    let mut holder = cluster.connect();
    holder.hold_snapshot();
    session.execute("SELECT txid_current()");
    session.execute("SELECT pg_sleep(3)");
    session.assert_query(plan_sql, "");
    session.assert_query("CALL run_maintenance('t', '1MB')", "0|0|partial");
    holder.execute("COMMIT");
    let ratio = predicted_bytes / run_and_measure_peak(&cluster, &mut session, "t");
    // The plan expects leaf splits that bottom-up deletion avoids since 14. With sort files, the ratio would be above 4.
    assert!((1.0..3.5).contains(&ratio), "{ratio}");
}
