//! Removes dead tuples, and returns the empty pages at the end of a table to the operating system.

use std::time::{Duration, Instant};

use common::error::Result;

use super::context::{POLL_INTERVAL, StepContext, blocked_error};
use crate::diagnostics::horizon::{self, HorizonHolder};
use crate::diagnostics::{action, bloat};
use crate::jobs::session::run_in_cancelable_transaction;
use crate::pg::catalog::relation::Relation;
use crate::pg::heap::truncation;
use crate::pg::server;
use crate::pg::xact::transaction;

/// A standby reports its xmin only every wal_receiver_status_interval, which is 10 s by default.
const STANDBY_FEEDBACK_TIMEOUT: Duration = Duration::from_secs(25);

/// Waits until VACUUM can remove every tuple that is dead now.
pub fn wait_for_horizon(context: &mut StepContext, timeout: Duration) -> Result<()> {
    let start_time = Instant::now();
    let xid = run_in_cancelable_transaction(|transaction| Ok(transaction::assign_xid(transaction)))?;
    server::flush_last_commit();
    while !context.with_table(|table| Ok(xid.precedes(horizon::find_vacuum_horizon(table)?.0)))? {
        context.progress.set_phase("waiting for the xmin horizon");
        if start_time.elapsed() > timeout {
            let holder = run_in_cancelable_transaction(horizon::find_main_holder)?;
            let may_advance = holder.as_ref().is_none_or(HorizonHolder::is_standby_feedback);
            if !may_advance || start_time.elapsed() > STANDBY_FEEDBACK_TIMEOUT {
                let label = holder.map_or("a transaction".to_owned(), |holder| holder.format_label());
                return Err(blocked_error(format!("{label} holds back the xmin horizon"))
                    .detail("Moving rows frees nothing until VACUUM can remove their old versions.")
                    .hint("Release the holder that vacuum_horizon() shows, then call again."));
            }
        }
        context.sleep(POLL_INTERVAL.max(start_time.elapsed() / 10))?;
    }
    Ok(())
}

pub fn check_can_truncate() -> Result<()> {
    match bloat::can_vacuum_truncate() {
        true => Ok(()),
        false => Err(blocked_error("tables cannot be truncated while old_snapshot_threshold is enabled")),
    }
}

pub fn vacuum_and_truncate(context: &mut StepContext) -> Result<()> {
    context.progress.set_phase("vacuuming");
    // Without INDEX_CLEANUP ON, VACUUM may leave a few dead line pointers, which prevent truncation.
    let build_sql = |table: &Relation| {
        Ok(format!("VACUUM (TRUNCATE false, INDEX_CLEANUP ON) {}", action::build_vacuum_target(table)))
    };
    context.retry(|context| context.execute_yielding(build_sql))?;
    context.progress.set_phase("truncating");
    let relations = context.with_table(|table| Ok([Some(table.oid()), table.toast_relation_oid()]))?;
    for relation in relations.into_iter().flatten() {
        while context.with_exclusive_lock(relation, truncation::has_empty_tail, truncation::truncate_empty_pages)? {
            context.sleep(POLL_INTERVAL / 5)?;
        }
    }
    Ok(())
}
