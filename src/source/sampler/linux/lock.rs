//! The lock around a thread's unrecorded time (see `account`). Signal handlers only try it, and
//! only the sampler's thread waits for it.
//!
//! `std::sync::Mutex` is not safe in a handler. While any thread panics, its guard reads a
//! thread-local, and in a library loaded by `dlopen` that read can take the loader's lock and call
//! `malloc`.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::time::Duration;

use parking_lot::lock_api::{self, GuardNoSend, RawMutex};

pub(super) type Mutex<T> = lock_api::Mutex<RawAccountLock, T>;
pub(super) type MutexGuard<'a, T> = lock_api::MutexGuard<'a, RawAccountLock, T>;

pub(super) struct RawAccountLock(AtomicBool);

// SAFETY: the swap lets one holder in at a time.
unsafe impl RawMutex for RawAccountLock {
    const INIT: Self = Self(AtomicBool::new(false));
    type GuardMarker = GuardNoSend;

    /// Sleeps between tries. A handler holds the lock for only microseconds, but it may have been
    /// preempted, perhaps by this very thread.
    fn lock(&self) {
        while !self.try_lock() {
            std::thread::sleep(Duration::from_micros(20));
        }
    }

    /// Any context.
    fn try_lock(&self) -> bool {
        !self.0.swap(true, Acquire)
    }

    /// Any context.
    unsafe fn unlock(&self) {
        self.0.store(false, Release);
    }
}
