//! The few words through which a task's wakers report to it, and which say who has its state.
//!
//! A waker never takes a lock. It leaves the time of its wake here, and whoever next has the task's
//! state picks that up. Two wakers may race, and leave the time of one with the ID of the other.
//! Both did wake the task, at nearly the same moment.

use std::num::NonZeroU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU64, AtomicUsize};

use super::delay::Causes;
use crate::clock::now;
use crate::os;

/// The number of one clone among all the clones of a task's waker.
pub(super) type CloneId = u64;

/// Stands for a waker that has no number.
pub(super) const UNNUMBERED: CloneId = u64::MAX;
/// Stands for any clone of the stable waker (see `self_wake`).
pub(super) const STABLE: CloneId = u64::MAX - 1;

/// Earlier than any reading of the clock. It is the time of all that happens during a poll, since a
/// wait does not begin until the poll ends.
const DURING_POLL: u64 = 1;

/// Who has the task's state. Any other value is the [`this_thread`] of a thread that is polling the
/// task's future.
const FREE: usize = 0;
/// Some thread is working on the state, and runs none of the program's futures meanwhile.
const BUSY: usize = 1;

/// The first wake since the last one was taken.
#[derive(Clone, Copy)]
pub(super) struct Wake {
    pub time: NonZeroU64,
    pub by: CloneId,
}

/// Why [`Status::try_lock`] failed.
pub(super) enum Held {
    Briefly,
    ByPoll,
}

#[derive(Default)]
pub(super) struct Status {
    holder: AtomicUsize,
    /// Zero if there is no wake to take.
    woken_at: AtomicU64,
    woken_by: AtomicU64,
    /// When the present wait began, or zero if there is none or a waker has been charged for it.
    uncharged_since: AtomicU64,
    pub causes: Causes,
}

/// A number that no other live thread has.
#[inline(always)]
fn this_thread() -> usize {
    std::ptr::from_ref(os::local()).addr()
}

impl Status {
    /// Takes the task's state. This is a poll's one atomic operation on the task.
    #[inline(always)]
    pub fn try_lock(&self) -> Result<(), Held> {
        match self.holder.compare_exchange(FREE, BUSY, Acquire, Acquire) {
            Ok(_) => Ok(()),
            Err(BUSY) => Err(Held::Briefly),
            Err(_) => Err(Held::ByPoll),
        }
    }

    /// Says that the calling thread, which has the state, keeps it while it polls the future.
    #[inline(always)]
    pub fn enter_poll(&self) {
        self.holder.store(this_thread(), Release);
    }

    #[inline(always)]
    pub fn leave_poll(&self) {
        self.holder.store(BUSY, Relaxed);
    }

    #[inline(always)]
    pub fn unlock(&self) {
        self.holder.store(FREE, Release);
    }

    #[inline(always)]
    pub fn is_polled_by_this_thread(&self) -> bool {
        self.holder.load(Relaxed) == this_thread()
    }

    #[inline(always)]
    pub fn is_polling(&self) -> bool {
        self.holder.load(Relaxed) > BUSY
    }

    /// The time of something that a waker does now, or `None` if it cannot matter because the task
    /// has been woken already.
    #[inline(always)]
    pub fn time_of_event(&self) -> Option<u64> {
        if self.has_wake() {
            return None;
        }
        Some(if self.is_polling() { DURING_POLL } else { now() })
    }

    /// Reports a wake, and gives its time if it is the first. Call it before the executor is told.
    #[inline(always)]
    pub fn note_wake(&self, by: CloneId) -> Option<u64> {
        let time = self.time_of_event()?;
        self.woken_by.store(by, Relaxed);
        self.woken_at.store(time, Release);
        Some(time)
    }

    /// For the thread that has the state.
    #[inline(always)]
    pub fn set_uncharged_since(&self, time: u64) {
        self.uncharged_since.store(time, Relaxed);
    }

    #[inline(always)]
    pub fn uncharged_since(&self) -> u64 {
        self.uncharged_since.load(Relaxed)
    }

    /// Whether the caller is the one waker that is charged for the present wait.
    pub fn claim_wait(&self) -> bool {
        self.uncharged_since.swap(0, Relaxed) != 0
    }

    #[inline(always)]
    pub fn has_wake(&self) -> bool {
        self.woken_at.load(Relaxed) != 0
    }

    /// For the thread that has the state.
    #[inline(always)]
    pub fn take_wake(&self) -> Option<Wake> {
        let time = NonZeroU64::new(self.woken_at.load(Acquire))?;
        let by = self.woken_by.load(Relaxed);
        self.woken_at.store(0, Relaxed);
        Some(Wake { time, by })
    }
}
