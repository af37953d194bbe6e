//! The definitions that are embedded from src/experiments/builtin.

use std::fs;
use std::path::Path;

use crate::support::cluster::Cluster;

#[test]
fn each_directory_is_in_the_catalog_and_passes_the_checks_of_a_user_definition() {
    let cluster = Cluster::start();
    let mut session = cluster.connect();
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src/experiments/builtin");
    let list_paths = |directory: &Path| fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path());
    let mut directory_count = 0;
    for directory in list_paths(&root).filter(|path| path.is_dir()) {
        let name = directory.file_name().unwrap().display();
        let catalog_row = format!("bench_lab.experiment_catalog WHERE is_built_in AND name = '{name}'");
        session.assert_query(
            &format!("SELECT count(bench_define_experiment('copy', definition)) FROM {catalog_row}"),
            "1",
        );
        for path in list_paths(&directory).filter(|path| path.extension().is_some_and(|extension| extension == "sql")) {
            let text = fs::read_to_string(&path).unwrap();
            let is_used = session.query_text(&format!(
                "SELECT to_jsonb($file${}$file$::text) IN (SELECT jsonb_path_query(definition, 'strict $.**')) FROM {catalog_row}",
                text.trim_end()
            ));
            assert_eq!(is_used, "t", "the manifest does not reference {}", path.display());
        }
        directory_count += 1;
    }
    session.assert_query(
        "SELECT count(*) FROM bench_lab.experiment_catalog WHERE is_built_in",
        &directory_count.to_string(),
    );
}

#[test]
fn backup_role_with_select_privilege_can_read_the_catalog() {
    let cluster = Cluster::start();
    let mut admin = cluster.connect();
    // pg_read_all_data has the same privileges, but PostgreSQL 13 lacks it.
    admin.execute("CREATE ROLE reader LOGIN; SELECT bench_grant('reader', 'backup'); GRANT SELECT ON bench_lab.experiment_catalog TO reader");
    let query = "SELECT name, md5(definition::text) FROM bench_lab.experiment_catalog";
    assert_eq!(cluster.connect_as("reader", "postgres").query_rows(query), admin.query_rows(query));
}
