//! The result of a simulated rebuild.

use serde::{Deserialize, Serialize};
use stats::sampling::Estimate;

use super::cause::BloatCause;

/// Ordered from the most to the least precise.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum EstimationMethod {
    Exact,
    Sampled,
    Estimated,
}

/// The size of a relation after a rebuild, at the current xmin horizon and after it has advanced.
pub struct RebuildEstimate {
    pub method: EstimationMethod,
    pub current_pages: Estimate,
    pub advanced_pages: f64,
    /// Possible causes of the difference, each with the bytes that it explains.
    pub causes: Vec<(BloatCause, f64)>,
    /// The cause to report if the rebuild is larger.
    pub growth_cause: BloatCause,
    pub details: RebuildDetails,
}

impl RebuildEstimate {
    pub fn get_cause_bytes(&self, cause: BloatCause) -> Option<u64> {
        self.causes.iter().find_map(|&(candidate, bytes)| (candidate == cause).then_some(bytes as u64))
    }
}

/// Per-relation inputs of the advice, in addition to the sizes.
#[derive(Clone, Copy, Default)]
pub struct RebuildDetails {
    /// The temporary files of an index build.
    pub sort_bytes: u64,
    /// What REINDEX writes beyond the rebuilt size: unlike VACUUM FULL, it does not deduplicate a unique index.
    pub reindex_extra_bytes: u64,
    /// Free space left by page splits under random inserts, which would recur after a rebuild.
    pub split_slack_bytes: u64,
    /// Of a heap or a TOAST relation.
    pub trailing_empty_pages: u32,
    /// False if the backward scan stopped at its limit, so that `trailing_empty_pages` is a lower bound.
    pub is_trailing_count_exact: bool,
    pub dead_bytes: u64,
    pub dropped_column_bytes: u64,
    /// What only re-forming the tuples reclaims.
    pub reformed_bytes: u64,
}

impl RebuildDetails {
    pub(super) fn new(estimate: &RebuildEstimate) -> Self {
        let get_bytes = |cause| estimate.get_cause_bytes(cause).unwrap_or(0);
        Self {
            dead_bytes: get_bytes(BloatCause::DeadTuples),
            dropped_column_bytes: get_bytes(BloatCause::DroppedColumn),
            reformed_bytes: get_bytes(BloatCause::DroppedColumn) + get_bytes(BloatCause::OlderStorageSettings),
            ..estimate.details
        }
    }
}
