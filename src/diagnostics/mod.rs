//! Read-only diagnostics, computed from page scans.

pub mod action;
pub mod bloat;
pub mod catalog;
pub mod causes;
pub mod disk_usage;
pub mod horizon;
pub mod indexes;
pub mod large_objects;
pub mod logical_decoding;
pub mod memory;
pub mod scan;
pub mod space;
pub mod toast;

use common::error::{Error, Result};

/// Rounds as C's `%.2f` does, so that percentages equal pgstattuple's.
fn round_to_two_decimals(number: f64) -> f64 {
    format!("{number:.2}").parse().unwrap_or(number)
}

fn check_sample_fraction(fraction: f64) -> Result<f64> {
    if fraction > 0.0 && fraction <= 1.0 {
        return Ok(fraction);
    }
    Err(Error::invalid(format!("sample is out of range: {fraction}"))
        .hint("Specify a fraction greater than 0 and at most 1, such as 0.01 for 1%."))
}

fn compute_percent(part: f64, total: u64) -> Option<f64> {
    (total > 0).then(|| round_to_two_decimals(100.0 * part / total as f64))
}
