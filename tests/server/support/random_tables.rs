//! Seeded random schemas and DML histories, as scripts for `scenarios::set_up_schema`.

use rand_xoshiro::Xoshiro256PlusPlus;
use rand_xoshiro::rand_core::{Rng, SeedableRng};

pub struct TestRng(Xoshiro256PlusPlus);

impl TestRng {
    pub fn new(seed: u64) -> Self {
        Self(Xoshiro256PlusPlus::seed_from_u64(seed))
    }

    pub fn next_below(&mut self, upper_bound: usize) -> usize {
        (self.0.next_u64() % upper_bound as u64) as usize
    }

    pub fn next_one_in(&mut self, denominator: usize) -> bool {
        self.next_below(denominator) == 0
    }

    pub fn choose<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.next_below(choices.len())].clone()
    }
}

/// Returns `default_count` seeds, unless `PG_BENCH_LAB_SEEDS` overrides the count.
pub fn get_seeds(default_count: u64) -> std::ops::Range<u64> {
    0..std::env::var("PG_BENCH_LAB_SEEDS").map_or(default_count, |count| count.parse().unwrap())
}

#[derive(Clone)]
struct Column {
    name: String,
    type_name: &'static str,
    /// An expression over `id`.
    value: String,
    is_toastable: bool,
    is_indexable: bool,
}

fn generate_column(rng: &mut TestRng, column_number: usize) -> Column {
    let key = format!("(hashint4(id + {column_number}) & 65535) % {}", rng.choose(&[3, 40, 1000, 60000]));
    let build_random_text = |length: usize| {
        format!("(SELECT string_agg(md5(id || '.' || i), '') FROM generate_series(0, {key} % {length}) i)")
    };
    let (type_name, value, is_toastable, is_indexable) = match rng.next_below(12) {
        0 => ("bool", format!("{key} = 0"), false, true),
        1 => ("int2", format!("{key} % 30000"), false, true),
        2 | 3 => ("int", key, false, true),
        4 => ("bigint", key, false, true),
        5 => ("uuid", format!("md5(({key})::text)::uuid"), false, true),
        6 => ("numeric", format!("({key}) / 7.0"), true, true),
        7 | 8 => ("text", build_random_text(rng.choose(&[1, 3, 9])), true, true),
        9 => ("text", format!("repeat(md5(id::text), {key} % 150)"), true, false),
        10 => ("text", format!("CASE WHEN id % 6 = 0 THEN {} END", build_random_text(170)), true, false),
        _ => ("float8[]", format!("array_fill(id::float8, ARRAY[{key} % 40])"), true, false),
    };
    let value = if rng.next_one_in(3) {
        format!("CASE WHEN id % {} > 0 THEN {value} END", 2 + rng.next_below(5))
    } else {
        value
    };
    Column { name: format!("c{column_number}"), type_name, value, is_toastable, is_indexable }
}

fn generate_storage_change(rng: &mut TestRng, columns: &[Column], has_lz4: bool) -> String {
    let Column { name, is_toastable, is_indexable, .. } = rng.choose(columns);
    match rng.next_below(7) {
        0 => format!("ALTER TABLE t SET (fillfactor = {})", 30 + rng.next_below(71)),
        1 => format!("ALTER TABLE t SET (toast_tuple_target = {})", rng.choose(&[128, 500, 4000, 8160])),
        _ if !is_toastable => "ANALYZE t".to_owned(),
        2 if has_lz4 => format!("ALTER TABLE t ALTER {name} SET COMPRESSION {}", rng.choose(&["lz4", "pglz"])),
        // With PLAIN storage, a large value could exceed the page size.
        3 if is_indexable => format!("ALTER TABLE t ALTER {name} SET STORAGE PLAIN"),
        _ => format!("ALTER TABLE t ALTER {name} SET STORAGE {}", rng.choose(&["MAIN", "EXTERNAL", "EXTENDED"])),
    }
}

fn generate_index(rng: &mut TestRng, columns: &[Column]) -> String {
    let names: Vec<&str> =
        columns.iter().filter(|column| column.is_indexable).map(|column| column.name.as_str()).chain(["id"]).collect();
    let (first, second) = (rng.choose(&names), rng.choose(&names));
    let definition = match rng.next_below(7) {
        0 => format!("UNIQUE INDEX ON t ({first}, id)"),
        1 => format!("INDEX ON t ({first} DESC, {second})"),
        2 => format!("INDEX ON t ({first}) INCLUDE ({second})"),
        3 => format!("INDEX ON t (({first} IS NULL), (id / 50))"),
        _ => format!("INDEX ON t ({first})"),
    };
    let options =
        rng.choose(&["", "", "WITH (fillfactor = 55)", "WITH (fillfactor = 100)", "WITH (deduplicate_items = off)"]);
    format!("CREATE {definition} {options} {}", rng.choose(&["", "", "WHERE id % 3 = 0"]))
}

pub fn generate_script(seed: u64, has_lz4: bool) -> String {
    let rng = &mut TestRng::new(seed);
    let mut columns: Vec<Column> =
        (0..1 + rng.next_below(11)).map(|column_number| generate_column(rng, column_number)).collect();
    let declarations: String = columns.iter().map(|column| format!(", {} {}", column.name, column.type_name)).collect();
    let mut statements = vec![format!("CREATE TABLE t (id int{declarations})")];
    let (mut row_count, mut is_snapshot_held) = (0, false);
    let mut generate_insert = |rng: &mut TestRng, columns: &[Column]| {
        let (first_id, values) =
            (row_count + 1, columns.iter().map(|column| format!(", {}", column.value)).collect::<String>());
        row_count += 500 + rng.next_below(4000);
        format!("INSERT INTO t SELECT id{values} FROM generate_series({first_id}, {row_count}) id")
    };
    statements
        .extend([generate_storage_change(rng, &columns, has_lz4), generate_storage_change(rng, &columns, has_lz4)]);
    statements.extend([generate_index(rng, &columns), generate_insert(rng, &columns), generate_index(rng, &columns)]);
    for column_number in 20..23 + rng.next_below(7) {
        let row_condition = match rng.next_below(3) {
            0 => format!("id BETWEEN {0} AND {0} + {1}", rng.next_below(2000), rng.next_below(2000)),
            _ => format!("id % {} = {}", 2 + rng.next_below(6), rng.next_below(2)),
        };
        let Column { name, value, .. } = rng.choose(&columns);
        statements.push(match rng.next_below(12) {
            0 => generate_insert(rng, &columns),
            1 => format!(
                "BEGIN; {}; UPDATE t SET id = id WHERE {row_condition}; ROLLBACK",
                generate_insert(rng, &columns)
            ),
            2 | 3 => format!("DELETE FROM t WHERE {row_condition}"),
            4 => format!("UPDATE t SET id = id WHERE {row_condition}"),
            5 => format!("UPDATE t SET {name} = {} WHERE {row_condition}", value.replace("id + ", "id + 1 + ")),
            6 => "VACUUM t".to_owned(),
            7 if columns.len() > 1 => {
                format!("ALTER TABLE t DROP {}", columns.remove(rng.next_below(columns.len())).name)
            }
            8 => {
                let added_column = generate_column(rng, column_number);
                let default =
                    if ["text", "int", "bigint"].contains(&added_column.type_name) { "DEFAULT '1234567'" } else { "" };
                columns.push(added_column.clone());
                format!("ALTER TABLE t ADD {} {} {default}", added_column.name, added_column.type_name)
            }
            9 if !std::mem::replace(&mut is_snapshot_held, true) => "HOLD".to_owned(),
            10 if !is_snapshot_held => generate_index(rng, &columns),
            _ => generate_storage_change(rng, &columns, has_lz4),
        });
    }
    statements.join(";\n") + ";\n"
}
