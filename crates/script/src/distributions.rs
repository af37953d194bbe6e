//! pgbench's non-uniform distributions, bit for bit. Each function returns an offset in `0..count`.

use common::rng::Random;

pub fn sample_exponential(random: &mut Random, count: i64, parameter: f64) -> i64 {
    let cutoff = (-parameter).exp();
    let uniform = 1.0 - random.next_f64();
    (count as f64 * (-(cutoff + (1.0 - cutoff) * uniform).ln() / parameter)) as i64
}

pub fn sample_gaussian(random: &mut Random, count: i64, parameter: f64) -> i64 {
    loop {
        let (first, second) = (1.0 - random.next_f64(), 1.0 - random.next_f64());
        let deviation = (-2.0 * first.ln()).sqrt() * (2.0 * std::f64::consts::PI * second).sin();
        if (-parameter..parameter).contains(&deviation) {
            return (count as f64 * ((deviation + parameter) / (parameter * 2.0))) as i64;
        }
    }
}

pub fn sample_zipfian(random: &mut Random, count: i64, exponent: f64) -> i64 {
    if count == 1 {
        return 0;
    }
    let bound = 2f64.powf(exponent - 1.0);
    loop {
        let (first, second) = (random.next_f64(), random.next_f64());
        let rank = first.powf(-1.0 / (exponent - 1.0)).floor();
        let ratio = (1.0 + 1.0 / rank).powf(exponent - 1.0);
        if second * rank * (ratio - 1.0) / (bound - 1.0) <= ratio / bound && rank <= count as f64 {
            return rank as i64 - 1;
        }
    }
}
