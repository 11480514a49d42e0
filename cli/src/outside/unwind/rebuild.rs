//! Makes an ELF file out of what a process has in its memory, for a file that cannot be opened: the
//! vDSO, or a library that was deleted, which only root can still reach.
//!
//! The loaded segments have the code, the build ID, the unwind table and the exported names. The section
//! headers, by which readers find those, are not loaded. So new ones are made from the program headers.

use std::fs::File;
use std::io::Write;
use std::path::Path;

use object::elf::{self, Dyn64, FileHeader64, ProgramHeader64, SectionHeader64};
use object::read::elf::{Dyn, FileHeader, ProgramHeader};
use object::{NativeEndian as Endian, U16, U32, U64, bytes_of_slice, from_bytes_mut};
use stack_recorder_profile::internal::symbols::{MapsEntry, read_maps};

use super::memory::read_process;

type Header = FileHeader64<Endian>;
type Segment = ProgramHeader64<Endian>;

const LARGEST_FILE: u64 = 1 << 30;

/// The first is the name of the section that holds them all.
const NAMES: &str = "\0.shstrtab\0.dynstr\0.dynsym\0.eh_frame_hdr\0.eh_frame\0.note\0";

/// The tables that a linker may put after the exported symbols, whose number is not stated.
const TABLE_TAGS: [i64; 5] =
    [elf::DT_STRTAB, elf::DT_VERSYM, elf::DT_HASH, elf::DT_GNU_HASH, elf::DT_RELA];

fn to_file(bytes: &[u8]) -> Option<File> {
    let mut file = tempfile::tempfile().ok()?;
    file.write_all(bytes).ok().map(|()| file)
}

/// Our own vDSO, which is that of every 64-bit process. All of that file is in memory.
pub fn vdso() -> Option<File> {
    let mapped = read_maps(None).ok()?.find(|entry| entry.path == Path::new("[vdso]"))?.addresses;
    let mut bytes = vec![0; (mapped.end - mapped.start) as usize];
    read_process(std::process::id(), mapped.start as usize, &mut bytes);
    to_file(&bytes)
}

/// The file that the process of `thread` has `mapped`. `None` if that is not an ELF file.
pub fn from_memory(thread: u32, mapped: &MapsEntry) -> Option<File> {
    let is_same = |other: &MapsEntry| (other.device, other.inode) == (mapped.device, mapped.inode);
    let parts = Vec::from_iter(read_maps(Some(thread)).ok()?.filter(is_same));
    let is_start =
        |part: &&MapsEntry| part.file_offset == 0 && part.addresses.start <= mapped.addresses.start;
    let start = parts.iter().rfind(is_start)?.addresses.start;

    let mut first_page = vec![0; 4096];
    read_process(thread, start as usize, &mut first_page);
    let segments = Header::parse(&*first_page).ok()?.program_headers(Endian, &*first_page).ok()?;
    let loaded = || segments.iter().filter(|it| it.p_type(Endian) == elf::PT_LOAD);
    let bias = start.wrapping_sub(loaded().next()?.p_vaddr(Endian));
    let mut bytes = first_page.clone();
    for segment in loaded() {
        let (offset, size) = segment.file_range(Endian);
        let end = offset.checked_add(size).filter(|&end| end <= LARGEST_FILE)? as usize;
        bytes.resize(bytes.len().max(end), 0);
        let address = segment.p_vaddr(Endian).wrapping_add(bias) as usize;
        read_process(thread, address, &mut bytes[offset as usize..end]);
    }

    let mut sections = vec![section("", elf::SHT_NULL, (0, 0, 0))];
    sections.push(section(
        ".shstrtab",
        elf::SHT_STRTAB,
        (0, bytes.len() as u64, NAMES.len() as u64),
    ));
    sections.extend(exports(segments, &bytes, bias).into_iter().flatten());
    sections.extend(unwind_table(segments, &bytes).into_iter().flatten());
    for note in segments.iter().filter(|it| it.p_type(Endian) == elf::PT_NOTE) {
        let sh_addralign = note.p_align;
        sections
            .push(SectionHeader64 { sh_addralign, ..section(".note", elf::SHT_NOTE, place(note)) });
    }
    bytes.extend(NAMES.as_bytes());
    bytes.resize(bytes.len().next_multiple_of(8), 0);
    let sections_offset = bytes.len() as u64;
    bytes.extend(bytes_of_slice(&sections));
    let (header, _) = from_bytes_mut::<Header>(&mut bytes).ok()?;
    header.e_shoff = U64::new(Endian, sections_offset);
    header.e_shentsize = U16::new(Endian, size_of::<SectionHeader64<Endian>>() as u16);
    (header.e_shnum, header.e_shstrndx) =
        (U16::new(Endian, sections.len() as u16), U16::new(Endian, 1));
    to_file(&bytes)
}

/// An address, an offset in the file and a size.
type Place = (u64, u64, u64);

fn place(segment: &Segment) -> Place {
    (segment.p_vaddr(Endian), segment.p_offset(Endian), segment.p_filesz(Endian))
}

/// From `address` to the end of its segment.
fn place_from(segments: &[Segment], address: u64) -> Option<Place> {
    let mut loaded = segments.iter().filter(|it| it.p_type(Endian) == elf::PT_LOAD).map(place);
    loaded.find_map(|(start, offset, size)| {
        let skipped = address.checked_sub(start).filter(|&skipped| skipped < size)?;
        Some((address, offset + skipped, size - skipped))
    })
}

fn section(name: &str, kind: u32, (address, offset, size): Place) -> SectionHeader64<Endian> {
    let name = NAMES.find(&format!("{name}\0")).unwrap_or(0);
    let (word, long) = (|it| U32::new(Endian, it), |it| U64::new(Endian, it));
    SectionHeader64 {
        sh_name: word(name as u32),
        sh_type: word(kind),
        sh_flags: long(0),
        sh_addr: long(address),
        sh_offset: long(offset),
        sh_size: long(size),
        // The symbols' names are in the third section.
        sh_link: word(if kind == elf::SHT_DYNSYM { 2 } else { 0 }),
        sh_info: word(0),
        sh_addralign: long(1),
        sh_entsize: long(0),
    }
}

fn exports(segments: &[Segment], bytes: &[u8], bias: u64) -> Option<[SectionHeader64<Endian>; 2]> {
    let tags: &[Dyn64<Endian>] =
        segments.iter().find_map(|it| it.dynamic(Endian, bytes).ok()?)?;
    let value = |tag| tags.iter().find(|it| it.d_tag(Endian) == tag).map(|it| it.d_val(Endian));
    // glibc's loader has added the bias to these, and musl's has not.
    let address = |tag| value(tag).map(|address| address.checked_sub(bias).unwrap_or(address));
    let (names, names_offset, _) = place_from(segments, address(elf::DT_STRTAB)?)?;
    let (symbols, symbols_offset, _) = place_from(segments, address(elf::DT_SYMTAB)?)?;
    let end = TABLE_TAGS.into_iter().filter_map(address).filter(|&it| it > symbols).min()?;
    let size = (end - symbols) - (end - symbols) % size_of::<elf::Sym64<Endian>>() as u64;
    Some([
        section(".dynstr", elf::SHT_STRTAB, (names, names_offset, value(elf::DT_STRSZ)?)),
        section(".dynsym", elf::SHT_DYNSYM, (symbols, symbols_offset, size)),
    ])
}

fn unwind_table(segments: &[Segment], bytes: &[u8]) -> Option<[SectionHeader64<Endian>; 2]> {
    let header = segments.iter().find(|it| it.p_type(Endian) == elf::PT_GNU_EH_FRAME)?;
    let bases = gimli::BaseAddresses::default().set_eh_frame_hdr(header.p_vaddr(Endian));
    let parsed = gimli::EhFrameHdr::new(header.data(Endian, bytes).ok()?, gimli::NativeEndian);
    let entries = parsed.parse(&bases, 8).ok()?.eh_frame_ptr().direct().ok()?;
    Some([
        section(".eh_frame_hdr", elf::SHT_PROGBITS, place(header)),
        section(".eh_frame", elf::SHT_PROGBITS, place_from(segments, entries)?),
    ])
}
