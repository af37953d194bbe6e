//! Explains why a table bloats, from the tuple versions on its pages, its counters and its autovacuum settings.

mod autovacuum;
mod churn;
mod discarded_data;
mod fillfactor;
mod finding;
pub mod growth;
mod observation;
mod profile;
mod table;
mod tree;
mod tuple_counts;
mod update_sample;
mod updates;

use std::time::Duration;

use common::error::{Error, Result};
use common::ids::Oid;
use common::sqlstate::SqlState;

pub use self::churn::STATEMENTS_SCHEMA_SQL;
pub use self::finding::{CauseRow, RootCause};
use self::observation::Observation;
use self::table::Baseline;
use self::tree::TreeAnalysis;
use super::bloat::{self, SamplingOptions, TableTree};
use super::horizon::{self, HorizonHolder};
use super::scan::targets::{self, AcceptedKinds, ScanStatus};
use crate::pg::catalog::syscache;
use crate::pg::executor::spi;
use crate::pg::xact::MvccSnapshot;
use crate::pg::xact::lock_waiters::retry_after_lock_conflict;

/// The pages that are read for tuple versions: by `explain_bloat`, and for each table of a report.
const EXPLAIN_PAGES: u32 = 2048;
const REPORT_PAGES: u32 = 256;
/// Reading those pages starts before `observe` has elapsed, by this fraction plus the duration of the bloat estimate.
const EARLY_FRACTION: f64 = 0.05;

fn read_baseline(snapshot: &MvccSnapshot, table: Oid) -> Result<Baseline> {
    let Ok(table) = targets::try_open(snapshot, table) else { return Ok(Baseline::default()) };
    Ok(Baseline {
        holder_labels: horizon::list_table_holders(&table)?.iter().map(HorizonHolder::format_label).collect(),
        statement_calls: if table.is_catalog() { churn::fetch_statement_calls(&table)? } else { None },
    })
}

/// An index or a TOAST relation stands for its table.
fn find_owning_table(snapshot: &MvccSnapshot, relation: Oid) -> Result<Oid> {
    let sql = "SELECT CASE relkind WHEN 't' THEN (SELECT oid FROM pg_class owner WHERE reltoastrelid = heap.oid) ELSE oid END
               FROM pg_class heap WHERE oid = coalesce((SELECT indrelid FROM pg_index WHERE indexrelid = $1::oid), $1::oid)";
    Ok(spi::query_value(snapshot, sql, &[relation.into()])?.unwrap_or(relation))
}

pub fn explain_bloat(snapshot: &MvccSnapshot, relation: Oid, observe: Duration) -> Result<Vec<CauseRow>> {
    let mut observation = Observation::start();
    let root = find_owning_table(snapshot, relation)?;
    let tables = targets::list_checked_leaf_relations(snapshot, root, &AcceptedKinds::HEAPS)?;
    let statistics = profile::fetch_statistics(snapshot, &tables)?;
    let baseline = read_baseline(snapshot, tables.first().copied().unwrap_or(root))?;
    let tree = TableTree::new(root, bloat::estimate_table_bloat(snapshot, root, SamplingOptions::new(None, None)?)?);
    let early_time = observe.mul_f64(EARLY_FRACTION) + observation.get_elapsed().min(observe / 3);
    // No lock is held meanwhile.
    observation.watch_locks(snapshot, &tables, observe - early_time)?;

    let analysis = TreeAnalysis {
        tree: &tree,
        observation: &observation,
        baseline: &baseline,
        statistics: &statistics,
        max_pages: EXPLAIN_PAGES,
    };
    let mut findings = retry_after_lock_conflict(|| analysis.find_causes(snapshot))?;
    targets::report_skipped_relations(snapshot, tree.rows.iter().map(|row| (row.relation, row.status)));
    if findings.is_empty() {
        if !tree.rows.is_empty() && tree.get_totals().reclaimable_bytes.is_none() {
            let name = syscache::get_qualified_name(snapshot, root);
            let state = match tree.rows[0].status {
                ScanStatus::Locked => SqlState::LOCK_NOT_AVAILABLE,
                ScanStatus::Dropped => SqlState::UNDEFINED_TABLE,
                _ => SqlState::OBJECT_NOT_IN_PREREQUISITE_STATE,
            };
            return Err(Error::new(state, format!("could not read the pages of {name}"))
                .hint("The column status of table_bloat() gives the reason."));
        }
        findings.push(analysis.describe_steady_state());
    }
    analysis.add_remedies(snapshot, &mut findings)?;
    Ok(finding::build_rows(findings))
}

/// The first cause that `explain_bloat` would give without observing. `None` if it is unknown, or if there is little bloat.
pub fn find_main_cause(snapshot: &MvccSnapshot, tree: &TableTree) -> Result<Option<RootCause>> {
    if tree.get_totals().get_bloat_bytes() < profile::MIN_BLOAT_BYTES {
        return Ok(None);
    }
    let tables: Vec<Oid> = tree.iter_tables().map(|rows| rows[0].table_name).collect();
    let (observation, statistics) = (Observation::start(), profile::fetch_statistics(snapshot, &tables)?);
    let baseline = read_baseline(snapshot, tables[0])?;
    let analysis = TreeAnalysis {
        tree,
        observation: &observation,
        baseline: &baseline,
        statistics: &statistics,
        max_pages: REPORT_PAGES,
    };
    match analysis.find_causes(snapshot) {
        Ok(findings) => Ok(findings.first().map_or(Some(RootCause::SteadyState), |finding| finding.cause)),
        Err(error) if [SqlState::LOCK_NOT_AVAILABLE, SqlState::BUDGET_EXCEEDED].contains(&error.state) => Ok(None),
        Err(error) => Err(error),
    }
}
