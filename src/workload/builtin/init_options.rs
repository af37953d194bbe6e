//! The arguments of bench_init, and their validation.

use common::error::{Error, Result};
use common::validation::{check_range, parse_enum_argument};
use serde::{Deserialize, Serialize};

use crate::pg::utils::guc;

const MAX_SCALE: i64 = 1_000_000;
const MAX_PARTITIONS: i64 = 10_000;

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PartitionMethod {
    #[default]
    Range,
    Hash,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct InitArguments {
    scale: Option<i64>,
    replace: Option<bool>,
    fillfactor: Option<i64>,
    partitions: Option<i64>,
    partition_method: Option<String>,
    unlogged: Option<bool>,
    foreign_keys: Option<bool>,
    steps: Option<String>,
    pub target: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub struct InitOptions {
    pub scale: i64,
    pub replace: bool,
    pub fillfactor: i64,
    pub partitions: i64,
    pub partition_method: PartitionMethod,
    pub unlogged: bool,
    pub steps: String,
    pub may_publish: bool,
}

impl InitOptions {
    pub fn new(arguments: &InitArguments) -> Result<Self> {
        // By default VACUUM runs last, so that all other steps form one transaction.
        let mut steps = arguments.steps.as_deref().unwrap_or("dtgpv").replace([' ', ','], "").replace('G', "g");
        if steps.is_empty() || !steps.chars().all(|step| "dtgvpf".contains(step)) {
            return Err(Error::invalid(format!("invalid value for steps: \"{steps}\""))
                .hint("Valid steps are d (drop), t (create tables), g or G (generate), v (vacuum), p (primary keys) and f (foreign keys)."));
        }
        if arguments.foreign_keys == Some(true) && !steps.contains('f') {
            steps.insert(steps.rfind('p').map_or(steps.len(), |index| index + 1), 'f');
        }
        let partitions = check_range("partitions", arguments.partitions.unwrap_or(0), 0..=MAX_PARTITIONS)?;
        if partitions == 0 && arguments.partition_method.is_some() {
            return Err(
                Error::invalid("partition_method requires partitions").hint("Specify partitions greater than 0.")
            );
        }
        Ok(Self {
            scale: check_range("scale", arguments.scale.unwrap_or(1), 1..=MAX_SCALE)?,
            replace: arguments.replace.unwrap_or(false),
            fillfactor: check_range("fillfactor", arguments.fillfactor.unwrap_or(100), 10..=100)?,
            partitions,
            partition_method: parse_enum_argument(
                "partition_method",
                arguments.partition_method.clone(),
                "range or hash",
            )?,
            unlogged: arguments.unlogged.unwrap_or(false),
            steps,
            may_publish: guc::is_pgbench_publication_enabled(),
        })
    }
}
