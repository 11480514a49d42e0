//! Names addresses from the copies that a process saved of its deleted files.

use std::path::Path;

use super::binary::Binary;
use super::held::{look_up_held, no_names};
use super::module::{MissingFile, Module};
use super::source::{SymbolSource, Symbols};
use crate::{Error, Mapping, Profile};

/// The extension of an empty file beside a copy, which says that several builds had that mapping.
pub const SEVERAL_BUILDS_EXTENSION: &str = "several";

/// Names the addresses in those programs and libraries of which `save_deleted_files` has put a copy
/// in `folder`. The others are left for [`Profile::symbolize`]. A mapping that several files without
/// a build ID have had gets a warning and no names.
pub fn symbolize_from_saved_files(profile: &mut Profile, folder: &Path) {
    profile.symbolize_with_files(&mut SavedFiles(folder));
}

/// The name of the copy of a mapping's file. All processes that run one build share one copy.
pub fn saved_file_name(mapping: &Mapping) -> String {
    let is_hex = mapping.build_id.bytes().all(|byte| byte.is_ascii_hexdigit());
    if is_hex && !mapping.build_id.is_empty() {
        return format!("{}.elf", mapping.build_id);
    }
    let mut path = flate2::Crc::new();
    path.update(mapping.path.as_bytes());
    format!("{:x}-{:x}-{:x}.elf", mapping.start, mapping.limit, path.sum())
}

/// The copies in this folder.
struct SavedFiles<'a>(&'a Path);

impl SymbolSource for SavedFiles<'_> {
    fn look_up(
        &mut self,
        mapping: Option<&Mapping>,
        addresses: &[u64],
    ) -> Result<Option<Symbols>, Error> {
        let Some(module) = mapping.map(Module).filter(Module::is_file) else { return Ok(None) };
        let path = self.0.join(saved_file_name(&module));
        if path.with_extension(SEVERAL_BUILDS_EXTENSION).exists() {
            return Ok(Some(no_names(&module, &MissingFile::SeveralBuilds)));
        }
        let Ok(copy) = Binary::open(&path) else {
            // An unreadable copy still shows that the process saw its file replaced.
            let was_replaced = module.build_id.is_empty() && path.exists();
            return Ok(was_replaced.then(|| no_names(&module, &MissingFile::Replaced)));
        };
        look_up_held(copy, &module, addresses)
    }
}
