//! A chart axis: maps values to positions, and chooses ticks.

use common::units::format_number;

#[derive(Clone, Copy)]
pub struct AxisScale {
    low: f64,
    high: f64,
    /// `None` on a logarithmic axis.
    step: Option<f64>,
    /// Added before the logarithm is taken, so that zero has a position.
    shift: f64,
}

fn get_min_max(values: impl Iterator<Item = f64>) -> (f64, f64) {
    values.fold((f64::MAX, f64::MIN), |(low, high), value| (low.min(value), high.max(value)))
}

impl AxisScale {
    /// Includes zero, and ends on a tick.
    pub fn linear(values: impl Iterator<Item = f64>) -> Self {
        let (low, high) = get_min_max(values.chain([0.0]));
        let span = if high > low { high - low } else { 1.0 };
        let power = 10f64.powf((span / 5.0).log10().floor());
        let step = [1.0, 2.0, 5.0].into_iter().find(|factor| factor * power * 5.0 >= span).unwrap_or(10.0) * power;
        Self {
            low: (low / step).floor() * step,
            high: ((low + span) / step).ceil() * step,
            step: Some(step),
            shift: 0.0,
        }
    }

    /// A linear axis that ends at the maximum of `values`.
    pub fn fit_to_data(values: impl Iterator<Item = f64> + Clone) -> Self {
        let (scale, (_, high)) = (Self::linear(values.clone()), get_min_max(values));
        Self { high: if high > scale.low { high } else { scale.high }, ..scale }
    }

    /// Falls back to a linear axis if any of `values` is negative, or none is positive.
    pub fn logarithmic(values: impl Iterator<Item = f64> + Clone) -> Self {
        match (get_min_max(values.clone()).0, get_min_max(values.clone().filter(|&value| value > 0.0))) {
            (min_value, (low, high)) if min_value < 0.0 || low > high => Self::linear(values),
            (0.0, (low, high)) => Self { low: 0.0, high: high * 1.2, step: None, shift: low },
            (_, (low, high)) => Self { low: low / 1.6, high: high * 1.6, step: None, shift: 0.0 },
        }
    }

    /// The position of `value`, in percent of the axis length.
    pub fn get_position(self, value: f64) -> f64 {
        let transform = |value: f64| if self.step.is_some() { value } else { (value + self.shift).ln() };
        let fraction = (transform(value) - transform(self.low)) / (transform(self.high) - transform(self.low));
        (fraction.clamp(0.0, 1.0) * 1e4).round() / 100.0
    }

    pub fn compute_ticks(self) -> Vec<f64> {
        let is_in_range = |tick: &f64| *tick >= self.low && *tick <= self.high + (self.high - self.low) * 1e-9;
        let Some(step) = self.step else {
            let low = self.low + self.shift;
            let (first_exponent, decades) = (low.log10().floor() as i32, (self.high / low).log10());
            let factors: &[f64] = if decades > 2.2 { &[1.0] } else { &[1.0, 2.0, 5.0] };
            let powers = (first_exponent..=first_exponent + decades as i32 + 1).step_by(decades as usize / 6 + 1);
            return powers
                .flat_map(|power| factors.iter().map(move |factor| factor * 10f64.powi(power)))
                .filter(is_in_range)
                .collect();
        };
        (0..12).map(|index| ((self.low / step).round() + f64::from(index)) * step).filter(is_in_range).collect()
    }
}

/// Abbreviates `value` with an SI suffix, to fit a narrow screen.
pub fn format_tick_label(value: f64) -> String {
    let (suffix, divisor) = [("G", 1e9), ("M", 1e6), ("k", 1e3)]
        .into_iter()
        .find(|(_, divisor)| value.abs() >= *divisor)
        .unwrap_or(("", 1.0));
    let digits = format_number(value / divisor);
    format!(
        "{}{suffix}",
        if digits.contains('.') { digits.trim_end_matches('0').trim_end_matches('.') } else { &digits }
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn axis_has_one_to_eight_ticks_and_contains_its_values() {
        for values in [
            &[][..],
            &[0.0],
            &[7.0, 7.0],
            &[-3.0, 950.0],
            &[0.004, 0.011],
            &[1.0, 1e9],
            &[3.0, 4.0],
            &[0.0, 1.0, 500.0],
            &[1e300],
        ] {
            for build in [AxisScale::linear, AxisScale::fit_to_data, AxisScale::logarithmic] {
                let scale = build(values.iter().copied());
                assert!((1..=8).contains(&scale.compute_ticks().len()), "{values:?}: {:?}", scale.compute_ticks());
                assert!(values.iter().all(|value| (scale.low..=scale.high).contains(value)), "{values:?}");
            }
        }
        assert_eq!([0.5, 20.0, 1500.0, 25_000.0].map(format_tick_label), ["0.5", "20", "1.5k", "25k"]);
    }
}
