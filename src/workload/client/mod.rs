//! A client's state machine: scheduling, retries and statistics. It returns actions to its driver and never blocks.

pub mod context;
pub mod schedule;
mod source;

use std::time::{Duration, Instant};

use common::error::{Error, Result};
use common::query_result::{PipelineCommand, QueryResult};
use common::sqlstate::SqlState;
use script::{ScriptStep, Statement};

use super::config::seeds::ClientSeeds;
use super::run::segment::WorkerStats;
use context::WorkerContext;
use schedule::ArrivalSchedule;
use source::TransactionSource;

/// A client yields to its driver after skipping this many consecutive arrivals.
const MAX_CONSECUTIVE_SKIPS: usize = 10_000;

pub enum ClientAction<'a> {
    /// Holds the statement's index in the `ScriptSet`.
    Sql(usize, &'a Statement),
    Pipeline(PipelineCommand),
    Connect,
    Disconnect,
    WaitUntil(Instant),
    Done,
}

#[derive(PartialEq)]
enum ClientState {
    ChooseScript,
    StartTransaction,
    RunCommands,
    EndTransaction,
}

pub struct Client<'a> {
    pub context: &'a WorkerContext<'a>,
    client_id: usize,
    pub source: TransactionSource<'a>,
    /// The rows returned or affected by the current try of the transaction. The driver increments it.
    pub row_count: u64,
    schedule: Option<&'a ArrivalSchedule<'a>>,
    state: ClientState,
    try_count: u64,
    has_yielded: bool,
    remaining_transactions: u64,
    needs_connection: bool,
    is_warming_up: bool,
    run_start: Instant,
    warmup_end: Instant,
    /// The delay from `warmup_end` to the start of measurement, so that a long warm-up transaction does not shorten
    /// the measured interval.
    warmup_overrun_micros: u64,
    deadline: Option<Instant>,
    scheduled_start: Instant,
    transaction_start: Instant,
    statement_start: Instant,
}

impl<'a> Client<'a> {
    pub fn new(context: &'a WorkerContext<'a>, seeds: &ClientSeeds, run_start: Instant) -> Self {
        let mut client = Self {
            context,
            client_id: seeds.client_id,
            source: TransactionSource::new(context.script_set, context.options, seeds),
            row_count: 0,
            schedule: context.schedules.get(seeds.client_id % context.options.count_schedules()),
            state: ClientState::ChooseScript,
            try_count: 0,
            has_yielded: false,
            remaining_transactions: context.options.transactions_per_client.unwrap_or(u64::MAX),
            needs_connection: false,
            is_warming_up: !context.options.warmup.is_zero(),
            run_start,
            warmup_end: run_start + context.options.warmup,
            warmup_overrun_micros: 0,
            deadline: None,
            scheduled_start: run_start,
            transaction_start: run_start,
            statement_start: run_start,
        };
        client.set_deadline();
        client
    }

    /// For the only client of a restarted worker. The interrupted transaction counts as failed.
    pub fn resume(&mut self, now: Instant) {
        if now < self.warmup_end {
            return;
        }
        let stats = self.context.stats;
        let warmup_overrun_micros = stats.busy_micros.get() - stats.measured_micros.get();
        if self.is_warming_up {
            self.end_warmup(self.warmup_end + Duration::from_micros(warmup_overrun_micros));
        }
        let ended_count = stats.latencies.count() + stats.failed_count.get() + stats.skipped_count.get();
        self.remaining_transactions = self.remaining_transactions.saturating_sub(ended_count);
        if self.remaining_transactions > 0 && !stats.is_done.load(std::sync::atomic::Ordering::SeqCst) {
            self.remaining_transactions -= 1;
            stats.failed_count.add(1);
        }
    }

    fn end_warmup(&mut self, now: Instant) {
        self.is_warming_up = false;
        // All clients must measure the same interval, or their summed counts would overstate the throughput.
        self.warmup_overrun_micros =
            self.context.shared_state.get_or_init_warmup_overrun((now - self.warmup_end).as_micros() as u64);
        self.set_deadline();
    }

    fn set_deadline(&mut self) {
        self.deadline = self.context.options.duration.map(|duration| self.get_measurement_start() + duration);
    }

    fn get_measurement_start(&self) -> Instant {
        self.warmup_end + Duration::from_micros(self.warmup_overrun_micros)
    }

    /// `in_transaction` returns whether a transaction or a pipeline is open.
    #[inline]
    pub fn next_action(&mut self, now: Instant, in_transaction: impl Fn() -> bool) -> Result<ClientAction<'a>> {
        let WorkerContext { options, shared_state, .. } = self.context;
        loop {
            match self.state {
                ClientState::ChooseScript | ClientState::StartTransaction if shared_state.is_stopping() => {
                    return Ok(ClientAction::Done);
                }
                ClientState::ChooseScript if self.is_warming_up && now >= self.warmup_end => self.end_warmup(now),
                ClientState::ChooseScript if self.remaining_transactions == 0 || self.is_past_deadline(now) => {
                    if let Some(deadline) = self.deadline.filter(|_| self.schedule.is_some()) {
                        // Updates `lag_micros`: an arrival scheduled before the deadline is unprocessed backlog.
                        self.dequeue_arrival(deadline);
                    }
                    self.update_elapsed_time(now);
                    return Ok(ClientAction::Done);
                }
                ClientState::ChooseScript => {
                    if let Some(wakeup_time) = self.schedule_next_transaction(now) {
                        return Ok(ClientAction::WaitUntil(wakeup_time));
                    }
                }
                ClientState::StartTransaction => {
                    (self.state, self.transaction_start, self.try_count, self.has_yielded) =
                        (ClientState::RunCommands, now, 1, false);
                    self.row_count = 0;
                    self.source.start_transaction();
                    if options.reconnect | self.needs_connection {
                        self.needs_connection = false;
                        return Ok(ClientAction::Connect);
                    }
                }
                ClientState::RunCommands => {
                    let action = match self.source.next_step()? {
                        ScriptStep::Sql(index) => {
                            let (statement_index, statement) = self.source.get_statement(index);
                            ClientAction::Sql(statement_index, statement)
                        }
                        ScriptStep::Sleep(duration) => ClientAction::WaitUntil(now + duration),
                        ScriptStep::Pipeline(command) => ClientAction::Pipeline(command),
                        ScriptStep::End if in_transaction() => {
                            return Err(Error::new(
                                SqlState::ACTIVE_TRANSACTION,
                                "script ends inside a transaction or a pipeline",
                            )
                            .hint("End it with COMMIT, ROLLBACK or \\endpipeline."));
                        }
                        // Yield so that the driver reads the clock: a script without SQL would otherwise take zero time.
                        ScriptStep::End if !self.has_yielded => ClientAction::WaitUntil(now),
                        ScriptStep::End => {
                            self.record_success(now);
                            continue;
                        }
                    };
                    (self.has_yielded, self.statement_start) = (true, now);
                    return Ok(action);
                }
                ClientState::EndTransaction => {
                    self.state = ClientState::ChooseScript;
                    if options.reconnect {
                        return Ok(ClientAction::Disconnect);
                    }
                }
            }
        }
    }

    fn is_past_deadline(&self, time: Instant) -> bool {
        self.deadline.is_some_and(|deadline| time >= deadline)
    }

    fn is_late(&self, now: Instant) -> bool {
        self.context.options.latency_limit.is_some_and(|limit| now > self.scheduled_start + limit)
    }

    /// Returns `None` during the warm-up.
    #[inline]
    fn get_measured_stats(&self) -> Option<&'a WorkerStats> {
        (!self.is_warming_up).then_some(self.context.stats)
    }

    #[inline]
    fn dequeue_arrival(&mut self, now: Instant) {
        let Some(schedule) = self.schedule else { return };
        let start = if self.is_warming_up { self.run_start } else { self.get_measurement_start() };
        self.scheduled_start = start + schedule.dequeue_arrival(self.is_warming_up);
        if let Some(stats) = self.get_measured_stats() {
            stats.lag_micros.set((now - self.scheduled_start).as_micros() as u64);
        }
    }

    /// Returns the time to wait until, if the client must wait.
    #[inline]
    fn schedule_next_transaction(&mut self, now: Instant) -> Option<Instant> {
        if self.schedule.is_none() {
            (self.scheduled_start, self.state) = (now, ClientState::StartTransaction);
            return None;
        }
        for _ in 0..MAX_CONSECUTIVE_SKIPS {
            self.dequeue_arrival(now);
            if self.is_warming_up && self.scheduled_start >= self.warmup_end {
                return Some(self.warmup_end);
            }
            if self.is_past_deadline(self.scheduled_start) {
                return self.deadline;
            }
            if !self.is_late(now) {
                self.state = ClientState::StartTransaction;
                return (self.scheduled_start > now).then_some(self.scheduled_start);
            }
            if let Some(stats) = self.get_measured_stats() {
                stats.skipped_count.add(1);
                self.remaining_transactions -= 1;
            }
            if self.remaining_transactions == 0 {
                break;
            }
        }
        Some(now)
    }

    #[inline]
    fn update_elapsed_time(&self, now: Instant) {
        let WorkerStats { busy_micros, measured_micros, .. } = self.context.stats;
        let micros = (now - self.warmup_end).as_micros() as u64;
        busy_micros.set(busy_micros.get().max(micros));
        measured_micros.set(measured_micros.get().max(micros.saturating_sub(self.warmup_overrun_micros)));
    }

    /// Returns the statistics that the transaction counts in, or `None` during the warm-up.
    #[inline]
    fn end_transaction(&mut self, now: Instant) -> Option<&'a WorkerStats> {
        self.state = ClientState::EndTransaction;
        let stats = self.get_measured_stats()?;
        self.remaining_transactions -= 1;
        self.update_elapsed_time(now);
        if self.try_count > 1 {
            stats.retried_count.add(1);
            stats.retry_count.add(self.try_count - 1);
        }
        Some(stats)
    }

    #[inline]
    fn record_success(&mut self, now: Instant) {
        let Some(stats) = self.end_transaction(now) else { return };
        stats.latencies.record(now - self.scheduled_start);
        stats.row_count.add(self.row_count);
        if self.context.options.rate.is_some() {
            stats.service_times.record(now - self.transaction_start);
        }
        if self.is_late(now) {
            stats.late_count.add(1);
        }
    }

    #[inline]
    pub fn finish_statement(
        &mut self,
        statement_index: usize,
        statement: &Statement,
        results: &[QueryResult],
        now: Instant,
    ) -> Result<()> {
        if let Some(timer) = self.get_measured_stats().and_then(|stats| stats.statement_timers.get(statement_index)) {
            timer.record(now - self.statement_start);
        }
        self.source.interpreter.capture_results(statement, results)
    }

    /// Counts the running transaction as failed.
    #[cold]
    fn record_failure(&mut self, error: Error, line: Option<usize>, now: Instant) -> Result<()> {
        if self.context.stats.first_error.is_empty() {
            self.context.stats.first_error.write::<()>(Err(self.add_error_location(error, line)))?;
        }
        self.end_transaction(now).inspect(|stats| stats.failed_count.add(1));
        Ok(())
    }

    /// With `continue_on_error`, the next transaction reconnects. Otherwise returns `error`.
    pub fn handle_connection_loss(&mut self, error: Error, now: Instant) -> Result<()> {
        if !self.context.options.continue_on_error {
            return Err(error);
        }
        self.needs_connection = true;
        self.context.stats.lost_connection_count.add(1);
        match self.state {
            ClientState::RunCommands => self.record_failure(error, None, now),
            _ => Ok(()),
        }
    }

    /// A serialization failure or deadlock is retried, after the driver's rollback, or counted as failed. Any other
    /// server error is counted with `continue_on_error`, and otherwise aborts the client. For `line`, see
    /// `add_error_location`.
    pub fn handle_statement_error(&mut self, error: Error, line: Option<usize>, now: Instant) -> Result<()> {
        if ![SqlState::SERIALIZATION_FAILURE, SqlState::DEADLOCK].contains(&error.state) {
            // An undefined variable is a script error, like a failed meta-command.
            let is_tolerated = self.context.options.continue_on_error && error.state != SqlState::UNDEFINED_PARAMETER;
            return if is_tolerated { self.record_failure(error, line, now) } else { Err(error) };
        }
        if self.try_count == self.context.options.max_tries
            || self.is_late(now)
            || self.is_past_deadline(now)
            || self.context.shared_state.is_stopping()
        {
            self.end_transaction(now).inspect(|stats| stats.failed_count.add(1));
        } else {
            (self.try_count, self.row_count) = (self.try_count + 1, 0);
            self.source.retry_transaction();
        }
        Ok(())
    }

    /// `line` overrides the interpreter's line, which in a pipeline is past the failed statement.
    pub fn add_error_location(&self, error: Error, line: Option<usize>) -> Error {
        let mix_entry = if self.context.options.mix.is_some() {
            format!(", mix entry {}", self.source.get_script_number())
        } else {
            String::new()
        };
        error.with_prefix(format_args!(
            "client {}{mix_entry}, script line {}",
            self.client_id,
            line.unwrap_or(self.source.interpreter.line())
        ))
    }
}
