//! A queue of sleeping threads. It is a linked list of nodes on the sleepers' own stacks, so it
//! never allocates.

use std::cell::Cell;
use std::ptr::NonNull;

use parking_lot_core::{FilterOp, ParkToken, UnparkResult};

use super::futex::{AtomicU32, now};

/// An unlock hands the lock to a sleeper after a random time of up to this many nanoseconds, as in
/// parking_lot. That is soon enough that nobody starves, and seldom enough to cost no throughput.
const MAX_UNFAIR_NANOS: u64 = 1_000_000;

/// A sleeping thread's node.
pub(super) struct Sleeper {
    pub address: usize,
    /// What the thread waits for, which lets the thread that unparks choose among the sleepers.
    pub token: ParkToken,
    /// Only the thread that has exclusive access to the containing list may use this.
    pub next: Cell<Option<NonNull<Sleeper>>>,
    /// The futex word: zero while the thread must sleep, and then its `UnparkToken` plus one.
    pub woken: AtomicU32,
}

/// Sleepers, oldest first. Each stays alive for as long as it is in a list.
pub(super) struct List {
    pub first: Option<NonNull<Sleeper>>,
    last: Option<NonNull<Sleeper>>,
}

impl List {
    const EMPTY: Self = Self { first: None, last: None };

    /// Appends a sleeper.
    ///
    /// # Safety
    /// The sleeper is in no list, and stays alive while it is in this one.
    pub unsafe fn push(&mut self, sleeper: NonNull<Sleeper>) {
        // SAFETY: the caller keeps `sleeper` alive, and `last` is alive because it is in the list.
        unsafe {
            sleeper.as_ref().next.set(None);
            match self.last.replace(sleeper) {
                Some(last) => last.as_ref().next.set(Some(sleeper)),
                None => self.first = Some(sleeper),
            }
        }
    }

    /// Moves to a new list the sleepers on `address` that `choose` says to unpark. Also returns
    /// their number, and whether any are left on that address.
    pub fn take(
        &mut self,
        address: usize,
        mut choose: impl FnMut(&Sleeper) -> FilterOp,
    ) -> (Self, UnparkResult) {
        let (mut taken, mut result) = (Self::EMPTY, UnparkResult::default());
        let (mut previous, mut next) = (None::<NonNull<Sleeper>>, self.first);
        while let Some(current) = next {
            // SAFETY: a sleeper in a list is alive.
            let sleeper = unsafe { current.as_ref() };
            next = sleeper.next.get();
            let choice = (sleeper.address == address).then(|| choose(sleeper));
            if choice != Some(FilterOp::Unpark) {
                result.have_more_threads |= choice.is_some();
                if choice == Some(FilterOp::Stop) {
                    break;
                }
                previous = Some(current);
                continue;
            }
            match previous {
                // SAFETY: `previous` is still in the list, so it is alive.
                Some(previous) => unsafe { previous.as_ref() }.next.set(next),
                None => self.first = next,
            }
            if next.is_none() {
                self.last = previous;
            }
            // SAFETY: `current` has just left this list. Its thread does not return from `park`
            // while `taken` is in use.
            unsafe { taken.push(current) };
            result.unparked_threads += 1;
        }
        (taken, result)
    }
}

pub(super) struct Queue {
    pub sleepers: List,
    /// The time after which the next wake-up is a fair one.
    fair_after: u64,
}

// SAFETY: only the thread that has locked the queue touches the sleepers' links.
unsafe impl Send for Queue {}

impl Queue {
    pub const fn new() -> Self {
        Self { sleepers: List::EMPTY, fair_after: 0 }
    }

    pub fn is_time_to_be_fair(&mut self) -> bool {
        let now = now();
        let is_time = now > self.fair_after;
        if is_time {
            self.fair_after = now + crate::hash::mix(now, 0) % MAX_UNFAIR_NANOS;
        }
        is_time
    }
}
