//! Lookups in the system caches, which take no lock on the object.

use std::borrow::Cow;
use std::ffi::CStr;

use common::ids::Oid;
use pgrx::pg_sys;

use super::caches;
use crate::pg::utils::encoding;
use crate::pg::utils::list::list_to_oids;
use crate::pg::xact::Transaction;

/// Applies `read` to the tuple that the syscache `cache` has for `oid`. `None` if there is no such tuple.
///
/// # Safety
/// `cache` is keyed by one OID, and its tuples have the layout `Form`.
pub(in crate::pg) unsafe fn read_syscache_tuple<Form, T>(
    cache: pgrx::pg_sys::SysCacheIdentifier::Type,
    oid: Oid,
    read_counter: impl FnOnce(&Form) -> T,
) -> Option<T> {
    use pgrx::pg_sys;
    // SAFETY: the tuple is valid until ReleaseSysCache, and the caller guarantees its type.
    unsafe {
        let tuple = pg_sys::SearchSysCache1(cache as _, pg_sys::Oid::from(oid.0).into()).as_mut()?;
        let value = read_counter(&*pg_sys::heap_tuple_get_struct(tuple));
        pg_sys::ReleaseSysCache(tuple);
        Some(value)
    }
}

/// A built-in object never changes, and a built-in type is never a domain.
pub(in crate::pg) fn is_built_in(oid: pgrx::pg_sys::Oid) -> bool {
    oid.to_u32() < pgrx::pg_sys::FirstGenbkiObjectId
}

/// Returns `table` itself, followed by its ancestors up to the root of the partition tree.
pub fn get_partition_ancestors(_: &Transaction, table: Oid) -> Vec<Oid> {
    let mut ancestors = vec![table];
    // SAFETY: catalog lookups in a transaction; the server returns a new list of OIDs.
    unsafe {
        if pg_sys::get_rel_relispartition(table.0.into()) {
            ancestors.extend(list_to_oids(pg_sys::get_partition_ancestors(table.0.into())));
        }
    }
    ancestors
}

/// The quoted, schema-qualified name, or the OID as text if the relation has been dropped.
pub fn get_qualified_name(_: &Transaction, relation: Oid) -> String {
    // SAFETY: catalog lookups in a transaction, which return null or a C string.
    unsafe {
        let schema = pg_sys::get_namespace_name(pg_sys::get_rel_namespace(relation.0.into()));
        let name = pg_sys::get_rel_name(relation.0.into());
        if schema.is_null() || name.is_null() {
            return relation.to_string();
        }
        encoding::from_server_lossy(CStr::from_ptr(pg_sys::quote_qualified_identifier(schema, name)))
    }
}

/// Takes no lock. `None` if there is no such relation.
pub fn get_access_method(_: &Transaction, oid: Oid) -> Option<Cow<'static, str>> {
    caches::record_relation_access();
    // SAFETY: this cache holds pg_class rows.
    unsafe {
        let method =
            read_syscache_tuple(pg_sys::SysCacheIdentifier::RELOID, oid, |class_form: &pg_sys::FormData_pg_class| {
                class_form.relam
            })?;
        get_access_method_name(method)
    }
}

/// Takes no lock. True of a table, a materialized view and a TOAST relation.
pub fn has_table_storage(_: &Transaction, oid: Oid) -> bool {
    // SAFETY: a catalog lookup in a transaction, which returns 0 if there is no such relation.
    b"rmt".contains(&(unsafe { pg_sys::get_rel_relkind(oid.0.into()) } as u8))
}

fn get_access_method_name(method: pg_sys::Oid) -> Option<Cow<'static, str>> {
    Some(match method {
        pg_sys::HEAP_TABLE_AM_OID => "heap".into(),
        pg_sys::BTREE_AM_OID => "btree".into(),
        // SAFETY: the name is null or a C string.
        _ => encoding::from_server_lossy(unsafe { CStr::from_ptr(pg_sys::get_am_name(method).as_ref()?) }).into(),
    })
}
