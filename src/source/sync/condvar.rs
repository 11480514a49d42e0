//! A condition variable for our [`Mutex`](crate::sync::Mutex). It releases and retakes the mutex
//! through the mutex's own methods, so that the mutex's `LockHook` records the contention of both.
//! parking_lot's `Condvar` works only with parking_lot's mutex. This is not for signal handlers.

use std::fmt;
use std::ptr;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use parking_lot::lock_api::RawMutex as _;
use parking_lot_core::{DEFAULT_PARK_TOKEN, DEFAULT_UNPARK_TOKEN, UnparkResult};

use super::aliases::MutexGuard;
use super::parking;
use super::raw::RawMutex;

/// Lets threads sleep until another tells them that something has changed. It has no spurious
/// wake-ups.
///
/// The sleep is not contention. Waiting for the mutex afterwards is.
///
/// ```
/// use stack_recorder::sync::{Condvar, Mutex};
///
/// static READY: Mutex<bool> = Mutex::new(false);
/// static CHANGED: Condvar = Condvar::new();
///
/// std::thread::spawn(|| {
///     *READY.lock() = true;
///     CHANGED.notify_one();
/// });
/// CHANGED.wait_while(&mut READY.lock(), |ready| !*ready);
/// ```
#[derive(Default)]
pub struct Condvar {
    /// Written only under the lock of the parking queue. A sleeper sets it before it releases the
    /// mutex, so any notifier that has held the mutex since then sees it.
    may_have_sleepers: AtomicBool,
}

/// How a wait on a [`Condvar`] with a time limit ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct WaitTimeoutResult(bool);

impl WaitTimeoutResult {
    /// Whether the time ran out.
    pub fn timed_out(self) -> bool {
        self.0
    }
}

impl Condvar {
    /// A condition variable that nobody sleeps on.
    pub const fn new() -> Self {
        Self { may_have_sleepers: AtomicBool::new(false) }
    }

    /// Wakes one sleeping thread, and says whether there was one.
    #[inline]
    pub fn notify_one(&self) -> bool {
        self.may_have_sleepers.load(Relaxed) && self.notify_one_slow()
    }

    #[cold]
    fn notify_one_slow(&self) -> bool {
        let note_rest = |result: UnparkResult| {
            self.may_have_sleepers.store(result.have_more_threads, Relaxed);
            DEFAULT_UNPARK_TOKEN
        };
        // SAFETY: only this `Condvar` uses its address as a queue, and `note_rest` neither panics
        // nor parks.
        unsafe { parking::unpark_one(self.queue(), note_rest) }.unparked_threads != 0
    }

    /// Wakes all sleeping threads, and says how many there were.
    #[inline]
    pub fn notify_all(&self) -> usize {
        if self.may_have_sleepers.load(Relaxed) { self.notify_all_slow() } else { 0 }
    }

    #[cold]
    fn notify_all_slow(&self) -> usize {
        let note_none = |_| {
            self.may_have_sleepers.store(false, Relaxed);
            DEFAULT_UNPARK_TOKEN
        };
        let all = |_| parking_lot_core::FilterOp::Unpark;
        // SAFETY: only this `Condvar` uses its address as a queue, and neither closure panics or
        // parks.
        unsafe { parking::unpark_filter(self.queue(), all, note_none) }.unparked_threads
    }

    /// Releases the mutex and sleeps, in one step, until notified. Then retakes the mutex.
    #[inline]
    pub fn wait<T: ?Sized>(&self, guard: &mut MutexGuard<'_, T>) {
        self.sleep(guard, None);
    }

    /// As [`wait`](Self::wait), but sleeps no longer than until `deadline`.
    #[inline]
    pub fn wait_until<T: ?Sized>(
        &self,
        guard: &mut MutexGuard<'_, T>,
        deadline: Instant,
    ) -> WaitTimeoutResult {
        self.sleep(guard, Some(deadline))
    }

    /// As [`wait`](Self::wait), but sleeps no longer than `timeout`.
    #[inline]
    pub fn wait_for<T: ?Sized>(
        &self,
        guard: &mut MutexGuard<'_, T>,
        timeout: Duration,
    ) -> WaitTimeoutResult {
        self.sleep(guard, Instant::now().checked_add(timeout))
    }

    /// [Waits](Self::wait) for as long as `condition` holds.
    #[inline]
    pub fn wait_while<T: ?Sized, F: FnMut(&mut T) -> bool>(
        &self,
        guard: &mut MutexGuard<'_, T>,
        condition: F,
    ) {
        self.sleep_while(guard, condition, None);
    }

    /// As [`wait_while`](Self::wait_while), but no longer than until `deadline`.
    #[inline]
    pub fn wait_while_until<T: ?Sized, F: FnMut(&mut T) -> bool>(
        &self,
        guard: &mut MutexGuard<'_, T>,
        condition: F,
        deadline: Instant,
    ) -> WaitTimeoutResult {
        self.sleep_while(guard, condition, Some(deadline))
    }

    /// As [`wait_while`](Self::wait_while), but no longer than `timeout`.
    #[inline]
    pub fn wait_while_for<T: ?Sized, F: FnMut(&mut T) -> bool>(
        &self,
        guard: &mut MutexGuard<'_, T>,
        condition: F,
        timeout: Duration,
    ) -> WaitTimeoutResult {
        self.sleep_while(guard, condition, Instant::now().checked_add(timeout))
    }

    /// The key of this condition variable's parking queue.
    fn queue(&self) -> usize {
        ptr::from_ref(self).addr()
    }

    #[inline]
    fn sleep_while<T: ?Sized>(
        &self,
        guard: &mut MutexGuard<'_, T>,
        mut condition: impl FnMut(&mut T) -> bool,
        deadline: Option<Instant>,
    ) -> WaitTimeoutResult {
        while condition(guard) {
            if self.sleep(guard, deadline).timed_out() {
                return WaitTimeoutResult(true);
            }
        }
        WaitTimeoutResult(false)
    }

    #[inline]
    fn sleep<T: ?Sized>(
        &self,
        guard: &mut MutexGuard<'_, T>,
        deadline: Option<Instant>,
    ) -> WaitTimeoutResult {
        // SAFETY: the guard holds the mutex, and is borrowed until it does so again.
        let result = unsafe { self.sleep_raw(MutexGuard::mutex(guard).raw(), deadline) };
        // A tail call would take the caller's frame off the stack.
        std::hint::black_box(result)
    }

    /// # Safety
    /// The caller holds the mutex.
    unsafe fn sleep_raw(&self, mutex: &RawMutex, deadline: Option<Instant>) -> WaitTimeoutResult {
        let validate = || {
            self.may_have_sleepers.store(true, Relaxed);
            true
        };
        // SAFETY: the caller holds the mutex. `park` calls this exactly once, since `validate`
        // returns `true`.
        let unlock = || unsafe { mutex.unlock() };
        let timed_out = |_, was_last: bool| self.may_have_sleepers.store(!was_last, Relaxed);
        // SAFETY: only this `Condvar` uses its address as a queue, and none of the closures panics
        // or parks.
        let result = unsafe {
            parking::park(self.queue(), validate, unlock, timed_out, DEFAULT_PARK_TOKEN, deadline)
        };
        mutex.lock();
        WaitTimeoutResult(!result.is_unparked())
    }
}

impl fmt::Debug for Condvar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Condvar").finish_non_exhaustive()
    }
}
