//! The symbol sources that read ELF files.

use std::sync::Arc;

use super::cache::NameCache;
use super::learned::Learned;
use super::locate::{FileIndex, Files};
use super::module::Module;
use super::source::{SymbolSource, Symbols};
use crate::host::{host, with_private_descriptors};
use crate::{Error, Mapping};

/// The programs, libraries and debug files on this machine, for one profile.
pub(super) struct InstalledFiles {
    cache: Option<Arc<NameCache>>,
    now: u64,
}

impl InstalledFiles {
    pub fn new() -> Self {
        let cache = host().name_cache();
        Self { now: cache.as_ref().map_or(0, |cache| cache.tick()), cache }
    }
}

impl Drop for InstalledFiles {
    fn drop(&mut self) {
        self.cache.as_ref().inspect(|cache| cache.evict());
    }
}

impl SymbolSource for InstalledFiles {
    fn look_up(
        &mut self,
        mapping: Option<&Mapping>,
        addresses: &[u64],
    ) -> Result<Option<Symbols>, Error> {
        let Some(module) = mapping.map(Module).filter(Module::is_file) else { return Ok(None) };
        let cached = self.cache.as_ref().and_then(|cache| cache.remove(&module));
        let mut learned = cached.filter(|it| it.is_current(&module)).unwrap_or_default();
        let now = self.now;
        let found = learned.recall(&module, addresses, now).map(Ok).unwrap_or_else(|| {
            with_private_descriptors(|| {
                Files::installed(&module)
                    .and_then(|files| learned.look_up(&files, &module, addresses, now))
                    .or_else(|error| host().look_up_loaded(&module, addresses).ok_or(error))
            })
        });
        if let Some(cache) = self.cache.as_ref().filter(|_| learned.is_worth_keeping()) {
            cache.insert(&module, learned, now);
        }
        found.map(Some)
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
    Learned::default().look_up(files, module, addresses, 0)
}
