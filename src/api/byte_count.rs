//! A size argument.

use std::ops::RangeInclusive;

use common::error::Result;
use common::validation::check_range;
use serde::Deserialize;
use serde_json::Value;

/// The text form of a `bench_lab.quantity`, or a bigint before ALTER EXTENSION UPDATE.
#[derive(Deserialize)]
pub struct ByteCount(Value);

impl ByteCount {
    pub fn check_range(&self, name: &str, range: RangeInclusive<i64>) -> Result<i64> {
        let bytes = self.0.as_f64().or_else(|| self.0.as_str()?.parse().ok()).filter(|bytes| !bytes.is_nan());
        check_range(name, bytes.map_or(i64::MIN, |bytes| bytes.round() as i64), range)
    }
}
