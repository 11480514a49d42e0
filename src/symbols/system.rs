//! Names for this process's own code where that is not ELF, from the `backtrace` crate.

use std::ffi::c_void;

use stack_recorder_profile::internal::symbols::{Detail, Resolved, SourceLine, demangle};

use crate::collect::mapping_of;
use crate::profile::Mapping;
use crate::unwind::modules;

/// `None` unless this very module is loaded here at the same address, and some name is found.
pub(super) fn resolve(mapping: &Mapping, addresses: &[u64]) -> Option<Resolved> {
    let identity = |it: &Mapping| (it.start, it.path.clone(), it.build_id.clone());
    let loaded = mapping_of(modules::at(mapping.start as usize)?)?;
    if identity(&loaded) != identity(mapping) {
        return None;
    }
    let lines: Vec<_> = addresses.iter().map(|&address| lines_at(address)).collect();
    let details = lines.iter().flatten().map(|line| match line.line {
        0 => Detail::Functions,
        _ => Detail::Lines,
    });
    Some(Resolved { detail: details.max()?, lines, warning: None })
}

fn lines_at(address: u64) -> Vec<SourceLine> {
    let mut lines = Vec::new();
    // The crate takes a return address, and steps back from it.
    backtrace::resolve(address.wrapping_add(1) as usize as *mut c_void, |found| {
        let Some(name) = found.name() else { return };
        let symbol = String::from_utf8_lossy(name.as_bytes()).into_owned();
        let file = found.filename().map(|file| file.to_string_lossy().into_owned());
        let (file, line) = (file.unwrap_or_default(), found.lineno().unwrap_or(0));
        lines.push(SourceLine { function: demangle(&symbol), symbol, file, line });
    });
    lines
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_module_that_is_loaded_here_is_named() {
        modules::refresh();
        let address = lines_at as *const () as usize;
        let mut mapping = mapping_of(modules::at(address).unwrap()).unwrap();
        let resolved = resolve(&mapping, &[address as u64]).unwrap();
        let line = resolved.lines[0].last().unwrap();
        assert_eq!(line.function, "stack_recorder::symbols::system::lines_at");
        assert!(line.file.ends_with("system.rs") && resolved.detail == Detail::Lines, "{line:?}");

        mapping.build_id = "0123".into();
        assert!(resolve(&mapping, &[address as u64]).is_none());
    }
}
