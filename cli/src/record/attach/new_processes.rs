//! Learns of new processes as they start. The preload library connects to us from each new process,
//! and makes it wait until its recording has begun.
//!
//! The header of the preload library's `follower.rs` has the protocol. A process that does not
//! connect is still found by the next search of the control sockets.

use std::collections::BTreeMap;
use std::io::Read;
use std::os::fd::AsFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::time::{Duration, Instant};

use nix::poll::{PollFd, PollFlags, ppoll};
use nix::sys::socket::{getsockopt, sockopt};
use nix::unistd::geteuid;

use crate::remote::POLL_INTERVAL;

/// How long a process is still followed after its recording has ended. It may be in the middle of an
/// `exec`, or have left a child that is still starting.
const FOLLOW_GRACE_PERIOD: Duration = Duration::from_secs(1);

/// An abstract Unix socket for each process that is being recorded, to which the process connects
/// after an `exec`, as do its children.
#[derive(Default)]
pub struct NewProcessListeners {
    /// By process ID: the socket, and the last time at which that process was being recorded.
    listeners: BTreeMap<u32, (UnixListener, Instant)>,
}

/// A process that has just opened its control socket. The process waits until this is dropped.
pub struct NewProcess {
    pub id: u32,
    /// False if the program is the same one, and had only closed its socket for a while, as it does
    /// for an `exec` that then fails.
    pub is_new_program: bool,
    pub time: Instant,
    _connection: UnixStream,
}

impl NewProcessListeners {
    /// Starts or keeps listening for a process that is being recorded, and for its children.
    pub fn follow(&mut self, id: u32) {
        if let Some((_, last_recorded)) = self.listeners.get_mut(&id) {
            *last_recorded = Instant::now();
            return;
        }
        let address = SocketAddr::from_abstract_name(format!("stackrec-follow-{id}"));
        // Binding fails if another `stackrec` is following the same process.
        if let Ok(listener) = address.and_then(|address| UnixListener::bind_addr(&address))
            && listener.set_nonblocking(true).is_ok()
        {
            self.listeners.insert(id, (listener, Instant::now()));
        }
    }

    /// Waits until a process connects, for no longer than `limit`.
    pub fn wait(&mut self, limit: Duration) -> Vec<NewProcess> {
        self.listeners
            .retain(|_, (_, last_recorded)| last_recorded.elapsed() < FOLLOW_GRACE_PERIOD);
        let listeners = || self.listeners.values().map(|(listener, _)| listener);
        let mut waits =
            Vec::from_iter(listeners().map(|it| PollFd::new(it.as_fd(), PollFlags::POLLIN)));
        // An error is ignored: after a signal, the caller must check whether to stop anyway.
        let _ = ppoll(&mut waits, Some(limit.into()), None);
        let ready = listeners().zip(&waits).filter(|(_, wait)| wait.any() != Some(false));
        ready.filter_map(|(listener, _)| NewProcess::of(listener.accept().ok()?.0)).collect()
    }
}

impl NewProcess {
    fn of(mut connection: UnixStream) -> Option<Self> {
        let peer = getsockopt(&connection, sockopt::PeerCredentials).ok()?;
        // The kernel reports an ID of zero for a process outside our PID namespace.
        if peer.uid() != geteuid().as_raw() || peer.pid() == 0 {
            return None;
        }
        let mut is_new_program = [1];
        connection.set_read_timeout(Some(POLL_INTERVAL)).ok()?;
        let _ = connection.read(&mut is_new_program);
        let id = peer.pid() as u32;
        let (is_new_program, time) = (is_new_program != [0], Instant::now());
        Some(Self { id, is_new_program, time, _connection: connection })
    }
}
