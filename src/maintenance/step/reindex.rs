//! Rebuilds and drops indexes concurrently, and removes what an interrupted rebuild leaves.

use std::time::Instant;

use common::error::{Error, Result};
use common::ids::Oid;
use common::sqlstate::SqlState;

use super::context::{POLL_INTERVAL, RETRY_TIMEOUT, StepContext, blocked_error};
use crate::pg::catalog::relation::Relation;
use crate::pg::catalog::{acl, syscache};
use crate::pg::executor::spi;

/// The invalid copies that REINDEX CONCURRENTLY leaves beside a valid index, before or after its swap.
pub fn list_leftover_indexes(table: &Relation) -> Result<Vec<Oid>> {
    let sql = "SELECT indexrelid FROM pg_index leftover JOIN pg_class ON oid = indexrelid
               WHERE indrelid IN ($1::oid, $2::oid) AND NOT indisvalid AND NOT relispartition AND relname ~ '_cc(new|old)[0-9]*$'
                 AND EXISTS (SELECT FROM pg_index WHERE indisvalid AND (indrelid, indkey::text, indclass::text, indisunique)
                             = (leftover.indrelid, leftover.indkey::text, leftover.indclass::text, leftover.indisunique))";
    spi::query_column(
        table.snapshot(),
        sql,
        &[table.oid().into(), table.toast_relation_oid().unwrap_or(Oid::INVALID).into()],
    )
}

/// A transaction that outlasts a concurrent command would also prevent dropping the invalid index that it leaves.
fn wait_for_older_transactions(context: &mut StepContext) -> Result<()> {
    let sql = "SELECT virtualtransaction, pid FROM pg_locks LEFT JOIN pg_stat_get_activity(NULL) USING (pid), pg_database d
               WHERE datname = current_database() AND pid IS DISTINCT FROM pg_backend_pid() AND granted
                 AND ((database, relation) = (d.oid, $1::oid) OR locktype = 'virtualxid' AND datid = d.oid AND backend_xmin IS NOT NULL
                      AND pid NOT IN (SELECT pid FROM pg_stat_get_progress_info('VACUUM')))";
    let list_transactions =
        |table: &Relation| spi::query_tuples::<(String, Option<i32>)>(table.snapshot(), sql, &[table.oid().into()]);
    let (mut older_transactions, start_time) = (context.with_table(list_transactions)?, Instant::now());
    while let Some((_, pid)) = older_transactions.first() {
        let pause = POLL_INTERVAL.max(start_time.elapsed() / 10);
        if start_time.elapsed() > RETRY_TIMEOUT || context.limits.get_remaining_time().is_some_and(|time| time <= pause)
        {
            let holder =
                pid.map_or("a prepared transaction".to_owned(), |pid| format!("the transaction of process {pid}"));
            return Err(blocked_error(format!("a concurrent index command would have to wait for {holder}"))
                .hint("Call again after that transaction has ended."));
        }
        context.sleep(pause)?;
        let current_transactions = context.with_table(list_transactions)?;
        older_transactions.retain(|transaction| current_transactions.contains(transaction));
    }
    Ok(())
}

/// Runs `command` on `index`, unless that no longer exists or its validity differs from `is_valid`.
fn execute_index_command(context: &mut StepContext, command: &str, index: Oid, is_valid: bool) -> Result<()> {
    let sql = "SELECT indrelid <> c.oid FROM pg_index, pg_class c
               WHERE indexrelid = $1::oid AND c.oid = $2::oid AND indrelid IN (c.oid, reltoastrelid) AND indisvalid = $3";
    let is_toast_index = context.with_table(|table| {
        spi::query_value(table.snapshot(), sql, &[index.into(), table.oid().into(), is_valid.into()])
    })?;
    let superuser = match is_toast_index {
        None => return Ok(()),
        Some(false) => None,
        // Only a superuser can name an index in the schema pg_toast. Such an index has no expression.
        Some(true) => Some(context.with_table(|table| acl::get_extension_owner(table.snapshot()))?),
    };
    context.execute_concurrently(superuser, |table| {
        Ok(format!("{command} {}", syscache::get_qualified_name(table.snapshot(), index)))
    })
}

pub fn drop_invalid_index(context: &mut StepContext, index: Oid) -> Result<()> {
    context.progress.set_phase("dropping an invalid index");
    context.retry(|context| execute_index_command(context, "DROP INDEX CONCURRENTLY", index, false))
}

pub fn drop_leftover_indexes(context: &mut StepContext) -> Result<()> {
    context.with_table(list_leftover_indexes)?.into_iter().try_for_each(|index| drop_invalid_index(context, index))
}

/// After a stop request or max_duration, the step can only clean up.
pub fn rebuild_index(context: &mut StepContext, index: Oid) -> Result<()> {
    let mut has_started = false;
    let result = context.retry(|context| {
        drop_leftover_indexes(context)?;
        context.progress.set_phase("rebuilding an index");
        wait_for_older_transactions(context)?;
        has_started = true;
        execute_index_command(context, "REINDEX INDEX CONCURRENTLY", index, true)
    });
    let Err(error) = result else { return Ok(()) };
    if !has_started {
        return Err(error);
    }
    context.begin_cleanup();
    Err(match drop_leftover_indexes(context) {
        Ok(()) => error,
        Err(cause) if error.state == SqlState::BUDGET_EXCEEDED => {
            describe_leftover(blocked_error(error.message.clone()), &cause)
        }
        Err(cause) => describe_leftover(error, &cause),
    })
}

fn describe_leftover(error: Error, cause: &Error) -> Error {
    error.detail(format!(
        "The interrupted REINDEX has left an invalid index, which the next call drops: {}.",
        cause.message
    ))
}
