//! The conditions of REPACK (CONCURRENTLY).

use pgrx::pg_sys;

use super::relation::{Relation, RelationKind};
use crate::pg::utils::guc;
use crate::pg::version;

impl Relation<'_> {
    /// Mirrors `check_concurrent_repack_requirements` (repack.c). The command also starts a worker with a replication slot.
    pub fn supports_concurrent_repack(&self) -> bool {
        if !version::HAS_REPACK || self.kind() != RelationKind::Heap {
            return false;
        }
        let is_configured = guc::get_setting(c"wal_level") != "minimal"
            && guc::get_integer_setting(c"max_repack_replication_slots") > 0
            && guc::get_integer_setting(c"max_worker_processes") > 0;
        let class = self.class_form();
        let is_decoded = class.relkind as u8 == pg_sys::RELKIND_RELATION
            && class.relpersistence as u8 == pg_sys::RELPERSISTENCE_PERMANENT
            && !self.is_catalog()
            && !self.is_user_catalog();
        // SAFETY: the table is open. There is no such index for REPLICA IDENTITY FULL or NOTHING, or a deferrable key.
        is_configured && is_decoded && unsafe { pg_sys::RelationGetReplicaIndex(self.0) } != pg_sys::Oid::INVALID
    }
}
