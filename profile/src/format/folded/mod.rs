//! Folded stacks: a line for each stack, as `main;parse;read 42`.

mod decimal;
mod read;
mod write;

pub(super) use read::read;

use decimal::Decimal;

/// A byte order mark counts as blank, because concatenated files have them in the middle.
fn is_blank(c: char) -> bool {
    c.is_whitespace() || c == '\u{feff}'
}

fn trim(text: &str) -> &str {
    text.trim_matches(is_blank)
}

/// Whether a line could be in a file of folded stacks.
pub(super) fn is_line(line: &str) -> bool {
    split_number(line.trim_end_matches(is_blank)).is_some()
        || is_comment(trim(line))
        || trim(line).is_empty()
}

fn is_comment(line: &str) -> bool {
    line.strip_prefix('#').is_some_and(|rest| rest.chars().next().is_none_or(char::is_whitespace))
}

/// Splits `worker 12` into `worker` and 12.
fn split_number(text: &str) -> Option<(&str, Decimal)> {
    let (rest, last_word) = text.rsplit_once(char::is_whitespace)?;
    Some((rest, Decimal::parse(last_word)?))
}
