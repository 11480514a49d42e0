//! Finds the unwind table that some compilers put among the debug information.

use std::fs::File;
use std::path::Path;

use object::{CompressionFormat, ObjectSection};

use super::binary::{Binary, debug_sections};
use super::compression::unpack_once;
use super::locate::Files;

/// The unpacked `.debug_frame` of `file`, which is or was at `path`, or of its debug file.
pub fn debug_frame(path: &Path, file: &File) -> Option<Vec<u8>> {
    let files = Files::of_binary(Binary::read(path, file).ok()?, path);
    [&files.binary, files.most_detailed()].into_iter().find_map(|binary| {
        let elf = binary.elf().ok()?;
        let section = debug_sections(&elf, ".debug_frame").next()?.compressed_data().ok()?;
        match section.format {
            CompressionFormat::None => Some(section.data.to_vec()),
            _ => Some(unpack_once(section).ok()?.to_vec()),
        }
    })
}
