//! Detects a library without a build ID that was rebuilt with the same first page.
//!
//! If the new build is loaded at the old one's address, the unwinder takes the two for one module.
//! Nothing then says which build a frame was in, so the module must get no names.

use std::fs::File;
use std::os::unix::fs::MetadataExt;

use stack_recorder_profile::internal::symbols::{Binary, loaded_file};

use super::open_files::{OpenFiles, open_at};
use crate::unwind::modules::KnownModule;

/// Whether the module's frames may be of two different builds. `None` if there is no second file that
/// could be mistaken for the one that is kept open. That case is cheap, since it reads no whole file.
pub(super) fn has_two_builds(module: &KnownModule) -> Option<bool> {
    if !module.build_id().is_empty() {
        return None;
    }
    let at_path = open_at(module, module.path()).ok()?;
    let identity = |file: &File| file.metadata().map(|found| (found.dev(), found.ino()));
    if OpenFiles::with_file(module, identity).ok()? == identity(&at_path).ok()?
        || is_loaded_from_replaced_file(module)
    {
        return None;
    }
    let checksum = |file: &File| Binary::read(module.path(), file).map(|binary| binary.crc());
    Some(OpenFiles::with_file(module, checksum).ok()? != checksum(&at_path).ok()?)
}

fn is_loaded_from_replaced_file(module: &KnownModule) -> bool {
    let code = module.describe();
    let mapped = module.is_loaded().then(|| loaded_file(code.start, code.file_offset));
    mapped.flatten().is_some_and(|file| !file.exact_paths.contains(&file.path))
}
