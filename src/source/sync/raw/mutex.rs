//! `lock_api`'s mutex traits for the lock.

use std::fmt;
use std::time::{Duration, Instant};

use parking_lot::lock_api::{self, RawMutex as _};

use super::state::Access::Write;
use super::state::{Lock, PARKED, WRITER};

/// The lock inside a [`Mutex`](crate::sync::Mutex). Like parking_lot's, it spins briefly before it
/// sleeps, lets a running thread overtake, and passes to the longest sleeper about twice a millisecond.
pub struct RawMutex(Lock);

impl RawMutex {
    /// An unlocked lock, for `from_raw`. Its samples have this name as the label `lock`.
    pub const fn named(name: &'static str) -> Self {
        Self(Lock::new(Some(name)))
    }
}

// SAFETY: a thread gets in only by setting `WRITER` where it was clear, or by being woken with
// `HANDED_OFF` by a holder that left it set.
unsafe impl lock_api::RawMutex for RawMutex {
    const INIT: Self = Self(Lock::new(None));
    type GuardMarker = <parking_lot::RawMutex as lock_api::RawMutex>::GuardMarker;

    #[inline]
    fn lock(&self) {
        self.0.acquire(Write, || None);
    }

    #[inline]
    fn try_lock(&self) -> bool {
        self.0.try_acquire(Write)
    }

    #[inline]
    unsafe fn unlock(&self) {
        self.0.release(Write, 0, false);
    }

    #[inline]
    fn is_locked(&self) -> bool {
        self.0.has(WRITER)
    }
}

// SAFETY: these methods use the same `acquire` and `release` as `lock` and `unlock` do.
unsafe impl lock_api::RawMutexFair for RawMutex {
    #[inline]
    unsafe fn unlock_fair(&self) {
        self.0.release(Write, 0, true);
    }

    #[inline]
    unsafe fn bump(&self) {
        if self.0.has(PARKED) {
            self.0.release(Write, 0, true);
            self.lock();
        }
    }
}

// SAFETY: these methods use the same `acquire` and `release` as `lock` and `unlock` do.
unsafe impl lock_api::RawMutexTimed for RawMutex {
    type Duration = Duration;
    type Instant = Instant;

    #[inline]
    fn try_lock_for(&self, timeout: Duration) -> bool {
        self.0.acquire(Write, || Instant::now().checked_add(timeout))
    }

    #[inline]
    fn try_lock_until(&self, deadline: Instant) -> bool {
        self.0.acquire(Write, || Some(deadline))
    }
}

impl fmt::Debug for RawMutex {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RawMutex").field("name", &self.0.name).finish_non_exhaustive()
    }
}
