//! The values of folded stacks, which are added up as decimals so that 100 times 0.4 is exactly 40.

use std::fmt;
use std::ops::Add;

use crate::profile::scale::{count_digits, shift};

/// How many digits a sum keeps. That leaves an `i128` room for a hundred million more additions.
const SUM_DIGITS: i32 = 30;

/// How many digits a column's total keeps if it must be rounded: as many as a producer's `f64` has.
const TOTAL_DIGITS: i32 = 15;

/// `digits` times ten to the power of `exponent`.
#[derive(Clone, Copy, Default)]
pub(super) struct Decimal {
    pub digits: i128,
    pub exponent: i32,
}

impl Decimal {
    /// Takes `42`, `-0.4` and `1.5e-7`, within the range of an `f64`.
    pub fn parse(text: &str) -> Option<Self> {
        if let Ok(whole) = text.parse::<i64>() {
            return Some(Self { digits: whole.into(), exponent: 0 });
        }
        // Formatting gives the shortest digits for the same `f64`. Infinity and NaN have no `e`,
        // and so are refused.
        let shortest = format!("{:e}", text.parse::<f64>().ok()?);
        let (mantissa, exponent) = shortest.split_once('e')?;
        let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
        Some(Self {
            digits: [whole, fraction].concat().parse().ok()?,
            exponent: exponent.parse::<i32>().ok()? - fraction.len() as i32,
        })
    }

    /// In units of ten to the power of `exponent`, rounded as [`shift`] does.
    pub fn in_units(self, exponent: i32) -> i128 {
        shift(self.digits, self.exponent - exponent)
    }

    /// The exponent of the least power of ten that is greater than this value's magnitude.
    pub fn magnitude(self) -> i32 {
        count_digits(self.digits) + self.exponent
    }

    fn without_trailing_zeros(mut self) -> Self {
        while self.digits != 0 && self.digits % 10 == 0 {
            self = Self { digits: self.digits / 10, exponent: self.exponent + 1 };
        }
        self
    }

    /// Chooses the exponent of a unit in which these values are whole numbers, and their total fits
    /// in 64 bits. It is zero whenever zero will do.
    pub fn common_exponent(values: impl Iterator<Item = Self>) -> i32 {
        let (mut total, mut finest) = (Self::default(), i32::MAX);
        for value in values.filter(|value| value.digits != 0) {
            total = total + Self { digits: value.digits.abs(), ..value };
            finest = finest.min(value.without_trailing_zeros().exponent);
        }
        if finest >= 0 && total.in_units(0) <= i64::MAX.into() {
            0
        } else if total.magnitude() - finest <= TOTAL_DIGITS + 1 {
            // One extra digit is allowed. A total that was rounded up when it was first read may
            // have gained a digit, and should not be rounded again when it is read back.
            finest
        } else {
            total.magnitude() - TOTAL_DIGITS
        }
    }
}

impl Add for Decimal {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        let exponent = match (self.digits, other.digits) {
            (0, _) => return other,
            (_, 0) => return self,
            _ if self.exponent == other.exponent => self.exponent,
            _ => {
                let finest_kept = self.magnitude().max(other.magnitude()) - SUM_DIGITS;
                self.exponent.min(other.exponent).max(finest_kept)
            }
        };
        Self { digits: self.in_units(exponent).saturating_add(other.in_units(exponent)), exponent }
    }
}

/// Writes no exponent, because other tools for folded stacks do not read one.
impl fmt::Display for Decimal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { digits, exponent } = self.without_trailing_zeros();
        let places = exponent.unsigned_abs() as usize;
        if exponent >= 0 {
            return write!(f, "{digits}{:0<places$}", "");
        }
        let padded = format!("{:0width$}", digits.unsigned_abs(), width = places + 1);
        let (whole, fraction) = padded.split_at(padded.len() - places);
        write!(f, "{}{whole}.{fraction}", if digits < 0 { "-" } else { "" })
    }
}
