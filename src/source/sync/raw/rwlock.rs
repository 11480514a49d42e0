//! `lock_api`'s reader-writer traits for the lock.

use std::fmt;
use std::time::{Duration, Instant};

use parking_lot::lock_api;

use super::state::Access::{Read, Recursive, Upgradable, Write};
use super::state::{Lock, PARKED, READERS, WRITER};

/// The lock inside a [`RwLock`](crate::sync::RwLock). Like parking_lot's, it keeps new readers out
/// while a writer waits, and passes to the longest sleepers about twice a millisecond.
pub struct RawRwLock(Lock);

impl RawRwLock {
    /// An unlocked lock, for `from_raw`. Its samples have this name as the label `lock`.
    pub const fn named(name: &'static str) -> Self {
        Self(Lock::new(Some(name)))
    }
}

/// Defines a method that blocks until it has the lock, and its `try_` counterpart.
macro_rules! blocking {
    ($access:ident: $lock:ident, $try_lock:ident) => {
        #[inline]
        fn $lock(&self) {
            self.0.acquire($access, || None);
        }

        #[inline]
        fn $try_lock(&self) -> bool {
            self.0.try_acquire($access)
        }
    };
}

/// Defines the methods that lock with a timeout and with a deadline.
macro_rules! timed {
    ($access:ident: $for:ident, $until:ident) => {
        #[inline]
        fn $for(&self, timeout: Duration) -> bool {
            self.0.acquire($access, || Instant::now().checked_add(timeout))
        }

        #[inline]
        fn $until(&self, deadline: Instant) -> bool {
            self.0.acquire($access, || Some(deadline))
        }
    };
}

/// Defines the fair unlock of a writer or an upgradable reader, and its `bump`, which lets sleepers
/// in and then locks again.
macro_rules! fair {
    ($access:ident: $unlock_fair:ident, $bump:ident) => {
        #[inline]
        unsafe fn $unlock_fair(&self) {
            self.0.release($access, 0, true);
        }

        #[inline]
        unsafe fn $bump(&self) {
            if self.0.has(PARKED) {
                self.0.release($access, 0, true);
                self.0.acquire($access, || None);
            }
        }
    };
}

// SAFETY: a holder's bits enter the word only where `Access::is_allowed`, whether the holder adds
// them or an unlock hands them off. A writer proceeds only once it has seen no readers, and from
// then on no access is allowed.
unsafe impl lock_api::RawRwLock for RawRwLock {
    const INIT: Self = Self(Lock::new(None));
    type GuardMarker = <parking_lot::RawRwLock as lock_api::RawRwLock>::GuardMarker;

    blocking!(Read: lock_shared, try_lock_shared);
    blocking!(Write: lock_exclusive, try_lock_exclusive);

    #[inline]
    unsafe fn unlock_shared(&self) {
        self.0.release_reader();
    }

    #[inline]
    unsafe fn unlock_exclusive(&self) {
        self.0.release(Write, 0, false);
    }

    #[inline]
    fn is_locked(&self) -> bool {
        self.0.has(WRITER | READERS)
    }

    #[inline]
    fn is_locked_exclusive(&self) -> bool {
        self.0.has(WRITER)
    }
}

// SAFETY: these methods change the word only through `Lock`, which keeps the rules given for
// `RawRwLock`.
unsafe impl lock_api::RawRwLockFair for RawRwLock {
    fair!(Write: unlock_exclusive_fair, bump_exclusive);

    /// The same as a plain unlock. A reader keeps out only a writer that has set `WRITER`, and no
    /// other writer can overtake that one.
    #[inline]
    unsafe fn unlock_shared_fair(&self) {
        self.0.release_reader();
    }

    #[inline]
    unsafe fn bump_shared(&self) {
        if self.0.has(WRITER) {
            self.0.release_reader();
            self.0.acquire(Read, || None);
        }
    }
}

// SAFETY: these methods change the word only through `Lock`, which keeps the rules given for
// `RawRwLock`.
unsafe impl lock_api::RawRwLockDowngrade for RawRwLock {
    #[inline]
    unsafe fn downgrade(&self) {
        self.0.release(Write, Read.bits(), false);
    }
}

// SAFETY: these methods change the word only through `Lock`, which keeps the rules given for
// `RawRwLock`.
unsafe impl lock_api::RawRwLockTimed for RawRwLock {
    type Duration = Duration;
    type Instant = Instant;

    timed!(Read: try_lock_shared_for, try_lock_shared_until);
    timed!(Write: try_lock_exclusive_for, try_lock_exclusive_until);
}

// SAFETY: these methods change the word only through `Lock`, which keeps the rules given for
// `RawRwLock`.
unsafe impl lock_api::RawRwLockRecursive for RawRwLock {
    blocking!(Recursive: lock_shared_recursive, try_lock_shared_recursive);
}

// SAFETY: these methods change the word only through `Lock`, which keeps the rules given for
// `RawRwLock`.
unsafe impl lock_api::RawRwLockRecursiveTimed for RawRwLock {
    timed!(Recursive: try_lock_shared_recursive_for, try_lock_shared_recursive_until);
}

// SAFETY: these methods change the word only through `Lock`, which keeps the rules given for
// `RawRwLock`.
unsafe impl lock_api::RawRwLockUpgrade for RawRwLock {
    blocking!(Upgradable: lock_upgradable, try_lock_upgradable);

    #[inline]
    unsafe fn unlock_upgradable(&self) {
        self.0.release(Upgradable, 0, false);
    }

    #[inline]
    unsafe fn upgrade(&self) {
        self.0.upgrade(|| None);
    }

    #[inline]
    unsafe fn try_upgrade(&self) -> bool {
        self.0.try_upgrade()
    }
}

// SAFETY: these methods change the word only through `Lock`, which keeps the rules given for
// `RawRwLock`.
unsafe impl lock_api::RawRwLockUpgradeFair for RawRwLock {
    fair!(Upgradable: unlock_upgradable_fair, bump_upgradable);
}

// SAFETY: these methods change the word only through `Lock`, which keeps the rules given for
// `RawRwLock`.
unsafe impl lock_api::RawRwLockUpgradeDowngrade for RawRwLock {
    #[inline]
    unsafe fn downgrade_upgradable(&self) {
        self.0.release(Upgradable, Read.bits(), false);
    }

    #[inline]
    unsafe fn downgrade_to_upgradable(&self) {
        self.0.release(Write, Upgradable.bits(), false);
    }
}

// SAFETY: these methods change the word only through `Lock`, which keeps the rules given for
// `RawRwLock`.
unsafe impl lock_api::RawRwLockUpgradeTimed for RawRwLock {
    timed!(Upgradable: try_lock_upgradable_for, try_lock_upgradable_until);

    #[inline]
    unsafe fn try_upgrade_for(&self, timeout: Duration) -> bool {
        self.0.upgrade(|| Instant::now().checked_add(timeout))
    }

    #[inline]
    unsafe fn try_upgrade_until(&self, deadline: Instant) -> bool {
        self.0.upgrade(|| Some(deadline))
    }
}

impl fmt::Debug for RawRwLock {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RawRwLock").field("name", &self.0.name).finish_non_exhaustive()
    }
}
