//! Formats numbers and byte counts for messages and pages.

/// Three significant digits for a non-integer below 100; otherwise an integer with thousands separators.
pub fn format_number(number: f64) -> String {
    if number.abs() < 100.0 && number.fract() != 0.0 {
        return format!("{number:.*}", (2.0 - number.abs().log10().floor()).clamp(0.0, 6.0) as usize);
    }
    let digits = format!("{:.0}", number.abs());
    let groups: Vec<_> = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy).collect();
    format!("{}{}", if number < 0.0 { "-" } else { "" }, groups.join(","))
}

/// The unit that `pg_size_pretty` (dbsize.c) would choose, and its size in bytes.
pub fn select_size_unit(bytes: f64) -> (&'static str, f64) {
    let units = [("TB", 40), ("GB", 30), ("MB", 20), ("kB", 10)].map(|(name, shift)| (name, (1u64 << shift) as f64));
    units.into_iter().find(|(_, unit_bytes)| bytes.abs() >= 10.0 * unit_bytes).unwrap_or(("bytes", 1.0))
}

/// For required space, which must not be understated.
pub fn format_size_rounded_up(bytes: u64) -> String {
    let (unit, unit_bytes) = select_size_unit(bytes as f64);
    format!("{} {unit}", (bytes as f64 / unit_bytes).ceil())
}

/// For reclaimable space, which must not be overstated.
pub fn format_size_rounded_down(bytes: u64) -> String {
    let (unit, unit_bytes) = select_size_unit(bytes as f64);
    format!("{} {unit}", (bytes as f64 / unit_bytes).floor())
}
