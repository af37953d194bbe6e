//! The server's `List`.

use common::ids::Oid;

/// The pointers in a server `List`.
///
/// # Safety
/// `list` is null or a list of `T` pointers that outlives the result.
pub(in crate::pg) unsafe fn list_as_slice<'a, T>(list: *mut pgrx::pg_sys::List) -> &'a [*mut T] {
    // SAFETY: a ListCell is a pointer-sized union, and the caller guarantees the rest.
    unsafe { list.as_ref().map_or(&[], |list| std::slice::from_raw_parts(list.elements.cast(), list.length as usize)) }
}

/// # Safety
/// `list` is null or a list of OIDs.
pub(in crate::pg) unsafe fn list_to_oids(list: *mut pgrx::pg_sys::List) -> Vec<Oid> {
    // SAFETY: the list has `length` cells, and the caller guarantees that they are OIDs.
    unsafe {
        let Some(list) = list.as_ref() else { return Vec::new() };
        (0..list.length as usize).map(|index| Oid((*list.elements.add(index)).oid_value.to_u32())).collect()
    }
}
