//! Parses a perf map: a line of `START SIZE NAME` for each function, with the numbers in hexadecimal.

use super::history::History;

/// Adds the whole lines in `text` to `history`, and gives their length. Other lines are skipped, since
/// a name with a line break in it makes one.
pub fn parse(text: &[u8], time: u64, history: &mut History) -> usize {
    let length = memchr::memrchr(b'\n', text).map_or(0, |last| last + 1);
    for line in text[..length].split(|&byte| byte == b'\n') {
        if let Some((start, rest)) = number(line)
            && let Some((size, name)) = number(rest)
            && let name @ [_, ..] = name.trim_ascii()
        {
            let function = history.function(name, std::iter::empty());
            history.define((start, size), function, time, None);
        }
    }
    length
}

/// The number that `text` starts with, and what follows it.
fn number(text: &[u8]) -> Option<(u64, &[u8])> {
    let text = text.trim_ascii_start();
    let (digits, rest) = text.split_at(text.iter().position(u8::is_ascii_whitespace)?);
    let digits = str::from_utf8(digits.strip_prefix(b"0x").unwrap_or(digits)).ok()?;
    Some((u64::from_str_radix(digits, 16).ok()?, rest))
}
