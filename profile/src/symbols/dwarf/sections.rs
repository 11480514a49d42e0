//! Gives gimli the bytes of debug sections, compressed or not.

use std::io;
use std::path::Path;

use gimli::{EndianSlice, RunTimeEndian, SectionId};
use object::{Object, ObjectSection};
use typed_arena::Arena;

use super::{Reader, Result};
use crate::symbols::binary::{Binary, debug_sections};
use crate::symbols::compression::unpack;

/// Owns what parsed DWARF borrows: decompressed sections, and files opened along the way.
#[derive(Default)]
pub(super) struct Storage {
    sections: Arena<Vec<u8>>,
    files: Arena<Binary>,
}

impl Storage {
    pub fn open(&self, path: &Path) -> Option<&Binary> {
        Some(self.files.alloc(Binary::open(path).ok()?))
    }

    /// A section of a program or of its debug file.
    pub fn linked_section<'data>(
        &'data self,
        elf: &object::File<'data>,
        id: SectionId,
    ) -> Result<Reader<'data>> {
        self.section(elf, is_needed(id).then(|| id.name()))
    }

    /// The section with this name. It is empty if there is none.
    pub fn section<'data>(
        &'data self,
        elf: &object::File<'data>,
        name: Option<&str>,
    ) -> Result<Reader<'data>> {
        let sections: Vec<_> = name.iter().flat_map(|name| debug_sections(elf, name)).collect();
        // With overlapping sections, a small file could have the same bytes unpacked and copied thousands of times.
        if overlap(sections.iter().filter_map(|section| section.file_range()).collect()) {
            return Err(io::Error::other("sections of one name overlap").into());
        }
        let mut parts = Vec::new();
        for section in sections {
            let stored = section.compressed_data()?;
            parts.push(unpack(stored)?.map_or(stored.data, |bytes| self.sections.alloc(bytes)));
        }
        // With `-fdebug-types-section`, a `.dwo` file has a section of one name for each unit.
        let bytes = match parts[..] {
            [whole] => whole,
            _ => self.sections.alloc(parts.concat()),
        };
        Ok(reader(elf, bytes))
    }
}

/// Whether any two of these ranges, each an offset and a size, share a byte.
fn overlap(mut ranges: Vec<(u64, u64)>) -> bool {
    ranges.retain(|&(_, size)| size > 0);
    ranges.sort_unstable();
    ranges.windows(2).any(|pair| pair[1].0 - pair[0].0 < pair[0].1)
}

/// Whether a lookup reads this section. The others describe variables, types and macros, or are
/// indexes, and are not worth decompressing.
fn is_needed(id: SectionId) -> bool {
    use SectionId::*;
    let is_index = matches!(id, DebugAranges | DebugNames);
    !is_index && !matches!(id, DebugLoc | DebugLocLists | DebugMacinfo | DebugMacro | DebugTypes)
}

pub(super) fn reader<'data>(elf: &object::File<'_>, bytes: &'data [u8]) -> Reader<'data> {
    let endian = if elf.is_little_endian() { RunTimeEndian::Little } else { RunTimeEndian::Big };
    EndianSlice::new(bytes, endian)
}
