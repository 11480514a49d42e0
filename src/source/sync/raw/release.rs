//! Letting go, and waking those who can then get in.

use std::cell::Cell;
use std::hint::black_box;
use std::sync::atomic::Ordering::{AcqRel, Relaxed, Release};

use parking_lot_core::{FilterOp, UnparkResult};

use super::shared::{unpark_filter, unpark_one};
use super::state::{
    Access, DRAINING, Lock, OWING, READER, READERS, SLEEPERS, TRY_AGAIN, WRITER, YOURS,
};

impl Lock {
    /// Gives up the writer's or the upgradable reader's share, and keeps the lesser share `kept`. A
    /// `fair` release hands the lock to those whom it wakes.
    #[inline(always)]
    pub(super) fn release(&self, held: Access, kept: usize, fair: bool) {
        if self.state.compare_exchange(held.share(), kept, Release, Relaxed).is_err() {
            self.release_slow(held.share(), kept, fair);
            // Here and below, a tail call would take the caller's frame off the stack.
            black_box(());
        }
    }

    #[cold]
    #[inline(never)]
    fn release_slow(&self, held: usize, kept: usize, fair: bool) {
        if !self.has(OWING | SLEEPERS) {
            return self.exchange(held, kept, 0, fair);
        }
        let release = self.hook.release(self.name);
        self.exchange(held, kept, OWING, fair);
        release.record();
    }

    /// Gives up a plain reader's share. It can have kept out only a writer that has its claim.
    #[inline(always)]
    pub(super) fn release_reader(&self) {
        // The hook comes first, because loading the word that was just exchanged is slow on Intel.
        if !self.hook.is_idle() && self.has(OWING | DRAINING) {
            self.release_reader_slow();
            black_box(());
        } else {
            self.leave();
        }
    }

    #[cold]
    #[inline(never)]
    fn release_reader_slow(&self) {
        // Those waiters are kept out by another, or are still waking up.
        if !self.has(WRITER) && self.hook.has_waiters() {
            return self.leave();
        }
        self.state.fetch_and(!OWING, Relaxed);
        let release = self.hook.release(self.name);
        self.leave();
        release.record();
    }

    #[inline(always)]
    fn leave(&self) {
        let queue = self.writers_queue();
        if self.state.fetch_sub(READER, Release) & (READERS | DRAINING) == READER | DRAINING {
            wake_writer(queue);
        }
    }

    /// Withdraws the claim of a writer that gave up, and leaves it the share `kept`. The readers
    /// still owe its wait.
    pub(super) fn withdraw(&self, kept: usize) {
        self.exchange(WRITER, kept, DRAINING, false);
    }

    /// Replaces a share that has `WRITER` or `UPGRADABLE`, clears the `flags`, and wakes the sleepers
    /// that then fit.
    fn exchange(&self, held: usize, kept: usize, flags: usize, fair: bool) {
        let exchanged = |state: usize| (state & !flags) - held + kept;
        let if_no_sleepers = |state| (state & SLEEPERS == 0).then(|| exchanged(state));
        if self.state.fetch_update(Release, Relaxed, if_no_sleepers).is_ok() {
            return;
        }

        // In the order of the queue, up to the first writer that fits. Whoever stays asleep is kept
        // out by `kept` or by a thread that is woken here, and so is woken by a later release.
        let shares = Cell::new(0);
        let choose = |token| {
            let (access, state) = (Access::of(token), kept + shares.get());
            if state & WRITER != 0 {
                FilterOp::Stop
            } else if access.fits(state) {
                shares.set(shares.get() + access.share());
                FilterOp::Unpark
            } else {
                FilterOp::Skip
            }
        };
        let unlock = |woken: UnparkResult| {
            let hands_over = fair || woken.be_fair;
            let handed = if hands_over { shares.get() } else { 0 };
            let sleepers = if woken.have_more_threads { SLEEPERS } else { 0 };
            let next = |state| Some((exchanged(state) + handed) & !SLEEPERS | sleepers);
            // A writer that is handed its share must see what readers did before they left.
            _ = self.state.fetch_update(AcqRel, Relaxed, next);
            if hands_over { YOURS } else { TRY_AGAIN }
        };
        // SAFETY: the address is ours, and the closures neither panic nor park.
        unsafe { unpark_filter(self.queue(), choose, unlock) };
    }
}

#[cold]
fn wake_writer(queue: usize) {
    // SAFETY: the address is a lock's, and the closure neither panics nor parks.
    unsafe { unpark_one(queue, |_| TRY_AGAIN) };
}
