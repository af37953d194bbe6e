//! Catalog lookups that take no lock on the table. An SPI query would cost more than scanning a small table.

use std::ffi::c_char;

use common::error::Result;
use common::ids::Oid;
use pgrx::pg_sys;

use super::relation::Relation;
use crate::pg::fmgr::datum;
use crate::pg::ipc::interrupt;
use crate::pg::xact::MvccSnapshot;
use crate::pg::xact::Transaction;
use crate::pg::xact::transaction;

/// The undecoded attname. It distinguishes columns whose names are equal after lossy decoding.
pub type RawAttributeName = [c_char; pg_sys::NAMEDATALEN as usize];

pub struct CatalogAttribute {
    pub name: String,
    pub raw_name: RawAttributeName,
    /// attnum - 1.
    pub index: usize,
    pub type_oid: Oid,
    pub is_toastable: bool,
    /// A virtual generated column: computed on read, and stored as NULL.
    pub is_virtual: bool,
}

impl CatalogAttribute {
    fn new(form: &pg_sys::FormData_pg_attribute) -> Self {
        // SAFETY: a catalog lookup in a transaction. It returns plain storage if the type does not exist.
        let is_toastable = form.attlen == -1 && unsafe { pg_sys::get_typstorage(form.atttypid) } as u8 != b'p';
        let (name, raw_name) = (datum::decode_name(&form.attname), form.attname.data);
        let is_virtual = form.attgenerated as u8 == b'v';
        Self {
            name,
            raw_name,
            index: form.attnum as usize - 1,
            type_oid: Oid(form.atttypid.to_u32()),
            is_toastable,
            is_virtual,
        }
    }
}

/// Calls `visit` with each tuple that is visible to the active snapshot and whose first column equals `oid`.
///
/// # Safety
/// The catalog's tuples have the layout `Form`, and the first key of `index_oid` is its first column, an OID.
unsafe fn scan_by_oid<Form>(
    snapshot: &MvccSnapshot,
    catalog: pg_sys::Oid,
    index_oid: Oid,
    oid: Oid,
    mut visit: impl FnMut(&Form),
) -> Result<()> {
    interrupt::check_for_interrupts();
    let catalog = Relation::open(snapshot, Oid(catalog.to_u32()))?;
    // SAFETY: guaranteed by the caller. Each tuple is read before the scan advances.
    unsafe {
        let (key, strategy) = (&mut pg_sys::ScanKeyData::default(), pg_sys::BTEqualStrategyNumber as u16);
        pg_sys::ScanKeyInit(key, 1, strategy, pg_sys::F_OIDEQ.into(), oid.0.into());
        let scan = pg_sys::systable_beginscan(catalog.0, index_oid.0.into(), true, pg_sys::GetActiveSnapshot(), 1, key);
        while let Some(tuple) = pg_sys::systable_getnext(scan).as_mut() {
            visit(&*pg_sys::heap_tuple_get_struct(tuple));
        }
        pg_sys::systable_endscan(scan);
    }
    Ok(())
}

/// The table's user columns that are not dropped, in attnum order, as a query on pg_attribute would see them.
pub fn get_attributes(transaction: &Transaction, table: Oid) -> Result<Vec<CatalogAttribute>> {
    let mut attributes = Vec::new();
    let add_attribute = |form: &pg_sys::FormData_pg_attribute| {
        if form.attnum > 0 && !form.attisdropped {
            attributes.push(CatalogAttribute::new(form));
        }
    };
    // SAFETY: pg_attribute and this index start with attrelid.
    transaction::with_snapshot(transaction, |snapshot| unsafe {
        scan_by_oid(snapshot, pg_sys::AttributeRelationId, Oid(pg_sys::AttributeRelidNumIndexId), table, add_attribute)
    })?;
    attributes.sort_by_key(|attribute| attribute.index);
    Ok(attributes)
}

/// The relfilenode that is visible to the statement's snapshot. `None` if the relation was created later.
pub fn get_filenode_in_snapshot(snapshot: &MvccSnapshot, relation: Oid) -> Result<Option<Oid>> {
    let mut filenode = None;
    let read_filenode = |form: &pg_sys::FormData_pg_class| filenode = Some(Oid(form.relfilenode.to_u32()));
    // SAFETY: pg_class and this index start with oid.
    unsafe {
        scan_by_oid(snapshot, pg_sys::RelationRelationId, Oid(pg_sys::ClassOidIndexId), relation, read_filenode)
    }?;
    Ok(filenode)
}
