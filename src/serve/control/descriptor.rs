//! A descriptor that the host may close behind our back, as daemons close all of theirs.
//!
//! Its number may then come to mean one of the host's files, which we must not read, write or close.
//! So it is moved above the numbers that programs usually reach, and recognized before each use.

use std::io::{self, Read, Write};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;

use rustix::fs::{Stat, fstat};
use rustix::io::fcntl_dupfd_cloexec;

/// Half the usual limit, and above the 255 that bash takes for itself.
const LOWEST_NUMBER: i32 = 512;

pub(super) struct Descriptor<T: AsFd> {
    /// `None` only while it is dropped.
    socket: Option<T>,
    identity: Stat,
}

impl<T: AsFd + From<OwnedFd>> Descriptor<T> {
    pub fn new(socket: T) -> io::Result<Self> {
        let socket = fcntl_dupfd_cloexec(&socket, LOWEST_NUMBER).map_or(socket, T::from);
        Ok(Self { identity: fstat(&socket)?, socket: Some(socket) })
    }
}

impl<T: AsFd> Descriptor<T> {
    /// The socket, if its number still means it.
    pub fn get(&self) -> io::Result<&T> {
        let is_ours =
            |now: Stat| (now.st_dev, now.st_ino) == (self.identity.st_dev, self.identity.st_ino);
        let socket = self.socket.as_ref().filter(|socket| fstat(socket).is_ok_and(is_ours));
        socket.ok_or_else(|| io::Error::other("the program closed the socket's descriptor"))
    }
}

impl Descriptor<UnixStream> {
    /// The peer's user ID, as the kernel noted it on connecting.
    #[expect(unsafe_code, reason = "rustix cannot represent a peer in another PID namespace")]
    pub fn user(&self) -> Option<u32> {
        let socket = self.get().ok()?.as_raw_fd();
        let mut peer = libc::ucred { pid: 0, uid: u32::MAX, gid: u32::MAX };
        let (to, mut size) = ((&raw mut peer).cast(), size_of::<libc::ucred>() as libc::socklen_t);
        // SAFETY: the kernel writes at most `size` bytes to `peer`, for which any bytes are valid.
        let status =
            unsafe { libc::getsockopt(socket, libc::SOL_SOCKET, libc::SO_PEERCRED, to, &mut size) };
        (status == 0).then_some(peer.uid)
    }
}

impl Read for &Descriptor<UnixStream> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.get()?.read(buffer)
    }
}

impl Write for &Descriptor<UnixStream> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.get()?.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl<T: AsFd> Drop for Descriptor<T> {
    fn drop(&mut self) {
        if self.get().is_err() {
            std::mem::forget(self.socket.take());
        }
    }
}
