//! `lock_api`'s reader-writer traits for [`Profiled`].

use parking_lot::lock_api::{
    RawRwLock, RawRwLockDowngrade, RawRwLockFair, RawRwLockRecursive, RawRwLockRecursiveTimed,
    RawRwLockTimed, RawRwLockUpgrade, RawRwLockUpgradeDowngrade, RawRwLockUpgradeFair,
    RawRwLockUpgradeTimed,
};

use super::Profiled;

/// Defines a method that blocks until it has the lock, and its `try_` counterpart.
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

/// Defines the methods that lock with a timeout and with a deadline.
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

/// Defines methods that unlock or downgrade.
macro_rules! releasing {
    ($($unlock:ident),*) => {$(
        #[inline]
        unsafe fn $unlock(&self) {
            // SAFETY: the caller holds the inner lock in the way that this method requires.
            self.release(|inner| unsafe { inner.$unlock() });
        }
    )*};
}

/// Defines a `bump` method, which lets waiters go first. While the lock's `LockHook` has waiting to
/// record, it unlocks and locks again, so that both steps are recorded.
macro_rules! bumping {
    ($bump:ident, $unlock_fair:ident, $lock:ident) => {
        #[inline]
        unsafe fn $bump(&self) {
            // SAFETY: the caller holds the inner lock in the way that this method requires.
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

// SAFETY: every method forwards to the inner lock, which alone decides who gets in.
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

// SAFETY: every method forwards to the inner lock, which alone decides who gets in.
unsafe impl<R: RawRwLockFair> RawRwLockFair for Profiled<R> {
    releasing!(unlock_shared_fair, unlock_exclusive_fair);
    bumping!(bump_shared, unlock_shared_fair, lock_shared);
    bumping!(bump_exclusive, unlock_exclusive_fair, lock_exclusive);
}

// SAFETY: every method forwards to the inner lock, which alone decides who gets in.
unsafe impl<R: RawRwLockDowngrade> RawRwLockDowngrade for Profiled<R> {
    releasing!(downgrade);
}

// SAFETY: every method forwards to the inner lock, which alone decides who gets in.
unsafe impl<R: RawRwLockTimed> RawRwLockTimed for Profiled<R> {
    type Duration = R::Duration;
    type Instant = R::Instant;

    timed!(try_lock_shared, try_lock_shared_for, try_lock_shared_until);
    timed!(try_lock_exclusive, try_lock_exclusive_for, try_lock_exclusive_until);
}

// SAFETY: every method forwards to the inner lock, which alone decides who gets in.
unsafe impl<R: RawRwLockRecursive> RawRwLockRecursive for Profiled<R> {
    blocking!(lock_shared_recursive, try_lock_shared_recursive);
}

// SAFETY: every method forwards to the inner lock, which alone decides who gets in.
unsafe impl<R: RawRwLockRecursiveTimed> RawRwLockRecursiveTimed for Profiled<R> {
    timed!(
        try_lock_shared_recursive,
        try_lock_shared_recursive_for,
        try_lock_shared_recursive_until
    );
}

// SAFETY: every method forwards to the inner lock, which alone decides who gets in.
unsafe impl<R: RawRwLockUpgrade> RawRwLockUpgrade for Profiled<R> {
    blocking!(lock_upgradable, try_lock_upgradable);
    releasing!(unlock_upgradable);

    #[inline]
    unsafe fn upgrade(&self) {
        // SAFETY: the caller holds an upgradable lock, and still does after a failed `try_upgrade`.
        unsafe { self.block(|inner| inner.try_upgrade(), |inner| inner.upgrade()) }
    }

    #[inline]
    unsafe fn try_upgrade(&self) -> bool {
        // SAFETY: the caller holds the inner lock in the way that this method requires.
        unsafe { self.inner.try_upgrade() }
    }
}

// SAFETY: every method forwards to the inner lock, which alone decides who gets in.
unsafe impl<R: RawRwLockUpgradeFair> RawRwLockUpgradeFair for Profiled<R> {
    releasing!(unlock_upgradable_fair);
    bumping!(bump_upgradable, unlock_upgradable_fair, lock_upgradable);
}

// SAFETY: every method forwards to the inner lock, which alone decides who gets in.
unsafe impl<R: RawRwLockUpgradeDowngrade> RawRwLockUpgradeDowngrade for Profiled<R> {
    releasing!(downgrade_upgradable, downgrade_to_upgradable);
}

// SAFETY: every method forwards to the inner lock, which alone decides who gets in.
unsafe impl<R: RawRwLockUpgradeTimed> RawRwLockUpgradeTimed for Profiled<R> {
    timed!(try_lock_upgradable, try_lock_upgradable_for, try_lock_upgradable_until);

    #[inline]
    unsafe fn try_upgrade_for(&self, timeout: R::Duration) -> bool {
        // SAFETY: the caller holds an upgradable lock, and still does after a failed `try_upgrade`.
        unsafe { self.acquire(|inner| inner.try_upgrade(), |inner| inner.try_upgrade_for(timeout)) }
    }

    #[inline]
    unsafe fn try_upgrade_until(&self, timeout: R::Instant) -> bool {
        // SAFETY: the caller holds an upgradable lock, and still does after a failed `try_upgrade`.
        unsafe {
            self.acquire(|inner| inner.try_upgrade(), |inner| inner.try_upgrade_until(timeout))
        }
    }
}
