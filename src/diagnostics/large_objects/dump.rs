//! Estimates the cost of large objects for each version of pg_dump. docs/diagnostics.md says how the weights were fitted.

use common::error::Result;
use serde::Serialize;

use super::objects;
use crate::pg::xact::MvccSnapshot;

/// The peak memory and the TOC entries of a dump of an empty database.
const EMPTY_DUMP_BYTES: u64 = 8_500_000;
const EMPTY_DUMP_ENTRIES: u64 = 4;
/// Since pg_dump 17, up to this many objects with the same owner and ACL use one set of TOC entries.
const OBJECTS_PER_BATCH: u64 = 1000;

/// The count of each component that uses pg_dump's memory, or its bytes per item.
#[derive(Default)]
struct DumpComponents {
    objects: u64,
    acls: u64,
    comments: u64,
    batches: u64,
    batches_with_acl: u64,
}

/// Measured memory varies by up to 65 bytes per object between dumps, so these weights are the midpoints.
const BYTES_PER_COMPONENT: [(u32, DumpComponents); 4] = [
    (16, DumpComponents { objects: 770, acls: 530, comments: 530, batches: 0, batches_with_acl: 0 }),
    (17, DumpComponents { objects: 190, acls: 30, comments: 390, batches: 1200, batches_with_acl: 519 }),
    (18, DumpComponents { objects: 191, acls: 32, comments: 423, batches: 1270, batches_with_acl: 545 }),
    (19, DumpComponents { objects: 191, acls: 32, comments: 423, batches: 1270, batches_with_acl: 545 }),
];

#[derive(Serialize, serde::Deserialize)]
pub struct DumpEstimateRow {
    pg_dump_version: u32,
    pub toc_entries: u64,
    pub memory_bytes: u64,
    pub directory_files: u64,
}

pub fn estimate_dump_costs(snapshot: &MvccSnapshot) -> Result<Vec<DumpEstimateRow>> {
    let mut counts = DumpComponents::default();
    objects::for_each_acl_group(snapshot, |group| {
        let (batches, has_acl) = (group.object_count.div_ceil(OBJECTS_PER_BATCH), u64::from(group.has_acl));
        counts.objects += group.object_count;
        counts.acls += has_acl * group.object_count;
        counts.batches += batches;
        counts.batches_with_acl += has_acl * batches;
    })?;
    objects::for_each_comment(snapshot, |_| counts.comments += 1)?;
    Ok(BYTES_PER_COMPONENT.iter().map(|(version, weights)| build_row(*version, weights, &counts)).collect())
}

fn build_row(pg_dump_version: u32, weights: &DumpComponents, counts: &DumpComponents) -> DumpEstimateRow {
    // In the directory format, each data entry has a TOC file that lists its objects.
    let (definitions, data_entries) = if pg_dump_version < 17 {
        (counts.objects + counts.acls, counts.objects.min(1))
    } else {
        (counts.batches + counts.batches_with_acl, counts.batches)
    };
    DumpEstimateRow {
        pg_dump_version,
        toc_entries: EMPTY_DUMP_ENTRIES + definitions + data_entries + counts.comments,
        memory_bytes: EMPTY_DUMP_BYTES
            + counts.objects * weights.objects
            + counts.acls * weights.acls
            + counts.comments * weights.comments
            + counts.batches * weights.batches
            + counts.batches_with_acl * weights.batches_with_acl,
        directory_files: 1 + data_entries + counts.objects,
    }
}

/// Returns the estimate for the modeled version that is nearest to `version`.
pub fn estimate_dump_cost_for_version(snapshot: &MvccSnapshot, version: u32) -> Result<Option<DumpEstimateRow>> {
    Ok(estimate_dump_costs(snapshot)?.into_iter().min_by_key(|row| row.pg_dump_version.abs_diff(version)))
}
