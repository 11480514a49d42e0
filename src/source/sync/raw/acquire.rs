//! Getting in. A tail call would take the caller's frame off the stack, hence `black_box`.

use std::hint::black_box;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::time::Instant;

use parking_lot_core::{DEFAULT_PARK_TOKEN, ParkResult, SpinWait};

use super::shared::{Waiter, park};
use super::state::{Access, DRAINING, Lock, READER, READERS, SLEEPERS, UPGRADABLE, WRITER, YOURS};

impl Lock {
    /// Takes a share if that needs no waiting.
    #[inline(always)]
    pub(super) fn try_acquire(&self, access: Access) -> bool {
        self.add_share(access, if access == Access::Write { READERS } else { 0 })
    }

    /// Takes a share, unless the deadline passes first.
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

    /// Adds a share if it fits and none of the bits in `unless` is set.
    #[inline(always)]
    fn add_share(&self, access: Access, unless: usize) -> bool {
        let mut backoff = SpinWait::new();
        loop {
            let state = self.state.load(Relaxed);
            // The other half of the range is for shares that a release hands over.
            assert!(state <= usize::MAX / 2, "too many readers: guards are being leaked");
            if !access.fits(state) || state & unless != 0 {
                return false;
            }
            let added = state + access.share();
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
        let has_share = self.wait_for_share(access, &mut waiter, deadline);
        if has_share && access == Access::Write {
            return self.outwait_readers(0, waiter, deadline);
        }
        waiter.end(has_share);
        has_share
    }

    #[cold]
    #[inline(never)]
    fn upgrade_slow(&self, deadline: Option<Instant>) -> bool {
        self.outwait_readers(Access::Upgradable.share(), Waiter::new(self), deadline)
    }

    fn wait_for_share(
        &self,
        access: Access,
        waiter: &mut Waiter<'_>,
        deadline: Option<Instant>,
    ) -> bool {
        // Under the queue's lock, so the release that sees the flag finds this thread in the queue.
        let announce = || {
            let if_kept_out = |state| (!access.fits(state)).then_some(state | SLEEPERS);
            self.state.fetch_update(Relaxed, Relaxed, if_kept_out).is_ok()
        };
        let give_up = |_, was_last| {
            if was_last {
                self.state.fetch_and(!SLEEPERS, Relaxed);
            }
        };
        while !self.add_share(access, 0) {
            // There is no use in spinning behind a queue.
            if !self.has(SLEEPERS) && waiter.pause() {
                continue;
            }
            waiter.before_sleep();
            let (queue, token) = (self.queue(), access.token());
            // SAFETY: the address is ours, and none of the closures panics or parks.
            match unsafe { park(queue, announce, || {}, give_up, token, deadline) } {
                ParkResult::Unparked(YOURS) => break,
                ParkResult::TimedOut => return false,
                _ => waiter.after_sleep(),
            }
        }
        true
    }

    /// For the thread that has set `WRITER`. If it gives up, it is left with the share `otherwise`.
    #[inline(always)]
    fn outwait_readers(
        &self,
        otherwise: usize,
        mut waiter: Waiter<'_>,
        deadline: Option<Instant>,
    ) -> bool {
        let announce = || self.state.fetch_or(DRAINING, Relaxed) & READERS != 0;
        while self.state.load(Acquire) & READERS != 0 {
            if waiter.pause() {
                continue;
            }
            waiter.before_sleep();
            let (queue, token) = (self.writers_queue(), DEFAULT_PARK_TOKEN);
            // SAFETY: the address is ours, and none of the closures panics or parks.
            let result = unsafe { park(queue, announce, || {}, |_, _| {}, token, deadline) };
            if result == ParkResult::TimedOut {
                // In this order, a reader that leaves meanwhile always finds a flag.
                waiter.end(false);
                self.withdraw(otherwise);
                return false;
            }
            self.state.fetch_and(!DRAINING, Relaxed);
        }
        waiter.end(true);
        true
    }
}
