//! The values of expressions, and their text forms.

use std::fmt;

use common::error::{Error, Result};
use common::sqlstate::SqlState;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Value {
    Null,
    Bool(bool),
    Int(i64),
    Double(f64),
}

impl Value {
    /// Parses the text form of a variable.
    pub fn parse(text: &str) -> Option<Self> {
        let word = text.trim().to_ascii_lowercase();
        let is_prefix_of = |words: [&str; 2]| words.iter().any(|keyword| keyword.starts_with(&word));
        let digits = word.strip_prefix(['+', '-']).unwrap_or(&word);
        match word.as_str() {
            "" => None,
            "null" => Some(Self::Null),
            _ if word == "on" || is_prefix_of(["true", "yes"]) => Some(Self::Bool(true)),
            _ if word == "off" || word == "of" || is_prefix_of(["false", "no"]) => Some(Self::Bool(false)),
            _ if digits.bytes().all(|byte| byte.is_ascii_digit()) => word.parse().ok().map(Self::Int),
            _ => word.parse().ok().map(Self::Double),
        }
    }

    /// The truth value as a condition of `\if` or CASE.
    pub fn is_true(self) -> bool {
        match self {
            Self::Null => false,
            Self::Bool(flag) => flag,
            Self::Int(number) => number != 0,
            Self::Double(number) => number != 0.0,
        }
    }

    pub fn to_bool(self) -> Result<bool> {
        if let Self::Bool(flag) = self { Ok(flag) } else { Err(self.type_mismatch_error("a boolean")) }
    }

    pub fn to_int(self) -> Result<i64> {
        const LIMIT: f64 = -(i64::MIN as f64);
        match self {
            Self::Int(number) => Ok(number),
            Self::Double(number) if (-LIMIT..LIMIT).contains(&number.round_ties_even()) => {
                Ok(number.round_ties_even() as i64)
            }
            Self::Double(_) => Err(Error::new(
                SqlState::NUMERIC_VALUE_OUT_OF_RANGE,
                format!("value {self} is out of range for type bigint"),
            )),
            _ => Err(self.type_mismatch_error("an integer")),
        }
    }

    pub fn to_double(self) -> Result<f64> {
        match self {
            Self::Int(number) => Ok(number as f64),
            Self::Double(number) => Ok(number),
            _ => Err(self.type_mismatch_error("a number")),
        }
    }

    fn type_mismatch_error(self, expected_type: &str) -> Error {
        Error::new(SqlState::DATATYPE_MISMATCH, format!("{self} is not {expected_type}"))
    }
}

impl fmt::Display for Value {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Null => formatter.write_str("NULL"),
            Self::Bool(flag) => flag.fmt(formatter),
            Self::Int(number) => number.fmt(formatter),
            Self::Double(number) if number.is_nan() => formatter.write_str("NaN"),
            Self::Double(number) if number.is_infinite() => {
                formatter.write_str(if number < 0.0 { "-Infinity" } else { "Infinity" })
            }
            Self::Double(number) => format_double(number, formatter),
        }
    }
}

/// Formats `number` like C's `%.15g`.
fn format_double(number: f64, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
    fn trim_trailing_zeros(digits: &str) -> &str {
        if digits.contains('.') { digits.trim_end_matches('0').trim_end_matches('.') } else { digits }
    }
    let scientific = format!("{number:.14e}");
    let (mantissa, exponent) = scientific.split_once('e').ok_or(fmt::Error)?;
    match exponent.parse::<i32>().map_err(|_| fmt::Error)? {
        exponent @ -4..15 => {
            formatter.write_str(trim_trailing_zeros(&format!("{number:.*}", (14 - exponent) as usize)))
        }
        exponent => write!(formatter, "{}e{exponent:+03}", trim_trailing_zeros(mantissa)),
    }
}
