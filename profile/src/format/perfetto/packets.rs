//! Tells a trace from other files, and cuts it into packets.

use std::io::{self, BufRead, ErrorKind, Read};

use prost::{Message, decode_length_delimiter};

use super::SIGNATURE;
use super::message::Packet;
use crate::format::limits::{Input, MESSAGE};

/// Starts every packet: field 1, with a length.
pub(super) const TAG: u8 = 0x0a;

/// Decoding a packet takes several times its size.
const MAX_PACKET_BYTES: usize = 16 << 20;

/// Whether a file that starts so is a trace of ours, if only the first bytes of one.
pub(in crate::format) fn is_ours(head: &[u8]) -> bool {
    head.starts_with(SIGNATURE) || (head.len() > 2 && SIGNATURE.starts_with(head))
}

/// Whether a binary file that starts so is a Perfetto trace. pprof often starts with field 1 too,
/// but there it holds only the numbers 1 and 2, which no packet does.
pub(in crate::format) fn is_foreign(head: &[u8]) -> bool {
    let Some(mut rest) = head.strip_prefix(&[TAG]) else { return false };
    let Ok(length @ 1..=MAX_PACKET_BYTES) = decode_length_delimiter(&mut rest) else {
        return false;
    };
    let is_packet = match rest.split_at_checked(length) {
        Some((first, after)) => {
            after.first().is_none_or(|&next| next == TAG) && Packet::decode(first).is_ok()
        }
        None => length > 127,
    };
    is_packet && !matches!(rest.first(), None | Some(0x08 | 0x10))
}

/// Why there are no more packets.
pub(super) enum End {
    Whole,
    /// The input ends inside a packet.
    Cut,
    Damaged(String),
}

pub(super) struct Packets<R> {
    input: R,
    source: Input,
    /// The last packet as it was in the input, with its tag and length.
    pub bytes: Vec<u8>,
    /// Where in the input the last whole packet ends.
    pub offset: u64,
}

impl<R: BufRead> Packets<R> {
    pub fn new(input: R, source: Input) -> Self {
        Self { input, source, bytes: Vec::new(), offset: 0 }
    }

    /// Reads the next packet into `packet`, or says why there is none.
    pub fn next(&mut self, packet: &mut Packet) -> io::Result<Option<End>> {
        self.bytes.clear();
        match self.read(packet) {
            // Only a decompressor says this.
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => Ok(Some(End::Cut)),
            outcome => outcome,
        }
    }

    fn read(&mut self, packet: &mut Packet) -> io::Result<Option<End>> {
        let damaged = |why: &str| Ok(Some(End::Damaged(why.to_owned())));
        match self.byte()? {
            None => return Ok(Some(End::Whole)),
            Some(TAG) => {}
            Some(_) => return damaged("no packet starts there"),
        }
        loop {
            match self.byte()? {
                None => return Ok(Some(End::Cut)),
                Some(0x80..) if self.bytes.len() < 10 => {}
                Some(_) => break,
            }
        }
        let Ok(length @ ..=MAX_PACKET_BYTES) = decode_length_delimiter(&self.bytes[1..]) else {
            return damaged("a packet is longer than the limit of 16 MiB");
        };
        let start = self.bytes.len();
        if (&mut self.input).take(length as u64).read_to_end(&mut self.bytes)? < length {
            return Ok(Some(End::Cut));
        }
        MESSAGE.check(length as u64, self.source.size())?;
        packet.clear();
        if let Err(error) = packet.merge(&self.bytes[start..]) {
            return damaged(&error.to_string());
        }
        self.offset += self.bytes.len() as u64;
        Ok(None)
    }

    fn byte(&mut self) -> io::Result<Option<u8>> {
        let byte = (&mut self.input).bytes().next().transpose()?;
        self.bytes.extend(byte);
        Ok(byte)
    }
}
