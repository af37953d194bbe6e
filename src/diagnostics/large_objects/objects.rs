//! Reads the three catalogs that describe large objects, all under the statement's MVCC snapshot.

use std::hash::{BuildHasher, RandomState};

use common::error::Result;
use common::ids::{Oid, Xid};
use page::columns::Varlena;
use page::{PAGE_SIZE, read_u32};

use super::window::{self, KeyWindow, Keyed};
use crate::pg::buffer::reader::PageReader;
use crate::pg::catalog::relation::Relation;
use crate::pg::xact::MvccSnapshot;
use crate::pg::xact::lock_waiters::retry_after_lock_conflict;

pub const PG_LARGEOBJECT: Oid = Oid(2613);
pub const PG_LARGEOBJECT_METADATA: Oid = Oid(2995);
const PG_DESCRIPTION: Oid = Oid(2609);
const CHUNK_BYTES: u64 = PAGE_SIZE as u64 / 4;

#[derive(Clone, Copy, Default)]
pub struct LargeObject {
    pub oid: Oid,
    pub owner: Oid,
    /// Of its row in pg_largeobject_metadata.
    pub xmin: Xid,
    /// `logical_bytes` and `stored_bytes` are set by `add_sizes`.
    pub logical_bytes: u64,
    pub stored_bytes: u64,
    /// Per-object state that the caller defines.
    pub mark: u32,
}

impl Keyed for LargeObject {
    #[inline]
    fn key(&self) -> u64 {
        self.oid.0.into()
    }
}

/// The objects that have the same owner and ACL.
#[derive(Clone, Copy)]
pub struct AclGroup {
    hash: u64,
    pub owner: Oid,
    pub has_acl: bool,
    pub object_count: u64,
}

impl Keyed for AclGroup {
    #[inline]
    fn key(&self) -> u64 {
        self.hash
    }

    fn merge(&mut self, other: &Self) {
        self.object_count += other.object_count;
    }
}

/// Calls `visit` with the xmin and the first `N` values of each row. Fails if another session requests a conflicting lock.
fn read_catalog<const N: usize>(
    snapshot: &MvccSnapshot,
    oid: Oid,
    mut visit: impl FnMut(Xid, [&[u8]; N]) -> Result<()>,
) -> Result<()> {
    let catalog = Relation::open(snapshot, oid)?;
    let columns = catalog.get_columns();
    PageReader::new(&catalog).scan_visible_tuples(|tuple| visit(tuple.xmin(), tuple.get_leading_values(&columns)?))
}

pub fn for_each_window(
    snapshot: &MvccSnapshot,
    visit: impl FnMut(&mut KeyWindow<LargeObject>) -> Result<()>,
) -> Result<()> {
    let fill_window = |window: &mut KeyWindow<LargeObject>| {
        // An object that is pushed twice counts once.
        retry_after_lock_conflict(|| {
            read_catalog(snapshot, PG_LARGEOBJECT_METADATA, |xmin, [oid, owner]| {
                window.push(LargeObject {
                    oid: Oid(read_u32(oid, 0)),
                    owner: Oid(read_u32(owner, 0)),
                    xmin,
                    ..LargeObject::default()
                });
                Ok(())
            })
        })
    };
    window::for_each_key_window(fill_window, visit)
}

/// An object ends where its last chunk does, and may have holes before that.
pub fn add_sizes(snapshot: &MvccSnapshot, window: &mut KeyWindow<LargeObject>) -> Result<()> {
    retry_after_lock_conflict(|| {
        window.entries.iter_mut().for_each(|object| object.stored_bytes = 0);
        add_chunks(snapshot, window)
    })
}

fn add_chunks(snapshot: &MvccSnapshot, window: &mut KeyWindow<LargeObject>) -> Result<()> {
    read_catalog(snapshot, PG_LARGEOBJECT, |_, [oid, page_number, data]| {
        if let Some(object) = window.find(read_u32(oid, 0).into()) {
            let data = Varlena::new(data)?;
            let end_offset = u64::from(read_u32(page_number, 0)) * CHUNK_BYTES + data.raw_bytes as u64;
            object.logical_bytes = object.logical_bytes.max(end_offset);
            object.stored_bytes += data.stored_bytes as u64;
        }
        Ok(())
    })
}

pub fn for_each_comment(snapshot: &MvccSnapshot, mut visit: impl FnMut(Oid)) -> Result<()> {
    read_catalog(snapshot, PG_DESCRIPTION, |_, [object, catalog]| {
        if Oid(read_u32(catalog, 0)) == PG_LARGEOBJECT {
            visit(Oid(read_u32(object, 0)));
        }
        Ok(())
    })
}

pub fn for_each_acl_group(snapshot: &MvccSnapshot, mut visit: impl FnMut(&AclGroup)) -> Result<()> {
    let hasher = RandomState::new();
    let fill_window = |window: &mut KeyWindow<AclGroup>| {
        read_catalog(snapshot, PG_LARGEOBJECT_METADATA, |_, [_, owner, acl]| {
            let (owner, has_acl) = (read_u32(owner, 0), !acl.is_empty());
            let hash = if has_acl { hasher.hash_one((owner, acl)) } else { owner.into() };
            window.push(AclGroup { hash, owner: Oid(owner), has_acl, object_count: 1 });
            Ok(())
        })
    };
    window::for_each_key_window(fill_window, |window| {
        window.entries.iter().for_each(&mut visit);
        Ok(())
    })
}
