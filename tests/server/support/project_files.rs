//! Reads the project's files, and the SQL examples in its manual.

pub fn read_project_file(name: &str) -> String {
    std::fs::read_to_string(format!("{}/{name}", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

pub fn extract_sql_blocks(markdown: &str) -> impl Iterator<Item = &str> {
    markdown.split("```").filter_map(|block| block.strip_prefix("sql\n"))
}

/// Returns the first SQL block of `page` that contains `fragment`.
pub fn find_sql_block(page: &str, fragment: &str) -> String {
    extract_sql_blocks(&read_project_file(page)).find(|block| block.contains(fragment)).unwrap().to_owned()
}
