//! The request that starts an experiment's runner.

use common::error::Result;
use common::text_map::TextMap;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::arguments::JsonObject;
use crate::jobs::job::as_json_text;
use crate::jobs::launch;
use crate::jobs::session::get_inherited_settings;
use crate::pg::xact::Transaction;
use crate::store;

/// The runner, and one worker for its steps.
pub(super) const MIN_WORKER_COUNT: usize = 2;

#[derive(Serialize, Deserialize)]
pub(super) struct ComparisonCriteria {
    pub(super) threshold: f64,
    /// Both sides then have the same offered load, so only latency and the skipped and failed counts can differ.
    pub(super) has_same_rate: bool,
    /// The scripts and the variables are equal, so both sides should process the same number of rows.
    pub(super) has_same_scripts: bool,
}

/// Selects how the finding is computed.
#[derive(Serialize, Deserialize)]
pub(super) enum SummaryKind {
    /// By the definition's `finding` script.
    Script,
    Sweep {
        x_name: String,
        mixes_drivers: bool,
    },
    Comparison(ComparisonCriteria),
}

/// The job that runner.rs executes. It has passed every check that requires no worker.
#[derive(Serialize, Deserialize)]
pub struct ExperimentRequest {
    pub(super) name: String,
    #[serde(with = "as_json_text")]
    pub(super) definition: Value,
    /// The parameters as stored, with defaults applied.
    #[serde(with = "as_json_text")]
    pub(super) params: JsonObject,
    pub(super) repeats: u64,
    /// `None` is the local server.
    pub(super) targets: Vec<Option<String>>,
    pub(super) inherited_settings: TextMap,
    pub(super) summary_kind: SummaryKind,
}

impl ExperimentRequest {
    pub(super) fn new(
        transaction: &Transaction,
        name: &str,
        definition: Value,
        params: JsonObject,
        repeats: u64,
        summary_kind: SummaryKind,
    ) -> Result<Self> {
        launch::check_can_start_workers(transaction, MIN_WORKER_COUNT)?;
        store::storage::check_writable(transaction)?;
        Ok(Self {
            name: name.to_owned(),
            definition,
            params,
            repeats,
            targets: vec![None],
            inherited_settings: get_inherited_settings(transaction)?,
            summary_kind,
        })
    }
}
