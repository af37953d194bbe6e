//! The largest reason for the difference between a relation's size and its size after a rebuild.

use serde::Serialize;

/// Serializes as the value of the column `cause`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub enum BloatCause {
    #[serde(rename = "dead tuples")]
    DeadTuples,
    #[serde(rename = "dead tuples not yet removable")]
    HeldTuples,
    #[serde(rename = "failed inserts")]
    FailedInserts,
    #[serde(rename = "free space")]
    FreeSpace,
    #[serde(rename = "a dropped column")]
    DroppedColumn,
    #[serde(rename = "older storage settings")]
    OlderStorageSettings,
    #[serde(rename = "missed deduplication")]
    MissedDeduplication,
    #[serde(rename = "deleted index pages")]
    DeletedIndexPages,
    #[serde(rename = "an invalid index")]
    InvalidIndex,
    #[serde(rename = "an invalid index that is not ready")]
    InvalidIndexNotReady,
    #[serde(rename = "an index build in progress")]
    BuildInProgress,
    // The remaining causes make the rebuilt relation larger.
    #[serde(rename = "a lower fillfactor")]
    LowerFillfactor,
    #[serde(rename = "a column added with a default")]
    AddedColumnDefault,
    #[serde(rename = "changed columns or storage")]
    ChangedColumns,
    #[serde(rename = "changed storage settings")]
    ChangedStorageSettings,
    #[serde(rename = "lower density in scan order")]
    LooserHeapPacking,
    #[serde(rename = "lower density after a build")]
    LooserIndexPacking,
    #[serde(rename = "TOAST OIDs out of order")]
    UnorderedToastValues,
    #[serde(rename = "more or larger index tuples")]
    LargerEntries,
}
