//! The process's fixed table of parking queues, by address. The loom model of the locks replaces
//! this module.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{Mutex, MutexGuard, PoisonError};

use super::queue::Queue;

/// The table has 2¹⁰ queues, so ten thousand threads that each sleep on a different lock make
/// queues of about ten. Only the pages in use are resident.
const QUEUE_BITS: u32 = 10;

/// On Linux the standard mutex is a futex, and does not allocate.
#[repr(align(64))]
struct Bucket(Mutex<Queue>);

/// The table fills whole pages, which are all zeros at first, so that `MADV_WIPEONFORK` can reset
/// it.
#[cfg_attr(target_arch = "aarch64", repr(align(65536)))]
#[cfg_attr(not(target_arch = "aarch64"), repr(align(4096)))]
struct Table([Bucket; 1 << QUEUE_BITS]);

static TABLE: Table = Table([const { Bucket(Mutex::new(Queue::new())) }; 1 << QUEUE_BITS]);

/// Locks the queue that has the sleepers on this address. It may have those of other addresses too.
pub(super) fn lock_queue(address: usize) -> MutexGuard<'static, Queue> {
    static IS_PREPARED: AtomicBool = AtomicBool::new(false);
    if !IS_PREPARED.load(Acquire) {
        empty_in_forked_children();
        IS_PREPARED.store(true, Release);
    }
    let index = address.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (usize::BITS - QUEUE_BITS);
    TABLE.0[index].0.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Has the kernel zero the table in a forked child. The queues point into their sleepers' stacks,
/// which the child reuses for its own threads. `pthread_atfork` cannot be used, because it may
/// allocate.
#[cold]
fn empty_in_forked_children() {
    let (start, len) = (&raw const TABLE, size_of::<Table>());
    // SAFETY: these pages hold only the table. The kernel takes this advice only for memory that
    // began as zeros, so zeros are the table's first state.
    unsafe { libc::syscall(libc::SYS_madvise, start, len, libc::MADV_WIPEONFORK) };
}
