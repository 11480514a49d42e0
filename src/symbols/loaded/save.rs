//! Copies the files that another process could not find, so that it can name this one's addresses later.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Seek, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, symlink};
use std::path::{Path, PathBuf};

use stack_recorder_profile::internal::symbols::{SEVERAL_BUILDS_EXTENSION, saved_file_name};

use super::exports_file;
use super::open_files::{OpenFiles, open_at};
use super::rebuilt::has_two_builds;
use crate::background::with_own_descriptors;
use crate::os::lock;
use crate::symbols::mapping_of;
use crate::unwind::modules::{self, KnownModule};

/// Copies into `folder` each program or library that this process has recorded a frame in, and whose
/// file has since been deleted or replaced, or never had a path. After the process has ended,
/// [`symbolize_from_saved_files`](crate::expert::symbolize_from_saved_files) names its addresses
/// from them.
///
/// It works while a recorder runs, and copies each file once, so call it from time to time. A file
/// that cannot be copied is left out.
pub fn save_deleted_files(folder: &Path) {
    OpenFiles::update();
    let Some(open_files) = OpenFiles::current() else { return };
    with_own_descriptors(|| {
        let mut saved = lock(&open_files.saved);
        for module in modules::all_after(0).filter(|it| it.has_frames() && it.path().is_absolute())
        {
            if module.build_id().is_empty() && saved.claimed.insert(module.id) {
                let _ = claim_name(module, folder);
            }
            if !saved.copied.contains(&module.id) && !is_in_place(module) {
                saved.copied.insert(module.id);
                let _ = save(module, folder);
            }
            if saved.copied.contains(&module.id)
                && !saved.compared.contains(&module.id)
                && let Some(is_ambiguous) = has_two_builds(module)
            {
                saved.compared.insert(module.id);
                if is_ambiguous {
                    let _ = mark_as_ambiguous(module, folder);
                }
            }
        }
    });
}

/// Whether the module's path still leads to its file, which is assumed if we may not open it.
fn is_in_place(module: &KnownModule) -> bool {
    let identity = |file: &File| file.metadata().map(|found| (found.dev(), found.ino()));
    match open_at(module, module.path()) {
        Err(error) => error.kind() == ErrorKind::PermissionDenied,
        Ok(_) if !module.build_id().is_empty() => true,
        Ok(there) => OpenFiles::with_file(module, identity).ok() == identity(&there).ok(),
    }
}

fn path_of_copy(module: &KnownModule, folder: &Path) -> io::Result<PathBuf> {
    Ok(folder.join(saved_file_name(&mapping_of(module.id).ok_or(ErrorKind::NotFound)?)))
}

/// Without a build ID, different builds can have equal mappings, in one process or in several. So the
/// first module with a mapping stores a checksum of its first page in `folder`. A later module with
/// another checksum marks the mapping as ambiguous.
fn claim_name(module: &KnownModule, folder: &Path) -> io::Result<()> {
    let copy = path_of_copy(module, folder)?;
    let mut crc = flate2::Crc::new();
    crc.update(module.image.fingerprint);
    // A symbolic link is made in one step, so no other process finds it half written.
    let (link, checksum) = (copy.with_extension("build"), format!("{:x}", crc.sum()));
    if symlink(&checksum, &link).is_err() && fs::read_link(&link)? != Path::new(&checksum) {
        mark_as_ambiguous(module, folder)?;
    }
    Ok(())
}

fn mark_as_ambiguous(module: &KnownModule, folder: &Path) -> io::Result<()> {
    File::create_new(path_of_copy(module, folder)?.with_extension(SEVERAL_BUILDS_EXTENSION))
        .map(drop)
}

/// Copies the module's file or, if that is gone, a stand-in with its exported symbols.
fn save(module: &KnownModule, folder: &Path) -> io::Result<()> {
    let path = path_of_copy(module, folder)?;
    // If a copy exists already, it is of the same build, or `claim_name` has marked it as ambiguous.
    let copy = File::options().write(true).create_new(true).mode(0o600).open(path)?;
    let whole = OpenFiles::with_file(module, |mut file| {
        file.rewind().and_then(|()| io::copy(&mut file, &mut &copy))
    });
    if whole.is_err() {
        copy.set_len(0)?;
        (&copy).rewind()?;
        (&copy).write_all(&exports_file::of(module).unwrap_or_default())?;
    }
    Ok(())
}
