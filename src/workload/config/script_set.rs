//! A run's parsed scripts, and the initial interpreter state of each client.

use common::error::{Error, Result};
use common::rng::Random;
use common::sqlstate::SqlState;
use script::{Interpreter, QueryMode, Script, Statement, VariableNames};

use super::options::{DriverKind, RunOptions, connections_required_error};
use super::seeds::ClientSeeds;
use crate::pg::version;
use crate::workload::builtin;
use crate::workload::run::warning::RunWarning;

const AUTOMATIC_VARIABLES: [&str; 3] = ["client_id", "default_seed", "random_seed"];

pub struct ParsedScript {
    pub script: Script,
    weight: u64,
    /// Statements are indexed consecutively across all scripts.
    pub first_statement_index: usize,
}

pub struct ScriptSet {
    pub variable_names: VariableNames,
    pub scripts: Vec<ParsedScript>,
    total_weight: u64,
}

impl ScriptSet {
    pub fn new(options: &RunOptions) -> Result<Self> {
        let mut script_set = Self { variable_names: VariableNames::default(), scripts: Vec::new(), total_weight: 0 };
        for (script_number, (name_or_text, weight)) in (1..).zip(options.scripts()) {
            let script = parse_script(name_or_text, options, &mut script_set.variable_names).map_err(|error| {
                if options.mix.is_some() { error.with_prefix(format_args!("mix entry {script_number}")) } else { error }
            })?;
            script_set.scripts.push(ParsedScript {
                script,
                weight,
                first_statement_index: script_set.statement_count(),
            });
            script_set.total_weight += weight;
        }
        Ok(script_set)
    }

    pub fn statement_count(&self) -> usize {
        self.scripts
            .last()
            .map_or(0, |parsed_script| parsed_script.first_statement_index + parsed_script.script.statements.len())
    }

    /// Yields each statement with its 1-based script number.
    pub fn statements(&self) -> impl Iterator<Item = (usize, &Statement)> {
        (1..).zip(&self.scripts).flat_map(|(script_number, parsed_script)| {
            parsed_script.script.statements.iter().map(move |statement| (script_number, statement))
        })
    }

    /// Returns a weighted random index into `scripts`.
    #[inline]
    pub fn choose_script(&self, random: &mut Random) -> usize {
        if self.scripts.len() == 1 {
            return 0;
        }
        let mut remaining_weight = random.next_up_to(self.total_weight - 1) as i64;
        let is_selected = |parsed_script: &ParsedScript| {
            remaining_weight -= parsed_script.weight as i64;
            remaining_weight < 0
        };
        self.scripts.iter().position(is_selected).unwrap_or(0)
    }

    pub fn collect_warnings(&self, options: &RunOptions) -> Vec<RunWarning> {
        let defined_names = || options.variables.keys().map(String::as_str).chain(AUTOMATIC_VARIABLES);
        let is_defined = |variable| defined_names().any(|name| self.variable_names.find(name) == Some(variable));
        self.scripts
            .iter()
            .flat_map(|parsed_script| parsed_script.script.get_warnings(is_defined))
            .map(|text| RunWarning::AmbiguousVariable(text.to_owned()))
            .collect()
    }

    pub fn create_interpreter(&self, options: &RunOptions, seeds: &ClientSeeds) -> Interpreter<'_> {
        let mut interpreter = Interpreter::new(&self.variable_names, Random::new(seeds.value_seed));
        for (name, value) in
            AUTOMATIC_VARIABLES.into_iter().zip([seeds.client_id as i64, seeds.default_seed as i64, options.seed])
        {
            interpreter.define_variable(name, &value.to_string());
        }
        options.variables.iter().for_each(|(name, text)| interpreter.define_variable(name, text));
        interpreter
    }
}

fn parse_script(name_or_text: &str, options: &RunOptions, variable_names: &mut VariableNames) -> Result<Script> {
    let script = Script::parse(
        builtin::find_script(name_or_text).map_or(name_or_text, |(_, script)| script.text),
        options.mode,
        variable_names,
    )?;
    let Some(line) = script.first_pipeline_line() else { return Ok(script) };
    let unsupported_error = |message| Error::new(SqlState::FEATURE_NOT_SUPPORTED, message);
    let error = match options.driver {
        DriverKind::Workers => connections_required_error("pipeline mode"),
        _ if options.mode == QueryMode::Simple => unsupported_error("pipelines are not supported in simple mode")
            .hint("Specify mode => 'prepared' or 'extended'."),
        _ if !version::HAS_LIBPQ_PIPELINES => {
            unsupported_error("pipelines require the libpq of PostgreSQL 14 or later")
                .hint("Run the benchmark from a newer server, with this server as the target.")
        }
        _ => return Ok(script),
    };
    Err(error.with_prefix(format_args!("script line {line}")))
}
