//! The result row of `get_disk_usage`.

use serde::{Deserialize, Serialize};

use crate::diagnostics::bloat::BloatTotals;
use crate::diagnostics::scan::targets::ScanStatus;

/// The object of a database whose relations are not listed.
pub const WHOLE_DATABASE: &str = "whole database";

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum DiskCategory {
    Table,
    Catalog,
    InvalidIndex,
    Wal,
    RetainedWal,
    TemporaryFiles,
    OrphanedFiles,
    Other,
}

/// postcard cannot flatten, so `totals` is nested until `flatten` is called.
#[derive(Serialize, Deserialize)]
pub struct DiskItem {
    /// `None` for what belongs to the whole cluster.
    pub database: Option<String>,
    pub category: DiskCategory,
    pub object: String,
    pub status: ScanStatus,
    pub size_bytes: u64,
    pub totals: BloatTotals,
    pub advice: Option<String>,
}

#[derive(Serialize)]
pub struct DiskUsageRow<'a> {
    #[serde(flatten)]
    item: &'a DiskItem,
    #[serde(flatten)]
    totals: BloatTotals,
}

impl DiskItem {
    pub fn new(category: DiskCategory, object: impl Into<String>, size_bytes: u64) -> Self {
        let (status, totals) = (ScanStatus::Ok, BloatTotals::default());
        Self { database: None, category, object: object.into(), status, size_bytes, totals, advice: None }
    }

    pub fn flatten(&self) -> DiskUsageRow<'_> {
        DiskUsageRow { item: self, totals: self.totals }
    }
}
