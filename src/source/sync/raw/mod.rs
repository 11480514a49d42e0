//! The lock inside [`Mutex`](crate::sync::Mutex) and [`RwLock`](crate::sync::RwLock). It lets
//! threads in by parking_lot's rules, and has one more flag, which tells an unlock to call the
//! profiler's hook. A lock can block, so this is not for signal handlers.
//!
//! A wrapper around parking_lot's lock would have to read the clock at every unlock for as long as
//! anybody waits. While a woken waiter is being scheduled, a running thread may unlock thousands of
//! times, which leaves a busy lock a fifth of its throughput. Here a waiter sets a flag when it
//! actually finds the lock held. The flag is in the word that an unlock examines anyway, and only
//! an unlock that sees a flag calls the hook.
//!
//! A writer first claims the lock, which keeps new readers out, and then waits for the current
//! readers to leave. A mutex is the same lock without readers.
//!
//! | Module | Job |
//! |---|---|
//! | `state` | The lock word, with a table of its states. Read this first |
//! | `waiter` | Spins between tries, and reports the wait to the hook |
//! | `release` | Unlocks and downgrades, and wakes sleepers |
//! | `acquire` | Locks and upgrades, and sleeps |
//! | `mutex`, `rwlock` | The public types, with `lock_api`'s traits |
//! | `model` | Tests `state`, `acquire`, `release` and the parking queues with loom |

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

use primitives::{AtomicUsize, LockHook};
use state::Lock;

/// What the lock takes from outside. `model` has a module of the same name with loom's versions.
mod primitives {
    pub(super) use std::sync::atomic::AtomicUsize;

    pub(super) use crate::source::contention::LockHook;
    pub(super) use crate::source::sync::parking::{park, unpark_filter, unpark_one};
}

impl Lock {
    const fn new(name: Option<&'static str>) -> Self {
        Self { state: AtomicUsize::new(0), hook: LockHook::new(), name }
    }
}
