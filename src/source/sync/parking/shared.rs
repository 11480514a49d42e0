//! The table of queues and the kernel's futexes: all that the locks' model replaces.

use std::ptr;
use std::sync::atomic::AtomicBool;
pub(super) use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use super::queue::Queue;
pub(super) use crate::expert::now;

/// Only the pages in use are resident. Ten thousand threads that each sleep on a lock of their own
/// make queues of about ten.
const QUEUE_BITS: u32 = 10;

/// On Linux the standard mutex is a futex, and does not allocate.
#[repr(align(64))]
struct Bucket(Mutex<Queue>);

/// Whole pages, all zeros while no thread sleeps.
#[cfg_attr(target_arch = "aarch64", repr(align(65536)))]
#[cfg_attr(not(target_arch = "aarch64"), repr(align(4096)))]
struct Table([Bucket; 1 << QUEUE_BITS]);

static TABLE: Table = Table([const { Bucket(Mutex::new(Queue::new())) }; 1 << QUEUE_BITS]);

/// The queue that has the sleepers on this address, and perhaps others.
pub(super) fn lock_queue(address: usize) -> MutexGuard<'static, Queue> {
    static IS_PREPARED: AtomicBool = AtomicBool::new(false);
    if !IS_PREPARED.load(Acquire) {
        empty_in_forked_children();
        IS_PREPARED.store(true, Release);
    }
    let index = address.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (usize::BITS - QUEUE_BITS);
    TABLE.0[index].0.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The queues point into their sleepers' stacks, which a forked child reuses for its own threads. The
/// kernel empties them, because `pthread_atfork` may allocate.
#[cold]
fn empty_in_forked_children() {
    let (start, len) = (&raw const TABLE, size_of::<Table>());
    // SAFETY: these pages hold only the table. The kernel takes this advice only for memory that
    // began as zeros, so zeros are the table's first state.
    unsafe { libc::syscall(libc::SYS_madvise, start, len, libc::MADV_WIPEONFORK) };
}

/// Sleeps while the word is zero, and may return early. False if the deadline has passed.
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
