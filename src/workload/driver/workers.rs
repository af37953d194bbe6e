//! The `workers` driver: one client per background worker, which executes its statements in-process.

use std::time::Instant;

use common::error::Result;
use common::query_result::QueryResult;
use script::{Interpreter, QueryMode, Statement};

use super::worker_main::Driver;
use crate::jobs::script_job::execute_simple_statement;
use crate::jobs::session::start_session;
use crate::pg::executor::executor_hook::with_executor_hook;
use crate::pg::executor::session::{PreparedStatement, WorkerSession};
use crate::pg::ipc::interrupt;
use crate::pg::utils::elog;
use crate::workload::client::context::WorkerContext;
use crate::workload::client::{Client, ClientAction};
use crate::workload::run::segment::{StatementSample, WorkerConfig};

pub struct Workers {
    session: WorkerSession,
    mode: QueryMode,
    prepared_statements: Vec<Option<PreparedStatement>>,
}

impl Driver for Workers {
    fn prepare(config: &WorkerConfig, _: usize, _: usize) -> Result<Self> {
        let session = start_session(&config.options.settings, config.options.scratch.as_ref())?;
        elog::enable_error_logging();
        Ok(Self { session, mode: config.options.mode, prepared_statements: Vec::new() })
    }

    fn run_clients<'a>(&mut self, context: &'a WorkerContext<'a>, clients: Vec<Client<'a>>) -> Result<()> {
        self.prepared_statements.resize_with(context.script_set.statement_count(), || None);
        let result = with_executor_hook(&context.stats.parallel_workers, || {
            (clients.into_iter()).try_for_each(|mut client| {
                self.run_client(&mut client).map_err(|error| client.add_error_location(error, None))
            })
        });
        self.session.report_idle();
        result
    }
}

impl Workers {
    fn run_client(&mut self, client: &mut Client<'_>) -> Result<()> {
        let mut now = Instant::now();
        loop {
            match client.next_action(now, || self.session.in_transaction())? {
                ClientAction::Sql(statement_index, statement) => {
                    let needs_sample = client.context.needs_sample(statement_index);
                    if needs_sample {
                        self.session.query_ids = Some(Vec::new());
                    }
                    let result = self.execute_statement(statement_index, statement, &mut client.source.interpreter);
                    now = Instant::now();
                    if needs_sample && let (Some(query_ids), Ok(_)) = (self.session.query_ids.take(), &result) {
                        client.context.add_sample(statement_index, StatementSample::QueryIds(query_ids))?;
                    }
                    client.row_count += self.session.get_row_count();
                    match result {
                        Ok(results) => client.finish_statement(statement_index, statement, &results, now)?,
                        Err(error) => client.handle_statement_error(error, None, now)?,
                    }
                }
                ClientAction::WaitUntil(time) => {
                    self.session.report_idle();
                    interrupt::check_for_interrupts();
                    interrupt::sleep_until(time);
                    now = Instant::now();
                }
                // Option validation has rejected the actions that require a connection.
                ClientAction::Pipeline(_) | ClientAction::Connect | ClientAction::Disconnect | ClientAction::Done => {
                    return Ok(());
                }
            }
        }
    }

    #[inline]
    fn execute_statement(
        &mut self,
        statement_index: usize,
        statement: &Statement,
        interpreter: &mut Interpreter<'_>,
    ) -> Result<Vec<QueryResult>> {
        if self.mode == QueryMode::Simple {
            return execute_simple_statement(interpreter, statement, |sql| {
                self.session.execute_simple(sql, statement.captures_results())
            });
        }
        let prepared =
            if self.mode == QueryMode::Prepared { &mut self.prepared_statements[statement_index] } else { &mut None };
        self.session.execute_prepared(
            prepared,
            statement.text(),
            interpreter.get_parameters(statement)?,
            statement.captures_results(),
        )
    }
}
