//! The period in which a call watches the workload. The call's MVCC snapshot keeps the old tuple versions from being pruned.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use common::error::Result;
use common::ids::{Oid, Xid};
use serde::Deserialize;

use crate::diagnostics::horizon::HIDDEN_QUERY;
use crate::pg::executor::spi;
use crate::pg::ipc::interrupt;
use crate::pg::xact::{Transaction, xact_status};

const MIN_SAMPLE_INTERVAL: Duration = Duration::from_millis(50);
/// Reading pg_locks stalls the lock manager, so the pause between samples is this multiple of a sample's duration.
const SAMPLE_PAUSE_FACTOR: u32 = 50;
/// A shorter period gives no usable rate.
const MIN_RATE_PERIOD: Duration = Duration::from_millis(100);

/// The modes that conflict with VACUUM's. An autovacuum worker has no role.
const BLOCKERS_SQL: &str = "
    SELECT relation, pid, virtualtransaction, mode, application_name, nullif(query, $2) AS query, granted,
           coalesce(granted AND wait_event IN ('ClientRead', 'PgSleep')
                    AND clock_timestamp() - xact_start > current_setting('autovacuum_naptime')::interval, false) AS is_idle
    FROM pg_locks LEFT JOIN pg_stat_activity USING (pid)
    WHERE locktype = 'relation' AND relation = ANY ($1::oid[]) AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
      AND mode IN ('ShareUpdateExclusiveLock', 'ShareLock', 'ShareRowExclusiveLock', 'ExclusiveLock', 'AccessExclusiveLock')
      AND (pid IS NULL OR usesysid IS NOT NULL AND pid <> pg_backend_pid() AND pid NOT IN (SELECT pid FROM pg_stat_progress_vacuum))";

/// A lock, held or awaited, that makes autovacuum skip a table or cancels it.
#[derive(Deserialize)]
pub struct VacuumBlocker {
    relation: Oid,
    /// `None` for a prepared transaction.
    pub pid: Option<i32>,
    virtualtransaction: String,
    pub mode: String,
    pub application_name: Option<String>,
    pub query: Option<String>,
    granted: bool,
    /// It has held the lock for longer than autovacuum_naptime, and is executing nothing.
    pub is_idle: bool,
    /// The samples in which the table had a blocker.
    #[serde(skip)]
    pub sample_count: usize,
    /// Those in which it was this transaction.
    #[serde(skip)]
    pub own_sample_count: usize,
}

pub struct Observation {
    start_time: Instant,
    /// Transactions from this one on began to write during the observation.
    pub start_xid: Xid,
    pub sample_count: usize,
    /// The last blocker seen on each table.
    pub blockers: HashMap<Oid, VacuumBlocker>,
}

impl Observation {
    pub fn start() -> Self {
        let (start_time, start_xid) = (Instant::now(), xact_status::get_next_xid());
        Self { start_time, start_xid, sample_count: 0, blockers: HashMap::new() }
    }

    pub fn get_elapsed(&self) -> Duration {
        self.start_time.elapsed()
    }

    /// Converts a count since the start to a rate per second.
    pub fn compute_rate(&self, count: f64) -> Option<f64> {
        Some(self.get_elapsed())
            .filter(|&elapsed| elapsed >= MIN_RATE_PERIOD)
            .map(|elapsed| count / elapsed.as_secs_f64())
    }

    pub fn includes(&self, xid: Xid) -> bool {
        xid.is_normal() && !xid.precedes(self.start_xid)
    }

    /// Samples the locks on `tables`, at least once, until `period` has elapsed since the start.
    pub fn watch_locks(&mut self, transaction: &Transaction, tables: &[Oid], period: Duration) -> Result<()> {
        loop {
            let sample_time = Instant::now();
            self.sample_locks(transaction, tables)?;
            let pause = MIN_SAMPLE_INTERVAL.max(sample_time.elapsed() * SAMPLE_PAUSE_FACTOR);
            interrupt::sleep_until((Instant::now() + pause).min(self.start_time + period));
            if self.get_elapsed() >= period {
                return Ok(());
            }
        }
    }

    fn sample_locks(&mut self, transaction: &Transaction, tables: &[Oid]) -> Result<()> {
        spi::execute(transaction, "SELECT pg_stat_clear_snapshot()", &[])?;
        let mut locks: Vec<VacuumBlocker> =
            spi::query_rows(transaction, BLOCKERS_SQL, &[spi::format_oid_array(tables), HIDDEN_QUERY.into()])?;
        locks.sort_by_key(|lock| (lock.relation, !lock.granted, !lock.is_idle, lock.pid));
        locks.dedup_by_key(|lock| lock.relation);
        self.sample_count += 1;
        for mut lock in locks {
            let previous = self.blockers.remove(&lock.relation);
            lock.sample_count = 1 + previous.as_ref().map_or(0, |previous| previous.sample_count);
            let same_transaction = previous.filter(|previous| previous.virtualtransaction == lock.virtualtransaction);
            lock.own_sample_count = 1 + same_transaction.map_or(0, |previous| previous.own_sample_count);
            self.blockers.insert(lock.relation, lock);
        }
        Ok(())
    }
}
