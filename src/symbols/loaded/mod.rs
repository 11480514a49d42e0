//! Reaches the files of this process's own modules after they have been deleted or replaced.
//!
//! A library whose path is gone cannot be opened without a privilege, even though it is still mapped.
//! So while a recorder runs, `open_files` opens each module's file early and keeps it open. If the file
//! was gone even then, `exports_file` makes a stand-in from the exported symbols in memory. `save`
//! copies either to a folder, for a process whose names are looked up after it has ended.
//!
//! Nothing here may run in a signal handler.

mod exports_file;
mod open_files;
mod rebuilt;
mod save;

pub(crate) use open_files::OpenFiles;
pub use save::save_deleted_files;

use stack_recorder_profile::internal::symbols::{Binary, MissingFile};

use crate::profile::{Mapping, to_hex};
use crate::unwind::modules::{self, KnownModule};

/// The file of a module that this process has or had, or why it cannot be read. `None` if the
/// module is another process's.
pub(super) fn file(module: &Mapping) -> Option<Result<Binary, MissingFile>> {
    let known = match find(module)? {
        Ok(known) => known,
        Err(reason) => return Some(Err(reason)),
    };
    let binary = OpenFiles::with_file(known, |file| Binary::read(known.path(), file));
    Some(binary.map_err(|_| MissingFile::Replaced))
}

/// A stand-in for a module's file, which has only the symbols that the module exports.
pub(super) fn exports(module: &Mapping) -> Option<Binary> {
    let known = find(module)?.ok()?;
    Binary::from_image(known.path(), &exports_file::of(known)?).ok()
}

/// The module of this process that a mapping describes. It is an error if several builds match.
fn find(module: &Mapping) -> Option<Result<&'static KnownModule, MissingFile>> {
    let path = module.file();
    let is_match = |known: &&KnownModule| {
        let has_same_address = known.image.code_pages().start as u64 == module.start;
        known.path() == path
            && to_hex(known.build_id()) == module.build_id
            && (has_same_address || !module.build_id.is_empty())
    };
    let mut found = modules::all_after(0).filter(|known| known.has_frames()).filter(is_match);
    let first = found.next()?;
    let is_one_build = found.all(|other| other.image.fingerprint == first.image.fingerprint)
        && rebuilt::has_two_builds(first) != Some(true);
    Some(if is_one_build { Ok(first) } else { Err(MissingFile::SeveralBuilds) })
}
