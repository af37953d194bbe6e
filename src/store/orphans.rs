//! The large objects that earlier calls have found to be orphaned, and when each was first found.

use common::error::{Error, Result};
use common::ids::{Oid, Xid};
use common::sqlstate::SqlState;
use serde::Serialize;

use super::storage;
use crate::pg::catalog::acl;
use crate::pg::executor::spi;
use crate::pg::utils::guc;
use crate::pg::xact::Transaction;

#[derive(Serialize)]
pub struct OrphanCandidate {
    pub loid: Oid,
    pub owner: Oid,
    /// With `bytes`, distinguishes the object from a later one with the same OID, and detects writes to it.
    pub version: Xid,
    pub bytes: u64,
    /// False for the verdict unknown, which neither sets nor resets the object's `found_at`.
    pub is_orphan: bool,
}

/// One call's access to bench_lab.orphan_store. It covers only the objects that the caller may unlink.
pub struct OrphanCandidateLog {
    caller: Oid,
    started_at: i64,
}

/// The call's start time, `$1`, as stored in `checked_at`.
const CALL_TIME_SQL: &str = "timestamptz '2000-01-01 00:00+00' + $1 * interval '1 us'";

impl OrphanCandidateLog {
    /// Takes an advisory lock that excludes other calls until this transaction ends.
    pub fn open(transaction: &Transaction) -> Result<Self> {
        let lock_sql = "SELECT pg_try_advisory_xact_lock(tableoid::int, oid::int) FROM pg_class
                    WHERE oid = 'bench_lab.orphan_store'::regclass";
        if storage::execute_write(transaction, || spi::query_value(transaction, lock_sql, &[]))? != Some(true) {
            return Err(Error::new(SqlState::LOCK_NOT_AVAILABLE, "another session is searching for orphans to unlink")
                .hint("Wait for the concurrent call of unlink_orphaned_large_objects to finish."));
        }
        Ok(Self { caller: acl::get_current_user(), started_at: crate::pg::server::get_current_timestamp() })
    }

    /// Returns the number of orphans recorded. An object's age counts from the end of the search that found it.
    pub fn record_candidates(&self, transaction: &Transaction, candidates: &[OrphanCandidate]) -> Result<u64> {
        let sql = format!(
            "WITH found AS (
                 SELECT * FROM json_to_recordset($3::json) given (loid bigint, owner oid, version bigint, bytes bigint, is_orphan boolean)
                 WHERE pg_has_role($2::oid, owner, 'USAGE')),
             unknown AS (
                 UPDATE bench_lab.orphan_store SET (checked_at, is_orphan) = ({CALL_TIME_SQL}, false)
                 WHERE loid = ANY (ARRAY(SELECT loid FROM found WHERE NOT is_orphan))),
             recorded AS (
                 INSERT INTO bench_lab.orphan_store AS earlier
                 SELECT loid, version, bytes, clock_timestamp(), {CALL_TIME_SQL}, true FROM found WHERE is_orphan
                 ON CONFLICT (loid) DO UPDATE SET (version, bytes, checked_at, is_orphan) = (excluded.version, excluded.bytes, excluded.checked_at, true),
                     found_at = CASE WHEN (earlier.version, earlier.bytes) = (excluded.version, excluded.bytes)
                                     THEN earlier.found_at ELSE excluded.found_at END)
             SELECT count(*) FROM found WHERE is_orphan"
        );
        let parameters = [self.started_at.into(), self.caller.into(), serde_json::to_string(candidates)?.into()];
        Ok(storage::execute_write(transaction, || spi::query_value(transaction, &sql, &parameters))?.unwrap_or(0))
    }

    /// Deletes the entries of objects that no longer exist, or to which this search found a reference.
    pub fn delete_unrecorded_entries(&self, transaction: &Transaction) -> Result<()> {
        let sql = format!(
            "DELETE FROM bench_lab.orphan_store WHERE checked_at <> {CALL_TIME_SQL}
               AND NOT EXISTS (SELECT FROM pg_largeobject_metadata WHERE oid = loid::oid AND NOT pg_has_role($2::oid, lomowner, 'USAGE'))"
        );
        storage::execute_write(transaction, || {
            spi::execute(transaction, &sql, &[self.started_at.into(), self.caller.into()])
        })
    }

    /// Returns the OID and size of up to `limit` objects after `last_oid` that have been orphaned for `min_age_micros`.
    pub fn find_unlinkable_objects(
        &self,
        transaction: &Transaction,
        min_age_micros: u64,
        last_oid: Oid,
        limit: usize,
    ) -> Result<Vec<(Oid, u64)>> {
        let sql = format!(
            "SELECT loid, bytes FROM bench_lab.orphan_store
             WHERE loid > $3 AND checked_at = {CALL_TIME_SQL} AND is_orphan AND found_at < checked_at - $2 * interval '1 us'
               AND version = (SELECT xmin::text::bigint FROM pg_largeobject_metadata WHERE oid = loid::oid)
             ORDER BY loid LIMIT $4"
        );
        let parameters = [self.started_at.into(), min_age_micros.into(), last_oid.into(), limit.into()];
        // Without statistics on the new rows, the planner would scan and sort them all for each batch.
        let run_query =
            || guc::with_setting(c"enable_sort", "off", || spi::query_tuples(transaction, &sql, &parameters));
        acl::run_as_extension_owner(transaction, run_query)
    }

    pub fn delete_entries(&self, transaction: &Transaction, oids: &[Oid]) -> Result<()> {
        let sql = "DELETE FROM bench_lab.orphan_store WHERE loid = ANY ($1::bigint[])";
        storage::execute_write(transaction, || spi::execute(transaction, sql, &[spi::format_oid_array(oids)]))
    }
}
