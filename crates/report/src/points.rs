//! Aggregates a metric's measurements into chart points.

use common::error::Result;
use stats::compute_median;

use crate::export::{ChartPoint, Export, unknown_metric_error};

/// Sorted by series, then by x. Each point has the median of its repeats, and their range unless all are equal.
pub fn list_points(export: &Export, metric: &str) -> Result<Vec<ChartPoint>> {
    let get_series = export.get_series_namer();
    let measurements = export.measurements.iter().filter(|measurement| measurement.metric == metric);
    let mut samples: Vec<_> =
        measurements.map(|measurement| (get_series(measurement), measurement.x, measurement.value)).collect();
    if samples.is_empty() {
        return Err(unknown_metric_error(metric, export.list_metrics().into_iter()));
    }
    samples.sort_by(|left, right| left.0.cmp(&right.0).then(left.1.unwrap_or(0.0).total_cmp(&right.1.unwrap_or(0.0))));
    let summarize = |repeats: &[(String, Option<f64>, f64)]| {
        let values = || repeats.iter().map(|(_, _, value)| *value);
        let (min, max) = (values().reduce(f64::min)?, values().reduce(f64::max)?);
        Some(ChartPoint {
            series: repeats[0].0.clone(),
            x: repeats[0].1,
            value: compute_median(values().collect())?,
            range: (min < max).then_some((min, max)),
        })
    };
    Ok(samples.chunk_by(|left, right| (&left.0, left.1) == (&right.0, right.1)).filter_map(summarize).collect())
}
