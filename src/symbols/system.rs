//! Names this process's own code where that is not in ELF files, with the `backtrace` crate.

use std::ffi::c_void;

use crate::profile::{Line, Mapping, SymbolDetail, Symbols};
use crate::symbols::mapping_of;
use crate::unwind::modules;

/// `None` unless this very module is loaded here at the same address, and some name is found.
pub(super) fn look_up(mapping: &Mapping, addresses: &[u64]) -> Option<Symbols> {
    let identity = |it: &Mapping| (it.start, it.path.clone(), it.build_id.clone());
    let loaded = mapping_of(modules::at(mapping.start as usize)?)?;
    if identity(&loaded) != identity(mapping) {
        return None;
    }
    let found: Vec<_> = addresses.iter().map(|&address| calls_at(address)).collect();
    let details = found.iter().flatten().map(|call| match call.line {
        0 => SymbolDetail::Functions,
        _ => SymbolDetail::Lines,
    });
    let mut symbols = Symbols::new(details.max()?);
    for (&address, calls) in addresses.iter().zip(&found) {
        symbols.insert(address, &Vec::from_iter(calls.iter().map(Call::as_line)));
    }
    Some(symbols)
}

/// A function that is running at an address, and its place in the source.
struct Call {
    symbol: String,
    file: String,
    line: u32,
}

impl Call {
    /// [`Symbols::insert`] demangles the name.
    fn as_line(&self) -> Line<'_> {
        let mut line = Line::default().at(&self.file, self.line.into());
        line.system_name = &self.symbol;
        line
    }
}

/// The inlined calls at an address innermost first, and then the function that holds them.
fn calls_at(address: u64) -> Vec<Call> {
    let mut calls = Vec::new();
    // `backtrace` takes a return address and subtracts one from it.
    backtrace::resolve(address.wrapping_add(1) as usize as *mut c_void, |found| {
        let Some(name) = found.name() else { return };
        let symbol = String::from_utf8_lossy(name.as_bytes()).into_owned();
        let file = found.filename().map(|file| file.to_string_lossy().into_owned());
        calls.push(Call {
            symbol,
            file: file.unwrap_or_default(),
            line: found.lineno().unwrap_or(0),
        });
    });
    calls
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::profile::SymbolSource;
    use crate::{Error, Profile};

    struct System;

    impl SymbolSource for System {
        fn look_up(&mut self, of: Option<&Mapping>, at: &[u64]) -> Result<Option<Symbols>, Error> {
            Ok(of.and_then(|mapping| look_up(mapping, at)))
        }
    }

    #[test]
    fn only_a_module_that_is_loaded_here_is_named() {
        modules::refresh();
        let address = calls_at as *const () as usize;
        let mut mapping = mapping_of(modules::at(address).unwrap()).unwrap();
        let mut builder = Profile::builder();
        let id = builder.add_mapping(mapping.clone());
        builder.add_location(Some(id), address as u64, &[]);
        let mut profile = builder.build();
        profile.symbolize_with(&mut System);
        let line = profile.locations().next().unwrap().lines().next_back().unwrap();
        assert_eq!(line.function, "stack_recorder::symbols::system::calls_at");
        assert!(
            line.file.ends_with("system.rs") && profile.mappings()[0].has_line_numbers,
            "{line:?}"
        );

        mapping.build_id = "0123".into();
        assert!(look_up(&mapping, &[address as u64]).is_none());
    }
}
