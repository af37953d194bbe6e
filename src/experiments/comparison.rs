//! Builds and summarizes an A/B comparison: a fixed number of pairs of runs, each pair in random order with one seed.

use common::error::{Error, Result};
use common::validation::check_range;
use serde::Deserialize;
use serde_json::{Value, json};
use stats::Measurement;
use stats::paired::{MIN_PAIRS, PairedRatio, Verdict};

use super::accounting::{TransactionCounts, compare_completion, describe_row_difference};
use super::arguments::{merge_run_arguments, parse_json_object};
use super::findings::{self, MeasurementFilter, format_list};
use super::request::{ComparisonCriteria, ExperimentRequest, SummaryKind};
use super::sweep;
use crate::pg::xact::Transaction;

/// A smaller difference in the fraction of completed transactions never decides the verdict, whatever `threshold` is.
const MIN_COMPLETION_DIFFERENCE: f64 = 0.01;

#[derive(Deserialize)]
pub struct ComparisonArguments {
    run: Option<Value>,
    a: Option<Value>,
    b: Option<Value>,
    pairs: i64,
    threshold: f64,
    before_each: Option<String>,
}

pub fn build_request(
    transaction: &Transaction,
    comparison_arguments: ComparisonArguments,
) -> Result<ExperimentRequest> {
    let (base_arguments, a, b) = (
        parse_json_object("run", comparison_arguments.run)?,
        parse_json_object("a", comparison_arguments.a)?,
        parse_json_object("b", comparison_arguments.b)?,
    );
    let (pair_count, threshold) = (
        check_range("pairs", comparison_arguments.pairs, 1..=1000)? as u64,
        check_range("threshold", comparison_arguments.threshold, 0.0..=0.5)?,
    );
    let build_side = |name, overrides| {
        sweep::build_variant(
            transaction,
            name,
            None,
            merge_run_arguments(&base_arguments, overrides),
            comparison_arguments.before_each.as_deref(),
        )
        .map_err(|error| error.with_prefix(name))
    };
    let ((a_variant, a_options), (b_variant, b_options)) = (build_side("a", &a)?, build_side("b", &b)?);
    if a_options.driver != b_options.driver {
        return Err(Error::invalid("a and b have different drivers, whose tps are not comparable")
            .hint("Specify \"driver\": \"connections\" in run."));
    }
    let criteria = ComparisonCriteria {
        threshold,
        has_same_rate: a_options.rate.is_some() && a_options.rate == b_options.rate,
        has_same_scripts: a_options.scripts().eq(b_options.scripts()) && a_options.variables == b_options.variables,
    };
    let headline = if criteria.has_same_rate { "mean_ms" } else { "tps" };
    let params = json!({ "run": base_arguments, "a": a, "b": b, "pairs": pair_count, "threshold": threshold, "before_each": comparison_arguments.before_each });
    ExperimentRequest::new(
        transaction,
        "compare",
        sweep::build_definition(vec![a_variant, b_variant], headline),
        parse_json_object("params", Some(params))?,
        pair_count,
        SummaryKind::Comparison(criteria),
    )
}

pub(super) fn build_inconclusive_result() -> Value {
    json!({ "verdict": Verdict::Inconclusive })
}

/// Returns the verdict and the start of the finding. `is_favored` is true, for a and for b, if that side completed
/// more of its offered load.
fn decide_verdict(
    ratio: &PairedRatio,
    threshold: f64,
    is_favored: [bool; 2],
    has_row_count_mismatch: bool,
) -> (Verdict, String) {
    let verdict = ratio.get_verdict(threshold);
    let build_inconclusive = |reason: &str| (Verdict::Inconclusive, format!("Inconclusive, {reason}"));
    match (verdict, is_favored) {
        _ if has_row_count_mismatch => build_inconclusive("since the same script processed different rows"),
        (Verdict::Inconclusive, _) if ratio.pair_count < MIN_PAIRS => {
            build_inconclusive(&format!("with fewer than {MIN_PAIRS} pairs"))
        }
        (Verdict::Inconclusive, _) => build_inconclusive("since the difference is not statistically significant"),
        (Verdict::Faster | Verdict::Equivalent, [true, _]) => {
            build_inconclusive("since b completed less of its load than a")
        }
        (Verdict::Slower | Verdict::Equivalent, [_, true]) => {
            build_inconclusive("since a completed less of its load than b")
        }
        (Verdict::Faster, _) => (verdict, "b is faster than a".to_owned()),
        (Verdict::Slower, _) => (verdict, "b is slower than a".to_owned()),
        (Verdict::Equivalent, _) => (verdict, format!("b is equivalent to a, within {}%", threshold * 100.0)),
    }
}

fn describe_missed_transactions(counts: &[TransactionCounts; 2]) -> Vec<String> {
    let sides = || ["a", "b"].into_iter().zip(counts);
    let mut sentences = Vec::new();
    if counts.iter().any(|counts| counts.describe_missed_transactions().is_some()) {
        for (name, counts) in sides() {
            let description =
                counts.describe_missed_transactions().unwrap_or("no skipped, failed or late transaction".to_owned());
            sentences.push(format!("{name} had {description}."));
        }
    }
    let empty_runs = sides().filter_map(|(name, counts)| counts.describe_empty_runs(name)).collect();
    sentences.extend(format_list("No transaction completed", empty_runs));
    sentences.extend(counts.iter().find_map(TransactionCounts::get_duration_hint).map(str::to_owned));
    sentences
}

/// Returns the finding, and the result columns of `bench_compare`.
pub(super) fn summarize_comparison(
    measurements: &[Measurement],
    criteria: &ComparisonCriteria,
) -> (String, Option<Value>) {
    let [a, b] =
        ["a", "b"].map(|name| MeasurementFilter { variant: Some(name.to_owned()), ..MeasurementFilter::default() });
    let counts = [&a, &b].map(|side| TransactionCounts::from_measurements(measurements, side));
    let margin = criteria.threshold.max(MIN_COMPLETION_DIFFERENCE);
    let unequal_completion =
        compare_completion(measurements, &a, &b).filter(|ratio| (ratio.value - 1.0).abs() > margin);
    let (ratio, metric_label) = match unequal_completion {
        // Latency excludes skipped and failed transactions, so it is biased toward the side that has more of them.
        Some(completion) if criteria.has_same_rate => (Some(completion), "fraction of completed transactions"),
        _ if criteria.has_same_rate => {
            (findings::compute_paired_ratio(measurements, "mean_ms", &b, &a), "speed, measured by mean latency")
        }
        _ => (findings::compute_paired_ratio(measurements, "tps", &a, &b), "tps"),
    };
    let row_difference = describe_row_difference(measurements, [("a", &a), ("b", &b)], 1);

    let (first_sentence, result) = match ratio {
        None => ("Inconclusive: no pair of runs completed a transaction.".to_owned(), build_inconclusive_result()),
        Some(ratio) => {
            let completion = unequal_completion.map_or(1.0, |completion| completion.value);
            let [a_empty_runs, b_empty_runs] = counts.each_ref().map(|counts| counts.empty_run_count);
            let is_favored =
                [completion < 1.0 || a_empty_runs < b_empty_runs, completion > 1.0 || a_empty_runs > b_empty_runs];
            let has_row_count_mismatch = criteria.has_same_scripts && row_difference.is_some();
            let (verdict, verdict_text) =
                decide_verdict(&ratio, criteria.threshold, is_favored, has_row_count_mismatch);
            let interval = ratio
                .confidence_interval
                .map_or(String::new(), |(low, high)| format!(" (95% confidence interval {low:.3} to {high:.3})"));
            let round_ratio = |number: f64| (number * 1e4).round() / 1e4;
            let (low, high) =
                ratio.confidence_interval.map(|(low, high)| (round_ratio(low), round_ratio(high))).unzip();
            (
                format!(
                    "{verdict_text}: b has {:.3} times a's {metric_label}{interval}, over {} pairs.",
                    ratio.value, ratio.pair_count
                ),
                json!({ "verdict": verdict, "ratio": round_ratio(ratio.value), "ratio_low": low, "ratio_high": high }),
            )
        }
    };
    let mut sentences = vec![first_sentence];
    sentences.extend(row_difference.map(|rows| format!("The two sides did different work: {rows}.")));
    sentences.extend(describe_missed_transactions(&counts));
    (sentences.join(" "), Some(result))
}
