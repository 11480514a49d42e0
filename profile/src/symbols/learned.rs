//! Names addresses from one module's Go table, DWARF and symbol table, and holds what that has taught:
//! the finished names, and indexes by which a further address needs only a small part of the files.

use std::cell::LazyCell;
use std::fmt;
use std::sync::Arc;

use object::Object;

use super::demangle::is_mangled;
use super::dwarf::{self, Call};
use super::function_ranges::FunctionRanges;
use super::go::GoTable;
use super::layout::Placement;
use super::locate::{self, Files};
use super::module::{ADVICE, Module};
use super::names::{EMPTY, Names};
use super::plt::Stubs;
use super::source::{ReadFrom, SymbolDetail, Symbols};
use super::stamp::{Stamp, TriedPaths};
use super::table::{SymbolOrder, SymbolTable};
use crate::profile::{FunctionRow, LineRow, stand_in};
use crate::{Error, ErrorKind, Line};

#[derive(Default)]
pub(super) struct Learned {
    /// What all the rest was read from. `None` until something was read.
    origin: Option<Origin>,
    tried: TriedPaths,
    /// By the file's own addresses. An answer shares them until it is stored in its profile.
    names: Arc<Names>,
    symbol_order: Option<SymbolOrder>,
    dwarf: dwarf::Index,
}

#[derive(Clone, Copy, PartialEq)]
struct Origin {
    /// As [`Files::stamps`] gives them.
    files: [Option<Stamp>; 4],
    placement: Placement,
    detail: SymbolDetail,
    has_go_table: bool,
}

impl Origin {
    fn answer(&self, names: Arc<Names>, module: &Module<'_>, detail: SymbolDetail) -> Symbols {
        let mut symbols = Symbols::of_file(names, self.placement.bias(module), detail);
        symbols.is_stripped &= !self.has_go_table;
        symbols
    }
}

impl Learned {
    /// Whether a new lookup would find the same files. With a build ID, this opens none.
    pub fn is_current(&self, module: &Module<'_>) -> bool {
        let Some(Origin { files: [binary, ..], .. }) = self.origin else { return false };
        self.tried.are_unchanged()
            && (!module.build_id.is_empty() || locate::stamp_of_binary(module) == Some(binary))
    }

    /// Whether a later lookup may rely on this.
    pub fn is_worth_keeping(&self) -> bool {
        self.origin.is_some() && !self.tried.is_in_doubt()
    }

    /// The answer for `addresses` of the process, if each has been looked up before. They count as
    /// used at the time `now`.
    pub fn recall(&mut self, module: &Module<'_>, addresses: &[u64], now: u64) -> Option<Symbols> {
        let origin = self.origin?;
        let (bias, names) = (origin.placement.bias(module), self.names_mut());
        let has_all = addresses.iter().all(|at| names.touch(at.wrapping_sub(bias), now));
        has_all.then(|| origin.answer(self.names.clone(), module, origin.detail))
    }

    /// The answer for `addresses` of the process. Those that are new are read from `files`.
    pub fn look_up(
        &mut self,
        files: &Files,
        module: &Module<'_>,
        addresses: &[u64],
        now: u64,
    ) -> Result<Symbols, Error> {
        let best = files.most_detailed();
        let failed = |why: &dyn fmt::Display| {
            let path = &best.path;
            Error::new(format!("{module} lacks function names from {path:?}: {why}. {ADVICE}"))
                .with_kind(ErrorKind::InvalidData)
        };
        let binary = files.binary.elf().map_err(|cause| failed(&cause))?;
        let debug = best.elf().map_err(|cause| failed(&cause))?;
        let placement = Placement::of(&binary, module)
            .ok_or_else(|| failed(&"that file has no code where the profile says"))?;
        let go = GoTable::find(files.binary.bytes());
        let is_all_go = go.is_some_and(|go| go.has_all_code);
        let detail = if is_all_go { SymbolDetail::Lines } else { best.detail };
        let origin =
            Origin { files: files.stamps(), placement, detail, has_go_table: go.is_some() };
        if self.origin != Some(origin) || files.warning_if_unnamed.is_some() {
            *self = Self { origin: Some(origin), ..Self::default() };
        }

        let (bias, names) = (placement.bias(module), Arc::make_mut(&mut self.names));
        let in_file = || addresses.iter().map(|at| at.wrapping_sub(bias));
        let mut new = Vec::from_iter(in_file().filter(|&at| names.get(at).is_none()));
        new.sort_unstable();
        // Go's table comes before DWARF. It needs no unpacking, and has the names that Go's tools show.
        new.retain(|&address| {
            let Some(lines) = go.and_then(|go| go.lines_at(files.binary.bytes(), address)) else {
                return true;
            };
            let lines = Vec::from_iter(lines.iter().map(|line| names.intern_line(line)));
            names.insert(address, &lines);
            false
        });
        let elves = [Some(&binary), files.debug.is_some().then_some(&debug)];
        let order = self.symbol_order.get_or_insert_with(|| SymbolOrder::of(elves));
        let table = SymbolTable::new(elves, order);
        let ranges = LazyCell::new(|| FunctionRanges::find(files.binary.bytes()));
        let stubs = Stubs::of(&binary);
        let insert = |names: &mut Names, address, calls: &[Call]| {
            let mut lines = combine(names, calls, table.symbol_at(address));
            if lines.is_empty() {
                lines.extend(
                    stubs.name_at(address).map(|name| names.intern_line(&Line::new(&name))),
                );
            }
            if lines.is_empty()
                && let Some(function) = ranges.as_ref().and_then(|it| it.function_at(address))
            {
                let name = stand_in::for_address(module, function.start.wrapping_add(bias));
                lines.push(names.intern_line(&Line::new(&name)));
            }
            names.insert(address, &lines);
        };
        let dwarf_error = (best.detail == SymbolDetail::Lines && (go.is_none() || !new.is_empty()))
            .then(|| dwarf::search(files, &table, &mut self.dwarf, &new, names, &insert).err())
            .flatten();
        for address in in_file() {
            if names.get(address).is_none() {
                insert(names, address, &[]);
            }
            names.touch(address, now);
        }

        let has_symbols = debug.symbol_table().is_some() || binary.symbol_table().is_some();
        let detail = match dwarf_error {
            None => detail,
            Some(_) if has_symbols => SymbolDetail::Functions,
            Some(_) => SymbolDetail::Partial,
        };
        self.tried.append(&files.tried);
        // Either may be due to something that passes, so the next profile tries again.
        if dwarf_error.is_some() || files.warning_if_unnamed.is_some() {
            self.tried.doubt();
        }
        let unreadable = dwarf_error.map(|cause| {
            let path = &best.path;
            format!("{module} lacks some lines: the debug info in {path:?} is unreadable ({cause})")
        });
        let has_unnamed = || in_file().any(|at| names.get(at).is_none_or(<[_]>::is_empty));
        let warning = unreadable.or(files.warning_if_unnamed.clone().filter(|_| has_unnamed()));
        let read_from =
            if files.warning_if_unnamed.is_some() { ReadFrom::Exports } else { ReadFrom::Files };
        Ok(Symbols { warning, read_from, ..origin.answer(self.names.clone(), module, detail) })
    }

    pub fn names_mut(&mut self) -> &mut Names {
        Arc::make_mut(&mut self.names)
    }

    pub fn bytes(&self) -> usize {
        size_of::<Names>() + self.names.bytes() + self.tried.bytes() + self.index_bytes()
    }

    fn index_bytes(&self) -> usize {
        self.dwarf.bytes() + self.symbol_order.as_ref().map_or(0, SymbolOrder::bytes)
    }

    /// Forgets enough to take about `room` bytes, and gives the new size. Names that the last profile did
    /// not use also leave `spare` bytes of that room free.
    pub fn shrink(&mut self, room: usize, spare: usize) -> usize {
        // The names in use come before the detail of the indexes.
        let in_use = self.names.most_recent(room, 0).bytes();
        let for_indexes = room.saturating_sub(in_use).max(room / 4);
        while self.index_bytes() > for_indexes && self.dwarf.coarsen() {}
        // But without the rest of those, one missing name costs a whole first lookup.
        let for_indexes = room - in_use.min(room / 4);
        if self.index_bytes() > for_indexes {
            self.symbol_order = None;
        }
        if self.index_bytes() > for_indexes {
            self.dwarf = dwarf::Index::default();
        }
        let for_names = room.saturating_sub(self.bytes() - self.names.bytes());
        self.names = Arc::new(self.names.most_recent(for_names, for_names.saturating_sub(spare)));
        self.bytes()
    }
}

/// Combines what DWARF and the symbol table say about one address.
fn combine(names: &mut Names, calls: &[Call], symbol: Option<&[u8]>) -> Vec<LineRow> {
    let (mut outer, inlined) =
        calls.split_last().map_or((Call::default(), calls), |(a, b)| (*a, b));
    if let Some(symbol) = symbol.map(String::from_utf8_lossy) {
        // DWARF has only a bare name for a static C++ function, and for every function in a build with
        // only line tables. Otherwise DWARF's name is the better one, because one address may have
        // several symbols.
        if outer.symbol == EMPTY || (is_mangled(&symbol) && !is_mangled(names.string(outer.symbol)))
        {
            outer.symbol = names.intern(&symbol);
        }
    }
    let named = inlined.iter().chain([&outer]).filter(|call| call.symbol != EMPTY);
    let line = |&Call { symbol, file, line }: &Call| {
        let name = names.demangled(symbol);
        let function = FunctionRow { name, system_name: symbol, file, start_line: 0 };
        LineRow { function: names.intern_function(function), line: line.into(), column: 0 }
    };
    named.map(line).collect()
}
