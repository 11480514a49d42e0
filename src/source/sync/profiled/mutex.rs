//! `lock_api`'s mutex traits for [`Profiled`].

use super::Profiled;
use crate::sync::lock_api::{RawMutex, RawMutexFair, RawMutexTimed};

// SAFETY: for this and the traits below, the inner lock alone decides who gets in.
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
        // SAFETY: the caller's promise.
        self.release(|inner| unsafe { inner.unlock() });
    }

    #[inline]
    fn is_locked(&self) -> bool {
        self.inner.is_locked()
    }
}

// SAFETY: as above.
unsafe impl<R: RawMutexFair> RawMutexFair for Profiled<R> {
    #[inline]
    unsafe fn unlock_fair(&self) {
        // SAFETY: the caller's promise.
        self.release(|inner| unsafe { inner.unlock_fair() });
    }

    #[inline]
    unsafe fn bump(&self) {
        // SAFETY: the caller's promise.
        unsafe {
            if self.hook.is_idle() {
                return self.inner.bump();
            }
            self.unlock_fair();
        }
        self.lock();
    }
}

// SAFETY: as above.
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
