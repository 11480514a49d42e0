//! Locking and upgrading. `state` has the table of the lock word. The *hook* is the lock's
//! [`LockHook`](crate::sync::LockHook), which charges each wait to the holders that caused it.
//!
//! Each call of a slow path is wrapped in `black_box`, because a tail call would take the caller's
//! frame off the recorded stack.

use std::hint::black_box;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::time::Instant;

use parking_lot_core::{DEFAULT_PARK_TOKEN, ParkResult, SpinWait};

use super::primitives::park;
use super::state::{
    Access, HANDED_OFF, Lock, PARKED, READER, READERS, UPGRADABLE, WRITER, WRITER_PARKED,
};
use super::waiter::Waiter;

impl Lock {
    /// Takes the lock, if that needs no waiting.
    #[inline(always)]
    pub(super) fn try_acquire(&self, access: Access) -> bool {
        self.try_add_bits(access, if access == Access::Write { READERS } else { 0 })
    }

    /// Takes the lock, unless the deadline passes first. `deadline` is called only if there is a
    /// wait.
    #[inline(always)]
    pub(super) fn acquire(
        &self,
        access: Access,
        deadline: impl FnOnce() -> Option<Instant>,
    ) -> bool {
        let at_once = match access {
            Access::Write => self.state.compare_exchange_weak(0, WRITER, Acquire, Relaxed).is_ok(),
            _ => self.try_acquire(access),
        };
        at_once || black_box(self.acquire_slow(access, deadline()))
    }

    /// Makes the upgradable reader the writer, if it is the only reader.
    #[inline]
    pub(super) fn try_upgrade(&self) -> bool {
        let if_alone =
            |state| (state & READERS == READER).then(|| state - (UPGRADABLE | READER) + WRITER);
        self.state.fetch_update(Acquire, Relaxed, if_alone).is_ok()
    }

    /// Makes the upgradable reader the writer, or leaves it as it was if the deadline passes first.
    #[inline(always)]
    pub(super) fn upgrade(&self, deadline: impl FnOnce() -> Option<Instant>) -> bool {
        let before = self.state.fetch_sub((UPGRADABLE | READER) - WRITER, Acquire);
        before & READERS == READER || black_box(self.upgrade_slow(deadline()))
    }

    /// Adds the bits of `access` to the word, if that is allowed and none of the bits in `unless`
    /// is set.
    #[inline(always)]
    fn try_add_bits(&self, access: Access, unless: usize) -> bool {
        let mut backoff = SpinWait::new();
        loop {
            let state = self.state.load(Relaxed);
            // The upper half of the range is kept for the readers that a handoff adds without this
            // check.
            assert!(state <= usize::MAX / 2, "too many readers: guards are being leaked");
            if !access.is_allowed(state) || state & unless != 0 {
                return false;
            }
            let added = state + access.bits();
            if self.state.compare_exchange_weak(state, added, Acquire, Relaxed).is_ok() {
                return true;
            }
            backoff.spin_no_yield();
        }
    }

    #[cold]
    #[inline(never)]
    fn acquire_slow(&self, access: Access, deadline: Option<Instant>) -> bool {
        let mut waiter = Waiter::new(self);
        let is_in = self.wait_for_access(access, &mut waiter, deadline);
        if is_in && access == Access::Write {
            return self.wait_for_readers(0, waiter, deadline);
        }
        waiter.end(is_in);
        is_in
    }

    #[cold]
    #[inline(never)]
    fn upgrade_slow(&self, deadline: Option<Instant>) -> bool {
        self.wait_for_readers(Access::Upgradable.bits(), Waiter::new(self), deadline)
    }

    /// Spins and sleeps until the bits of `access` are in the word. Returns `false` if the deadline
    /// passes first. A writer must still wait for the readers afterwards.
    fn wait_for_access(
        &self,
        access: Access,
        waiter: &mut Waiter<'_>,
        deadline: Option<Instant>,
    ) -> bool {
        // `park` runs this under the queue's lock, so an unlock that sees `PARKED` finds this
        // thread in the queue.
        let validate = || {
            let if_kept_out = |state| (!access.is_allowed(state)).then_some(state | PARKED);
            self.state.fetch_update(Relaxed, Relaxed, if_kept_out).is_ok()
        };
        let timed_out = |_, was_last| {
            if was_last {
                self.state.fetch_and(!PARKED, Relaxed);
            }
        };
        while !self.try_add_bits(access, 0) {
            // Spinning is of no use while other threads are asleep ahead of this one.
            if !self.has(PARKED) && waiter.pause() {
                continue;
            }
            waiter.before_sleep();
            let (queue, token) = (self.queue(), access.token());
            // SAFETY: only this lock uses the address as a queue, and none of the closures panics
            // or parks.
            match unsafe { park(queue, validate, || {}, timed_out, token, deadline) } {
                ParkResult::Unparked(HANDED_OFF) => break,
                ParkResult::TimedOut => return false,
                _ => waiter.after_sleep(),
            }
        }
        true
    }

    /// Waits until the readers have left. The caller has set `WRITER`. If the deadline passes
    /// first, `WRITER` is replaced by the bits `on_timeout`, and this returns `false`.
    #[inline(always)]
    fn wait_for_readers(
        &self,
        on_timeout: usize,
        mut waiter: Waiter<'_>,
        deadline: Option<Instant>,
    ) -> bool {
        let validate = || self.state.fetch_or(WRITER_PARKED, Relaxed) & READERS != 0;
        while self.state.load(Acquire) & READERS != 0 {
            if waiter.pause() {
                continue;
            }
            waiter.before_sleep();
            let (queue, token) = (self.writer_queue(), DEFAULT_PARK_TOKEN);
            // SAFETY: only this lock uses the address as a queue, and none of the closures panics
            // or parks.
            let result = unsafe { park(queue, validate, || {}, |_, _| {}, token, deadline) };
            if result == ParkResult::TimedOut {
                // `end` sets `NEEDS_HOOK` before `abandon_write` clears `WRITER_PARKED`, so a
                // reader that leaves meanwhile sees one of the two, and is charged for this wait.
                waiter.end(false);
                self.abandon_write(on_timeout);
                return false;
            }
            self.state.fetch_and(!WRITER_PARKED, Relaxed);
        }
        waiter.end(true);
        true
    }
}
