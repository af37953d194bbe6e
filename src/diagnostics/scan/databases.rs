//! Runs a scan in each of several databases: in this process for the current one, and in a background worker for each other.

use std::collections::{BTreeSet, VecDeque};
use std::time::{Duration, Instant};

use common::error::Result;
use common::ids::Oid;
use common::sqlstate::SqlState;
use common::text_map::TextMap;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::database_list::Database;
use super::targets::{self, ScanStatus};
use crate::diagnostics::action;
use crate::jobs::job::{Job, JobChannel, RunningJob};
use crate::jobs::{launch, session};
use crate::pg::catalog::database::{self, is_database_locked};
use crate::pg::executor::spi;
use crate::pg::ipc::interrupt;
use crate::pg::ipc::worker::ExportedWorker;
use crate::pg::utils::{elog, encoding, guc};
use crate::pg::xact::lock_waiters::CHECK_INTERVAL;
use crate::pg::xact::{MvccSnapshot, transaction};
use crate::pg::{quote_identifier, version};

/// A worker that has not connected within this time is checked for a wait on a catalog lock.
const CONNECT_LOCK_TIMEOUT: Duration = Duration::from_millis(200);
/// With a quarter of the budget, the time after the deadline in which a worker may still return its partial result.
const GRACE_PERIOD: Duration = Duration::from_secs(1);

/// Each implementation `S` needs an `export_worker!(InDatabase<S>)`. It must not use the extension's SQL objects.
pub trait DatabaseScan: Serialize + DeserializeOwned {
    type Output: Serialize + DeserializeOwned + Send;

    fn run(self, snapshot: &MvccSnapshot, budget: Duration) -> Result<Self::Output>;
}

#[derive(Serialize, Deserialize)]
pub struct InDatabase<S> {
    scan: S,
    /// Quoted by the caller, because the database's own encoding may not represent it.
    database_name: String,
    budget: Duration,
    settings: TextMap,
}

impl<S: DatabaseScan> Job for InDatabase<S> {
    type Output = ();
    const BACKEND_TYPE: &'static str = "pg_bench_lab scan";

    fn run(self, channel: &JobChannel) -> Result<()> {
        transaction::run_in_transaction(database::let_owner_terminate_process)?;
        session::apply_settings(&self.settings)?;
        channel.report_phase("scanning");
        action::set_other_database(self.database_name);
        let output = transaction::run_in_transaction(|transaction| {
            transaction::with_snapshot(transaction, |snapshot| self.scan.run(snapshot, self.budget))
        })?;
        channel.send_large_output(&output)
    }
}

/// Passes on the caller's limits, and overrides the database's defaults that would change the result.
fn build_worker_settings() -> TextMap {
    let mut settings = TextMap::default();
    for name in [c"maintenance_work_mem", c"pg_bench_lab.max_scan_rate"] {
        settings.insert(name.to_string_lossy().into_owned(), guc::get_setting(name));
    }
    let overrides = [
        ("lock_timeout", "100"),
        ("default_transaction_isolation", "read committed"),
        ("quote_all_identifiers", "off"),
    ];
    for (name, value) in overrides {
        settings.insert(name.to_owned(), value.to_owned());
    }
    if version::HAS_TRANSACTION_TIMEOUT {
        settings.insert("transaction_timeout".to_owned(), "0".to_owned());
    }
    settings
}

/// For text from a database with another encoding. A character that this one lacks becomes its code point, as in `<U+5BA2>`.
pub fn replace_untranslatable(snapshot: &MvccSnapshot, text: &mut String) -> Result<()> {
    if !encoding::needs_conversion(text.as_bytes()) {
        return Ok(());
    }
    let characters: BTreeSet<char> = text.chars().filter(|character| !character.is_ascii()).collect();
    for character in characters {
        match transaction::run_in_subxact_and_rollback(snapshot, || Ok(quote_identifier(&character.to_string()))) {
            Err(error) if targets::must_abort_statement(&error) => return Err(error),
            Err(_) => *text = text.replace(character, &format!("<U+{:04X}>", u32::from(character))),
            Ok(_) => {}
        }
    }
    Ok(())
}

struct ActiveWorker {
    database_index: usize,
    database: Oid,
    job: RunningJob,
    start_time: Instant,
    /// Its result is known, and it only has to exit.
    is_finished: bool,
}

impl ActiveWorker {
    /// Returns the result once it is known. Terminates a worker that blocks DROP DATABASE, is blocked or is overdue.
    fn poll<T: DeserializeOwned>(
        &self,
        snapshot: &MvccSnapshot,
        name: &str,
        is_overdue: bool,
    ) -> Result<Option<Result<T, ScanStatus>>> {
        let has_exited = self.job.worker.has_exited();
        if let Some(output) = self.job.take_large_output()? {
            return Ok(Some(Ok(output)));
        }
        let status = if has_exited {
            self.explain_exit(snapshot, name)?
        } else if is_database_locked(snapshot, self.database) || self.is_connect_blocked(snapshot)? {
            ScanStatus::Locked
        } else if is_overdue {
            ScanStatus::OverBudget
        } else {
            return Ok(None);
        };
        self.job.worker.terminate();
        Ok(Some(Err(status)))
    }

    /// No lock_timeout applies while the server sets up a connection.
    fn is_connect_blocked(&self, snapshot: &MvccSnapshot) -> Result<bool> {
        if self.start_time.elapsed() < CONNECT_LOCK_TIMEOUT || !self.job.get_phase().is_empty() {
            return Ok(false);
        }
        let pid = self.job.worker.get_pid().unwrap_or(0);
        Ok(spi::query_value(snapshot, "SELECT pg_blocking_pids($1::int) <> '{}'", &[pid.into()])? == Some(true))
    }

    fn explain_exit(&self, snapshot: &MvccSnapshot, name: &str) -> Result<ScanStatus> {
        // DROP DATABASE WITH (FORCE) has terminated it.
        if is_database_locked(snapshot, self.database) {
            return Ok(ScanStatus::Locked);
        }
        let sql = "SELECT EXISTS (SELECT FROM pg_database WHERE oid = $1::oid AND datconnlimit <> -2)";
        if spi::with_latest_snapshot(|| spi::query_value(snapshot, sql, &[self.database.into()]))? == Some(false) {
            return Ok(ScanStatus::Dropped);
        }
        let error = self.job.read_reply::<()>().and_then(Result::err);
        let error = error.unwrap_or_else(|| launch::worker_exited_error("the background worker"));
        let error = error.with_prefix(format_args!("database \"{name}\""));
        Ok(match error.state {
            SqlState::LOCK_NOT_AVAILABLE => ScanStatus::Locked,
            SqlState::INSUFFICIENT_PRIVILEGE => ScanStatus::Denied,
            _ => {
                elog::report_warning(&error);
                ScanStatus::Error
            }
        })
    }
}

/// Returns a result for each of `databases`. Each gets an equal share of the remaining `budget`, so list the small ones first.
pub fn scan_databases<S: DatabaseScan>(
    snapshot: &MvccSnapshot,
    databases: &[Database],
    budget: Duration,
    mut build_scan: impl FnMut(&Database) -> Result<S>,
) -> Result<Vec<Result<S::Output, ScanStatus>>>
where
    InDatabase<S>: ExportedWorker,
{
    let start_time = Instant::now();
    // The rate limit applies to each process.
    let mut max_worker_count = match guc::get_integer_setting(c"pg_bench_lab.max_scan_rate") {
        0 => guc::get_integer_setting(c"max_parallel_maintenance_workers").max(1),
        _ => 1,
    };
    let mut results: Vec<_> = databases.iter().map(|database| Err(database.status)).collect();
    let mut queue: VecDeque<_> =
        databases.iter().enumerate().filter(|(_, database)| database.status == ScanStatus::Ok).collect();
    let mut workers: Vec<ActiveWorker> = Vec::new();
    loop {
        let is_overdue = start_time.elapsed() > budget + budget / 4 + GRACE_PERIOD;
        for worker in workers.iter_mut().filter(|worker| !worker.is_finished) {
            if let Some(result) = worker.poll(snapshot, &databases[worker.database_index].name, is_overdue)? {
                (results[worker.database_index], worker.is_finished) = (result, true);
            }
        }
        workers.retain(|worker| !(worker.is_finished && (is_overdue || worker.job.worker.has_exited())));

        // This process cannot watch the workers while it scans.
        let can_start = |database: &Database| workers.len() < if database.is_current() { 1 } else { max_worker_count };
        let Some(&(database_index, database)) = queue.front().filter(|(_, database)| can_start(database)) else {
            if workers.is_empty() {
                return Ok(results);
            }
            interrupt::wait_latch(CHECK_INTERVAL);
            continue;
        };
        let local_count = queue.iter().filter(|(_, database)| database.is_current()).count();
        let round_count = local_count + (queue.len() - local_count).div_ceil(max_worker_count);
        let share = budget.saturating_sub(start_time.elapsed()) / round_count as u32;
        if database.is_current() {
            results[database_index] = Ok(build_scan(database)?.run(snapshot, share)?);
        } else if share.is_zero() {
            results[database_index] = Err(ScanStatus::OverBudget);
        } else if is_database_locked(snapshot, database.oid) {
            results[database_index] = Err(ScanStatus::Locked);
        } else {
            let (scan, settings) = (build_scan(database)?, build_worker_settings());
            let request = InDatabase { scan, database_name: quote_identifier(&database.name), budget: share, settings };
            match RunningJob::start(&request, database.oid)? {
                Some(job) => workers.push(ActiveWorker {
                    database_index,
                    database: database.oid,
                    job,
                    start_time: Instant::now(),
                    is_finished: false,
                }),
                None if !workers.is_empty() => {
                    max_worker_count = workers.len();
                    continue;
                }
                None => {
                    elog::report_warning(&launch::worker_slots_error(1));
                    for &(index, _) in queue.iter().filter(|(_, database)| !database.is_current()) {
                        results[index] = Err(ScanStatus::NoWorker);
                    }
                    queue.retain(|(_, database)| database.is_current());
                    continue;
                }
            }
        }
        queue.pop_front();
    }
}
