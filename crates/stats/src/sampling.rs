//! Block sampling of a relation, and estimators for the whole relation.

use common::ids::BlockNumber;
use common::rng::Random;

const Z_95: f64 = 1.96;
/// The rule of three: at 95% confidence, what occurs on none of n sampled pages is on at most 3/n of all pages.
const RULE_OF_THREE_PAGES: f64 = 3.0;

/// A point estimate with its 95% confidence interval.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Estimate {
    pub value: f64,
    pub low: f64,
    pub high: f64,
}

impl Estimate {
    pub fn exact(value: f64) -> Self {
        Self { value, low: value, high: value }
    }

    pub fn from_margin(value: f64, margin: f64) -> Self {
        Self { value, low: (value - margin).max(0.0), high: value + margin }
    }

    pub fn add_constant(self, amount: f64) -> Self {
        Self { value: self.value + amount, low: self.low + amount, high: self.high + amount }
    }

    pub fn multiply(self, factor: Self) -> Self {
        Self { value: self.value * factor.value, low: self.low * factor.low, high: self.high * factor.high }
    }

    pub fn reduce_lower_bound(self, amount: f64) -> Self {
        Self { low: (self.low - amount).max(0.0), ..self }
    }
}

/// A stratified sample: one random block from each of `sample_page_count` equal block ranges, so none is omitted.
#[derive(Clone, Copy)]
pub struct BlockSample {
    pub relation_page_count: u32,
    pub sample_page_count: u32,
    seed: u64,
}

impl BlockSample {
    /// With fewer pages, the variance estimate is unreliable.
    pub const MIN_PAGES: u32 = 16;

    pub fn new(relation_page_count: u32, fraction: f64, seed: u64) -> Self {
        Self {
            relation_page_count,
            sample_page_count: ((f64::from(relation_page_count) * fraction).ceil() as u32)
                .max(Self::MIN_PAGES)
                .min(relation_page_count),
            seed,
        }
    }

    pub fn is_full_scan(self) -> bool {
        self.sample_page_count == self.relation_page_count
    }

    /// The relation's page count divided by the sample's.
    pub fn scale_factor(self) -> f64 {
        if self.is_full_scan() { 1.0 } else { f64::from(self.relation_page_count) / f64::from(self.sample_page_count) }
    }

    pub fn iter_blocks(self) -> impl Iterator<Item = BlockNumber> {
        let mut random = Random::new(self.seed);
        let get_stratum_start = move |stratum: u32| {
            u64::from(stratum) * u64::from(self.relation_page_count) / u64::from(self.sample_page_count)
        };
        (0..self.sample_page_count).map(move |stratum| {
            if self.is_full_scan() {
                return BlockNumber(stratum);
            }
            let (start, end) = (get_stratum_start(stratum), get_stratum_start(stratum + 1));
            BlockNumber((start + random.next_up_to(end - start - 1)) as u32)
        })
    }
}

/// Estimates a relation's total from one value per sampled page, pushed in block order.
#[derive(Clone, Copy, Default)]
pub struct TotalEstimator {
    page_count: u32,
    sum: f64,
    max_value: f64,
    last_value: f64,
    squared_difference_sum: f64,
}

impl TotalEstimator {
    pub fn push(&mut self, value: f64) {
        if self.page_count > 0 {
            self.squared_difference_sum += (value - self.last_value).powi(2);
        }
        (self.page_count, self.sum, self.max_value, self.last_value) =
            (self.page_count + 1, self.sum + value, self.max_value.max(value), value);
    }

    /// Pushes the increase of the running total `sum` as the page's value.
    pub fn push_cumulative(&mut self, sum: u64) {
        self.push(sum as f64 - self.sum);
    }

    /// Estimates the sum over all pages. The variance comes from successive differences between adjacent strata.
    /// `max_page_value` is the approximate maximum that one page can contribute.
    pub fn estimate_total(&self, sample: BlockSample, max_page_value: f64) -> Estimate {
        if sample.is_full_scan() {
            return Estimate::exact(self.sum);
        }
        let (page_count, scale_factor) = (f64::from(self.page_count), sample.scale_factor());
        let variance =
            page_count * (1.0 - 1.0 / scale_factor) * self.squared_difference_sum / (2.0 * (page_count - 1.0).max(1.0));
        let unobserved_margin = RULE_OF_THREE_PAGES * (1.0 - 1.0 / scale_factor) * self.max_value.max(max_page_value);
        Estimate::from_margin(self.sum * scale_factor, scale_factor * (Z_95 * variance.sqrt()).hypot(unobserved_margin))
    }
}

/// Estimates the ratio of two sums from the sampled pages.
#[derive(Clone, Default)]
pub struct RatioEstimator {
    page_count: f64,
    numerator: f64,
    denominator: f64,
    /// The sums of numerator², numerator × denominator and denominator².
    products: [f64; 3],
}

impl RatioEstimator {
    pub fn push(&mut self, numerator: f64, denominator: f64) {
        (self.page_count, self.numerator, self.denominator) =
            (self.page_count + 1.0, self.numerator + numerator, self.denominator + denominator);
        self.products
            .iter_mut()
            .zip([numerator * numerator, numerator * denominator, denominator * denominator])
            .for_each(|(sum, product)| *sum += product);
    }

    /// The fraction of the relation that may differ from every sampled page, at 95% confidence.
    pub fn get_unobserved_fraction(&self) -> f64 {
        (RULE_OF_THREE_PAGES / self.page_count).min(1.0)
    }

    pub fn estimate_ratio(&self) -> Option<Estimate> {
        let ratio = (self.denominator > 0.0).then(|| self.numerator / self.denominator)?;
        let [numerator_squares, cross_products, denominator_squares] = self.products;
        let squared_residuals =
            (numerator_squares - 2.0 * ratio * cross_products + ratio * ratio * denominator_squares).max(0.0);
        // Widened for small samples, approximating Student's t distribution.
        let margin = Z_95 * (1.0 + 2.0 / self.page_count) * squared_residuals.sqrt() / self.denominator;
        Some(Estimate::from_margin(ratio, margin))
    }
}
