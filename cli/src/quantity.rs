//! Numbers with units, as they are typed in arguments and as profiles name them.

use std::str::FromStr;

/// What a unit measures.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Dimension {
    /// In nanoseconds.
    Time,
    /// In bytes.
    Size,
    Percent,
    /// A count, or a unit that is not known.
    Plain,
}

/// An amount in the smallest unit of its dimension.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Quantity {
    pub amount: f64,
    pub dimension: Dimension,
}

const KIB: f64 = 1024.0;

/// The names of each unit, in lower case. As in pprof, a `kB` has 1,024 bytes.
const UNITS: &[(&[&str], Dimension, f64)] = &[
    (&["ns", "nanosecond", "nanoseconds"], Dimension::Time, 1.0),
    (&["us", "µs", "μs", "microsecond", "microseconds"], Dimension::Time, 1e3),
    (&["ms", "millisecond", "milliseconds"], Dimension::Time, 1e6),
    (&["s", "sec", "second", "seconds"], Dimension::Time, 1e9),
    (&["min", "minute", "minutes"], Dimension::Time, 60e9),
    (&["h", "hr", "hour", "hours"], Dimension::Time, 3600e9),
    (&["b", "byte", "bytes"], Dimension::Size, 1.0),
    (&["kib", "kb", "kilobyte", "kilobytes"], Dimension::Size, KIB),
    (&["mib", "mb", "megabyte", "megabytes"], Dimension::Size, KIB * KIB),
    (&["gib", "gb", "gigabyte", "gigabytes"], Dimension::Size, KIB * KIB * KIB),
    (&["tib", "tb", "terabyte", "terabytes"], Dimension::Size, KIB * KIB * KIB * KIB),
    (&["%"], Dimension::Percent, 1.0),
    (&[""], Dimension::Plain, 1.0),
];

impl Quantity {
    /// One of a unit. `None` if the unit is not known.
    fn known_unit(unit: &str) -> Option<Self> {
        let is_named = |names: &[&str]| names.iter().any(|name| name.eq_ignore_ascii_case(unit));
        let &(_, dimension, amount) = UNITS.iter().find(|(names, ..)| is_named(names))?;
        Some(Self { amount, dimension })
    }

    /// A value of a profile's, in any unit.
    pub fn new(value: f64, unit: &str) -> Self {
        match Self::known_unit(unit) {
            Some(one) => Self { amount: value * one.amount, ..one },
            None => Self { amount: value, dimension: Dimension::Plain },
        }
    }
}

impl FromStr for Quantity {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let number = text.trim_end_matches(|c: char| c.is_alphabetic() || c == '%');
        let value = number.trim().parse().ok().filter(|value: &f64| value.is_finite());
        let (value, one) = value
            .zip(Self::known_unit(&text[number.len()..]))
            .ok_or("give a number with its unit, such as 50ms, 10MiB, 20% or 1000")?;
        let amount = match one.dimension {
            // 4.35ms is not exact in binary, but must equal 4,350,000 ns.
            Dimension::Time | Dimension::Size => (value * one.amount).round(),
            Dimension::Percent | Dimension::Plain => value,
        };
        Ok(Self { amount, ..one })
    }
}
