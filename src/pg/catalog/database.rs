//! What keeps a background worker from blocking a command on its database as a whole.

use common::error::Result;
use common::ids::Oid;
use pgrx::pg_sys;

use super::syscache;
use crate::pg::server;
use crate::pg::xact::Transaction;

/// Whether a command that requires `database` to have no connection holds or awaits its lock: DROP DATABASE, a rename,
/// a move to another tablespace, or CREATE DATABASE with it as the template. Tries the lock that `InitPostgres` takes.
pub fn is_database_locked(_: &Transaction, database: Oid) -> bool {
    let tag = pg_sys::LOCKTAG {
        locktag_field1: 0,
        locktag_field2: pg_sys::DatabaseRelationId.to_u32(),
        locktag_field3: database.0,
        locktag_field4: 0,
        locktag_type: pg_sys::LockTagType::LOCKTAG_OBJECT as u8,
        locktag_lockmethodid: pg_sys::DEFAULT_LOCKMETHOD as u8,
    };
    let mode = pg_sys::RowExclusiveLock as i32;
    // SAFETY: the token proves a transaction, and only a lock that was acquired is released.
    unsafe {
        if pg_sys::LockAcquire(&tag, mode, false, true) == pg_sys::LockAcquireResult::LOCKACQUIRE_NOT_AVAIL {
            return true;
        }
        pg_sys::LockRelease(&tag, mode, false);
    }
    false
}

/// DROP DATABASE WITH (FORCE) fails at once if its role may not signal a connected process (`TerminateOtherDBBackends`).
/// `roleId` decides only that and the connection count of a role, which excludes background workers.
pub fn let_owner_terminate_process(_: &Transaction) -> Result<()> {
    let (cache, database) = (pg_sys::SysCacheIdentifier::DATABASEOID, server::get_database_oid());
    // SAFETY: this cache holds pg_database rows. Only its own process writes the field, as `InitializeSessionUserId` does.
    unsafe {
        if let Some(owner) =
            syscache::read_syscache_tuple(cache, database, |form: &pg_sys::FormData_pg_database| form.datdba)
        {
            (*pg_sys::MyProc).roleId = owner;
        }
    }
    Ok(())
}
