//! The lock inside [`Mutex`](super::Mutex) and [`RwLock`](super::RwLock): parking_lot's rules of
//! precedence, on its queues, with one more flag.
//!
//! A wrapper has to read the clock at every unlock for as long as anybody waits, and while a woken
//! waiter is on its way back, a running thread may unlock thousands of times. That leaves a busy lock
//! a fifth of its throughput. Here a waiter marks the holds that it actually runs into, in the word
//! that an unlock looks at anyway, and only those call the hook.
//!
//! A writer first claims the lock, which keeps new readers out, and then waits for the old ones to
//! leave. A mutex is a lock that never has readers.

mod acquire;
mod mutex;
mod release;
mod rwlock;
mod waiter;

pub use mutex::RawMutex;
pub use rwlock::RawRwLock;

use std::ptr;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot_core::{ParkToken, UnparkToken};

use super::LockHook;

/// A writer has claimed the lock. It holds it once there are no readers.
const WRITER: usize = 1;
/// One of the readers may become the writer.
const UPGRADABLE: usize = 2;
/// The queue may have sleepers. It is set only while a claim keeps the sleeper out, and cleared only
/// under the queue's lock.
const SLEEPERS: usize = 4;
/// The writer may be asleep in its own queue, until the last reader leaves.
const DRAINING: usize = 8;
/// The next unlock must call the hook. Losing this flag in a race only delays a charge.
const OWING: usize = 16;
/// The remaining bits count the readers.
const READER: usize = 32;
const READERS: usize = !(READER - 1);

/// What a woken thread is told: that it must try again, or that its share is now its own.
const TRY_AGAIN: UnparkToken = UnparkToken(0);
const YOURS: UnparkToken = UnparkToken(1);

/// A way to hold the lock.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Access {
    Write,
    Upgradable,
    Read,
    /// Goes past a writer that is waiting for readers, since the caller may be one of them.
    Recursive,
}

impl Access {
    /// What a holder adds to the state.
    #[inline(always)]
    const fn share(self) -> usize {
        match self {
            Self::Write => WRITER,
            Self::Upgradable => UPGRADABLE | READER,
            Self::Read | Self::Recursive => READER,
        }
    }

    /// Whether it may add its share to this state.
    #[inline(always)]
    const fn fits(self, state: usize) -> bool {
        match self {
            Self::Write | Self::Upgradable => state & (WRITER | UPGRADABLE) == 0,
            Self::Read => state & WRITER == 0,
            Self::Recursive => state & WRITER == 0 || state & READERS != 0,
        }
    }

    const fn token(self) -> ParkToken {
        ParkToken(self as usize)
    }

    const fn of(token: ParkToken) -> Self {
        [Self::Write, Self::Upgradable, Self::Read, Self::Recursive][token.0 % 4]
    }
}

struct Lock {
    state: AtomicUsize,
    hook: LockHook,
    name: Option<&'static str>,
}

impl Lock {
    const fn new(name: Option<&'static str>) -> Self {
        Self { state: AtomicUsize::new(0), hook: LockHook::new(), name }
    }

    /// Where threads sleep until their share fits.
    fn queue(&self) -> usize {
        ptr::from_ref(self).addr()
    }

    /// Where the writer sleeps until the readers have left. This address is inside the lock too.
    fn writers_queue(&self) -> usize {
        self.queue() + 1
    }

    #[inline(always)]
    fn has(&self, flags: usize) -> bool {
        self.state.load(Relaxed) & flags != 0
    }

    fn mark_owing(&self) {
        if !self.hook.is_idle() && !self.has(OWING) {
            self.state.fetch_or(OWING, Relaxed);
        }
    }
}
