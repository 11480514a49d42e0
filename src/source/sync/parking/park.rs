//! Puts threads to sleep in the queue of an address, and wakes them.
//!
//! A thread links a [`Sleeper`] on its own stack into the queue, and sleeps until `Sleeper::woken` is
//! set. The thread that wakes it unlinks the node under the queue's lock. It sets `woken` only after
//! it has released that lock, so that the woken thread does not block on it at once. After setting
//! `woken` it must not touch the node, which may be gone.
//!
//! A sleeper that times out unlinks itself. If it finds that another thread has unlinked it first, it
//! waits for `woken` after all.

use std::cell::Cell;
use std::ptr::{self, NonNull};
use std::sync::atomic::Ordering::{Acquire, Release};
use std::time::Instant;

use parking_lot_core::{FilterOp, ParkResult, ParkToken, UnparkResult, UnparkToken};

use super::futex::{AtomicU32, wait, wake};
use super::queue::Sleeper;
use super::table::lock_queue;

/// Sleeps in the queue of `address`, if `validate` returns `true` under the queue's lock.
/// `before_sleep` runs once the thread is in the queue and that lock is released. `timed_out` runs
/// under the lock, and is told whether the thread was the last on its address.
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

/// Wakes the sleepers on `address` that `choose` picks by their tokens, oldest first. `decide` runs
/// under the queue's lock, and returns the token to give them, which must fit in 31 bits.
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

/// Like [`unpark_filter`], but wakes only the oldest sleeper.
///
/// # Safety
/// `decide` does not panic, park or unpark.
pub(in crate::source::sync) unsafe fn unpark_one(
    address: usize,
    decide: impl FnOnce(UnparkResult) -> UnparkToken,
) -> UnparkResult {
    let mut choice = FilterOp::Unpark;
    // SAFETY: neither closure panics, parks or unparks: the caller promises that of `decide`.
    unsafe { unpark_filter(address, |_| std::mem::replace(&mut choice, FilterOp::Stop), decide) }
}
