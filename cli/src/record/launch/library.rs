//! The preload library, which is inside this program, as a file that the loader can open.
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

/// This much of the file has its build ID, and so tells it from any other.
const START: usize = 4096;

const PREFIX: &str = "libstackrec-preload-";

/// Whether a file with this name is the library.
pub fn is_named(name: &str) -> bool {
    name.starts_with(PREFIX)
}

/// Gives the user's folder, and the library in it.
pub fn extract() -> Result<(PathBuf, PathBuf)> {
    let Some(start) = BYTES.get(..START) else {
        return Err(Failure::Failed(
            "this stackrec has no preload library: to record a command, build it for x86-64 or \
             aarch64, dynamically linked with glibc"
                .into(),
        ));
    };
    let mut hasher = DefaultHasher::new();
    start.hash(&mut hasher);
    let name = format!("{PREFIX}{:016x}.so", hasher.finish());

    let mut refusals = Vec::new();
    for place in folder::places() {
        match folder::open(&place).and_then(|folder| Ok((write(&folder, &name)?, folder))) {
            Ok((library, folder)) => return Ok((folder, library)),
            Err(error) => refusals.push(format!("{}: {error}", place.display())),
        }
    }
    Err(Failure::Failed(format!(
        "there is no place for the preload library ({}): set TMPDIR to a folder of your own",
        refusals.join("; ")
    )))
}

fn write(folder: &Path, name: &str) -> io::Result<PathBuf> {
    let path = folder.join(name);
    if !is_library(&path).unwrap_or(false) {
        // Renamed into place, since other processes may have an older file mapped.
        let mut file = tempfile::NamedTempFile::new_in(folder)?;
        file.write_all(BYTES)?;
        file.as_file().set_permissions(Permissions::from_mode(0o444))?;
        file.as_file().sync_data()?;
        file.persist(&path)?;
    }
    Ok(path)
}

fn is_library(path: &Path) -> io::Result<bool> {
    let (mut file, mut start) = (File::open(path)?, [0; START]);
    file.read_exact(&mut start)?;
    Ok(BYTES.starts_with(&start) && file.metadata()?.len() == BYTES.len() as u64)
}
