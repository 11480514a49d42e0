//! Cuts a stream of protocol buffers into its top-level fields, so that a file is decoded a sample at
//! a time and is never in memory whole.

use std::io::{self, BufRead, ErrorKind};

/// The largest sample, location or string. Decoding one takes several times its size.
const MAX_FIELD_BYTES: u64 = 16 << 20;

/// One field, as it was in the stream.
#[derive(Default)]
pub(super) struct Field {
    pub(super) number: u64,
    /// The whole field, which is a valid message by itself.
    pub(super) bytes: Vec<u8>,
    /// Where the content starts, if it came with a length.
    content: Option<usize>,
}

impl Field {
    /// Reads the next field in place of this one. False at the end of the input.
    pub(super) fn read_next(&mut self, input: &mut impl BufRead) -> io::Result<bool> {
        if input.fill_buf()?.is_empty() {
            return Ok(false);
        }
        self.bytes.clear();
        let key = self.varint(input)?;
        (self.number, self.content) = (key >> 3, None);
        let length = match key & 7 {
            _ if self.number == 0 => return Err(invalid("a field has the number 0")),
            0 => self.varint(input).map(|_| 0)?,
            1 => 8,
            2 => self.varint(input).inspect(|_| self.content = Some(self.bytes.len()))?,
            5 => 4,
            _ => return Err(invalid("a field has an unknown encoding")),
        };
        if length > MAX_FIELD_BYTES {
            return Err(invalid("a field is longer than the limit of 16 MiB"));
        }
        let start = self.bytes.len();
        self.bytes.resize(start + length as usize, 0);
        input.read_exact(&mut self.bytes[start..]).map(|()| true)
    }

    /// The message or string that the field holds.
    pub(super) fn content(&self) -> io::Result<&[u8]> {
        let start = self.content.ok_or_else(|| invalid("a number stands in place of a message"))?;
        Ok(&self.bytes[start..])
    }

    fn varint(&mut self, input: &mut impl BufRead) -> io::Result<u64> {
        let mut value = 0;
        for shift in (0..u64::BITS).step_by(7) {
            let mut byte = [0];
            input.read_exact(&mut byte)?;
            self.bytes.push(byte[0]);
            value |= u64::from(byte[0] & 0x7f) << shift;
            if byte[0] < 0x80 {
                return Ok(value);
            }
        }
        Err(invalid("a number is longer than ten bytes"))
    }
}

pub(super) fn invalid(cause: impl std::fmt::Display) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, format!("it is corrupt, or not pprof: {cause}"))
}
