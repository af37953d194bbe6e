//! Computes each relation's growth from bloat snapshots that are evenly spaced over a time window.

use common::error::Result;
use serde::{Deserialize, Serialize};

use crate::pg::catalog::acl;
use crate::pg::executor::spi;
use crate::pg::utils::guc;
use crate::pg::xact::Transaction;
use crate::store::history::with_hash_joins;
use crate::store::storage;

const MAX_POINTS: usize = 24;
/// A shorter history is not extrapolated to a daily growth rate.
const MIN_HISTORY_DAYS: f64 = 0.5;
/// Two points always lie on a line.
const MIN_FORECAST_POINTS: usize = 3;
const MAX_FORECAST_DAYS: f64 = 3650.0;
const MAX_RELATION_BYTES: f64 = (1u64 << 45) as f64;

#[derive(Deserialize)]
struct SizeSeries {
    relation: String,
    database: String,
    size_bytes: i64,
    reclaimable_bytes: Option<i64>,
    bloat_bytes: f64,
    /// The critical alert threshold for the relation's bloat, in bytes.
    bloat_limit: f64,
    /// The least-squares slopes, in bytes per day.
    size_slope: Option<f64>,
    bloat_slope: Option<f64>,
    /// The days and size of each point, separated by spaces. JSON would take several times the memory.
    points: String,
}

#[derive(Serialize)]
pub struct Trend {
    relation: String,
    database: String,
    size_bytes: i64,
    reclaimable_bytes: Option<i64>,
    growth_bytes_per_day: Option<i64>,
    days_to_limit: Option<f64>,
    sparkline: String,
    /// The growth since the first point.
    growth_bytes: i64,
    /// Each point's time in days relative to now, and its size in bytes.
    sizes: Vec<(f64, f64)>,
}

impl Trend {
    /// `None` unless it has grown.
    pub fn get_first_day(&self) -> Option<f64> {
        self.sizes.first().filter(|_| self.growth_bytes_per_day.unwrap_or(self.growth_bytes) > 0).map(|&(day, _)| day)
    }
}

/// With `is_for_chart`, sums each partition or inheritance tree, and omits the other relations that have not changed.
pub fn compute_trends(transaction: &Transaction, window_micros: u64, is_for_chart: bool) -> Result<Vec<Trend>> {
    storage::check_version(transaction)?;
    let reader = acl::get_current_user();
    let read_series = || {
        spi::query_tuples(
            transaction,
            include_str!("trend.sql"),
            &[window_micros.into(), MAX_POINTS.into(), is_for_chart.into(), reader.into()],
        )
    };
    let all_series: Vec<SizeSeries> = acl::run_as_extension_owner(transaction, || with_hash_joins(read_series))?;
    let sparkline_levels =
        if guc::get_setting(c"server_encoding") == "UTF8" { "▁▂▃▄▅▆▇█" } else { "_.-:=+*#" };
    let sparkline_levels: Vec<char> = sparkline_levels.chars().collect();
    let mut trends: Vec<Trend> =
        all_series.into_iter().map(|series| compute_trend(series, &sparkline_levels)).collect();
    trends.sort_by_key(|trend| {
        std::cmp::Reverse((trend.growth_bytes_per_day.unwrap_or(trend.growth_bytes), trend.size_bytes))
    });
    Ok(trends)
}

fn compute_trend(series: SizeSeries, sparkline_levels: &[char]) -> Trend {
    let numbers: Vec<f64> = series.points.split(' ').filter_map(|number| number.parse().ok()).collect();
    let points: Vec<(f64, f64)> = numbers.as_chunks().0.iter().map(|&[days, size_bytes]| (days, size_bytes)).collect();
    let history_days =
        points.first().zip(points.last()).map_or(0.0, |((first_day, _), (last_day, _))| last_day - first_day);
    let can_extrapolate = history_days >= MIN_HISTORY_DAYS;
    let forecast_days = |remaining_bytes: f64, slope: Option<f64>| {
        if remaining_bytes <= 0.0 {
            return Some(0.0);
        }
        let bytes_per_day =
            slope.filter(|&slope| slope > 0.0 && can_extrapolate && points.len() >= MIN_FORECAST_POINTS)?;
        Some(remaining_bytes / bytes_per_day).filter(|&days| days <= MAX_FORECAST_DAYS)
    };
    let days_to_limits = [
        forecast_days(series.bloat_limit - series.bloat_bytes, series.bloat_slope),
        forecast_days(MAX_RELATION_BYTES - series.size_bytes as f64, series.size_slope),
    ];
    let sizes = points.iter().map(|&(_, size_bytes)| size_bytes);
    let (min_size, max_size) = (sizes.clone().fold(f64::MAX, f64::min), sizes.clone().fold(0.0, f64::max));
    let get_sparkline_level = |size_bytes: f64| {
        sparkline_levels
            [((size_bytes - min_size) / (max_size - min_size) * (sparkline_levels.len() - 1) as f64).round() as usize]
    };
    Trend {
        relation: series.relation,
        database: series.database,
        size_bytes: series.size_bytes,
        reclaimable_bytes: series.reclaimable_bytes,
        growth_bytes_per_day: series.size_slope.filter(|_| can_extrapolate).map(|slope| slope.round() as i64),
        days_to_limit: days_to_limits.into_iter().flatten().reduce(f64::min).map(|days| (days * 10.0).round() / 10.0),
        growth_bytes: points
            .first()
            .zip(points.last())
            .map_or(0, |((_, first_bytes), (_, last_bytes))| (last_bytes - first_bytes) as i64),
        sparkline: sizes.map(get_sparkline_level).collect(),
        sizes: points,
    }
}
