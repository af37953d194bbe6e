//! The protocol state machine of one client: sends its statements over libpq and processes the results.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::iter::empty;
use std::time::{Duration, Instant};

use common::error::{Error, Result};
use common::query_result::PipelineCommand;
use common::sqlstate::SqlState;
use script::{QueryMode, Statement};

use crate::pg::libpq::connection::{Connection, ProtocolRequest, ProtocolResponse, Readiness};
use crate::pg::libpq::poller::Poller;
use crate::remote::query;
use crate::remote::target::Target;
use crate::remote::verification::check_verification;
use crate::workload::client::context::WorkerContext;
use crate::workload::client::{Client, ClientAction};
use crate::workload::run::segment::StatementSample;

/// libpq is fastest with complete results, as pgbench fetches them. A statement's rows are streamed unless its previous
/// result fit in this budget divided by the worker's client count.
const RESULT_MEMORY_BYTES: usize = 64 << 20;
/// The delay after a lost connection or a failed connection attempt.
const RECONNECT_DELAY: Duration = Duration::from_millis(100);

/// The state shared by the client connections of one worker.
pub struct ConnectionContext {
    mode: QueryMode,
    target: RefCell<Target>,
    /// Run on each reconnection. Without a target, connections use the server's own socket and are verified only once.
    verification_sql: Option<String>,
    pub poller: Poller,
    max_result_bytes: usize,
    /// Indexed by statement.
    has_small_result: Vec<Cell<bool>>,
}

impl ConnectionContext {
    pub fn new(context: &WorkerContext<'_>, target: Target, client_count: usize, poller: Poller) -> Self {
        Self {
            mode: context.options.mode,
            verification_sql: target.verification_sql.clone().filter(|_| context.options.target.is_some()),
            target: RefCell::new(target),
            poller,
            max_result_bytes: RESULT_MEMORY_BYTES / client_count.max(1),
            has_small_result: vec![Cell::new(false); context.script_set.statement_count()],
        }
    }

    /// Call it when `request` reaches the front of the queue.
    #[inline]
    fn begin_results(&self, connection: &mut Connection, request: Option<&PendingRequest<'_>>) {
        connection.result_bytes = 0;
        if matches!(request, Some(&PendingRequest::Execute(statement_index, _)) if !self.has_small_result[statement_index].get())
        {
            connection.set_chunked_rows_mode();
        }
    }

    #[inline]
    fn end_results(&self, connection: &Connection, statement_index: usize, has_succeeded: bool) {
        self.has_small_result[statement_index].set(has_succeeded && connection.result_bytes <= self.max_result_bytes);
    }
}

pub enum WaitState {
    /// Still waiting for its socket, or for a timer that is already set.
    Unchanged,
    Until(Instant),
    Finished,
}

#[derive(Clone, Copy)]
enum PendingRequest<'a> {
    Prepare(usize, &'a Statement),
    Execute(usize, &'a Statement),
    Sync,
    Rollback,
    Verification,
}

#[derive(Clone, Copy, PartialEq)]
enum ConnectionState {
    /// Holds the start time of the attempt.
    Connecting(Instant),
    Receiving,
    /// All results have been received, and a timer is set.
    Received,
    /// Sleeping or done.
    Idle,
}

pub struct ClientConnection<'a, 's> {
    shared: &'s ConnectionContext,
    key: usize,
    client: Client<'a>,
    connection: &'s mut Option<Connection>,
    state: ConnectionState,
    registered_readiness: Readiness,
    in_pipeline: bool,
    is_prepared: Vec<bool>,
    pending_requests: VecDeque<PendingRequest<'a>>,
    /// The first error of the request or pipeline, and its script line.
    first_error: Option<Error>,
    failed_line: Option<usize>,
}

fn get_connection(connection: &mut Option<Connection>) -> Result<&mut Connection> {
    connection.as_mut().ok_or_else(|| Error::internal("the client has no connection"))
}

fn pipeline_syntax_error(message: &str) -> Error {
    Error::new(SqlState::SYNTAX_ERROR, message).hint("A pipeline runs from \\startpipeline to \\endpipeline.")
}

impl<'a, 's> ClientConnection<'a, 's> {
    pub fn new(
        shared: &'s ConnectionContext,
        key: usize,
        client: Client<'a>,
        connection: &'s mut Option<Connection>,
    ) -> Result<Self> {
        if let Some(connection) = connection {
            // The verification query has returned a row.
            connection.row_count = 0;
            shared.poller.register_socket(connection.socket()?, key, Readiness::Readable)?;
        }
        Ok(Self {
            shared,
            key,
            client,
            connection,
            state: ConnectionState::Idle,
            registered_readiness: Readiness::Readable,
            in_pipeline: false,
            is_prepared: vec![false; shared.has_small_result.len()],
            pending_requests: VecDeque::new(),
            first_error: None,
            failed_line: None,
        })
    }

    pub fn check_connect_timeout(&mut self, now: Instant) -> Result<WaitState> {
        let (ConnectionState::Connecting(start_time), Some(connection)) = (self.state, &self.connection) else {
            return Ok(WaitState::Unchanged);
        };
        let Err(timeout_error) = query::check_connect_timeout(&self.shared.target.borrow(), start_time, now) else {
            return Ok(WaitState::Unchanged);
        };
        self.shared.target.borrow_mut().demote_host(connection);
        self.drop_connection(timeout_error, false).map_err(|error| self.client.add_error_location(error, None))
    }

    /// Returns `error` unless `continue_on_error` lets the client reconnect.
    #[cold]
    fn drop_connection(&mut self, error: Error, has_timer: bool) -> Result<WaitState> {
        let now = Instant::now();
        self.client.handle_connection_loss(error, now)?;
        if let Some(connection) = self.connection.take()
            && let Ok(socket) = connection.socket()
        {
            self.shared.poller.deregister_socket(socket);
        }
        self.pending_requests.clear();
        (self.state, self.in_pipeline, self.first_error, self.failed_line) = (ConnectionState::Idle, false, None, None);
        Ok(if has_timer { WaitState::Unchanged } else { WaitState::Until(now + RECONNECT_DELAY) })
    }

    #[cold]
    fn handle_error(&mut self, error: Error, has_timer: bool) -> Result<WaitState> {
        let is_lost = match &self.connection {
            Some(connection) => connection.is_lost(),
            None => [SqlState::CANNOT_CONNECT, SqlState::TOO_MANY_CONNECTIONS].contains(&error.state),
        };
        let result = if is_lost { self.drop_connection(error, has_timer) } else { Err(error) };
        result.map_err(|error| self.client.add_error_location(error, self.failed_line))
    }

    /// Call it when the client's timer expires or its socket is ready.
    pub fn handle_event(&mut self, is_timer: bool) -> Result<WaitState> {
        let has_timer = !is_timer && matches!(self.state, ConnectionState::Received | ConnectionState::Idle);
        let mut try_handle_event = || {
            let can_advance = match self.state {
                _ if is_timer => true,
                ConnectionState::Connecting(_) => self.poll_connect()?,
                ConnectionState::Receiving => self.read_socket().and_then(|()| self.receive_results())?,
                // A notice, an early pipeline result, or end of file.
                ConnectionState::Received | ConnectionState::Idle => {
                    self.connection.is_some() && self.read_socket().map(|()| false)?
                }
            };
            if can_advance { self.advance() } else { Ok(WaitState::Unchanged) }
        };
        try_handle_event().or_else(|error| self.handle_error(error, has_timer))
    }

    fn register_socket(&mut self, readiness: Readiness) -> Result<()> {
        self.registered_readiness = readiness;
        self.shared.poller.register_socket(get_connection(self.connection)?.socket()?, self.key, readiness)
    }

    fn poll_connect(&mut self) -> Result<bool> {
        let pending_readiness = self.shared.target.borrow().poll_connection(get_connection(self.connection)?)?;
        self.register_socket(pending_readiness.unwrap_or(Readiness::Readable))?;
        let Some(sql) = self.shared.verification_sql.as_deref().filter(|_| pending_readiness.is_none()) else {
            return Ok(pending_readiness.is_none());
        };
        let connection = get_connection(self.connection)?;
        connection.send(ProtocolRequest::Simple(sql), empty())?;
        connection.results = Some(Vec::new());
        self.pending_requests.push_back(PendingRequest::Verification);
        self.await_results().map(|_| false)
    }

    #[inline]
    fn flush(&mut self) -> Result<()> {
        let readiness =
            if get_connection(self.connection)?.flush()? { Readiness::Readable } else { Readiness::Writable };
        if readiness == self.registered_readiness { Ok(()) } else { self.register_socket(readiness) }
    }

    #[inline]
    fn read_socket(&mut self) -> Result<()> {
        if self.registered_readiness == Readiness::Writable {
            self.flush()?;
        }
        get_connection(self.connection)?.read_socket()
    }

    fn advance(&mut self) -> Result<WaitState> {
        let mut now = Instant::now();
        if matches!(self.state, ConnectionState::Receiving | ConnectionState::Received)
            && !self.complete_request(now)?
        {
            return self.await_results();
        }
        loop {
            let in_transaction =
                || self.in_pipeline || self.connection.as_ref().is_some_and(Connection::in_transaction);
            match self.client.next_action(now, in_transaction)? {
                ClientAction::Sql(statement_index, statement) => {
                    self.send_statement(statement_index, statement)?;
                    if !self.in_pipeline {
                        return self.await_results();
                    }
                }
                ClientAction::Pipeline(command) => {
                    self.run_pipeline_command(command)?;
                    if command == PipelineCommand::End {
                        return self.await_results();
                    }
                }
                ClientAction::Connect => {
                    *self.connection = Some(self.shared.target.borrow().start_connection()?);
                    self.is_prepared.fill(false);
                    self.state = ConnectionState::Connecting(now);
                    return self.register_socket(Readiness::Writable).map(|()| WaitState::Unchanged);
                }
                ClientAction::Disconnect => (*self.connection, now) = (None, Instant::now()),
                ClientAction::WaitUntil(time) => {
                    self.state = ConnectionState::Idle;
                    return Ok(WaitState::Until(time));
                }
                ClientAction::Done => {
                    // Behind a session pooler, another client may be waiting for this server connection.
                    *self.connection = None;
                    self.state = ConnectionState::Idle;
                    return Ok(WaitState::Finished);
                }
            }
        }
    }

    #[inline]
    fn await_results(&mut self) -> Result<WaitState> {
        self.state = ConnectionState::Receiving;
        self.flush()?;
        // libpq also reads input while it sends a long pipeline, and the socket would not signal that data again.
        if self.in_pipeline && self.receive_results()? {
            self.state = ConnectionState::Received;
            return Ok(WaitState::Until(Instant::now()));
        }
        Ok(WaitState::Unchanged)
    }

    fn run_pipeline_command(&mut self, command: PipelineCommand) -> Result<()> {
        match (command, self.in_pipeline) {
            (PipelineCommand::Start, true) => Err(pipeline_syntax_error("already in pipeline mode")),
            (_, true) => {
                self.pending_requests.push_back(PendingRequest::Sync);
                get_connection(self.connection)?.execute_pipeline_command(PipelineCommand::Sync)
            }
            (PipelineCommand::Start, false) => {
                self.in_pipeline = true;
                get_connection(self.connection)?.execute_pipeline_command(PipelineCommand::Start)
            }
            (_, false) => Err(pipeline_syntax_error("not in pipeline mode")),
        }
    }

    fn send_statement(&mut self, statement_index: usize, statement: &'a Statement) -> Result<()> {
        let (connection, interpreter) = (get_connection(self.connection)?, &mut self.client.source.interpreter);
        if self.in_pipeline && statement.captures_results() {
            return Err(pipeline_syntax_error("\\gset and \\aset are not allowed in a pipeline"));
        }
        if self.client.context.needs_sample(statement_index) {
            let text = if self.shared.mode == QueryMode::Simple {
                interpreter.substitute_variables(statement)?
            } else {
                statement.text()
            };
            self.client.context.add_sample(statement_index, StatementSample::Text(text.to_owned()))?;
        }
        if self.shared.mode == QueryMode::Prepared && !std::mem::replace(&mut self.is_prepared[statement_index], true) {
            connection.send(ProtocolRequest::Prepare(statement_index, statement.text()), empty())?;
            self.pending_requests.push_back(PendingRequest::Prepare(statement_index, statement));
            if !self.in_pipeline {
                return Ok(());
            }
        }
        match self.shared.mode {
            QueryMode::Simple => {
                connection.send(ProtocolRequest::Simple(interpreter.substitute_variables(statement)?), empty())?
            }
            QueryMode::Extended => {
                connection.send(ProtocolRequest::Extended(statement.text()), interpreter.get_parameters(statement)?)?
            }
            QueryMode::Prepared => {
                connection.send(ProtocolRequest::Execute(statement_index), interpreter.get_parameters(statement)?)?
            }
        }
        connection.results = statement.captures_results().then(Vec::new);
        self.pending_requests.push_back(PendingRequest::Execute(statement_index, statement));
        if self.pending_requests.len() == 1 {
            self.shared.begin_results(connection, self.pending_requests.front());
        }
        Ok(())
    }

    /// Returns whether all pending results have arrived. Outside a pipeline, the request stays queued for
    /// `complete_request`.
    fn receive_results(&mut self) -> Result<bool> {
        let connection = get_connection(self.connection)?;
        while let Some(&request) = self.pending_requests.front() {
            let received = connection.receive()?;
            if let (
                PendingRequest::Prepare(statement_index, _),
                ProtocolResponse::Error(_) | ProtocolResponse::PipelineAborted,
            ) = (request, &received)
            {
                self.is_prepared[statement_index] = false;
            }
            match (received, request) {
                (ProtocolResponse::Pending, _) => return Ok(false),
                (ProtocolResponse::End, _) if !self.in_pipeline => break,
                // After an error at commit, the sync result is still pending.
                (ProtocolResponse::End, PendingRequest::Sync) => {}
                (ProtocolResponse::End | ProtocolResponse::Sync, _) => {
                    if let Some(PendingRequest::Execute(statement_index, _)) = self.pending_requests.pop_front() {
                        self.shared.end_results(connection, statement_index, self.first_error.is_none());
                    }
                    self.shared.begin_results(connection, self.pending_requests.front());
                }
                (
                    ProtocolResponse::Error(error),
                    PendingRequest::Prepare(_, statement) | PendingRequest::Execute(_, statement),
                ) if self.first_error.is_none() => {
                    self.first_error = Some(self.client.source.interpreter.refine_error(statement, error));
                    self.failed_line = Some(statement.line);
                }
                (ProtocolResponse::Error(error), _) => _ = self.first_error.get_or_insert(error),
                (ProtocolResponse::Rows | ProtocolResponse::PipelineAborted, _) => {}
            }
        }
        Ok(true)
    }

    /// Passes the result to the client. Returns false if that has sent another request.
    fn complete_request(&mut self, now: Instant) -> Result<bool> {
        let (connection, request) = (get_connection(self.connection)?, self.pending_requests.pop_front());
        if std::mem::take(&mut self.in_pipeline) {
            connection.execute_pipeline_command(PipelineCommand::End)?;
        }
        let row_count = std::mem::take(&mut connection.row_count);
        if !matches!(request, Some(PendingRequest::Verification)) {
            self.client.row_count += row_count;
        }
        match (self.first_error.take(), request) {
            (Some(error), Some(PendingRequest::Verification | PendingRequest::Rollback)) => return Err(error),
            (Some(error), _) => {
                self.client.handle_statement_error(add_pooler_hint(error), self.failed_line, now)?;
                self.failed_line = None;
                if connection.in_transaction() {
                    connection.send(ProtocolRequest::Simple("ROLLBACK"), empty())?;
                    self.pending_requests.push_back(PendingRequest::Rollback);
                }
            }
            (None, Some(PendingRequest::Prepare(statement_index, statement))) => {
                self.send_statement(statement_index, statement)?
            }
            (None, Some(PendingRequest::Execute(statement_index, statement))) => {
                self.shared.end_results(connection, statement_index, true);
                self.client.finish_statement(
                    statement_index,
                    statement,
                    connection.results.as_deref().unwrap_or_default(),
                    now,
                )?;
            }
            (None, Some(PendingRequest::Verification)) => {
                check_verification(&connection.results.take().unwrap_or_default())?
            }
            (None, _) => {}
        }
        Ok(self.pending_requests.is_empty())
    }
}

fn add_pooler_hint(error: Error) -> Error {
    if [b"42P05", b"26000"].contains(&&error.state.0) {
        return error
            .hint("A pooler in transaction mode may not support prepared statements. Specify mode => 'extended'.");
    }
    error
}
