//! The checks of a run's options that involve several of them, or the catalogs, and require no background worker.

use common::error::{Error, Result};
use common::text_map::TextMap;
use common::validation::check_range;
use script::VariableNames;

use super::options::{DriverKind, RunArguments, RunOptions, connections_required_error};
use super::script_set::ScriptSet;
use crate::pg::xact::Transaction;

const MAX_SCRIPTS: usize = 128;
/// A parsed script uses up to 200 times its length in memory, in each worker.
const MAX_MIX_BYTES: usize = 1 << 20;
const MAX_WATCHED_TABLES: usize = 100;

impl RunOptions {
    /// `inherited_settings` are the caller's session settings. They are not applied to a target.
    pub fn new(transaction: &Transaction, arguments: RunArguments, inherited_settings: &TextMap) -> Result<Self> {
        let mut options = Self::parse(arguments)?;
        if options.target.is_none() {
            for (name, value) in inherited_settings {
                options.settings.entry(name.clone()).or_insert_with(|| value.clone());
            }
        }
        options.validate(transaction)?;
        Ok(options)
    }

    fn validate(&self, transaction: &Transaction) -> Result<()> {
        self.variables.keys().try_for_each(|name| VariableNames::validate(name))?;
        check_range("the number of scripts in mix", self.scripts().count(), 1..=MAX_SCRIPTS)?;
        let mix_bytes = self.mix.iter().flatten().map(|weighted_script| weighted_script.script.len()).sum();
        check_range("the total length of the scripts in mix", mix_bytes, 0..=MAX_MIX_BYTES)?;
        check_range(
            "the sum of the weights in mix",
            self.scripts().map(|(_, weight)| weight).sum(),
            1..=u64::from(u32::MAX),
        )?;
        check_range("the number of tables in watch", self.watch.len(), 0..=MAX_WATCHED_TABLES)?;
        if self.max_tries == 0 && self.duration.is_none() && self.latency_limit.is_none() {
            return Err(Error::invalid("max_tries = 0 requires duration or latency_limit")
                .hint("Specify one of them, or max_tries greater than 0."));
        }
        for (is_specified, name) in [(self.target.is_some(), "target"), (self.reconnect, "reconnect")] {
            if is_specified && self.driver == DriverKind::Workers {
                return Err(connections_required_error(name));
            }
        }
        ScriptSet::new(self)?;
        self.resolve_target(transaction).map(drop)
    }
}
