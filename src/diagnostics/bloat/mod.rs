//! Estimates the space that a rebuild would reclaim, by simulating it during a read-only scan.

mod advice;
mod cause;
mod estimate;
mod heap;
mod held_xids;
mod index;
mod invalid_index;
mod listing;
mod row;
mod sampling;
mod table;
mod tree;
mod tree_advice;

use std::time::{Duration, Instant};

use common::error::Result;
use common::ids::Oid;

use super::scan::targets::{self, AcceptedKinds};
use crate::pg::buffer::throttle::ScanDeadline;
use crate::pg::catalog::relation::RelationKind;
use crate::pg::xact::MvccSnapshot;

pub use advice::{build_concurrent_repack, build_locking_rewrite, build_reindex_action, can_vacuum_truncate};
pub use cause::BloatCause;
pub use estimate::EstimationMethod;
pub use invalid_index::build_invalid_index_row;
pub use listing::{RelationEntry, RelationPart, list_schema_relations, list_table_relations};
pub use row::{Advice, BloatRow};
pub use sampling::SamplingOptions;
pub use table::{estimate_bloat, plan_reindex};
pub use tree::{BloatTotals, TableTree, group_by_root};
pub use tree_advice::{TreeMember, choose_tree_advice};

const REBUILDABLE_KINDS: AcceptedKinds = AcceptedKinds {
    kinds: &[RelationKind::Heap, RelationKind::BTree, RelationKind::OtherIndex, RelationKind::OtherTable],
    hint: "Specify a table, a materialized view or an index.",
};

/// The parts of a table and of its partitions or inheritance children, or one index or TOAST relation.
pub fn estimate_table_bloat(snapshot: &MvccSnapshot, oid: Oid, options: SamplingOptions) -> Result<Vec<BloatRow>> {
    let options = options.with_default_fraction(1.0);
    let leaves = targets::list_checked_leaf_relations(snapshot, oid, &REBUILDABLE_KINDS)?;
    let mut rows = estimate_bloat(
        snapshot,
        &listing::list_relations_of_leaves(snapshot, &leaves)?,
        options,
        0,
        &ScanDeadline::start(None),
    )?;
    rows.retain_mut(|row| {
        let is_whole_table = leaves.binary_search(&row.table_name).is_ok();
        row.is_advice_duplicate &= is_whole_table;
        is_whole_table || leaves.binary_search(&row.relation).is_ok()
    });
    Ok(rows)
}

pub fn build_bloat_report(
    snapshot: &MvccSnapshot,
    schema_like: &str,
    min_bytes: u64,
    options: SamplingOptions,
    budget: Option<Duration>,
) -> Result<Vec<BloatRow>> {
    let (budget, start_time) = (ScanDeadline::start(budget), Instant::now());
    let entries = listing::list_schema_relations(snapshot, schema_like)?;
    // Sorting and returning a row for each relation takes about twice as long as listing them.
    budget.reserve_time(2 * start_time.elapsed());
    let mut rows = estimate_bloat(snapshot, &entries, options, min_bytes, &budget)?;
    rows.sort_by_cached_key(|row| std::cmp::Reverse((row.get_sort_key(), row.size_bytes)));
    targets::report_skipped_relations(snapshot, rows.iter().map(|row| (row.relation, row.status)));
    Ok(rows)
}
