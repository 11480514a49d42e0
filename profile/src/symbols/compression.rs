//! Unpacks compressed sections. The `object` crate could, but would bring a second deflate library.
//!
//! Unpacking a whole section also finds [`Restarts`], from which any piece of it can later be unpacked
//! alone: the frames of zstd, and some of zlib's blocks, each with the output that it may refer to.

use std::io::{self, Read};
use std::num::NonZeroUsize;
use std::ops::Range;

use flate2::{Compress, Compression, FlushCompress, Status};
use object::{CompressedData, CompressionFormat};
use ruzstd::decoding::StreamingDecoder;
use xz4rust::{DICT_SIZE_MIN, DICT_SIZE_PROFILE_9, XzDecoder, XzReader};

use super::buffer::Buffer;
use super::inflate::{Inflater, WINDOW};

/// The most that is unpacked from one xz section: several times the symbol table of a huge program.
const MAX_XZ_OUTPUT: u64 = 256 << 20;

/// A piece this large takes a quarter of a millisecond to unpack, and its restart about 10 KiB to keep.
const SMALLEST_PIECE: usize = 128 << 10;

/// A huge section has larger pieces rather than more than this.
const MAX_PIECES: usize = 64;

/// The places from which one compressed section can be unpacked.
#[derive(Debug, Default)]
pub(super) struct Restarts {
    /// The first is at the start of the output.
    places: Vec<Restart>,
    /// Each is compressed by itself.
    windows: Buffer<u8>,
    size: usize,
}

#[derive(Debug)]
struct Restart {
    input_bit: u64,
    output: usize,
    window: Range<usize>,
}

impl Restarts {
    pub fn piece_count(&self) -> usize {
        self.places.len()
    }

    /// The number of the piece that has this offset of the output, and the offset in that piece.
    pub fn piece_at(&self, offset: usize) -> Option<(usize, usize)> {
        let piece = self.places.partition_point(|place| place.output <= offset).checked_sub(1)?;
        Some((piece, offset - self.places[piece].output))
    }

    /// Unpacks one piece of the section that these restarts were found in.
    pub fn unpack_piece(
        &self,
        section: CompressedData<'_>,
        piece: usize,
    ) -> io::Result<Buffer<u8>> {
        let Restart { input_bit, output, ref window } = self.places[piece];
        let end = self.places.get(piece + 1).map_or(self.size, |next| next.output);
        let mut bytes = Buffer::zeroed(end - output)?;
        if section.format == CompressionFormat::Zlib {
            let mut before = vec![0; output.min(WINDOW)];
            Inflater::new(&self.windows[window.clone()])?.fill(&mut before, |_, _| Ok(()))?;
            Inflater::resume(section.data, input_bit, &before)?.fill(&mut bytes, |_, _| Ok(()))?;
        } else {
            let input = section.data.get((input_bit / 8) as usize..).unwrap_or_default();
            unpack_zstd(input, &mut bytes, |_, _| ())?;
        }
        Ok(bytes)
    }

    /// The restarts of pieces that are twice as large.
    pub fn every_other(&self) -> Self {
        let mut fewer = Self { size: self.size, ..Self::default() };
        for place in self.places.iter().step_by(2) {
            let start = fewer.windows.len();
            fewer.windows.extend_from_slice(&self.windows[place.window.clone()]);
            fewer.places.push(Restart { window: start..fewer.windows.len(), ..*place });
        }
        fewer
    }

    pub fn bytes(&self) -> usize {
        size_of::<Self>() + self.places.capacity() * size_of::<Restart>() + self.windows.bytes()
    }

    fn wants_place_at(&self, output: usize) -> bool {
        let piece = SMALLEST_PIECE.max(self.size / MAX_PIECES);
        output < self.size && self.places.last().is_none_or(|last| output - last.output >= piece)
    }

    /// Compresses the end of `output` into `windows`, and says where it is.
    fn add_window(&mut self, output: &[u8], deflater: &mut Compress) -> io::Result<Range<usize>> {
        let (start, mut packed) = (self.windows.len(), Vec::with_capacity(WINDOW + WINDOW / 4));
        let window = &output[output.len().saturating_sub(WINDOW)..];
        deflater.reset();
        if deflater.compress_vec(window, &mut packed, FlushCompress::Finish)? != Status::StreamEnd {
            return Err(io::ErrorKind::WriteZero.into());
        }
        self.windows.extend_from_slice(&packed);
        Ok(start..self.windows.len())
    }
}

/// The contents of a compressed section, and its restarts.
pub(super) fn unpack(section: CompressedData<'_>) -> io::Result<(Buffer<u8>, Restarts)> {
    unpack_with(section, true)
}

/// The contents alone, for a section that will not be read again. That saves a third of the time.
pub(super) fn unpack_once(section: CompressedData<'_>) -> io::Result<Buffer<u8>> {
    unpack_with(section, false).map(|(bytes, _)| bytes)
}

fn unpack_with(
    section: CompressedData<'_>,
    has_restarts: bool,
) -> io::Result<(Buffer<u8>, Restarts)> {
    let size = section.uncompressed_size.try_into().unwrap_or(usize::MAX);
    let mut restarts =
        Restarts { size: if has_restarts { size } else { 0 }, ..Restarts::default() };
    let mut bytes = Buffer::zeroed(size)?;
    match section.format {
        CompressionFormat::Zlib => {
            let (mut inflater, mut deflater) = (Inflater::new(section.data)?, None);
            inflater.fill(&mut bytes, |input_bit, output| {
                if restarts.wants_place_at(output.len()) {
                    let new = || Compress::new(Compression::fast(), true);
                    let window = match output {
                        [] => 0..0,
                        _ => restarts.add_window(output, deflater.get_or_insert_with(new))?,
                    };
                    restarts.places.push(Restart { input_bit, output: output.len(), window });
                }
                Ok(())
            })?;
            inflater.finish()?;
        }
        CompressionFormat::Zstandard => unpack_zstd(section.data, &mut bytes, |input, output| {
            if restarts.wants_place_at(output) {
                restarts.places.push(Restart { input_bit: 8 * input as u64, output, window: 0..0 });
            }
        })?,
        _ => return Err(io::Error::other("a section is compressed in an unknown way")),
    }
    Ok((bytes, restarts))
}

/// Fills `output`. A linker that works in parallel writes many frames, and `at_frame` gets the offsets
/// of each in the input and in the output.
fn unpack_zstd(
    input: &[u8],
    output: &mut [u8],
    mut at_frame: impl FnMut(usize, usize),
) -> io::Result<()> {
    let (mut rest, mut filled) = (input, 0);
    while filled < output.len() {
        at_frame(input.len() - rest.len(), filled);
        let mut frame = StreamingDecoder::new(&mut rest).map_err(io::Error::other)?;
        loop {
            // The decoder holds all that one call asks for on the heap.
            let end = output.len().min(filled + SMALLEST_PIECE);
            match frame.read(&mut output[filled..end])? {
                0 => break,
                count => filled += count,
            }
        }
    }
    Ok(())
}

/// Unpacks `.gnu_debugdata`, which does not state its size.
pub(super) fn unpack_xz(section: &[u8]) -> io::Result<Buffer<u8>> {
    let decoder = XzDecoder::in_heap_with_alloc_dict_size(DICT_SIZE_MIN, DICT_SIZE_PROFILE_9);
    let buffer_size = const { NonZeroUsize::new(8 << 10).unwrap() };
    let input = io::Cursor::new(section.to_vec());
    let reader = XzReader::new_with_buffer_size_and_decoder(input, buffer_size, decoder);
    let (mut reader, mut bytes, mut part) =
        (reader.take(MAX_XZ_OUTPUT), Buffer::default(), [0; 4096]);
    while let count @ 1.. = reader.read(&mut part)? {
        bytes.extend_from_slice(&part[..count]);
    }
    Ok(bytes)
}

#[cfg(test)]
mod tests {
    use flate2::bufread::ZlibEncoder;
    use ruzstd::encoding::{CompressionLevel, compress_to_vec};

    use super::*;

    fn in_both_formats(plain: &[u8], level: u32) -> [(CompressionFormat, Vec<u8>); 2] {
        let mut zlib = Vec::new();
        ZlibEncoder::new(plain, Compression::new(level)).read_to_end(&mut zlib).unwrap();
        let level = [CompressionLevel::Uncompressed, CompressionLevel::Fastest];
        let level = level[usize::from(plain.len() < SMALLEST_PIECE)];
        let frames = plain.chunks(plain.len() / 7).flat_map(|part| compress_to_vec(part, level));
        [(CompressionFormat::Zlib, zlib), (CompressionFormat::Zstandard, frames.collect())]
    }

    #[test]
    fn both_formats_are_unpacked_and_a_wrong_size_is_refused() {
        let plain = b"a line of debug information\n".repeat(100);
        for (format, data) in in_both_formats(&plain, 1) {
            let unpack = |data, uncompressed_size| {
                unpack(CompressedData { format, data, uncompressed_size })
            };
            assert_eq!(*unpack(&data, 2800).unwrap().0, *plain);
            assert!(unpack(&data, 2801).is_err() && unpack(&data, u64::MAX).is_err());
            assert!(unpack(&data[..data.len() / 2], 2800).is_err());
        }
    }

    #[test]
    fn a_changed_byte_in_a_zlib_section_is_noticed() {
        let plain = b"a line of debug information\n".repeat(100);
        let [(format, mut data), _] = in_both_formats(&plain, 0);
        data[100] ^= 1;
        assert!(unpack(CompressedData { format, data: &data, uncompressed_size: 2800 }).is_err());
    }

    /// A linker that compresses in parallel ends each part with an empty block, and the whole too.
    #[test]
    fn empty_blocks_are_no_damage() {
        let plain = b"a line of debug information\n".repeat(30_000);
        let mut data = Vec::with_capacity(plain.len());
        let mut deflater = Compress::new(Compression::fast(), true);
        for part in plain.chunks(70_000) {
            deflater.compress_vec(part, &mut data, FlushCompress::Sync).unwrap();
        }
        deflater.compress_vec(&[], &mut data, FlushCompress::Finish).unwrap();
        let (format, uncompressed_size) = (CompressionFormat::Zlib, plain.len() as u64);
        let section = CompressedData { format, data: &data, uncompressed_size };
        let (whole, restarts) = unpack(section).unwrap();
        let piece = |piece| restarts.unpack_piece(section, piece).unwrap().to_vec();
        let pieces = Vec::from_iter((0..restarts.piece_count()).map(piece));
        assert!(*whole == *plain && pieces.len() > 2 && pieces.concat() == plain);
    }

    #[test]
    fn the_pieces_make_up_the_whole() {
        let mut random = fastrand::Rng::with_seed(1);
        let word = |_| format!("name_{} ", random.u16(..2000)).into_bytes();
        let plain = Vec::from_iter((0..300_000).flat_map(word));
        for (format, data) in [0, 6].into_iter().flat_map(|level| in_both_formats(&plain, level)) {
            let section =
                CompressedData { format, data: &data, uncompressed_size: plain.len() as _ };
            let (restarts, mut joined) = (unpack(section).unwrap().1.every_other(), Vec::new());
            assert!(restarts.piece_count() > 2, "{restarts:?}");
            for piece in 0..restarts.piece_count() {
                assert_eq!(restarts.piece_at(joined.len() + 1), Some((piece, 1)));
                joined.extend_from_slice(&restarts.unpack_piece(section, piece).unwrap());
            }
            assert!(joined == plain, "{format:?}");
        }
    }
}
