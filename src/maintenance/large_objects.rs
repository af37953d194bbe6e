//! Unlinks the large objects that two searches, at least `min_age` apart, have both found to be orphans. One search
//! cannot distinguish an orphan from a new object whose reference is about to be stored.

use std::collections::HashMap;
use std::time::Duration;

use common::error::{Error, Result};
use common::ids::Oid;
use common::sqlstate::SqlState;
use serde::Serialize;

use crate::diagnostics::large_objects::orphans::{self, OrphanVerdict};
use crate::diagnostics::large_objects::search::{PageScope, ReferenceSearch};
use crate::jobs::progress::ProgressReporter;
use crate::pg::executor::spi;
use crate::pg::utils::{elog, guc};
use crate::pg::xact::MvccSnapshot;
use crate::pg::xact::procedure::NonAtomicContext;
use crate::pg::xact::transaction;
use crate::store::orphans::{OrphanCandidate, OrphanCandidateLog};

const RECORD_BATCH_SIZE: usize = 5000;
const MAX_UNLINK_BATCH_SIZE: usize = 1000;
/// A batch takes at most this fraction of the lock table, which all sessions share.
const LOCK_TABLE_DIVISOR: usize = 10;
const MAX_COUNTED_SOURCES: usize = 1000;
const NOTICE_INTERVAL: Duration = Duration::from_secs(5);

#[derive(Default, Serialize)]
pub struct UnlinkSummary {
    candidate_count: u64,
    unlinked_count: u64,
    unlinked_bytes: u64,
}

pub fn unlink_orphans(
    procedure: &mut NonAtomicContext,
    min_age_micros: u64,
    searches_numbers: bool,
    exclude: Option<&str>,
) -> Result<UnlinkSummary> {
    let log = OrphanCandidateLog::open(procedure.transaction())?;
    let candidate_count = transaction::with_snapshot(procedure.transaction(), |snapshot| {
        record_orphans(snapshot, &log, ReferenceSearch::plan_search(snapshot, searches_numbers, exclude)?)
    })?;
    procedure.commit();

    let lock_table_size =
        guc::get_integer_setting(c"max_locks_per_transaction") * guc::get_integer_setting(c"max_connections");
    let batch_size = (lock_table_size / LOCK_TABLE_DIVISOR).clamp(1, MAX_UNLINK_BATCH_SIZE);
    let (mut summary, mut last_oid) = (UnlinkSummary { candidate_count, ..UnlinkSummary::default() }, 0);
    let mut progress = ProgressReporter::new(NOTICE_INTERVAL);
    loop {
        let batch = log.find_unlinkable_objects(procedure.transaction(), min_age_micros, Oid(last_oid), batch_size)?;
        let Some(&(oid, _)) = batch.last() else { return Ok(summary) };
        last_oid = oid.0;
        if !try_unlink_objects(procedure, &log, &batch, &mut summary)? {
            for object in batch.chunks(1) {
                try_unlink_objects(procedure, &log, object, &mut summary)?;
            }
        }
        progress.report(|| format!("{} of {candidate_count} candidates unlinked", summary.unlinked_count));
    }
}

/// Returns the number of orphans that the caller may unlink.
fn record_orphans(snapshot: &MvccSnapshot, log: &OrphanCandidateLog, search: ReferenceSearch) -> Result<u64> {
    let (mut batch, mut candidate_count, mut unknown_verdicts) = (Vec::new(), 0, None);
    let mut maybe_counts = HashMap::<String, u64>::new();
    // The second pass sees the references that were stored while the first one read other tables.
    orphans::find_orphans(snapshot, search, &[PageScope::All, PageScope::RecentlyChanged], |unreferenced| {
        if unreferenced.verdict == OrphanVerdict::Unknown {
            unknown_verdicts.get_or_insert_with(|| (0, unreferenced.seen_in.unwrap_or_default().to_owned())).0 += 1;
        }
        if unreferenced.verdict == OrphanVerdict::Maybe {
            let sources = unreferenced
                .seen_in
                .filter(|&sources| maybe_counts.len() < MAX_COUNTED_SOURCES || maybe_counts.contains_key(sources));
            *maybe_counts.entry(sources.unwrap_or("other columns").to_owned()).or_default() += 1;
        } else {
            let object = unreferenced.object;
            let is_orphan = unreferenced.verdict == OrphanVerdict::Orphan;
            batch.push(OrphanCandidate {
                loid: object.oid,
                owner: object.owner,
                version: object.xmin,
                bytes: object.logical_bytes,
                is_orphan,
            });
        }
        if batch.len() == RECORD_BATCH_SIZE {
            candidate_count += log.record_candidates(snapshot, &std::mem::take(&mut batch))?;
        }
        Ok(())
    })?;
    candidate_count += log.record_candidates(snapshot, &batch)?;
    log.delete_unrecorded_entries(snapshot)?;
    if let Some((sources, _)) = maybe_counts.iter().max_by_key(|&(sources, count)| (count, sources)) {
        elog::report_notice(format!(
            "{} large objects were not unlinked because their OIDs occur as numbers, mostly in {sources}; add columns that contain no references to the exclude argument",
            maybe_counts.values().sum::<u64>()
        ));
    }
    if let Some((count, reason)) = unknown_verdicts {
        let message = format!("{count} large objects have the verdict \"unknown\" and were not unlinked: {reason}");
        elog::report_warning(
            &Error::new(SqlState::WARNING, message).hint("Call lo_orphans() to see the reason for each object."),
        );
    }
    Ok(candidate_count)
}

/// Unlinks all of `objects` and commits. Returns false, and unlinks none, if another session has locked or removed one.
fn try_unlink_objects(
    procedure: &mut NonAtomicContext,
    log: &OrphanCandidateLog,
    objects: &[(Oid, u64)],
    summary: &mut UnlinkSummary,
) -> Result<bool> {
    let oids: Vec<Oid> = objects.iter().map(|&(oid, _)| oid).collect();
    // A lock_timeout of 20 ms is below any practical deadlock_timeout, so the application is never the deadlock victim.
    let unlink = || {
        spi::execute(
            procedure.transaction(),
            "SELECT count(lo_unlink(loid)) FROM unnest($1::oid[]) loid",
            &[spi::format_oid_array(&oids)],
        )
    };
    let is_unlinked = match transaction::run_in_subxact_and_commit(procedure.transaction(), || {
        guc::with_setting(c"lock_timeout", "20", unlink)
    }) {
        Ok(()) => true,
        // INTERNAL is the server's "tuple concurrently deleted".
        Err(error)
            if [SqlState::LOCK_NOT_AVAILABLE, SqlState::UNDEFINED_OBJECT, SqlState::INTERNAL]
                .contains(&error.state) =>
        {
            false
        }
        Err(error) => return Err(error),
    };
    if is_unlinked {
        log.delete_entries(procedure.transaction(), &oids)?;
        summary.unlinked_count += objects.len() as u64;
        summary.unlinked_bytes += objects.iter().map(|&(_, bytes)| bytes).sum::<u64>();
    }
    procedure.commit();
    Ok(is_unlinked)
}
