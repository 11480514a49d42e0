//! One client of the standalone server: runs hyper on a blocking socket, on the calling thread.
//!
//! An async runtime cannot be used, because its poller would have to be in the same table of
//! descriptors as the socket, and tokio's shares descriptors with the program's other runtimes.

use std::cell::Cell;
use std::io::{self, ErrorKind, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::task::{Context, Poll, Wake, Waker};
use std::time::{Duration, Instant};

use http::Request;
use hyper::body::Incoming;
use hyper::rt::ReadBufCursor;
use hyper::server::conn::http1;

use super::response::ResponseFuture;
use crate::background::Descriptor;

/// How long a client may take to send its request, and to read the response.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
const RESPONSE_TIMEOUT: Duration = Duration::from_secs(60);

const MAX_REQUEST_BYTES: usize = 16 << 10;

/// How often a connection checks whether its client has hung up, while the profile is being made.
const HANGUP_CHECK_INTERVAL: Duration = Duration::from_millis(100);

pub(super) struct Connection {
    stream: Descriptor<TcpStream>,
    is_closed: AtomicBool,
}

impl Connection {
    pub fn new(stream: Descriptor<TcpStream>) -> Self {
        Self { stream, is_closed: AtomicBool::new(false) }
    }

    /// Answers one request and no more, so that each step has a time limit and no client sits idle.
    pub fn serve(&self, respond: impl Fn(&Request<Incoming>) -> ResponseFuture) {
        let has_request = Cell::new(false);
        let service = hyper::service::service_fn(|request| {
            has_request.set(true);
            respond(&request)
        });
        let socket = Socket {
            stream: &self.stream,
            has_request: &has_request,
            request_deadline: Instant::now() + REQUEST_TIMEOUT,
            response_deadline: None,
        };
        let mut http = http1::Builder::new();
        http.header_read_timeout(None).keep_alive(false).max_buf_size(MAX_REQUEST_BYTES);
        let mut exchange = pin!(http.serve_connection(socket, service));

        let waker = Waker::from(Arc::new(Unpark(std::thread::current())));
        let mut context = Context::from_waker(&waker);
        while !self.is_closed.load(SeqCst) && exchange.as_mut().poll(&mut context).is_pending() {
            std::thread::park_timeout(HANGUP_CHECK_INTERVAL);
        }
    }

    /// Makes [`serve`](Self::serve) return. Unpark its thread afterwards, so that it returns at
    /// once.
    pub fn close(&self) {
        self.is_closed.store(true, SeqCst);
        let _ = self.stream.with(|stream| stream.shutdown(Shutdown::Both));
    }
}

struct Unpark(std::thread::Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

/// The stream as hyper sees it. Reading the request and writing the response block.
struct Socket<'a> {
    stream: &'a Descriptor<TcpStream>,
    /// Set once the request has been read. After that, hyper reads only to learn whether the client
    /// has hung up, and those reads must not block.
    has_request: &'a Cell<bool>,
    request_deadline: Instant,
    /// Set at the first write.
    response_deadline: Option<Instant>,
}

fn time_until(deadline: Instant) -> io::Result<Option<Duration>> {
    match deadline.saturating_duration_since(Instant::now()) {
        Duration::ZERO => Err(ErrorKind::TimedOut.into()),
        left => Ok(Some(left)),
    }
}

impl hyper::rt::Read for Socket<'_> {
    fn poll_read(
        self: Pin<&mut Self>,
        _: &mut Context<'_>,
        mut cursor: ReadBufCursor<'_>,
    ) -> Poll<io::Result<()>> {
        let mut buffer = vec![0; cursor.remaining().min(MAX_REQUEST_BYTES)];
        let (has_request, deadline) = (self.has_request.get(), self.request_deadline);
        let read = self.stream.with_blocking(|mut stream| {
            stream.set_nonblocking(has_request)?;
            if !has_request {
                stream.set_read_timeout(time_until(deadline)?)?;
            }
            stream.read(&mut buffer)
        });
        match read {
            // No waker is needed, since `serve` polls again after a while.
            Err(error) if has_request && error.kind() == ErrorKind::WouldBlock => Poll::Pending,
            read => Poll::Ready(read.map(|len| cursor.put_slice(&buffer[..len]))),
        }
    }
}

impl hyper::rt::Write for Socket<'_> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        _: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let deadline =
            *self.response_deadline.get_or_insert_with(|| Instant::now() + RESPONSE_TIMEOUT);
        Poll::Ready(self.stream.with_blocking(|mut stream| {
            stream.set_nonblocking(false)?;
            stream.set_write_timeout(time_until(deadline)?)?;
            stream.write(bytes)
        }))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(self.stream.with(|stream| stream.shutdown(Shutdown::Write)))
    }
}
