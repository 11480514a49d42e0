//! Tells a `stackrec record --pid` of a new process, so that it is recorded from its start.
//!
//! For each process that it records, `stackrec` listens on the abstract socket `stackrec-follow-PID`.
//! A keeper that has opened its control socket connects to that of its own process or of its parent,
//! and sends one byte that says whether the program is new. `stackrec` hangs up once it is recording.
//! Its `record/attach/arrivals.rs` is the other end.

use std::io::{Read, Write};
use std::mem::{self, offset_of};
use std::os::fd::{AsRawFd, FromRawFd};
use std::os::unix::net::UnixStream;
use std::time::Duration;

/// The longest that a process is held up, as by a `stackrec` that has been stopped.
const PATIENCE: Duration = Duration::from_secs(1);

/// Waits for whoever is recording one of these processes to record this one too.
pub fn wait_for_any(relatives: [u32; 3], is_new_program: bool) {
    let Some(mut follower) = relatives.into_iter().find_map(connect) else { return };
    let mut wait = || {
        follower.set_nonblocking(false)?;
        follower.set_read_timeout(Some(PATIENCE))?;
        follower.write_all(&[is_new_program.into()])?;
        follower.read(&mut [0])
    };
    // Whatever goes wrong, the program must go on.
    let _ = wait();
}

/// Any user can listen on an abstract socket, so this never blocks, and accepts only our own user.
fn connect(process: u32) -> Option<UnixStream> {
    let name = format!("\0stackrec-follow-{process}");
    let flags = libc::SOCK_STREAM | libc::SOCK_NONBLOCK | libc::SOCK_CLOEXEC;
    // SAFETY: zeros are a valid address and valid credentials, and each call is given their true
    // lengths. The descriptor is new, so the stream is its only owner.
    unsafe {
        let mut address: libc::sockaddr_un = mem::zeroed();
        address.sun_family = libc::AF_UNIX as _;
        address.sun_path.iter_mut().zip(name.bytes()).for_each(|(to, byte)| *to = byte as _);
        let length = (offset_of!(libc::sockaddr_un, sun_path) + name.len()) as _;
        let descriptor = Some(libc::socket(libc::AF_UNIX, flags, 0)).filter(|&it| it >= 0)?;
        let stream = UnixStream::from_raw_fd(descriptor);
        if libc::connect(stream.as_raw_fd(), (&raw const address).cast(), length) != 0 {
            return None;
        }
        let (mut peer, mut length) = (mem::zeroed::<libc::ucred>(), size_of::<libc::ucred>() as _);
        let (level, option) = (libc::SOL_SOCKET, libc::SO_PEERCRED);
        let status =
            libc::getsockopt(descriptor, level, option, (&raw mut peer).cast(), &mut length);
        (status == 0 && peer.uid == libc::geteuid()).then_some(stream)
    }
}
