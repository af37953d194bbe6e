//! A client connection through libpq that never blocks, except to resolve a host name.

use std::cell::Cell;
use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::os::fd::BorrowedFd;
use std::ptr::{null, null_mut};

use common::error::{Error, ErrorField, ErrorInfo, Result};
use common::query_result::{PipelineCommand, QueryResult, check_row_size};
use common::sqlstate::SqlState;
use pgrx::pg_sys;
use pq_sys::{
    self as pq, ExecStatusType as Status, PGTransactionStatusType as Transaction, PostgresPollingStatusType as Polling,
};

use super::query_cancel;

/// The rows in each chunk of a streamed result.
#[cfg(feature = "since17")]
const CHUNK_ROWS: c_int = 256;
/// libpq's memory overhead for each value of a result, in addition to its text.
const VALUE_OVERHEAD_BYTES: usize = 24;
const ERROR_FIELD_CODES: [(ErrorField, u8); 7] = [
    (ErrorField::SchemaName, b's'),
    (ErrorField::TableName, b't'),
    (ErrorField::ColumnName, b'c'),
    (ErrorField::DatatypeName, b'd'),
    (ErrorField::ConstraintName, b'n'),
    (ErrorField::InternalQuery, b'q'),
    (ErrorField::InternalPosition, b'p'),
];

/// libpq connection keywords and their values. A later entry overrides an earlier one.
pub type ConnectionParameters = Vec<(String, String)>;

/// # Safety
/// `text` is null or a C string.
unsafe fn copy_c_string(text: *const c_char) -> Option<String> {
    // SAFETY: guaranteed by the caller.
    (!text.is_null()).then(|| unsafe { CStr::from_ptr(text) }.to_string_lossy().into_owned())
}

/// Returns every libpq keyword with its value in `connection_string`, or `None` if that is malformed.
/// libpq's error message is discarded, because it may quote a password.
pub fn parse_connection_string(connection_string: &str) -> Option<Vec<(String, Option<String>)>> {
    let text = CString::new(connection_string).ok()?;
    // SAFETY: the array ends at a null keyword, and is freed once.
    unsafe {
        let options = Some(pq::PQconninfoParse(text.as_ptr(), null_mut())).filter(|options| !options.is_null())?;
        let parsed = (0..)
            .map(|index| &*options.add(index))
            .map_while(|option| Some((copy_c_string(option.keyword)?, copy_c_string(option.val))))
            .collect();
        pq::PQconninfoFree(options);
        Some(parsed)
    }
}

/// The number of connections that one process may open within the limit of AcquireExternalFD.
pub fn get_max_connection_count() -> usize {
    const RESERVED_DESCRIPTORS: usize = 8;
    // SAFETY: a read of backend-local state.
    (unsafe { pg_sys::max_safe_fds } as usize / 3).saturating_sub(RESERVED_DESCRIPTORS).max(1)
}

#[derive(Clone, Copy, PartialEq)]
pub enum Readiness {
    Readable,
    Writable,
}

pub enum ProtocolRequest<'a> {
    Simple(&'a str),
    Extended(&'a str),
    /// The statement number, from which its name is derived, and the SQL text.
    Prepare(usize, &'a str),
    Execute(usize),
    /// Only parses and analyzes, as the unnamed statement.
    Parse(&'a str),
}

pub enum ProtocolResponse {
    /// No complete result is available: wait until the socket is readable.
    Pending,
    /// The end of one request's results.
    End,
    /// A pipeline synchronization point.
    Sync,
    Rows,
    Error(Error),
    /// The request was skipped because of an earlier error in its pipeline.
    PipelineAborted,
}

pub struct Connection {
    raw: *mut pq::PGconn,
    /// The C strings of the request being sent, and pointers to them.
    strings: Vec<u8>,
    pointers: Vec<*const c_char>,
    current_result: QueryResult,
    /// Results are collected only while this is `Some`.
    pub results: Option<Vec<QueryResult>>,
    /// The memory that the results would take if fully buffered, since the caller last reset it.
    pub result_bytes: usize,
    /// The rows returned or affected, since the caller last reset it.
    pub row_count: u64,
    has_fatal_error: bool,
    /// Boxed, because libpq points to it.
    idle_error: Box<Cell<Option<Error>>>,
}

/// Returns the error that the server sent, and whether its severity is FATAL or PANIC.
///
/// # Safety
/// `result` is a valid PGresult.
unsafe fn read_server_error(result: *const pq::PGresult) -> Option<(Error, bool)> {
    // SAFETY: guaranteed by the caller; a field is null or a C string.
    let read_field = |code: u8| unsafe { copy_c_string(pq::PQresultErrorField(result, code.into())) };
    let [severity, state, message, detail, hint, context] = b"VCMDHW".map(read_field);
    let fields = ERROR_FIELD_CODES.into_iter().filter_map(|(name, code)| Some((name, read_field(code)?))).collect();
    let error =
        Error::from(ErrorInfo { state: SqlState::parse(&state?)?, message: message?, detail, hint, context, fields });
    Some(match severity.as_deref() {
        Some("FATAL" | "PANIC") => {
            (error.hint("The target terminated the connection. See its server log for details."), true)
        }
        _ => (error, false),
    })
}

/// libpq reports a FATAL error on an idle connection through the notice receiver.
unsafe extern "C" fn receive_notice(idle_error: *mut c_void, notice: *const pq::PGresult) {
    // SAFETY: `start` has passed the connection's cell, which outlives every read from its socket.
    unsafe {
        if let Some((error, true)) = read_server_error(notice) {
            (*idle_error.cast::<Cell<Option<Error>>>()).set(Some(error));
        }
    }
}

impl Connection {
    /// The caller must wait until the socket is writable, then call `poll_connect`.
    pub fn start(parameters: &ConnectionParameters) -> Result<Self> {
        let text = |text: &String| CString::new(text.as_str()).map_err(Error::internal);
        let pairs =
            parameters.iter().map(|(keyword, value)| Ok((text(keyword)?, text(value)?))).collect::<Result<Vec<_>>>()?;
        let (keywords, values): (Vec<_>, Vec<_>) =
            pairs.iter().map(|(keyword, value)| (keyword.as_ptr(), value.as_ptr())).chain([(null(), null())]).unzip();
        // SAFETY: both arrays are null-terminated. libpq treats a null connection as CONNECTION_BAD.
        unsafe {
            if !pg_sys::AcquireExternalFD() {
                return Err(Error::new(
                    SqlState::CONFIGURATION_LIMIT_EXCEEDED,
                    "could not connect: too many open files in this process",
                )
                .hint("Increase max_files_per_process."));
            }
            let raw = pq::PQconnectStartParams(keywords.as_ptr(), values.as_ptr(), 0);
            let connection = Self {
                raw,
                strings: Vec::new(),
                pointers: Vec::new(),
                current_result: QueryResult::default(),
                results: None,
                result_bytes: 0,
                row_count: 0,
                has_fatal_error: false,
                idle_error: Box::default(),
            };
            if pq::PQstatus(raw) == pq::ConnStatusType::CONNECTION_BAD {
                return Err(connection.connect_error());
            }
            pq::PQsetNoticeReceiver(raw, Some(receive_notice), connection.idle_error.as_ptr().cast());
            Ok(connection)
        }
    }

    /// Returns the readiness to wait for next, or `None` once connected. The socket may change between calls.
    pub fn poll_connect(&mut self) -> Result<Option<Readiness>> {
        // SAFETY: the connection is valid, here and in every method below.
        match unsafe { pq::PQconnectPoll(self.raw) } {
            Polling::PGRES_POLLING_READING => Ok(Some(Readiness::Readable)),
            Polling::PGRES_POLLING_WRITING => Ok(Some(Readiness::Writable)),
            Polling::PGRES_POLLING_OK => {
                // SAFETY: as above.
                self.check_status(unsafe { pq::PQsetnonblocking(self.raw, 1) } == 0).map(|()| None)
            }
            _ => Err(self.connect_error()),
        }
    }

    fn libpq_error(&self, state: SqlState, message: &str) -> Error {
        // SAFETY: libpq returns a C string.
        let libpq_message = unsafe { copy_c_string(pq::PQerrorMessage(self.raw)) }.unwrap_or_default();
        let (first_line, other_lines) = libpq_message.trim().split_once('\n').unwrap_or((libpq_message.trim(), ""));
        let error = Error::new(state, format!("{message}: {first_line}"));
        if other_lines.is_empty() { error } else { error.detail(other_lines.replace('\t', "")) }
    }

    fn connect_error(&self) -> Error {
        let error = self.libpq_error(SqlState::CANNOT_CONNECT, "could not connect");
        if error.message.contains("too many clients") || error.message.contains("slots are reserved") {
            return Error::new(SqlState::TOO_MANY_CONNECTIONS, &error.message)
                .hint("Use fewer clients, or increase max_connections.");
        }
        error.hint("Check the target's address, and the role's password in its user mapping or the passfile.")
    }

    fn connection_lost_error(&self) -> Error {
        self.idle_error.take().unwrap_or_else(|| {
            self.libpq_error(SqlState::CONNECTION_FAILURE, "connection to the target was lost")
                .hint("See the target's server log for details.")
        })
    }

    #[inline]
    fn check_status(&self, is_ok: bool) -> Result<()> {
        if is_ok { Ok(()) } else { Err(self.connection_lost_error()) }
    }

    pub fn socket(&self) -> Result<BorrowedFd<'_>> {
        // SAFETY: the socket stays open until a call that takes the connection mutably.
        unsafe {
            let socket = pq::PQsocket(self.raw);
            self.check_status(socket >= 0).map(|()| BorrowedFd::borrow_raw(socket))
        }
    }

    pub fn used_password(&self) -> bool {
        // SAFETY: see `poll_connect`.
        unsafe { pq::PQconnectionUsedPassword(self.raw) != 0 }
    }

    /// The host and port of the current connection or connection attempt.
    pub fn get_endpoint(&self) -> (String, String) {
        // SAFETY: see `poll_connect`.
        unsafe {
            (
                copy_c_string(pq::PQhost(self.raw)).unwrap_or_default(),
                copy_c_string(pq::PQport(self.raw)).unwrap_or_default(),
            )
        }
    }

    /// The PID from BackendKeyData. A connection pooler sends a fake one.
    pub fn get_backend_pid(&self) -> i32 {
        // SAFETY: see `poll_connect`.
        unsafe { pq::PQbackendPID(self.raw) }
    }

    /// Whether it is connected, and ready for a request outside a transaction.
    pub fn is_idle(&self) -> bool {
        // SAFETY: see `poll_connect`.
        unsafe { pq::PQtransactionStatus(self.raw) == Transaction::PQTRANS_IDLE }
    }

    /// Whether the connection has failed, or the server has terminated it.
    pub fn is_lost(&self) -> bool {
        // SAFETY: see `poll_connect`.
        self.has_fatal_error || unsafe { pq::PQstatus(self.raw) } == pq::ConnStatusType::CONNECTION_BAD
    }

    pub fn in_transaction(&self) -> bool {
        // SAFETY: see `poll_connect`.
        let status = unsafe { pq::PQtransactionStatus(self.raw) };
        matches!(status, Transaction::PQTRANS_INTRANS | Transaction::PQTRANS_INERROR)
    }

    pub fn send<'a>(&mut self, request: ProtocolRequest<'_>, parameters: impl Iterator<Item = &'a str>) -> Result<()> {
        self.strings.clear();
        self.pointers.clear();
        let (statement_number, sql) = match request {
            ProtocolRequest::Simple(sql) | ProtocolRequest::Extended(sql) | ProtocolRequest::Parse(sql) => (None, sql),
            ProtocolRequest::Prepare(statement_number, sql) => (Some(statement_number), sql),
            ProtocolRequest::Execute(statement_number) => (Some(statement_number), ""),
        };
        if let Some(statement_number) = statement_number {
            self.strings.extend_from_slice(b"bench_lab_");
            self.strings.extend_from_slice(itoa::Buffer::new().format(statement_number).as_bytes());
            self.strings.push(0);
        }
        let sql_start = self.strings.len();
        self.strings.extend_from_slice(sql.as_bytes());
        for parameter in parameters {
            self.strings.push(0);
            self.pointers.push(std::ptr::without_provenance(self.strings.len()));
            self.strings.extend_from_slice(parameter.as_bytes());
        }
        self.strings.push(0);
        // SAFETY: each offset starts a NUL-terminated string in the buffer, which is not reallocated after this point.
        let status = unsafe {
            let name = self.strings.as_ptr().cast::<c_char>();
            self.pointers.iter_mut().for_each(|pointer| *pointer = name.add(pointer.addr()));
            let (sql, parameter_count, values) =
                (name.add(sql_start), self.pointers.len() as c_int, self.pointers.as_ptr());
            match request {
                ProtocolRequest::Simple(_) => pq::PQsendQuery(self.raw, sql),
                ProtocolRequest::Extended(_) => {
                    pq::PQsendQueryParams(self.raw, sql, parameter_count, null(), values, null(), null(), 0)
                }
                ProtocolRequest::Prepare(..) => pq::PQsendPrepare(self.raw, name, sql, 0, null()),
                ProtocolRequest::Parse(_) => pq::PQsendPrepare(self.raw, c"".as_ptr(), sql, 0, null()),
                ProtocolRequest::Execute(_) => {
                    pq::PQsendQueryPrepared(self.raw, name, parameter_count, values, null(), null(), 0)
                }
            }
        };
        self.check_status(status == 1)
    }

    /// Call it just after `send`, or in a pipeline after the previous request's results. Otherwise libpq buffers the
    /// whole result.
    pub fn set_single_row_mode(&mut self) {
        // SAFETY: see `poll_connect`.
        unsafe { pq::PQsetSingleRowMode(self.raw) };
    }

    /// Cheaper than `set_single_row_mode`, to which it falls back before 17.
    pub fn set_chunked_rows_mode(&mut self) {
        #[cfg(not(feature = "since17"))]
        self.set_single_row_mode();
        #[cfg(feature = "since17")]
        // SAFETY: see `poll_connect`.
        unsafe {
            pq::PQsetChunkedRowsMode(self.raw, CHUNK_ROWS);
        }
    }

    /// `End` exits pipeline mode, so use it only after all results have been received.
    #[cfg(feature = "since14")]
    pub fn execute_pipeline_command(&mut self, command: PipelineCommand) -> Result<()> {
        // SAFETY: see `poll_connect`.
        let status = unsafe {
            match command {
                PipelineCommand::Start => pq::PQenterPipelineMode(self.raw),
                PipelineCommand::Sync => pq::PQpipelineSync(self.raw),
                PipelineCommand::End => pq::PQexitPipelineMode(self.raw),
            }
        };
        self.check_status(status == 1)
    }

    #[cfg(not(feature = "since14"))]
    pub fn execute_pipeline_command(&mut self, _: PipelineCommand) -> Result<()> {
        Err(Error::internal("pipeline mode requires libpq 14 or later"))
    }

    /// Returns whether the send buffer is now empty.
    pub fn flush(&mut self) -> Result<bool> {
        // SAFETY: see `poll_connect`.
        let status = unsafe { pq::PQflush(self.raw) };
        self.check_status(status >= 0).map(|()| status == 0)
    }

    pub fn read_socket(&mut self) -> Result<()> {
        // SAFETY: see `poll_connect`. Notifications are discarded so that they do not accumulate.
        unsafe {
            self.check_status(pq::PQconsumeInput(self.raw) == 1)?;
            while let Some(notification) = pq::PQnotifies(self.raw).as_mut() {
                pq::PQfreemem(std::ptr::from_mut(notification).cast());
            }
        }
        Ok(())
    }

    /// `Err` means that the connection is unusable. A statement's error is returned as `ProtocolResponse::Error`.
    pub fn receive(&mut self) -> Result<ProtocolResponse> {
        // SAFETY: the result is read, then freed once.
        unsafe {
            if pq::PQisBusy(self.raw) != 0 {
                return Ok(ProtocolResponse::Pending);
            }
            let result = pq::PQgetResult(self.raw);
            if result.is_null() {
                return Ok(ProtocolResponse::End);
            }
            let response = match pq::PQresultStatus(result) {
                Status::PGRES_PIPELINE_SYNC => Ok(ProtocolResponse::Sync),
                Status::PGRES_PIPELINE_ABORTED => Ok(ProtocolResponse::PipelineAborted),
                Status::PGRES_COPY_IN | Status::PGRES_COPY_OUT | Status::PGRES_COPY_BOTH => {
                    Err(Error::client_copy_unsupported())
                }
                Status::PGRES_FATAL_ERROR | Status::PGRES_BAD_RESPONSE => self.handle_error_result(result),
                status => self.collect_rows(result, status).map(|()| ProtocolResponse::Rows),
            };
            pq::PQclear(result);
            response
        }
    }

    unsafe fn collect_rows(&mut self, result: *const pq::PGresult, status: Status) -> Result<()> {
        // SAFETY: callers pass a valid PGresult, and the row and column numbers are in range.
        unsafe {
            let tuple_count = pq::PQntuples(result);
            self.row_count += if status == Status::PGRES_COMMAND_OK {
                let digits = CStr::from_ptr(pq::PQcmdTuples(result.cast_mut()));
                digits.to_str().ok().and_then(|digits| digits.parse().ok()).unwrap_or(0)
            } else {
                tuple_count as u64
            };
            self.result_bytes += if status == Status::PGRES_SINGLE_TUPLE {
                let value_bytes = |column| pq::PQgetlength(result, 0, column) as usize + VALUE_OVERHEAD_BYTES;
                (0..pq::PQnfields(result)).map(value_bytes).sum()
            } else {
                pq::PQresultMemorySize(result)
            };
            let Some(results) = &mut self.results else { return Ok(()) };
            if tuple_count > 0 {
                let columns = 0..pq::PQnfields(result);
                check_row_size(
                    columns.clone().map(|column| pq::PQgetlength(result, tuple_count - 1, column) as usize).sum(),
                )?;
                self.current_result.row_count += tuple_count as u64;
                self.current_result.column_names = columns
                    .clone()
                    .filter_map(|column_index| copy_c_string(pq::PQfname(result, column_index)))
                    .collect();
                self.current_result.last_row = columns
                    .filter_map(|column_index| copy_c_string(pq::PQgetvalue(result, tuple_count - 1, column_index)))
                    .collect();
            }
            let is_last = !matches!(status, Status::PGRES_SINGLE_TUPLE | Status::PGRES_TUPLES_CHUNK);
            results.extend(is_last.then(|| std::mem::take(&mut self.current_result)));
        }
        Ok(())
    }

    unsafe fn handle_error_result(&mut self, result: *const pq::PGresult) -> Result<ProtocolResponse> {
        self.current_result = QueryResult::default();
        // SAFETY: callers pass a valid PGresult.
        match unsafe { read_server_error(result) } {
            None => Err(self.connection_lost_error()),
            Some((error, true)) => {
                self.has_fatal_error = true;
                Err(error)
            }
            Some((error, false)) => Ok(ProtocolResponse::Error(error)),
        }
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        // SAFETY: the connection is closed once. Without the cancel, a query would keep running on the server.
        unsafe {
            if pq::PQtransactionStatus(self.raw) == Transaction::PQTRANS_ACTIVE && !self.has_fatal_error {
                query_cancel::cancel_and_close(self.raw);
            } else {
                pq::PQfinish(self.raw);
            }
            pg_sys::ReleaseExternalFD();
        }
    }
}
