//! The options of a run. To add one, add a line to `declare_run_options!`, and add it to bench_run, bench_start,
//! bench_lab.run_store and bench_lab.runs in src/schema/.

use std::time::Duration;

use common::error::{Error, Result};
use common::sqlstate::SqlState;
use common::text_map::{TextMap, parse_text_map};
use common::validation::{check_positive_interval, check_range, parse_enum_argument};
use script::QueryMode;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::mix::{self, WeightedScript, conflicting_arguments_error};
use crate::pg::server;
use crate::pg::xact::Transaction;
use crate::remote::target::Target;
use crate::remote::verification::ScratchArea;
use crate::store;
use crate::workload::builtin;
use crate::workload::builtin::definition::BuiltinWorkload;

const DEFAULT_DURATION: Duration = Duration::from_secs(10);
const MAX_CLIENTS: i64 = 100_000;
/// A custom setting whose name contains one of these words is stored with its value redacted.
const SECRET_WORDS: [&str; 6] = ["credential", "jwt", "key", "pass", "secret", "token"];

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum DriverKind {
    #[default]
    Workers,
    Connections,
}

#[derive(PartialEq)]
enum OptionFlag {
    /// An interval in SQL, microseconds in `RunArguments`, and a `Duration` in `RunOptions`.
    Interval,
    /// Omitted from the list of options in the HTML report.
    Unlisted,
}

struct OptionDeclaration {
    name: &'static str,
    flags: &'static [OptionFlag],
}

impl OptionDeclaration {
    fn has_flag(&self, flag: OptionFlag) -> bool {
        self.flags.contains(&flag)
    }
}

/// Each entry is `name [flags]: argument type => option type = expression;`. The expression applies the default and checks
/// the range. In it, an earlier name is the parsed option, and any other name is the argument, as an `Option`.
macro_rules! declare_run_options {
    ($($(#[$doc:meta])* $name:ident $([$($flag:ident),*])?: $argument:ty => $option:ty = $parse:expr;)*) => {
        const RUN_OPTIONS: &[OptionDeclaration] =
            &[$(OptionDeclaration { name: stringify!($name), flags: &[$($(OptionFlag::$flag),*)?] }),*];

        /// The arguments before validation.
        #[derive(Deserialize)]
        #[serde(deny_unknown_fields)]
        pub struct RunArguments {
            $($name: Option<$argument>,)*
        }

        /// The arguments with all defaults applied.
        #[derive(Clone, Serialize, Deserialize)]
        pub struct RunOptions {
            $($(#[$doc])* pub $name: $option,)*
            /// The schema or database that an experiment's run is confined to.
            pub scratch: Option<ScratchArea>,
        }

        impl RunOptions {
            pub(super) fn parse(arguments: RunArguments) -> Result<Self> {
                let RunArguments { $($name),* } = arguments;
                $(let $name: $option = $parse;)*
                Ok(Self { $($name,)* scratch: None })
            }
        }
    };
}

declare_run_options! {
    /// Exactly one of `script` and `mix` is set.
    script [Unlisted]: String => Option<String> = mix::resolve_script(script, mix.as_ref())?;
    mix [Unlisted]: Value => Option<Vec<WeightedScript>> =
        mix.filter(|_| script.is_none()).map(mix::resolve_mix).transpose()?;
    clients: i64 => usize = check_range("clients", clients.unwrap_or(1), 1..=MAX_CLIENTS)? as usize;
    /// Exactly one of `duration` and `transactions_per_client` is set.
    duration [Interval]: i64 => Option<Duration> = match (duration, transactions_per_client) {
        (Some(_), Some(_)) => return Err(conflicting_arguments_error("duration", "transactions_per_client")),
        (None, None) => Some(DEFAULT_DURATION),
        _ => parse_interval("duration", duration)?,
    };
    transactions_per_client: i64 => Option<u64> =
        check_optional_range("transactions_per_client", transactions_per_client, 1..=i64::MAX)?.map(i64::cast_unsigned);
    mode: String => QueryMode = parse_enum_argument("mode", mode, "simple, extended or prepared")?;
    variables: Value => TextMap = parse_text_map("variables", variables)?;
    seed: i64 => i64 = seed.unwrap_or_else(server::get_current_timestamp);
    rate: f64 => Option<f64> = check_optional_range("rate", rate, 0.001..=1e9)?;
    latency_limit [Interval]: i64 => Option<Duration> = parse_interval("latency_limit", latency_limit)?;
    /// 0 means unlimited.
    max_tries: i64 => u64 = check_range("max_tries", max_tries.unwrap_or(1), 0..=i32::MAX.into())? as u64;
    reconnect: bool => bool = reconnect.unwrap_or(false);
    driver: String => DriverKind = match driver {
        None if target.is_some() => DriverKind::Connections,
        _ => parse_enum_argument("driver", driver, "workers or connections")?,
    };
    target: String => Option<String> = target;
    warmup [Interval]: i64 => Duration =
        parse_interval("warmup", warmup.filter(|&micros| micros != 0))?.unwrap_or_default();
    idle_clients: i64 => usize = check_range("idle_clients", idle_clients.unwrap_or(0), 0..=MAX_CLIENTS)? as usize;
    settings [Unlisted]: Value => TextMap =
        parse_text_map("settings", settings)?.into_iter().map(|(name, value)| (name.to_lowercase(), value)).collect();
    watch [Unlisted]: Vec<Option<String>> => Vec<String> = watch.into_iter().flatten().flatten().collect();
    label [Unlisted]: String => Option<String> = label;
    /// At most `clients`.
    threads: i64 => Option<usize> =
        check_optional_range("threads", threads, 1..=MAX_CLIENTS)?.map(|threads| clients.min(threads as usize));
    continue_on_error: bool => bool = continue_on_error.unwrap_or(false);
}

fn check_optional_range<T: PartialOrd + std::fmt::Display>(
    name: &str,
    value: Option<T>,
    range: std::ops::RangeInclusive<T>,
) -> Result<Option<T>> {
    value.map(|value| check_range(name, value, range)).transpose()
}

fn parse_interval(name: &str, micros: Option<i64>) -> Result<Option<Duration>> {
    micros.map(|micros| check_positive_interval(name, micros).map(Duration::from_micros)).transpose()
}

pub fn is_option_name(name: &str) -> bool {
    RUN_OPTIONS.iter().any(|option| option.name == name)
}

pub(super) fn list_interval_options() -> impl Iterator<Item = &'static str> {
    RUN_OPTIONS.iter().filter(|option| option.has_flag(OptionFlag::Interval)).map(|option| option.name)
}

/// Returns the names of the options that the HTML report lists.
pub fn list_reported_options() -> Vec<&'static str> {
    RUN_OPTIONS.iter().filter(|option| !option.has_flag(OptionFlag::Unlisted)).map(|option| option.name).collect()
}

impl RunOptions {
    /// Returns the options as columns of bench_lab.run_store.
    pub fn to_row(&self) -> Result<Value> {
        let mut row = store::serialize_with_intervals(self, list_interval_options())?;
        row["settings"] = serde_json::to_value(self.redact_settings())?;
        Ok(row)
    }

    /// Yields each script with its weight.
    pub fn scripts(&self) -> impl Iterator<Item = (&str, u64)> {
        let mix = self
            .mix
            .iter()
            .flatten()
            .map(|weighted_script| (weighted_script.script.as_str(), weighted_script.weight.unwrap_or(1).into()));
        self.script.as_deref().map(|script| (script, 1)).into_iter().chain(mix)
    }

    /// Returns the workload of the first built-in script, if any.
    pub fn find_builtin_workload(&self) -> Option<&'static dyn BuiltinWorkload> {
        self.scripts().find_map(|(script, _)| builtin::find_script(script)).map(|(workload, _)| workload)
    }

    /// As in pgbench, each thread has its own arrival queue. By default all clients share one.
    pub fn count_schedules(&self) -> usize {
        self.threads.unwrap_or(1)
    }

    /// Returns the settings with secrets redacted, for storage and export.
    fn redact_settings(&self) -> TextMap {
        let mut settings = self.settings.clone();
        for (name, value) in &mut settings {
            if name.contains('.') && SECRET_WORDS.iter().any(|word| name.contains(word)) {
                *value = "********".to_owned();
            }
        }
        settings
    }

    /// `None` for the workers driver.
    pub fn resolve_target(&self, transaction: &Transaction) -> Result<Option<Target>> {
        (self.driver == DriverKind::Connections)
            .then(|| Target::resolve(transaction, self.target.as_deref(), &self.settings, self.scratch.as_ref()))
            .transpose()
    }
}

pub fn connections_required_error(feature: &str) -> Error {
    Error::new(SqlState::FEATURE_NOT_SUPPORTED, format!("{feature} requires driver \"connections\""))
        .hint("Specify driver => 'connections'.")
}
