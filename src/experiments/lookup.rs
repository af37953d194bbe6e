//! The measurement lookups that a finding's SQL calls. An unknown metric, server or variant is an error.

use common::error::{Error, Result};
use stats::Measurement;

use super::findings::{Contrast, MeasurementFilter};
use crate::pg::xact::Transaction;
use crate::store::{self, EXPERIMENTS};

/// `column` is a column of `bench_lab.measurements`.
fn check_name(transaction: &Transaction, experiment_id: i64, column: &str, name: &str) -> Result<()> {
    let valid_names = store::experiments::list_names(transaction, experiment_id, column)?;
    if valid_names.iter().any(|valid_name| valid_name == name) {
        return Ok(());
    }
    EXPERIMENTS.fetch_visible_row(transaction, experiment_id)?;
    let error = Error::invalid(format!("experiment {experiment_id} has no {column} \"{name}\""));
    if valid_names.is_empty() {
        return Err(error.detail("The experiment has no measurements."));
    }
    Err(error.hint(format!("Valid values are {}.", valid_names.join(", "))))
}

/// A missing x is not an error, because `x_limit` may have capped it. Neither is a declared variant that was skipped.
fn fetch_measurements(
    transaction: &Transaction,
    experiment_id: i64,
    metric: &str,
    selections: &[&MeasurementFilter],
) -> Result<Vec<Measurement>> {
    let measurements = store::experiments::fetch_measurements(transaction, experiment_id, metric)?;
    if measurements.is_empty() {
        check_name(transaction, experiment_id, "metric", metric)?;
    }
    for selection in selections.iter().filter(|selection| selection.select(&measurements, metric).next().is_none()) {
        if let Some(server) = &selection.server {
            check_name(transaction, experiment_id, "server", server)?;
        }
        if let Some(variant) = &selection.variant
            && !store::experiments::is_variant_declared(transaction, experiment_id, variant)?
        {
            check_name(transaction, experiment_id, "variant", variant)?;
        }
    }
    Ok(measurements)
}

pub fn get_median(
    transaction: &Transaction,
    experiment_id: i64,
    metric: &str,
    selection: &MeasurementFilter,
) -> Result<Option<f64>> {
    let median = selection.get_median(&fetch_measurements(transaction, experiment_id, metric, &[selection])?, metric);
    // Round to 15 significant digits, like the cast from float8 to numeric.
    Ok(median.and_then(|median| format!("{median:.14e}").parse().ok()))
}

pub fn get_contrast(
    transaction: &Transaction,
    experiment_id: i64,
    metric: &str,
    base: &MeasurementFilter,
    other: &MeasurementFilter,
    test_count: usize,
) -> Result<Option<Contrast>> {
    Ok(Contrast::compute(
        &fetch_measurements(transaction, experiment_id, metric, &[base, other])?,
        metric,
        base,
        other,
        test_count,
    ))
}
