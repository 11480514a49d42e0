//! Unpacks compressed sections. The `object` crate could, but would bring a second deflate library.

use std::io::{self, Read};
use std::num::NonZeroUsize;

use flate2::bufread::ZlibDecoder;
use object::{CompressedData, CompressionFormat};
use ruzstd::decoding::StreamingDecoder;
use xz4rust::{DICT_SIZE_MIN, DICT_SIZE_PROFILE_9, XzDecoder, XzReader};

/// The most that is unpacked from one xz section: several times the symbol table of a huge program.
const MAX_XZ_OUTPUT: u64 = 256 << 20;

/// The contents of a section. `None` if the section is not compressed.
pub(super) fn unpack(section: CompressedData<'_>) -> io::Result<Option<Vec<u8>>> {
    let CompressedData { format, data: mut input, uncompressed_size: size } = section;
    if format == CompressionFormat::None {
        return Ok(None);
    }
    let mut bytes = Vec::new();
    bytes.try_reserve_exact(size.try_into().unwrap_or(usize::MAX))?;
    match format {
        CompressionFormat::Zlib => {
            ZlibDecoder::new(input).take(size).read_to_end(&mut bytes)?;
        }
        // A linker that works in parallel writes many frames.
        CompressionFormat::Zstandard => {
            while let left @ 1.. = size - bytes.len() as u64 {
                let frame = StreamingDecoder::new(&mut input).map_err(io::Error::other)?;
                frame.take(left).read_to_end(&mut bytes)?;
            }
        }
        _ => return Err(io::Error::other("a section is compressed in an unknown way")),
    }
    match bytes.len() as u64 == size {
        true => Ok(Some(bytes)),
        false => Err(io::Error::other("a compressed section is cut short")),
    }
}

/// Unpacks `.gnu_debugdata`, which does not state its size.
pub(super) fn unpack_xz(section: &[u8]) -> io::Result<Vec<u8>> {
    let decoder = XzDecoder::in_heap_with_alloc_dict_size(DICT_SIZE_MIN, DICT_SIZE_PROFILE_9);
    let buffer_size = const { NonZeroUsize::new(8 << 10).unwrap() };
    let input = io::Cursor::new(section.to_vec());
    let reader = XzReader::new_with_buffer_size_and_decoder(input, buffer_size, decoder);
    let mut bytes = Vec::new();
    reader.take(MAX_XZ_OUTPUT).read_to_end(&mut bytes)?;
    Ok(bytes)
}

#[cfg(test)]
mod tests {
    use flate2::Compression;
    use flate2::bufread::ZlibEncoder;
    use ruzstd::encoding::{CompressionLevel, compress_to_vec};

    use super::*;

    #[test]
    fn both_formats_are_unpacked_and_a_wrong_size_is_refused() {
        let plain = b"a line of debug information\n".repeat(100);
        let mut zlib = Vec::new();
        ZlibEncoder::new(&plain[..], Compression::fast()).read_to_end(&mut zlib).unwrap();
        let frames =
            plain.chunks(1000).map(|part| compress_to_vec(part, CompressionLevel::Fastest));
        let zstd: Vec<u8> = frames.flatten().collect();

        for (format, data) in
            [(CompressionFormat::Zlib, zlib), (CompressionFormat::Zstandard, zstd)]
        {
            let unpack = |data, uncompressed_size| {
                unpack(CompressedData { format, data, uncompressed_size })
            };
            assert_eq!(unpack(&data, 2800).unwrap().unwrap(), plain);
            assert!(unpack(&data, 2801).is_err() && unpack(&data, u64::MAX).is_err());
            assert!(unpack(&data[..data.len() / 2], 2800).is_err());
        }
    }
}
