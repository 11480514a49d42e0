//! Counts with fractions, or beyond 64 bits.
//!
//! A profile's values are whole numbers, so such counts are held in a unit with a power of ten:
//! 0.406 is 406 of `1e-3 count`. Two profiles are brought to one such unit before they are combined.

use std::borrow::Cow;

use super::{Profile, saturate};

/// The largest exponent. Such counts come from `f64` values, whose range ends before this.
const MAX_EXPONENT: i32 = 400;

/// How many decimal digits each of two totals may keep, so that their sum fits in 64 bits.
const COMBINED_DIGITS: i32 = 18;

/// The unit of counts that are multiplied by ten to the power of `exponent`.
pub(crate) fn count_unit(exponent: i32) -> String {
    if exponent == 0 { "count".to_owned() } else { format!("1e{exponent} count") }
}

/// The inverse of [`count_unit`]. `None` for any other unit.
pub(crate) fn count_exponent(unit: &str) -> Option<i32> {
    if unit == "count" {
        return Some(0);
    }
    let exponent = unit.strip_prefix("1e")?.strip_suffix(" count")?.parse().ok()?;
    (-MAX_EXPONENT..=MAX_EXPONENT).contains(&exponent).then_some(exponent)
}

/// How many decimal digits `value` has. Zero has none.
pub(crate) fn count_digits(value: i128) -> i32 {
    value.unsigned_abs().checked_ilog10().map_or(0, |log| log as i32 + 1)
}

/// `value` times ten to the power of `places`. It saturates, and rounds to the nearest whole number
/// other than zero, so that no stack disappears.
pub(crate) fn shift(value: i128, places: i32) -> i128 {
    let power = 10i128.saturating_pow(places.unsigned_abs());
    if places >= 0 {
        return value.saturating_mul(power);
    }
    value.signum() * (value.saturating_abs().saturating_add(power / 2) / power).max(1)
}

/// The power of ten that two profiles are to share, for each sample type that needs one.
pub(crate) struct CommonScale(Vec<(String, i32)>);

impl CommonScale {
    /// Takes the finer of each pair of units. If the totals would overflow in that, takes the finest
    /// unit in which they fit.
    pub(crate) fn of(one: &Profile, other: &Profile) -> Self {
        let common = |name: &str| {
            let (a, b) = (one.count_column(name)?, other.count_column(name)?);
            if (a.1, b.1) == (0, 0) {
                return None;
            }
            let largest = one.magnitude(a).max(other.magnitude(b)).unwrap_or(-MAX_EXPONENT);
            Some((name.to_owned(), a.1.min(b.1).max(largest - COMBINED_DIGITS).min(MAX_EXPONENT)))
        };
        Self(one.sample_types().iter().filter_map(|of| common(of.name())).collect())
    }

    /// The profile in this scale. It is copied only if some sample type needs scaling.
    pub(crate) fn applied_to<'a>(&self, profile: &'a Profile) -> Cow<'a, Profile> {
        let mut profile = Cow::Borrowed(profile);
        if !self.0.is_empty() {
            self.apply(profile.to_mut());
        }
        profile
    }

    /// Converts the profile's values and units to this scale.
    pub(crate) fn apply(&self, profile: &mut Profile) {
        for (name, new) in &self.0 {
            let Some((column, old)) = profile.count_column(name) else { continue };
            let rescale = |value: &mut i64| *value = saturate(shift((*value).into(), old - new));
            let width = profile.sample_types().len();
            profile.values.iter_mut().skip(column).step_by(width).for_each(rescale);

            // A raw sample has only the values of its own kind.
            let kind = profile.sample_types()[column].kind.clone();
            let place = profile.columns_of(&kind).take_while(|&other| other < column).count();
            for row in profile.raw.rows.iter().filter(|row| profile.strings.get(row.kind) == kind) {
                profile.raw.values.get_mut(row.values).get_mut(place).map(rescale);
            }
            profile.header.sample_types[column].unit = count_unit(*new);
        }
    }
}

impl Profile {
    /// The position and the exponent of the sample type with this name, if it is a count.
    fn count_column(&self, name: &str) -> Option<(usize, i32)> {
        let column = self.sample_types().iter().position(|of| of.name == name)?;
        Some((column, count_exponent(&self.sample_types()[column].unit)?))
    }

    /// The exponent of the least power of ten above the sum of a column's values, without their
    /// signs. `None` if they are all zero.
    fn magnitude(&self, (column, exponent): (usize, i32)) -> Option<i32> {
        let sum = self.samples().map(|sample| i128::from(sample.values[column]).abs()).sum();
        (sum != 0).then(|| count_digits(sum) + exponent)
    }
}
