//! `lock_api`'s mutex traits for [`Profiled`].

use parking_lot::lock_api::{RawMutex, RawMutexFair, RawMutexTimed};

use super::Profiled;

// SAFETY: every method forwards to the inner lock, which alone decides who gets in.
unsafe impl<R: RawMutex> RawMutex for Profiled<R> {
    const INIT: Self = Self::new(R::INIT);
    type GuardMarker = R::GuardMarker;

    #[inline]
    fn lock(&self) {
        self.block(R::try_lock, R::lock);
    }

    #[inline]
    fn try_lock(&self) -> bool {
        self.inner.try_lock()
    }

    #[inline]
    unsafe fn unlock(&self) {
        // SAFETY: the caller holds the inner lock in the way that this method requires.
        self.release(|inner| unsafe { inner.unlock() });
    }

    #[inline]
    fn is_locked(&self) -> bool {
        self.inner.is_locked()
    }
}

// SAFETY: every method forwards to the inner lock, which alone decides who gets in.
unsafe impl<R: RawMutexFair> RawMutexFair for Profiled<R> {
    #[inline]
    unsafe fn unlock_fair(&self) {
        // SAFETY: the caller holds the inner lock in the way that this method requires.
        self.release(|inner| unsafe { inner.unlock_fair() });
    }

    #[inline]
    unsafe fn bump(&self) {
        // SAFETY: the caller holds the inner lock in the way that this method requires.
        unsafe {
            if self.hook.is_idle() {
                return self.inner.bump();
            }
            self.unlock_fair();
        }
        self.lock();
    }
}

// SAFETY: every method forwards to the inner lock, which alone decides who gets in.
unsafe impl<R: RawMutexTimed> RawMutexTimed for Profiled<R> {
    type Duration = R::Duration;
    type Instant = R::Instant;

    #[inline]
    fn try_lock_for(&self, timeout: R::Duration) -> bool {
        self.acquire(R::try_lock, |inner| inner.try_lock_for(timeout))
    }

    #[inline]
    fn try_lock_until(&self, timeout: R::Instant) -> bool {
        self.acquire(R::try_lock, |inner| inner.try_lock_until(timeout))
    }
}
