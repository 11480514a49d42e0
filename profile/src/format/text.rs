//! Formats names and numbers for people to read.

use std::borrow::Cow;

use crate::profile::SampleType;
use crate::profile::scale::count_exponent;

/// Makes text from a profile safe to show on one line of a terminal: control characters and those
/// that reorder text become escapes such as `\n` and `\u{1b}`.
///
/// ```
/// assert_eq!(stack_recorder_profile::internal::printable("é\x1b[2J\n"), r"é\u{1b}[2J\n");
/// ```
pub fn printable(text: &str) -> Cow<'_, str> {
    let is_unsafe =
        |c: char| c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    if !text.contains(is_unsafe) {
        return Cow::Borrowed(text);
    }
    let mut safe = String::with_capacity(text.len() + 8);
    for c in text.chars() {
        if is_unsafe(c) { safe.extend(c.escape_default()) } else { safe.push(c) }
    }
    Cow::Owned(safe)
}

/// Makes text [`printable`], and safe as the content of an HTML or XML element. Quotes stay as they
/// are, so the result is not for an attribute.
pub fn escape_html(text: &str) -> String {
    let text = printable(text).replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
    // XML has no way to write these two.
    text.replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}")
}

const TIMES: &[(&str, f64)] = &[("ns", 1.0), ("µs", 1e3), ("ms", 1e6), ("s", 1e9)];
const SIZES: &[(&str, f64)] = &[
    ("B", 1.0),
    ("KiB", (1u64 << 10) as f64),
    ("MiB", (1u64 << 20) as f64),
    ("GiB", (1u64 << 30) as f64),
    ("TiB", (1u64 << 40) as f64),
    ("PiB", (1u64 << 50) as f64),
];

/// A time or a size to three digits in a unit that suits it, and any other value in full, without
/// its unit. A count with an [exponent](crate::profile::SampleType::exponent) shows its fraction.
///
/// ```
/// use stack_recorder_profile::internal::human_value;
///
/// assert_eq!(human_value(1_250_000, "nanoseconds"), "1.25 ms");
/// assert_eq!(human_value(-3 << 20, "bytes"), "-3.00 MiB");
/// assert_eq!(human_value(1_250_000, "count"), "1,250,000");
/// assert_eq!(human_value(406, "1e-1 count"), "40.6");
/// ```
pub fn human_value(value: i64, unit: &str) -> String {
    let (scales, own) = match unit {
        _ if value == 0 => return "0".to_owned(),
        "nanoseconds" | "nanosecond" | "ns" => (TIMES, 0),
        "microseconds" | "microsecond" | "us" => (TIMES, 1),
        "milliseconds" | "millisecond" | "ms" => (TIMES, 2),
        "seconds" | "second" | "s" => (TIMES, 3),
        "bytes" | "byte" => (SIZES, 0),
        "kilobytes" | "kilobyte" => (SIZES, 1),
        "megabytes" | "megabyte" => (SIZES, 2),
        _ => match count_exponent(unit) {
            None | Some(0) => return grouped(value),
            Some(exponent) => return scaled_count(value, exponent),
        },
    };
    let base = value as f64 * scales[own].1;
    // The first scale at which the value rounds to fewer than four digits.
    let fits = |&scale: &usize| base.abs() / scales[scale].1 < 999.5;
    let scale = (own..scales.len()).find(fits).unwrap_or(scales.len() - 1);
    let (name, scaled) = (scales[scale].0, base / scales[scale].1);
    match scaled.abs() {
        _ if scale == own => format!("{} {name}", grouped(value)),
        ..9.995 => format!("{scaled:.2} {name}"),
        ..99.95 => format!("{scaled:.1} {name}"),
        _ => format!("{} {name}", grouped(scaled.round() as i64)),
    }
}

/// A total for a heading: its [`human_value`], followed by the unit if that has left out any but a count.
pub fn human_total(total: i64, of: &SampleType) -> String {
    let text = human_value(total, of.unit());
    let is_count = matches!(of.unit(), "" | "count") || of.exponent() != 0;
    if text.ends_with(|c: char| c.is_ascii_digit()) && !is_count {
        return format!("{text} {}", printable(of.unit()));
    }
    text
}

/// Formats `value` times ten to the power of `exponent`, with three decimal places or four
/// significant digits, whichever is more precise.
fn scaled_count(value: i64, exponent: i32) -> String {
    let trim = |digits: &str| digits.trim_end_matches('0').trim_end_matches('.').to_owned();
    let count: f64 = format!("{value}e{exponent}").parse().unwrap_or_default();
    match count.abs() {
        size @ 1e-6..1.0 => trim(&format!("{count:.*}", (3.0 - size.log10().floor()) as usize)),
        1.0..1e15 => {
            let text = format!("{count:.3}");
            let (whole, fraction) = text.split_at(text.len() - ".000".len());
            grouped(whole.parse().unwrap_or_default()) + &trim(fraction)
        }
        _ => {
            let text = format!("{count:.3e}");
            let (digits, power) = text.split_at(text.find('e').unwrap_or(text.len()));
            trim(digits) + power
        }
    }
}

/// The number with commas between groups of three digits.
fn grouped(value: i64) -> String {
    let mut text = value.to_string();
    let sign = usize::from(value < 0);
    for at in (sign + 1..text.len().saturating_sub(2)).rev().step_by(3) {
        text.insert(at, ',');
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_round_into_the_next_unit_and_survive_the_extremes() {
        for (value, unit, expected) in [
            (999, "nanoseconds", "999 ns"),
            (999_600, "nanoseconds", "1.00 ms"),
            (99_960, "nanoseconds", "100 µs"),
            (7_200_000, "milliseconds", "7,200 s"),
            (1023, "bytes", "1.00 KiB"),
            (i64::MAX, "bytes", "8,192 PiB"),
            (i64::MIN, "count", "-9,223,372,036,854,775,808"),
            (-100, "rows", "-100"),
            (-100_000, "rows", "-100,000"),
            (0, "bytes", "0"),
            (-12_345_678, "1e-4 count", "-1,234.568"),
            (400, "1e-1 count", "40"),
            (123_456, "1e-8 count", "0.001235"),
            (15, "1e-13 count", "1.5e-12"),
            (2, "1e30 count", "2e30"),
        ] {
            assert_eq!(human_value(value, unit), expected);
        }
    }
}
