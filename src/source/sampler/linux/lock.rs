//! The lock of an account, which signal handlers try and only the sampler waits for.
//!
//! The standard library's will not do. While any thread panics, its guard looks at a thread-local,
//! and in a library loaded by `dlopen` that can take the loader's lock and call `malloc`.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::time::Duration;

use parking_lot::lock_api::{self, GuardNoSend, RawMutex};

pub(super) type Mutex<T> = lock_api::Mutex<Flag, T>;
pub(super) type MutexGuard<'a, T> = lock_api::MutexGuard<'a, Flag, T>;

pub(super) struct Flag(AtomicBool);

// SAFETY: the swap lets one holder in at a time.
unsafe impl RawMutex for Flag {
    const INIT: Self = Self(AtomicBool::new(false));
    type GuardMarker = GuardNoSend;

    /// A handler holds it for microseconds, unless it has lost its processor, perhaps to this thread.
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
