//! A server for programs without one: hyper, on a small runtime with one thread of our own.

use std::future::poll_fn;
use std::io;
use std::net::{Ipv4Addr, SocketAddr, TcpListener, ToSocketAddrs};
use std::pin::pin;
use std::sync::{Arc, mpsc};
use std::task::Poll;
use std::time::Duration;

use futures_channel::oneshot;
use http::header::HOST;
use http::uri::Authority;
use http::{Request, StatusCode};
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::TcpStream;
use tokio::sync::Notify;
use tokio::task::JoinSet;

use super::reply::Refusal;
use super::{PprofService, at_once};
use crate::Error;
use crate::expert::{OwnThread, ProfilerScope};
use crate::serve::loopback::is_loopback;

/// Others wait their turn in the kernel, and take none of the host's descriptors.
const MAX_CONNECTIONS: usize = 64;

/// How long a client may take to send its request, and to read the response.
const REQUEST_LIMIT: Duration = Duration::from_secs(10);
const RESPONSE_LIMIT: Duration = Duration::from_secs(60);

const MAX_REQUEST_BYTES: usize = 16 << 10;

/// The pause after a failure such as a lack of descriptors, which would otherwise make us spin.
const PAUSE: Duration = Duration::from_millis(100);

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
        let listener = TcpListener::bind(&*choices).map_err(failure)?;
        let address = listener.local_addr().map_err(failure)?;

        let ((stop, stopped), (report, started)) = (oneshot::channel(), mpsc::channel());
        let thread = OwnThread::spawn("stackrec-http", move || {
            let workers = self.workers.clone();
            let run = || {
                let runtime = tokio::runtime::Builder::new_current_thread()
                    .enable_io()
                    .enable_time()
                    .build()?;
                runtime.block_on(async {
                    listener.set_nonblocking(true)?;
                    let listener = tokio::net::TcpListener::from_std(listener)?;
                    let _ = report.send(Ok(()));
                    either(
                        self.accept_all(listener, is_loopback(&address.ip().to_string())),
                        stopped,
                    )
                    .await;
                    Ok(())
                })
            };
            let _ = report.send(run());
            // The application may have kept a clone of the service.
            if let Some(workers) = Arc::into_inner(workers) {
                workers.join();
            }
        })?;
        started.recv().unwrap_or_else(|gone| Err(io::Error::other(gone))).map_err(failure)?;
        Ok(PprofServer { address, running: Some((stop, thread)), process: std::process::id() })
    }

    async fn accept_all(self, listener: tokio::net::TcpListener, checks_host: bool) {
        let mut connections = JoinSet::new();
        loop {
            while connections.try_join_next().is_some() {}
            if connections.len() >= MAX_CONNECTIONS {
                connections.join_next().await;
            }
            match listener.accept().await {
                Ok((stream, _)) => {
                    drop(connections.spawn(self.clone().converse(stream, checks_host)))
                }
                Err(_) => tokio::time::sleep(PAUSE).await,
            }
        }
    }

    /// One request to a connection, so that each step has a time limit and no client sits idle.
    async fn converse(self, stream: TcpStream, checks_host: bool) {
        let answered = Arc::new(Notify::new());
        let service = hyper::service::service_fn(|request| {
            let answer = match checks_host && !names_loopback(&request) {
                true => Err(Refusal::new(
                    StatusCode::FORBIDDEN,
                    "the Host must be localhost or a loopback address",
                )),
                false => self.respond(&request),
            };
            let (answer, answered) = (answer.unwrap_or_else(at_once), answered.clone());
            async move { answer.await.inspect(|_| answered.notify_one()) }
        });
        let mut http = http1::Builder::new();
        http.timer(TokioTimer::new()).header_read_timeout(REQUEST_LIMIT);
        http.keep_alive(false).max_buf_size(MAX_REQUEST_BYTES);
        let overdue = async {
            answered.notified().await;
            tokio::time::sleep(RESPONSE_LIMIT).await;
        };
        either(http.serve_connection(TokioIo::new(stream), service), overdue).await;
    }
}

/// Ends as soon as one of the two does.
async fn either(first: impl Future, second: impl Future) {
    let (mut first, mut second) = (pin!(first), pin!(second));
    poll_fn(|context| {
        let is_ready =
            first.as_mut().poll(context).is_ready() || second.as_mut().poll(context).is_ready();
        if is_ready { Poll::Ready(()) } else { Poll::Pending }
    })
    .await;
}

/// A request without a `Host` passes, since no browser sends one.
fn names_loopback<B>(request: &Request<B>) -> bool {
    request.headers().get_all(HOST).iter().all(|value| {
        Authority::try_from(value.as_bytes()).is_ok_and(|authority| is_loopback(authority.host()))
    })
}

/// A running server, from [`PprofService::serve`]. Dropping it closes the port, ends the requests
/// that are under way, and waits for its threads.
#[derive(Debug)]
#[must_use = "the server stops as soon as this is dropped"]
pub struct PprofServer {
    address: SocketAddr,
    running: Option<(oneshot::Sender<()>, OwnThread)>,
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
            Some((stop, thread)) if self.process == std::process::id() => {
                drop(stop);
                let _ = thread.join();
            }
            // A forked child has no such thread to wait for.
            inherited => std::mem::forget(inherited),
        }
    }
}
