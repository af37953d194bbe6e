//! The parts of an export that reports use.

use std::collections::BTreeSet;

use common::error::Error;
use serde::Deserialize;
use serde_json::{Map, Value};
use stats::Measurement;

pub type ExportRow = Map<String, Value>;

pub fn get_number(row: &ExportRow, name: &str) -> Option<f64> {
    row.get(name)?.as_f64()
}

/// Returns an empty string for NULL or a missing key.
pub fn get_text(row: &ExportRow, name: &str) -> String {
    match row.get(name) {
        None | Some(Value::Null) => String::new(),
        Some(Value::String(text)) => text.clone(),
        Some(value) => value.to_string(),
    }
}

#[derive(Deserialize)]
pub struct Export {
    pub experiment: Option<ExportRow>,
    pub measurements: Vec<Measurement>,
    pub runs: Vec<ExportedRun>,
}

#[derive(Deserialize)]
pub struct ExportedRun {
    pub run: ExportRow,
    pub timeline: Vec<ExportRow>,
    pub statements: Vec<ExportRow>,
    pub activity: Vec<ExportRow>,
}

/// One metric of one variant at one x value, aggregated over the repeats.
pub struct ChartPoint {
    pub series: String,
    pub x: Option<f64>,
    /// The median, and the minimum and maximum of the repeats.
    pub value: f64,
    pub range: Option<(f64, f64)>,
}

pub fn unknown_metric_error<'a>(metric: &str, valid_metrics: impl Iterator<Item = &'a str>) -> Error {
    Error::invalid(format!("unknown metric \"{metric}\""))
        .hint(format!("Valid metrics are {}.", valid_metrics.collect::<Vec<_>>().join(", ")))
}

impl Export {
    /// The metric names, with the headline metric first.
    pub fn list_metrics(&self) -> Vec<&str> {
        let headline =
            self.experiment.as_ref().map(|experiment| get_text(experiment, "headline")).filter(|name| !name.is_empty());
        let mut metrics = Vec::from_iter(
            self.measurements.iter().map(|measurement| measurement.metric.as_str()).collect::<BTreeSet<_>>(),
        );
        metrics.sort_by_key(|&metric| metric != headline.as_deref().unwrap_or("tps"));
        metrics
    }

    /// Returns a function that names a measurement's series by its variant, its server or both, whichever vary.
    pub fn get_series_namer(&self) -> impl Fn(&Measurement) -> String {
        let has_multiple = |get_field: fn(&Measurement) -> &str| {
            self.measurements.iter().any(|measurement| get_field(measurement) != get_field(&self.measurements[0]))
        };
        let varying_fields =
            (has_multiple(|measurement| &measurement.variant), has_multiple(|measurement| &measurement.server));
        move |measurement| match varying_fields {
            (true, true) => format!("{}, {}", measurement.variant, measurement.server),
            (false, true) => measurement.server.clone(),
            (_, false) => measurement.variant.clone(),
        }
    }
}
