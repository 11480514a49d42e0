//! Splits text into lines for the readers, whatever its line endings and however long a line is.

use std::borrow::Cow;
use std::io::{self, BufRead, Read};

use super::error::{invalid_data, too_large};
use super::printable;

const MAX_LINE_BYTES: u64 = 16 << 20;

/// How much of a bad line an error shows.
pub(super) const EXCERPT_CHARS: usize = 60;

/// Calls `take` with each line's number and its text without the ending. Returns the warning for the
/// profile if some line is not UTF-8.
pub(super) fn for_each_line(
    mut text: impl BufRead,
    mut take: impl FnMut(u64, &str) -> io::Result<()>,
) -> io::Result<Option<String>> {
    let (mut bytes, mut number, mut first_not_utf8) = (Vec::new(), 0, None);
    while (&mut text).take(MAX_LINE_BYTES + 1).read_until(b'\n', &mut bytes)? > 0 {
        if bytes.len() as u64 > MAX_LINE_BYTES {
            let message = format!("line {} is longer than the limit of 16 MiB", number + 1);
            return Err(too_large(message));
        }
        let text = String::from_utf8_lossy(&bytes);
        if let Cow::Owned(_) = text {
            first_not_utf8.get_or_insert(number + 1);
        }
        for line in text.trim_end_matches(['\r', '\n']).split('\r') {
            number += 1;
            take(number, line)?;
        }
        bytes.clear();
    }
    Ok(first_not_utf8.map(|line| {
        format!(
            "line {line} is not UTF-8, so some names have U+FFFD in place of a character; \
             save the file as UTF-8"
        )
    }))
}

/// The error for a line that is not `expected`, in a file that a program has written.
pub(super) fn damaged_line(number: u64, line: &str, expected: &str) -> io::Error {
    let line = line.trim();
    let end = line.char_indices().nth(EXCERPT_CHARS).map_or(line.len(), |(end, _)| end);
    let (excerpt, cut) = (printable(&line[..end]), if end < line.len() { "..." } else { "" });
    invalid_data(format!(
        "line {number} is not {expected}: `{excerpt}{cut}`; the file is cut short or damaged, \
         so copy or write it again"
    ))
}
