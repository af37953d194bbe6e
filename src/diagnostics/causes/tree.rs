//! Finds the causes of the bloat of a table with its partitions or inheritance children.

use std::collections::{HashMap, HashSet};

use common::error::Result;
use common::ids::Oid;

use super::autovacuum::describe_blocker;
use super::finding::{self, Finding, Remedy, RootCause};
use super::observation::Observation;
use super::profile::{HeapStatistics, MIN_BLOAT_BYTES, TableProfile, format_size};
use super::table::{self, Baseline};
use super::tuple_counts;
use super::update_sample::UpdateSampler;
use crate::diagnostics::bloat::{BloatRow, TableTree};
use crate::diagnostics::indexes::IndexTrees;
use crate::diagnostics::indexes::definition::{self, IndexDefinition};
use crate::diagnostics::scan::targets::{self, ScanStatus};
use crate::pg::catalog::relation::{Relation, RelationKind};
use crate::pg::catalog::syscache;
use crate::pg::xact::MvccSnapshot;

const MIN_PAGES_PER_TABLE: u32 = 64;

pub struct TreeAnalysis<'a> {
    pub tree: &'a TableTree,
    pub observation: &'a Observation,
    pub baseline: &'a Baseline,
    pub statistics: &'a HashMap<Oid, HeapStatistics>,
    /// The pages to read in the whole tree.
    pub max_pages: u32,
}

impl TreeAnalysis<'_> {
    /// The most important cause is first. Empty for a tree in its steady state.
    pub fn find_causes(&self, snapshot: &MvccSnapshot) -> Result<Vec<Finding>> {
        let tables: Vec<Oid> = self.tree.iter_tables().map(|rows| rows[0].table_name).collect();
        let definitions = definition::list_index_definitions(snapshot, Some(&tables))?;
        let max_pages = (self.max_pages / tables.len().max(1) as u32).max(MIN_PAGES_PER_TABLE);
        let mut findings = Vec::new();
        for rows in self.tree.iter_tables() {
            let oid = rows[0].table_name;
            let first_index = definitions.partition_point(|index| index.table_oid < oid);
            let indexes = &definitions[first_index..definitions.partition_point(|index| index.table_oid <= oid)];
            let table_findings = match targets::try_open(snapshot, oid) {
                Ok(table) if rows[0].status == ScanStatus::Ok && table.kind() == RelationKind::Heap => {
                    self.find_table_causes(&table, rows, indexes, max_pages)?
                }
                _ => self.describe_locked_table(oid).into_iter().collect(),
            };
            let name = (tables.len() > 1).then(|| syscache::get_qualified_name(snapshot, oid));
            findings.extend(table_findings.into_iter().map(|finding| (name.clone(), finding)));
        }
        let mut findings = finding::rank_findings(findings);
        // A holder of the xmin horizon gets the bytes of all that dies under it, but leaves the other causes in place.
        let has_holder = findings
            .iter()
            .any(|finding| finding.cause == Some(RootCause::XminHorizon) && finding.explained_bytes >= MIN_BLOAT_BYTES);
        findings.retain(|finding| has_holder || finding.explained_bytes >= MIN_BLOAT_BYTES);
        if findings.len() > 1 {
            findings.retain(|finding| finding.cause.is_some());
        }
        Ok(findings)
    }

    fn find_table_causes(
        &self,
        table: &Relation,
        rows: &[BloatRow],
        indexes: &[IndexDefinition],
        max_pages: u32,
    ) -> Result<Vec<Finding>> {
        let Some(statistics) = self.statistics.get(&table.oid()) else { return Ok(Vec::new()) };
        let mut sampler = UpdateSampler::new(table);
        let counts = tuple_counts::count_tuples(table, self.observation, max_pages, |old| sampler.add_update(old))?;
        let list_indexes = |number: usize| {
            indexes.iter().filter(|index| index.prevents_hot_update(number as i16)).map(|index| index.oid).collect()
        };
        let profile = TableProfile {
            table,
            observation: self.observation,
            rows,
            statistics,
            toast_statistics: table.toast_relation_oid().and_then(|toast| self.statistics.get(&toast)),
            counts,
            updates: sampler.compare_versions(table)?,
            column_indexes: (1..=table.get_columns().len()).map(list_indexes).collect(),
        };
        table::find_table_causes(&profile, self.baseline)
    }

    fn describe_locked_table(&self, table: Oid) -> Option<Finding> {
        let (object, evidence, _) =
            describe_blocker(self.observation.blockers.get(&table)?, self.observation.sample_count);
        let evidence = format!("the table could not be read; {evidence}");
        Some(Finding::new(RootCause::AutovacuumBlocked, object, MIN_BLOAT_BYTES as f64, evidence))
    }

    /// Adds the remedies that concern the whole tree.
    pub fn add_remedies(&self, snapshot: &MvccSnapshot, findings: &mut [Finding]) -> Result<()> {
        let mut rebuild_advice = self.tree.choose_advice(snapshot)?;
        let mut advised_statements = HashSet::new();
        for finding in findings {
            match finding.cause {
                Some(RootCause::IndexedColumnUpdates) => add_index_remedy(snapshot, finding, &mut advised_statements)?,
                _ if finding.recurs == Some(false) && finding.cause != Some(RootCause::SteadyState) => {
                    finding.remedy = rebuild_advice.take().map(Remedy::from_statement);
                }
                _ => {}
            }
        }
        Ok(())
    }

    pub fn describe_steady_state(&self) -> Finding {
        let evidence = format!(
            "{} of {} are reclaimable, and nothing makes that grow: the space of dead tuples is reused",
            format_size(self.tree.get_totals().get_bloat_bytes() as f64),
            format_size(self.tree.get_size_bytes().unwrap_or(0) as f64)
        );
        Finding { recurs: Some(false), ..Finding::new(RootCause::SteadyState, None, 0.0, evidence) }
    }
}

/// HOT becomes possible only if every index on the changed columns can be dropped. The finding's own remedy is the
/// fillfactor that is then required. An index that two findings share is dropped by the first.
fn add_index_remedy(
    snapshot: &MvccSnapshot,
    finding: &mut Finding,
    advised_statements: &mut HashSet<String>,
) -> Result<()> {
    // A partition's index can only be dropped with those of all other partitions.
    let definitions = definition::list_index_definitions(snapshot, None)?;
    let fillfactor_statements = finding.remedy.take().map(Remedy::into_statements).unwrap_or_default();
    let Some(unused) = IndexTrees::new(&definitions).find_all_unused(snapshot, &finding.indexes)? else {
        finding.evidence += "; an index on a column that these updates change enforces a constraint, or is not known to be unused, so the \
                             application must update that column less often, or keep what changes in a separate column or table";
        return Ok(());
    };
    finding.evidence += "; no query has scanned the indexes on the columns that these updates change";
    let mut statements = Vec::new();
    for index in unused.into_iter().filter(|index| advised_statements.insert(index.drop_sql.clone())) {
        statements.push(format!("{} -- {}", index.drop_sql, index.caveat));
    }
    if !statements.is_empty() {
        finding.remedy = Some(Remedy::Separate([statements, fillfactor_statements].concat()));
    }
    Ok(())
}
