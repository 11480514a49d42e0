//! The connection to one client of the control socket.

use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use nix::sys::socket::{getsockopt, sockopt};

use crate::background::Descriptor;

pub(super) struct Peer(Descriptor<UnixStream>);

impl Peer {
    pub fn new(stream: Descriptor<UnixStream>) -> Self {
        Self(stream)
    }

    /// The client's user ID, as the kernel noted it on connecting.
    pub fn user(&self) -> Option<u32> {
        self.0.with(|stream| Ok(getsockopt(stream, sockopt::PeerCredentials)?.uid())).ok()
    }

    pub fn set_write_timeout(&self, limit: Duration) -> io::Result<()> {
        self.0.with(|stream| stream.set_write_timeout(Some(limit)))
    }

    pub fn send(&self, bytes: &[u8]) -> io::Result<()> {
        self.0.with_blocking(|mut stream| stream.write_all(bytes))
    }

    /// Makes a read that is under way, and all later ones, return the end of the stream.
    pub fn stop_reading(&self) {
        let _ = self.0.with(|stream| stream.shutdown(Shutdown::Read));
    }

    /// Ends the connection at once, even if other threads still hold this `Peer`.
    pub fn hang_up(&self) {
        let _ = self.0.with(|stream| stream.shutdown(Shutdown::Both));
    }
}

impl Read for &Peer {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.with_blocking(|mut stream| stream.read(buffer))
    }
}
