//! The symbol sources that read ELF files: they combine a module's DWARF with its symbol table.

use std::fmt;

use object::Object;

use super::async_frames;
use super::demangle::{demangle, is_mangled};
use super::dwarf::{self, Call};
use super::layout::load_bias;
use super::locate::{FileIndex, Files};
use super::module::{ADVICE, Module};
use super::source::{OwnedLine, SymbolDetail, SymbolSource, Symbols};
use super::table::SymbolTable;
use crate::host::host;
use crate::{Error, ErrorKind, Mapping};

/// The programs, libraries and debug files on this machine.
pub(super) struct InstalledFiles;

impl SymbolSource for InstalledFiles {
    fn look_up(
        &mut self,
        mapping: Option<&Mapping>,
        addresses: &[u64],
    ) -> Result<Option<Symbols>, Error> {
        let Some(module) = mapping.map(Module).filter(Module::is_file) else { return Ok(None) };
        let found =
            Files::installed(&module).and_then(|files| look_up_in(&files, &module, addresses));
        found.or_else(|error| host().look_up_loaded(&module, addresses).ok_or(error)).map(Some)
    }
}

impl SymbolSource for FileIndex {
    fn look_up(
        &mut self,
        mapping: Option<&Mapping>,
        addresses: &[u64],
    ) -> Result<Option<Symbols>, Error> {
        let Some(module) = mapping.map(Module) else { return Ok(None) };
        self.files_of(&module).map(|files| look_up_in(&files, &module, addresses)).transpose()
    }
}

/// Names `addresses` of the process from the `files` of `module`. Each call parses the files anew and
/// keeps nothing, so pass all of a module's addresses at once.
pub(super) fn look_up_in(
    files: &Files,
    module: &Module<'_>,
    addresses: &[u64],
) -> Result<Symbols, Error> {
    let best = files.most_detailed();
    let failed = |why: &dyn fmt::Display| {
        Error::new(format!("{module} lacks function names from {:?}: {why}. {ADVICE}", best.path))
            .with_kind(ErrorKind::InvalidData)
    };
    let binary = files.binary.elf().map_err(|cause| failed(&cause))?;
    let debug = best.elf().map_err(|cause| failed(&cause))?;
    let bias = load_bias(&binary, module)
        .ok_or_else(|| failed(&"that file has no code where the profile says"))?;
    let has_symbols = debug.symbol_table().is_some() || binary.symbol_table().is_some();
    let table = SymbolTable::read(&binary, files.debug.is_some().then_some(&debug));

    let in_file: Vec<u64> = addresses.iter().map(|at| at.wrapping_sub(bias)).collect();
    let (calls, dwarf_error) = match best.detail {
        SymbolDetail::Lines => dwarf::calls_at(files, &table, &in_file),
        _ => (vec![Vec::new(); in_file.len()], None),
    };
    let lines = calls.into_iter().zip(in_file);
    let mut lines: Vec<_> = lines.map(|(calls, at)| combine(calls, table.symbol_at(at))).collect();
    async_frames::add_places(&mut lines);

    let detail = match dwarf_error {
        None => best.detail,
        Some(_) if has_symbols => SymbolDetail::Functions,
        Some(_) => SymbolDetail::Partial,
    };
    let unreadable = dwarf_error.map(|cause| {
        let path = &best.path;
        format!("{module} lacks some lines: the debug info in {path:?} is unreadable ({cause})")
    });
    let incomplete = files.warning_if_unnamed.clone().filter(|_| lines.iter().any(Vec::is_empty));
    let lines = addresses.iter().copied().zip(lines).collect();
    Ok(Symbols { lines, detail, warning: unreadable.or(incomplete) })
}

/// Combines what DWARF and the symbol table say about one address.
fn combine(mut calls: Vec<Call>, symbol: Option<&[u8]>) -> Vec<OwnedLine> {
    if let Some(symbol) = symbol.map(String::from_utf8_lossy) {
        let mut outer = calls.pop().unwrap_or_default();
        // DWARF has only a bare name for a static C++ function, and for every function in a build with
        // only line tables. Otherwise DWARF's name is the better one, because one address may have
        // several symbols.
        if outer.symbol.is_empty() || (is_mangled(&symbol) && !is_mangled(&outer.symbol)) {
            outer.symbol = symbol.into_owned();
        }
        calls.push(outer);
    }
    let named = calls.into_iter().filter(|call| !call.symbol.is_empty());
    named
        .map(|Call { symbol, file, line }| OwnedLine {
            function: demangle(&symbol),
            system_name: symbol,
            file,
            line: line.into(),
            ..OwnedLine::default()
        })
        .collect()
}
