//! Keeps ureq's connections, and the look-up of their addresses, out of the program's descriptors.
//!
//! ureq itself cannot run on a thread with other descriptors, because it calls the program's logger.

use std::fmt;
use std::io::{self, ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream, ToSocketAddrs};
use std::time::Duration;

use ureq::config::Config;
use ureq::http::Uri;
use ureq::unversioned::resolver::{DefaultResolver, ResolvedSocketAddrs, Resolver};
use ureq::unversioned::transport::{
    Buffers, ConnectProxyConnector, ConnectionDetails, Connector, Either, LazyBuffers, NextTimeout,
    RustlsConnector, Transport,
};

use crate::background::{Descriptor, with_own_descriptors};

/// The capacity of ureq's `ResolvedSocketAddrs`.
const MAX_ADDRESSES: usize = 16;

/// ureq's usual chain of a proxy, a socket and TLS, with our own socket.
pub(super) fn connector() -> impl Connector {
    ().chain(ConnectProxyConnector::default()).chain(OwnConnector).chain(RustlsConnector::default())
}

/// Looks up a host in the profiler's descriptor table, since `getaddrinfo` opens files and sockets.
#[derive(Debug)]
pub(super) struct OwnResolver;

impl Resolver for OwnResolver {
    fn resolve(
        &self,
        uri: &Uri,
        _: &Config,
        _: NextTimeout,
    ) -> Result<ResolvedSocketAddrs, ureq::Error> {
        let host_and_port = || DefaultResolver::host_and_port(uri.scheme()?, uri.authority()?);
        let host_and_port = host_and_port().ok_or(ureq::Error::HostNotFound)?;
        let found = with_own_descriptors(|| host_and_port.to_socket_addrs())?;
        let mut addresses = self.empty();
        found.take(MAX_ADDRESSES).for_each(|address| addresses.push(address));
        if addresses.is_empty() { Err(ureq::Error::HostNotFound) } else { Ok(addresses) }
    }
}

/// Opens a TCP connection in the profiler's descriptor table.
#[derive(Debug)]
struct OwnConnector;

impl<In: Transport> Connector<In> for OwnConnector {
    type Out = Either<In, Socket>;

    fn connect(
        &self,
        details: &ConnectionDetails<'_>,
        through_proxy: Option<In>,
    ) -> Result<Option<Self::Out>, ureq::Error> {
        if let Some(tunnel) = through_proxy {
            return Ok(Some(Either::A(tunnel)));
        }
        let (addresses, limit) = (&details.addrs[..], duration_of(details.timeout));
        let stream = Descriptor::open(|| connect(addresses, limit.unwrap_or(Duration::MAX)));
        let stream = stream.map_err(|cause| to_ureq_error(cause, details.timeout))?;
        let config = details.config;
        let buffers = LazyBuffers::new(config.input_buffer_size(), config.output_buffer_size());
        Ok(Some(Either::B(Socket { stream, buffers })))
    }
}

/// Tries the addresses in order. Each but the last gets half of the time that is left.
fn connect(addresses: &[SocketAddr], limit: Duration) -> io::Result<TcpStream> {
    let began = std::time::Instant::now();
    let mut failure = ErrorKind::AddrNotAvailable.into();
    for (index, address) in addresses.iter().enumerate() {
        let left = limit.saturating_sub(began.elapsed());
        let share = if index + 1 < addresses.len() { left / 2 } else { left };
        match TcpStream::connect_timeout(address, share.max(Duration::from_millis(10))) {
            Ok(stream) => return stream.set_nodelay(true).map(|()| stream),
            Err(error) => failure = error,
        }
    }
    Err(failure)
}

fn duration_of(timeout: NextTimeout) -> Option<Duration> {
    timeout.not_zero().map(|limit| *limit)
}

fn to_ureq_error(cause: io::Error, timeout: NextTimeout) -> ureq::Error {
    match cause.kind() {
        ErrorKind::TimedOut | ErrorKind::WouldBlock => ureq::Error::Timeout(timeout.reason),
        _ => cause.into(),
    }
}

struct Socket {
    stream: Descriptor<TcpStream>,
    buffers: LazyBuffers,
}

impl Transport for Socket {
    fn buffers(&mut self) -> &mut dyn Buffers {
        &mut self.buffers
    }

    fn transmit_output(&mut self, amount: usize, timeout: NextTimeout) -> Result<(), ureq::Error> {
        if timeout.after.is_zero() {
            return Err(ureq::Error::Timeout(timeout.reason));
        }
        let output = &self.buffers.output()[..amount];
        let written = self.stream.with_blocking(|mut stream| {
            stream.set_write_timeout(duration_of(timeout))?;
            stream.write_all(output)
        });
        written.map_err(|cause| to_ureq_error(cause, timeout))
    }

    fn await_input(&mut self, timeout: NextTimeout) -> Result<bool, ureq::Error> {
        if timeout.after.is_zero() {
            return Err(ureq::Error::Timeout(timeout.reason));
        }
        let input = self.buffers.input_append_buf();
        let read = self.stream.with_blocking(|mut stream| {
            // macOS refuses to set a timeout once the server has closed, though the response can
            // still be read.
            let _ = stream.set_read_timeout(duration_of(timeout));
            stream.read(input)
        });
        let len = read.map_err(|cause| to_ureq_error(cause, timeout))?;
        self.buffers.input_appended(len);
        Ok(len > 0)
    }

    /// Between requests, a peek at an open connection would block. Data or the end of the stream
    /// means that it cannot be used again.
    fn is_open(&mut self) -> bool {
        let probe = self.stream.with(|stream| {
            stream.set_nonblocking(true)?;
            let peeked = stream.peek(&mut [0]);
            stream.set_nonblocking(false).and(peeked)
        });
        probe.is_err_and(|error| error.kind() == ErrorKind::WouldBlock)
    }
}

impl fmt::Debug for Socket {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Socket").finish_non_exhaustive()
    }
}
