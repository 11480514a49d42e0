//! The kernel's futexes and the clock. The loom model of the locks replaces this module.

use std::ptr;
pub(super) use std::sync::atomic::AtomicU32;
use std::time::Instant;

pub(super) use crate::expert::now;

/// Sleeps while the word is zero, and may return early. Returns `false` if the deadline has passed.
pub(super) fn wait(word: &AtomicU32, deadline: Option<Instant>) -> bool {
    let left = deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
    if left.is_some_and(|left| left.is_zero()) {
        return false;
    }
    let timeout = left.map(|left| libc::timespec {
        tv_sec: left.as_secs().try_into().unwrap_or(i64::MAX),
        tv_nsec: left.subsec_nanos().into(),
    });
    let timeout = timeout.as_ref().map_or(ptr::null(), ptr::from_ref);
    let operation = libc::FUTEX_WAIT | libc::FUTEX_PRIVATE_FLAG;
    // SAFETY: the kernel only reads the word and the timeout.
    unsafe { libc::syscall(libc::SYS_futex, word.as_ptr(), operation, 0, timeout) };
    true
}

/// Ends a [`wait`] on this word. If the word is gone, this at worst makes another futex's waiter
/// return early, which every user of futexes allows for.
pub(super) fn wake(word: *const AtomicU32) {
    // SAFETY: the kernel does not touch the word.
    unsafe { libc::syscall(libc::SYS_futex, word, libc::FUTEX_WAKE | libc::FUTEX_PRIVATE_FLAG, 1) };
}
