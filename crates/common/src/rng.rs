//! The random number generator, bit-identical to that of pgbench 15 to 18.

use rand_xoshiro::Xoroshiro128StarStar;
use rand_xoshiro::rand_core::{Rng, SeedableRng};

#[derive(Clone)]
pub struct Random(Xoroshiro128StarStar);

impl Random {
    pub fn new(seed: u64) -> Self {
        Self(Xoroshiro128StarStar::seed_from_u64(seed))
    }

    pub fn next_u64(&mut self) -> u64 {
        self.0.next_u64()
    }

    /// Returns a uniform value in `0..=max`.
    pub fn next_up_to(&mut self, max: u64) -> u64 {
        if max == 0 {
            return 0;
        }
        loop {
            let value = self.next_u64() >> max.leading_zeros();
            if value <= max {
                return value;
            }
        }
    }

    /// Returns a uniform value in `0.0..1.0`.
    pub fn next_f64(&mut self) -> f64 {
        (self.next_u64() >> 12) as f64 / (1u64 << 52) as f64
    }

    /// Returns the interval until the next event of a Poisson process.
    pub fn next_poisson_interval(&mut self, mean: f64) -> f64 {
        -(1.0 - self.next_f64()).ln() * mean
    }
}
