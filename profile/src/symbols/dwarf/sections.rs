//! Gives gimli the bytes of debug sections, compressed or not.

use std::cell::{Cell, OnceCell, RefCell};
use std::hash::BuildHasher;
use std::io;
use std::path::Path;
use std::sync::Arc;

use foldhash::HashMap;
use foldhash::quality::FixedState;
use gimli::{Reader as _, RunTimeEndian, SectionId};
use object::{CompressionFormat, Object, ObjectSection};
use typed_arena::Arena;

use super::Result;
use super::reader::{Contents, Reader, Section};
use crate::host::host;
use crate::symbols::binary::{Binary, debug_sections};
use crate::symbols::buffer::Buffer;
use crate::symbols::compression::{Restarts, unpack, unpack_once};
use crate::symbols::stamp::{Stamp, TriedPaths};

/// For each compressed section that has been unpacked, by its file's stamp and a hash of that file's
/// path and the section's index. Outside Linux, two files can have the same stamp.
pub(super) type AllRestarts = HashMap<(Stamp, u64), Arc<Restarts>>;

/// Owns what parsed DWARF borrows: sections, and files opened along the way.
pub(super) struct Storage<'data> {
    sections: Arena<Section<'data>>,
    files: Arena<Binary>,
    tried: &'data TriedPaths,
    pub restarts: RefCell<AllRestarts>,
    /// Whether a piece of a compressed section could not be unpacked.
    pub has_failed: Cell<bool>,
}

impl<'data> Storage<'data> {
    pub fn new(tried: &'data TriedPaths, restarts: AllRestarts) -> Self {
        let (sections, files) = (Arena::new(), Arena::new());
        Self { sections, files, tried, restarts: restarts.into(), has_failed: false.into() }
    }

    pub fn open(&self, path: &Path) -> Option<&Binary> {
        Some(self.files.alloc(self.tried.open(path, Binary::open).ok()?))
    }

    /// A function that gives the sections of `file` by the names that `name_of` has for them. A section
    /// that is missing or has no name is empty.
    pub fn sections_of(
        &'data self,
        file: &'data Binary,
        name_of: fn(SectionId) -> Option<&'static str>,
    ) -> Result<impl Fn(SectionId) -> Result<Reader<'data>>> {
        let elf = file.elf()?;
        Ok(move |id| {
            let found = self.section(file, &elf, name_of(id));
            // The cause may be a lack of memory, and split DWARF that cannot be read is no error.
            found.inspect_err(|_| self.tried.doubt())
        })
    }

    fn section(
        &'data self,
        file: &Binary,
        elf: &object::File<'data>,
        name: Option<&str>,
    ) -> Result<Reader<'data>> {
        let sections: Vec<_> = name.iter().flat_map(|name| debug_sections(elf, name)).collect();
        // With overlapping sections, a small file could have the same bytes unpacked and copied thousands of times.
        if overlap(sections.iter().filter_map(|section| section.file_range()).collect()) {
            return Err(io::Error::other("sections of one name overlap").into());
        }
        let endian =
            if elf.is_little_endian() { RunTimeEndian::Little } else { RunTimeEndian::Big };
        let contents = match &sections[..] {
            [whole] => self.contents(file, whole)?,
            // With `-fdebug-types-section`, a `.dwo` file has a section of one name for each unit.
            parts => {
                let mut joined = Buffer::default();
                for part in parts {
                    let part = Section { endian, contents: self.contents(file, part)? };
                    joined.extend_from_slice(&part.reader().to_slice()?);
                }
                Contents::Unpacked(joined)
            }
        };
        Ok(self.sections.alloc(Section { endian, contents }).reader())
    }

    fn contents(
        &'data self,
        file: &Binary,
        section: &object::Section<'data, '_>,
    ) -> Result<Contents<'data>> {
        let stored = section.compressed_data()?;
        if stored.format == CompressionFormat::None {
            return Ok(Contents::Stored(stored.data));
        }
        let place = FixedState::default().hash_one((&file.path, section.index().0));
        let (key, mut known) = (file.stamp.zip(Some(place)), self.restarts.borrow_mut());
        if let Some(restarts) = key.and_then(|key| known.get(&key)).cloned() {
            let pieces = vec![OnceCell::new(); restarts.piece_count()];
            return Ok(Contents::Packed { stored, restarts, pieces, has_failed: &self.has_failed });
        }
        if host().name_cache().is_none() {
            return Ok(Contents::Unpacked(unpack_once(stored)?));
        }
        let (bytes, restarts) = unpack(stored)?;
        known.extend(key.zip(Some(Arc::new(restarts))));
        Ok(Contents::Unpacked(bytes))
    }
}

/// Whether any two of these ranges, each an offset and a size, share a byte.
fn overlap(mut ranges: Vec<(u64, u64)>) -> bool {
    ranges.retain(|&(_, size)| size > 0);
    ranges.sort_unstable();
    ranges.windows(2).any(|pair| pair[1].0 - pair[0].0 < pair[0].1)
}

/// The name of a section in a program or its debug file, if a lookup reads it. The others describe
/// variables, types and macros, or are indexes, and are not worth decompressing.
pub(super) fn name_if_needed(id: SectionId) -> Option<&'static str> {
    use SectionId::*;
    let is_index = matches!(id, DebugAranges | DebugNames);
    let is_other = matches!(id, DebugLoc | DebugLocLists | DebugMacinfo | DebugMacro | DebugTypes);
    (!is_index && !is_other).then(|| id.name())
}
