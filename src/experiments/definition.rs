//! The schema of an experiment definition. docs/experiments.md describes each key.

use std::collections::BTreeMap;

use common::error::{Error, Result};
use common::validation::from_json;
use script::{QueryMode, Script, VariableNames};
use serde::Deserialize;
use serde_json::Value;

use super::arguments::JsonObject;
use super::parameters::{self, ParameterSpec};
use super::syntax::check_sql_syntax;
use crate::pg::xact::Transaction;
use crate::workload::config::options::is_option_name;

/// These variables are substituted unquoted. Every other string variable becomes a quoted literal.
pub const IDENTIFIER_VARIABLES: [&str; 2] = ["lab", "scratch"];

#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case", expecting = "schema, database or none")]
pub enum ScratchKind {
    #[default]
    Schema,
    Database,
    None,
}

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object with what and unless")]
pub struct Precondition {
    pub what: String,
    /// A query that returns a row if the precondition is not met.
    pub unless: String,
}

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object with sql, times and tolerate")]
pub struct AttemptsStep {
    pub sql: String,
    pub times: Value,
    pub tolerate: String,
}

#[derive(Clone, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Step {
    Sql(String),
    /// SQL that runs in the extension's database, even if the experiment has a target.
    Home(String),
    Attempts(AttemptsStep),
    Run(JsonObject),
    Init(JsonObject),
    /// Evicts the named table of the scratch schema from shared buffers and the OS page cache.
    Evict(String),
    Dump(JsonObject),
}

fn describe_error(error: &Error) -> String {
    error.hint.as_ref().map_or(error.message.clone(), |hint| format!("{}. {hint}", error.message))
}

/// Accepts one step or an array of steps. A string is shorthand for `{"sql": string}`.
fn deserialize_steps<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<Vec<Step>, D::Error> {
    let parse_step = |value| match value {
        Value::String(sql) => Ok(Step::Sql(sql)),
        Value::Object(fields) if fields.len() == 1 => {
            from_json("step", &fields.into()).map_err(|error| serde::de::Error::custom(describe_error(&error)))
        }
        value => {
            Err(serde::de::Error::custom(format!("a step must be a string or an object with one key, not {value}")))
        }
    };
    match Value::deserialize(deserializer)? {
        Value::Array(values) => values.into_iter().map(parse_step).collect(),
        single_value => Ok(vec![parse_step(single_value)?]),
    }
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "an object with a name")]
pub struct Variant {
    pub name: String,
    pub x: Option<f64>,
    pub variables: JsonObject,
    pub settings: JsonObject,
    /// Overrides the arguments of each run.
    pub run: JsonObject,
    pub needs: Vec<Precondition>,
    #[serde(deserialize_with = "deserialize_steps")]
    pub setup: Vec<Step>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "an object")]
pub struct Definition {
    #[serde(rename = "question")]
    _question: String,
    pub parameters: BTreeMap<String, ParameterSpec>,
    pub needs: Vec<Precondition>,
    pub disk_bytes: Option<String>,
    pub scratch: ScratchKind,
    pub takes_targets: bool,
    #[serde(deserialize_with = "deserialize_steps")]
    pub setup: Vec<Step>,
    pub variants: Vec<Variant>,
    /// `variants_from` and `x` each name an array parameter.
    pub variants_from: Option<String>,
    pub x: Option<String>,
    /// The name of a variable that is the upper bound of x.
    pub x_limit: Option<String>,
    pub in_order: bool,
    #[serde(deserialize_with = "deserialize_steps")]
    pub before_each: Vec<Step>,
    #[serde(deserialize_with = "deserialize_steps")]
    pub workload: Vec<Step>,
    #[serde(deserialize_with = "deserialize_steps")]
    pub probes: Vec<Step>,
    pub headline: Option<String>,
    pub finding: Option<String>,
}

pub fn check_script(text: &str) -> Result<()> {
    Script::parse(text, QueryMode::Simple, &mut VariableNames::default()).map(drop)
}

impl Definition {
    pub fn resolve_parameters(&self, arguments: JsonObject) -> Result<JsonObject> {
        parameters::resolve_parameters(&self.parameters, self.takes_targets, arguments)
    }

    /// Reports the errors that can be detected without running the experiment.
    pub fn validate(&self, transaction: &Transaction) -> Result<()> {
        if self.workload.is_empty() && self.probes.is_empty() {
            return Err(Error::invalid("the definition has no workload and no probes")
                .hint("Specify at least one step in \"workload\" or \"probes\"."));
        }
        if self.takes_targets && self.scratch == ScratchKind::Database {
            return Err(Error::invalid("an experiment with a scratch database cannot take targets"));
        }
        let defaults = self.resolve_parameters(JsonObject::new())?;
        for parameter_name in self.x.iter().chain(&self.variants_from) {
            if !defaults.get(parameter_name).is_some_and(Value::is_array) {
                return Err(Error::invalid(format!("\"{parameter_name}\" is not an array parameter")));
            }
        }
        let variant_steps = self.variants.iter().flat_map(|variant| &variant.setup);
        let mut run_arguments: Vec<&JsonObject> = self.variants.iter().map(|variant| &variant.run).collect();
        for step in
            [&self.setup, &self.before_each, &self.workload, &self.probes].into_iter().flatten().chain(variant_steps)
        {
            match step {
                Step::Sql(sql) | Step::Home(sql) | Step::Attempts(AttemptsStep { sql, .. }) => check_script(sql)?,
                Step::Run(arguments) => run_arguments.push(arguments),
                _ => {}
            }
        }
        if self.scratch != ScratchKind::None && run_arguments.iter().any(|run| run.contains_key("target")) {
            return Err(Error::invalid(
                "a run with a target would execute outside the experiment's scratch schema or database",
            )
            .hint(
                "Specify \"takes_targets\": true, which creates a scratch schema on each target, or \"scratch\": \"none\".",
            ));
        }
        if let Some(key) =
            run_arguments.into_iter().flat_map(JsonObject::keys).find(|key| *key != "prefix" && !is_option_name(key))
        {
            return Err(Error::invalid(format!("a run has the unknown key \"{key}\""))
                .hint("Valid keys are the arguments of bench_run."));
        }
        let preconditions = self.needs.iter().chain(self.variants.iter().flat_map(|variant| &variant.needs));
        preconditions.map(|precondition| &precondition.unless).try_for_each(|sql| check_script(sql))?;
        self.finding.iter().try_for_each(|sql| {
            check_sql_syntax(transaction, sql, &IDENTIFIER_VARIABLES).map_err(|error| error.with_prefix("finding"))
        })
    }
}
