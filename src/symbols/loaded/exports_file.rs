//! Makes a small ELF file of a module's exported symbols, so that the usual ELF lookup can read them.

use object::elf::{self, FileHeader64, ProgramHeader64, SectionHeader64};
use object::{NativeEndian, U16, U32, U64, bytes_of, bytes_of_slice};

use crate::unwind::modules::KnownModule;

type Header = FileHeader64<NativeEndian>;
type Segment = ProgramHeader64<NativeEndian>;
type Section = SectionHeader64<NativeEndian>;

/// The index of the string table. It has the symbols' names, and also serves for the sections' names,
/// which are all empty.
const NAMES: u16 = 1;

/// The file has the module's build ID, says where its code is, and holds none of that code.
pub(super) fn of(module: &KnownModule) -> Option<Vec<u8>> {
    let (exports, id) = (module.exports()?, module.build_id());
    let note_header = [4, id.len() as u32, elf::NT_GNU_BUILD_ID].map(u32::to_ne_bytes);
    let note = [note_header.as_flattened(), b"GNU\0", id].concat();

    let mut file = vec![0; size_of::<Header>()];
    append(&mut file, bytes_of(&code_segment(module)));
    let mut section = |kind, contents: &[u8]| Section {
        sh_type: elf_u32(kind),
        sh_offset: elf_u64(append(&mut file, contents)),
        sh_size: elf_u64(contents.len() as u64),
        sh_link: elf_u32(if kind == elf::SHT_DYNSYM { NAMES.into() } else { 0 }),
        sh_addralign: elf_u64(4),
        ..zeroed()
    };
    let sections = [
        zeroed(),
        section(elf::SHT_STRTAB, &exports.names),
        section(elf::SHT_DYNSYM, &exports.symbols),
        section(elf::SHT_NOTE, &note),
    ];

    let mut header = Header {
        e_type: elf_u16(elf::ET_DYN),
        e_version: elf_u32(elf::EV_CURRENT.into()),
        e_phoff: elf_u64(size_of::<Header>() as u64),
        e_shoff: elf_u64(append(&mut file, bytes_of_slice(&sections))),
        e_ehsize: elf_u16(size_of::<Header>() as u16),
        e_phentsize: elf_u16(size_of::<Segment>() as u16),
        e_phnum: elf_u16(1),
        e_shentsize: elf_u16(size_of::<Section>() as u16),
        e_shnum: elf_u16(sections.len() as u16),
        e_shstrndx: elf_u16(NAMES),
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

fn code_segment(module: &KnownModule) -> Segment {
    let code = module.describe();
    Segment {
        p_type: elf_u32(elf::PT_LOAD),
        p_flags: elf_u32(elf::PF_R | elf::PF_X),
        p_offset: elf_u64(code.file_offset),
        p_vaddr: elf_u64(code.start.wrapping_sub(module.image.bias as u64)),
        p_filesz: elf_u64(code.limit - code.start),
        p_memsz: elf_u64(code.limit - code.start),
        ..zeroed()
    }
}

/// Appends `bytes` at a multiple of eight, and gives that offset.
fn append(file: &mut Vec<u8>, bytes: &[u8]) -> u64 {
    let offset = file.len().next_multiple_of(8);
    file.resize(offset, 0);
    file.extend(bytes);
    offset as u64
}

fn zeroed<T: object::Pod>() -> T {
    // SAFETY: `Pod` promises that every bit pattern is a valid value, all zeros included.
    unsafe { std::mem::zeroed() }
}

fn elf_u16(value: u16) -> U16<NativeEndian> {
    U16::new(NativeEndian, value)
}

fn elf_u32(value: u32) -> U32<NativeEndian> {
    U32::new(NativeEndian, value)
}

fn elf_u64(value: u64) -> U64<NativeEndian> {
    U64::new(NativeEndian, value)
}
