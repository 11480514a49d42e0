//! One ELF file: its bytes, its build ID, and how much it says about its code.

use std::fs::File;
use std::io::{self, Read, Seek};
use std::path::{Path, PathBuf};

use memmap2::{Mmap, MmapMut, MmapOptions};
use object::{Object, ObjectSection, ReadCache};

use super::process;
use super::source::SymbolDetail;
use super::stamp::Stamp;
use crate::host::host;
use crate::profile::to_hex;

/// Files up to this size are copied into memory, because reading a mapped file that someone has
/// truncated raises SIGBUS, and plugins do get rebuilt in place. A copy of a larger file would cost
/// more than the few pages of it that a lookup touches.
const LARGEST_COPY: u64 = 8 << 20;

/// The size of a 32-bit ELF header. Refusing smaller files also keeps out those in `/proc` that
/// block when read, since they claim to be empty.
const SMALLEST_ELF: u64 = 52;

/// A program, a library or a debug file. Dropping it gives its memory back to the system.
#[derive(Debug)]
pub struct Binary {
    pub(crate) path: PathBuf,
    /// In lower-case hex; empty if the file has none.
    pub(crate) build_id: String,
    pub(crate) detail: SymbolDetail,
    /// `None` if it exists only in memory.
    pub(super) stamp: Option<Stamp>,
    /// Whether any write after this was read has changed the file's stamp.
    pub(super) is_settled: bool,
    bytes: Mmap,
}

impl Binary {
    pub(crate) fn open(path: &Path) -> io::Result<Self> {
        Self::read(path, &open_elf(path)?)
    }

    /// Reads a file that is open already, and is or was at `path`.
    pub fn read(path: &Path, mut file: &File) -> io::Result<Self> {
        let metadata = file.metadata()?;
        let (size, stamp) = (metadata.len(), Stamp::of(&metadata));
        let is_settled = stamp.is_settled();
        file.rewind()?;
        let bytes = if size <= LARGEST_COPY {
            let mut copy = MmapOptions::new().len(size as usize).populate().map_anon()?;
            file.read_exact(&mut copy)?;
            copy.make_read_only()?
        } else {
            // SAFETY: the bytes must not change while mapped. The kernel refuses writes to a running
            // program, and linkers and package managers replace a file rather than rewrite it. The
            // dynamic loader relies on the same.
            unsafe { Mmap::map(file)? }
        };
        Ok(Self { stamp: Some(stamp), is_settled, ..Self::new(path, bytes)? })
    }

    /// A file that exists only in memory.
    pub fn from_image(name: &Path, image: &[u8]) -> io::Result<Self> {
        let mut copy = MmapMut::map_anon(image.len())?;
        copy.copy_from_slice(image);
        Self::new(name, copy.make_read_only()?)
    }

    fn new(path: &Path, bytes: Mmap) -> io::Result<Self> {
        let elf = parse(&bytes)?;
        let has_dwarf = debug_sections(&elf, ".debug_info").next().is_some();
        let symbols = elf.section_by_name(".symtab").and_then(|section| section.file_range());
        let detail = match (has_dwarf, symbols.is_some()) {
            (true, _) => SymbolDetail::Lines,
            (false, true) => SymbolDetail::Functions,
            (false, false) => SymbolDetail::Partial,
        };
        let build_id = to_hex(elf.build_id().ok().flatten().unwrap_or_default());
        Ok(Self { path: path.to_owned(), build_id, detail, stamp: None, is_settled: true, bytes })
    }

    pub(crate) fn elf(&self) -> io::Result<object::File<'_>> {
        parse(&self.bytes)
    }

    /// All of the file.
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// The checksum by which a `.gnu_debuglink` section identifies this file.
    pub fn crc(&self) -> u32 {
        let mut crc = flate2::Crc::new();
        crc.update(&self.bytes);
        crc.sum()
    }
}

/// The sections called `name`, which starts with `.debug_`, that have contents. GNU's older kind of
/// compression renames them to `.zdebug_`.
pub(super) fn debug_sections<'data, 'file>(
    elf: &'file object::File<'data>,
    name: &str,
) -> impl Iterator<Item = object::Section<'data, 'file>> {
    elf.sections().filter(move |section| {
        let found = section.name().unwrap_or_default();
        (found == name || found.strip_prefix(".z") == name.strip_prefix('.'))
            && section.file_range().is_some()
    })
}

/// The build ID of the file at `path`, without reading its code or debug info.
pub(super) fn read_build_id(path: &Path) -> io::Result<String> {
    build_id_of(&open_elf(path)?)
}

/// The build ID of an open ELF file, in lower-case hex. It is empty if the file has none.
pub fn build_id_of(file: &File) -> io::Result<String> {
    let file = ReadCache::new(file);
    let elf = object::File::parse(&file).map_err(damaged)?;
    Ok(to_hex(elf.build_id().map_err(damaged)?.unwrap_or_default()))
}

/// Whether a module's `path` is like `/proc/self/fd/5`, and the calling thread shares the program's
/// descriptors. The number may belong to another file by now. Opening and then closing that file would
/// release all the program's `fcntl` locks on it.
pub fn is_unsafe_to_open(path: &Path) -> bool {
    let is_in_proc = path.starts_with("/proc") && path.iter().any(|part| part == "fd");
    (is_in_proc || path.starts_with("/dev/fd")) && !host().has_private_descriptors()
}

/// Opens `path` only if it is a regular ELF file. The path may come from anyone's profile, and merely opening
/// a FIFO or a device can block or have effects.
pub fn open_elf(path: &Path) -> io::Result<File> {
    let not_elf = || io::Error::other("it is not an ELF file");
    let check = |metadata: std::fs::Metadata| match metadata.len() {
        _ if !metadata.is_file() => Err(io::Error::other("it is not a regular file")),
        ..SMALLEST_ELF => Err(not_elf()),
        _ => Ok(()),
    };
    check(path.metadata()?)?;
    let mut file = process::open_without_blocking(path)?;
    check(file.metadata()?)?;
    let mut magic = [0; 4];
    file.read_exact(&mut magic)?;
    file.rewind()?;
    if magic == object::elf::ELFMAG { Ok(file) } else { Err(not_elf()) }
}

fn parse(bytes: &[u8]) -> io::Result<object::File<'_>> {
    object::File::parse(bytes).map_err(damaged)
}

fn damaged(cause: object::Error) -> io::Error {
    io::Error::other(format!("it is cut short or damaged ({cause})"))
}
