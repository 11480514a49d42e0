//! Splits a stream of protocol buffers into its top-level fields, so that a file is decoded one field
//! at a time and is never in memory whole. In pprof a field is a sample, a location or a string, and
//! in a trace it is a packet.

use std::io::{self, BufRead, ErrorKind, Read};

use prost::encoding::{WireType, decode_key, decode_varint};

/// The largest field that is read. Decoding one takes several times its size.
pub(super) const MAX_FIELD_BYTES: usize = 16 << 20;

const MAX_VARINT_BYTES: usize = 10;

/// Why a field could not be read.
pub(super) enum FieldError {
    /// The input ends inside the field.
    Truncated,
    /// The bytes are not a field, for this reason.
    Malformed(String),
    Io(io::Error),
}

impl From<io::Error> for FieldError {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            ErrorKind::UnexpectedEof => Self::Truncated,
            _ => Self::Io(error),
        }
    }
}

impl From<prost::DecodeError> for FieldError {
    fn from(error: prost::DecodeError) -> Self {
        Self::Malformed(error.to_string())
    }
}

/// One top-level field. Its buffer is used again for the next.
#[derive(Default)]
pub(super) struct Field {
    pub number: u32,
    /// The field as it was in the stream, with its key. That is a valid message by itself.
    pub bytes: Vec<u8>,
    /// Where the content starts in `bytes`, if the field is length-delimited.
    content_start: Option<usize>,
}

impl Field {
    /// Reads the next field in place of this one. Returns false at the end of the input.
    pub fn read_next(&mut self, input: &mut impl BufRead) -> Result<bool, FieldError> {
        self.bytes.clear();
        self.content_start = None;
        if input.fill_buf()?.is_empty() {
            return Ok(false);
        }
        let wire_type;
        (self.number, wire_type) = decode_key(&mut self.read_varint(input)?)?;
        let length = match wire_type {
            WireType::Varint => decode_varint(&mut self.read_varint(input)?).map(|_| 0)?,
            WireType::ThirtyTwoBit => 4,
            WireType::SixtyFourBit => 8,
            WireType::LengthDelimited => {
                let length = decode_varint(&mut self.read_varint(input)?)?;
                self.content_start = Some(self.bytes.len());
                length
            }
            WireType::StartGroup | WireType::EndGroup => {
                return Err(FieldError::Malformed("a field has an unknown encoding".into()));
            }
        };
        if length > MAX_FIELD_BYTES as u64 {
            return Err(FieldError::Malformed("a field is longer than the limit of 16 MiB".into()));
        }
        // Most fields lie whole in the input's buffer, and are copied in one step.
        if let Some(content) = input.fill_buf()?.get(..length as usize) {
            self.bytes.extend_from_slice(content);
            input.consume(length as usize);
        } else if input.take(length).read_to_end(&mut self.bytes)? < length as usize {
            return Err(FieldError::Truncated);
        }
        Ok(true)
    }

    /// The message or string in the field, or `None` if it holds a number.
    pub fn content(&self) -> Option<&[u8]> {
        self.content_start.map(|start| &self.bytes[start..])
    }

    /// Appends the bytes of one varint to `bytes`, and returns them. prost decodes only from memory.
    #[inline]
    fn read_varint(&mut self, input: &mut impl BufRead) -> io::Result<&[u8]> {
        let start = self.bytes.len();
        for _ in 0..MAX_VARINT_BYTES {
            let mut byte = [0];
            input.read_exact(&mut byte)?;
            self.bytes.push(byte[0]);
            if byte[0] < 0x80 {
                break;
            }
        }
        Ok(&self.bytes[start..])
    }
}
