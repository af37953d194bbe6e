//! The bars of ASCII charts.

pub const BAR_WIDTH: usize = 50;

/// `max_value` gets `BAR_WIDTH` characters. The length is rounded up, so every positive `value` is visible.
pub fn format_bar(value: f64, max_value: f64) -> String {
    let length = (value * BAR_WIDTH as f64 / max_value).ceil() as usize;
    "#".repeat(length.min(BAR_WIDTH))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bar_length_is_proportional_and_rounded_up() {
        let lengths = [-1.0, 0.0, 0.001, 14.0, 100.0].map(|value| format_bar(value, 100.0).len());
        assert_eq!(lengths, [0, 0, 1, 7, 50]);
        assert_eq!(format_bar(0.0, 0.0), "");
    }
}
