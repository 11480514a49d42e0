//! Writes the preload library, which is embedded in this program, to a file that the loader can
//! open.
//!
//! The file stays after the run, because a daemon that the command has left may still `exec`.

use std::fs::{File, Permissions};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use super::folder;
use crate::failure::{Failure, Result};

#[cfg(all(target_env = "gnu", any(target_arch = "aarch64", target_arch = "x86_64")))]
static BYTES: &[u8] = stackrec_embed::preload_library!();
#[cfg(not(all(target_env = "gnu", any(target_arch = "aarch64", target_arch = "x86_64"))))]
static BYTES: &[u8] = &[];

/// The first bytes of the library hold its build ID, and so tell it from any other build.
const HEADER_BYTES: usize = 4096;

const PREFIX: &str = "libstackrec-preload-";

/// Whether a file with this name is the library.
pub fn has_library_name(name: &str) -> bool {
    name.starts_with(PREFIX)
}

/// Writes the library if it is not there yet. Returns this user's folder, and the library's path in
/// it.
pub fn extract() -> Result<(PathBuf, PathBuf)> {
    let Some(start) = BYTES.get(..HEADER_BYTES) else {
        return Err(Failure::Failed(
            "this stackrec has no preload library: to record a command, build it for x86-64 or \
             aarch64, dynamically linked with glibc"
                .into(),
        ));
    };
    let mut hasher = DefaultHasher::new();
    start.hash(&mut hasher);
    let name = format!("{PREFIX}{:016x}.so", hasher.finish());

    let mut failures = Vec::new();
    for parent in folder::candidate_parents() {
        match folder::open(&parent).and_then(|folder| Ok((write(&folder, &name)?, folder))) {
            Ok((library, folder)) => return Ok((folder, library)),
            Err(error) => failures.push(format!("{}: {error}", parent.display())),
        }
    }
    Err(Failure::Failed(format!(
        "there is no place for the preload library ({}): set TMPDIR to a folder of your own",
        failures.join("; ")
    )))
}

fn write(folder: &Path, name: &str) -> io::Result<PathBuf> {
    let path = folder.join(name);
    if !is_intact(&path).unwrap_or(false) {
        // The file is renamed into place, since other processes may have the old one mapped.
        let mut file = tempfile::NamedTempFile::new_in(folder)?;
        file.write_all(BYTES)?;
        file.as_file().set_permissions(Permissions::from_mode(0o444))?;
        file.as_file().sync_data()?;
        file.persist(&path)?;
    }
    Ok(path)
}

fn is_intact(path: &Path) -> io::Result<bool> {
    let (mut file, mut start) = (File::open(path)?, [0; HEADER_BYTES]);
    file.read_exact(&mut start)?;
    Ok(BYTES.starts_with(&start) && file.metadata()?.len() == BYTES.len() as u64)
}
