//! A file's compilation units, and the references from one to another that lead to a name.

use std::cell::OnceCell;
use std::ops::Deref;
use std::sync::Arc;

use gimli::{AttributeValue, DebugInfoOffset, UnitHeader, UnitOffset, UnitRef};

use super::sections::Storage;
use super::{Reader, Result};
use crate::symbols::binary::Binary;

/// More references than lie between any function and its name. In a damaged file they may form a
/// loop.
const MAX_REFERENCES: usize = 16;

type ParsedUnit<'data> = gimli::Unit<Reader<'data>>;

pub(super) struct Units<'data> {
    pub dwarf: Arc<gimli::Dwarf<Reader<'data>>>,
    /// In the order of their offsets. A unit is parsed and kept once another unit has referred to it.
    units: Vec<(UnitHeader<Reader<'data>>, OnceCell<Option<ParsedUnit<'data>>>)>,
    /// The units of the file into which dwz moved what several files have in common.
    shared: Option<Box<Units<'data>>>,
}

impl<'data> Units<'data> {
    /// The units of a program or of its debug file.
    pub fn of(file: &'data Binary, shared: Option<Self>, storage: &'data Storage) -> Result<Self> {
        let elf = file.elf()?;
        let mut dwarf = gimli::Dwarf::load(|id| storage.linked_section(&elf, id))?;
        dwarf.sup = shared.as_ref().map(|shared| Arc::clone(&shared.dwarf));
        dwarf.populate_abbreviations_cache(gimli::AbbreviationsCacheStrategy::Duplicates);
        Ok(Self { shared: shared.map(Box::new), ..Self::new(dwarf)? })
    }

    pub fn new(dwarf: gimli::Dwarf<Reader<'data>>) -> Result<Self> {
        let (mut headers, mut units) = (dwarf.units(), Vec::new());
        while let Some(header) = headers.next()? {
            units.push((header, OnceCell::new()));
        }
        Ok(Self { dwarf: Arc::new(dwarf), units, shared: None })
    }

    pub fn headers(&self) -> impl Iterator<Item = &UnitHeader<Reader<'data>>> {
        self.units.iter().map(|(header, _)| header)
    }

    /// Pairs `unit`, which must be one of these units, with this file.
    pub fn with<'a>(&'a self, unit: &'a ParsedUnit<'data>) -> Unit<'a, 'data> {
        Unit { unit: unit.unit_ref(&self.dwarf), file: self }
    }

    fn entry_at(&self, offset: DebugInfoOffset) -> Option<(Unit<'_, 'data>, UnitOffset)> {
        let after = self.units.partition_point(|(header, _)| header.offset().0 <= offset.0);
        let (header, parsed) = self.units[..after].last()?;
        let unit = parsed.get_or_init(|| self.dwarf.unit(*header).ok()).as_ref()?;
        Some((self.with(unit), offset.to_unit_offset(header)?))
    }
}

/// A unit, with the file that it is in.
#[derive(Clone, Copy)]
pub(super) struct Unit<'a, 'data> {
    unit: UnitRef<'a, Reader<'data>>,
    file: &'a Units<'data>,
}

impl<'a, 'data> Deref for Unit<'a, 'data> {
    type Target = UnitRef<'a, Reader<'data>>;

    fn deref(&self) -> &Self::Target {
        &self.unit
    }
}

impl Unit<'_, '_> {
    /// The linker's name for the function at `offset`, or else its name in the source, or nothing.
    pub fn function_name(self, offset: UnitOffset) -> Result<String> {
        use gimli::{DW_AT_MIPS_linkage_name, DW_AT_linkage_name, DW_AT_name};

        let mut next = Some((self, offset));
        for _ in 0..MAX_REFERENCES {
            let Some((unit, offset)) = next else { break };
            let entry = unit.entry(offset)?;
            let text = |name| unit.attr_string(entry.attr_value(name)?).ok();
            let names = [DW_AT_linkage_name, DW_AT_MIPS_linkage_name, DW_AT_name];
            if let Some(name) = names.into_iter().find_map(text) {
                return Ok(name.to_string_lossy().into_owned());
            }
            let origin = entry.attr_value(gimli::DW_AT_abstract_origin);
            next = match origin.or_else(|| entry.attr_value(gimli::DW_AT_specification)) {
                Some(AttributeValue::UnitRef(offset)) => Some((unit, offset)),
                Some(AttributeValue::DebugInfoRef(offset)) => unit.file.entry_at(offset),
                Some(AttributeValue::DebugInfoRefSup(offset)) => {
                    unit.file.shared.as_ref().and_then(|shared| shared.entry_at(offset))
                }
                _ => None,
            };
        }
        Ok(String::new())
    }
}
