//! Decodes a numeric value from its bytes without the varlena header. The format is in numeric.c.

use std::fmt::Write;

use crate::read_u16;

const SIGN_MASK: u16 = 0xc000;
const NEGATIVE: u16 = 0x4000;
const SHORT: u16 = 0x8000;
const SPECIAL: u16 = 0xc000;
const BASE: u32 = 10_000;
/// A value with more digits than this on either side of the decimal point is outside the range of a double.
const MAX_DECIMAL_DIGITS: i32 = 400;

#[derive(Clone)]
pub struct Numeric<'a> {
    is_negative: bool,
    /// The power of `BASE` of the first digit.
    weight: i32,
    /// The display scale: the number of digits after the decimal point.
    scale: i32,
    digits: &'a [u8],
}

impl<'a> Numeric<'a> {
    /// `None` for NaN, an infinity, or too few bytes. Mirrors `init_var_from_num` (numeric.c).
    pub fn new(bytes: &'a [u8]) -> Option<Self> {
        let header = read_u16(bytes, 0);
        Some(match header & SIGN_MASK {
            SPECIAL => return None,
            SHORT => Self {
                is_negative: header & 0x2000 != 0,
                weight: i32::from(header & 0x3f) - i32::from(header & 0x40),
                scale: (header >> 7 & 0x3f).into(),
                digits: bytes.get(2..)?,
            },
            sign_bits => Self {
                is_negative: sign_bits == NEGATIVE,
                weight: read_u16(bytes, 2).cast_signed().into(),
                scale: (header & !SIGN_MASK).into(),
                digits: bytes.get(4..)?,
            },
        })
    }

    fn get_digit(&self, power: i32) -> u32 {
        usize::try_from(self.weight - power).map_or(0, |index| read_u16(self.digits, 2 * index).into())
    }

    /// The integer part of the absolute value, or `None` if it overflows `u32`.
    pub fn get_integer_part(&self) -> Option<u32> {
        (0..=self.weight).rev().try_fold(0u32, |sum, power| sum.checked_mul(BASE)?.checked_add(self.get_digit(power)))
    }

    /// Mirrors `get_str_from_var` (numeric.c). `None` for more than `MAX_DECIMAL_DIGITS` on either side of the point.
    pub fn format_decimal(&self) -> Option<String> {
        if self.weight * 4 > MAX_DECIMAL_DIGITS || self.scale > MAX_DECIMAL_DIGITS {
            return None;
        }
        let first_power = self.weight.max(0);
        let mut text = format!("{}{}", if self.is_negative { "-" } else { "" }, self.get_digit(first_power));
        for power in (0..first_power).rev() {
            write!(text, "{:04}", self.get_digit(power)).ok()?;
        }
        if self.scale > 0 {
            text.push('.');
            let length = text.len() + self.scale as usize;
            for power in 1..=(self.scale + 3) / 4 {
                write!(text, "{:04}", self.get_digit(-power)).ok()?;
            }
            text.truncate(length);
        }
        Some(text)
    }
}
