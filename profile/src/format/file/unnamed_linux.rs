//! Files that have no name until they are complete, by Linux's `O_TMPFILE`.

use std::fs::{File, OpenOptions};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use nix::fcntl::{AT_FDCWD, AtFlags};

/// Fails on a file system that has no such files, as NFS has none.
pub(super) fn create(folder: &Path) -> io::Result<File> {
    OpenOptions::new().read(true).write(true).custom_flags(libc::O_TMPFILE).open(folder)
}

/// Fails if the name is taken, if `create` did not make the file, or without `/proc`.
pub(super) fn link(file: &File, name: &Path) -> io::Result<()> {
    // Not `/proc/self`: the profiler's threads have a descriptor table of their own.
    let source = format!("/proc/thread-self/fd/{}", file.as_raw_fd());
    Ok(nix::unistd::linkat(AT_FDCWD, &*source, AT_FDCWD, name, AtFlags::AT_SYMLINK_FOLLOW)?)
}
