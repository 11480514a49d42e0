//! Reads files, lines and inlined calls from DWARF, wherever the build has put it.
//!
//! A linker that drops a function, as `--gc-sections` does, cannot drop its DWARF. It gives the
//! function a tombstone for an address: 0 or 1 from GNU ld and lld, -1 or -2 on request, and from
//! gold the function's offset in its section. In a position-independent file the live code starts
//! only a few pages above zero, so what was dropped seems to lie on top of it. That is why the
//! lookup is done here and not by `addr2line`, which trusts every range. Three rules tell live
//! code from dropped code:
//!
//! 1. A range or a line sequence counts only if it begins in one of the [`ExecutableSections`].
//! 2. A unit describes only the addresses in its line sequences. A sequence starts where its
//!    section does, so this also rules out a dropped function that was not first in its section.
//! 3. If two functions of a unit still claim an address, the symbol table decides.

mod functions;
mod lines;
mod ranges;
mod sections;
mod split;
mod units;

use std::error::Error;

use gimli::{EndianSlice, RunTimeEndian, UnitType};

use super::locate::Files;
use super::table::SymbolTable;
use ranges::{CodeRanges, ExecutableSections, indexes_in};
use sections::Storage;
use split::SplitFiles;
use units::{Unit, Units};

type Reader<'data> = EndianSlice<'data, RunTimeEndian>;
type Result<T> = std::result::Result<T, Box<dyn Error>>;

/// One call that is in progress at an address. What the compiler left out is empty or zero.
#[derive(Clone, Default)]
pub(super) struct Call {
    pub symbol: String,
    pub file: String,
    pub line: u32,
}

/// For each address, the calls that are in progress there, innermost first. All but the last were
/// inlined. Also gives an error if some of the DWARF, or all of it, could not be read.
pub(super) fn calls_at(
    files: &Files,
    symbols: &SymbolTable<'_>,
    addresses: &[u64],
) -> (Vec<Vec<Call>>, Option<Box<dyn Error>>) {
    let mut sorted = addresses.to_vec();
    sorted.sort_unstable();
    sorted.dedup();
    let mut calls = vec![Vec::new(); sorted.len()];
    let error = search(files, symbols, &sorted, &mut calls).err();
    let calls_at = |address| calls[sorted.partition_point(|other| other < address)].clone();
    (addresses.iter().map(calls_at).collect(), error)
}

/// Reads each unit once, for all the addresses. A damaged unit does not stop the search.
fn search(
    files: &Files,
    symbols: &SymbolTable<'_>,
    addresses: &[u64],
    calls: &mut [Vec<Call>],
) -> Result<()> {
    let storage = Storage::default();
    let shared = files.shared_dwarf.as_ref().map(|file| Units::of(file, None, &storage));
    let units = Units::of(files.most_detailed(), shared.transpose()?, &storage)?;
    let (code, split) =
        (ExecutableSections::of(&files.most_detailed().elf()?), SplitFiles::new(files, &storage));
    let mut search = Search { code, split, symbols, addresses, calls };
    let mut outcome = Ok(());
    for header in units.headers() {
        if matches!(header.type_(), UnitType::Compilation | UnitType::Skeleton(_)) {
            let unit = units.dwarf.unit(*header).map_err(Into::into);
            outcome = outcome.and(unit.and_then(|unit| search.in_unit(units.with(&unit))));
        }
    }
    outcome
}

struct Search<'a, 'data> {
    code: ExecutableSections,
    split: SplitFiles<'data>,
    symbols: &'a SymbolTable<'a>,
    /// In ascending order.
    addresses: &'a [u64],
    /// What has been found for each address.
    calls: &'a mut [Vec<Call>],
}

impl<'data> Search<'_, 'data> {
    fn in_unit(&mut self, unit: Unit<'_, 'data>) -> Result<()> {
        if !self.may_be_in(unit)? {
            return Ok(());
        }
        let mut rows = lines::find(unit, &self.code, self.addresses)?;
        rows.retain(|&(index, _)| self.lacks_function(index));
        if rows.is_empty() {
            return Ok(());
        }
        let addresses: Vec<u64> = rows.iter().map(|&(index, _)| self.addresses[index]).collect();
        // With split DWARF the functions are in another file, but the line table is always in this one.
        let split = self.split.unit_of(unit);
        let full = split.as_ref().map_or(unit, |(units, unit)| units.with(unit));
        let chains = functions::find(full, &self.code, self.symbols, &addresses)?;

        for ((index, mut place), chain) in rows.into_iter().zip(chains) {
            let call = |symbol, place: lines::Place| Call {
                symbol,
                file: place.file.and_then(|file| lines::path_of(unit, file)).unwrap_or_default(),
                line: place.line,
            };
            let mut calls = Vec::new();
            for function in chain.iter().rev() {
                calls.push(call(full.function_name(function.entry)?, place));
                place = function.called_from;
            }
            if calls.is_empty() {
                // Assembly has lines and no functions.
                calls.push(call(String::new(), place));
            }
            self.calls[index] = calls;
        }
        Ok(())
    }

    fn lacks_function(&self, index: usize) -> bool {
        self.calls[index].iter().all(|call| call.symbol.is_empty())
    }

    /// Whether the unit is worth reading. A unit that does not say where its code is may cover any
    /// address.
    fn may_be_in(&self, unit: Unit<'_, 'data>) -> Result<bool> {
        let mut code_ranges = CodeRanges::default();
        for attribute in unit.entry(unit.header.root_offset())?.attrs() {
            code_ranges.add_attribute(unit, attribute)?;
        }
        let mut is_wanted = !code_ranges.is_stated();
        code_ranges.for_each_live_range(unit, &self.code, |range| {
            is_wanted |= indexes_in(self.addresses, &range).any(|at| self.lacks_function(at));
        })?;
        Ok(is_wanted)
    }
}
