//! The lock inside [`Mutex`](super::Mutex) and [`RwLock`](super::RwLock): parking_lot's rules of
//! precedence, with one more flag.
//!
//! A wrapper has to read the clock at every unlock for as long as anybody waits, and while a woken
//! waiter is on its way back, a running thread may unlock thousands of times. That leaves a busy lock
//! a fifth of its throughput. Here a waiter marks the holds that it actually runs into, in the word
//! that an unlock looks at anyway, and only those call the hook.
//!
//! A writer first claims the lock, which keeps new readers out, and then waits for the old ones to
//! leave. A mutex is a lock that never has readers.

mod acquire;
#[cfg(test)]
mod model;
mod mutex;
mod release;
mod rwlock;
mod state;
mod waiter;

pub use mutex::RawMutex;
pub use rwlock::RawRwLock;

use shared::{AtomicUsize, LockHook};
use state::Lock;

/// What `model` replaces.
mod shared {
    pub(super) use std::sync::atomic::AtomicUsize;

    pub(super) use super::waiter::Waiter;
    pub(super) use crate::source::sync::LockHook;
    pub(super) use crate::source::sync::parking::{park, unpark_filter, unpark_one};
}

impl Lock {
    const fn new(name: Option<&'static str>) -> Self {
        Self { state: AtomicUsize::new(0), hook: LockHook::new(), name }
    }
}
