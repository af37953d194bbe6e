//! Where a client's transactions come from: a weighted random choice among the run's scripts.

use common::error::Result;
use common::rng::Random;
use script::{Interpreter, ScriptStep, Statement};

use crate::workload::config::options::RunOptions;
use crate::workload::config::script_set::ScriptSet;
use crate::workload::config::seeds::ClientSeeds;

pub struct TransactionSource<'a> {
    script_set: &'a ScriptSet,
    /// Holds the variables, which the driver substitutes or binds.
    pub interpreter: Interpreter<'a>,
    script_random: Random,
    /// The state of the interpreter's generator at the start of the transaction, restored for a retry.
    retry_random: Random,
    script_index: usize,
}

impl<'a> TransactionSource<'a> {
    pub fn new(script_set: &'a ScriptSet, options: &RunOptions, seeds: &ClientSeeds) -> Self {
        Self {
            script_set,
            interpreter: script_set.create_interpreter(options, seeds),
            script_random: Random::new(seeds.script_seed),
            retry_random: Random::new(0),
            script_index: 0,
        }
    }

    #[inline]
    pub fn start_transaction(&mut self) {
        self.script_index = self.script_set.choose_script(&mut self.script_random);
        self.retry_random = self.interpreter.random.clone();
        self.interpreter.rewind();
    }

    /// As in pgbench, a retry repeats the random values, but variables keep their values from the failed try.
    pub fn retry_transaction(&mut self) {
        self.interpreter.random = self.retry_random.clone();
        self.interpreter.rewind();
    }

    #[inline]
    pub fn next_step(&mut self) -> Result<ScriptStep> {
        self.interpreter.advance(&self.script_set.scripts[self.script_index].script)
    }

    /// Returns the statement of `ScriptStep::Sql(index)`, and its index in the `ScriptSet`.
    #[inline]
    pub fn get_statement(&self, index: usize) -> (usize, &'a Statement) {
        let parsed_script = &self.script_set.scripts[self.script_index];
        (parsed_script.first_statement_index + index, &parsed_script.script.statements[index])
    }

    /// The 1-based position of the current script in the mix.
    pub fn get_script_number(&self) -> usize {
        self.script_index + 1
    }
}
