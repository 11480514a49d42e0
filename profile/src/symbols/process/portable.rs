//! For systems without `/proc` or a vDSO, where an ELF file can only be found by its path.

use std::fs::{File, Metadata};
use std::io;
use std::path::Path;
use std::time::{Duration, UNIX_EPOCH};

use memmap2::MmapMut;

use super::LoadedFile;

pub fn open_without_blocking(path: &Path) -> io::Result<File> {
    File::open(path)
}

/// No identity, and the time since the epoch of the file's last write.
pub fn identity_and_change(file: &Metadata) -> ((u64, u64), Duration) {
    let written = file.modified().ok().and_then(|time| time.duration_since(UNIX_EPOCH).ok());
    ((0, 0), written.unwrap_or_default())
}

pub fn map_memory(size: usize) -> io::Result<MmapMut> {
    MmapMut::map_anon(size)
}

/// Only Linux tells which file is behind a mapping.
pub fn loaded_file(_start: u64, _file_offset: u64) -> Option<LoadedFile> {
    None
}

pub fn vdso() -> Option<&'static [u8]> {
    None
}
