//! Writes a file so that it is either whole or not changed at all.
//!
//! The content goes into a file without a name, which the system removes however the process ends.
//! When it is complete, that file is linked into place or, where linking is not possible, copied.

#[cfg_attr(target_os = "linux", path = "unnamed_linux.rs")]
#[cfg_attr(not(target_os = "linux"), path = "unnamed_other.rs")]
mod unnamed;

use std::fs::{self, File, OpenOptions};
use std::io::{self, BufWriter, ErrorKind, Seek, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};

use super::printable;
use crate::Error;
use crate::host::OwnWork;

/// Linux gives up on a chain of symbolic links at this length.
const MAX_LINKS: usize = 40;

/// Writes a file so that it appears at `path` whole, and nothing is left if the process dies while
/// `write` runs. A symbolic link is followed, an older file's permissions are kept, and a pipe or a
/// device is written to directly.
///
/// # Errors
///
/// If `write` fails or the file cannot be written. An older file at that path is then as it was.
pub fn write_atomically(
    path: &Path,
    write: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> Result<(), Error> {
    let _own_work = OwnWork::begin();
    replace(path, write).map_err(|cause| {
        let cure = match cause.kind() {
            ErrorKind::NotFound => "; create its folder first",
            ErrorKind::IsADirectory => "; give a file's name",
            ErrorKind::PermissionDenied | ErrorKind::ReadOnlyFilesystem => "; choose another path",
            _ => "",
        };
        let path = path.to_string_lossy();
        // `FileTooLarge` without an error number comes from one of our `limits`, not from the system.
        let is_limit = cause.kind() == ErrorKind::FileTooLarge && cause.raw_os_error().is_none();
        let kind = if is_limit { crate::ErrorKind::TooLarge } else { crate::ErrorKind::Io };
        let error = Error::new(format!("cannot write {}: {cause}{cure}", printable(&path)));
        error.with_kind(kind).caused_by(cause)
    })
}

fn replace(path: &Path, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> io::Result<()> {
    // Opening the old file changes nothing in it, and fails if the file is write-protected.
    let permissions = match OpenOptions::new().write(true).open(path) {
        Ok(old) if old.metadata()?.is_file() => Some(old.metadata()?.permissions()),
        Ok(stream) => return write_buffered(&stream, write),
        Err(error) if error.kind() == ErrorKind::NotFound => None,
        Err(error) => return Err(error),
    };
    let target = follow_links(path);
    let keep_permissions = |file: &File| {
        // The error is ignored: a file system that has no permissions refuses this call.
        let _ = permissions.clone().map(|permissions| file.set_permissions(permissions));
    };
    let mut file = unnamed_beside(&target)?;
    keep_permissions(&file);
    write_buffered(&file, write)?;
    file.sync_data()?;

    // `link` fails if the name is taken. To replace an older file, link the new one under a
    // temporary name and rename it. If linking is not possible at all, copy the content.
    if unnamed::link(&file, &target).is_ok() {
        return Ok(());
    }
    if let Ok(((), linked)) = Temporary::beside(&target, |name| unnamed::link(&file, name)) {
        return linked.rename(&target);
    }
    let (mut copy, temporary) = Temporary::beside(&target, |name| File::create_new(name))?;
    keep_permissions(&copy);
    file.rewind()?;
    io::copy(&mut file, &mut copy)?;
    copy.sync_data()?;
    drop(copy);
    temporary.rename(&target)
}

/// Creates a file without a name in the folder of `target`. Where the system has no such files, it
/// creates a named one and removes the name at once.
fn unnamed_beside(target: &Path) -> io::Result<File> {
    unnamed::create(&target.with_file_name(".")).or_else(|_| {
        let (file, _removed_at_once) = Temporary::beside(target, |name| File::create_new(name))?;
        Ok(file)
    })
}

fn write_buffered(
    file: &File,
    write: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> io::Result<()> {
    let mut writer = BufWriter::new(file);
    write(&mut writer)?;
    writer.flush()
}

/// Unlike `canonicalize`, this also follows a link to a file that does not exist yet.
fn follow_links(path: &Path) -> PathBuf {
    let mut path = path.to_owned();
    for _ in 0..MAX_LINKS {
        let Ok(link) = fs::read_link(&path) else { break };
        path.pop();
        path.push(link);
    }
    path
}

/// A file that is removed unless it was renamed.
struct Temporary {
    path: PathBuf,
    renamed: bool,
}

impl Temporary {
    /// Calls `create` with new names until it finds one that is free.
    fn beside<T>(target: &Path, create: impl Fn(&Path) -> io::Result<T>) -> io::Result<(T, Self)> {
        static COUNT: AtomicU64 = AtomicU64::new(0);
        loop {
            let count = COUNT.fetch_add(1, Ordering::Relaxed);
            let name = format!(".stack-recorder-{}-{count}.tmp", std::process::id());
            let path = target.with_file_name(name);
            match create(&path) {
                Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
                created => return Ok((created?, Self { path, renamed: false })),
            }
        }
    }

    fn rename(mut self, target: &Path) -> io::Result<()> {
        fs::rename(&self.path, target)?;
        self.renamed = true;
        Ok(())
    }
}

impl Drop for Temporary {
    fn drop(&mut self) {
        if !self.renamed {
            let _ = fs::remove_file(&self.path);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failure_halfway_leaves_the_older_file_and_nothing_else() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("old");
        fs::write(&path, "older").unwrap();
        let error = write_atomically(&path, |out| {
            out.write_all(&[0; 100_000])?;
            Err(ErrorKind::StorageFull.into())
        });
        assert!(error.unwrap_err().to_string().contains("old: no storage space"));
        assert_eq!(fs::read(&path).unwrap(), b"older");
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
    }

    #[test]
    #[cfg(unix)]
    fn a_link_stays_a_link_and_permissions_are_kept() {
        use std::os::unix::fs::{PermissionsExt, symlink};
        let folder = tempfile::tempdir().unwrap();
        let (link, target) = (folder.path().join("link"), folder.path().join("target"));
        symlink("target", &link).unwrap();
        write_atomically(&link, |out| out.write_all(b"first")).unwrap();
        fs::set_permissions(&target, fs::Permissions::from_mode(0o600)).unwrap();
        write_atomically(&link, |out| out.write_all(b"second")).unwrap();
        assert!(link.is_symlink());
        assert_eq!(fs::read(&target).unwrap(), b"second");
        assert_eq!(fs::metadata(&target).unwrap().permissions().mode() & 0o777, 0o600);
    }
}
