//! Copies the files that another process could not find, so that it can name our addresses later.

use std::fs::File;
use std::io::{self, ErrorKind, Seek, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;

use super::exports_file;
use super::open_files::{OpenFiles, open_at};
use crate::collect::mapping_of;
use crate::collect::own::with_own_descriptors;
use crate::os::lock;
use crate::symbols::saved::file_name;
use crate::unwind::modules::{self, Known};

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
            if !saved.contains(&module.id) && !is_in_place(module) {
                saved.insert(module.id);
                let _ = save(module, folder);
            }
        }
    });
}

/// Whether the module's path still leads to its file, as far as we may know.
fn is_in_place(module: &Known) -> bool {
    let identity = |file: &File| file.metadata().map(|found| (found.dev(), found.ino()));
    match open_at(module, module.path()) {
        Err(error) => error.kind() == ErrorKind::PermissionDenied,
        Ok(_) if !module.build_id().is_empty() => true,
        Ok(there) => OpenFiles::with_file(module, identity).ok() == identity(&there).ok(),
    }
}

fn save(module: &Known, folder: &Path) -> io::Result<()> {
    let path = folder.join(file_name(&mapping_of(module.id).ok_or(ErrorKind::NotFound)?));
    // If it exists, another process has saved the same build.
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
