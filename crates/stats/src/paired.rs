//! Compares two variants by paired runs: a paired t-test on the logarithms of their ratios.

use serde::{Deserialize, Serialize};
use statrs::distribution::{ContinuousCDF, StudentsT};

/// With fewer pairs, the variance estimate is unreliable.
pub const MIN_PAIRS: usize = 6;
const ALPHA: f64 = 0.05;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Faster,
    Slower,
    Equivalent,
    Inconclusive,
}

/// The geometric mean of the ratios, with its 95% confidence interval.
#[derive(Clone, Copy, Debug)]
pub struct PairedRatio {
    pub value: f64,
    /// `None` for a single pair.
    pub confidence_interval: Option<(f64, f64)>,
    /// Two-sided, for the null hypothesis that the ratio is 1.
    pub p_value: f64,
    pub pair_count: usize,
}

impl PairedRatio {
    /// The ratio of each pair's second value to its first. A pair whose log ratio is not finite is skipped.
    pub fn from_pairs(pairs: impl Iterator<Item = (f64, f64)>) -> Option<Self> {
        let log_ratios: Vec<f64> =
            pairs.map(|(first, second)| (second / first).ln()).filter(|log_ratio| log_ratio.is_finite()).collect();
        let count = Some(log_ratios.len() as f64).filter(|&count| count > 0.0)?;
        let mean = log_ratios.iter().sum::<f64>() / count;
        let standard_error =
            (log_ratios.iter().map(|log_ratio| (log_ratio - mean).powi(2)).sum::<f64>() / (count - 1.0) / count).sqrt();
        let t_distribution = StudentsT::new(0.0, 1.0, count - 1.0).ok();
        let margin =
            t_distribution.map(|t_distribution| t_distribution.inverse_cdf(1.0 - ALPHA / 2.0) * standard_error);
        Some(Self {
            value: mean.exp(),
            confidence_interval: margin.map(|margin| ((mean - margin).exp(), (mean + margin).exp())),
            p_value: t_distribution
                .filter(|_| mean != 0.0)
                .map_or(1.0, |t_distribution| 2.0 * t_distribution.sf(mean.abs() / standard_error.max(1e-12))),
            pair_count: log_ratios.len(),
        })
    }

    /// For a metric where higher is faster. `threshold` is the equivalence margin, as a fraction.
    pub fn get_verdict(&self, threshold: f64) -> Verdict {
        match self.confidence_interval.filter(|_| self.pair_count >= MIN_PAIRS) {
            Some((low, high)) if low >= 1.0 - threshold && high <= 1.0 + threshold => Verdict::Equivalent,
            Some((low, _)) if low > 1.0 => Verdict::Faster,
            Some((_, high)) if high < 1.0 => Verdict::Slower,
            _ => Verdict::Inconclusive,
        }
    }
}

/// Holm's correction: which of `p_values` are statistically significant at a family-wise error rate of 5%.
/// `test_count` is the number of possible tests, and at least `p_values.len()`.
pub fn apply_holm_correction(p_values: &[f64], test_count: usize) -> Vec<bool> {
    let mut order: Vec<usize> = (0..p_values.len()).collect();
    order.sort_by(|&left, &right| p_values[left].total_cmp(&p_values[right]));
    let mut is_significant = vec![false; p_values.len()];
    let rejected = order
        .into_iter()
        .enumerate()
        .take_while(|&(rank, index)| p_values[index] * (test_count - rank) as f64 <= ALPHA);
    rejected.for_each(|(_, index)| is_significant[index] = true);
    is_significant
}

#[cfg(test)]
mod tests {
    use super::*;
    use common::rng::Random;

    /// Counts the verdicts in `expected` among 2,000 simulated comparisons, with host speed drifting between pairs.
    fn count_verdicts(slowdown: f64, pair_count: usize, expected: &[Verdict]) -> usize {
        let mut random = Random::new(3);
        let mut generate_pair = || {
            let [drift, first, second] =
                [0.5, 0.1, 0.1].map(|amplitude| 1.0 + amplitude * (random.next_f64() - random.next_f64()));
            (drift * first, drift * second * slowdown)
        };
        (0..2000)
            .filter(|_| {
                expected.contains(
                    &PairedRatio::from_pairs((0..pair_count).map(|_| generate_pair())).unwrap().get_verdict(0.02),
                )
            })
            .count()
    }

    #[test]
    fn false_positive_rate_is_five_percent() {
        assert!((70..=130).contains(&count_verdicts(1.0, 10, &[Verdict::Faster, Verdict::Slower])));
        assert_eq!(count_verdicts(0.8, 10, &[Verdict::Slower]), 2000);
        assert_eq!(count_verdicts(0.5, 5, &[Verdict::Inconclusive]), 2000);
        assert!(count_verdicts(1.0, 150, &[Verdict::Equivalent]) > 1900);
    }

    #[test]
    fn holm_correction_stops_at_first_insignificant_p_value() {
        assert_eq!(apply_holm_correction(&[0.04, 0.001, 0.03, 0.016], 4), [false, true, false, true]);
    }
}
