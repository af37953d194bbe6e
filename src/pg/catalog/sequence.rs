//! The sequences of serial and identity columns. An SPI query for them would cost more than scanning a small table.

use common::ids::Oid;
use pgrx::pg_sys;

use super::relation::Relation;
use super::syscache::read_syscache_tuple;
use crate::pg::utils::list::list_to_oids;

pub struct SequenceParams {
    pub start: i64,
    pub increment: i64,
}

impl Relation<'_> {
    /// In column order. A partition has none: its rows use the parent's sequences.
    pub fn get_owned_sequences(&self) -> Vec<Oid> {
        let has_default_or_identity =
            |column: &pg_sys::FormData_pg_attribute| column.atthasdef || column.attidentity != 0;
        if self.class_form().relispartition || !self.attributes().iter().any(has_default_or_identity) {
            return Vec::new();
        }
        // SAFETY: the server returns a new list of OIDs.
        unsafe { list_to_oids(pg_sys::getOwnedSequences(self.oid().0.into())) }
    }

    /// `None` if the sequence cycles, or if the current role has neither SELECT nor USAGE privilege on it.
    pub fn get_sequence_params(&self) -> Option<SequenceParams> {
        let (oid, privileges) = (pg_sys::Oid::from(self.oid().0), pg_sys::ACL_SELECT | pg_sys::ACL_USAGE);
        // SAFETY: the lock prevents a concurrent drop, and SEQRELID caches pg_sequence tuples.
        unsafe {
            if pg_sys::pg_class_aclcheck(oid, pg_sys::GetUserId(), privileges as pg_sys::AclMode)
                != pg_sys::AclResult::ACLCHECK_OK
            {
                return None;
            }
            read_syscache_tuple(
                pg_sys::SysCacheIdentifier::SEQRELID,
                self.oid(),
                |form: &pg_sys::FormData_pg_sequence| {
                    (!form.seqcycle).then_some(SequenceParams { start: form.seqstart, increment: form.seqincrement })
                },
            )?
        }
    }
}
