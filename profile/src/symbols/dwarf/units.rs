//! A file's compilation units, and the references from one to another that lead to a name.

use std::cell::{Cell, RefCell};
use std::ops::Deref;
use std::rc::Rc;
use std::sync::Arc;

use foldhash::HashMap;
use gimli::{
    Abbreviations, AttributeValue, DebugAbbrevOffset, DebugInfoOffset, UnitHeader, UnitOffset,
    UnitRef,
};

use super::Result;
use super::reader::Reader;
use super::sections::{Storage, name_if_needed};
use crate::symbols::binary::Binary;
use crate::symbols::buffer::Buffer;

/// More references than lie between any function and its name. In a damaged file they may form a
/// loop.
const MAX_REFERENCES: usize = 16;

/// The most abbreviation tables that are held at once. Each takes tens of kilobytes of the heap.
const MAX_TABLES: usize = 32;

type ParsedUnit<'data> = gimli::Unit<Reader<'data>>;

pub(super) struct Units<'data> {
    pub dwarf: Arc<gimli::Dwarf<Reader<'data>>>,
    /// The offset of each unit, in ascending order. A unit's number is its position here.
    starts: Arc<Buffer<usize>>,
    /// The table of the unit that was parsed last, which the next one may share.
    last_table: Cell<Option<(DebugAbbrevOffset, Arc<Abbreviations>)>>,
    /// The tables of the units in `referred`.
    tables: RefCell<HashMap<DebugAbbrevOffset, Arc<Abbreviations>>>,
    /// The units that others have referred to, by number.
    referred: RefCell<HashMap<usize, Option<Rc<ParsedUnit<'data>>>>>,
    /// The units of the file into which dwz moved what several files have in common.
    shared: Option<Box<Units<'data>>>,
}

impl<'data> Units<'data> {
    /// The units of a program or of its debug file. `starts` is filled in, unless it is known.
    pub fn of(
        file: &'data Binary,
        shared: Option<Self>,
        storage: &'data Storage<'data>,
        starts: &mut Option<Arc<Buffer<usize>>>,
    ) -> Result<Self> {
        let mut dwarf = gimli::Dwarf::load(storage.sections_of(file, name_if_needed)?)?;
        dwarf.sup = shared.as_ref().map(|shared| Arc::clone(&shared.dwarf));
        Ok(Self { shared: shared.map(Box::new), ..Self::new(dwarf, starts)? })
    }

    #[expect(clippy::arc_with_non_send_sync, reason = "gimli asks for an `Arc`")]
    pub fn new(
        dwarf: gimli::Dwarf<Reader<'data>>,
        starts: &mut Option<Arc<Buffer<usize>>>,
    ) -> Result<Self> {
        let starts = match starts {
            Some(known) => known.clone(),
            None => {
                let (mut headers, mut found) = (dwarf.units(), Buffer::default());
                while let Some(header) = headers.next()? {
                    found.push(header.offset().0);
                }
                starts.insert(Arc::new(found)).clone()
            }
        };
        let (last_table, tables, referred) = Default::default();
        Ok(Self { dwarf: Arc::new(dwarf), starts, last_table, tables, referred, shared: None })
    }

    pub fn count(&self) -> usize {
        self.starts.len()
    }

    pub fn header(&self, number: usize) -> Result<UnitHeader<Reader<'data>>> {
        Ok(self.dwarf.debug_info.header_from_offset(DebugInfoOffset(self.starts[number]))?)
    }

    pub fn parse(&self, header: UnitHeader<Reader<'data>>) -> Result<ParsedUnit<'data>> {
        let offset = header.debug_abbrev_offset();
        let last = self.last_table.take().filter(|(last, _)| *last == offset).map(|it| it.1);
        let known = last.or_else(|| self.tables.borrow().get(&offset).cloned());
        let table = known.map_or_else(|| self.dwarf.abbreviations(&header), Ok)?;
        self.last_table.set(Some((offset, table.clone())));
        Ok(ParsedUnit::new_with_abbreviations(&self.dwarf, header, table)?)
    }

    /// Pairs `unit`, which must be one of these units, with this file.
    pub fn with<'a>(&'a self, unit: &'a ParsedUnit<'data>) -> Unit<'a, 'data> {
        Unit { unit: unit.unit_ref(&self.dwarf), file: self }
    }

    fn entry_at(&self, offset: DebugInfoOffset) -> Option<(Rc<ParsedUnit<'data>>, UnitOffset)> {
        let number = self.starts.partition_point(|&start| start <= offset.0).checked_sub(1)?;
        let known = self.referred.borrow().get(&number).cloned();
        let unit = known.unwrap_or_else(|| {
            let unit = self.header(number).and_then(|header| self.parse(header)).ok();
            // Only names are read from it, and its list of files is large.
            let unit = unit.map(|unit| Rc::new(ParsedUnit { line_program: None, ..unit }));
            let (mut tables, mut referred) = (self.tables.borrow_mut(), self.referred.borrow_mut());
            if tables.len() == MAX_TABLES {
                tables.clear();
                referred.clear();
            }
            let table = |it: &Rc<ParsedUnit<'_>>| {
                (it.header.debug_abbrev_offset(), it.abbreviations.clone())
            };
            tables.extend(unit.as_ref().map(table));
            referred.insert(number, unit.clone());
            unit
        })?;
        let offset = offset.to_unit_offset(&unit.header)?;
        Some((unit, offset))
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

impl<'data> Unit<'_, 'data> {
    /// The linker's name for the function at `offset`, or else its name in the source.
    pub fn function_name(self, offset: UnitOffset) -> Result<Option<Reader<'data>>> {
        self.name_within(offset, MAX_REFERENCES)
    }

    fn name_within(self, offset: UnitOffset, references: usize) -> Result<Option<Reader<'data>>> {
        use gimli::{DW_AT_MIPS_linkage_name, DW_AT_linkage_name, DW_AT_name};

        let Some(references) = references.checked_sub(1) else { return Ok(None) };
        let entry = self.entry(offset)?;
        let text = |name| self.attr_string(entry.attr_value(name)?).ok();
        let names = [DW_AT_linkage_name, DW_AT_MIPS_linkage_name, DW_AT_name];
        if let Some(name) = names.into_iter().find_map(text) {
            return Ok(Some(name));
        }
        let origin = entry.attr_value(gimli::DW_AT_abstract_origin);
        let origin = origin.or_else(|| entry.attr_value(gimli::DW_AT_specification));
        let (file, offset) = match (origin, &self.file.shared) {
            (Some(AttributeValue::UnitRef(offset)), _) => {
                return self.name_within(offset, references);
            }
            (Some(AttributeValue::DebugInfoRef(offset)), _) => (self.file, offset),
            (Some(AttributeValue::DebugInfoRefSup(offset)), Some(shared)) => (&**shared, offset),
            _ => return Ok(None),
        };
        let Some((unit, offset)) = file.entry_at(offset) else { return Ok(None) };
        file.with(&unit).name_within(offset, references)
    }
}
