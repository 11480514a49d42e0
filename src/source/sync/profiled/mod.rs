//! [`Profiled`]: any `lock_api` lock, with a [`LockHook`] beside it. What it adds to the inner lock
//! may run in any context.

mod mutex;
mod rwlock;

use std::fmt;
use std::hint::black_box;

use crate::source::contention::LockHook;

/// Makes any raw `lock_api` mutex or reader-writer lock visible to
/// [`Contention`](crate::Contention). It can do all that the wrapped lock can.
///
/// The lock must implement the traits of `lock_api` 0.4, which [`sync::lock_api`](crate::sync::lock_api)
/// re-exports.
///
/// ```
/// use stack_recorder::sync::{Profiled, lock_api};
/// use std::sync::atomic::{AtomicBool, Ordering};
///
/// struct Spin(AtomicBool);
///
/// // SAFETY: the swap lets one thread in at a time.
/// unsafe impl lock_api::RawMutex for Spin {
///     const INIT: Self = Self(AtomicBool::new(false));
///     type GuardMarker = lock_api::GuardSend;
///
///     fn lock(&self) {
///         while !self.try_lock() {
///             std::hint::spin_loop();
///         }
///     }
///
///     fn try_lock(&self) -> bool {
///         !self.0.swap(true, Ordering::Acquire)
///     }
///
///     unsafe fn unlock(&self) {
///         self.0.store(false, Ordering::Release);
///     }
/// }
///
/// static QUEUE: lock_api::Mutex<Profiled<Spin>, Vec<u32>> = lock_api::Mutex::new(Vec::new());
/// QUEUE.lock().push(7);
/// ```
pub struct Profiled<R> {
    inner: R,
    hook: LockHook,
    name: Option<&'static str>,
}

impl<R> Profiled<R> {
    const fn new(inner: R) -> Self {
        Self { inner, hook: LockHook::new(), name: None }
    }

    /// Wraps an unlocked lock, for `from_raw`. Its samples have this name as the label `lock`.
    pub const fn named(name: &'static str, inner: R) -> Self {
        Self { inner, hook: LockHook::new(), name: Some(name) }
    }

    /// Takes the lock with `try_lock`, or else records a wait around `lock`, which returns whether
    /// it got the lock.
    #[inline(always)]
    fn acquire(&self, try_lock: impl FnOnce(&R) -> bool, lock: impl FnOnce(&R) -> bool) -> bool {
        // A tail call would take the caller's frame off the recorded stack.
        try_lock(&self.inner) || black_box(self.acquire_slow(lock))
    }

    /// As [`acquire`](Self::acquire), for a `lock` that cannot fail.
    #[inline(always)]
    fn block(&self, try_lock: impl FnOnce(&R) -> bool, lock: impl FnOnce(&R)) {
        self.acquire(try_lock, |inner| {
            lock(inner);
            true
        });
    }

    #[cold]
    #[inline(never)]
    fn acquire_slow(&self, lock: impl FnOnce(&R) -> bool) -> bool {
        let wait = self.hook.wait(self.name);
        let acquired = lock(&self.inner);
        if acquired {
            wait.acquired();
        }
        acquired
    }

    /// Unlocks or downgrades with `unlock`, and records the delay that the caller has caused.
    #[inline(always)]
    fn release(&self, unlock: impl FnOnce(&R)) {
        if self.hook.is_idle() {
            unlock(&self.inner);
        } else {
            self.release_slow(unlock);
            // A tail call would take the caller's frame off the recorded stack.
            black_box(());
        }
    }

    #[cold]
    #[inline(never)]
    fn release_slow(&self, unlock: impl FnOnce(&R)) {
        let release = self.hook.release(self.name);
        unlock(&self.inner);
        release.record();
    }
}

impl<R> fmt::Debug for Profiled<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Profiled").field("name", &self.name).finish_non_exhaustive()
    }
}
