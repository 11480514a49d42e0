//! Locks with parking_lot's API, which [`Contention`](crate::Contention) sees on every system, by name
//! and with their spinning.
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

mod aliases;
mod condvar;
mod parking;
mod profiled;
mod raw;

pub use aliases::*;
pub use condvar::{Condvar, WaitTimeoutResult};
pub use parking_lot::{Once, OnceState, RawThreadId, lock_api};
pub use profiled::Profiled;
pub use raw::{RawMutex, RawRwLock};

pub use super::contention::{LockHook, LockRelease, LockWait};
