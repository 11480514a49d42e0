//! Hears of new processes from the preload library, which holds each back until it is recorded.
//!
//! The header of that library's `follower.rs` has the protocol. A process that is not heard of is
//! still found by the next search of the control sockets.

use std::collections::BTreeMap;
use std::io::Read;
use std::os::fd::AsFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::time::{Duration, Instant};

use nix::poll::{PollFd, PollFlags, ppoll};
use nix::sys::socket::{getsockopt, sockopt};
use nix::unistd::geteuid;

use crate::remote::TICK;

/// How long a process is still followed after its recording has ended. It may be in the middle of an
/// `exec`, or have left a child that is still starting.
const GRACE: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Arrivals {
    /// By process, with the time at which it was last being recorded.
    listeners: BTreeMap<u32, (UnixListener, Instant)>,
}

/// A process that has just opened its control socket. It waits until this is dropped.
pub struct Arrival {
    pub id: u32,
    /// False if the same program has only closed its socket for a while, as at an `exec` that failed.
    pub is_new_program: bool,
    pub time: Instant,
    _connection: UnixStream,
}

impl Arrivals {
    /// Listens for a process that is being recorded, and for its children.
    pub fn follow(&mut self, id: u32) {
        if let Some((_, last_recorded)) = self.listeners.get_mut(&id) {
            *last_recorded = Instant::now();
            return;
        }
        let address = SocketAddr::from_abstract_name(format!("stackrec-follow-{id}"));
        // Another `stackrec` may have the name.
        if let Ok(listener) = address.and_then(|address| UnixListener::bind_addr(&address))
            && listener.set_nonblocking(true).is_ok()
        {
            self.listeners.insert(id, (listener, Instant::now()));
        }
    }

    /// Returns as soon as a process has arrived, or else at the limit.
    pub fn wait(&mut self, limit: Duration) -> Vec<Arrival> {
        self.listeners.retain(|_, (_, last_recorded)| last_recorded.elapsed() < GRACE);
        let listeners = || self.listeners.values().map(|(listener, _)| listener);
        let mut waits =
            Vec::from_iter(listeners().map(|it| PollFd::new(it.as_fd(), PollFlags::POLLIN)));
        // If a signal ends the wait early, the caller has something to look at.
        let _ = ppoll(&mut waits, Some(limit.into()), None);
        let ready = listeners().zip(&waits).filter(|(_, wait)| wait.any() != Some(false));
        ready.filter_map(|(listener, _)| Arrival::of(listener.accept().ok()?.0)).collect()
    }
}

impl Arrival {
    fn of(mut connection: UnixStream) -> Option<Self> {
        let peer = getsockopt(&connection, sockopt::PeerCredentials).ok()?;
        // The kernel reports an ID of zero for a process outside our PID namespace.
        if peer.uid() != geteuid().as_raw() || peer.pid() == 0 {
            return None;
        }
        let mut is_new_program = [1];
        connection.set_read_timeout(Some(TICK)).ok()?;
        let _ = connection.read(&mut is_new_program);
        let id = peer.pid() as u32;
        let (is_new_program, time) = (is_new_program != [0], Instant::now());
        Some(Self { id, is_new_program, time, _connection: connection })
    }
}
