//! Large object totals by owner, for `lo_census`.

use std::collections::BTreeMap;

use common::error::Result;
use common::ids::Oid;
use serde::Serialize;

use super::objects;
use crate::pg::xact::MvccSnapshot;

#[derive(Default, Serialize)]
pub struct LargeObjectOwnerRow {
    owner: Oid,
    objects: u64,
    empty_objects: u64,
    logical_bytes: u64,
    stored_bytes: u64,
    distinct_acls: u64,
    comments: u64,
}

pub fn summarize_by_owner(snapshot: &MvccSnapshot) -> Result<Vec<LargeObjectOwnerRow>> {
    let mut owners = BTreeMap::<Oid, LargeObjectOwnerRow>::new();
    objects::for_each_window(snapshot, |window| {
        objects::add_sizes(snapshot, window)?;
        objects::for_each_comment(snapshot, |oid| {
            window.find(oid.0.into()).into_iter().for_each(|object| object.mark = 1)
        })?;
        for object in &window.entries {
            let row = owners.entry(object.owner).or_default();
            row.objects += 1;
            row.empty_objects += u64::from(object.logical_bytes == 0);
            row.logical_bytes += object.logical_bytes;
            row.stored_bytes += object.stored_bytes;
            row.comments += u64::from(object.mark);
        }
        Ok(())
    })?;
    objects::for_each_acl_group(snapshot, |group| {
        owners.entry(group.owner).or_default().distinct_acls += u64::from(group.has_acl)
    })?;
    let mut rows: Vec<LargeObjectOwnerRow> =
        owners.into_iter().map(|(owner, row)| LargeObjectOwnerRow { owner, ..row }).collect();
    rows.sort_by_key(|row| std::cmp::Reverse((row.stored_bytes, row.objects)));
    Ok(rows)
}
