//! Executes the SQL examples of the current and of the released manual, with reduced scales and durations.

use std::process::Command;

use crate::support::cluster::{Cluster, run_command};
use crate::support::project_files::{extract_sql_blocks, read_project_file};

/// Release 0.1.0, whose documented SQL must keep working.
const RELEASE_COMMIT: &str = "053b8d940efffeb82201974bb3c8dab3b1bb4e08";

/// Fragments that each page's examples must print for the test's tables.
const EXPECTED_OUTPUT: [(&str, &[&str]); 10] = [
    ("README.md", &["orders|", "\n100000|00:00:", "|done|"]),
    ("getting-started.md", &["orders|dead tuples|", "public.orders", "\n1\n100000|00:00:"]),
    (
        "diagnostics.md",
        &["orders|orders|heap|heap|ok|exact|", "\npg_attribute|50000|", "\nBlack Friday|pg_attribute|50000|"],
    ),
    ("disk.md", &["postgres|table|public.orders|ok|", "\norders|", "|bulk_delete|DELETE|"]),
    ("benchmarks.md", &["tps of run 1", "\nt\n2|", "|done|", "|compare|", "tps of experiment 1, sweep"]),
    ("experiments.md", &["|done|20000 failed inserts", "|plain|", "\nt\n"]),
    ("monitoring.md", &["1\n", "public.orders|"]),
    ("maintenance.md", &["1|orders|compact|", "public.orders|compact|done|", "|0|done"]),
    ("production.md", &["unlogged|f|", "\n100000|00:00:"]),
    ("security.md", &["\n\n\n"]),
];

/// Executes the examples in `markdown` on a new cluster, and checks their output.
/// Returns that output, or `None` if the page has no example to execute.
fn execute_examples(page: &str, markdown: &str) -> Option<String> {
    // The integration tests execute the pg_cron and postgres_fdw examples, with the servers that those require.
    let script: String =
        extract_sql_blocks(markdown).filter(|block| !block.contains("cron.") && !block.contains("fleet.")).collect();
    if script.is_empty() {
        return None;
    }
    let cluster = Cluster::start();
    cluster.connect().execute(
            "CREATE TABLE orders AS SELECT n AS id, to_jsonb(repeat(md5(n::text), 200)) AS items FROM generate_series(1, 12000) n;
             DELETE FROM orders WHERE id % 4 > 0; SELECT lo_create(700001);
             CREATE ROLE bench LOGIN SUPERUSER; CREATE ROLE analyst",
        );
    cluster.connect().execute("CREATE DATABASE shop");
    if script.contains("CREATE EXTENSION pg_bench_lab") {
        cluster.connect().execute("DROP EXTENSION pg_bench_lab");
    }
    let socket_directory = cluster.path().display().to_string();
    let replacements = [
        ("scale => 100", "scale => 1"),
        ("scale => 10", "scale => 1"),
        ("clients => 200", "clients => 20, duration => '0.1s'"),
        ("explain_bloat('orders')", "explain_bloat('orders', '0.1s')"),
        ("explain_bloat('pg_attribute')", "explain_bloat('pg_attribute', '0.1s')"),
        ("traffic_factor => 3", "traffic_factor => 3, observe => '0.1s'"),
        ("'30s'", "'0.1s'"),
        ("'10s'", "'0.1s'"),
        ("\"5s\"", "\"0.05s\""),
        ("\"size\": \"full\"", "\"scale\": 1"),
        ("{\"script\": \"select-only\"}", "{\"script\": \"select-only\", \"duration\": \"0.05s\"}"),
        ("staging.example.com", &socket_directory),
    ];
    let script =
        replacements.iter().fold(script, |script, (original, replacement)| script.replace(original, replacement));
    let psql_output = cluster.run_psql("postgres", &script);
    let (_, fragments) = EXPECTED_OUTPUT.iter().find(|(name, _)| page.ends_with(name)).expect(page);
    for fragment in *fragments {
        assert!(psql_output.contains(fragment), "{page}: no {fragment:?} in\n{psql_output}");
    }
    Some(psql_output)
}

fn run_git(arguments: &[&str]) -> String {
    run_command(Command::new("git").current_dir(env!("CARGO_MANIFEST_DIR")).args(arguments))
}

#[test]
fn documented_sql_examples_execute() {
    let docs = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/docs")).unwrap();
    let pages =
        docs.map(|page| format!("docs/{}", page.unwrap().file_name().display())).filter(|page| page.ends_with(".md"));
    let outputs: Vec<String> = pages
        .chain(["README.md".to_owned()])
        .filter_map(|page| execute_examples(&page, &read_project_file(&page)))
        .collect();
    assert_eq!(outputs.len(), EXPECTED_OUTPUT.len());
    // The first call of unlink_orphaned_large_objects finds one orphan, and unlinks nothing.
    assert!(outputs.iter().any(|output| output.contains("\n1|0|0\n")), "{outputs:?}");
}

#[test]
fn sql_examples_of_released_manual_execute() {
    let paths = run_git(&["ls-tree", "--name-only", RELEASE_COMMIT, "README.md", "docs/"]);
    let mut executed_page_count = 0;
    for page in paths.lines().filter(|path| path.ends_with(".md")) {
        if execute_examples(page, &run_git(&["show", &format!("{RELEASE_COMMIT}:{page}")])).is_some() {
            executed_page_count += 1;
        }
    }
    assert_eq!(executed_page_count, 7);
}
