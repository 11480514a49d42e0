//! The lock's one word, and the ways to hold it.

use std::ptr;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot_core::{ParkToken, UnparkToken};

use super::shared::{AtomicUsize, LockHook};

/// A writer has claimed the lock. It holds it once there are no readers.
pub(super) const WRITER: usize = 1;
/// One of the readers may become the writer.
pub(super) const UPGRADABLE: usize = 2;
/// The queue may have sleepers. It is set only while a claim keeps the sleeper out, and cleared only
/// under the queue's lock.
pub(super) const SLEEPERS: usize = 4;
/// The writer may be asleep in its own queue, until the last reader leaves.
pub(super) const DRAINING: usize = 8;
/// The next unlock must call the hook. Losing this flag in a race only delays a charge.
pub(super) const OWING: usize = 16;
/// The remaining bits count the readers.
pub(super) const READER: usize = 32;
pub(super) const READERS: usize = !(READER - 1);

/// What a woken thread is told: that it must try again, or that its share is now its own.
pub(super) const TRY_AGAIN: UnparkToken = UnparkToken(0);
pub(super) const YOURS: UnparkToken = UnparkToken(1);

/// A way to hold the lock.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Access {
    Write,
    Upgradable,
    Read,
    /// Goes past a writer that is waiting for readers, since the caller may be one of them.
    Recursive,
}

impl Access {
    /// What a holder adds to the state.
    #[inline(always)]
    pub const fn share(self) -> usize {
        match self {
            Self::Write => WRITER,
            Self::Upgradable => UPGRADABLE | READER,
            Self::Read | Self::Recursive => READER,
        }
    }

    /// Whether it may add its share to this state.
    #[inline(always)]
    pub const fn fits(self, state: usize) -> bool {
        match self {
            Self::Write | Self::Upgradable => state & (WRITER | UPGRADABLE) == 0,
            Self::Read => state & WRITER == 0,
            Self::Recursive => state & WRITER == 0 || state & READERS != 0,
        }
    }

    pub const fn token(self) -> ParkToken {
        ParkToken(self as usize)
    }

    pub const fn of(token: ParkToken) -> Self {
        [Self::Write, Self::Upgradable, Self::Read, Self::Recursive][token.0 % 4]
    }
}

pub(super) struct Lock {
    pub state: AtomicUsize,
    pub hook: LockHook,
    pub name: Option<&'static str>,
}

impl Lock {
    /// Where threads sleep until their share fits.
    pub fn queue(&self) -> usize {
        ptr::from_ref(self).addr()
    }

    /// Where the writer sleeps until the readers have left. This address is inside the lock too.
    pub fn writers_queue(&self) -> usize {
        self.queue() + 1
    }

    #[inline(always)]
    pub fn has(&self, flags: usize) -> bool {
        self.state.load(Relaxed) & flags != 0
    }

    pub fn mark_owing(&self) {
        if !self.hook.is_idle() && !self.has(OWING) {
            self.state.fetch_or(OWING, Relaxed);
        }
    }
}
