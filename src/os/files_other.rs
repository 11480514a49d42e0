//! What `files_unix.rs` provides, for systems on which a program cannot close handles by number.

use std::fs::{File, Metadata, OpenOptions};
use std::io;
use std::path::Path;
use std::time::Duration;

/// A file or a socket.
pub(crate) trait Handle: Send + Sync {}

impl<T: Send + Sync> Handle for T {}

pub(crate) struct CheckedHandle<T>(T);

impl<T: Handle> CheckedHandle<T> {
    pub fn new(handle: T, _: bool) -> io::Result<Self> {
        Ok(Self(handle))
    }

    pub fn get(&self) -> Option<&T> {
        Some(&self.0)
    }
}

/// A new file gets the access rules of its folder.
pub(crate) fn open_to_append(path: &Path) -> io::Result<File> {
    OpenOptions::new().append(true).create(true).open(path)
}

pub(crate) fn make_private(_: &File) {}

/// No lock is taken, so a file that another recorder is writing is treated as an older one.
pub(crate) fn try_lock(_: &File) -> bool {
    true
}

pub(crate) fn is_file_at(_: &Metadata, path: &Path) -> bool {
    path.exists()
}

pub(crate) fn is_null_device(_: &Metadata) -> bool {
    false
}

/// The standard library cannot wait without accepting, so the caller tries again after a pause.
pub(crate) fn wait_for_connection(_: &impl Handle, limit: Duration) -> io::Result<()> {
    std::thread::sleep(limit.min(Duration::from_millis(20)));
    Ok(())
}

pub(crate) fn stop_listening(_: &impl Handle) -> io::Result<()> {
    Ok(())
}

pub(crate) fn is_removed(_: &Metadata) -> bool {
    false
}
