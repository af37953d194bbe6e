//! Runs a pgbench script outside a benchmark: for setup, probes and findings.

use std::time::Instant;

use common::error::{Error, Result};
use common::query_result::QueryResult;
use common::rng::Random;
use common::sqlstate::SqlState;
use common::text_map::TextMap;
use script::{Interpreter, QueryMode, Script, ScriptStep, Statement, VariableNames};
use serde::{Deserialize, Serialize};

use super::execution_target::LocalSqlJob;
use super::sql_job::{SqlExecutor, SqlJob};
use crate::pg::ipc::stop_request;
use crate::pg::ipc::worker::export_worker;

/// Its output is the result of the last command.
#[derive(Serialize, Deserialize)]
pub struct ScriptJob {
    pub text: String,
    pub variables: TextMap,
    pub attempts: Option<Attempts>,
}

/// Repeats a script, with the variable `attempt` counting from 1.
#[derive(Serialize, Deserialize)]
pub struct Attempts {
    pub count: u64,
    /// An error with this SQLSTATE aborts only the current attempt.
    pub tolerated_state: SqlState,
}

export_worker!(LocalSqlJob<ScriptJob>);

impl SqlJob for ScriptJob {
    type Output = QueryResult;

    fn execute(&self, executor: &mut SqlExecutor<'_>) -> Result<QueryResult> {
        let mut variable_names = VariableNames::default();
        let script = Script::parse(&self.text, QueryMode::Simple, &mut variable_names)?;
        let mut interpreter = Interpreter::new(&variable_names, Random::new(0));
        for (name, text) in &self.variables {
            interpreter.define_variable(name, text);
        }
        let attempts = self.attempts.as_ref();
        let mut last_result = QueryResult::default();
        for attempt in 1..=attempts.map_or(1, |attempts| attempts.count) {
            interpreter.rewind();
            if attempts.is_some() {
                interpreter.define_variable("attempt", &attempt.to_string());
            }
            match run_script(&script, &mut interpreter, executor) {
                Ok(result) => last_result = result,
                Err(error) if attempts.is_some_and(|attempts| attempts.tolerated_state == error.state) => {}
                Err(error) => return Err(error.with_prefix(format_args!("script line {}", interpreter.line()))),
            }
        }
        Ok(last_result)
    }
}

/// Passes the text of `statement`, with its variables substituted, to `execute`.
#[inline]
pub fn execute_simple_statement(
    interpreter: &mut Interpreter<'_>,
    statement: &Statement,
    execute: impl FnOnce(&str) -> Result<Vec<QueryResult>>,
) -> Result<Vec<QueryResult>> {
    execute(interpreter.substitute_variables(statement)?).map_err(|error| interpreter.refine_error(statement, error))
}

fn run_script(
    script: &Script,
    interpreter: &mut Interpreter<'_>,
    executor: &mut SqlExecutor<'_>,
) -> Result<QueryResult> {
    let mut last_result = QueryResult::default();
    loop {
        match interpreter.advance(script)? {
            ScriptStep::Sql(statement_index) => {
                let statement = &script.statements[statement_index];
                let mut results = execute_simple_statement(interpreter, statement, |sql| executor.execute(sql))?;
                interpreter.capture_results(statement, &results)?;
                last_result = results.pop().unwrap_or_default();
            }
            ScriptStep::Sleep(duration) => {
                let deadline = Instant::now() + duration;
                while let Some(remaining) = deadline.checked_duration_since(Instant::now()) {
                    stop_request::wait_interruptibly(remaining)?;
                }
            }
            ScriptStep::Pipeline(_) => {
                return Err(Error::new(
                    SqlState::FEATURE_NOT_SUPPORTED,
                    "pipelines are supported only in benchmark runs",
                ));
            }
            ScriptStep::End => return Ok(last_result),
        }
    }
}
