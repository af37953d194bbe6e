//! Sums the bloat of a table with its TOAST relation, indexes, partitions and inheritance children.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};

use common::error::Result;
use common::ids::Oid;
use page::pages_to_bytes;
use serde::{Deserialize, Serialize};

use super::estimate::EstimationMethod;
use super::listing::RelationPart;
use super::row::BloatRow;
use super::tree_advice::{self, TreeMember};
use crate::diagnostics::action::{format_target_name, is_extension_database};
use crate::diagnostics::scan::targets::ScanStatus;
use crate::pg::executor::spi;
use crate::pg::xact::Transaction;
use crate::store::coverage::ROOT_TABLES_SQL;

pub struct TableTree {
    pub root: Oid,
    /// A table's parts are adjacent.
    pub rows: Vec<BloatRow>,
}

/// Sums over the measured relations, or `None` if there is none. A relation that a rebuild would enlarge counts as 0.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct BloatTotals {
    pub reclaimable_bytes: Option<u64>,
    pub reclaimable_low_bytes: Option<u64>,
    pub reclaimable_high_bytes: Option<u64>,
    pub held_bytes: Option<u64>,
    pub method: Option<EstimationMethod>,
}

impl BloatTotals {
    pub fn sum_rows(rows: &[BloatRow]) -> Self {
        let sum = |get_bytes: fn(&BloatRow) -> Option<i64>| {
            rows.iter().filter_map(get_bytes).map(|bytes| bytes.max(0) as u64).reduce(u64::saturating_add)
        };
        Self {
            reclaimable_bytes: sum(|row| row.reclaimable_bytes),
            reclaimable_low_bytes: sum(|row| Some(row.size_bytes? as i64 - row.rebuilt_high_bytes? as i64)),
            reclaimable_high_bytes: sum(|row| Some(row.size_bytes? as i64 - row.rebuilt_low_bytes? as i64)),
            held_bytes: sum(|row| row.held_bytes),
            method: rows.iter().filter_map(|row| row.method).max(),
        }
    }

    pub fn get_bloat_bytes(&self) -> u64 {
        self.reclaimable_bytes.unwrap_or(0) + self.held_bytes.unwrap_or(0)
    }
}

/// The most bloated tree is first.
pub fn group_by_root(transaction: &Transaction, rows: Vec<BloatRow>) -> Result<Vec<TableTree>> {
    let roots: HashMap<Oid, Oid> = spi::query_tuples(transaction, ROOT_TABLES_SQL, &[])?.into_iter().collect();
    let mut rows_by_root = BTreeMap::<Oid, Vec<BloatRow>>::new();
    for row in rows {
        let root = roots.get(&row.table_name).copied().unwrap_or(row.table_name);
        rows_by_root.entry(root).or_insert_with(|| Vec::with_capacity(1)).push(row);
    }
    let mut trees: Vec<TableTree> = rows_by_root.into_iter().map(|(root, rows)| TableTree::new(root, rows)).collect();
    trees.sort_by_cached_key(|tree| {
        let bloat_bytes: i64 = tree.rows.iter().map(|row| row.get_sort_key().unwrap_or(0).max(0)).sum();
        Reverse((bloat_bytes, tree.get_size_bytes()))
    });
    Ok(trees)
}

impl TableTree {
    pub fn new(root: Oid, mut rows: Vec<BloatRow>) -> Self {
        rows.sort_by_key(|row| (row.table_name, row.part != RelationPart::Heap));
        Self { root, rows }
    }

    /// Yields the rows of each table, the heap first.
    pub fn iter_tables(&self) -> impl Iterator<Item = &[BloatRow]> {
        self.rows.chunk_by(|left, right| left.table_name == right.table_name)
    }

    pub fn get_size_bytes(&self) -> Option<u64> {
        self.rows.iter().filter_map(|row| row.size_bytes).reduce(u64::saturating_add)
    }

    pub fn get_totals(&self) -> BloatTotals {
        BloatTotals::sum_rows(&self.rows)
    }

    /// The reason why a part was not measured, if there is one.
    pub fn get_status(&self) -> ScanStatus {
        self.rows.iter().map(|row| row.status).find(|status| status.is_skipped()).unwrap_or(ScanStatus::Ok)
    }

    pub fn choose_advice(&self, transaction: &Transaction) -> Result<Option<String>> {
        let advised_rows = self.rows.iter().filter(|row| row.advice.is_some() && !row.is_advice_duplicate);
        let best_advice = advised_rows.max_by_key(|row| row.get_bloat_bytes()).and_then(BloatRow::format_own_advice);
        if self.iter_tables().nth(1).is_none() {
            return Ok(best_advice);
        }
        let data_rows = self.rows.iter().filter(|row| matches!(row.part, RelationPart::Heap | RelationPart::Toast));
        let to_member = |row: &BloatRow| TreeMember {
            table_name: format_target_name(transaction, row.table_name),
            size_bytes: row.size_bytes.unwrap_or(0) as i64,
            reclaimable_bytes: row.get_min_reclaimable_bytes(),
            held_bytes: row.held_bytes,
            truncatable_bytes: Some(pages_to_bytes(row.details.trailing_empty_pages) as i64),
            table_oid: row.table_name,
            compactable_root: (is_extension_database()
                && 10 * row.details.reformed_bytes as i64 <= row.get_min_reclaimable_bytes().max(0))
            .then(|| format_target_name(transaction, self.root)),
        };
        Ok(tree_advice::choose_tree_advice(transaction, data_rows.map(to_member).collect())?.or(best_advice))
    }
}
