//! The lock word, and the ways in which a thread can hold the lock.
//!
//! # Who holds the lock
//!
//! The word has five flags, and a count of readers above them. Two flags and the count say who
//! holds the lock:
//!
//! | `WRITER` | `UPGRADABLE` | Readers | State | Who can get in |
//! |---|---|---|---|---|
//! | 0 | 0 | 0 | Free | Anybody |
//! | 0 | 0 | 1 or more | Held by readers | Any reader. A writer can claim it |
//! | 0 | 1 | 1 or more | Held by readers, one of which is upgradable | Plain and recursive readers |
//! | 1 | 0 | 1 or more | Claimed by a writer, which waits for the readers | Only recursive readers |
//! | 1 | 0 | 0 | Held by a writer | Nobody |
//!
//! `UPGRADABLE` never appears with `WRITER`, or without a reader: an upgrade or a downgrade
//! exchanges the bits in one step. A thread normally adds its own bits and removes them. In a
//! *handoff*, the thread that unlocks adds the bits of the sleepers that it wakes, so nobody can
//! overtake them.
//!
//! # Who is waiting
//!
//! The other three flags tell an unlock that it has more to do: wake a thread, or call the *hook*,
//! a `LockHook` that charges the holder for the *delay* that it has caused its waiters. A writer's
//! or upgradable reader's fast unlock is a compare-and-swap that expects none of them, so any one
//! sends it to the slow path.
//!
//! | Flag | Meaning | Appears with | Set by | Cleared by |
//! |---|---|---|---|---|
//! | `PARKED` | Threads may be asleep in [`Lock::queue`] | Any state | A thread that is about to sleep, under the queue's lock, and only if it still cannot get in | The unlock that empties the queue, or the last sleeper as it times out. Both hold the queue's lock |
//! | `WRITER_PARKED` | The writer may be asleep in [`Lock::writer_queue`] | `WRITER` only | The writer, under that queue's lock | The same writer, when it wakes or times out |
//! | `NEEDS_HOOK` | The hook may have delay to charge | Any state | A waiter, while the hook is not idle: before a recorded spin, a yield or a sleep, and when a recorded wait ends | The unlock that calls the hook |
//!
//! # What each flag prevents
//!
//! - **`PARKED`: a lost wake-up.** A thread could find the lock held, and fall asleep just after
//!   the holder has left. So it checks the lock and sets the flag in one atomic step, and keeps the
//!   queue locked until it is in the queue. Either the unlock comes first and the thread does not
//!   sleep, or the unlock sees the flag, locks the queue and finds the thread there. A plain
//!   reader's unlock ignores the flag, because only `WRITER` and `UPGRADABLE` keep those sleepers
//!   out. The flag can be set on a free lock: the last unlock then woke a thread whose own unlock
//!   will wake the rest.
//! - **`WRITER_PARKED`: a lost wake-up.** The last reader could leave just before the writer falls
//!   asleep. So the writer sets the flag and reads the count in one atomic step, and a reader
//!   decrements the count and reads the flag in one. Either the writer sees no readers, or the last
//!   reader sees the flag.
//! - **`NEEDS_HOOK`: a lost record.** A spinning waiter sets neither of the other flags, so the
//!   holder would take the fast path and not be charged. The waiter sets the flag again when its
//!   wait ends, or the rest of that wait would stay in the hook until somebody else had to wait. If
//!   an unlock clears the flag just after a waiter set it, the delay stays in the hook for a later
//!   unlock.
//! - **`PARKED` and `WRITER_PARKED`: a lost record.** A sleeper cannot set `NEEDS_HOOK` again for
//!   each new holder. So a writer or upgradable reader also calls the hook when it sees `PARKED`,
//!   and a plain reader when it sees `WRITER_PARKED`.
//!
//! `model.rs` checks that the word takes no value that these tables rule out.

use std::ptr;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot_core::{ParkToken, UnparkToken};

use super::primitives::{AtomicUsize, LockHook};

/// A writer has claimed the lock, and holds it once there are no readers.
pub(super) const WRITER: usize = 1;
/// One of the readers may become the writer.
pub(super) const UPGRADABLE: usize = 2;
/// Threads may be asleep in [`Lock::queue`].
pub(super) const PARKED: usize = 4;
/// The writer may be asleep in [`Lock::writer_queue`], until the last reader leaves.
pub(super) const WRITER_PARKED: usize = 8;
/// The next unlock must call the hook.
pub(super) const NEEDS_HOOK: usize = 16;
/// One reader. The remaining bits count the readers.
pub(super) const READER: usize = 32;
pub(super) const READERS: usize = !(READER - 1);

/// Tells a woken thread that it must try for the lock again.
pub(super) const TRY_AGAIN: UnparkToken = UnparkToken(0);
/// Tells a woken thread that its bits have been added to the word for it.
pub(super) const HANDED_OFF: UnparkToken = UnparkToken(1);

/// A way to hold the lock.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Access {
    Write,
    Upgradable,
    Read,
    /// A read that overtakes a writer which is waiting for readers. The caller may be one of those
    /// readers, and would otherwise deadlock.
    Recursive,
}

impl Access {
    /// What a holder adds to the word.
    #[inline(always)]
    pub const fn bits(self) -> usize {
        match self {
            Self::Write => WRITER,
            Self::Upgradable => UPGRADABLE | READER,
            Self::Read | Self::Recursive => READER,
        }
    }

    /// Whether a thread may add its bits when the word is `state`.
    #[inline(always)]
    pub const fn is_allowed(self, state: usize) -> bool {
        match self {
            Self::Write | Self::Upgradable => state & (WRITER | UPGRADABLE) == 0,
            Self::Read => state & WRITER == 0,
            Self::Recursive => state & WRITER == 0 || state & READERS != 0,
        }
    }

    /// How a sleeper tells the thread that unlocks what it is waiting for.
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
    /// The key of the queue in which threads sleep until [`Access::is_allowed`].
    pub fn queue(&self) -> usize {
        ptr::from_ref(self).addr()
    }

    /// The key of the queue in which the writer sleeps until the readers have left. This address is
    /// inside the lock too, so nothing else uses it.
    pub fn writer_queue(&self) -> usize {
        self.queue() + 1
    }

    /// Whether any of these bits is set.
    #[inline(always)]
    pub fn has(&self, flags: usize) -> bool {
        self.state.load(Relaxed) & flags != 0
    }

    /// Sets `NEEDS_HOOK`, unless the hook has nothing to charge.
    pub fn request_hook(&self) {
        if !self.hook.is_idle() && !self.has(NEEDS_HOOK) {
            self.state.fetch_or(NEEDS_HOOK, Relaxed);
        }
    }
}
