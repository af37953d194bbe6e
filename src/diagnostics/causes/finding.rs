//! A cause of bloat, and the order of several.

use std::cmp::Reverse;

use common::ids::Oid;
use serde::Serialize;

/// Of causes that explain as many bytes, the earlier one ranks first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum RootCause {
    XminHorizon,
    DdlChurn,
    AutovacuumDisabled,
    AutovacuumBlocked,
    AutovacuumTooSlow,
    AutovacuumThreshold,
    IndexedColumnUpdates,
    FullPageUpdates,
    ToastRewrites,
    BulkDelete,
    FailedInserts,
    DroppedColumn,
    SteadyState,
}

#[derive(Clone, PartialEq)]
pub enum Remedy {
    /// `ALTER TABLE` statements, which can be joined for several partitions, and the comment that follows them.
    AlterTables { statements: String, comment: &'static str },
    /// Statements that cannot share a transaction, each for a row of its own.
    Separate(Vec<String>),
}

impl Remedy {
    pub fn from_statement(statement: String) -> Self {
        Self::Separate(vec![statement])
    }

    pub fn into_statements(self) -> Vec<String> {
        match self {
            Self::AlterTables { statements, comment } => vec![format!("{statements} -- {comment}")],
            Self::Separate(statements) => statements,
        }
    }

    pub fn set_options(table_name: &str, options: &str, comment: &'static str) -> Self {
        Self::AlterTables { statements: format!("ALTER TABLE {table_name} SET ({options});"), comment }
    }

    pub fn set_system(name: &str, value: &str) -> Self {
        Self::Separate(vec![
            format!("ALTER SYSTEM SET {name} = '{value}'; -- run it as a superuser; it applies to the whole cluster"),
            "SELECT pg_reload_conf(); -- applies the change of the previous row".to_owned(),
        ])
    }
}

#[derive(Clone)]
pub struct Finding {
    /// `None` if the table is bloated, but its pages and counters do not tell why.
    pub cause: Option<RootCause>,
    pub object: Option<String>,
    pub evidence: String,
    pub recurs: Option<bool>,
    pub remedy: Option<Remedy>,
    /// The bloat that it explains, which ranks it.
    pub explained_bytes: u64,
    /// The indexes that prevent HOT updates.
    pub indexes: Vec<Oid>,
}

impl Finding {
    pub fn new(cause: RootCause, object: impl Into<Option<String>>, explained_bytes: f64, evidence: String) -> Self {
        let (object, explained_bytes) = (object.into(), explained_bytes as u64);
        Self {
            cause: Some(cause),
            object,
            evidence,
            recurs: Some(true),
            remedy: None,
            explained_bytes,
            indexes: Vec::new(),
        }
    }

    pub fn with_remedy(self, remedy: impl Into<Option<Remedy>>) -> Self {
        Self { remedy: remedy.into(), ..self }
    }

    fn merge(&mut self, other: Self) {
        self.explained_bytes += other.explained_bytes;
        self.indexes.extend(other.indexes);
        match (&mut self.remedy, other.remedy) {
            (Some(Remedy::AlterTables { statements, .. }), Some(Remedy::AlterTables { statements: other, .. })) => {
                *statements += &format!(" {other}");
            }
            (remedy @ None, other) => *remedy = other,
            _ => {}
        }
    }
}

/// Merges the findings of a tree's tables that have the same cause and object. Each comes with its table's name, if the
/// tree has several. The most important one is first.
pub fn rank_findings(mut findings: Vec<(Option<String>, Finding)>) -> Vec<Finding> {
    findings.sort_by_key(|(_, finding)| Reverse(finding.explained_bytes));
    let mut merged: Vec<(Option<String>, usize, Finding)> = Vec::new();
    for (table_name, finding) in findings {
        match merged.iter_mut().find(|(_, _, first)| (first.cause, &first.object) == (finding.cause, &finding.object)) {
            Some((_, other_count, first)) => {
                *other_count += 1;
                first.merge(finding);
            }
            None => merged.push((table_name, 0, finding)),
        }
    }
    let mut ranked = Vec::new();
    for (table_name, other_count, mut finding) in merged {
        if let Some(table_name) = table_name {
            let others = if other_count > 0 { format!(", and likewise in {other_count} more") } else { String::new() };
            finding.evidence = format!("in {table_name}{others}: {}", finding.evidence);
        }
        ranked.push(finding);
    }
    ranked.sort_by_key(|finding| (finding.cause.is_none(), Reverse(finding.explained_bytes), finding.cause));
    ranked
}

/// The result row of `explain_bloat`.
#[derive(Serialize)]
pub struct CauseRow {
    rank: usize,
    cause: Option<RootCause>,
    object: Option<String>,
    evidence: String,
    recurs: Option<bool>,
    remedy_sql: Option<String>,
}

pub fn build_rows(findings: Vec<Finding>) -> Vec<CauseRow> {
    let mut rows = Vec::new();
    for (rank, Finding { cause, object, evidence, recurs, remedy, .. }) in (1..).zip(findings) {
        let statements: Vec<Option<String>> =
            remedy.map_or(vec![None], |remedy| remedy.into_statements().into_iter().map(Some).collect());
        for remedy_sql in statements {
            rows.push(CauseRow { rank, cause, object: object.clone(), evidence: evidence.clone(), recurs, remedy_sql });
        }
    }
    rows
}
