//! A condition variable that releases and retakes its mutex by the mutex's own methods, so that
//! the hook sees both. parking_lot's works only with its own mutex.

use std::fmt;
use std::ptr;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use parking_lot_core::{DEFAULT_PARK_TOKEN, DEFAULT_UNPARK_TOKEN, UnparkResult};

use super::lock_api::RawMutex as _;
use super::{MutexGuard, RawMutex, parking};

/// Lets threads sleep until another tells them that something has changed. It never wakes one
/// without cause.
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
    /// Written only under the lock of the queue. A sleeper sets it before it releases the mutex, so
    /// a notifier that has held the mutex since sees it.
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
    /// One that nobody sleeps on.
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
        // SAFETY: the address is ours, and the closure neither panics nor parks.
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
        // SAFETY: the address is ours, and the closures neither panic nor park.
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
        let join = || {
            self.may_have_sleepers.store(true, Relaxed);
            true
        };
        // SAFETY: the caller's promise. This runs exactly once, since `join` never refuses.
        let unlock = || unsafe { mutex.unlock() };
        let give_up = |_, was_last: bool| self.may_have_sleepers.store(!was_last, Relaxed);
        // SAFETY: the address is ours, and none of the closures panics or parks.
        let result = unsafe {
            parking::park(self.queue(), join, unlock, give_up, DEFAULT_PARK_TOKEN, deadline)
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
