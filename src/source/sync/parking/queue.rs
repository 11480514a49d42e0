//! Queues of sleeping threads that need no memory but the sleepers' own stacks.
//!
//! A sleeper links a [`Sleeper`] on its stack into the queue of an address, and waits until `woken`
//! is set. A waker unlinks it under the queue's lock, and sets `woken` only after it has released
//! that lock, so that the woken thread does not run into it. From then on the waker must not touch
//! the sleeper. One whose time runs out unlinks itself; if it finds that a waker was first, it waits
//! for that waker after all.

use std::cell::Cell;
use std::ptr::{self, NonNull};
use std::sync::atomic::Ordering::{Acquire, Release};
use std::time::Instant;

use parking_lot_core::{FilterOp, ParkResult, ParkToken, UnparkResult, UnparkToken};

use super::shared::{AtomicU32, lock_queue, now, wait, wake};

/// A lock is handed to a sleeper after a random time of up to this many nanoseconds, as in
/// parking_lot: soon enough that nobody starves, and seldom enough to cost no throughput.
const FAIRNESS: u64 = 1_000_000;

struct Sleeper {
    address: usize,
    token: ParkToken,
    /// Belongs to whoever has the list that this is in.
    next: Cell<Option<NonNull<Sleeper>>>,
    /// Zero, and then the waker's token plus one.
    woken: AtomicU32,
}

/// Sleepers, oldest first. Each stays alive for as long as it is in a list.
struct List {
    first: Option<NonNull<Sleeper>>,
    last: Option<NonNull<Sleeper>>,
}

impl List {
    const EMPTY: Self = Self { first: None, last: None };

    /// # Safety
    /// The sleeper is in no list, and stays alive while it is in this one.
    unsafe fn push(&mut self, sleeper: NonNull<Sleeper>) {
        // SAFETY: the caller's promise, and the same promise for the last one.
        unsafe {
            sleeper.as_ref().next.set(None);
            match self.last.replace(sleeper) {
                Some(last) => last.as_ref().next.set(Some(sleeper)),
                None => self.first = Some(sleeper),
            }
        }
    }

    /// Takes out the sleepers on an address that `choose` says to unpark. Also gives their number,
    /// and whether any on that address are left.
    fn take(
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
                // SAFETY: as above.
                Some(previous) => unsafe { previous.as_ref() }.next.set(next),
                None => self.first = next,
            }
            if next.is_none() {
                self.last = previous;
            }
            // SAFETY: it has just left this list, and waits until it is woken from the other.
            unsafe { taken.push(current) };
            result.unparked_threads += 1;
        }
        (taken, result)
    }
}

pub(super) struct Queue {
    sleepers: List,
    /// When a wake-up is next to be a fair one.
    fair_after: u64,
}

// SAFETY: the sleepers' links are touched only by whoever has the queue.
unsafe impl Send for Queue {}

impl Queue {
    pub const fn new() -> Self {
        Self { sleepers: List::EMPTY, fair_after: 0 }
    }

    fn is_time_to_be_fair(&mut self) -> bool {
        let now = now();
        let is_time = now > self.fair_after;
        if is_time {
            self.fair_after = now + crate::hash::mix(now, 0) % FAIRNESS;
        }
        is_time
    }
}

/// Sleeps in the queue of an address, if `validate` says so under the queue's lock. `before_sleep`
/// runs once the thread is in the queue. `timed_out` runs under the lock, and is told whether the
/// thread was the last on its address.
///
/// # Safety
/// None of the closures panics or parks, and only `before_sleep` unparks.
pub(in crate::source::sync) unsafe fn park(
    address: usize,
    validate: impl FnOnce() -> bool,
    before_sleep: impl FnOnce(),
    timed_out: impl FnOnce(usize, bool),
    token: ParkToken,
    deadline: Option<Instant>,
) -> ParkResult {
    let me = Sleeper { address, token, next: Cell::new(None), woken: AtomicU32::new(0) };
    let mut queue = lock_queue(address);
    if !validate() {
        return ParkResult::Invalid;
    }
    // SAFETY: nothing below panics, and this returns only when `me` is out of every list.
    unsafe { queue.sleepers.push(NonNull::from(&me)) };
    drop(queue);
    before_sleep();

    let sleep_until = |deadline| loop {
        match me.woken.load(Acquire).checked_sub(1) {
            Some(token) => break ParkResult::Unparked(UnparkToken(token as usize)),
            None if wait(&me.woken, deadline) => {}
            None => break ParkResult::TimedOut,
        }
    };
    if let woken @ ParkResult::Unparked(_) = sleep_until(deadline) {
        return woken;
    }
    let mut queue = lock_queue(address);
    let only_me = |other: &Sleeper| match ptr::eq(other, &me) {
        true => FilterOp::Unpark,
        false => FilterOp::Skip,
    };
    let (_, left) = queue.sleepers.take(address, only_me);
    if left.unparked_threads == 0 {
        drop(queue);
        return sleep_until(None);
    }
    timed_out(address, !left.have_more_threads);
    ParkResult::TimedOut
}

/// Wakes the sleepers on an address that `choose` picks by their tokens, oldest first. `decide` runs
/// under the queue's lock, and gives what they are told, which must fit in 31 bits.
///
/// # Safety
/// Neither closure panics, parks or unparks.
pub(in crate::source::sync) unsafe fn unpark_filter(
    address: usize,
    mut choose: impl FnMut(ParkToken) -> FilterOp,
    decide: impl FnOnce(UnparkResult) -> UnparkToken,
) -> UnparkResult {
    let mut queue = lock_queue(address);
    let (chosen, mut result) = queue.sleepers.take(address, |sleeper| choose(sleeper.token));
    result.be_fair = result.unparked_threads != 0 && queue.is_time_to_be_fair();
    let UnparkToken(token) = decide(result);
    drop(queue);

    let mut next = chosen.first;
    while let Some(sleeper) = next.map(NonNull::as_ptr) {
        // SAFETY: a sleeper that was taken from its queue stays until `woken` is set.
        unsafe {
            next = (*sleeper).next.get();
            let woken = &raw const (*sleeper).woken;
            (*woken).store(token as u32 + 1, Release);
            wake(woken);
        }
    }
    result
}

/// As [`unpark_filter`], for the oldest sleeper alone.
///
/// # Safety
/// As for [`unpark_filter`].
pub(in crate::source::sync) unsafe fn unpark_one(
    address: usize,
    decide: impl FnOnce(UnparkResult) -> UnparkToken,
) -> UnparkResult {
    let mut choice = FilterOp::Unpark;
    // SAFETY: the caller's promise.
    unsafe { unpark_filter(address, |_| std::mem::replace(&mut choice, FilterOp::Stop), decide) }
}
