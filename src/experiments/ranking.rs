//! Ranks variants by throughput. This is the finding of a sweep, and of an experiment without a `finding` script.

use common::units::format_number;
use stats::Measurement;
use stats::paired::apply_holm_correction;

use super::accounting::{ROWS_METRIC, TransactionCounts, describe_row_difference};
use super::findings::{MeasurementFilter, compute_paired_ratio, format_label, format_list, list_configurations};

struct RankingEntry {
    name: String,
    filter: MeasurementFilter,
    /// This field and the next two are medians over the repeats.
    tps: f64,
    p99_ms: Option<f64>,
    rows_per_transaction: Option<f64>,
    counts: TransactionCounts,
}

impl RankingEntry {
    fn describe_speed(&self) -> String {
        let latency = self.p99_ms.map_or(String::new(), |ms| format!(" with a p99 of {} ms", format_number(ms)));
        format!("{} tps{latency}", format_number(self.tps))
    }

    fn describe_missed_transactions(&self) -> Option<String> {
        Some(format!("{} ({}, and {})", self.name, self.describe_speed(), self.counts.describe_missed_transactions()?))
    }
}

/// Sorted by tps, descending.
fn list_ranking_entries(measurements: &[Measurement], x_name: &str) -> Vec<RankingEntry> {
    let configurations = list_configurations(measurements, "tps");
    let mut entries = Vec::new();
    for filter in &configurations {
        let mut name = format_label(filter.variant.as_deref().unwrap_or_default(), x_name, filter.x);
        if configurations
            .iter()
            .any(|other| other != filter && (&other.variant, other.x) == (&filter.variant, filter.x))
        {
            name += &format!(" on {}", filter.server.as_deref().unwrap_or_default());
        }
        entries.push(RankingEntry {
            name,
            filter: filter.clone(),
            tps: filter.get_median(measurements, "tps").unwrap_or(0.0),
            p99_ms: filter.get_median(measurements, "p99_ms"),
            rows_per_transaction: filter.get_median(measurements, ROWS_METRIC),
            counts: TransactionCounts::from_measurements(measurements, filter),
        });
    }
    entries.sort_by(|left, right| right.tps.total_cmp(&left.tps));
    entries
}

/// The best variant is selected post hoc, so any variant could have been tested against any other. Counting each pair in
/// both directions keeps the false positive rate under 2.5%, which leaves a margin for noise that is not lognormal.
fn count_ordered_pairs(entry_count: usize) -> usize {
    entry_count * entry_count.saturating_sub(1)
}

/// Names the first of `ranked` only if another is significantly slower. `scope` says which variants were ranked.
fn describe_ranking(measurements: &[Measurement], ranked: &[&RankingEntry], scope: &str) -> Vec<String> {
    let (best, others, worst) = match ranked {
        [] => return vec!["No variant completed 99% of its transactions within latency_limit.".to_owned()],
        [only] if scope.is_empty() => return vec![format!("{} had {}.", only.name, only.describe_speed())],
        [only] => return vec![format!("Only {} stayed{scope}, at {}.", only.name, only.describe_speed())],
        [best, .., worst] => (best, &ranked[1..], worst),
    };
    let get_p_value = |other: &&RankingEntry| {
        let ratio = compute_paired_ratio(measurements, "tps", &best.filter, &other.filter);
        ratio.filter(|ratio| ratio.value < 1.0).map_or(1.0, |ratio| ratio.p_value)
    };
    let are_slower =
        apply_holm_correction(&others.iter().map(get_p_value).collect::<Vec<_>>(), count_ordered_pairs(ranked.len()));
    if !are_slower.contains(&true) {
        let repeat_count = best.filter.select(measurements, "tps").count();
        let sample_size =
            if repeat_count == 1 { "a single repeat".to_owned() } else { format!("{repeat_count} repeats") };
        return vec![format!(
            "No variant had the most throughput{scope} by a statistically significant margin: the medians range from {} to {} tps, over {sample_size}. More repeats detect smaller differences.",
            format_number(worst.tps),
            format_number(best.tps)
        )];
    }
    let (mut slower, mut tied) = (Vec::new(), Vec::new());
    for (other, is_slower) in others.iter().zip(are_slower) {
        let list = if is_slower { &mut slower } else { &mut tied };
        list.push(format!("{} ({:.0}% less)", other.name, 100.0 * (1.0 - other.tps / best.tps)));
    }
    let mut sentences = vec![format!("{} had the most throughput{scope}, {}.", best.name, best.describe_speed())];
    sentences.extend(format_list("Significantly slower", slower));
    sentences.extend(format_list("Not statistically significant at this number of repeats", tied));
    sentences
}

fn describe_row_count_range(measurements: &[Measurement], entries: &[RankingEntry]) -> Option<String> {
    let mut row_counts: Vec<(f64, &RankingEntry)> =
        entries.iter().filter_map(|entry| Some((entry.rows_per_transaction?, entry))).collect();
    row_counts.sort_by(|left, right| left.0.total_cmp(&right.0));
    let [(_, fewest), .., (_, most)] = row_counts[..] else { return None };
    let sides = [most, fewest].map(|entry| (entry.name.as_str(), &entry.filter));
    Some(format!(
        "The variants did different work: {}.",
        describe_row_difference(measurements, sides, count_ordered_pairs(row_counts.len()))?
    ))
}

pub fn rank_by_throughput(measurements: &[Measurement], x_name: &str) -> String {
    let entries = list_ranking_entries(measurements, x_name);
    if entries.is_empty() {
        return format!(
            "{} {} measured.",
            measurements.len(),
            if measurements.len() == 1 { "value was" } else { "values were" }
        );
    }
    let (ranked, excluded): (Vec<&RankingEntry>, Vec<&RankingEntry>) =
        entries.iter().partition(|entry| entry.counts.meets_latency_limit());
    let has_latency_limit = entries.iter().any(|entry| entry.counts.has_latency_limit());
    let list_missed_transactions = |group: &[&RankingEntry]| {
        group.iter().filter_map(|ranked_entry| ranked_entry.describe_missed_transactions()).collect()
    };

    let mut sentences =
        describe_ranking(measurements, &ranked, if has_latency_limit { " within latency_limit" } else { "" });
    if has_latency_limit && x_name == "rate" && ranked.len() > 1 {
        let highest_rate = ranked.iter().filter_map(|ranked_entry| ranked_entry.filter.x).reduce(f64::max);
        sentences
            .extend(highest_rate.map(|rate| format!("The highest rate that stayed within latency_limit is {rate}.")));
    }
    sentences.extend(describe_row_count_range(measurements, &entries));
    sentences
        .extend(format_list("Not ranked, since over 1% missed latency_limit", list_missed_transactions(&excluded)));
    sentences
        .extend(format_list("Ranked despite skipped, failed or late transactions", list_missed_transactions(&ranked)));
    let empty_runs =
        entries.iter().filter_map(|ranked_entry| ranked_entry.counts.describe_empty_runs(&ranked_entry.name)).collect();
    sentences.extend(format_list("No transaction completed", empty_runs));
    sentences
        .extend(entries.iter().find_map(|ranked_entry| ranked_entry.counts.get_duration_hint()).map(str::to_owned));
    sentences.join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;
    use common::rng::Random;

    const SWEEP_COUNT: usize = 2000;

    /// Returns the percentage of simulated sweeps that report a best variant. The noise is 10%, and the last variant is
    /// `speedup` times as fast as the others.
    fn measure_significant_percent(variant_count: u32, repeat_count: u64, speedup: f64) -> f64 {
        let mut random = Random::new(7);
        let mut is_significant = || {
            let mut measurements = Vec::new();
            for (x, repeat) in (1..=variant_count).flat_map(|x| (1..=repeat_count).map(move |repeat| (x, repeat))) {
                let normal = (0..12).map(|_| random.next_f64()).sum::<f64>() - 6.0;
                measurements.push(Measurement {
                    server: "PostgreSQL".to_owned(),
                    variant: "clients".to_owned(),
                    x: Some(x.into()),
                    repeat,
                    metric: "tps".to_owned(),
                    value: 1000.0 * (0.1 * normal).exp() * if x == variant_count { speedup } else { 1.0 },
                    unit: None,
                    run_id: None,
                });
            }
            rank_by_throughput(&measurements, "clients").starts_with("clients=")
        };
        100.0 * (0..SWEEP_COUNT).filter(|_| is_significant()).count() as f64 / SWEEP_COUNT as f64
    }

    #[test]
    fn ranking_has_few_false_positives_and_detects_a_speedup() {
        for (variant_count, repeat_count) in [(2, 3), (3, 3), (6, 3), (8, 7), (4, 1)] {
            let percent = measure_significant_percent(variant_count, repeat_count, 1.0);
            println!("{variant_count} variants, {repeat_count} repeats: {percent}%");
            assert!(percent <= 5.0);
        }
        assert!(measure_significant_percent(4, 5, 2.0) > 95.0);
    }
}
