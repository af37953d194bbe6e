//! Counts a variant's transactions by outcome, and compares the rows per transaction of two variants.

use common::units::format_number;
use stats::Measurement;
use stats::paired::{PairedRatio, apply_holm_correction};

use super::findings::{MeasurementFilter, list_pairs};

pub const ROWS_METRIC: &str = "rows_per_transaction";
/// Row counts within this factor of each other are treated as equal.
const MAX_ROWS_FACTOR: f64 = 1.1;
/// Added to both sides, so that the ratio is defined for zero rows.
const ROWS_OFFSET: f64 = 0.01;

/// Summed over the repeats.
pub struct TransactionCounts {
    completed: f64,
    failed: f64,
    skipped: f64,
    /// Included in `completed`. `None` without a latency_limit.
    late: Option<f64>,
    run_count: usize,
    /// Runs that completed no transaction.
    pub empty_run_count: usize,
}

impl TransactionCounts {
    pub fn from_measurements(measurements: &[Measurement], filter: &MeasurementFilter) -> Self {
        let sum = |metric| {
            filter.select(measurements, metric).map(|measurement| measurement.value).reduce(|sum, value| sum + value)
        };
        Self {
            completed: sum("transactions").unwrap_or(0.0),
            failed: sum("failed").unwrap_or(0.0),
            skipped: sum("skipped").unwrap_or(0.0),
            late: sum("late"),
            run_count: filter.select(measurements, "transactions").count(),
            empty_run_count: filter
                .select(measurements, "transactions")
                .filter(|measurement| measurement.value == 0.0)
                .count(),
        }
    }

    fn get_offered_count(&self) -> f64 {
        self.completed + self.failed + self.skipped
    }

    pub fn has_latency_limit(&self) -> bool {
        self.late.is_some()
    }

    /// Whether 99% of the offered transactions completed within latency_limit. True without a latency_limit.
    pub fn meets_latency_limit(&self) -> bool {
        self.late.is_none_or(|late| self.completed > 0.0 && self.completed - late >= 0.99 * self.get_offered_count())
    }

    /// `None` if no transaction was skipped, failed or late.
    pub fn describe_missed_transactions(&self) -> Option<String> {
        let offered_count = self.get_offered_count();
        let parts: Vec<String> =
            [(self.skipped, "skipped"), (self.failed, "failed"), (self.late.unwrap_or(0.0), "late")]
                .into_iter()
                .filter(|(count, _)| *count > 0.0)
                .map(|(count, outcome)| {
                    format!("{count} {outcome} ({}%)", format_number(100.0 * count / offered_count))
                })
                .collect();
        (!parts.is_empty()).then(|| format!("{} of {offered_count} transactions", parts.join(" and ")))
    }

    /// `None` if every run completed a transaction.
    pub fn describe_empty_runs(&self, name: &str) -> Option<String> {
        (self.empty_run_count > 0).then(|| format!("{name} in {} of {} runs", self.empty_run_count, self.run_count))
    }

    /// Returns a hint if a run completed no transaction although none failed or was skipped.
    pub fn get_duration_hint(&self) -> Option<&'static str> {
        (self.empty_run_count > 0 && self.failed + self.skipped == 0.0)
            .then_some("Raise duration, or set transactions_per_client.")
    }
}

/// Returns the ratio of `second` to `first` in the fraction of offered transactions that completed.
pub fn compare_completion(
    measurements: &[Measurement],
    first: &MeasurementFilter,
    second: &MeasurementFilter,
) -> Option<PairedRatio> {
    let get_fraction = |completed: &Measurement| {
        let is_failed_or_skipped = |measurement: &&Measurement| {
            measurement.run_id == completed.run_id && ["failed", "skipped"].contains(&measurement.metric.as_str())
        };
        completed.value
            / (completed.value
                + measurements.iter().filter(is_failed_or_skipped).map(|measurement| measurement.value).sum::<f64>())
    };
    let pairs = list_pairs(measurements, "transactions", first, second);
    PairedRatio::from_pairs(
        pairs.into_iter().map(|(measurement, other)| (get_fraction(measurement), get_fraction(other))),
    )
}

/// Returns a clause with both row counts if they differ significantly, as one of `test_count` tests. `sides` holds
/// each side's name and filter.
pub fn describe_row_difference(
    measurements: &[Measurement],
    sides: [(&str, &MeasurementFilter); 2],
    test_count: usize,
) -> Option<String> {
    let [(first_name, first), (second_name, second)] = sides;
    let pairs = list_pairs(measurements, ROWS_METRIC, first, second);
    let ratio = PairedRatio::from_pairs(
        pairs.into_iter().map(|(measurement, other)| (measurement.value + ROWS_OFFSET, other.value + ROWS_OFFSET)),
    )?;
    let is_large = ratio.value.max(1.0 / ratio.value) > MAX_ROWS_FACTOR;
    if !is_large || (ratio.pair_count > 1 && !apply_holm_correction(&[ratio.p_value], test_count)[0]) {
        return None;
    }
    Some(format!(
        "{} rows per transaction with {first_name}, and {} with {second_name}",
        format_number(first.get_median(measurements, ROWS_METRIC)?),
        format_number(second.get_median(measurements, ROWS_METRIC)?)
    ))
}
