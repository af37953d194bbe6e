//! A latency histogram in shared memory, so that a client's measurements remain after its process exits.
//!
//! Buckets are log-linear: 128 for each power of two, so a percentile is within 0.4% of the true value.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use bytemuck::Zeroable;

const PRECISION_BITS: u32 = 7;
/// About 78 hours. Longer durations go into the last bucket, but are not clamped for the mean and the maximum.
const MAX_NANOS: u64 = (1 << 48) - 1;
const BUCKET_COUNT: usize = get_bucket_index(MAX_NANOS) + 1;

const fn get_bucket_index(nanos: u64) -> usize {
    let shift = (nanos | 1 << PRECISION_BITS).ilog2() - PRECISION_BITS;
    ((shift as usize) << PRECISION_BITS) + (nanos >> shift) as usize
}

fn get_bucket_midpoint(bucket_index: usize) -> u64 {
    let shift = (bucket_index >> PRECISION_BITS).saturating_sub(1);
    let lower_bound = ((bucket_index - (shift << PRECISION_BITS)) as u64) << shift;
    lower_bound + (1 << shift) / 2
}

/// A counter with a single writer process, so that adding needs no atomic read-modify-write instruction.
#[derive(Zeroable)]
pub struct Counter(AtomicU64);

impl Counter {
    #[inline]
    pub fn add(&self, amount: u64) {
        self.set(self.get().wrapping_add(amount));
    }

    #[inline]
    pub fn set(&self, value: u64) {
        self.0.store(value, Relaxed);
    }

    #[inline]
    pub fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }
}

/// The count, sum and maximum of durations. Written by one process, and read by any.
#[derive(Zeroable)]
pub struct DurationStats {
    pub count: Counter,
    /// The low and high 64 bits of the sum. Many clients with long latencies overflow 64 bits within days.
    total_nanos: [Counter; 2],
    pub max_nanos: Counter,
}

impl DurationStats {
    #[inline]
    pub fn record(&self, duration: Duration) {
        let nanos = duration.as_nanos() as u64;
        self.count.add(1);
        let (low, has_carry) = self.total_nanos[0].get().overflowing_add(nanos);
        self.total_nanos[0].set(low);
        if has_carry {
            self.total_nanos[1].add(1);
        }
        self.max_nanos.set(self.max_nanos.get().max(nanos));
    }

    pub fn get_total_nanos(&self) -> u128 {
        u128::from(self.total_nanos[1].get()) << 64 | u128::from(self.total_nanos[0].get())
    }
}

#[derive(Zeroable)]
pub struct SharedHistogram {
    duration_stats: DurationStats,
    buckets: [Counter; BUCKET_COUNT],
}

impl SharedHistogram {
    #[inline]
    pub fn record(&self, latency: Duration) {
        self.buckets[get_bucket_index((latency.as_nanos() as u64).min(MAX_NANOS))].add(1);
        self.duration_stats.record(latency);
    }

    pub fn count(&self) -> u64 {
        self.duration_stats.count.get()
    }
}

/// A point-in-time sum of several `SharedHistogram`s.
#[derive(Default)]
pub struct LatencyHistogram {
    /// The nonempty buckets as (index, count), in ascending order.
    buckets: Vec<(usize, u64)>,
    total_nanos: u128,
    max_nanos: u64,
}

impl LatencyHistogram {
    pub fn merge<'a>(histograms: impl IntoIterator<Item = &'a SharedHistogram>) -> Self {
        let (mut merged, mut counts) = (Self::default(), vec![0; BUCKET_COUNT]);
        for histogram in histograms {
            counts.iter_mut().zip(&histogram.buckets).for_each(|(sum, bucket)| *sum += bucket.get());
            merged.total_nanos += histogram.duration_stats.get_total_nanos();
            merged.max_nanos = merged.max_nanos.max(histogram.duration_stats.max_nanos.get());
        }
        Self { buckets: counts.into_iter().enumerate().filter(|&(_, count)| count > 0).collect(), ..merged }
    }

    /// What was recorded since `earlier` was merged from the same histograms. The maximum stays the overall maximum.
    pub fn subtract(&self, earlier: &Self) -> Self {
        let get_earlier_count = |bucket_index| {
            earlier
                .buckets
                .binary_search_by_key(&bucket_index, |entry| entry.0)
                .map_or(0, |index| earlier.buckets[index].1)
        };
        let buckets = self
            .buckets
            .iter()
            .map(|&(bucket_index, count)| (bucket_index, count - get_earlier_count(bucket_index)))
            .collect();
        Self { buckets, total_nanos: self.total_nanos.saturating_sub(earlier.total_nanos), max_nanos: self.max_nanos }
    }

    /// (Midpoint in milliseconds, count) for bins that are about 9% wide.
    pub fn get_distribution(&self) -> Vec<(f64, u64)> {
        const BUCKETS_PER_BIN: usize = 16;
        let merge_bin = |bin_buckets: &[(usize, u64)]| {
            (
                nanos_to_ms(get_bucket_midpoint(
                    bin_buckets[0].0 / BUCKETS_PER_BIN * BUCKETS_PER_BIN + BUCKETS_PER_BIN / 2,
                )),
                bin_buckets.iter().map(|entry| entry.1).sum(),
            )
        };
        self.buckets
            .chunk_by(|left, right| left.0 / BUCKETS_PER_BIN == right.0 / BUCKETS_PER_BIN)
            .map(merge_bin)
            .collect()
    }

    pub fn count(&self) -> u64 {
        self.buckets.iter().map(|entry| entry.1).sum()
    }

    pub fn mean_ms(&self) -> Option<f64> {
        compute_mean_ms(self.total_nanos, self.count())
    }

    pub fn max_ms(&self) -> Option<f64> {
        (self.count() > 0).then(|| nanos_to_ms(self.max_nanos))
    }

    /// The latency that `permille` thousandths of the transactions did not exceed.
    pub fn get_quantile_ms(&self, permille: u64) -> Option<f64> {
        let rank = (self.count() * permille).div_ceil(1000).max(1);
        let mut cumulative_count = 0;
        let &(bucket_index, _) = self.buckets.iter().find(|(_, count)| {
            cumulative_count += count;
            cumulative_count >= rank
        })?;
        Some(nanos_to_ms(get_bucket_midpoint(bucket_index).min(self.max_nanos)))
    }
}

/// `count` per second, rounded to three decimals.
pub fn compute_rate(count: u64, micros: u64) -> Option<f64> {
    (micros > 0).then(|| (count as f64 * 1e9 / micros as f64).round() / 1000.0)
}

pub fn compute_mean_ms(total_nanos: u128, count: u64) -> Option<f64> {
    total_nanos.checked_div(count.into()).map(|nanos| nanos_to_ms(nanos as u64))
}

pub fn nanos_to_ms(nanos: u64) -> f64 {
    nanos as f64 / 1e6
}

#[cfg(test)]
mod tests {
    use super::*;
    use common::rng::Random;

    #[test]
    fn quantiles_are_within_the_stated_error_of_the_sorted_values() {
        let mut random = Random::new(1);
        let histograms = [SharedHistogram::zeroed(), SharedHistogram::zeroed()];
        let mut samples: Vec<u64> = (0..10_000).map(|_| random.next_u64() >> (20 + random.next_up_to(40))).collect();
        samples
            .iter()
            .zip(histograms.iter().cycle())
            .for_each(|(&nanos, histogram)| histogram.record(Duration::from_nanos(nanos)));
        samples.sort_unstable();
        let merged = LatencyHistogram::merge(&histograms);
        for permille in 1..=1000 {
            let expected = nanos_to_ms(samples[permille * 10 - 1]);
            let actual = merged.get_quantile_ms(permille as u64).unwrap();
            assert!(
                (actual - expected).abs() <= expected * 0.004,
                "permille {permille}: got {actual}, expected {expected}"
            );
        }
        assert_eq!(merged.max_ms(), Some(nanos_to_ms(samples[9999])));
        assert_eq!(merged.mean_ms(), Some(nanos_to_ms(samples.iter().sum::<u64>() / 10_000)));
    }

    #[test]
    fn mean_is_exact_when_the_sum_exceeds_64_bits() {
        let (histograms, day) = ([SharedHistogram::zeroed(), SharedHistogram::zeroed()], Duration::from_hours(24));
        histograms.iter().cycle().take(1_000_000).for_each(|histogram| histogram.record(day));
        assert_eq!(LatencyHistogram::merge(&histograms).mean_ms(), Some(86_400_000.0));
    }

    #[test]
    fn empty_histogram_has_no_statistics() {
        let empty = LatencyHistogram::merge([]);
        assert_eq!((empty.mean_ms(), empty.get_quantile_ms(500), empty.max_ms()), (None, None, None));
    }
}
