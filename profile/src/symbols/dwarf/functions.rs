//! Finds the function around an address among a unit's entries, and the calls inlined into it there.

use std::ops::{Range, RangeInclusive};

use gimli::{Abbreviation, AttributeValue, EntriesRaw, UnitOffset};

use super::index::Spans;
use super::lines::Place;
use super::ranges::{CodeRanges, ExecutableSections, indexes_in};
use super::units::Unit;
use super::{Reader, Result};
use crate::symbols::buffer::Buffer;
use crate::symbols::table::SymbolTable;

/// A function, or one inlined copy of a function.
#[derive(Clone, Copy)]
pub(super) struct Function {
    pub entry: UnitOffset,
    /// The place of the call. It is known only for an inlined copy.
    pub called_from: Place,
    /// The number of the function into which it was inlined.
    caller: Option<usize>,
}

/// A function whose children are being read.
struct Parent {
    depth: isize,
    /// Its position in [`Functions::found`], if any of the wanted addresses is in it.
    number: Option<usize>,
}

/// A search of one unit's entries.
pub(super) struct Functions<'a, 'data> {
    unit: Unit<'a, 'data>,
    code: &'a ExecutableSections,
    symbols: &'a SymbolTable<'a>,
    sorted: &'a [u64],
    found: Buffer<Function>,
    /// For each address, the number of the innermost function so far.
    innermost: Vec<Option<usize>>,
    /// For each address, how well its outermost function agrees with the symbol table.
    agreements: Vec<Option<u8>>,
}

impl<'a, 'data> Functions<'a, 'data> {
    pub fn new(
        unit: Unit<'a, 'data>,
        code: &'a ExecutableSections,
        symbols: &'a SymbolTable<'a>,
        sorted: &'a [u64],
    ) -> Self {
        let (innermost, agreements) = (vec![None; sorted.len()], vec![None; sorted.len()]);
        Self { unit, code, symbols, sorted, found: Buffer::default(), innermost, agreements }
    }

    /// For the address at this index, the inlined calls innermost first, and then their function.
    pub fn at(&self, index: usize) -> impl Iterator<Item = Function> {
        let function = |number: Option<usize>| number.map(|number| self.found[number]);
        std::iter::successors(function(self.innermost[index]), move |inner| function(inner.caller))
    }

    /// Reads the functions that start at these `offsets`, and adds them to `spans`. Gives the offset of
    /// the first entry that was not read.
    pub fn read(&mut self, offsets: RangeInclusive<usize>, spans: &mut Spans) -> Result<usize> {
        let (unit, mut parents) = (self.unit, Vec::<Parent>::new());
        let start = UnitOffset(*offsets.start()).max(unit.header.root_offset());
        let mut entries = unit.entries_raw(Some(start))?;
        while !entries.is_empty() {
            let (entry, depth) = (entries.next_offset(), entries.next_depth());
            while parents.pop_if(|parent| parent.depth >= depth).is_some() {}
            if entry.0 > *offsets.end() && parents.iter().all(|parent| parent.number.is_none()) {
                break;
            }
            let Some(abbreviation) = entries.read_abbreviation()? else { continue };
            let is_inlined = abbreviation.tag() == gimli::DW_TAG_inlined_subroutine;
            let caller = parents.last().and_then(|parent| parent.number).filter(|_| is_inlined);
            if caller.is_none() && abbreviation.tag() != gimli::DW_TAG_subprogram {
                entries.skip_attributes(abbreviation.attributes())?;
                continue;
            }

            let (code_ranges, called_from) = read_attributes(unit, &mut entries, abbreviation)?;
            let (next, mut number) = (self.found.len(), None);
            code_ranges.for_each_live_range(unit, self.code, |range| {
                for index in indexes_in(self.sorted, &range) {
                    if !is_inlined {
                        let symbol = self.symbols.range_at(self.sorted[index]);
                        let agreement = Some(agreement(&range, symbol));
                        if agreement < self.agreements[index] {
                            continue;
                        }
                        self.agreements[index] = agreement;
                    } else if self.innermost[index] != caller {
                        continue;
                    }
                    (self.innermost[index], number) = (Some(next), Some(next));
                }
                if !is_inlined {
                    spans.add_at_offset(entry.0, range);
                }
            })?;
            if number.is_some() {
                self.found.push(Function { entry, called_from, caller });
            }
            parents.push(Parent { depth, number });
        }
        Ok(entries.next_offset().0)
    }
}

/// How well a function's range matches a symbol's: one point for the start, and one for the end.
fn agreement(function: &Range<u64>, symbol: Option<Range<u64>>) -> u8 {
    symbol.map_or(0, |it| u8::from(it.start == function.start) + u8::from(it.end == function.end))
}

/// Where a function's code is, and from where it was called.
fn read_attributes<'data>(
    unit: Unit<'_, 'data>,
    entries: &mut EntriesRaw<'_, Reader<'data>>,
    abbreviation: &Abbreviation,
) -> Result<(CodeRanges, Place)> {
    let (mut code_ranges, mut place) = (CodeRanges::default(), Place::default());
    for &specification in abbreviation.attributes() {
        let attribute = entries.read_attribute(specification)?;
        match attribute.name() {
            gimli::DW_AT_call_file => {
                // Before DWARF 5, file 0 means none.
                if let AttributeValue::FileIndex(file) = attribute.value() {
                    place.file = (file > 0 || unit.header.version() >= 5).then_some(file);
                }
            }
            gimli::DW_AT_call_line => place.line = attribute.udata_value().unwrap_or(0) as u32,
            _ => code_ranges.add_attribute(unit, &attribute)?,
        }
    }
    Ok((code_ranges, place))
}
