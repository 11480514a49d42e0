//! For systems without `/proc` or a vDSO, where an ELF file can only be found by its path.

use std::fs::File;
use std::io;
use std::path::Path;

use super::LoadedFile;

pub fn open_without_blocking(path: &Path) -> io::Result<File> {
    File::open(path)
}

/// Only Linux tells which file is behind a mapping.
pub fn loaded_file(_start: u64, _file_offset: u64) -> Option<LoadedFile> {
    None
}

pub fn vdso() -> Option<&'static [u8]> {
    None
}
