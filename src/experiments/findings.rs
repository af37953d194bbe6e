//! Describes measurements in text. Effect sizes come from the medians, and significance from a test paired by repeat.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use stats::paired::{PairedRatio, apply_holm_correction};
use stats::{Measurement, compute_median};

const MAX_LIST_ITEMS: usize = 5;

pub fn get_metric_unit(metric: &str) -> Option<&'static str> {
    let suffix = metric.rsplit(['_', '.']).next()?;
    ["bytes", "ms", "percent", "tps"].into_iter().find(|&unit| unit == suffix)
}

/// Converts a whole `x` to a JSON integer, as SQL and run arguments require.
pub fn to_json_number(x: Option<f64>) -> Value {
    x.map_or(Value::Null, |x| if x.fract() == 0.0 && x.abs() < 1e18 { (x as i64).into() } else { x.into() })
}

pub fn format_label(variant: &str, x_name: &str, x: Option<f64>) -> String {
    match x {
        None => variant.to_owned(),
        Some(x) if variant == x_name => format!("{x_name}={x}"),
        Some(x) => format!("{variant}, {x_name}={x}"),
    }
}

/// Returns a sentence that lists `items` after `heading`, or `None` if `items` is empty.
pub fn format_list(heading: &str, mut items: Vec<String>) -> Option<String> {
    if items.len() > MAX_LIST_ITEMS {
        let overflow_item = format!("{} more", items.len() - (MAX_LIST_ITEMS - 1));
        items.splice(MAX_LIST_ITEMS - 1.., [overflow_item]);
    }
    (!items.is_empty()).then(|| format!("{heading}: {}.", items.join("; ")))
}

/// Selects measurements. A field that is `None` matches every value.
#[derive(Clone, Default, PartialEq, Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object with a server, a variant or an x")]
pub struct MeasurementFilter {
    pub server: Option<String>,
    pub variant: Option<String>,
    pub x: Option<f64>,
}

impl MeasurementFilter {
    fn from_measurement(measurement: &Measurement) -> Self {
        Self { server: Some(measurement.server.clone()), variant: Some(measurement.variant.clone()), x: measurement.x }
    }

    pub fn select<'a>(
        &'a self,
        measurements: &'a [Measurement],
        metric: &'a str,
    ) -> impl Iterator<Item = &'a Measurement> {
        measurements.iter().filter(move |measurement| {
            measurement.metric == metric
                && self.server.as_ref().is_none_or(|server| *server == measurement.server)
                && self.variant.as_ref().is_none_or(|variant| *variant == measurement.variant)
                && self.x.is_none_or(|x| Some(x) == measurement.x)
        })
    }

    pub fn get_median(&self, measurements: &[Measurement], metric: &str) -> Option<f64> {
        compute_median(self.select(measurements, metric).map(|measurement| measurement.value).collect())
    }
}

/// Pairs each measurement of `first` with that of `second` in the same repeat, and at the same x if `second.x` is `None`.
pub fn list_pairs<'a>(
    measurements: &'a [Measurement],
    metric: &'a str,
    first: &'a MeasurementFilter,
    second: &'a MeasurementFilter,
) -> Vec<(&'a Measurement, &'a Measurement)> {
    let candidates: Vec<&Measurement> = second.select(measurements, metric).collect();
    let find_partner = |measurement: &Measurement| {
        candidates
            .iter()
            .find(|other| other.repeat == measurement.repeat && (second.x.is_some() || other.x == measurement.x))
            .copied()
    };
    first
        .select(measurements, metric)
        .filter_map(|measurement| Some((measurement, find_partner(measurement)?)))
        .collect()
}

/// Returns the ratio of `second` to `first`.
pub fn compute_paired_ratio(
    measurements: &[Measurement],
    metric: &str,
    first: &MeasurementFilter,
    second: &MeasurementFilter,
) -> Option<PairedRatio> {
    PairedRatio::from_pairs(
        list_pairs(measurements, metric, first, second)
            .into_iter()
            .map(|(first_measurement, second_measurement)| (first_measurement.value, second_measurement.value)),
    )
}

#[derive(Serialize)]
pub struct Contrast {
    /// The ratio of the medians. Over several values of x, the geometric mean of those ratios.
    ratio: f64,
    is_real: bool,
    /// A phrase such as "12% above", for the sentence "`second` is ... `first`".
    words: String,
}

impl Contrast {
    /// Compares `second` to `first`, as one of `test_count` tests with a family-wise error rate of 5%.
    pub fn compute(
        measurements: &[Measurement],
        metric: &str,
        first: &MeasurementFilter,
        second: &MeasurementFilter,
        test_count: usize,
    ) -> Option<Self> {
        let paired_ratio = compute_paired_ratio(measurements, metric, first, second)?;
        let mut values_by_x = BTreeMap::<Option<u64>, (Vec<f64>, Vec<f64>)>::new();
        for (first_measurement, second_measurement) in list_pairs(measurements, metric, first, second) {
            values_by_x
                .entry(first_measurement.x.map(f64::to_bits))
                .or_default()
                .extend([(first_measurement.value, second_measurement.value)]);
        }
        let medians = values_by_x.into_values().filter_map(|(first_values, second_values)| {
            compute_median(first_values).zip(compute_median(second_values))
        });
        let ratio = PairedRatio::from_pairs(medians)?.value;
        let has_same_direction = (ratio - 1.0) * (paired_ratio.value - 1.0) > 0.0;
        let is_significant = has_same_direction && apply_holm_correction(&[paired_ratio.p_value], test_count)[0];
        let words = match paired_ratio.pair_count {
            1 => format!("in a single trial, whose variance is unknown, {}", format_effect_size(ratio)),
            _ if is_significant => format_effect_size(ratio),
            _ => "not significantly different from".to_owned(),
        };
        Some(Self { ratio, is_real: is_significant, words })
    }
}

fn format_effect_size(ratio: f64) -> String {
    match ratio {
        2.0.. => format!("{ratio:.1} times"),
        1.0.. => format!("{:.0}% above", 100.0 * (ratio - 1.0)),
        _ => format!("{:.0}% below", 100.0 * (1.0 - ratio)),
    }
}

/// Returns each combination of server, variant and x that has `metric`.
pub fn list_configurations(measurements: &[Measurement], metric: &str) -> Vec<MeasurementFilter> {
    let mut configurations = Vec::new();
    for configuration in
        MeasurementFilter::default().select(measurements, metric).map(MeasurementFilter::from_measurement)
    {
        configurations.extend((!configurations.contains(&configuration)).then_some(configuration));
    }
    configurations
}

/// Compares each other server to the first, at the largest x.
pub fn compare_servers(measurements: &[Measurement], metric: &str) -> Option<String> {
    let mut configurations = list_configurations(measurements, metric);
    let largest_x =
        configurations.iter().max_by(|left, right| left.x.unwrap_or(0.0).total_cmp(&right.x.unwrap_or(0.0)))?.clone();
    configurations
        .retain(|configuration| (&configuration.variant, configuration.x) == (&largest_x.variant, largest_x.x));
    configurations.sort_by(|left, right| left.server.cmp(&right.server));
    let (first, other_servers) = configurations.split_first()?;
    let format_sentence = |other: &MeasurementFilter| {
        let words = Contrast::compute(measurements, metric, first, other, other_servers.len())?.words;
        let x_clause = largest_x.x.map_or(String::new(), |x| format!(" at {x}"));
        Some(format!(
            "On {}, {metric}{x_clause} is {words} that on {}.",
            other.server.as_ref()?,
            first.server.as_ref()?
        ))
    };
    Some(other_servers.iter().filter_map(format_sentence).collect::<Vec<_>>().join(" "))
        .filter(|sentences| !sentences.is_empty())
}
