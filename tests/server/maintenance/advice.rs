//! Advice and alerts prefer the online action wherever it works.

use super::fixtures::*;
use crate::support::session::Session;

fn get_advice(session: &mut Session, table: &str) -> String {
    session.query_text(&format!("SELECT advice FROM public.table_bloat('public.{table}') WHERE advice IS NOT NULL"))
}

#[test]
fn advice_and_alerts_prefer_compaction() {
    let (cluster, mut session) = start_cluster("");
    for table in ["\"it's\"", "published", "narrowed"] {
        create_bloated_table(&mut session, table, 20_000, 60);
    }
    session.execute(
        "CREATE PUBLICATION everything FOR TABLE published; ALTER TABLE narrowed DROP body;
         UPDATE bench_lab.thresholds SET warning = 1 WHERE name = 'table_bloat'",
    );
    for table in ["published", "narrowed"] {
        let advice = get_advice(&mut session, table);
        assert!(advice.starts_with("VACUUM (FULL") || advice.starts_with("REPACK"), "{advice}");
    }
    let advice = get_advice(&mut session, "\"it''s\"");
    assert!(
        advice.starts_with("CALL public.compact_table('public.\"it''s\"'); -- frees ")
            && advice.contains("bench_grant"),
        "{advice}"
    );
    session.execute("SELECT bloat_snapshot()");
    session.assert_query("SELECT advice FROM bloat_alerts() WHERE kind = 'table_bloat' AND relation ~ 'it.s'", &advice);

    let summary =
        cluster.run_psql("postgres", &format!("SET search_path = ''; SELECT $advice${advice}$advice$ \\gexec"));
    let sizes: Vec<f64> = summary.split('|').take(2).map(|size| size.parse().unwrap()).collect();
    let predicted_bytes = session
        .query_number(&format!("SELECT pg_size_bytes(substring($advice${advice}$advice$ FROM 'frees ([^;]*);'))"));
    assert!((1.0..1.05).contains(&((sizes[0] - sizes[1]) / predicted_bytes)), "{summary} {advice}");
    assert_eq!(get_advice(&mut session, "\"it''s\""), "");
}

#[test]
fn advice_for_a_partition_tree_runs_maintenance_on_its_root() {
    let (_cluster, mut session) = start_cluster("");
    session.execute(&format!(
        "CREATE TABLE root (id int, body text) PARTITION BY HASH (id);
         CREATE TABLE even PARTITION OF root FOR VALUES WITH (MODULUS 2, REMAINDER 0);
         CREATE TABLE odd PARTITION OF root FOR VALUES WITH (MODULUS 2, REMAINDER 1);
         INSERT INTO root SELECT id, repeat('x', 200) FROM generate_series(1, 12000) id; DELETE FROM root WHERE {};
         UPDATE bench_lab.thresholds SET warning = 1 WHERE name = 'table_bloat'",
        build_random_condition(70)
    ));
    session.execute("SELECT bloat_snapshot()");
    let advice = session.query_text("SELECT advice FROM get_disk_usage() WHERE object ~ 'root$'");
    assert!(advice.starts_with("CALL public.run_maintenance('public.root', "), "{advice}");
    session.assert_query(
        "SELECT advice FROM bloat_alerts() WHERE kind = 'table_bloat' AND relation = 'public.root'",
        &advice,
    );
    session.execute("SET search_path = ''");
    let summary = session.query_text(&advice);
    assert!(summary.starts_with("2|") && summary.ends_with("done"), "{summary}");
}
