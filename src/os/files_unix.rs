//! Files and sockets that the profiler keeps open for long, on any Unix. Not for signal handlers.

use std::fs::{self, File, OpenOptions, Permissions};
use std::io::{self, ErrorKind};
use std::mem::{ManuallyDrop, MaybeUninit};
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::fs::{FileTypeExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::Path;
use std::time::Duration;

/// A file or a socket.
pub(crate) trait Handle: AsFd + From<OwnedFd> + Send + Sync {}

impl<T: AsFd + From<OwnedFd> + Send + Sync> Handle for T {}

/// Our descriptors are moved to this number or above. It is half the usual limit on open files,
/// and above the 255 that bash takes for itself.
const MIN_DESCRIPTOR: i32 = 512;

/// A handle that the program may close without knowing of it, as daemons close all descriptors.
///
/// Its number may then come to mean one of the program's files, which we must not read, write or
/// close. So it is moved above the numbers that programs usually reach, and in the program's table
/// its device and inode are checked before each use. Only a table of our own closes the gap
/// between that check and the use.
pub(crate) struct CheckedHandle<T: Handle> {
    handle: ManuallyDrop<T>,
    /// Its device and inode, if the program can reach it.
    identity: Option<Identity>,
}

type Identity = (libc::dev_t, libc::ino_t);

fn identity(handle: &impl AsFd) -> io::Result<Identity> {
    let mut status = MaybeUninit::<libc::stat>::uninit();
    // SAFETY: `status` is writable, and is read only if the call has filled it in.
    unsafe {
        match libc::fstat(handle.as_fd().as_raw_fd(), status.as_mut_ptr()) {
            0 => Ok((status.assume_init().st_dev, status.assume_init().st_ino)),
            _ => Err(io::Error::last_os_error()),
        }
    }
}

impl<T: Handle> CheckedHandle<T> {
    pub fn new(mut handle: T, is_in_programs_table: bool) -> io::Result<Self> {
        // It is moved even in our own table, because a global allocator or a panic hook that runs on
        // one of our threads may write to the number of the program's log.
        let number = handle.as_fd().as_raw_fd();
        // SAFETY: the call only makes a new descriptor, which nothing else owns.
        unsafe {
            // Under a lower limit on open files, the handle stays where it is.
            if let high @ 0.. = libc::fcntl(number, libc::F_DUPFD_CLOEXEC, MIN_DESCRIPTOR) {
                handle = OwnedFd::from_raw_fd(high).into();
            }
        }
        let identity = is_in_programs_table.then(|| identity(&handle)).transpose()?;
        Ok(Self { handle: ManuallyDrop::new(handle), identity })
    }

    /// The handle, unless its number has been closed or now refers to another file.
    pub fn get(&self) -> Option<&T> {
        let is_ours = self.identity.is_none() || self.identity == identity(&*self.handle).ok();
        is_ours.then_some(&self.handle)
    }
}

impl<T: Handle> Drop for CheckedHandle<T> {
    fn drop(&mut self) {
        if self.get().is_some() {
            // SAFETY: `handle` is not used after this drop.
            unsafe { ManuallyDrop::drop(&mut self.handle) };
        }
    }
}

/// Opens a file for appending. If it has to be created, only its owner can read it.
pub(crate) fn open_to_append(path: &Path) -> io::Result<File> {
    OpenOptions::new().append(true).create(true).mode(0o600).custom_flags(libc::O_NOCTTY).open(path)
}

/// Takes away the access of everybody but the owner, if the file system has such a thing.
pub(crate) fn make_private(file: &File) {
    let _ = file.set_permissions(Permissions::from_mode(0o600));
}

/// Locks the file until it is closed. Returns false if somebody else, in any process, has the lock.
/// On a file system without locks, it returns true.
pub(crate) fn try_lock(file: &File) -> bool {
    // SAFETY: the descriptor is open.
    let status = unsafe { libc::flock(file.as_raw_fd(), libc::LOCK_EX | libc::LOCK_NB) };
    status == 0 || io::Error::last_os_error().kind() != ErrorKind::WouldBlock
}

/// Whether `path` itself, rather than a link's target, is this file.
pub(crate) fn is_file_at(file: &fs::Metadata, path: &Path) -> bool {
    fs::symlink_metadata(path).is_ok_and(|at| (at.dev(), at.ino()) == (file.dev(), file.ino()))
}

/// Whether this is a device such as `/dev/null`, which keeps nothing that is written to it.
pub(crate) fn is_null_device(file: &fs::Metadata) -> bool {
    let is_same_device = |path| fs::metadata(path).is_ok_and(|device| device.rdev() == file.rdev());
    file.file_type().is_char_device()
        && ["/dev/null", "/dev/zero", "/dev/full"].iter().any(is_same_device)
}

/// Waits until a listening socket has a connection, is [shut down](stop_listening), or the time is
/// up. A blocked `accept` would instead reserve the lowest free number in its table, and if that is
/// the program's table, the program's `dup2` to that number would fail.
pub(crate) fn wait_for_connection(listener: &impl Handle, limit: Duration) -> io::Result<()> {
    let mut request =
        libc::pollfd { fd: listener.as_fd().as_raw_fd(), events: libc::POLLIN, revents: 0 };
    // SAFETY: there is one request, and it is writable.
    match unsafe { libc::poll(&mut request, 1, limit.as_millis().try_into().unwrap_or(i32::MAX)) } {
        0.. => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

/// On Linux this refuses further connections, and ends [`wait_for_connection`] at once. Other systems
/// let that wait run to its limit.
pub(crate) fn stop_listening(listener: &impl Handle) -> io::Result<()> {
    // SAFETY: the descriptor is open.
    match unsafe { libc::shutdown(listener.as_fd().as_raw_fd(), libc::SHUT_RDWR) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

pub(crate) fn is_removed(file: &fs::Metadata) -> bool {
    file.nlink() == 0
}
