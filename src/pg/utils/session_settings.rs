//! The settings that this session has changed. pg_settings omits placeholders, and under SPI it shows our overrides.

use std::ffi::CStr;

use pgrx::pg_sys::{self, GucContext, GucSource};

use super::encoding;
use crate::pg::catalog::acl;
use crate::pg::xact::Transaction;

/// The slice is valid until the next GUC is defined.
fn list_guc_variables<'a>() -> &'a [*mut pg_sys::config_generic] {
    // SAFETY: the server returns its own array, or since 16 a copy in the current memory context.
    unsafe {
        #[cfg(not(feature = "since16"))]
        let (variables, count) = (pg_sys::get_guc_variables(), pg_sys::GetNumConfigOptions());
        #[cfg(feature = "since16")]
        let (variables, count) = {
            let mut count = 0;
            (pg_sys::get_guc_variables(&mut count), count)
        };
        std::slice::from_raw_parts(variables, count as usize)
    }
}

/// Whether the current role may set the PGC_SUSET setting `name`.
#[allow(unused_variables)]
fn has_set_privilege(transaction: &Transaction, name: &CStr) -> bool {
    #[cfg(not(feature = "since15"))]
    return acl::is_superuser(transaction);
    #[cfg(feature = "since15")]
    {
        let (user, mode) = (acl::get_current_user().0.into(), pg_sys::ACL_SET as pg_sys::AclMode);
        // SAFETY: a catalog lookup in a transaction.
        unsafe { pg_sys::pg_parameter_aclcheck(name.as_ptr(), user, mode) == pg_sys::AclResult::ACLCHECK_OK }
    }
}

/// The name and value of each setting that SET or the connection's options have changed, and that the current role
/// could set in a new session.
pub fn list_changed_settings(transaction: &Transaction) -> Vec<(String, String)> {
    let mut settings = Vec::new();
    for &variable in list_guc_variables() {
        // SAFETY: the array's entries are valid, and nothing in this loop defines a setting.
        unsafe {
            // The fields up to `source` have the same layout in every minor release.
            let (name, context, source) = (CStr::from_ptr((*variable).name), (*variable).context, (*variable).source);
            let flags = (*variable).flags as u32;
            // Such as role and seed, which are session state rather than configuration.
            let is_hidden = flags & pg_sys::GUC_NO_SHOW_ALL != 0 && flags & pg_sys::GUC_CUSTOM_PLACEHOLDER == 0;
            if is_hidden || ![GucSource::PGC_S_SESSION, GucSource::PGC_S_CLIENT].contains(&source) {
                continue;
            }
            let is_readable = flags & pg_sys::GUC_SUPERUSER_ONLY == 0 || acl::is_superuser(transaction);
            let is_settable = context == GucContext::PGC_USERSET
                || (context == GucContext::PGC_SUSET && has_set_privilege(transaction, name));
            if is_readable && is_settable {
                let value = CStr::from_ptr(pg_sys::GetConfigOptionByName(name.as_ptr(), std::ptr::null_mut(), false));
                settings.push((encoding::from_server(name), encoding::from_server(value)));
            }
        }
    }
    settings
}
