//! Conversion between UTF-8 and the server encoding.

use std::ffi::{CStr, c_char};

use pgrx::pg_sys::{self, pg_enc};

const UTF8: i32 = pg_enc::PG_UTF8 as i32;

pub fn needs_conversion(bytes: &[u8]) -> bool {
    // SAFETY: reads of backend-local state. Finding a conversion needs the catalogs, hence a transaction.
    !bytes.is_ascii()
        && unsafe {
            ![UTF8, pg_enc::PG_SQL_ASCII as i32].contains(&pg_sys::GetDatabaseEncoding())
                && pg_sys::IsTransactionState()
        }
}

/// A C string in the current memory context.
pub(in crate::pg) fn to_server(text: &str) -> *mut c_char {
    // SAFETY: the allocation is large enough for the text and its terminator.
    unsafe {
        let copy = pg_sys::palloc(text.len() + 1).cast::<u8>();
        copy.copy_from_nonoverlapping(text.as_ptr(), text.len());
        copy.add(text.len()).write(0);
        if needs_conversion(text.as_bytes()) {
            return pg_sys::pg_any_to_server(copy.cast(), text.len() as i32, UTF8);
        }
        copy.cast()
    }
}

/// Raises the server's error for bytes that have no UTF-8 form.
pub(in crate::pg) fn from_server(text: &CStr) -> String {
    if text.to_bytes().is_ascii() {
        return text.to_string_lossy().into_owned();
    }
    // SAFETY: the server returns its argument or a new C string.
    let converted = unsafe { CStr::from_ptr(pg_sys::pg_server_to_any(text.as_ptr(), text.count_bytes() as i32, UTF8)) };
    converted.to_string_lossy().into_owned()
}

/// For names and messages, where an invalid byte in a SQL_ASCII database must not raise an error.
pub(in crate::pg) fn from_server_lossy(text: &CStr) -> String {
    if needs_conversion(text.to_bytes()) { from_server(text) } else { text.to_string_lossy().into_owned() }
}

pub fn quote_identifier(name: &str) -> String {
    // SAFETY: the server returns its argument or a new C string.
    from_server_lossy(unsafe { CStr::from_ptr(pg_sys::quote_identifier(to_server(name))) })
}

/// Decodes a value of the type `name` from a page.
pub fn decode_name_bytes(bytes: &[u8]) -> String {
    CStr::from_bytes_until_nul(bytes).map(from_server_lossy).unwrap_or_default()
}
