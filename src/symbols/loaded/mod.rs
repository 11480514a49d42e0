//! Reaches the files of this process's own modules after they have been deleted or replaced.
//!
//! Without a privilege, a library that has lost its path cannot be opened, though it is mapped. So
//! while a recorder runs, each module's file is opened early and kept open (`open_files`). If it was
//! gone even then, the symbols that it exports are still in memory (`exports_file`). For a process
//! whose names are looked up after it has ended, `save` puts either in a folder.

mod exports_file;
mod open_files;
mod rebuilt;
mod save;

pub(crate) use open_files::OpenFiles;
pub use save::save_deleted_files;

use stack_recorder_profile::internal::symbols::{Binary, REPLACED, TOOK_TURNS};

use crate::profile::{Mapping, to_hex};
use crate::unwind::modules::{self, Known};

/// The file of a module that this process has or had, or why it cannot be had. `None` if the module
/// is another process's.
pub(super) fn file(module: &Mapping) -> Option<Result<Binary, &'static str>> {
    let known = match find(module)? {
        Ok(known) => known,
        Err(reason) => return Some(Err(reason)),
    };
    let binary = OpenFiles::with_file(known, |file| Binary::read(known.path(), file));
    Some(binary.map_err(|_| REPLACED))
}

/// A stand-in for that file, which has only what the module exports.
pub(super) fn exports(module: &Mapping) -> Option<Binary> {
    let known = find(module)?.ok()?;
    Binary::from_image(known.path(), &exports_file::of(known)?).ok()
}

fn find(module: &Mapping) -> Option<Result<&'static Known, &'static str>> {
    let path = module.file();
    let is_match = |known: &&Known| {
        let is_in_place = known.image.code_pages().start as u64 == module.start;
        known.path() == path
            && to_hex(known.build_id()) == module.build_id
            && (is_in_place || !module.build_id.is_empty())
    };
    let mut found = modules::all_after(0).filter(|known| known.has_frames()).filter(is_match);
    let first = found.next()?;
    let is_alone = found.all(|other| other.image.mark == first.image.mark)
        && rebuilt::has_two_builds(first) != Some(true);
    Some(if is_alone { Ok(first) } else { Err(TOOK_TURNS) })
}
