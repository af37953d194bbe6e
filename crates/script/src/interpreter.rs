//! Executes a script for one client. It returns each step that requires the driver, so it never blocks.

use std::time::Duration;

use common::error::{Error, Result};
use common::query_result::{PipelineCommand, QueryResult, check_text_size};
use common::rng::Random;
use common::sqlstate::SqlState;

use crate::evaluator::evaluate;
use crate::parser::{Capture, CommandKind, Script, Statement};
use crate::variables::{VariableNames, Variables};

/// Prevents overflow when the duration is added to an `Instant`.
const MAX_SLEEP_MICROS: i64 = 1 << 50;

pub enum ScriptStep {
    /// Holds an index into the script's `statements`.
    Sql(usize),
    Sleep(Duration),
    Pipeline(PipelineCommand),
    End,
}

pub struct Interpreter<'a> {
    variables: Variables<'a>,
    pub random: Random,
    next_command_index: usize,
    line: usize,
    substituted_sql: String,
}

impl<'a> Interpreter<'a> {
    pub fn new(names: &'a VariableNames, random: Random) -> Self {
        Self {
            variables: Variables::new(names),
            random,
            next_command_index: 0,
            line: 1,
            substituted_sql: String::new(),
        }
    }

    pub fn define_variable(&mut self, name: &str, text: &str) {
        self.variables.set_text(name, text);
    }

    /// The line of the current command.
    pub fn line(&self) -> usize {
        self.line
    }

    /// Restarts the script. Variables keep their values.
    pub fn rewind(&mut self) {
        self.next_command_index = 0;
    }

    pub fn advance(&mut self, script: &Script) -> Result<ScriptStep> {
        while let Some(command) = script.commands.get(self.next_command_index) {
            (self.next_command_index, self.line) = (self.next_command_index + 1, command.line);
            let mut evaluate_expression = |expression| evaluate(expression, &mut self.variables, &mut self.random);
            match &command.kind {
                CommandKind::Sql(statement_index) => return Ok(ScriptStep::Sql(*statement_index)),
                CommandKind::Pipeline(command) => return Ok(ScriptStep::Pipeline(*command)),
                CommandKind::Sleep(duration, unit_micros) => {
                    let micros = (evaluate_expression(duration)?.to_double()? as i64).saturating_mul(*unit_micros);
                    return Ok(ScriptStep::Sleep(Duration::from_micros(micros.clamp(0, MAX_SLEEP_MICROS) as u64)));
                }
                CommandKind::Set(variable, expression) => {
                    let value = evaluate_expression(expression)?;
                    self.variables.set(*variable, value);
                }
                CommandKind::JumpUnless(condition, _) if evaluate_expression(condition)?.is_true() => {}
                CommandKind::JumpUnless(_, target) | CommandKind::Jump(target) => self.next_command_index = *target,
            }
        }
        Ok(ScriptStep::End)
    }

    /// Returns the statement's text for simple mode.
    pub fn substitute_variables(&mut self, statement: &Statement) -> Result<&str> {
        statement.template.substitute_variables(&mut self.variables, &mut self.substituted_sql)?;
        Ok(&self.substituted_sql)
    }

    /// Returns the statement's parameter values for the extended and prepared modes.
    pub fn get_parameters(&mut self, statement: &Statement) -> Result<impl ExactSizeIterator<Item = &str>> {
        statement.template.check_defined(&mut self.variables)?;
        let values = statement.template.references.iter().map(|reference| self.variables.text(reference.variable));
        check_text_size("statement with its variable values", values.clone().map(str::len).sum())?;
        Ok(values)
    }

    /// In simple mode, an undefined variable causes a syntax error at its colon. Reports the undefined variable instead.
    pub fn refine_error(&mut self, statement: &Statement, error: Error) -> Error {
        match statement.template.check_defined(&mut self.variables) {
            Err(undefined_error) if error.state == SqlState::SYNTAX_ERROR => {
                undefined_error.detail(format!("The server reported: {}.", error.message))
            }
            _ => error,
        }
    }

    /// Executes the statement's `\gset` or `\aset`. `results` has one entry per SQL command.
    pub fn capture_results(&mut self, statement: &Statement, results: &[QueryResult]) -> Result<()> {
        let Some(Capture { prefix, is_aset }) = &statement.capture else { return Ok(()) };
        let results = if *is_aset { results } else { &results[results.len().saturating_sub(1)..] };
        for result in results {
            if !is_aset && result.row_count != 1 {
                return Err(Error::new(
                    SqlState::CARDINALITY_VIOLATION,
                    format!("\\gset expected one row, but got {}", result.row_count),
                )
                .hint("Use \\aset for a query that may return no rows."));
            }
            for (column, text) in result.column_names.iter().zip(&result.last_row) {
                let name = format!("{prefix}{column}");
                VariableNames::validate(&name).map_err(|error| error.detail("Name the column with AS."))?;
                self.variables.set_text(&name, text);
            }
        }
        Ok(())
    }
}
