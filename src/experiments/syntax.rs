//! Detects SQL syntax errors in a finding before the experiment runs, when its variables have no values yet.

use common::error::{Error, Result};
use common::rng::Random;
use common::sqlstate::SqlState;
use script::{Interpreter, QueryMode, Script, Statement, VariableNames};

use crate::pg::executor::parser;
use crate::pg::xact::Transaction;

/// The grammar accepts only a number in some positions, and only a string in others.
const PLACEHOLDERS: [&str; 2] = ["0", "'0'"];

/// May return more names than the script parser finds, which is harmless.
fn list_variable_names(statement: &Statement) -> impl Iterator<Item = &str> {
    let is_separator = |character: char| character.is_ascii() && !character.is_ascii_alphanumeric() && character != '_';
    let fragments = statement.text().split("::").flat_map(|fragment| fragment.split(':').skip(1));
    fragments.filter_map(move |fragment| fragment.split(is_separator).next())
}

/// Returns an error only if it is the same with every placeholder, and is therefore not caused by one.
fn find_syntax_error(
    transaction: &Transaction,
    statement: &Statement,
    names: &VariableNames,
    identifiers: &[&str],
) -> Result<Option<Error>> {
    let mut errors = Vec::new();
    for placeholder in PLACEHOLDERS {
        let mut interpreter = Interpreter::new(names, Random::new(0));
        for name in list_variable_names(statement) {
            interpreter.define_variable(name, if identifiers.contains(&name) { name } else { placeholder });
        }
        match parser::check_syntax(transaction, interpreter.substitute_variables(statement)?) {
            Ok(()) => return Ok(None),
            Err(error) if error.state == SqlState::SYNTAX_ERROR => errors.push(error),
            Err(error) => return Err(error),
        }
    }
    let has_identical_errors = errors.iter().all(|error| error.message == errors[0].message);
    Ok(errors.pop().filter(|_| has_identical_errors))
}

/// `identifiers` are the variables that are substituted unquoted.
pub fn check_sql_syntax(transaction: &Transaction, text: &str, identifiers: &[&str]) -> Result<()> {
    let mut names = VariableNames::default();
    let script = Script::parse(text, QueryMode::Simple, &mut names)?;
    // A conditional branch may use the syntax of another server version.
    let first_branch_line = text.to_lowercase().lines().position(|line| line.contains("\\if")).map(|index| index + 1);
    let mut follows_gset = false;
    for statement in &script.statements {
        if first_branch_line.is_some_and(|line| statement.line >= line) {
            break;
        }
        // A variable set by \gset may contain any SQL fragment.
        let is_unknown = |name| name != "experiment_id" && !identifiers.contains(&name) && names.find(name).is_some();
        if !(follows_gset && list_variable_names(statement).any(is_unknown))
            && let Some(error) = find_syntax_error(transaction, statement, &names, identifiers)?
        {
            return Err(error.with_prefix(format_args!("script line {}", statement.line)));
        }
        follows_gset |= statement.captures_results();
    }
    Ok(())
}
