//! Makes a process reachable by `stackrec ps`, `record --pid`, `threads`, `tasks` and `dump`.
//!
//! The protocol is JSON-RPC 2.0 on a Unix socket, one message to a line; `docs/services.md` has its
//! methods. The socket is in a folder that only this user can enter, which is
//! `$STACK_RECORDER_SOCKET_DIR` or else `/tmp/stack-recorder-UID`, and a peer with another user ID
//! is refused. Linux only.

mod folder;
mod peer;
mod session;

use std::fmt;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::sources::Sources;
use crate::Error;
use crate::expert::{OwnThread, ProfilerScope};
use crate::source::Findable;
use folder::{BoundSocket, SocketFolder};
use peer::Peer;

/// What `stackrec` needs to find the sockets, and no other user does. It may change in any release.
#[doc(hidden)]
pub mod internal {
    pub use super::folder::{Socket, sockets};
}

/// Each connection costs a thread, and perhaps a recorder.
const MAX_CONNECTIONS: usize = 16;

/// How often an idle listener checks whether a cleaner of `/tmp` has removed its socket.
const SOCKET_CHECK_INTERVAL: Duration = Duration::from_secs(60);

/// The pause after `accept` or `bind` fails, as when descriptors run out, so that the loop does not
/// spin.
const RETRY_DELAY: Duration = Duration::from_millis(250);

/// How long dropping a listener waits for its threads. One may be busy symbolizing a profile.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(2);

/// Makes this process reachable until the result is dropped. Until a client connects, that costs
/// three sleeping threads and none of the program's descriptors, and nothing is recorded. Tracked
/// tasks are kept findable, which adds a little to each of their polls.
///
/// A forked child is reachable once it calls this itself. If the socket's file is removed, a new
/// socket is made.
///
/// ```no_run
/// use stack_recorder::serve::{Sources, control};
///
/// let _reachable = control::listen(Sources::default())?;
/// # Ok::<(), stack_recorder::Error>(())
/// ```
///
/// # Errors
/// If the folder belongs to another user or is open to others, or the socket cannot be made.
pub fn listen(sources: Sources) -> Result<Listener, Error> {
    let _profiler = ProfilerScope::enter();
    let folder = SocketFolder::of_this_user();
    let bound = Mutex::new(Arc::new(folder.bind()?));
    let (stopping, connections) = Default::default();
    let _findable = sources.keep_tasks_findable()?;
    let shared = Arc::new(Shared { sources, folder, bound, stopping, connections, _findable });
    let accepting = shared.clone();
    let thread = OwnThread::spawn("stackrec-listen", move || accepting.accept_loop())?;
    Ok(Listener { running: Some((shared, thread)), process: std::process::id() })
}

/// A control socket. Dropping it removes the socket, and sends its clients what they were recording.
#[must_use = "the socket is removed as soon as this is dropped"]
pub struct Listener {
    running: Option<(Arc<Shared>, OwnThread)>,
    /// The process that made this. A forked child must not close its parent's socket.
    process: u32,
}

/// The state that the listener's threads share. Each holds an `Arc` of it for as long as it runs,
/// so `Listener::drop` can tell from the count when they have all ended.
struct Shared {
    sources: Sources,
    folder: SocketFolder,
    /// Replaced if the socket's file is removed.
    bound: Mutex<Arc<BoundSocket>>,
    stopping: AtomicBool,
    connections: Mutex<Vec<(Weak<Peer>, OwnThread)>>,
    _findable: Option<Findable>,
}

impl Shared {
    /// The body of the listener's thread.
    fn accept_loop(self: Arc<Self>) {
        loop {
            let bound = self.bound.lock().clone();
            if self.stopping.load(SeqCst) {
                return;
            }
            let succeeded = match bound.is_reachable() {
                true => {
                    bound.accept(SOCKET_CHECK_INTERVAL).map(|peer| self.start_session(peer)).is_ok()
                }
                false => self.folder.bind().map(|new| *self.bound.lock() = Arc::new(new)).is_ok(),
            };
            if !succeeded {
                std::thread::park_timeout(RETRY_DELAY);
            }
        }
    }

    fn run_session(&self, peer: &Arc<Peer>) {
        session::serve(&self.sources, peer, &self.stopping);
    }

    /// Gives a new client a thread, or tells it why it is refused.
    fn start_session(self: &Arc<Self>, peer: Option<Peer>) {
        let Some(peer) = peer.map(Arc::new) else { return };
        if peer.user() != Some(self.folder.user) {
            return session::refuse(&peer, "only the user who runs this process may profile it");
        }
        let mut connections = self.connections.lock();
        connections.retain(|(peer, _)| peer.strong_count() > 0);
        if connections.len() >= MAX_CONNECTIONS {
            let why = format!("{MAX_CONNECTIONS} clients are connected already: try again later");
            return session::refuse(&peer, &why);
        }
        if self.stopping.load(SeqCst) {
            return;
        }
        let (shared, served) = (self.clone(), peer.clone());
        match OwnThread::spawn("stackrec-client", move || shared.run_session(&served)) {
            Ok(thread) => connections.push((Arc::downgrade(&peer), thread)),
            Err(error) => session::refuse(&peer, &error.to_string()),
        }
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        let _profiler = ProfilerScope::enter();
        let Some((shared, thread)) = self.running.take() else { return };
        if self.process != std::process::id() {
            // This is a forked child. The socket is the parent's, and the parent's threads may have
            // held any of these locks at the fork.
            return std::mem::forget((shared, thread));
        }
        shared.stopping.store(true, SeqCst);
        thread.unpark();
        shared.bound.lock().close();
        let connections = std::mem::take(&mut *shared.connections.lock());
        let peers = || connections.iter().filter_map(|(peer, _)| peer.upgrade());
        // When its input ends, each session sends what it has recorded, and ends too.
        for peer in peers() {
            peer.stop_reading();
        }
        let deadline = Instant::now() + SHUTDOWN_TIMEOUT;
        while Arc::strong_count(&shared) > 1 {
            if Instant::now() > deadline {
                return peers().for_each(|peer| peer.hang_up());
            }
            std::thread::sleep(Duration::from_micros(200));
        }
        for thread in connections.into_iter().map(|(_, thread)| thread).chain([thread]) {
            let _ = thread.join();
        }
    }
}

impl fmt::Debug for Listener {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Listener").field("process", &self.process).finish_non_exhaustive()
    }
}
