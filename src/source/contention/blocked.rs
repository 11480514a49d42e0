//! Tells an operation who held the lock that it waited for. Any context.
//!
//! `delay` is one sum for all of a lock's waiters, under the holder's own operation. So a waiter that is
//! inside an operation also takes a *seat* here. A holder that unlocks looks for the seats of its lock,
//! and records each one's time since the last unlock at its own stack, but in the waiter's operation.

use std::num::NonZeroU16;
use std::ptr::{self, NonNull};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicPtr, AtomicU64, AtomicUsize};

use stack_recorder_core::engine::RawOperation;

use super::hook::{LockHook, label};
use super::kinds::BLOCKED;
use crate::buffer::operations::OperationRef;
use crate::record::stack::in_operation;
use crate::{Stack, os};

/// With more threads than 64 times this waiting in operations at once, the others get no seat.
const WORDS: usize = 8;

/// A bit for each seat that is taken.
static TAKEN: [AtomicU64; WORDS] = [const { AtomicU64::new(0) }; WORDS];
static SEATS: [SeatState; 64 * WORDS] = [const {
    SeatState {
        hook: AtomicUsize::new(0),
        operation: AtomicPtr::new(ptr::null_mut()),
        since: AtomicU64::new(0),
    }
}; 64 * WORDS];

struct SeatState {
    /// The address of the lock's hook, which is set last, or zero.
    hook: AtomicUsize,
    /// The waiter's cell, which it keeps alive by being inside it.
    operation: AtomicPtr<AtomicUsize>,
    /// The time up to which a holder has been charged.
    since: AtomicU64,
}

/// A seat's number plus one.
#[derive(Debug)]
pub(super) struct Seat(NonZeroU16);

impl Seat {
    /// A seat for the calling thread, if it is inside an operation and a recorder wants to know.
    #[inline]
    pub fn take(hook: &LockHook, since: u64) -> Option<Self> {
        let operation = os::local().operation.load(Relaxed);
        if operation.is_null() || !BLOCKED.is_enabled() {
            return None;
        }
        let claim = |(index, word): (usize, &AtomicU64)| {
            let before =
                word.fetch_update(Acquire, Relaxed, |it| Some(it | it.checked_add(1)?)).ok()?;
            Some(64 * index + before.trailing_ones() as usize)
        };
        let number = TAKEN.iter().enumerate().find_map(claim)?;
        let seat = SEATS.get(number)?;
        seat.operation.store(operation, Relaxed);
        seat.since.store(since, Relaxed);
        seat.hook.store(ptr::from_ref(hook).addr(), Release);
        NonZeroU16::new(number as u16 + 1).map(Self)
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        let number = usize::from(self.0.get() - 1) % SEATS.len();
        SEATS[number].hook.store(0, Relaxed);
        TAKEN[number / 64].fetch_and(!(1 << (number % 64)), Release);
    }
}

/// Frees the seats of a parent's threads, which never leave in a forked child.
pub(super) fn forget_waiters() {
    TAKEN.iter().for_each(|word| word.store(0, Relaxed));
}

/// Charges `holder` for the operations that wait at this hook. `delay` is all the waiting that it has
/// caused, and so the most for any one of them.
#[inline(never)]
pub(super) fn charge(
    hook: &LockHook,
    name: Option<&str>,
    holder: &Stack,
    (delay, now): (u64, u64),
) {
    for (word, seats) in TAKEN.iter().zip(SEATS.chunks(64)) {
        let taken = word.load(Relaxed);
        let used = 64 - taken.leading_zeros() as usize;
        for seat in seats.iter().take(used) {
            let is_here = || seat.hook.load(Acquire) == ptr::from_ref(hook).addr();
            if !is_here() {
                continue;
            }
            let time = now.saturating_sub(seat.since.fetch_max(now, Relaxed)).min(delay);
            let Some(event) = BLOCKED.sample([time as i64]) else { continue };
            let Some(cell) = NonNull::new(seat.operation.load(Relaxed)) else { continue };
            // SAFETY: this was a cell, and only the installed engine has a kind on.
            let pinned = unsafe { RawOperation::pin(cell).map(|it| OperationRef::from_raw(it)) };
            // The waiter may have given up meanwhile, and its cell have passed to another operation.
            if pinned.is_some() && is_here() && seat.operation.load(Relaxed) == cell.as_ptr() {
                let stack = in_operation(holder, pinned.as_deref());
                event.labels(label(name).as_slice()).at(&stack).record();
            }
        }
    }
}
