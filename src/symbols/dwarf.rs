//! Reads files, lines and inlined calls from DWARF, wherever the build has put it.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use addr2line::gimli::{self, EndianSlice, RunTimeEndian, SectionId};
use addr2line::{Context, LookupContinuation, LookupResult, SplitDwarfLoad};
use object::{Object, ObjectSection};
use typed_arena::Arena;

use super::binary::Binary;
use super::compression::unpack;

type Reader<'data> = EndianSlice<'data, RunTimeEndian>;
type Result<T> = std::result::Result<T, Box<dyn Error>>;

/// Owns what parsed DWARF borrows: decompressed sections, and files opened along the way.
#[derive(Default)]
pub(super) struct Storage {
    sections: Arena<Vec<u8>>,
    files: Arena<Binary>,
}

/// One call that is in progress at an address. What the compiler left out is empty or zero.
#[derive(Default)]
pub(super) struct Call {
    pub symbol: String,
    pub file: String,
    pub line: u32,
}

/// One file's debug info, parsed only as far as lookups have needed.
pub(super) struct Dwarf<'data> {
    context: Context<Reader<'data>>,
    package: Option<gimli::DwarfPackage<Reader<'data>>>,
    storage: &'data Storage,
}

impl<'data> Dwarf<'data> {
    /// `shared` is the file into which dwz moved common parts; `package` is the `.dwp` file.
    pub fn read(
        file: &'data Binary,
        shared: Option<&'data Binary>,
        package: Option<&'data Binary>,
        storage: &'data Storage,
    ) -> Result<Self> {
        let elf = file.elf()?;
        let mut dwarf = gimli::Dwarf::load(|id| storage.linked_section(&elf, id))?;
        if let Some(shared) = shared {
            let elf = shared.elf()?;
            dwarf.load_sup(|id| storage.linked_section(&elf, id))?;
        }
        dwarf.populate_abbreviations_cache(gimli::AbbreviationsCacheStrategy::Duplicates);
        let package = package.and_then(|package| {
            let elf = package.elf().ok()?;
            let section = |id: SectionId| storage.section(&elf, id.dwo_name());
            gimli::DwarfPackage::load(section, reader(&elf, &[])).ok()
        });
        Ok(Self { context: Context::from_dwarf(dwarf)?, package, storage })
    }

    /// The calls at `address`, innermost first. All but the last were inlined.
    pub fn calls_at(&self, address: u64) -> Result<Vec<Call>> {
        let mut lookup = self.context.find_frames(address);
        let mut frames = loop {
            lookup = match lookup {
                LookupResult::Output(frames) => break frames?,
                LookupResult::Load { load, continuation } => {
                    continuation.resume(self.split_unit(&load).map(Arc::new))
                }
            };
        };
        let mut calls = Vec::new();
        while let Some(frame) = frames.next()? {
            let location = frame.location.as_ref();
            calls.push(Call {
                symbol: frame.function.map(|f| f.name.to_string_lossy().into()).unwrap_or_default(),
                file: location.and_then(|location| location.file).unwrap_or_default().to_owned(),
                line: location.and_then(|location| location.line).unwrap_or(0),
            });
        }
        Ok(calls)
    }

    /// The part of a compilation unit that was split off into the package or a `.dwo` file.
    fn split_unit(
        &self,
        load: &SplitDwarfLoad<Reader<'data>>,
    ) -> Option<gimli::Dwarf<Reader<'data>>> {
        if let Some(package) = &self.package
            && let Ok(Some(unit)) = package.find_cu(load.dwo_id, &load.parent)
        {
            return Some(unit);
        }
        let text = |path: Reader<'_>| PathBuf::from(&*path.to_string_lossy());
        let path = load.comp_dir.map(text).unwrap_or_default().join(text(load.path?));
        let elf = self.storage.open(&path)?.elf().ok()?;
        let mut dwarf = gimli::Dwarf::load(|id| self.storage.section(&elf, id.dwo_name())).ok()?;
        let unit = dwarf.unit(dwarf.units().next().ok()??).ok()?;
        (unit.dwo_id == Some(load.dwo_id)).then(|| {
            dwarf.make_dwo(&load.parent);
            dwarf
        })
    }
}

impl Storage {
    fn open(&self, path: &Path) -> Option<&Binary> {
        Some(self.files.alloc(Binary::open(path).ok()?))
    }

    /// A section of a program or of its debug file.
    fn linked_section<'data>(
        &'data self,
        elf: &object::File<'data>,
        id: SectionId,
    ) -> Result<Reader<'data>> {
        use SectionId::*;
        // These describe variables, types and macros: large, and not worth decompressing.
        let unused =
            matches!(id, DebugLoc | DebugLocLists | DebugMacinfo | DebugMacro | DebugTypes);
        self.section(elf, (!unused).then(|| id.name()))
    }

    fn section<'data>(
        &'data self,
        elf: &object::File<'data>,
        name: Option<&str>,
    ) -> Result<Reader<'data>> {
        let section = name.and_then(|name| elf.section_by_name(name));
        let bytes = match section.map(|section| section.compressed_data()).transpose()? {
            None => &[],
            Some(stored) => unpack(stored)?.map_or(stored.data, |bytes| self.sections.alloc(bytes)),
        };
        Ok(reader(elf, bytes))
    }
}

fn reader<'data>(elf: &object::File<'_>, bytes: &'data [u8]) -> Reader<'data> {
    let endian = if elf.is_little_endian() { RunTimeEndian::Little } else { RunTimeEndian::Big };
    EndianSlice::new(bytes, endian)
}
