//! This user's folder for the preload library and the traces.
//!
//! Every process of the command runs code from it, perhaps as root, and perhaps as another user
//! after an `exec`. So everyone may pass through it, and only its owner may list or change it.

use std::fs::{self, DirBuilder, Metadata, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use nix::sys::statvfs::{FsFlags, statvfs};
use nix::unistd::geteuid;

const MODE: u32 = 0o711;
const STICKY: u32 = 0o1000;

/// The directories in which the folder may be made, the best first.
pub fn candidate_parents() -> impl Iterator<Item = PathBuf> {
    let chosen = std::env::var_os("TMPDIR").map(PathBuf::from);
    chosen.into_iter().chain(["/tmp", "/var/tmp", "/dev/shm"].map(PathBuf::from))
}

/// Makes or finds the folder in `parent`. Fails if the library could not be loaded from it safely.
pub fn open(parent: &Path) -> io::Result<PathBuf> {
    let (parent, user) = (parent.canonicalize()?, geteuid().as_raw());
    let refuse = |why: &str| Err(io::Error::other(why));
    if parent.as_os_str().as_bytes().iter().any(|byte| b" :$".contains(byte)) {
        return refuse("LD_PRELOAD cannot hold a path with a space, a colon or a dollar");
    }
    if statvfs(&parent)?.flags().contains(FsFlags::ST_NOEXEC) {
        return refuse("it is mounted noexec");
    }
    for ancestor in parent.ancestors() {
        let ancestor = fs::metadata(ancestor)?;
        if !is_safe_from_others(&ancestor, user) {
            return refuse("another user could change what is in it");
        }
        // Only root's processes can switch to another user, who must then still be able to reach
        // the library.
        if user == 0 && ancestor.mode() & 0o001 == 0 {
            return refuse("a process that drops its privileges could not enter it");
        }
    }

    let folder = parent.join(format!("stackrec-{user}"));
    match DirBuilder::new().mode(MODE).create(&folder) {
        Err(error) if error.kind() != ErrorKind::AlreadyExists => return Err(error),
        _ => {}
    }
    let found = fs::symlink_metadata(&folder)?;
    if !found.is_dir() || found.uid() != user || found.mode() & 0o022 != 0 {
        return refuse(&format!("{} is not this user's alone", folder.display()));
    }
    if found.mode() & 0o7777 != MODE {
        fs::set_permissions(&folder, Permissions::from_mode(MODE))?;
    }
    Ok(folder)
}

/// Whether only root and `user` can rename or remove what `user` puts in this folder.
fn is_safe_from_others(folder: &Metadata, user: u32) -> bool {
    [0, user].contains(&folder.uid()) && (folder.mode() & 0o022 == 0 || folder.mode() & STICKY != 0)
}
