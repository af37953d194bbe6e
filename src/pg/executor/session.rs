//! Runs a client's statements inside a background worker. SPI rejects BEGIN, COMMIT and VACUUM,
//! so this follows the protocol message handlers in postgres.c.

use std::ffi::c_char;
use std::ptr::{null, null_mut};

use common::error::{Error, Result};
use common::query_result::QueryResult;
use common::sqlstate::SqlState;
use pgrx::pg_sys::{self, NodeTag};

use super::planned_query::PlannedQuery;
use super::receiver::TextDestReceiver;
use super::statement_log::{EXTENDED_PREFIX, SIMPLE_PREFIX, StatementLog};
use super::unguarded;
use crate::pg::catalog::syscache;
use crate::pg::compat;
use crate::pg::ipc::interrupt;
use crate::pg::utils::encoding;
use crate::pg::utils::list::list_as_slice;
use crate::pg::xact::Transaction;
use crate::pg::xact::transaction;

const PARALLEL_OK: i32 = pg_sys::CURSOR_OPT_PARALLEL_OK as i32;

pub struct WorkerSession {
    receiver: TextDestReceiver,
    /// Holds one request's text, trees and parameters.
    message_context: pg_sys::MemoryContext,
    is_command_started: bool,
    is_timeout_armed: bool,
    /// While this is `Some`, the nonzero query ID of each command is appended to it.
    pub query_ids: Option<Vec<i64>>,
}

/// A statement with a cached plan.
pub struct PreparedStatement {
    source: *mut pg_sys::CachedPlanSource,
    /// Each parameter's input function and typioparam.
    input_functions: Vec<(pg_sys::FmgrInfo, pg_sys::Oid)>,
    takes_snapshot: bool,
    /// The input function of a user-defined type may run SQL.
    has_user_types: bool,
}

impl PreparedStatement {
    /// Planning takes its own snapshot where it needs one. But above READ COMMITTED, the first snapshot is the
    /// transaction snapshot, so it must be taken before the plan's locks, as in a client backend.
    fn requires_snapshot_for_bind(&self) -> bool {
        // SAFETY: a read of backend-local state.
        let uses_transaction_snapshot = unsafe { pg_sys::XactIsoLevel } >= pg_sys::XACT_REPEATABLE_READ as i32;
        self.has_user_types || (self.takes_snapshot && uses_transaction_snapshot)
    }
}

impl Drop for PreparedStatement {
    fn drop(&mut self) {
        // SAFETY: saved by `prepare_statement` and dropped once; a running plan has its own reference.
        unsafe { pg_sys::DropCachedPlan(self.source) }
    }
}

impl WorkerSession {
    /// Loads session_preload_libraries and fires login event triggers. Call it in a connected worker that has applied
    /// its settings, outside any transaction.
    pub fn start() -> Result<Self> {
        // SAFETY: the server loads the libraries in a transaction, and the triggers start their own.
        unsafe {
            transaction::run_in_transaction(|_| {
                pg_sys::process_session_preload_libraries();
                Ok(())
            })?;
            let session = Self::new();
            #[cfg(feature = "since17")]
            transaction::catch_and_abort(|| {
                pg_sys::EventTriggerOnLogin();
                Ok(())
            })?;
            Ok(session)
        }
    }

    /// Like `start`, without the libraries and login triggers. Call it in a connected worker, outside any transaction.
    pub fn new() -> Self {
        // SAFETY: the contexts are children of TopMemoryContext, so they are not reset at transaction end.
        unsafe {
            let top_context = pg_sys::TopMemoryContext;
            pg_sys::CurrentMemoryContext = top_context;
            let message_context =
                pg_sys::AllocSetContextCreateInternal(top_context, c"MessageContext".as_ptr(), 0, 8 << 10, 8 << 20);
            pg_sys::MessageContext = message_context;
            // Some code uses PortalContext even when there is no portal, such as ANALYZE in a function.
            pg_sys::PortalContext = message_context;
            Self {
                receiver: TextDestReceiver::new(),
                message_context,
                is_command_started: false,
                is_timeout_armed: false,
                query_ids: None,
            }
        }
    }

    pub fn in_transaction(&self) -> bool {
        // SAFETY: a read of backend-local state.
        unsafe { unguarded::IsTransactionBlock() }
    }

    /// The rows that the last request has returned or affected.
    pub fn get_row_count(&self) -> u64 {
        self.receiver.row_count
    }

    /// Runs `sql` as the simple protocol does. After an error, no transaction is open.
    pub fn execute_simple(&mut self, sql: &str, collects_results: bool) -> Result<Vec<QueryResult>> {
        // SAFETY: the steps of exec_simple_query; text and trees live in `message_context` until the next request.
        self.process_request(collects_results, |session| unsafe {
            let sql = report_activity(encoding::to_server(sql));
            let statements = list_as_slice::<pg_sys::RawStmt>(pg_sys::pg_parse_query(sql));
            let log = StatementLog::begin(SIMPLE_PREFIX, sql, statements, null_mut());
            for (index, &statement) in statements.iter().enumerate() {
                reject_client_commands(statement)?;
                let is_transaction_command = (*(*statement).stmt).type_ == NodeTag::T_TransactionStmt;
                let tag = pg_sys::CreateCommandTag((*statement).stmt);
                compat::clear_query_id();
                session.start_command();
                if statements.len() > 1 {
                    pg_sys::BeginImplicitTransactionBlock();
                }
                let plans = with_snapshot_if(pg_sys::analyze_requires_snapshot(statement), || {
                    pg_sys::pg_plan_queries(compat::analyze_and_rewrite(statement, sql), sql, PARALLEL_OK, null_mut())
                });
                session.collect_query_ids(plans);
                PlannedQuery { sql, command_tag: tag, plans, cached_plan: null_mut(), parameters: null_mut() }
                    .execute(session.receiver.begin_statement());
                if index + 1 == statements.len() {
                    pg_sys::EndImplicitTransactionBlock();
                } else if is_transaction_command {
                    session.finish_command();
                } else {
                    pg_sys::CommandCounterIncrement();
                    session.disarm_timeout();
                }
            }
            session.finish_command();
            log.finish();
            Ok(())
        })
    }

    /// Runs `sql` with `parameters` as the extended protocol does, preparing it into `statement` if that is `None`.
    pub fn execute_prepared<'a>(
        &mut self,
        statement: &mut Option<PreparedStatement>,
        sql: &str,
        parameters: impl ExactSizeIterator<Item = &'a str>,
        collects_results: bool,
    ) -> Result<Vec<QueryResult>> {
        // SAFETY: the steps of exec_bind_message and exec_execute_message; the list has an entry for each input.
        self.process_request(collects_results, |session| unsafe {
            let prepared = match statement {
                Some(prepared) => prepared,
                None => statement.insert(prepare_statement(report_activity(encoding::to_server(sql)))?),
            };
            let needs_snapshot = prepared.requires_snapshot_for_bind();
            let (source, input_functions) = (prepared.source, &mut prepared.input_functions);
            if input_functions.len() != parameters.len() {
                let message = format!(
                    "statement requires {} parameters, but references {} script variables",
                    input_functions.len(),
                    parameters.len()
                );
                return Err(Error::new(SqlState::UNDEFINED_PARAMETER, message).hint("Use :name instead of $1."));
            }
            let sql = report_activity((*source).query_string);
            let planned = with_snapshot_if(needs_snapshot, || {
                let param_list = if input_functions.is_empty() {
                    null_mut()
                } else {
                    pg_sys::makeParamList(input_functions.len() as i32)
                };
                for (index, ((input_function, io_parameter), value)) in
                    input_functions.iter_mut().zip(parameters).enumerate()
                {
                    (*param_list).params.as_mut_ptr().add(index).write(pg_sys::ParamExternData {
                        value: pg_sys::InputFunctionCall(input_function, encoding::to_server(value), *io_parameter, -1),
                        isnull: false,
                        pflags: pg_sys::PARAM_FLAG_CONST as u16,
                        ptype: *(*source).param_types.add(index),
                    });
                }
                let cached_plan = compat::get_cached_plan(source, param_list);
                PlannedQuery {
                    sql,
                    command_tag: (*source).commandTag,
                    plans: (*cached_plan).stmt_list,
                    cached_plan,
                    parameters: param_list,
                }
            });
            let statement = (*source).raw_parse_tree;
            let log = StatementLog::begin(EXTENDED_PREFIX, sql, &[statement], planned.parameters);
            session.collect_query_ids(planned.plans);
            planned.execute(session.receiver.begin_statement());
            // The logged duration of a COMMIT includes the commit. Other statements commit at the Sync message.
            if (*(*statement).stmt).type_ == NodeTag::T_TransactionStmt {
                session.finish_command();
            }
            log.finish();
            Ok(())
        })
    }

    /// Call it before execution, during which pg_stat_statements clears the query ID of a utility statement.
    #[inline]
    unsafe fn collect_query_ids(&mut self, plans: *mut pg_sys::List) {
        let Some(query_ids) = &mut self.query_ids else { return };
        // SAFETY: callers pass a list of plans.
        unsafe {
            let ids = list_as_slice::<pg_sys::PlannedStmt>(plans).iter().map(|&plan| (*plan).queryId.to_ne_bytes());
            query_ids.extend(ids.map(i64::from_ne_bytes).filter(|&id| id != 0));
        }
    }

    /// Call it before sleeping. Between consecutive statements, pg_stat_activity shows the session as active.
    pub fn report_idle(&self) {
        use pg_sys::BackendState::{STATE_IDLE, STATE_IDLEINTRANSACTION};
        let state = if self.in_transaction() { STATE_IDLEINTRANSACTION } else { STATE_IDLE };
        // SAFETY: writes this backend's own status entry.
        unsafe { unguarded::pgstat_report_activity(state, null()) }
    }

    /// Wraps `operation` in the steps that PostgresMain performs for each protocol message.
    fn process_request(
        &mut self,
        collects_results: bool,
        operation: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Result<Vec<QueryResult>> {
        (self.receiver.results, self.receiver.row_count) = (collects_results.then(Vec::new), 0);
        // SAFETY: nothing points into `message_context` between requests.
        unsafe {
            let result = transaction::catch_and_abort(|| {
                pg_sys::MemoryContextReset(self.message_context);
                if (&raw const pg_sys::ConfigReloadPending).read_volatile() != 0 {
                    pg_sys::ConfigReloadPending = 0;
                    pg_sys::ProcessConfigFile(pg_sys::GucContext::PGC_SIGHUP);
                }
                interrupt::check_for_interrupts();
                unguarded::SetCurrentStatementStartTimestamp();
                self.start_command();
                operation(self)?;
                self.finish_command();
                Ok(())
            });
            (self.is_command_started, self.is_timeout_armed) = (false, false);
            pg_sys::debug_query_string = null();
            pg_sys::CurrentMemoryContext = pg_sys::TopMemoryContext;
            if self.in_transaction() {
                pg_sys::InvalidateCatalogSnapshotConditionally();
            } else {
                // Flush the statistics, or autovacuum would never see the dead tuple counts.
                pg_sys::pgstat_report_stat(false);
            }
            result.map(|()| self.receiver.results.take().unwrap_or_default())
        }
    }

    fn start_command(&mut self) {
        // SAFETY: the flag keeps starts and commits paired.
        unsafe {
            if !std::mem::replace(&mut self.is_command_started, true) {
                pg_sys::StartTransactionCommand();
            }
            if pg_sys::StatementTimeout > 0 && !std::mem::replace(&mut self.is_timeout_armed, true) {
                compat::start_statement_timeout(pg_sys::StatementTimeout);
            }
            pg_sys::CurrentMemoryContext = self.message_context;
        }
    }

    fn finish_command(&mut self) {
        self.disarm_timeout();
        if std::mem::take(&mut self.is_command_started) {
            // SAFETY: a command was started.
            unsafe { pg_sys::CommitTransactionCommand() }
        }
    }

    fn disarm_timeout(&mut self) {
        if std::mem::take(&mut self.is_timeout_armed) {
            compat::stop_statement_timeout();
        }
    }
}

/// Reports `sql` in pg_stat_activity and the server log. It must live until the request ends.
unsafe fn report_activity(sql: *const c_char) -> *const c_char {
    // SAFETY: callers pass a C string.
    unsafe {
        pg_sys::debug_query_string = sql;
        unguarded::pgstat_report_activity(pg_sys::BackendState::STATE_RUNNING, sql);
    }
    sql
}

/// # Safety
/// A command is started.
unsafe fn with_snapshot_if<T>(is_needed: bool, operation: impl FnOnce() -> T) -> T {
    // SAFETY: guaranteed by the caller.
    let transaction = unsafe { Transaction::assume_in_progress() };
    if is_needed { transaction::with_snapshot(transaction, |_| operation()) } else { operation() }
}

/// A worker has no client to exchange data or notifications with.
unsafe fn reject_client_commands(statement: *mut pg_sys::RawStmt) -> Result<()> {
    // SAFETY: the tag identifies the node's type.
    unsafe {
        let node = (*statement).stmt;
        match (*node).type_ {
            NodeTag::T_CopyStmt if (*node.cast::<pg_sys::CopyStmt>()).filename.is_null() => {
                Err(Error::client_copy_unsupported())
            }
            NodeTag::T_ListenStmt => {
                Err(Error::new(SqlState::FEATURE_NOT_SUPPORTED, "LISTEN cannot run in a background worker")
                    .hint("Specify driver => 'connections'."))
            }
            _ => Ok(()),
        }
    }
}

unsafe fn prepare_statement(sql: *const c_char) -> Result<PreparedStatement> {
    // SAFETY: the steps of exec_parse_message. The input functions live as long as the saved statement.
    unsafe {
        let &[statement] = list_as_slice::<pg_sys::RawStmt>(pg_sys::pg_parse_query(sql)) else {
            return Err(Error::new(SqlState::SYNTAX_ERROR, "prepared statement must contain exactly one command")
                .hint("Use mode => 'simple' for commands joined with \\;."));
        };
        reject_client_commands(statement)?;
        let source = pg_sys::CreateCachedPlan(statement, sql, pg_sys::CreateCommandTag((*statement).stmt));
        let (mut types, mut parameter_count) = (null_mut(), 0);
        let needs_snapshot = pg_sys::analyze_requires_snapshot(statement);
        let queries = with_snapshot_if(needs_snapshot, || {
            compat::analyze_and_rewrite_varparams(statement, sql, &mut types, &mut parameter_count)
        });
        let mut input_functions = Vec::new();
        for index in 0..parameter_count as usize {
            if [pg_sys::Oid::INVALID, pg_sys::UNKNOWNOID].contains(&*types.add(index)) {
                let message = format!("could not determine data type of parameter ${}", index + 1);
                return Err(Error::new(SqlState(*b"42P18"), message).hint("Add a cast, as in :name::int."));
            }
            let (mut function, mut io_parameter) = (pg_sys::Oid::INVALID, pg_sys::Oid::INVALID);
            let mut input_function = pg_sys::FmgrInfo::default();
            pg_sys::getTypeInputInfo(*types.add(index), &mut function, &mut io_parameter);
            pg_sys::fmgr_info_cxt(function, &mut input_function, (*source).context);
            input_functions.push((input_function, io_parameter));
        }
        pg_sys::CompleteCachedPlan(
            source,
            queries,
            null_mut(),
            types,
            parameter_count,
            None,
            null_mut(),
            PARALLEL_OK,
            true,
        );
        pg_sys::SaveCachedPlan(source);
        let has_user_types = (0..input_functions.len()).any(|index| !syscache::is_built_in(*types.add(index)));
        Ok(PreparedStatement {
            source,
            takes_snapshot: needs_snapshot || !input_functions.is_empty(),
            has_user_types,
            input_functions,
        })
    }
}
