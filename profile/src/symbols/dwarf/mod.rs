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
//!
//! The first search of a file goes through all its units, and leaves an [`Index`] for later ones.

mod functions;
mod index;
mod line_program;
mod lines;
mod ranges;
mod reader;
mod sections;
mod split;
mod units;

use std::error::Error;

use foldhash::HashMap;
use gimli::{Reader as _, UnitType};

use super::locate::Files;
use super::names::{EMPTY, Names};
use super::table::SymbolTable;
use functions::Functions;
pub(super) use index::Index;
use index::{Inside, Insides, Spans};
use lines::Lines;
use ranges::{CodeRanges, ExecutableSections, indexes_in};
use reader::Reader;
use sections::Storage;
use split::SplitFiles;
use units::{Unit, Units};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

/// One call that is in progress at an address. Its strings are numbers in a [`Names`]. What the
/// compiler left out is empty or zero.
#[derive(Clone, Copy, Default)]
pub(super) struct Call {
    pub symbol: u32,
    pub file: u32,
    pub line: u32,
}

/// Gets an address and the calls that are in progress there, innermost first. All but the last were
/// inlined. If it gets an address again, the later calls are the better ones.
type Found<'a> = &'a dyn Fn(&mut Names, u64, &[Call]);

/// Calls `found` for each of the `sorted` addresses that the DWARF describes. `index` must be new, or
/// from searches of the same files that ended without an error.
///
/// It is an error if some of the DWARF could not be read, but a damaged unit does not stop the search.
pub(super) fn search(
    files: &Files,
    symbols: &SymbolTable<'_>,
    index: &mut Index,
    sorted: &[u64],
    names: &mut Names,
    found: Found<'_>,
) -> Result<()> {
    let Index { restarts, unit_starts: [own_starts, shared_starts], units: spans, insides } = index;
    let storage = Storage::new(&files.tried, restarts.clone());
    let shared = files.shared_dwarf.as_ref().map(|it| Units::of(it, None, &storage, shared_starts));
    let units = Units::of(files.most_detailed(), shared.transpose()?, &storage, own_starts)?;
    let mut search = Search {
        code: ExecutableSections::of(&files.most_detailed().elf()?),
        split: SplitFiles::new(files, &storage),
        symbols,
        insides,
        addresses: sorted,
        has_function: vec![false; sorted.len()],
        names,
        found,
    };
    let (numbers, mut new_spans) = match spans {
        Some(known) => (known.parts_with(sorted).flatten().collect(), None),
        None => (Vec::from_iter(0..units.count()), Some(spans.insert(Spans::default()))),
    };
    let mut outcome = Ok(());
    for same in numbers.chunk_by(|a, b| a == b) {
        outcome = outcome.and(search.visit(&units, same[0], new_spans.as_deref_mut()));
    }
    *restarts = storage.restarts.take();
    match storage.has_failed.get() {
        true => Err("a part of a compressed section cannot be unpacked".into()),
        false => outcome,
    }
}

struct Search<'a, 'data> {
    code: ExecutableSections,
    split: SplitFiles<'data>,
    symbols: &'a SymbolTable<'a>,
    insides: &'a mut Insides,
    /// In ascending order.
    addresses: &'a [u64],
    /// For each address, whether a unit has given it a named function.
    has_function: Vec<bool>,
    names: &'a mut Names,
    found: Found<'a>,
}

impl<'data> Search<'_, 'data> {
    /// Searches one unit if it may have any of the addresses, and adds its code to `spans`.
    fn visit(
        &mut self,
        units: &Units<'data>,
        number: usize,
        mut spans: Option<&mut Spans>,
    ) -> Result<()> {
        let header = units.header(number)?;
        if !matches!(header.type_(), UnitType::Compilation | UnitType::Skeleton(_)) {
            return Ok(());
        }
        let unit = units.parse(header)?;
        let unit = units.with(&unit);
        let mut code_ranges = CodeRanges::default();
        for attribute in unit.entry(unit.header.root_offset())?.attrs() {
            code_ranges.add_attribute(unit, attribute)?;
        }
        let mut is_wanted = false;
        let mut note = |range| {
            is_wanted |= indexes_in(self.addresses, &range).any(|at| !self.has_function[at]);
            if let Some(spans) = &mut spans {
                spans.add_unit(number, range);
            }
        };
        if code_ranges.is_stated() {
            code_ranges.for_each_live_range(unit, &self.code, note)?;
        } else {
            // A unit that does not say where its code is has that of its line table.
            let mut sequences = Spans::default();
            Lines::new(unit, &self.code, &[]).read(0..=usize::MAX, &mut sequences)?;
            sequences.code().for_each(&mut note);
        }
        if is_wanted { self.in_unit(unit, number) } else { Ok(()) }
    }

    fn in_unit(&mut self, unit: Unit<'_, 'data>, number: usize) -> Result<()> {
        let mut lines = Lines::new(unit, &self.code, self.addresses);
        let table = ((number, Inside::Lines), lines.size());
        self.insides.read_parts(table, self.addresses, |parts, spans| lines.read(parts, spans))?;
        let mut rows = lines.places();
        rows.retain(|&(index, _)| !self.has_function[index]);
        if rows.is_empty() {
            return Ok(());
        }
        let addresses: Vec<u64> = rows.iter().map(|&(index, _)| self.addresses[index]).collect();
        // With split DWARF the functions are in another file, but the line table is always in this one.
        let split = self.split.unit_of(unit);
        let (full, inside) = match &split {
            Some((units, unit)) => (units.with(unit), Inside::SplitEntries),
            None => (unit, Inside::Entries),
        };
        let mut functions = Functions::new(full, &self.code, self.symbols, &addresses);
        let tree = ((number, inside), full.header.length_including_self());
        self.insides.read_parts(tree, &addresses, |parts, spans| functions.read(parts, spans))?;

        let (mut symbols, mut files, mut calls) =
            (HashMap::default(), HashMap::default(), Vec::new());
        for (position, (index, mut place)) in rows.into_iter().enumerate() {
            let mut call = |names: &mut Names, symbol, place: lines::Place| {
                let file = *files.entry(place.file).or_insert_with(|| {
                    let path = place.file.and_then(|file| lines::path_of(unit, file));
                    path.map_or(EMPTY, |path| names.intern(&path))
                });
                Call { symbol, file, line: place.line }
            };
            calls.clear();
            for function in functions.at(position) {
                let symbol = match symbols.get(&function.entry) {
                    Some(&known) => known,
                    None => match full.function_name(function.entry)? {
                        Some(name) => self.names.intern(&name.to_string_lossy()?),
                        None => EMPTY,
                    },
                };
                symbols.insert(function.entry, symbol);
                calls.push(call(self.names, symbol, place));
                place = function.called_from;
            }
            if calls.is_empty() {
                // Assembly has lines and no functions.
                calls.push(call(self.names, EMPTY, place));
            }
            self.has_function[index] = calls.iter().any(|call| call.symbol != EMPTY);
            (self.found)(self.names, self.addresses[index], &calls);
        }
        Ok(())
    }
}
