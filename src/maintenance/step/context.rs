//! A worker's hold on its table. It keeps SHARE UPDATE EXCLUSIVE between transactions, which keeps autovacuum and DDL
//! away, and gives the lock up as soon as another session requests a conflicting one.

use std::time::{Duration, Instant};

use common::error::{Error, Result};
use common::ids::Oid;
use common::sqlstate::SqlState;
use common::text_map::TextMap;

use super::progress::StepProgress;
use super::throttle::{self, WalThrottle};
use crate::jobs::session::{self, run_in_cancelable_transaction};
use crate::maintenance::limits::{MaintenanceLimits, deadline_error};
use crate::maintenance::tables;
use crate::pg::catalog::acl;
use crate::pg::catalog::relation::Relation;
use crate::pg::executor::session::WorkerSession;
use crate::pg::executor::spi;
use crate::pg::ipc::{stop_request, watchdog};
use crate::pg::xact::lock_waiters::LockWaiterGuard;
use crate::pg::xact::session_lock::{self, BlockingLockMode, SessionLock, WaitQueue};
use crate::pg::xact::{Transaction, transaction};
use crate::pg::{server, version};

/// For a lock request that the application can queue behind.
const LOCK_TIMEOUT: &str = "40ms";
/// For the waits of a concurrent index command for other transactions.
const TRANSACTION_WAIT_TIMEOUT: &str = "5s";
const RETRY_DELAY: Duration = Duration::from_millis(150);
/// How long a step retries a lock, or waits for other transactions.
pub const RETRY_TIMEOUT: Duration = Duration::from_secs(10);
pub const POLL_INTERVAL: Duration = Duration::from_millis(10);
/// A batch holds its row locks for about this long.
const BATCH_TIME: Duration = Duration::from_millis(15);
const LAG_CHECK_INTERVAL: Duration = Duration::from_millis(200);

/// Ends the step with a warning and the outcome `partial`.
pub fn blocked_error(message: impl Into<String>) -> Error {
    Error::new(SqlState::NOT_APPLICABLE, message)
}

fn lock_conflict_error() -> Error {
    Error::new(SqlState::LOCK_NOT_AVAILABLE, "another session holds or has requested a conflicting lock")
}

pub struct BatchLimit {
    deadline: Instant,
    max_wal_bytes: u64,
}

impl BatchLimit {
    pub fn is_reached(&self) -> bool {
        Instant::now() >= self.deadline || server::get_written_wal_bytes() >= self.max_wal_bytes
    }
}

pub struct StepContext<'a> {
    table: Oid,
    /// Block numbers are meaningless once it has changed.
    filenode: Option<Oid>,
    table_lock: SessionLock,
    toast_lock: Option<SessionLock>,
    session: WorkerSession,
    pub limits: MaintenanceLimits,
    throttle: WalThrottle,
    /// The time and the written WAL at the last check of the lag.
    last_lag_check: Option<(Instant, u64)>,
    pub progress: StepProgress<'a>,
}

impl<'a> StepContext<'a> {
    pub fn start(
        table: Oid,
        settings: &TextMap,
        limits: MaintenanceLimits,
        progress: StepProgress<'a>,
    ) -> Result<Self> {
        session::override_session_defaults()?;
        let mut session = session::start_session(settings, None)?;
        // A commit that waits for a flush or a standby would hold its row locks meanwhile, and so would the cleanup of a
        // long GIN pending list.
        let overrides = format!(
            "SET lock_timeout = '{LOCK_TIMEOUT}'; SET statement_timeout = 0; SET synchronous_commit = off;
             SET gin_pending_list_limit = '64kB'; SET default_transaction_isolation = 'read committed'; {}",
            if version::HAS_TRANSACTION_TIMEOUT { "SET transaction_timeout = 0" } else { "" }
        );
        session.execute_simple(&overrides, false)?;
        let throttle = WalThrottle::new(limits.max_wal_rate);
        if let Some(settings) = throttle.build_vacuum_settings() {
            session.execute_simple(&settings, false)?;
        }
        let table_lock = SessionLock::for_relation(table);
        Ok(Self {
            table,
            filenode: None,
            table_lock,
            toast_lock: None,
            session,
            limits,
            throttle,
            last_lag_check: None,
            progress,
        })
    }

    /// From now on, neither a stop request nor a limit interrupts the step.
    pub fn begin_cleanup(&mut self) {
        stop_request::begin_cleanup(true);
        (self.limits.deadline, self.limits.max_lag_bytes, self.throttle) = (None, None, WalThrottle::new(None));
    }

    fn list_wait_queues(&self) -> Vec<WaitQueue> {
        [Some(&self.table_lock), self.toast_lock.as_ref()]
            .into_iter()
            .flatten()
            .filter_map(SessionLock::find_wait_queue)
            .collect()
    }

    fn release_locks(&mut self) {
        self.table_lock.release();
        self.toast_lock = None;
    }

    fn check_for_stop(&self) -> Result<()> {
        stop_request::check_for_stop_request()?;
        match self.limits.is_expired() {
            true => Err(deadline_error()),
            false => Ok(()),
        }
    }

    /// Call it outside any transaction.
    pub fn sleep(&mut self, duration: Duration) -> Result<()> {
        let end = Instant::now() + duration;
        while let Some(remaining) = end.checked_duration_since(Instant::now()) {
            self.check_for_stop()?;
            if self.list_wait_queues().iter().any(WaitQueue::has_waiters) {
                self.release_locks();
            }
            stop_request::wait_interruptibly(remaining.clamp(Duration::from_millis(1), POLL_INTERVAL))?;
        }
        Ok(())
    }

    pub fn wait_for_wal_rate(&mut self) -> Result<()> {
        let next_write_at = self.throttle.charge_written_wal();
        self.sleep(next_write_at.saturating_duration_since(Instant::now()))
    }

    fn wait_for_standbys(&mut self) -> Result<()> {
        let Some(max_lag_bytes) = self.limits.max_lag_bytes else { return Ok(()) };
        let written_bytes = server::get_written_wal_bytes();
        let is_recent = |(time, bytes): (Instant, u64)| {
            time.elapsed() < LAG_CHECK_INTERVAL && written_bytes - bytes < max_lag_bytes / 8
        };
        if self.last_lag_check.is_some_and(is_recent) {
            return Ok(());
        }
        // The lag does not include asynchronous commits that are still in the WAL buffers.
        server::flush_last_commit();
        while run_in_cancelable_transaction(throttle::measure_replication_lag)? > max_lag_bytes {
            self.progress.set_phase("waiting for a standby that lags by more than max_lag_bytes");
            // The pause may be long, and autovacuum must not wait for it.
            self.release_locks();
            self.sleep(5 * POLL_INTERVAL)?;
        }
        self.last_lag_check = Some((Instant::now(), written_bytes));
        Ok(())
    }

    fn wait_until_writable(&mut self) -> Result<()> {
        self.wait_for_wal_rate()?;
        self.wait_for_standbys()?;
        self.throttle.limit_credit();
        Ok(())
    }

    /// Only privileged roles see which table another role's VACUUM processes.
    fn is_being_vacuumed(&self) -> Result<bool> {
        let sql = "SELECT EXISTS (
            SELECT FROM pg_class, (SELECT datname, relid FROM pg_stat_progress_vacuum UNION ALL SELECT datname, relid FROM pg_stat_progress_analyze) p
            WHERE oid = $1::oid AND datname = current_database() AND relid IN (oid, reltoastrelid))";
        run_in_cancelable_transaction(|transaction| {
            acl::run_as_extension_owner(transaction, || {
                Ok(spi::query_value(transaction, sql, &[self.table.into()])? == Some(true))
            })
        })
    }

    /// Repeats `attempt` while it loses to other sessions. Each failure has aborted, and so released every lock.
    pub fn retry<T>(&mut self, mut attempt: impl FnMut(&mut Self) -> Result<T>) -> Result<T> {
        let mut first_failure_at = None;
        loop {
            self.check_for_stop()?;
            let error = match attempt(self) {
                Err(error)
                    if [SqlState::LOCK_NOT_AVAILABLE, SqlState::SERIALIZATION_FAILURE, SqlState::DEADLOCK]
                        .contains(&error.state) =>
                {
                    error
                }
                result => return result,
            };
            if self.is_being_vacuumed()? {
                self.progress.set_phase("waiting for another VACUUM or ANALYZE");
                first_failure_at = None;
            } else if first_failure_at.get_or_insert_with(Instant::now).elapsed() > RETRY_TIMEOUT {
                return Err(blocked_error(format!("could not obtain a lock within {} s", RETRY_TIMEOUT.as_secs()))
                    .detail(format!("The last attempt failed with: {}.", error.message))
                    .hint("Look for a long transaction on the table in pg_locks, then call again."));
            }
            self.sleep(RETRY_DELAY)?;
        }
    }

    fn run_with_table_lock<T>(
        &mut self,
        transaction: &Transaction,
        operation: impl FnOnce(&Relation) -> Result<T>,
    ) -> Result<T> {
        if self.list_wait_queues().iter().any(WaitQueue::has_waiters) {
            return Err(lock_conflict_error());
        }
        // By default, a scan does not yield for a relation that was locked before it was opened.
        let _waiter_guard = LockWaiterGuard::for_all_relations();
        self.run_with_open_table(transaction, operation)
    }

    /// It waits with no other lock held. Otherwise a transaction that has used the table, and then requests a lock that
    /// conflicts with SHARE UPDATE EXCLUSIVE, would get a deadlock error at once, before lock_timeout ends this wait.
    fn wait_for_blocking_lock(&mut self, transaction: &Transaction, relation: Oid, mode: BlockingLockMode) {
        self.release_locks();
        session_lock::lock_relation(transaction, relation, mode);
    }

    fn run_with_open_table<T>(
        &mut self,
        transaction: &Transaction,
        operation: impl FnOnce(&Relation) -> Result<T>,
    ) -> Result<T> {
        if !self.table_lock.try_acquire(transaction) {
            return Err(lock_conflict_error());
        }
        transaction::with_snapshot(transaction, |snapshot| {
            let table =
                Relation::open_if_exists(snapshot, self.table).ok_or_else(|| blocked_error("the table was dropped"))?;
            if *self.filenode.get_or_insert(table.get_filenode()) != table.get_filenode() {
                return Err(blocked_error("another session has truncated or rewritten the table"));
            }
            if let Some(toast) = table.toast_relation_oid()
                && !self.toast_lock.get_or_insert_with(|| SessionLock::for_relation(toast)).try_acquire(transaction)
            {
                return Err(lock_conflict_error());
            }
            let _deadline = self.limits.start_scan_deadline();
            operation(&table)
        })
    }

    /// Runs `operation` in a transaction of its own, and again after a lock conflict.
    pub fn with_table<T: Send>(&mut self, mut operation: impl FnMut(&Relation) -> Result<T>) -> Result<T> {
        self.retry(|context| {
            run_in_cancelable_transaction(|transaction| context.run_with_table_lock(transaction, &mut operation))
        })
    }

    /// Runs `operation` on the table or its TOAST relation under ACCESS EXCLUSIVE, or returns false unless `is_required`.
    pub fn with_exclusive_lock(
        &mut self,
        relation: Oid,
        is_required: impl Fn(&Relation) -> Result<bool>,
        operation: impl Fn(&Relation) -> Result<bool>,
    ) -> Result<bool> {
        self.retry(|context| {
            run_in_cancelable_transaction(|transaction| {
                let check = |table: &Relation| is_required(&Relation::open(table.snapshot(), relation)?);
                if !context.run_with_table_lock(transaction, check)? {
                    return Ok(false);
                }
                context.wait_for_blocking_lock(transaction, relation, BlockingLockMode::AccessExclusive);
                context
                    .run_with_open_table(transaction, |table| operation(&Relation::open(table.snapshot(), relation)?))
            })
        })
    }

    /// Like `with_table`, for a transaction that updates rows until its `BatchLimit` is reached.
    ///
    /// It is SERIALIZABLE, because a predicate lock does not follow a row to its new version: with a weaker writer in
    /// between, the server would miss a conflict between two serializable transactions of the application.
    pub fn run_batch<T: Send>(&mut self, mut operation: impl FnMut(&Relation, &BatchLimit) -> Result<T>) -> Result<T> {
        self.wait_until_writable()?;
        self.retry(|context| {
            let max_wal_bytes = server::get_written_wal_bytes().saturating_add(context.throttle.get_burst_bytes());
            run_in_cancelable_transaction(|transaction| {
                transaction::set_serializable(transaction);
                // An apply worker searches with a dirty snapshot. It would miss a row that moves to a page that it has
                // already read, and discard the publisher's change.
                if context.run_with_table_lock(transaction, tables::is_subscribed)? {
                    context.wait_for_blocking_lock(transaction, context.table, BlockingLockMode::Share);
                }
                let limit = BatchLimit { deadline: Instant::now() + BATCH_TIME, max_wal_bytes };
                context.run_with_open_table(transaction, |table| operation(table, &limit))
            })
        })
    }

    fn execute_watched(&mut self, queues: Vec<WaitQueue>, sql: &str) -> Result<()> {
        let deadline = self.limits.get_remaining_time().map(|remaining| Instant::now() + remaining);
        let session = &mut self.session;
        watchdog::run_with_watchdog(deadline, queues, || {
            stop_request::run_cancelable(|| session.execute_simple(sql, false)).map(drop)
        })
    }

    /// Runs a statement that takes no stronger lock than this context holds, and cancels it for any session that waits.
    pub fn execute_yielding(&mut self, build_sql: impl FnMut(&Relation) -> Result<String>) -> Result<()> {
        self.wait_until_writable()?;
        let sql = self.with_table(build_sql)?;
        self.execute_watched(self.list_wait_queues(), &sql)
    }

    /// Runs a statement that takes ACCESS EXCLUSIVE. Other sessions wait for it once it has the lock.
    pub fn execute_exclusive(&mut self, build_sql: impl FnMut(&Relation) -> Result<String>) -> Result<()> {
        self.wait_until_writable()?;
        let sql = self.with_table(build_sql)?;
        // As in `wait_for_blocking_lock`.
        self.release_locks();
        self.execute_watched(Vec::new(), &sql)
    }

    /// For a concurrent index command, which waits for other transactions without making anyone queue behind it.
    /// With `superuser`, it runs as that role, and no event trigger sees the caller's search_path.
    pub fn execute_concurrently(
        &mut self,
        superuser: Option<Oid>,
        build_sql: impl FnMut(&Relation) -> Result<String>,
    ) -> Result<()> {
        let search_path = if superuser.is_some() { "pg_catalog, pg_temp" } else { "DEFAULT" };
        self.session.execute_simple(
            &format!("SET lock_timeout = '{TRANSACTION_WAIT_TIMEOUT}'; SET search_path = {search_path}"),
            false,
        )?;
        let result = acl::run_transactions_as(superuser.unwrap_or_else(acl::get_current_user), || {
            self.execute_yielding(build_sql)
        });
        self.session.execute_simple(&format!("SET lock_timeout = '{LOCK_TIMEOUT}'; RESET search_path"), false)?;
        result
    }
}
