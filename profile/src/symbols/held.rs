//! Names addresses from files that the caller holds open. Their paths may lead to other files or to
//! none, as when a process is in a container or its files were replaced.

use std::fs::File;

use super::binary::Binary;
use super::locate::Files;
use super::lookup::look_up_in;
use super::module::Module;
use super::source::{ReadFrom, SymbolDetail, SymbolSource, Symbols};
use crate::{Error, Mapping, Profile};

/// Names the addresses of each mapping for which `file_of` gives a file, from that file and the debug
/// files that this machine has for it. A later [`Profile::symbolize`] names the other mappings. For these
/// it neither trusts another file at the path, nor warns that there is none.
///
/// A file with another build ID than its mapping's is ignored. Reading a file moves its position.
pub fn symbolize_from_open_files<'a>(
    profile: &mut Profile,
    file_of: impl FnMut(&Mapping) -> Option<&'a File>,
) {
    profile.symbolize_with_files(&mut OpenFiles(file_of));
}

/// The source behind [`symbolize_from_open_files`], for use where a [`SymbolSource`] is wanted.
#[derive(Debug)]
pub struct OpenFiles<F>(pub F);

impl<'a, F: FnMut(&Mapping) -> Option<&'a File>> SymbolSource for OpenFiles<F> {
    fn look_up(
        &mut self,
        mapping: Option<&Mapping>,
        addresses: &[u64],
    ) -> Result<Option<Symbols>, Error> {
        let Some(module) = mapping.map(Module) else { return Ok(None) };
        let Some(file) = self.0(&module) else { return Ok(None) };
        match Binary::read(&module.file(), file) {
            Ok(binary) => look_up_held(binary, &module, addresses),
            Err(cause) => Ok(module.build_id.is_empty().then(|| no_names(&module, &cause))),
        }
    }
}

/// The answer from `binary`, which is the file that `module` was mapped from, wherever it is now.
pub(super) fn look_up_held(
    binary: Binary,
    module: &Module<'_>,
    addresses: &[u64],
) -> Result<Option<Symbols>, Error> {
    let has_build_id = !module.build_id.is_empty();
    if has_build_id && !binary.build_id.eq_ignore_ascii_case(&module.build_id) {
        return Ok(None);
    }
    let mut symbols = match look_up_in(&Files::of_binary(binary, &module.file()), module, addresses)
    {
        Ok(symbols) => symbols,
        Err(error) if has_build_id => return Err(error),
        Err(error) => {
            let mut symbols = Symbols::new(SymbolDetail::Functions);
            symbols.set_warning(error.to_string());
            symbols
        }
    };
    symbols.read_from = ReadFrom::HeldFile;
    // Without a build ID, a later lookup would trust the different file that is now at the path.
    // Claiming every function keeps it from being asked.
    if !has_build_id {
        symbols.detail = symbols.detail.max(SymbolDetail::Functions);
    }
    Ok(Some(symbols))
}

/// An answer with a warning and no names. It claims every function, which keeps
/// [`Profile::symbolize`] from taking names from whichever file is at the module's path.
pub(super) fn no_names(module: &Module<'_>, reason: &dyn std::fmt::Display) -> Symbols {
    let mut symbols = Symbols::new(SymbolDetail::Functions);
    symbols
        .set_warning(format!("{module} lacks function names: {reason}. Link it with --build-id"));
    symbols
}
