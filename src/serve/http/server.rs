//! A server for programs without one. One thread accepts connections, and each gets a thread too.

use std::fmt;
use std::io::{self, ErrorKind};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, ToSocketAddrs};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Weak};
use std::time::Duration;

use http::header::HOST;
use http::uri::Authority;
use http::{Request, StatusCode};

use super::connection::Connection;
use super::reply::Refusal;
use super::route::{self, Route};
use super::{Answer, PprofService, at_once};
use crate::collect::own::Descriptor;
use crate::expert::{OwnThread, ProfilerScope};
use crate::serve::loopback::is_loopback;
use crate::{Error, os};

/// Others wait their turn in the kernel.
const MAX_CONNECTIONS: usize = 64;

/// How long a server may take to notice that it is dropped, where its wait cannot be interrupted.
const LOOK_AGAIN: Duration = Duration::from_secs(1);

/// The pause when no connection can be taken, which would otherwise make us spin.
const PAUSE: Duration = Duration::from_millis(20);

/// # The standalone server
impl PprofService {
    /// Serves on this port of 127.0.0.1, from a thread of its own, until the result is dropped.
    /// Port 0 takes any that is free.
    ///
    /// ```
    /// use stack_recorder::serve::{PprofService, Sources};
    ///
    /// # let port = 0;
    /// let server = PprofService::new(Sources::default())?.serve(port)?;
    /// println!("go tool pprof http://{}/debug/pprof/mutex", server.address());
    /// # Ok::<(), stack_recorder::Error>(())
    /// ```
    ///
    /// A request whose `Host` is not `localhost` or a loopback address is refused, so that a web
    /// page cannot reach the server under its own name.
    ///
    /// # Errors
    /// If the port is taken.
    pub fn serve(self, port: u16) -> Result<PprofServer, Error> {
        self.serve_on((Ipv4Addr::LOCALHOST, port))
    }

    /// As [`serve`](Self::serve), on any address, such as `0.0.0.0:6060` for a scraper. Off loopback
    /// every `Host` is accepted, and there is no TLS: consider a [token](Self::bearer_token).
    /// Without one, `cmdline` is refused there, since arguments can hold passwords.
    ///
    /// # Errors
    /// If the address is not this machine's, or is taken.
    pub fn serve_on(self, address: impl ToSocketAddrs) -> Result<PprofServer, Error> {
        let _profiler = ProfilerScope::enter();
        let failure = |place: &str, cause: io::Error| {
            let message =
                format!("cannot serve profiles on {place}: {cause}; choose another address");
            Error::new(message).caused_by(cause)
        };
        let choices = address.to_socket_addrs().map_err(|cause| failure("that address", cause))?;
        let choices: Vec<_> = choices.collect();
        let place = choices.first().map_or("that address".into(), SocketAddr::to_string);
        let failure = |cause| failure(&place, cause);
        let listen = || {
            let listener = TcpListener::bind(&*choices)?;
            listener.set_nonblocking(true).map(|()| listener)
        };
        let listener = Descriptor::open(listen).map_err(failure)?;
        let address = listener.with(TcpListener::local_addr).map_err(failure)?;

        let port = Arc::new(Port { listener, is_closed: AtomicBool::new(false) });
        let (accepting, is_local) = (port.clone(), is_loopback(&address.ip().to_string()));
        let thread = OwnThread::spawn("stackrec-http", move || {
            self.accept_all(&accepting, is_local);
            // The application may have kept a clone of the service.
            if let Some(workers) = Arc::into_inner(self.workers) {
                workers.join();
            }
        })?;
        Ok(PprofServer { address, running: Some((port, thread)), process: std::process::id() })
    }

    fn accept_all(&self, port: &Port, is_local: bool) {
        let mut clients: Vec<(Weak<Connection>, OwnThread)> = Vec::new();
        while !port.is_closed.load(SeqCst) {
            for (_, thread) in clients.extract_if(.., |(client, _)| client.strong_count() == 0) {
                let _ = thread.join();
            }
            let accepted = (clients.len() < MAX_CONNECTIONS).then(|| port.accept());
            match accepted {
                Some(Ok(connection)) => {
                    let (service, connection) = (self.clone(), Arc::new(connection));
                    let client = Arc::downgrade(&connection);
                    let serve =
                        move || connection.serve(|request| service.answer(request, is_local));
                    // If there is no thread for it, the connection is closed.
                    clients
                        .extend(OwnThread::spawn("stackrec-client", serve).map(|it| (client, it)));
                }
                Some(Err(error)) if error.kind() == ErrorKind::WouldBlock => {}
                _ => std::thread::park_timeout(PAUSE),
            }
        }
        for (client, thread) in &clients {
            client.upgrade().inspect(|connection| connection.close());
            thread.unpark();
        }
        clients.into_iter().for_each(|(_, thread)| drop(thread.join()));
    }

    fn answer<B>(&self, request: &Request<B>, is_local: bool) -> Answer {
        let forbid = |why| at_once(Refusal::new(StatusCode::FORBIDDEN, why));
        let route = || route::parse(&self.sources, request.method(), request.uri());
        if is_local && !names_loopback(request) {
            forbid("the Host must be localhost or a loopback address")
        } else if !is_local && self.token.is_none() && matches!(route(), Ok(Route::CommandLine)) {
            forbid("arguments can hold passwords: serve on loopback, or set a bearer token")
        } else {
            self.respond(request).unwrap_or_else(at_once)
        }
    }
}

struct Port {
    listener: Descriptor<TcpListener>,
    is_closed: AtomicBool,
}

impl Port {
    /// Fails with `WouldBlock` if nobody has connected for a while.
    fn accept(&self) -> io::Result<Connection> {
        self.listener.wait(|listener| os::wait_for_connection(listener, LOOK_AGAIN))?;
        self.listener.derive(|listener| Ok(listener.accept()?.0)).map(Connection::new)
    }

    fn close(&self) {
        self.is_closed.store(true, SeqCst);
        let _ = self.listener.with(os::stop_listening);
    }
}

/// A request without a `Host` passes, since no browser sends one.
fn names_loopback<B>(request: &Request<B>) -> bool {
    request.headers().get_all(HOST).iter().all(|value| {
        Authority::try_from(value.as_bytes()).is_ok_and(|authority| is_loopback(authority.host()))
    })
}

/// A running server, from [`PprofService::serve`]. Dropping it closes the port, ends the requests
/// that are under way, and waits for its threads.
#[must_use = "the server stops as soon as this is dropped"]
pub struct PprofServer {
    address: SocketAddr,
    running: Option<(Arc<Port>, OwnThread)>,
    process: u32,
}

impl PprofServer {
    /// Where it listens.
    pub fn address(&self) -> SocketAddr {
        self.address
    }
}

impl Drop for PprofServer {
    fn drop(&mut self) {
        match self.running.take() {
            Some((port, thread)) if self.process == std::process::id() => {
                let _profiler = ProfilerScope::enter();
                port.close();
                thread.unpark();
                let _ = thread.join();
            }
            // A forked child has no such thread to wait for.
            inherited => std::mem::forget(inherited),
        }
    }
}

impl fmt::Debug for PprofServer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PprofServer").field("address", &self.address).finish_non_exhaustive()
    }
}
