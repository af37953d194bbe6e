//! A run's metrics over time. Rows are deltas of cumulative counters, so adjacent rows merge without loss.

use std::time::Duration;

use serde_json::{Value, json};
use stats::latency::{LatencyHistogram, compute_rate};

use super::counters::{CounterSample, WatchedTableStats};
use crate::store::format_interval;

/// Above this row count, adjacent rows are merged in pairs and the interval doubles.
const MAX_ROWS: usize = 600;
const INITIAL_INTERVAL_MICROS: u64 = 1_000_000;
/// The xmin horizon is old once its age is at least this many XIDs, and at least the XIDs consumed in half of the run
/// or in ten seconds, whichever is shorter.
const MIN_HORIZON_AGE: f64 = 100.0;

pub struct TimelinePoint {
    pub elapsed_micros: u64,
    pub latencies: LatencyHistogram,
    pub counters: CounterSample,
}

#[derive(Default)]
pub struct Timeline {
    points: Vec<TimelinePoint>,
    doubling_count: u32,
    stored_row_count: usize,
    pub had_old_xmin_horizon: bool,
}

impl Timeline {
    pub fn is_empty(&self) -> bool {
        self.points.is_empty()
    }

    fn get_interval_micros(&self) -> u64 {
        INITIAL_INTERVAL_MICROS << self.doubling_count
    }

    pub fn next_sample_micros(&self) -> u64 {
        (self.points.last().map_or(0, |last| last.elapsed_micros) + 1).next_multiple_of(self.get_interval_micros())
    }

    pub fn push(&mut self, point: TimelinePoint) {
        let (horizon_age, xid_fraction) =
            (point.counters.get("horizon_age"), 0.5f64.min(1e7 / point.elapsed_micros as f64));
        self.points.push(point);
        if let (Some(horizon_age), Some(xid_count)) = (horizon_age, self.get_total_delta("xids")) {
            self.had_old_xmin_horizon |=
                xid_count >= MIN_HORIZON_AGE && horizon_age >= MIN_HORIZON_AGE.max(xid_count * xid_fraction);
        }
        if self.points.len() > MAX_ROWS {
            self.points = std::mem::take(&mut self.points).into_iter().step_by(2).collect();
            (self.doubling_count, self.stored_row_count) = (self.doubling_count + 1, 0);
        }
    }

    /// A final row shorter than a quarter of the interval is merged into the previous row.
    pub fn push_final(&mut self, point: TimelinePoint) {
        while self.points.len() > 1
            && self
                .points
                .last()
                .is_some_and(|last| point.elapsed_micros < last.elapsed_micros + self.get_interval_micros() / 4)
        {
            self.points.pop();
        }
        self.stored_row_count = self.stored_row_count.min(self.points.len() - 1);
        self.push(point);
    }

    pub fn get_total_delta(&self, name: &str) -> Option<f64> {
        self.points.last()?.counters.get_delta(&self.points.first()?.counters, name)
    }

    pub fn had_reset(&self) -> bool {
        let mut samples =
            self.points.iter().map(|point| &point.counters).filter(|counters| counters.get("epoch").is_some());
        samples.next().zip(samples.next_back()).is_some_and(|(first, last)| last.is_reset_since(first))
    }

    /// The writes of a checkpoint just before the run may be reported late, so those of the first row do not count.
    pub fn had_checkpoint(&self) -> bool {
        let writes = || self.points.last()?.counters.get_delta(&self.points.get(1)?.counters, "checkpoint_writes");
        self.get_total_delta("checkpoint_position") > Some(0.0) || writes() > Some(0.0)
    }

    pub fn mark_stored(&mut self) {
        self.stored_row_count = self.points.len().saturating_sub(1);
    }

    /// Returns the index of the first row that is new or changed since `mark_stored`, and the rows from there on.
    pub fn build_changed_rows(&self) -> (usize, Vec<Value>) {
        let first_index = self.stored_row_count;
        (
            first_index,
            self.points.array_windows().skip(first_index).map(|[earlier, later]| build_row(earlier, later)).collect(),
        )
    }
}

fn build_row(earlier: &TimelinePoint, later: &TimelinePoint) -> Value {
    let (latencies, get_delta) =
        (later.latencies.subtract(&earlier.latencies), |name: &str| later.counters.get_delta(&earlier.counters, name));
    let get_watched_values = |get_value: fn(&WatchedTableStats) -> i64| {
        later.counters.watched_tables.as_ref().map(|tables| tables.values().map(get_value))
    };
    let mut row = json!({
        "elapsed": format_interval(Duration::from_micros(later.elapsed_micros)),
        "transactions": latencies.count(),
        "tps": compute_rate(latencies.count(), later.elapsed_micros.saturating_sub(earlier.elapsed_micros)),
        "p50_ms": latencies.get_quantile_ms(500),
        "p99_ms": latencies.get_quantile_ms(990),
        "hit_rate": get_delta("blocks_hit").zip(get_delta("blocks_read")).map(|(hit, read)| hit / (hit + read)),
        "size_bytes": get_watched_values(|table| table.size_bytes).map(Iterator::sum::<i64>),
        "dead_tuples": get_watched_values(|table| table.dead_tuples).map(Iterator::sum::<i64>),
        "autovacuum_count": get_watched_values(|table| table.autovacuum_count).map(Iterator::sum::<i64>),
        "frozen_xid_age": get_watched_values(|table| table.frozen_xid_age).and_then(Iterator::max),
        "watched": later.counters.watched_tables,
    });
    for name in later.counters.names() {
        row[name] = if name.ends_with("_ms") {
            json!(get_delta(name))
        } else {
            json!(get_delta(name).map(|count| count as i64))
        };
    }
    // The server's counter includes skipped checkpoints and is reported late, so the checkpoint LSN decides.
    let checkpoints = get_delta("checkpoint_position")
        .map(|lsn_delta| if lsn_delta > 0.0 { get_delta("checkpoints").unwrap_or(0.0).max(1.0) } else { 0.0 });
    row["checkpoints"] = json!(checkpoints.map(|count| count as i64));
    row
}

#[cfg(test)]
mod tests {
    use bytemuck::Zeroable;

    use super::*;
    use stats::latency::SharedHistogram;

    #[test]
    fn day_long_run_bounds_row_count_and_keeps_all_transactions() {
        let (mut timeline, recorder, mut stored_rows) = (Timeline::default(), SharedHistogram::zeroed(), Vec::new());
        let create_point = |elapsed_micros| TimelinePoint {
            elapsed_micros,
            latencies: LatencyHistogram::merge([&recorder]),
            counters: CounterSample::default(),
        };
        timeline.push(create_point(0));
        for second in 1..=86_400 {
            recorder.record(std::time::Duration::from_millis(second % 7));
            if second == 86_400 {
                timeline.push_final(create_point(second * 1_000_000));
            } else if second * 1_000_000 >= timeline.next_sample_micros() {
                timeline.push(create_point(second * 1_000_000));
            }
            let (first, rows) = timeline.build_changed_rows();
            timeline.mark_stored();
            stored_rows.splice(first.., rows);
            assert!(stored_rows.len() <= MAX_ROWS);
        }
        assert!(stored_rows.len() >= MAX_ROWS / 2 && stored_rows.iter().all(|build_row| build_row["tps"] == 1.0));
        assert_eq!(
            stored_rows.iter().map(|build_row| build_row["transactions"].as_u64().unwrap()).sum::<u64>(),
            86_400
        );
    }
}
