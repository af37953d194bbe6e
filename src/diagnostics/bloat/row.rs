//! The result row of `table_bloat` and `bloat_report`.

use std::borrow::Cow;
use std::fmt;

use common::ids::{Oid, Xid};
use page::{PAGE_SIZE, pages_to_bytes};
use serde_json::{Value, json};

use super::cause::BloatCause;
use super::estimate::{EstimationMethod, RebuildDetails, RebuildEstimate};
use super::listing::{RelationEntry, RelationPart};
use crate::diagnostics::action::{self, MaintenanceAction};
use crate::diagnostics::compute_percent;
use crate::diagnostics::scan::targets::ScanStatus;
use crate::pg::catalog::relation::Relation;
use crate::pg::catalog::syscache;
use crate::pg::xact::Transaction;

/// No cause is reported for a smaller difference.
const MIN_CAUSE_BYTES: i64 = 2 * PAGE_SIZE as i64;
const MIN_CAUSE_PERCENT: i64 = 2;

/// Displays as executable SQL, or as an SQL comment.
#[derive(Clone)]
pub enum Advice {
    Run(MaintenanceAction),
    FindHolder,
    /// Contains the VACUUM statement.
    VacuumFirst(String),
    DropInvalidIndexFirst,
    CheckOnPrimary,
}

impl fmt::Display for Advice {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::Run(action) => return action.fmt(formatter),
            Self::FindHolder if !action::is_extension_database() => {
                "-- these tuples are dead but not yet removable: release the xmin horizon, whose holders the horizon alerts name, then check again"
            }
            Self::FindHolder => {
                "SELECT * FROM vacuum_horizon(); -- these tuples are dead but not yet removable: release the xmin horizon, then check again"
            }
            Self::VacuumFirst(sql) => {
                return write!(
                    formatter,
                    "{sql} -- removes dead tuples that a rewrite would keep; takes SHARE UPDATE \
                     EXCLUSIVE; then check again"
                );
            }
            Self::DropInvalidIndexFirst => {
                "-- a rewrite would also rebuild the table's invalid index: drop that index first, then check again"
            }
            Self::CheckOnPrimary => "-- a standby cannot see the xmin horizon of the primary: run this check on the primary",
        })
    }
}

pub struct BloatRow {
    pub relation: Oid,
    pub table_name: Oid,
    pub part: RelationPart,
    pub(super) access_method: Option<Cow<'static, str>>,
    pub status: ScanStatus,
    pub method: Option<EstimationMethod>,
    pub size_bytes: Option<u64>,
    pub(super) rebuilt_bytes: Option<u64>,
    pub(super) rebuilt_low_bytes: Option<u64>,
    pub(super) rebuilt_high_bytes: Option<u64>,
    pub reclaimable_bytes: Option<i64>,
    pub(super) reclaimable_percent: Option<f64>,
    pub held_bytes: Option<i64>,
    /// From relpages, which is available even if the relation could not be opened.
    pub(super) catalog_bytes: u64,
    pub cause: Option<BloatCause>,
    pub advice: Option<Advice>,
    /// Another row of the table has the same advice, and only that row displays it.
    pub(super) is_advice_duplicate: bool,
    pub details: RebuildDetails,
    /// An XID such that each holder of the xmin horizon at or before it retains at least half of `held_bytes`.
    pub held_xid: Option<Xid>,
    /// Of the file that was read, unless the relation is a mapped catalog.
    pub filenode: Option<Oid>,
    /// The heap's trailing empty pages, which a plain VACUUM truncates.
    pub truncatable_pages: Option<u32>,
    /// The heap's rows after the xmin horizon has advanced.
    pub row_count: Option<u64>,
    pub failed_insert_bytes: Option<u64>,
    pub(super) reorder_saves_bytes: Option<u64>,
    pub(super) better_column_order: Option<String>,
}

pub struct BloatColumn {
    pub name: &'static str,
    pub get_value: fn(&BloatRow) -> Value,
}

impl BloatRow {
    pub(super) fn new(transaction: &Transaction, entry: &RelationEntry, status: ScanStatus) -> Self {
        Self {
            relation: entry.relation,
            table_name: entry.table,
            part: entry.part,
            access_method: syscache::get_access_method(transaction, entry.relation),
            status,
            method: None,
            size_bytes: None,
            rebuilt_bytes: None,
            rebuilt_low_bytes: None,
            rebuilt_high_bytes: None,
            reclaimable_bytes: None,
            reclaimable_percent: None,
            held_bytes: None,
            catalog_bytes: pages_to_bytes(entry.catalog_pages),
            cause: None,
            advice: None,
            is_advice_duplicate: false,
            details: RebuildDetails::default(),
            held_xid: None,
            filenode: None,
            truncatable_pages: None,
            row_count: None,
            failed_insert_bytes: None,
            reorder_saves_bytes: None,
            better_column_order: None,
        }
    }

    pub(super) fn from_estimate(
        entry: &RelationEntry,
        relation: &Relation,
        page_count: u32,
        estimate: Option<RebuildEstimate>,
    ) -> Self {
        let size_bytes = pages_to_bytes(page_count);
        let row = Self {
            size_bytes: Some(size_bytes),
            filenode: Some(relation.get_filenode()).filter(|&filenode| filenode != Oid::INVALID),
            ..Self::new(relation.snapshot(), entry, ScanStatus::Ok)
        };
        let Some(estimate) = estimate else { return row };
        let rebuilt_bytes = pages_to_bytes(estimate.current_pages.value.round() as u64);
        let reclaimable_bytes = size_bytes as i64 - rebuilt_bytes as i64;
        let held_bytes = rebuilt_bytes.saturating_sub(pages_to_bytes(estimate.advanced_pages.round() as u64)) as i64;
        let mut row = Self {
            method: Some(estimate.method),
            rebuilt_bytes: Some(rebuilt_bytes),
            rebuilt_low_bytes: Some(pages_to_bytes(estimate.current_pages.low.floor() as u64).min(rebuilt_bytes)),
            rebuilt_high_bytes: Some(pages_to_bytes(estimate.current_pages.high.ceil() as u64).max(rebuilt_bytes)),
            reclaimable_bytes: Some(reclaimable_bytes),
            reclaimable_percent: compute_percent(reclaimable_bytes as f64, size_bytes),
            held_bytes: Some(held_bytes),
            failed_insert_bytes: estimate.get_cause_bytes(BloatCause::FailedInserts),
            details: RebuildDetails::new(&estimate),
            ..row
        };
        row.cause = find_cause(&row, &estimate);
        row
    }

    /// In the order of `bench_lab.bloat_row`. Matching by name for each row would cost as much as scanning a small table.
    pub const COLUMNS: [BloatColumn; 17] = [
        BloatColumn { name: "relation", get_value: |row| json!(row.relation) },
        BloatColumn { name: "table_name", get_value: |row| json!(row.table_name) },
        BloatColumn { name: "part", get_value: |row| json!(row.part) },
        BloatColumn { name: "access_method", get_value: |row| json!(row.access_method) },
        BloatColumn { name: "status", get_value: |row| json!(row.status) },
        BloatColumn { name: "method", get_value: |row| json!(row.method) },
        BloatColumn { name: "size_bytes", get_value: |row| json!(row.size_bytes) },
        BloatColumn { name: "rebuilt_bytes", get_value: |row| json!(row.rebuilt_bytes) },
        BloatColumn { name: "rebuilt_low_bytes", get_value: |row| json!(row.rebuilt_low_bytes) },
        BloatColumn { name: "rebuilt_high_bytes", get_value: |row| json!(row.rebuilt_high_bytes) },
        BloatColumn { name: "reclaimable_bytes", get_value: |row| json!(row.reclaimable_bytes) },
        BloatColumn { name: "reclaimable_percent", get_value: |row| json!(row.reclaimable_percent) },
        BloatColumn { name: "held_bytes", get_value: |row| json!(row.held_bytes) },
        BloatColumn { name: "cause", get_value: |row| json!(row.cause) },
        BloatColumn { name: "advice", get_value: |row| row.format_own_advice().into() },
        BloatColumn { name: "reorder_saves_bytes", get_value: |row| json!(row.reorder_saves_bytes) },
        BloatColumn { name: "better_column_order", get_value: |row| json!(row.better_column_order) },
    ];

    pub fn format_own_advice(&self) -> Option<String> {
        self.advice.as_ref().filter(|_| !self.is_advice_duplicate).map(Advice::to_string)
    }

    /// The bytes that a rebuild reclaims even if its size is at the upper bound.
    pub(super) fn get_min_reclaimable_bytes(&self) -> i64 {
        self.rebuilt_high_bytes
            .zip(self.size_bytes)
            .map_or(0, |(rebuilt_bytes, size_bytes)| size_bytes as i64 - rebuilt_bytes as i64)
    }

    /// An unreadable relation may be all bloat, so it sorts by its size. Over-budget relations can be the majority, so they sort last.
    pub(super) fn get_sort_key(&self) -> Option<i64> {
        let is_unread = matches!(self.status, ScanStatus::Locked | ScanStatus::Damaged | ScanStatus::Error);
        self.get_bloat_bytes().or(is_unread.then_some(self.catalog_bytes as i64))
    }

    /// The size of an index after REINDEX.
    pub fn get_reindexed_bytes(&self) -> Option<u64> {
        Some(self.rebuilt_bytes? + self.details.reindex_extra_bytes)
    }

    pub fn get_reindex_savings(&self) -> Option<i64> {
        Some(self.size_bytes? as i64 - self.get_reindexed_bytes()? as i64)
    }

    /// Whether a serial sort for this index's `row_count` rows certainly fits in `memory_bytes`. Advice always counts the
    /// sort files, since it does not know the session that will run it.
    pub fn can_sort_in_memory(&self, row_count: u64, memory_bytes: u64) -> bool {
        // An allocation is rounded up to a power of two, and the array of SortTuples doubles as it grows.
        const SORT_OVERHEAD_BYTES_PER_ROW: u64 = 64;
        2 * self.details.sort_bytes + SORT_OVERHEAD_BYTES_PER_ROW * row_count < memory_bytes
    }

    pub fn get_trailing_empty_bytes(&self) -> u64 {
        pages_to_bytes(self.details.trailing_empty_pages)
    }

    pub fn get_bloat_bytes(&self) -> Option<i64> {
        Some(self.reclaimable_bytes? + self.held_bytes?)
    }
}

fn find_cause(row: &BloatRow, estimate: &RebuildEstimate) -> Option<BloatCause> {
    let size_bytes = row.size_bytes? as i64;
    let exceeds_minimum = |bytes: i64| bytes >= MIN_CAUSE_BYTES && bytes * 100 >= size_bytes * MIN_CAUSE_PERCENT;
    let (reclaimable_bytes, held_bytes) = (row.get_min_reclaimable_bytes(), row.held_bytes?);
    if held_bytes > reclaimable_bytes && exceeds_minimum(held_bytes) {
        Some(BloatCause::HeldTuples)
    } else if exceeds_minimum(reclaimable_bytes) {
        estimate.causes.iter().max_by(|left, right| left.1.total_cmp(&right.1)).map(|&(cause, _)| cause)
    } else {
        exceeds_minimum(row.rebuilt_low_bytes? as i64 - size_bytes).then_some(estimate.growth_cause)
    }
}
