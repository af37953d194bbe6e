//! Compiles a script into a flat list of commands, with `\if` blocks as jumps.

use std::ops::Range;

use common::error::{Error, Result};
use common::query_result::PipelineCommand;
use common::quoting::strip_byte_order_mark;
use common::sqlstate::SqlState;

use crate::ast::Expression;
use crate::expression_parser;
use crate::lexer::{RawCommand, split_script};
use crate::parse_error::ParseError;
use crate::query_mode::QueryMode;
use crate::template::SqlTemplate;
use crate::variables::{VariableId, VariableNames};

const MAX_SCRIPT_BYTES: usize = 1 << 20;

pub struct Script {
    pub(super) commands: Vec<ScriptCommand>,
    pub statements: Vec<Statement>,
    /// Variables whose substitution may change a statement's meaning, each with its warning.
    substitution_warnings: Vec<(VariableId, String)>,
}

pub(super) struct ScriptCommand {
    pub line: usize,
    pub kind: CommandKind,
}

pub(super) enum CommandKind {
    /// Holds an index into `statements`.
    Sql(usize),
    Set(VariableId, Expression),
    /// The duration, and the microseconds per unit.
    Sleep(Expression, i64),
    JumpUnless(Expression, usize),
    Jump(usize),
    Pipeline(PipelineCommand),
}

pub struct Statement {
    pub line: usize,
    pub(super) template: SqlTemplate,
    pub(super) capture: Option<Capture>,
}

pub(super) struct Capture {
    pub prefix: String,
    /// `\aset` stores the results of all combined commands, and allows any number of rows.
    pub is_aset: bool,
}

impl Statement {
    pub fn text(&self) -> &str {
        &self.template.text
    }

    pub fn captures_results(&self) -> bool {
        self.capture.is_some()
    }
}

impl Script {
    pub fn parse(text: &str, mode: QueryMode, names: &mut VariableNames) -> Result<Self> {
        if text.len() > MAX_SCRIPT_BYTES {
            return Err(Error::new(
                SqlState::PROGRAM_LIMIT_EXCEEDED,
                format!("script size ({} bytes) exceeds the maximum of 1 MB", text.len()),
            )
            .hint("Load data before the run, or move the SQL into a function."));
        }
        let line_end = if text.contains('\n') { "\r\n" } else { "\r" };
        let text = &strip_byte_order_mark(text).replace(line_end, "\n");
        let line_starts = std::iter::once(0).chain(text.match_indices('\n').map(|(offset, _)| offset + 1)).collect();
        let script = Self { commands: Vec::new(), statements: Vec::new(), substitution_warnings: Vec::new() };
        let mut parser = ScriptParser { text, line_starts, mode, names, script, conditional_stack: Vec::new() };
        match parser.parse() {
            Ok(()) => Ok(parser.script),
            Err(ParseError { offset, error }) => {
                let line = parser.get_line_number(offset);
                let column = text[parser.line_starts[line - 1]..offset].chars().count() + 1;
                Err(error
                    .with_prefix(format_args!("script line {line}, column {column}"))
                    .hint("Scripts use pgbench syntax."))
            }
        }
    }

    pub fn first_pipeline_line(&self) -> Option<usize> {
        self.commands
            .iter()
            .find(|command| matches!(command.kind, CommandKind::Pipeline(_)))
            .map(|command| command.line)
    }

    /// `is_predefined` identifies the variables defined outside the script. An undefined variable is never substituted.
    pub fn get_warnings(&self, is_predefined: impl Fn(VariableId) -> bool) -> impl Iterator<Item = &str> {
        let has_captures = self.statements.iter().any(Statement::captures_results);
        let is_set = |variable| {
            self.commands.iter().any(|command| matches!(command.kind, CommandKind::Set(set, _) if set == variable))
        };
        let may_have_value = move |variable| has_captures || is_predefined(variable) || is_set(variable);
        self.substitution_warnings
            .iter()
            .filter(move |(variable, _)| may_have_value(*variable))
            .map(|(_, warning)| warning.as_str())
    }
}

struct ConditionalBlock {
    offset: usize,
    /// The index of the conditional jump to the next branch. `None` after `\else`.
    condition_jump: Option<usize>,
    exit_jumps: Vec<usize>,
}

struct ScriptParser<'a> {
    text: &'a str,
    line_starts: Vec<usize>,
    mode: QueryMode,
    names: &'a mut VariableNames,
    script: Script,
    conditional_stack: Vec<ConditionalBlock>,
}

impl ScriptParser<'_> {
    fn get_line_number(&self, offset: usize) -> usize {
        self.line_starts.partition_point(|&start| start <= offset)
    }

    fn push_command(&mut self, offset: usize, kind: CommandKind) -> usize {
        self.script.commands.push(ScriptCommand { line: self.get_line_number(offset), kind });
        self.script.commands.len() - 1
    }

    fn parse(&mut self) -> Result<(), ParseError> {
        let mut follows_sql = false;
        for command in split_script(self.text)? {
            match &command {
                RawCommand::Sql(spans) => {
                    let template = SqlTemplate::new(self.text, spans, self.mode, self.names)?;
                    self.add_statement(spans[0].1.start, template);
                }
                RawCommand::Meta(range) => self.parse_meta_command(range.clone(), follows_sql)?,
            }
            follows_sql = matches!(command, RawCommand::Sql(_));
        }
        match self.conditional_stack.last() {
            Some(block) => Err(ParseError::syntax(block.offset, "\\if without matching \\endif")),
            None if self.script.commands.is_empty() => Err(ParseError::syntax(0, "script contains no commands")),
            None => Ok(()),
        }
    }

    fn add_statement(&mut self, offset: usize, template: SqlTemplate) {
        const MAX_WARNINGS: usize = 10;
        for reference in template.references.iter().filter(|_| self.mode == QueryMode::Simple) {
            if self.script.substitution_warnings.len() < MAX_WARNINGS
                && let Some(warning) = template.get_substitution_warning(reference)
            {
                let (line, name) = (self.get_line_number(reference.offset), self.names.name(reference.variable));
                self.script
                    .substitution_warnings
                    .push((reference.variable, format!("script line {line}: :{name} {warning}")));
            }
        }
        self.push_command(offset, CommandKind::Sql(self.script.statements.len()));
        self.script.statements.push(Statement { line: self.get_line_number(offset), template, capture: None });
    }

    fn parse_meta_command(&mut self, range: Range<usize>, follows_sql: bool) -> Result<(), ParseError> {
        let offset = range.start;
        // Replacing the continuation backslashes with spaces preserves all byte offsets.
        let line = &self.text[range.clone()].replace('\\', " ");
        let (command, rest) = split_first_word(line);
        let name = command.to_ascii_lowercase();
        let words: Vec<&str> = rest.split_ascii_whitespace().collect();
        let mut parse_expression =
            |text: &str| expression_parser::parse_expression(text, range.end - text.len(), self.names);
        let usage_error = |syntax| {
            Err(ParseError::syntax(offset, format!("invalid arguments for \\{name}, expected \\{name}{syntax}")))
        };
        match (name.as_str(), words.as_slice()) {
            ("set", [variable, _, ..]) => {
                VariableNames::validate(variable).map_err(|error| ParseError { offset, error })?;
                let value = parse_expression(split_first_word(rest).1)?;
                let variable = self.names.intern(variable);
                self.push_command(offset, CommandKind::Set(variable, value));
            }
            ("set", _) => return usage_error(" name expression"),
            ("if", _) => {
                let condition = parse_expression(rest)?;
                let condition_jump = Some(self.push_command(offset, CommandKind::JumpUnless(condition, 0)));
                self.conditional_stack.push(ConditionalBlock { offset, condition_jump, exit_jumps: Vec::new() });
            }
            ("elif", _) => {
                let condition = parse_expression(rest)?;
                self.start_next_branch(offset, Some(condition))?;
            }
            ("else", []) => self.start_next_branch(offset, None)?,
            ("endif", []) => {
                let block = self
                    .conditional_stack
                    .pop()
                    .ok_or_else(|| ParseError::syntax(offset, "\\endif without matching \\if"))?;
                block.condition_jump.into_iter().chain(block.exit_jumps).for_each(|jump| self.patch_jump(jump));
            }
            ("sleep", _) => {
                let Some((duration, unit_micros)) = parse_sleep_arguments(&words) else {
                    return usage_error(" number [us|ms|s]");
                };
                let duration = expression_parser::parse_expression(duration, offset, self.names)?;
                self.push_command(offset, CommandKind::Sleep(duration, unit_micros));
            }
            ("gset" | "aset", [] | [_]) => match self.script.statements.last_mut().filter(|_| follows_sql) {
                Some(statement) => {
                    statement.capture = Some(Capture { prefix: words.concat(), is_aset: name == "aset" })
                }
                None => return Err(ParseError::syntax(offset, format!("\\{name} must follow an SQL command"))),
            },
            ("gset" | "aset", _) => return usage_error(" [prefix]"),
            ("startpipeline", []) => _ = self.push_command(offset, CommandKind::Pipeline(PipelineCommand::Start)),
            ("syncpipeline", []) => _ = self.push_command(offset, CommandKind::Pipeline(PipelineCommand::Sync)),
            ("endpipeline", []) => _ = self.push_command(offset, CommandKind::Pipeline(PipelineCommand::End)),
            ("else" | "endif" | "startpipeline" | "syncpipeline" | "endpipeline", _) => {
                return usage_error(" without arguments");
            }
            ("shell" | "setshell", _) => {
                let error = Error::new(SqlState::FEATURE_NOT_SUPPORTED, format!("\\{name} is not allowed"));
                return Err(ParseError { offset, error }
                    .hint("It would run as the server's operating-system user. Use SQL with \\gset."));
            }
            ("setrandom", _) => {
                return Err(
                    ParseError::syntax(offset, "\\setrandom is obsolete").hint("Use \\set name random(low, high).")
                );
            }
            _ => {
                return Err(ParseError::syntax(
                    offset,
                    format!("unknown command \\{}", command.chars().take(40).collect::<String>().escape_debug()),
                ));
            }
        }
        Ok(())
    }

    fn start_next_branch(&mut self, offset: usize, condition: Option<Expression>) -> Result<(), ParseError> {
        let Some(ConditionalBlock { offset: if_offset, condition_jump: Some(condition_jump), mut exit_jumps }) =
            self.conditional_stack.pop()
        else {
            return Err(ParseError::syntax(offset, "\\elif and \\else must follow \\if or \\elif"));
        };
        exit_jumps.push(self.push_command(offset, CommandKind::Jump(0)));
        self.patch_jump(condition_jump);
        let condition_jump =
            condition.map(|condition| self.push_command(offset, CommandKind::JumpUnless(condition, 0)));
        self.conditional_stack.push(ConditionalBlock { offset: if_offset, condition_jump, exit_jumps });
        Ok(())
    }

    /// Sets the target of the jump at `jump_index` to the next command.
    fn patch_jump(&mut self, jump_index: usize) {
        let next_index = self.script.commands.len();
        if let CommandKind::Jump(target) | CommandKind::JumpUnless(_, target) =
            &mut self.script.commands[jump_index].kind
        {
            *target = next_index;
        }
    }
}

fn split_first_word(text: &str) -> (&str, &str) {
    let text = text.trim_ascii_start();
    text.split_at(text.find(|character: char| character.is_ascii_whitespace()).unwrap_or(text.len()))
}

fn parse_sleep_arguments<'a>(words: &[&'a str]) -> Option<(&'a str, i64)> {
    let (duration, unit) = match *words {
        [duration, unit] => (duration, unit),
        [duration] if duration.starts_with(':') => (duration, ""),
        [duration_and_unit] => duration_and_unit.split_at(
            duration_and_unit.find(|character: char| !character.is_ascii_digit()).unwrap_or(duration_and_unit.len()),
        ),
        _ => return None,
    };
    let unit_micros = match unit.to_ascii_lowercase().as_str() {
        "us" => 1,
        "ms" => 1000,
        "s" | "" => 1_000_000,
        _ => return None,
    };
    (duration.starts_with(':') || duration.parse::<u32>().is_ok()).then_some((duration, unit_micros))
}
