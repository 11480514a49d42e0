//! From a module and addresses in it to functions, files and lines.

use std::fmt;
use std::ops::Deref;

use object::Object;

use super::async_frames;
use super::binary::Detail;
use super::demangle::{demangle, is_mangled};
use super::dwarf::{self, Call};
use super::layout::load_bias;
use super::locate::{CURE, Files, describe_build};
use super::table::SymbolTable;
use crate::Error;
use crate::host::host;
use crate::profile::Mapping;

/// The code of a program or library, as some process had it mapped. Prints as its path and build.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Module<'a>(pub &'a Mapping);

impl Deref for Module<'_> {
    type Target = Mapping;

    fn deref(&self) -> &Mapping {
        self.0
    }
}

/// A function and a place in its source. What is not known is empty or zero.
#[derive(Debug)]
pub struct SourceLine {
    /// The demangled name.
    pub function: String,
    /// The function's name as the linker has it.
    pub symbol: String,
    /// The source file.
    pub file: String,
    /// The line in that file.
    pub line: u32,
}

/// What a module's files say about some addresses.
#[derive(Debug)]
pub struct Resolved {
    /// For each address, its inlined calls innermost first and then the function that holds them.
    /// Empty where no function is known.
    pub lines: Vec<Vec<SourceLine>>,
    /// How much the files say.
    pub detail: Detail,
    /// Why there is less than the files promised.
    pub warning: Option<String>,
}

impl Module<'_> {
    /// Looks up `addresses`, as they are, in the files on this machine. Each call opens and parses
    /// the files anew and keeps nothing, so pass all of a module's addresses at once.
    pub fn resolve(&self, addresses: &[u64]) -> Result<Resolved, Error> {
        let found = Files::installed(self).and_then(|files| self.resolve_in(&files, addresses));
        found.or_else(|error| host().resolve_loaded(self, addresses).ok_or(error))
    }

    pub(super) fn resolve_in(&self, files: &Files, addresses: &[u64]) -> Result<Resolved, Error> {
        let best = files.best();
        let failed = |why: &dyn fmt::Display| {
            Error::new(format!("{self} lacks function names from {:?}: {why}. {CURE}", best.path))
        };
        let binary = files.binary.elf().map_err(|cause| failed(&cause))?;
        let debug = best.elf().map_err(|cause| failed(&cause))?;
        let bias = load_bias(&binary, self)
            .ok_or_else(|| failed(&"that file has no code where the profile says"))?;
        let has_symbols = debug.symbol_table().is_some() || binary.symbol_table().is_some();
        let table = SymbolTable::read(&binary, files.debug.is_some().then_some(&debug));

        let addresses: Vec<u64> = addresses.iter().map(|at| at.wrapping_sub(bias)).collect();
        let (calls, damage) = match best.detail {
            Detail::Lines => dwarf::calls_at(files, &table, &addresses),
            _ => (vec![Vec::new(); addresses.len()], None),
        };
        let lines = calls.into_iter().zip(addresses);
        let mut lines: Vec<_> =
            lines.map(|(calls, at)| source_lines(calls, table.symbol_at(at))).collect();
        async_frames::add_places(&mut lines);

        let detail = match damage {
            None => best.detail,
            Some(_) if has_symbols => Detail::Functions,
            Some(_) => Detail::Exports,
        };
        let warning = damage.map(|cause| {
            format!(
                "{self} lacks some lines: the debug info in {:?} is unreadable ({cause})",
                best.path
            )
        });
        let shortfall = files.shortfall.clone().filter(|_| lines.iter().any(Vec::is_empty));
        Ok(Resolved { lines, detail, warning: warning.or(shortfall) })
    }

    pub(super) fn size(&self) -> u64 {
        self.limit.saturating_sub(self.start)
    }

    pub(super) fn is_vdso(&self) -> bool {
        matches!(self.path.as_str(), "[vdso]" | "linux-vdso.so.1" | "linux-gate.so.1")
    }

    /// Whether a file could describe it: generated code and the kernel have none.
    pub(super) fn is_file(&self) -> bool {
        let is_pseudo = self.path.is_empty() || self.path.starts_with('[') || self.path == "//anon";
        !is_pseudo || self.is_vdso()
    }
}

impl fmt::Display for Module<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} ({})", self.path, describe_build(&self.build_id))
    }
}

/// Combines what DWARF and the symbol table say about one address.
fn source_lines(mut calls: Vec<Call>, symbol: Option<&[u8]>) -> Vec<SourceLine> {
    if let Some(symbol) = symbol.map(String::from_utf8_lossy) {
        let mut outer = calls.pop().unwrap_or_default();
        // DWARF has only a bare name for a static C++ function, and for all in a build with just
        // line tables. Otherwise it knows better, as one address may have several symbols.
        if outer.symbol.is_empty() || (is_mangled(&symbol) && !is_mangled(&outer.symbol)) {
            outer.symbol = symbol.into_owned();
        }
        calls.push(outer);
    }
    let named = calls.into_iter().filter(|call| !call.symbol.is_empty());
    named
        .map(|Call { symbol, file, line }| SourceLine {
            function: demangle(&symbol),
            symbol,
            file,
            line,
        })
        .collect()
}
