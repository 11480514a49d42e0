//! The folder of one user's control sockets.
//!
//! A socket is named `PID-TIME.sock`. No name is used twice, so a process can hold two copies of
//! this library, and removing a stale socket never removes its successor.

use std::fs::{self, DirBuilder};
use std::io::{self, ErrorKind};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{DirBuilderExt, FileTypeExt, MetadataExt};
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};
use std::time::Duration;

use nix::errno::Errno;
use nix::sys::signal::kill;
use nix::sys::socket::{AddressFamily, SockFlag, SockType, UnixAddr, connect, socket};
use nix::unistd::{Pid, geteuid};

use super::peer::Peer;
use crate::background::Descriptor;
use crate::{Error, expert, os};

const FOLDER_VARIABLE: &str = "STACK_RECORDER_SOCKET_DIR";

/// The control socket of a process.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub struct Socket {
    /// The process's ID.
    pub process: u32,
    /// Where to connect.
    pub path: PathBuf,
}

/// This user's control sockets, by process and then oldest first. Those of processes that have
/// ended are removed.
///
/// # Errors
/// If the folder belongs to another user or is open to others.
pub fn sockets() -> Result<Vec<Socket>, Error> {
    let folder = SocketFolder::of_this_user();
    if fs::symlink_metadata(&folder.path).is_err_and(|error| error.kind() == ErrorKind::NotFound) {
        return Ok(Vec::new());
    }
    folder.check()?;
    folder.remove_stale().map_err(|cause| folder.unusable(&cause).caused_by(cause))
}

pub(super) struct SocketFolder {
    path: PathBuf,
    pub user: u32,
}

impl SocketFolder {
    /// The default is in `/tmp`, because a service and a shell seldom agree on `XDG_RUNTIME_DIR` or
    /// `TMPDIR`.
    pub fn of_this_user() -> Self {
        let user = geteuid().as_raw();
        // The path is made absolute, since the program may change its directory.
        let chosen =
            std::env::var_os(FOLDER_VARIABLE).and_then(|path| std::path::absolute(path).ok());
        Self { path: chosen.unwrap_or_else(|| format!("/tmp/stack-recorder-{user}").into()), user }
    }

    fn unusable(&self, why: impl std::fmt::Display) -> Error {
        Error::new(format!(
            "cannot use {:?} for control sockets: {why}; set {FOLDER_VARIABLE} to another folder",
            self.path
        ))
        .with_kind(crate::ErrorKind::Io)
    }

    /// Fails unless the folder is a real directory that only this user can enter.
    fn check(&self) -> Result<(), Error> {
        // `components` removes a trailing slash, which would make the system follow a link.
        let found = fs::symlink_metadata(self.path.components().as_path());
        let found = found.map_err(|cause| self.unusable(&cause).caused_by(cause))?;
        if !found.is_dir() {
            Err(self.unusable("it is a link or a file"))
        } else if found.uid() != self.user {
            Err(self.unusable(format_args!("it belongs to user {}", found.uid())))
        } else if found.mode() & 0o077 != 0 {
            Err(self.unusable("other users have access to it, which `chmod 700` would end"))
        } else {
            Ok(())
        }
    }

    /// Removes the stale sockets, and returns the others.
    fn remove_stale(&self) -> io::Result<Vec<Socket>> {
        let mut live = Vec::new();
        for entry in fs::read_dir(&self.path)? {
            let entry = entry?;
            let is_socket = entry.file_type().is_ok_and(|kind| kind.is_socket());
            let Some(socket) = Socket::from_path(entry.path()).filter(|_| is_socket) else {
                continue;
            };
            match socket.is_stale() {
                true => drop(fs::remove_file(&socket.path)),
                false => live.push(socket),
            }
        }
        live.sort();
        Ok(live)
    }

    /// Creates the folder if need be, and a new socket in it.
    pub fn bind(&self) -> Result<BoundSocket, Error> {
        match DirBuilder::new().mode(0o700).create(&self.path) {
            Err(cause) if cause.kind() != ErrorKind::AlreadyExists => {
                return Err(self.unusable(&cause).caused_by(cause));
            }
            _ => self.check()?,
        }
        let path = self.path.join(format!("{}-{:016x}.sock", std::process::id(), expert::now()));
        let listener = Descriptor::open(|| {
            self.remove_stale()?;
            let listener = UnixListener::bind(&path)?;
            listener.set_nonblocking(true)?;
            Ok(listener)
        });
        Ok(BoundSocket {
            listener: listener.map_err(|cause| self.unusable(&cause).caused_by(cause))?,
            path,
        })
    }
}

impl Socket {
    fn from_path(path: PathBuf) -> Option<Self> {
        let (process, _) = path.file_name()?.to_str()?.strip_suffix(".sock")?.split_once('-')?;
        Some(Self { process: process.parse().ok()?, path })
    }

    /// Whether nobody listens on this socket. The process ID alone cannot tell: a socket with our
    /// ID may be from before an `exec`, and an ID that does not exist here may be from another PID
    /// namespace. So in those two cases this tries to connect. Other live processes are not
    /// disturbed.
    fn is_stale(&self) -> bool {
        let id = i32::try_from(self.process).ok().filter(|&id| id > 0).map(Pid::from_raw);
        let is_gone = id.is_none_or(|id| kill(id, None) == Err(Errno::ESRCH));
        (is_gone || self.process == std::process::id())
            && probe(&self.path) == Err(Errno::ECONNREFUSED)
    }
}

/// Connects and disconnects, without blocking.
fn probe(path: &Path) -> Result<(), Errno> {
    let flags = SockFlag::SOCK_CLOEXEC | SockFlag::SOCK_NONBLOCK;
    let socket = socket(AddressFamily::Unix, SockType::Stream, flags, None)?;
    connect(socket.as_raw_fd(), &UnixAddr::new(path)?)
}

/// A listening socket, and its file.
pub(super) struct BoundSocket {
    listener: Descriptor<UnixListener>,
    path: PathBuf,
}

impl BoundSocket {
    /// False if the program has closed the descriptor, or the socket's file has been removed.
    pub fn is_reachable(&self) -> bool {
        // An error from `try_exists` is no reason to give up the socket: a process that has dropped
        // its privileges cannot see the file, though clients can.
        self.listener.with(|_| Ok(())).is_ok() && !matches!(self.path.try_exists(), Ok(false))
    }

    /// Waits for a client. Returns `None` if none has connected within `limit`.
    pub fn accept(&self, limit: Duration) -> io::Result<Option<Peer>> {
        self.listener.with_blocking(|listener| os::wait_for_connection(listener, limit))?;
        match self.listener.derive(|listener| Ok(listener.accept()?.0)) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(None),
            accepted => accepted.map(Peer::new).map(Some),
        }
    }

    /// Wakes the thread that is in `accept`, and removes the file.
    pub fn close(&self) {
        if self.listener.with(os::stop_listening).is_err() {
            // The program has closed the descriptor, but the blocked thread keeps the socket alive,
            // so a connection still wakes it.
            let _ = probe(&self.path);
        }
        let _ = fs::remove_file(&self.path);
    }
}

impl Drop for BoundSocket {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}
