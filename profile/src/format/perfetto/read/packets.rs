//! Tells a trace from other files, and reads it one packet at a time.

use std::io::{self, BufRead};

use prost::{Message, decode_length_delimiter};

use crate::format::limits::{Input, MESSAGE};
use crate::format::perfetto::SIGNATURE;
use crate::format::perfetto::message::Packet;
use crate::format::protobuf::{Field, FieldError, MAX_FIELD_BYTES};

/// The first byte of every packet: the key of a length-delimited field 1.
const PACKET_KEY: u8 = 0x0a;

/// Whether a file that starts with `head` is one of our traces, even one cut inside its signature.
pub(in crate::format) fn is_ours(head: &[u8]) -> bool {
    head.starts_with(SIGNATURE) || (head.len() > 2 && SIGNATURE.starts_with(head))
}

/// Whether a binary file that starts with `head` is a Perfetto trace. pprof often starts with field 1
/// too. But there that field is a `ValueType`, which starts with its own field 1 or 2 as a number
/// (the key 0x08 or 0x10), and no packet does.
pub(in crate::format) fn is_foreign(head: &[u8]) -> bool {
    let Some(mut rest) = head.strip_prefix(&[PACKET_KEY]) else { return false };
    let Ok(length @ 1..=MAX_FIELD_BYTES) = decode_length_delimiter(&mut rest) else {
        return false;
    };
    let is_packet = match rest.split_at_checked(length) {
        Some((first, after)) => {
            after.first().is_none_or(|&next| next == PACKET_KEY) && Packet::decode(first).is_ok()
        }
        None => length > 127,
    };
    is_packet && !matches!(rest.first(), None | Some(0x08 | 0x10))
}

/// Why there are no more packets.
pub(super) enum End {
    /// The input ends after a whole packet.
    Whole,
    /// The input ends inside a packet.
    Truncated,
    /// What follows is not a packet, for this reason.
    Damaged(String),
}

pub(super) struct Packets<R> {
    input: R,
    source: Input,
    field: Field,
    /// Where in the input the last whole packet ends.
    pub offset: u64,
}

impl<R: BufRead> Packets<R> {
    pub fn new(input: R, source: Input) -> Self {
        Self { input, source, field: Field::default(), offset: 0 }
    }

    /// The last packet as it was in the input, with its key and length, or as much as was read of it.
    pub fn bytes(&self) -> &[u8] {
        &self.field.bytes
    }

    /// Reads the next packet into `packet`, or says why there is none.
    pub fn next(&mut self, packet: &mut Packet) -> io::Result<Option<End>> {
        let outcome = self.field.read_next(&mut self.input);
        // Checked first, so that garbage at the end is not reported as a packet that was cut.
        if self.bytes().first().is_some_and(|&key| key != PACKET_KEY) {
            return Ok(Some(End::Damaged("no packet starts there".into())));
        }
        match outcome {
            Ok(true) => {}
            Ok(false) => return Ok(Some(End::Whole)),
            Err(FieldError::Truncated) => return Ok(Some(End::Truncated)),
            Err(FieldError::Malformed(why)) => return Ok(Some(End::Damaged(why))),
            Err(FieldError::Io(error)) => return Err(error),
        }
        let content = self.field.content().unwrap_or_default();
        MESSAGE.check(content.len() as u64, self.source.size())?;
        packet.clear();
        if let Err(error) = packet.merge(content) {
            return Ok(Some(End::Damaged(error.to_string())));
        }
        self.offset += self.bytes().len() as u64;
        Ok(None)
    }
}
