//! Unpacks the records of `perf record -z`. Their bodies are the pieces of one zstd frame, which perf
//! flushes but never ends.

use std::io::{self, BufWriter, Write};

use memmap2::Mmap;
use ruzstd::decoding::{BlockDecodingStrategy, FrameDecoder};
use stack_recorder::format::Reader;
use stack_recorder_profile::internal::other_tools::check_size;

use super::header::Header;
use super::records::{Records, kind};
use super::{damaged, map, number_at, temporary_file};

/// A block that is empty, and the last of its frame.
const LAST_BLOCK: [u8; 3] = [1, 0, 0];

/// How perf's frame begins: zstd's signature, and flags for no size, no checksum and no dictionary.
const FRAME_START: &[u8] = b"\x28\xb5\x2f\xfd\0";

/// The byte after that for a window of 128 MiB, which the highest level uses.
const LARGEST_WINDOW: u8 = 17 << 3;

/// The records that the compressed ones hold, in a temporary file. `None` if there are none.
pub fn unpack(header: &Header, content: &[u8], reader: &Reader) -> io::Result<Option<Mmap>> {
    if !header.is_compressed {
        return Ok(None);
    }
    let mut frame = Vec::new();
    for record in Records::new(&content[header.records.clone()]) {
        let record = record?;
        frame.extend_from_slice(match record.kind {
            kind::COMPRESSED => record.body,
            // Its length, its data, and padding.
            kind::COMPRESSED2 => number_at::<8>(record.body, 0)
                .and_then(|length| record.body[8..].get(..length as usize))
                .ok_or_else(bad_data)?,
            _ => &[],
        });
    }
    if frame.is_empty() {
        return Ok(None);
    }
    let mut output = BufWriter::new(temporary_file()?);
    decode(&frame, &mut output, reader)?;
    map(&output.into_inner()?).map(Some)
}

fn bad_data() -> io::Error {
    damaged("damaged compressed records")
}

fn decode(mut frame: &[u8], output: &mut impl Write, reader: &Reader) -> io::Result<()> {
    let window = frame.strip_prefix(FRAME_START).and_then(|rest| rest.first());
    window.filter(|&&window| window <= LARGEST_WINDOW).ok_or_else(bad_data)?;
    let (mut decoder, mut size) = (FrameDecoder::new(), 0);
    decoder.init(&mut frame).map_err(|_| bad_data())?;
    while !decoder.is_finished() {
        let block = block_bytes(frame).and_then(|length| frame.split_off(..length));
        let block = block.unwrap_or(&LAST_BLOCK);
        decoder
            .decode_blocks(block, BlockDecodingStrategy::UptoBlocks(1))
            .map_err(|_| bad_data())?;
        size += decoder.collect_to_writer(&mut *output)? as u64;
        check_size(reader, size)?;
    }
    if block_bytes(frame).is_none_or(|length| length > frame.len()) {
        return Ok(());
    }
    Err(bad_data())
}

/// The length of the first block, with its header of three bytes.
fn block_bytes(frame: &[u8]) -> Option<usize> {
    const ONE_BYTE_REPEATED: u64 = 1;
    let header = number_at::<3>(frame, 0)?;
    Some(3 + if (header >> 1) & 3 == ONE_BYTE_REPEATED { 1 } else { header as usize >> 3 })
}
