//! The lock inside [`Mutex`](super::Mutex): parking_lot's policy, on its queues, with one more flag.
//!
//! A wrapper has to read the clock at every unlock for as long as anybody waits, and while a woken
//! waiter is on its way back, a running thread may unlock thousands of times. That would halve the
//! throughput of a busy lock. Here a waiter marks the holds that it actually runs into, in the word
//! that an unlock looks at anyway, and only those call the hook.

use std::fmt;
use std::hint::black_box;
use std::ptr;
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::{Duration, Instant};

use parking_lot_core::{DEFAULT_PARK_TOKEN, ParkResult, SpinWait, UnparkResult, UnparkToken};

use super::LockHook;
use super::lock_api::{self, RawMutex as _};

const HELD: u8 = 1;
/// The queue may have sleepers. It is cleared only under the queue's lock.
const SLEEPERS: u8 = 2;
/// The next unlock must call the hook. Losing this flag in a race only delays a charge.
const OWING: u8 = 4;

/// What a woken thread is told: that it must try again, or that the lock is now its own.
const TRY_AGAIN: UnparkToken = UnparkToken(0);
const YOURS: UnparkToken = UnparkToken(1);

/// The lock inside a [`Mutex`](super::Mutex). Like parking_lot's, it spins briefly before it sleeps,
/// lets a running thread overtake, and passes to the longest sleeper about twice a millisecond.
pub struct RawMutex {
    state: AtomicU8,
    hook: LockHook,
    name: Option<&'static str>,
}

impl RawMutex {
    /// An unlocked lock, for `from_raw`. Its samples have this name as the label `lock`.
    pub const fn named(name: &'static str) -> Self {
        Self::new(Some(name))
    }

    const fn new(name: Option<&'static str>) -> Self {
        Self { state: AtomicU8::new(0), hook: LockHook::new(), name }
    }

    fn queue(&self) -> usize {
        ptr::from_ref(self).addr()
    }

    #[inline(always)]
    fn acquire(&self, deadline: impl FnOnce() -> Option<Instant>) -> bool {
        // Here and below, a tail call would take the caller's frame off the stack.
        self.state.compare_exchange_weak(0, HELD, Acquire, Relaxed).is_ok()
            || black_box(self.acquire_slow(deadline()))
    }

    #[cold]
    #[inline(never)]
    fn acquire_slow(&self, deadline: Option<Instant>) -> bool {
        if self.try_lock() {
            return true;
        }
        let wait = self.hook.wait(self.name);
        let acquired = self.contend(deadline);
        if acquired {
            wait.acquired()
        } else {
            drop(wait)
        }
        // What is left of this wait must be charged, even if nobody ever waits again.
        self.mark_owing();
        acquired
    }

    fn mark_owing(&self) {
        if !self.hook.is_idle() && self.state.load(Relaxed) & OWING == 0 {
            self.state.fetch_or(OWING, Relaxed);
        }
    }

    fn contend(&self, deadline: Option<Instant>) -> bool {
        let mut spin = SpinWait::new();
        while !self.try_lock() {
            self.mark_owing();
            // There is no use in spinning behind a queue.
            if self.state.load(Relaxed) & SLEEPERS == 0 && spin.spin() {
                continue;
            }
            match self.sleep(deadline) {
                ParkResult::Unparked(YOURS) => break,
                ParkResult::TimedOut => return false,
                _ => spin.reset(),
            }
        }
        true
    }

    fn sleep(&self, deadline: Option<Instant>) -> ParkResult {
        // Under the queue's lock, so the unlock that sees the flag finds this thread in the queue.
        let announce = || {
            let if_held = |state| (state & HELD != 0).then_some(state | SLEEPERS);
            self.state.fetch_update(Relaxed, Relaxed, if_held).is_ok()
        };
        let give_up = |_, was_last| {
            if was_last {
                self.state.fetch_and(!SLEEPERS, Relaxed);
            }
        };
        // SAFETY: the address is ours, and none of the closures panics or parks.
        unsafe {
            parking_lot_core::park(
                self.queue(),
                announce,
                || {},
                give_up,
                DEFAULT_PARK_TOKEN,
                deadline,
            )
        }
    }

    #[inline(always)]
    fn release(&self, fair: bool) {
        if self.state.compare_exchange(HELD, 0, Release, Relaxed).is_err() {
            self.release_slow(fair);
            black_box(());
        }
    }

    #[cold]
    #[inline(never)]
    fn release_slow(&self, fair: bool) {
        let release = self.hook.release(self.name);
        let if_no_sleepers = |state| (state & SLEEPERS == 0).then_some(0);
        if self.state.fetch_update(Release, Relaxed, if_no_sleepers).is_err() {
            self.wake_one(fair);
        }
        release.record();
    }

    fn wake_one(&self, fair: bool) {
        let unlock = |woken: UnparkResult| {
            let hand_over = woken.unparked_threads != 0 && (fair || woken.be_fair);
            let held = if hand_over { HELD } else { 0 };
            self.state.store(held | if woken.have_more_threads { SLEEPERS } else { 0 }, Release);
            if hand_over { YOURS } else { TRY_AGAIN }
        };
        // SAFETY: the address is ours, and the closure neither panics nor parks.
        unsafe { parking_lot_core::unpark_one(self.queue(), unlock) };
    }
}

// SAFETY: for this and the traits below, a thread gets in only by setting `HELD` where it was clear,
// or by being woken with `YOURS` by a holder that left it set.
unsafe impl lock_api::RawMutex for RawMutex {
    const INIT: Self = Self::new(None);
    type GuardMarker = <parking_lot::RawMutex as lock_api::RawMutex>::GuardMarker;

    #[inline]
    fn lock(&self) {
        self.acquire(|| None);
    }

    #[inline]
    fn try_lock(&self) -> bool {
        let if_free = |state| (state & HELD == 0).then_some(state | HELD);
        self.state.fetch_update(Acquire, Relaxed, if_free).is_ok()
    }

    #[inline]
    unsafe fn unlock(&self) {
        self.release(false);
    }

    #[inline]
    fn is_locked(&self) -> bool {
        self.state.load(Relaxed) & HELD != 0
    }
}

// SAFETY: as above.
unsafe impl lock_api::RawMutexFair for RawMutex {
    #[inline]
    unsafe fn unlock_fair(&self) {
        self.release(true);
    }

    #[inline]
    unsafe fn bump(&self) {
        if self.state.load(Relaxed) & SLEEPERS != 0 {
            self.release(true);
            self.lock();
        }
    }
}

// SAFETY: as above.
unsafe impl lock_api::RawMutexTimed for RawMutex {
    type Duration = Duration;
    type Instant = Instant;

    #[inline]
    fn try_lock_for(&self, timeout: Duration) -> bool {
        self.acquire(|| Instant::now().checked_add(timeout))
    }

    #[inline]
    fn try_lock_until(&self, deadline: Instant) -> bool {
        self.acquire(|| Some(deadline))
    }
}

impl fmt::Debug for RawMutex {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RawMutex").field("name", &self.name).finish_non_exhaustive()
    }
}
