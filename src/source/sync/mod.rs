//! Locks that [`Contention`](crate::Contention) sees, with parking_lot's API: changing the import
//! is the whole migration.
//!
//! ```
//! use stack_recorder::sync::{Mutex, RwLock, named_mutex};
//!
//! static ROUTES: RwLock<Vec<String>> = RwLock::new(Vec::new());
//! // Its samples have the label `lock`.
//! static SESSIONS: Mutex<u64> = named_mutex("sessions", 0);
//!
//! ROUTES.write().push("/".into());
//! *SESSIONS.lock() += 1;
//! ```
//!
//! The methods are documented on [`lock_api::Mutex`] and [`lock_api::RwLock`]. For any other lock
//! there are [`Profiled`] and [`LockHook`].
//!
//! On Linux, [`Mutex`], [`RwLock`] and [`Condvar`] never allocate, so a global allocator may use them.

mod condvar;
mod parking;
mod profiled;
mod raw;

pub use condvar::{Condvar, WaitTimeoutResult};
pub use parking_lot::{Once, OnceState, RawThreadId, lock_api};
pub use profiled::Profiled;
pub use raw::{RawMutex, RawRwLock};

pub use super::contention::{LockHook, LockRelease, LockWait};

/// A lock that one thread holds at a time.
pub type Mutex<T> = lock_api::Mutex<RawMutex, T>;
/// Holds a [`Mutex`] until it drops.
pub type MutexGuard<'a, T> = lock_api::MutexGuard<'a, RawMutex, T>;
/// A [`MutexGuard`] for a part of the data.
pub type MappedMutexGuard<'a, T> = lock_api::MappedMutexGuard<'a, RawMutex, T>;

/// The lock inside a [`FairMutex`].
pub type RawFairMutex = Profiled<parking_lot::RawFairMutex>;
/// A [`Mutex`] that always passes to the thread that has waited longest.
pub type FairMutex<T> = lock_api::Mutex<RawFairMutex, T>;
/// Holds a [`FairMutex`] until it drops.
pub type FairMutexGuard<'a, T> = lock_api::MutexGuard<'a, RawFairMutex, T>;
/// A [`FairMutexGuard`] for a part of the data.
pub type MappedFairMutexGuard<'a, T> = lock_api::MappedMutexGuard<'a, RawFairMutex, T>;

/// A [`Mutex`] that its holder may lock again.
pub type ReentrantMutex<T> = lock_api::ReentrantMutex<RawMutex, RawThreadId, T>;
/// Holds a [`ReentrantMutex`] until it drops.
pub type ReentrantMutexGuard<'a, T> = lock_api::ReentrantMutexGuard<'a, RawMutex, RawThreadId, T>;
/// A [`ReentrantMutexGuard`] for a part of the data.
pub type MappedReentrantMutexGuard<'a, T> =
    lock_api::MappedReentrantMutexGuard<'a, RawMutex, RawThreadId, T>;

/// A lock for many readers or one writer.
pub type RwLock<T> = lock_api::RwLock<RawRwLock, T>;
/// Holds a [`RwLock`] for reading until it drops.
pub type RwLockReadGuard<'a, T> = lock_api::RwLockReadGuard<'a, RawRwLock, T>;
/// Holds a [`RwLock`] for writing until it drops.
pub type RwLockWriteGuard<'a, T> = lock_api::RwLockWriteGuard<'a, RawRwLock, T>;
/// A [`RwLockReadGuard`] that can become a [`RwLockWriteGuard`].
pub type RwLockUpgradableReadGuard<'a, T> = lock_api::RwLockUpgradableReadGuard<'a, RawRwLock, T>;
/// A [`RwLockReadGuard`] for a part of the data.
pub type MappedRwLockReadGuard<'a, T> = lock_api::MappedRwLockReadGuard<'a, RawRwLock, T>;
/// A [`RwLockWriteGuard`] for a part of the data.
pub type MappedRwLockWriteGuard<'a, T> = lock_api::MappedRwLockWriteGuard<'a, RawRwLock, T>;

/// A [`Mutex`] whose samples have this name as the label `lock`.
pub const fn named_mutex<T>(name: &'static str, value: T) -> Mutex<T> {
    Mutex::from_raw(RawMutex::named(name), value)
}

/// A [`RwLock`] whose samples have this name as the label `lock`.
pub const fn named_rwlock<T>(name: &'static str, value: T) -> RwLock<T> {
    RwLock::from_raw(RawRwLock::named(name), value)
}

/// parking_lot's older spelling of `Mutex::new`.
pub const fn const_mutex<T>(value: T) -> Mutex<T> {
    Mutex::new(value)
}

/// parking_lot's older spelling of `FairMutex::new`.
pub const fn const_fair_mutex<T>(value: T) -> FairMutex<T> {
    FairMutex::new(value)
}

/// parking_lot's older spelling of `ReentrantMutex::new`.
pub const fn const_reentrant_mutex<T>(value: T) -> ReentrantMutex<T> {
    ReentrantMutex::new(value)
}

/// parking_lot's older spelling of `RwLock::new`.
pub const fn const_rwlock<T>(value: T) -> RwLock<T> {
    RwLock::new(value)
}
