//! Finds the function around an address among a unit's entries, and the calls inlined into it there.

use std::ops::Range;

use gimli::{Abbreviation, AttributeValue, EntriesRaw, UnitOffset};

use super::lines::Place;
use super::ranges::{CodeRanges, ExecutableSections, indexes_in};
use super::units::Unit;
use super::{Reader, Result};
use crate::symbols::table::SymbolTable;

/// A function, or one inlined copy of a function.
#[derive(Clone, Copy)]
pub(super) struct Function {
    pub entry: UnitOffset,
    /// The place of the call. It is known only for an inlined copy.
    pub called_from: Place,
}

/// A function whose children are being read.
struct Parent {
    entry: UnitOffset,
    depth: isize,
    /// Whether any of the wanted addresses is in it.
    has_addresses: bool,
}

/// For each of the `sorted` addresses, its function and then the inlined calls, outermost first.
pub(super) fn find(
    unit: Unit<'_, '_>,
    code: &ExecutableSections,
    symbols: &SymbolTable<'_>,
    sorted: &[u64],
) -> Result<Vec<Vec<Function>>> {
    let mut chains = vec![Vec::<Function>::new(); sorted.len()];
    // How well the function at the head of each chain agrees with the symbol table.
    let mut agreements = vec![None; sorted.len()];
    let mut parents = Vec::<Parent>::new();
    let mut entries = unit.entries_raw(None)?;
    while !entries.is_empty() {
        let (entry, depth) = (entries.next_offset(), entries.next_depth());
        let Some(abbreviation) = entries.read_abbreviation()? else { continue };
        while parents.pop_if(|parent| parent.depth >= depth).is_some() {}
        let is_inlined = abbreviation.tag() == gimli::DW_TAG_inlined_subroutine;
        if !is_inlined && abbreviation.tag() != gimli::DW_TAG_subprogram {
            entries.skip_attributes(abbreviation.attributes())?;
            continue;
        }
        let caller = parents.last().filter(|parent| parent.has_addresses).map(|it| it.entry);
        if is_inlined && caller.is_none() {
            entries.skip_attributes(abbreviation.attributes())?;
            continue;
        }

        let (code_ranges, called_from) = read_attributes(unit, &mut entries, abbreviation)?;
        let mut has_addresses = false;
        code_ranges.for_each_live_range(unit, code, |range| {
            for index in indexes_in(sorted, &range) {
                let chain = &mut chains[index];
                if !is_inlined {
                    let agreement = Some(agreement(&range, symbols.range_at(sorted[index])));
                    if agreement < agreements[index] {
                        continue;
                    }
                    agreements[index] = agreement;
                    chain.clear();
                } else if chain.last().map(|function| function.entry) != caller {
                    continue;
                }
                chain.push(Function { entry, called_from });
                has_addresses = true;
            }
        })?;
        parents.push(Parent { entry, depth, has_addresses });
    }
    Ok(chains)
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
