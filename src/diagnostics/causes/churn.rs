//! What churns a system catalog: the statements and roles in pg_stat_statements, and the dropped tables on pg_class's pages.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};

use common::error::Result;
use common::ids::Oid;
use page::visibility::TupleStatus;
use serde::Deserialize;

use super::finding::{Finding, RootCause};
use super::profile::{TableProfile, format_count, format_size};
use crate::diagnostics::scan::class_tuples::{self, PG_CLASS};
use crate::diagnostics::scan::targets;
use crate::pg::catalog::acl;
use crate::pg::catalog::relation::Relation;
use crate::pg::executor::spi;
use crate::pg::quote_identifier;
use crate::pg::xact::MvccSnapshot;

/// A query for the schema of pg_stat_statements, if that is loaded and usable.
pub const STATEMENTS_SCHEMA_SQL: &str = "SELECT extnamespace::regnamespace::text FROM pg_extension
    WHERE extname = 'pg_stat_statements' AND has_schema_privilege(extnamespace, 'USAGE')
      AND EXISTS (SELECT FROM pg_settings WHERE name = 'pg_stat_statements.max')";
const MAX_STATEMENTS: usize = 3;
/// A statement with fewer calls cannot have bloated a catalog.
const MIN_CALL_COUNT: f64 = 10.0;
const MAX_NAMES: usize = 5;
/// After leading comments. DROP is left out, because it only follows a CREATE.
const DDL_PATTERN: &str = r"^(\s|/\*.*?\*/|--[^\n]*\n)*(create|alter|truncate|refresh|grant|comment|select\M.*\minto\s+temp|(do|call)\M.*\mcreate)";
const ANALYZE_PATTERN: &str = r"\m(analy[sz]e)\M";
const LARGE_OBJECT_PATTERN: &str = r"\m(lo_(creat|unlink|from_bytea|put|import|truncate)|lowrite)";

/// Statements that differ only in numbers, such as generated table names, are counted together.
#[derive(Deserialize)]
pub struct StatementCalls {
    role_name: String,
    key: String,
    query: String,
    call_count: f64,
}

/// What writes to a catalog.
struct ChurnKind {
    pattern: &'static str,
    has_dropped_tables: bool,
    application_change: &'static str,
}

impl ChurnKind {
    fn of_catalog(catalog: &Relation) -> Self {
        let (pattern, has_dropped_tables, application_change) = match catalog.name() {
            name if name.starts_with("pg_largeobject") => (
                LARGE_OBJECT_PATTERN,
                false,
                "create and unlink fewer large objects, or store short-lived data as bytea",
            ),
            name if name.starts_with("pg_statistic") => (
                ANALYZE_PATTERN,
                true,
                "run ANALYZE less often, or raise autovacuum_analyze_threshold for small, busy tables",
            ),
            _ => (
                DDL_PATTERN,
                true,
                "run less DDL: create a temporary table once per session with ON COMMIT DELETE ROWS, or use a CTE or an array",
            ),
        };
        Self { pattern, has_dropped_tables, application_change }
    }
}

/// `None` without pg_stat_statements. It runs as the caller, from whom that view hides the text of other roles' statements.
pub fn fetch_statement_calls(catalog: &Relation) -> Result<Option<Vec<StatementCalls>>> {
    let transaction = catalog.snapshot();
    let Some(schema) = spi::query_value::<String>(transaction, STATEMENTS_SCHEMA_SQL, &[])? else { return Ok(None) };
    let view = format!("{schema}.pg_stat_statements");
    if spi::query_value(transaction, "SELECT has_table_privilege($1, 'SELECT')", &[view.as_str().into()])? != Some(true)
    {
        return Ok(None);
    }
    let sql = format!(
        "SELECT pg_get_userbyid(userid)::text AS role_name, regexp_replace(left(query, 300), '\\d+', '', 'g') AS key,
                min(regexp_replace(left(query, 300), '\\s+', ' ', 'g')) AS query, sum(calls)::float8 AS call_count
         FROM {view} WHERE (dbid = (SELECT oid FROM pg_database WHERE datname = current_database()) OR $2) AND query ~* $1 GROUP BY 1, 2"
    );
    let pattern = ChurnKind::of_catalog(catalog).pattern;
    spi::query_rows(transaction, &sql, &[pattern.into(), catalog.is_shared().into()]).map(Some)
}

/// The most frequent statements: during the observation if there were any, and otherwise since the last reset.
fn rank_statements(catalog: &Relation, earlier: &[StatementCalls]) -> Result<(Vec<StatementCalls>, &'static str)> {
    let earlier_counts: HashMap<_, _> =
        earlier.iter().map(|entry| ((&entry.role_name, &entry.key), entry.call_count)).collect();
    let get_earlier_count =
        |entry: &StatementCalls| earlier_counts.get(&(&entry.role_name, &entry.key)).copied().unwrap_or(0.0);
    let mut statements = fetch_statement_calls(catalog)?.unwrap_or_default();
    let mut period = "since pg_stat_statements was reset";
    if statements.iter().any(|entry| entry.call_count > get_earlier_count(entry)) {
        period = "during the observation";
        for entry in &mut statements {
            entry.call_count -= get_earlier_count(entry);
        }
    }
    statements
        .sort_by(|left, right| right.call_count.total_cmp(&left.call_count).then_with(|| left.key.cmp(&right.key)));
    let min_count = statements.first().map_or(0.0, |first| first.call_count / 10.0).max(MIN_CALL_COUNT);
    statements.retain(|entry| entry.call_count >= min_count);
    statements.truncate(MAX_STATEMENTS);
    Ok((statements, period))
}

struct DroppedTables {
    name: String,
    owner: Oid,
    is_temporary: bool,
    count: usize,
}

/// The most frequent names first. Names that differ only in digits are counted together.
fn list_dropped_tables(pg_class: &Relation) -> Result<Vec<DroppedTables>> {
    let (mut live_tables, mut dead_tables) = (HashSet::new(), HashMap::new());
    class_tuples::for_each_class_tuple(pg_class, |tuple| match tuple.status {
        _ if !b"rpmv".contains(&tuple.kind) => {}
        TupleStatus::Dead | TupleStatus::RecentlyDead | TupleStatus::Aborted => {
            let table = DroppedTables {
                name: tuple.get_name(),
                owner: tuple.owner,
                is_temporary: tuple.is_temporary,
                count: 0,
            };
            dead_tables.insert(tuple.oid, table);
        }
        _ => drop(live_tables.insert(tuple.oid)),
    })?;
    let mut groups = HashMap::new();
    for (_, table) in dead_tables.into_iter().filter(|(oid, _)| !live_tables.contains(oid)) {
        let key = (table.name.replace(|character: char| character.is_ascii_digit(), ""), table.owner);
        groups.entry(key).or_insert(table).count += 1;
    }
    let mut groups: Vec<DroppedTables> = groups.into_values().collect();
    groups.sort_by(|left, right| (Reverse(left.count), &left.name).cmp(&(Reverse(right.count), &right.name)));
    groups.truncate(MAX_NAMES);
    Ok(groups)
}

fn describe_dropped_tables(snapshot: &MvccSnapshot, groups: &[DroppedTables]) -> Result<String> {
    let mut descriptions = Vec::new();
    for group in groups {
        let owner: Option<String> =
            spi::query_value(snapshot, "SELECT pg_get_userbyid($1::oid)::text", &[group.owner.into()])?;
        let persistence = if group.is_temporary { "temporary, " } else { "" };
        let (name, owner) = (quote_identifier(&group.name), owner.unwrap_or_default());
        descriptions.push(format!(
            "{name} ({persistence}role {owner}; {} with that name, apart from digits)",
            format_count(group.count as f64)
        ));
    }
    Ok(descriptions.join(", "))
}

pub fn find_churn(
    profile: &TableProfile<'_>,
    earlier_calls: Option<&[StatementCalls]>,
    bloat_bytes: f64,
) -> Result<Vec<Finding>> {
    let (catalog, snapshot) = (profile.table, profile.table.snapshot());
    let mut evidence = format!("the catalog has {} of bloat", format_size(bloat_bytes));
    let writes = profile.counts.observed_writes;
    if let Some(bytes_per_second) = profile.observation.compute_rate(writes.bytes).filter(|&rate| rate > 0.0) {
        evidence += &format!(
            "; {} tuples were written{}, which is {} per hour without a vacuum: see project_catalog_growth()",
            format_count(writes.count),
            profile.format_rate(writes.count),
            format_size(3600.0 * bytes_per_second)
        );
    }
    let kind = ChurnKind::of_catalog(catalog);
    let can_list_tables = kind.has_dropped_tables && acl::has_select_privilege(snapshot, PG_CLASS, None);
    let groups = if can_list_tables {
        targets::try_scan_relation(snapshot, PG_CLASS, list_dropped_tables)?.unwrap_or_default()
    } else {
        Vec::new()
    };
    if !groups.is_empty() {
        evidence +=
            &format!("; the dropped tables on pg_class's pages are {}", describe_dropped_tables(snapshot, &groups)?);
    }
    evidence += &format!("; the application must {}", kind.application_change);
    let (statements, period) = match earlier_calls {
        Some(earlier_calls) => rank_statements(catalog, earlier_calls)?,
        None => {
            evidence += "; with the extension pg_stat_statements in this database, the statements would be named";
            Default::default()
        }
    };
    if statements.is_empty() {
        let object = groups.first().map(|group| quote_identifier(&group.name));
        return Ok(vec![Finding::new(RootCause::DdlChurn, object, bloat_bytes, evidence)]);
    }
    let to_finding = |entry: StatementCalls| {
        let evidence =
            format!("role {} ran it {} times {period}; {evidence}", entry.role_name, format_count(entry.call_count));
        Finding::new(RootCause::DdlChurn, entry.query, bloat_bytes, evidence)
    };
    Ok(statements.into_iter().map(to_finding).collect())
}
