//! False positive rate of findings on seeded noise, their power on a known effect, and their error messages.

use crate::support::cluster::Cluster;
use crate::support::html;
use crate::support::session::Session;

/// Matches a finding that makes a recommendation or reports a peak.
const CLAIM_PATTERN: &str =
    r"peaks|highest|had the most throughput,|Memory leaks|\m(Set|Use|Dump with|try|lower|drop it|reuse)\M|pool";
const MAX_FALSE_POSITIVE_PERCENT: f64 = 5.0;

/// Lognormal, with a standard deviation of 10%. The same key gives the same value on any server.
const NOISE_FUNCTION: &str = "
    CREATE FUNCTION public.draw_noise(VARIADIC key text[]) RETURNS float8 LANGUAGE sql IMMUTABLE AS $$
        SELECT exp(0.1 * sqrt(-2 * ln((('x' || left(hash, 8))::bit(32)::bigint + 1) / 2 ^ 32))
                       * cos(2 * pi() * ('x' || right(hash, 8))::bit(32)::bigint / 2 ^ 32))
        FROM md5(key::text) hash $$";

struct Simulation {
    name: &'static str,
    /// Each metric's true value, for every variant and x.
    metrics: &'static str,
    /// Overrides the definition's variants or values of x.
    grid: &'static str,
    /// A factor on the true values with which the finding must match `CLAIM_PATTERN`. `None` if it never matches.
    effect: Option<&'static str>,
}

const SCALING_EFFECT: Option<&str> = Some("CASE WHEN x > 8 THEN 0.3 ELSE 1 END");
const SIMULATIONS: [Simulation; 12] = [
    Simulation {
        name: "analyze_prefetch",
        metrics: r#"{"analyze_ms": 1000, "cached_percent": 1}"#,
        grid: "{}",
        effect: Some("CASE WHEN x < 5 THEN 3 ELSE 1 END"),
    },
    Simulation {
        name: "backend_memory",
        metrics: r#"{"cache_bytes": 5e5, "total_bytes": 2e6, "private_bytes": 3e6, "CacheMemoryContext.context_bytes": 1e6}"#,
        grid: "{}",
        effect: Some("1 + x / 300"),
    },
    Simulation {
        name: "bulk_load",
        metrics: r#"{"total_ms": 900, "generate_ms": 300, "vacuum_ms": 300, "keys_ms": 300, "generate_wal_bytes": 1e7,
                     "vacuum_wal_bytes": 1e7, "keys_wal_bytes": 1e7, "generate_wal_buffers_full": 50}"#,
        grid: "{}",
        effect: None,
    },
    Simulation { name: "connection_scaling", metrics: r#"{"tps": 1e4}"#, grid: "{}", effect: SCALING_EFFECT },
    Simulation {
        name: "failed_inserts",
        metrics: r#"{"dead_tuples": 2e4, "xids": 2e4, "wal_bytes": 1e7, "sequence_values": 2e4, "entries_pkey_entries": 2e4,
                     "by_amount_entries": 2e4, "by_note_entries": 2e4, "by_keys_and_amount_entries": 2e4,
                     "by_text_key_entries": 2e4, "by_number_key_entries": 2e4}"#,
        grid: "{}",
        effect: Some("(variant <> 'on_conflict')::int"),
    },
    Simulation { name: "idle_connections", metrics: r#"{"tps": 1e4}"#, grid: "{}", effect: SCALING_EFFECT },
    Simulation {
        name: "jit_leak",
        metrics: r#"{"resident_bytes": 3e7}"#,
        grid: r#"{"x": [1, 50, 100, 150, 200, 250, 300, 350, 400, 450, 500, 550, 600, 650, 700, 750, 800, 850, 900, 950, 1000]}"#,
        effect: Some("CASE variant WHEN 'inlining' THEN 2 ^ (x / 200) ELSE 1 END"),
    },
    Simulation {
        name: "large_objects",
        metrics: r#"{"version": 0, "ms": 900, "memory_bytes": 2e7, "estimated_memory_bytes": 2e7, "toc_entries": 25000,
                     "directory_ms": 900, "directory_files": 25000, "orphans": 25000}"#,
        grid: r#"{"variants": ["16", "17"]}"#,
        effect: Some("CASE variant WHEN '17' THEN 0.1 ELSE 1 END"),
    },
    Simulation {
        name: "soak",
        metrics: r#"{"transactions": 2e5, "tps": 1e4, "early_tps": 1e4, "late_tps": 1e4, "noise_tps": 1400, "growth_bytes": 1e7,
                     "index_growth_bytes": 1e6, "wal_bytes": 1e8, "live_tuple_percent": 80, "dead_bytes_percent": 2,
                     "autovacuum_count": 2, "update_mean_ms": 0.1, "update_stddev_ms": 0.1}"#,
        grid: "{}",
        effect: None,
    },
    Simulation {
        name: "temp_table_bloat",
        metrics: r#"{"pg_attribute.growth_bytes": 4e6, "pg_attribute.index_growth_bytes": 1e6, "pg_attribute.projected_bytes": 4e6,
                     "pg_attribute.given_back_bytes": 4e6, "pg_attribute.index_given_back_bytes": 0}"#,
        grid: "{}",
        effect: None,
    },
    Simulation {
        name: "toast_compression",
        metrics: r#"{"scan_end_tps": 100, "scan_end_transactions": 15, "size_bytes": 5e6, "pglz_after_copy": 100, "pglz_after_cast": 0}"#,
        grid: "{}",
        effect: Some("CASE variant WHEN 'lz4' THEN 2 ELSE 1 END"),
    },
    Simulation { name: "txid_scaling", metrics: r#"{"tps": 1e4}"#, grid: "{}", effect: SCALING_EFFECT },
];

fn get_trial_count() -> u64 {
    std::env::var("PG_BENCH_LAB_SEEDS").map_or(100, |count| count.parse::<u64>().unwrap().max(100))
}

/// Creates the SQL function `get_finding(experiment_id)` from the finding of built-in experiment `name`, with the
/// default parameters.
fn create_finding_function(session: &mut Session, name: &str) {
    let catalog_row = format!("bench_lab.experiment_catalog WHERE name = '{name}'");
    let mut sql = session.query_text(&format!("SELECT definition ->> 'finding' FROM {catalog_row}"));
    for parameter in session
        .query_rows(&format!("SELECT key, value -> 'default' FROM jsonb_each((SELECT parameters FROM {catalog_row}))"))
    {
        let (key, value) = parameter.split_once('|').unwrap();
        sql = sql.replace(&format!(":{key}"), value);
    }
    let sql = sql.replace(":experiment_id", "$1").replace(":loaded", "200");
    session.execute(&format!(
        "CREATE OR REPLACE FUNCTION get_finding(bigint) RETURNS text LANGUAGE plpgsql AS $body$ BEGIN RETURN ({sql}); END $body$"
    ));
}

/// Stores `trial_count` experiments of the default size, and returns the percentage whose finding matches
/// `CLAIM_PATTERN`.
fn measure_claim_percent(session: &mut Session, simulation: &Simulation, factor: &str, trial_count: u64) -> f64 {
    let Simulation { name, metrics, grid, .. } = simulation;
    session.execute(&format!(
        r#"TRUNCATE bench_lab.experiment_store CASCADE;
           INSERT INTO bench_lab.experiment_store (experiment_id, token, owner, name, outcome, started_at, host)
           SELECT id, 0, current_user, '{name}', 'done', now(), '{{"cores": 2}}' FROM generate_series(1, {trial_count}) id;
           INSERT INTO bench_lab.measurement_store (experiment_id, variant, x, repeat, metric, value, server)
           SELECT id, variant, x, repeat, key, CASE key WHEN 'version' THEN variant::float8
                  ELSE value::float8 * ({factor}) * draw_noise(name, id::text, variant, x::text, repeat::text, key) END, 'PostgreSQL'
           FROM bench_lab.experiment_catalog, generate_series(1, {trial_count}) id, jsonb_each_text('{metrics}'),
                generate_series(1, coalesce((parameters #>> '{{repeats, default}}')::int, 1)) repeat,
                jsonb_array_elements_text(coalesce('{grid}'::jsonb -> 'variants',
                    nullif(jsonb_path_query_array(definition, '$.variants[*].name'), '[]'), '["only"]')) variants (variant),
                jsonb_array_elements_text(coalesce('{grid}'::jsonb -> 'x', parameters -> (definition ->> 'x') -> 'default', '[null]')) xs (text),
                LATERAL (SELECT xs.text::float8) typed (x)
           WHERE name = '{name}';
           ANALYZE bench_lab.experiment_store, bench_lab.measurement_store;
           DROP TABLE IF EXISTS findings;
           CREATE TABLE findings AS SELECT get_finding(id) AS finding FROM generate_series(1, {trial_count}) id"#
    ));
    // format() prints NULL as an empty string, so look for missing values between the words.
    session.assert_query(r"SELECT coalesce(finding, 'NULL') FROM findings WHERE (finding ~ '\.$' AND finding !~ ' [ ,;)]| \.( |$)') IS NOT TRUE LIMIT 1", "");
    session.query_number(&format!("SELECT 100 * avg((finding ~ '{CLAIM_PATTERN}')::int) FROM findings"))
}

#[test]
fn built_in_findings_detect_effects_with_bounded_false_positive_rate() {
    let cluster = Cluster::start_with_settings("jit = off");
    let mut session = cluster.connect();
    session.execute(NOISE_FUNCTION);
    let names = SIMULATIONS.map(|simulation| simulation.name).join("\n");
    session.assert_query("SELECT name FROM bench_lab.experiment_catalog ORDER BY 1", &names);
    for simulation in &SIMULATIONS {
        create_finding_function(&mut session, simulation.name);
        let noise_percent = measure_claim_percent(&mut session, simulation, "1", get_trial_count());
        let effect_percent =
            simulation.effect.map(|effect| measure_claim_percent(&mut session, simulation, effect, 10));
        let summary = format!("{}: {noise_percent}% on noise, {effect_percent:?}% on an effect", simulation.name);
        println!("{summary}");
        assert!(noise_percent <= MAX_FALSE_POSITIVE_PERCENT, "{summary}");
        assert!(effect_percent.is_none_or(|percent| percent >= 90.0), "{summary}");
    }
}

/// An experiment that defines no finding uses the sweep finding, and its probe can return seeded tps values.
#[test]
fn sweep_finding_has_bounded_false_positive_rate() {
    let cluster = Cluster::start();
    let mut session = cluster.connect();
    session.execute(NOISE_FUNCTION);
    session.execute(
        r#"SELECT bench_define_experiment('noise', jsonb_build_object(
               'scratch', 'none', 'parameters', '{"repeats": {"default": 3}, "growth": {"default": 1}}'::jsonb,
               'probes', $$SELECT jsonb_agg(jsonb_build_object('x', x, 'tps', 1000 * :growth ^ x * draw_noise(:experiment_id::text, :repeat::text, x::text)))
                           FROM generate_series(1, 4) x$$))"#,
    );
    for _ in 0..get_trial_count() {
        session.execute("CALL bench_experiment('noise')");
    }
    let percent = session
        .query_number(&format!("SELECT 100 * avg((finding ~ '{CLAIM_PATTERN}')::int) FROM bench_lab.experiments"));
    println!("sweep: {percent}% on noise");
    assert!(percent <= MAX_FALSE_POSITIVE_PERCENT, "{percent}");

    let row = session.query_text(r#"CALL bench_experiment('noise', '{"growth": 2, "repeats": 5}')"#);
    let (experiment_id, finding) = row.split_once("|done|").unwrap();
    let median = session.query_text(&format!(
        "SELECT to_char((medians ->> 'tps')::numeric, 'FM999,999') FROM bench_lab.results WHERE experiment_id = {experiment_id} AND x = 4"
    ));
    assert!(
        finding.starts_with(&format!("noise, x=4 had the most throughput, {median} tps. Significantly slower")),
        "{finding}"
    );
    assert!(
        session
            .query_text(&format!("SELECT bench_plot(experiment_id => {experiment_id})"))
            .contains(&format!("# {median}  range: "))
    );
    html::render_and_check_report(
        &mut session,
        &format!("experiment_id => {experiment_id}"),
        &[&format!("<title>{median}</title>")],
    );
}

fn build_define_sql(finding: &str) -> String {
    format!(
        r#"SELECT bench_define_experiment('mine', jsonb_build_object(
               'scratch', 'none', 'probes', 'SELECT length(:variant) * :repeat ^ 2 AS size', 'parameters', '{{"repeats": {{"default": 3}}}}'::jsonb,
               'variants', '[{{"name": "one"}}, {{"name": "second"}}, {{"name": "absent", "needs": [{{"what": "more", "unless": "SELECT"}}]}}]'::jsonb,
               'finding', $finding${finding}$finding$))"#
    )
}

#[test]
fn unknown_name_in_finding_raises_error_listing_valid_names() {
    let cluster = Cluster::start();
    let mut session = cluster.connect();
    let build_contrast_sql = |metric, other_selector| {
        format!(
            r#"SELECT words FROM bench_lab.contrast(:experiment_id, '{metric}', '{{"variant": "one"}}', '{other_selector}')"#
        )
    };
    for (finding, message, valid_names) in [
        (build_contrast_sql("sise", "{}"), r#"has no metric "sise""#, "size"),
        (build_contrast_sql("size", r#"{"variant": "too"}"#), r#"has no variant "too""#, "one, second"),
        (build_contrast_sql("size", r#"{"server": "far"}"#), r#"has no server "far""#, "PostgreSQL"),
        ("SELECT bench_lab.median(:experiment_id, 'sise')".to_owned(), r#"has no metric "sise""#, "size"),
        ("SELECT bench_lab.median(:experiment_id, 'size', 'too')".to_owned(), r#"has no variant "too""#, "one, second"),
    ] {
        session.execute(&build_define_sql(&finding));
        let error = session.assert_error("CALL bench_experiment('mine')", "22023", message);
        assert!(error.message().starts_with("finding") && error.hint().unwrap().contains(valid_names), "{error:?}");
    }
    session.assert_query(
        "SELECT bench_lab.median(1, 'size', 'one'), bench_lab.median(1, 'size'), bench_lab.median(1, 'size', 'absent')",
        "12|18|",
    );
    session.assert_query(
        r#"SELECT * FROM bench_lab.contrast(1, 'size', '{"variant": "one"}', '{"variant": "second"}')"#,
        "2|t|2.0 times",
    );
    session.assert_error("SELECT bench_lab.median(99, 'size')", "42704", "experiment 99 does not exist");
}

#[test]
fn finding_syntax_error_is_detected_before_experiment_runs() {
    let cluster = Cluster::start();
    let mut session = cluster.connect();
    let invalid_sql =
        "SELECT 1;\nSELECT format('%s', :repeats) FORM bench_lab.results WHERE experiment_id = :experiment_id";
    session.assert_error(&build_define_sql(invalid_sql), "42601", "finding: script line 2: syntax error");
    for valid_sql in [
        "SELECT interval :text, 'x'::varchar(:size), '12:30', (ARRAY[1])[1:1] FROM :lab.vacuum_horizon()",
        "SELECT 'FROM pg_class' AS clause \\gset\nSELECT count(*) :clause",
        "\\if :version >= 990000\nFUTURE SYNTAX;\n\\endif",
    ] {
        session.execute(&build_define_sql(valid_sql));
    }
    // Simulate a definition stored by a release that has no syntax check.
    session.execute(&format!("UPDATE bench_lab.definition_store SET definition = definition || jsonb_build_object('finding', $${invalid_sql}$$)"));
    session.assert_error("CALL bench_experiment('mine')", "42601", "syntax error");
    session.assert_query("SELECT count(*) FROM bench_lab.experiments", "0");
}
