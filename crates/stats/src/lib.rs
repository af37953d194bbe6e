//! Statistics, independent of the server.
#![forbid(unsafe_code)]

pub mod latency;
pub mod paired;
pub mod sampling;

use serde::{Deserialize, Serialize};

/// One metric value of a sweep, a comparison or an experiment.
#[derive(Clone, Serialize, Deserialize)]
pub struct Measurement {
    pub server: String,
    pub variant: String,
    pub x: Option<f64>,
    pub repeat: u64,
    pub metric: String,
    pub value: f64,
    pub unit: Option<String>,
    pub run_id: Option<i64>,
}

/// The median, which summarizes repeats everywhere. It equals SQL's `percentile_cont(0.5)`.
pub fn compute_median(mut values: Vec<f64>) -> Option<f64> {
    values.sort_by(f64::total_cmp);
    let upper = *values.get(values.len() / 2)?;
    let lower = values[(values.len() - 1) / 2];
    Some(lower + (upper - lower) / 2.0)
}
