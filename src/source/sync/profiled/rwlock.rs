//! `lock_api`'s reader-writer traits for [`Profiled`].

use super::Profiled;
use crate::sync::lock_api::{
    RawRwLock, RawRwLockDowngrade, RawRwLockFair, RawRwLockRecursive, RawRwLockRecursiveTimed,
    RawRwLockTimed, RawRwLockUpgrade, RawRwLockUpgradeDowngrade, RawRwLockUpgradeFair,
    RawRwLockUpgradeTimed,
};

/// A way to lock that waits for as long as it takes, and its way that does not wait.
macro_rules! blocking {
    ($lock:ident, $try_lock:ident) => {
        #[inline]
        fn $lock(&self) {
            self.block(R::$try_lock, R::$lock);
        }

        #[inline]
        fn $try_lock(&self) -> bool {
            self.inner.$try_lock()
        }
    };
}

/// The same with a time limit.
macro_rules! timed {
    ($try_lock:ident, $for:ident, $until:ident) => {
        #[inline]
        fn $for(&self, timeout: R::Duration) -> bool {
            self.acquire(R::$try_lock, |inner| inner.$for(timeout))
        }

        #[inline]
        fn $until(&self, timeout: R::Instant) -> bool {
            self.acquire(R::$try_lock, |inner| inner.$until(timeout))
        }
    };
}

/// Ways to unlock or downgrade.
macro_rules! releasing {
    ($($unlock:ident),*) => {$(
        #[inline]
        unsafe fn $unlock(&self) {
            // SAFETY: the caller's promise.
            self.release(|inner| unsafe { inner.$unlock() });
        }
    )*};
}

/// A way to let waiters go first.
macro_rules! bumping {
    ($bump:ident, $unlock_fair:ident, $lock:ident) => {
        #[inline]
        unsafe fn $bump(&self) {
            // SAFETY: the caller's promise.
            unsafe {
                if self.hook.is_idle() {
                    return self.inner.$bump();
                }
                self.$unlock_fair();
            }
            self.$lock();
        }
    };
}

// SAFETY: for this and the traits below, the inner lock alone decides who gets in.
unsafe impl<R: RawRwLock> RawRwLock for Profiled<R> {
    const INIT: Self = Self::new(R::INIT);
    type GuardMarker = R::GuardMarker;

    blocking!(lock_shared, try_lock_shared);
    blocking!(lock_exclusive, try_lock_exclusive);
    releasing!(unlock_shared, unlock_exclusive);

    #[inline]
    fn is_locked(&self) -> bool {
        self.inner.is_locked()
    }

    #[inline]
    fn is_locked_exclusive(&self) -> bool {
        self.inner.is_locked_exclusive()
    }
}

// SAFETY: as above.
unsafe impl<R: RawRwLockFair> RawRwLockFair for Profiled<R> {
    releasing!(unlock_shared_fair, unlock_exclusive_fair);
    bumping!(bump_shared, unlock_shared_fair, lock_shared);
    bumping!(bump_exclusive, unlock_exclusive_fair, lock_exclusive);
}

// SAFETY: as above.
unsafe impl<R: RawRwLockDowngrade> RawRwLockDowngrade for Profiled<R> {
    releasing!(downgrade);
}

// SAFETY: as above.
unsafe impl<R: RawRwLockTimed> RawRwLockTimed for Profiled<R> {
    type Duration = R::Duration;
    type Instant = R::Instant;

    timed!(try_lock_shared, try_lock_shared_for, try_lock_shared_until);
    timed!(try_lock_exclusive, try_lock_exclusive_for, try_lock_exclusive_until);
}

// SAFETY: as above.
unsafe impl<R: RawRwLockRecursive> RawRwLockRecursive for Profiled<R> {
    blocking!(lock_shared_recursive, try_lock_shared_recursive);
}

// SAFETY: as above.
unsafe impl<R: RawRwLockRecursiveTimed> RawRwLockRecursiveTimed for Profiled<R> {
    timed!(
        try_lock_shared_recursive,
        try_lock_shared_recursive_for,
        try_lock_shared_recursive_until
    );
}

// SAFETY: as above.
unsafe impl<R: RawRwLockUpgrade> RawRwLockUpgrade for Profiled<R> {
    blocking!(lock_upgradable, try_lock_upgradable);
    releasing!(unlock_upgradable);

    #[inline]
    unsafe fn upgrade(&self) {
        // SAFETY: the caller's promise, which a failed try leaves standing.
        unsafe { self.block(|inner| inner.try_upgrade(), |inner| inner.upgrade()) }
    }

    #[inline]
    unsafe fn try_upgrade(&self) -> bool {
        // SAFETY: the caller's promise.
        unsafe { self.inner.try_upgrade() }
    }
}

// SAFETY: as above.
unsafe impl<R: RawRwLockUpgradeFair> RawRwLockUpgradeFair for Profiled<R> {
    releasing!(unlock_upgradable_fair);
    bumping!(bump_upgradable, unlock_upgradable_fair, lock_upgradable);
}

// SAFETY: as above.
unsafe impl<R: RawRwLockUpgradeDowngrade> RawRwLockUpgradeDowngrade for Profiled<R> {
    releasing!(downgrade_upgradable, downgrade_to_upgradable);
}

// SAFETY: as above.
unsafe impl<R: RawRwLockUpgradeTimed> RawRwLockUpgradeTimed for Profiled<R> {
    timed!(try_lock_upgradable, try_lock_upgradable_for, try_lock_upgradable_until);

    #[inline]
    unsafe fn try_upgrade_for(&self, timeout: R::Duration) -> bool {
        // SAFETY: the caller's promise, which a failed try leaves standing.
        unsafe { self.acquire(|inner| inner.try_upgrade(), |inner| inner.try_upgrade_for(timeout)) }
    }

    #[inline]
    unsafe fn try_upgrade_until(&self, timeout: R::Instant) -> bool {
        // SAFETY: the caller's promise, which a failed try leaves standing.
        unsafe {
            self.acquire(|inner| inner.try_upgrade(), |inner| inner.try_upgrade_until(timeout))
        }
    }
}
