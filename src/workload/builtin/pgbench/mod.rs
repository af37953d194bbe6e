//! pgbench's tables and built-in scripts. The scripts generate the same random numbers and access the same rows.

use super::definition::{BuiltinScript, BuiltinWorkload};
use super::init_options::{InitOptions, PartitionMethod};

const TABLES: [&str; 4] = ["pgbench_accounts", "pgbench_branches", "pgbench_history", "pgbench_tellers"];
const ACCOUNTS_PER_BRANCH: i64 = 100_000;
const TELLERS_PER_BRANCH: i64 = 10;
/// From this scale on, `aid` is a bigint.
const SCALE_32BIT_THRESHOLD: i64 = 20_000;
/// Each INSERT generates the accounts of this many branches, so that progress can be reported.
const BRANCHES_PER_INSERT: i64 = 10;

pub struct Pgbench;

fn qualify_tables(schema: &str) -> [String; 4] {
    TABLES.map(|table| format!("{schema}.{table}"))
}

impl BuiltinWorkload for Pgbench {
    fn name(&self) -> &'static str {
        "pgbench"
    }

    fn list_tables(&self) -> &'static [&'static str] {
        &TABLES
    }

    fn build_create_sql(&self, schema: &str, options: &InitOptions) -> Vec<String> {
        let [accounts, branches, history, tellers] = qualify_tables(schema);
        let (create_command, with_clause) = (
            if options.unlogged { "CREATE UNLOGGED TABLE" } else { "CREATE TABLE" },
            format!("WITH (fillfactor = {})", options.fillfactor),
        );
        let aid_type = if options.scale >= SCALE_32BIT_THRESHOLD { "bigint" } else { "int" };
        let columns = format!("(aid {aid_type} NOT NULL, bid int, abalance int, filler char(84))");
        let mut statements = vec![
            format!(
                "{create_command} {history} (tid int, bid int, aid {aid_type}, delta int, mtime timestamp, filler char(22))"
            ),
            format!(
                "{create_command} {tellers} (tid int NOT NULL, bid int, tbalance int, filler char(84)) {with_clause}"
            ),
            format!("{create_command} {branches} (bid int NOT NULL, bbalance int, filler char(88)) {with_clause}"),
            match options.partition_method {
                _ if options.partitions == 0 => format!("{create_command} {accounts} {columns} {with_clause}"),
                PartitionMethod::Range => format!("CREATE TABLE {accounts} {columns} PARTITION BY RANGE (aid)"),
                PartitionMethod::Hash => format!("CREATE TABLE {accounts} {columns} PARTITION BY HASH (aid)"),
            },
        ];
        for partition_number in 1..=options.partitions {
            let partition_size = (options.scale * ACCOUNTS_PER_BRANCH + options.partitions - 1) / options.partitions;
            let format_bound = |partition_number| match partition_number {
                0 => "MINVALUE".to_owned(),
                _ if partition_number == options.partitions => "MAXVALUE".to_owned(),
                _ => (partition_number * partition_size + 1).to_string(),
            };
            let bound_clause = match options.partition_method {
                PartitionMethod::Range => {
                    format!("FROM ({}) TO ({})", format_bound(partition_number - 1), format_bound(partition_number))
                }
                PartitionMethod::Hash => {
                    format!("WITH (MODULUS {}, REMAINDER {})", options.partitions, partition_number - 1)
                }
            };
            statements.push(format!("{create_command} {accounts}_{partition_number} PARTITION OF {accounts} FOR VALUES {bound_clause} {with_clause}"));
        }
        statements
    }

    fn build_load_sql(&self, schema: &str, options: &InitOptions) -> Vec<String> {
        let [accounts, branches, _, tellers] = qualify_tables(schema);
        let build_series_sql =
            |first, last| format!("(SELECT pg_catalog.generate_series({first}, {last})) numbers (n)");
        let mut statements = vec![
            format!("INSERT INTO {branches} SELECT n, 0 FROM {}", build_series_sql(1, options.scale)),
            format!(
                "INSERT INTO {tellers} SELECT n, (n - 1) / {TELLERS_PER_BRANCH} + 1, 0 FROM {}",
                build_series_sql(1, options.scale * TELLERS_PER_BRANCH)
            ),
        ];
        statements.extend((0..options.scale).step_by(BRANCHES_PER_INSERT as usize).map(|branch_offset| {
            let series_sql = build_series_sql(
                branch_offset * ACCOUNTS_PER_BRANCH + 1,
                options.scale.min(branch_offset + BRANCHES_PER_INSERT) * ACCOUNTS_PER_BRANCH,
            );
            format!("INSERT INTO {accounts} SELECT n, (n - 1) / {ACCOUNTS_PER_BRANCH} + 1, 0, '' FROM {series_sql}")
        }));
        statements
    }

    fn build_primary_key_sql(&self, schema: &str) -> Vec<String> {
        let [accounts, branches, _, tellers] = qualify_tables(schema);
        let keys = [(branches, "bid"), (tellers, "tid"), (accounts, "aid")];
        keys.map(|(table, key)| format!("ALTER TABLE {table} ADD PRIMARY KEY ({key})")).into()
    }

    fn build_foreign_key_sql(&self, schema: &str) -> Vec<String> {
        let [accounts, branches, history, tellers] = &qualify_tables(schema);
        let keys = [
            (tellers, "bid", branches),
            (accounts, "bid", branches),
            (history, "bid", branches),
            (history, "tid", tellers),
            (history, "aid", accounts),
        ];
        keys.map(|(table, key, parent)| format!("ALTER TABLE {table} ADD FOREIGN KEY ({key}) REFERENCES {parent}"))
            .into()
    }

    fn count_rows(&self, scale: i64) -> i64 {
        scale * ACCOUNTS_PER_BRANCH
    }

    fn get_scale_table(&self) -> &'static str {
        "pgbench_branches"
    }

    fn list_scripts(&self) -> &'static [BuiltinScript] {
        &[
            BuiltinScript { name: "tpcb-like", text: include_str!("tpcb_like.sql") },
            BuiltinScript { name: "simple-update", text: include_str!("simple_update.sql") },
            BuiltinScript { name: "select-only", text: include_str!("select_only.sql") },
        ]
    }

    fn get_reset_script(&self) -> &'static str {
        include_str!("reset.sql")
    }
}
