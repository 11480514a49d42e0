//! Recognizes perf.data and unpacks it, for `stackrec`.

use std::io::{self, Read, Write};

use crate::Error;
use crate::format::Reader;
use crate::format::input::{GZIP, Gunzip, content_of_head};

/// Whether an input that starts with `head` is perf.data from a little-endian machine, gzipped or not.
pub fn is_perf_data(head: &[u8]) -> bool {
    content_of_head(head).starts_with(b"PERFILE2")
}

/// Whether an input that starts with `head` is gzipped.
pub fn is_gzipped(head: &[u8]) -> bool {
    head.starts_with(GZIP)
}

/// Copies the content of `input` to `output`, within the reader's size limit. Returns how many bytes the
/// input had as it was stored.
pub fn unpack(
    reader: &Reader,
    input: impl Read,
    is_gzipped: bool,
    output: &mut impl Write,
) -> io::Result<u64> {
    let mut input = input.take(u64::MAX);
    let most = reader.size_limit.saturating_add(1);
    reader.check_size(match is_gzipped {
        true => io::copy(&mut Gunzip::new(&mut input).take(most), output)?,
        false => io::copy(&mut (&mut input).take(most), output)?,
    })?;
    Ok(u64::MAX - input.limit())
}

/// Fails if content of this many bytes is over the reader's size limit.
pub fn check_size(reader: &Reader, bytes: u64) -> io::Result<()> {
    reader.check_size(bytes)
}

/// The error that a [`Reader`] would give for this cause.
pub fn cannot_read(name: &str, cause: io::Error) -> Error {
    crate::format::error::cannot_read(name, cause)
}
