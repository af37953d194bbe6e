//! What a built-in workload defines: its schema, its data and its scripts.

use super::init_options::InitOptions;

pub struct BuiltinScript {
    /// Unique among all workloads.
    pub name: &'static str,
    pub text: &'static str,
}

/// In the methods that build SQL, `schema` is a quoted identifier.
pub trait BuiltinWorkload {
    fn name(&self) -> &'static str;

    /// A partition's name must be that of its table, followed by `_` and a number.
    fn list_tables(&self) -> &'static [&'static str];

    fn build_create_sql(&self, schema: &str, options: &InitOptions) -> Vec<String>;

    /// Populates the empty tables. Progress is reported between statements.
    fn build_load_sql(&self, schema: &str, options: &InitOptions) -> Vec<String>;

    fn build_primary_key_sql(&self, schema: &str) -> Vec<String>;

    fn build_foreign_key_sql(&self, schema: &str) -> Vec<String>;

    /// The rows that are loaded into the largest table.
    fn count_rows(&self, scale: i64) -> i64;

    /// The table whose row count is the scale.
    fn get_scale_table(&self) -> &'static str;

    /// The first is the default.
    fn list_scripts(&self) -> &'static [BuiltinScript];

    /// A script that gives each run of a sweep or a comparison the same initial state. It must also succeed on a standby.
    fn get_reset_script(&self) -> &'static str;
}
