//! Tells a `stackrec record --pid` of a new process, so that it is recorded from its start.
//!
//! For each process that it records, `stackrec` listens on the abstract socket `stackrec-follow-PID`.
//! A session thread that has opened its control socket connects to the one for its own process or for
//! its parent, and sends one byte that says whether the program is new. `stackrec`, whose end is in
//! `record/attach`, hangs up once it is recording. Not for signal handlers.

use std::io::{Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use nix::sys::socket::{self, AddressFamily, SockFlag, SockType, UnixAddr, sockopt};

/// The longest that a process is held up, as by a `stackrec` that has been stopped.
const WAIT_LIMIT: Duration = Duration::from_secs(1);

/// Waits for whoever is recording one of these processes to record this one too.
pub fn wait_for_any(relatives: [u32; 3], is_new_program: bool) {
    let Some(mut stackrec) = relatives.into_iter().find_map(connect) else { return };
    let mut wait = || {
        stackrec.set_nonblocking(false)?;
        stackrec.set_read_timeout(Some(WAIT_LIMIT))?;
        stackrec.write_all(&[is_new_program.into()])?;
        stackrec.read(&mut [0])
    };
    // Whatever goes wrong, the program must go on.
    let _ = wait();
}

/// Any user can listen on an abstract socket, so this never blocks, and accepts only our own user.
fn connect(process: u32) -> Option<UnixStream> {
    let address = UnixAddr::new_abstract(format!("stackrec-follow-{process}").as_bytes()).ok()?;
    let flags = SockFlag::SOCK_NONBLOCK | SockFlag::SOCK_CLOEXEC;
    let stream = socket::socket(AddressFamily::Unix, SockType::Stream, flags, None).ok()?;
    socket::connect(stream.as_raw_fd(), &address).ok()?;
    let peer = socket::getsockopt(&stream, sockopt::PeerCredentials).ok()?;
    (peer.uid() == nix::unistd::geteuid().as_raw()).then(|| stream.into())
}
