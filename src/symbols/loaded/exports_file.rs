//! Makes a small ELF file of a module's exported symbols, so that they are read like any file's.

use object::elf::{self, FileHeader64, ProgramHeader64, SectionHeader64};
use object::{NativeEndian, U16, U32, U64, bytes_of, bytes_of_slice};

use crate::unwind::modules::Known;

type Header = FileHeader64<NativeEndian>;
type Segment = ProgramHeader64<NativeEndian>;
type Section = SectionHeader64<NativeEndian>;

/// The section that has the symbols' names. The other sections' names are empty, and so in it too.
const NAMES: u16 = 1;

/// The file has the module's build ID, says where its code is, and holds none of that code.
pub(super) fn of(module: &Known) -> Option<Vec<u8>> {
    let (exports, id) = (module.exports()?, module.build_id());
    let note_header = [4, id.len() as u32, elf::NT_GNU_BUILD_ID].map(u32::to_ne_bytes);
    let note = [note_header.as_flattened(), b"GNU\0", id].concat();

    let mut file = vec![0; size_of::<Header>()];
    append(&mut file, bytes_of(&code_segment(module)));
    let mut section = |kind, contents: &[u8]| Section {
        sh_type: word(kind),
        sh_offset: long(append(&mut file, contents)),
        sh_size: long(contents.len() as u64),
        sh_link: word(if kind == elf::SHT_DYNSYM { NAMES.into() } else { 0 }),
        sh_addralign: long(4),
        ..zeroed()
    };
    let sections = [
        zeroed(),
        section(elf::SHT_STRTAB, &exports.names),
        section(elf::SHT_DYNSYM, &exports.symbols),
        section(elf::SHT_NOTE, &note),
    ];

    let mut header = Header {
        e_type: half(elf::ET_DYN),
        e_version: word(elf::EV_CURRENT.into()),
        e_phoff: long(size_of::<Header>() as u64),
        e_shoff: long(append(&mut file, bytes_of_slice(&sections))),
        e_ehsize: half(size_of::<Header>() as u16),
        e_phentsize: half(size_of::<Segment>() as u16),
        e_phnum: half(1),
        e_shentsize: half(size_of::<Section>() as u16),
        e_shnum: half(sections.len() as u16),
        e_shstrndx: half(NAMES),
        ..zeroed()
    };
    header.e_ident.magic = elf::ELFMAG;
    header.e_ident.class = elf::ELFCLASS64;
    header.e_ident.data =
        if cfg!(target_endian = "little") { elf::ELFDATA2LSB } else { elf::ELFDATA2MSB };
    header.e_ident.version = elf::EV_CURRENT;
    file[..size_of::<Header>()].copy_from_slice(bytes_of(&header));
    Some(file)
}

fn code_segment(module: &Known) -> Segment {
    let code = module.describe();
    Segment {
        p_type: word(elf::PT_LOAD),
        p_flags: word(elf::PF_R | elf::PF_X),
        p_offset: long(code.file_offset),
        p_vaddr: long(code.start.wrapping_sub(module.image.bias as u64)),
        p_filesz: long(code.limit - code.start),
        p_memsz: long(code.limit - code.start),
        ..zeroed()
    }
}

/// Gives the offset, which is aligned, at which `bytes` were put.
fn append(file: &mut Vec<u8>, bytes: &[u8]) -> u64 {
    let offset = file.len().next_multiple_of(8);
    file.resize(offset, 0);
    file.extend(bytes);
    offset as u64
}

fn zeroed<T: object::Pod>() -> T {
    // SAFETY: any bytes are a valid `Pod`.
    unsafe { std::mem::zeroed() }
}

fn half(value: u16) -> U16<NativeEndian> {
    U16::new(NativeEndian, value)
}

fn word(value: u32) -> U32<NativeEndian> {
    U32::new(NativeEndian, value)
}

fn long(value: u64) -> U64<NativeEndian> {
    U64::new(NativeEndian, value)
}
