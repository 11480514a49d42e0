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
use super::response::{ErrorResponse, ResponseFuture, ready_response};
use super::route::{self, Route};
use super::service::PprofService;
use crate::background::Descriptor;
use crate::expert::{OwnThread, ProfilerScope};
use crate::serve::loopback::is_loopback;
use crate::{Error, os};

/// Further clients wait in the kernel's backlog.
const MAX_CONNECTIONS: usize = 64;

/// The longest wait for a connection. On systems where that wait cannot be interrupted, the server
/// takes up to this long to notice that it has been dropped.
const CLOSE_CHECK_INTERVAL: Duration = Duration::from_secs(1);

/// The pause when `accept` fails or `MAX_CONNECTIONS` is reached, so that the loop does not spin.
const RETRY_DELAY: Duration = Duration::from_millis(20);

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
        let failure = |shown_address: &str, cause: io::Error| {
            let message = format!(
                "cannot serve profiles on {shown_address}: {cause}; choose another address"
            );
            let kind = match cause.kind() {
                ErrorKind::AddrInUse => crate::ErrorKind::InUse,
                ErrorKind::InvalidInput => crate::ErrorKind::InvalidInput,
                _ => crate::ErrorKind::Io,
            };
            Error::new(message).with_kind(kind).caused_by(cause)
        };
        let addresses =
            address.to_socket_addrs().map_err(|cause| failure("that address", cause))?;
        let addresses: Vec<_> = addresses.collect();
        let shown_address = addresses.first().map_or("that address".into(), SocketAddr::to_string);
        let failure = |cause| failure(&shown_address, cause);
        let listen = || {
            let listener = TcpListener::bind(&*addresses)?;
            listener.set_nonblocking(true).map(|()| listener)
        };
        let listener = Descriptor::open(listen).map_err(failure)?;
        let address = listener.with(TcpListener::local_addr).map_err(failure)?;

        let port = Arc::new(ListeningSocket { listener, is_closed: AtomicBool::new(false) });
        let (accepting, is_local) = (port.clone(), is_loopback(&address.ip().to_string()));
        let thread = OwnThread::spawn("stackrec-http", move || {
            self.accept_loop(&accepting, is_local);
            // The workers keep running if the application still has a clone of the service.
            if let Some(workers) = Arc::into_inner(self.workers) {
                workers.join();
            }
        })?;
        Ok(PprofServer { address, running: Some((port, thread)), process: std::process::id() })
    }

    fn accept_loop(&self, port: &ListeningSocket, is_local: bool) {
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
                    let serve = move || {
                        connection.serve(|request| service.check_and_respond(request, is_local))
                    };
                    // If the thread cannot start, dropping `serve` closes the connection.
                    clients
                        .extend(OwnThread::spawn("stackrec-client", serve).map(|it| (client, it)));
                }
                Some(Err(error)) if error.kind() == ErrorKind::WouldBlock => {}
                _ => std::thread::park_timeout(RETRY_DELAY),
            }
        }
        for (client, thread) in &clients {
            client.upgrade().inspect(|connection| connection.close());
            thread.unpark();
        }
        clients.into_iter().for_each(|(_, thread)| drop(thread.join()));
    }

    /// Makes the checks that only the standalone server can, since they depend on its address.
    fn check_and_respond<B>(&self, request: &Request<B>, is_local: bool) -> ResponseFuture {
        let forbid = |why| ready_response(ErrorResponse::new(StatusCode::FORBIDDEN, why));
        let route = || route::parse(&self.sources, request.method(), request.uri());
        if is_local && !has_loopback_host(request) {
            forbid("the Host must be localhost or a loopback address")
        } else if !is_local && self.token.is_none() && matches!(route(), Ok(Route::CommandLine)) {
            forbid("arguments can hold passwords: serve on loopback, or set a bearer token")
        } else {
            self.respond(request).unwrap_or_else(ready_response)
        }
    }
}

struct ListeningSocket {
    listener: Descriptor<TcpListener>,
    is_closed: AtomicBool,
}

impl ListeningSocket {
    /// Fails with `WouldBlock` if nobody has connected for a while.
    fn accept(&self) -> io::Result<Connection> {
        self.listener
            .with_blocking(|listener| os::wait_for_connection(listener, CLOSE_CHECK_INTERVAL))?;
        self.listener.derive(|listener| Ok(listener.accept()?.0)).map(Connection::new)
    }

    fn close(&self) {
        self.is_closed.store(true, SeqCst);
        let _ = self.listener.with(os::stop_listening);
    }
}

/// Whether the `Host` header names this machine. A request without the header passes, since it
/// cannot be from a browser.
fn has_loopback_host<B>(request: &Request<B>) -> bool {
    request.headers().get_all(HOST).iter().all(|value| {
        Authority::try_from(value.as_bytes()).is_ok_and(|authority| is_loopback(authority.host()))
    })
}

/// A running server, from [`PprofService::serve`]. Dropping it closes the port, ends the requests
/// that are under way, and waits for its threads.
#[must_use = "the server stops as soon as this is dropped"]
pub struct PprofServer {
    address: SocketAddr,
    running: Option<(Arc<ListeningSocket>, OwnThread)>,
    /// The process that has the server's threads.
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
