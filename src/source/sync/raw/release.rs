//! Unlocking and downgrading, and waking the threads that can then get in. `state` has the table of
//! the lock word. The *hook* is the lock's [`LockHook`](crate::sync::LockHook), which charges the
//! thread that unlocks for the waiting that it has caused.
//!
//! Each call of a slow path is followed by `black_box`, because a tail call would take the caller's
//! frame off the recorded stack.

use std::cell::Cell;
use std::hint::black_box;
use std::sync::atomic::Ordering::{AcqRel, Relaxed, Release};

use parking_lot_core::{FilterOp, UnparkResult};

use super::primitives::{unpark_filter, unpark_one};
use super::state::{
    Access, HANDED_OFF, Lock, NEEDS_HOOK, PARKED, READER, READERS, TRY_AGAIN, WRITER, WRITER_PARKED,
};

impl Lock {
    /// Unlocks for a writer or an upgradable reader. `kept` is the bits that a downgrade keeps, or
    /// zero. A `fair` unlock hands the lock to the threads that it wakes.
    #[inline(always)]
    pub(super) fn release(&self, held: Access, kept: usize, fair: bool) {
        if self.state.compare_exchange(held.bits(), kept, Release, Relaxed).is_err() {
            self.release_slow(held.bits(), kept, fair);
            black_box(());
        }
    }

    #[cold]
    #[inline(never)]
    fn release_slow(&self, held: usize, kept: usize, fair: bool) {
        if !self.has(NEEDS_HOOK | PARKED) {
            return self.replace_and_wake(held, kept, 0, fair);
        }
        let release = self.hook.release(self.name);
        self.replace_and_wake(held, kept, NEEDS_HOOK, fair);
        release.record();
    }

    /// Unlocks for a plain reader. The only thread that it can have kept waiting is a writer that
    /// has set `WRITER`.
    #[inline(always)]
    pub(super) fn release_reader(&self) {
        // Test the hook before the word. On Intel processors it is slow to load a word that an
        // atomic instruction has just written.
        if !self.hook.is_idle() && self.has(NEEDS_HOOK | WRITER_PARKED) {
            self.release_reader_slow();
            black_box(());
        } else {
            self.remove_reader();
        }
    }

    #[cold]
    #[inline(never)]
    fn release_reader_slow(&self) {
        // Without `WRITER`, this reader keeps nobody out. The waiters are behind another thread, or
        // are still waking, so `NEEDS_HOOK` is left for another unlock.
        if !self.has(WRITER) && self.hook.has_waiters() {
            return self.remove_reader();
        }
        self.state.fetch_and(!NEEDS_HOOK, Relaxed);
        let release = self.hook.release(self.name);
        self.remove_reader();
        release.record();
    }

    /// Decrements the count of readers, and wakes the writer if this was the last one.
    #[inline(always)]
    fn remove_reader(&self) {
        // The key is taken first, because another thread may free the lock once the count has
        // dropped.
        let queue = self.writer_queue();
        if self.state.fetch_sub(READER, Release) & (READERS | WRITER_PARKED)
            == READER | WRITER_PARKED
        {
            wake_writer(queue);
        }
    }

    /// Replaces `WRITER` by the bits `kept`, for a writer that timed out while it waited for
    /// readers. The hook is not called, because it is the readers that must be charged for that
    /// wait.
    pub(super) fn abandon_write(&self, kept: usize) {
        self.replace_and_wake(WRITER, kept, WRITER_PARKED, false);
    }

    /// Replaces the bits `held`, which include `WRITER` or `UPGRADABLE`, by `kept`. Also clears
    /// `flags`, and wakes the sleepers that can then get in.
    fn replace_and_wake(&self, held: usize, kept: usize, flags: usize, fair: bool) {
        let replaced = |state: usize| (state & !flags) - held + kept;
        let if_no_sleepers = |state| (state & PARKED == 0).then(|| replaced(state));
        if self.state.fetch_update(Release, Relaxed, if_no_sleepers).is_ok() {
            return;
        }

        // Wake sleepers in the order of the queue, up to and including the first writer that can
        // get in. Any that stays asleep is kept out by `kept` or by a thread that is woken here, so
        // a later unlock will wake it.
        let woken_bits = Cell::new(0);
        let choose = |token| {
            let (access, state) = (Access::of(token), kept + woken_bits.get());
            if state & WRITER != 0 {
                FilterOp::Stop
            } else if access.is_allowed(state) {
                woken_bits.set(woken_bits.get() + access.bits());
                FilterOp::Unpark
            } else {
                FilterOp::Skip
            }
        };
        let unlock = |woken: UnparkResult| {
            let hands_over = fair || woken.be_fair;
            let handed = if hands_over { woken_bits.get() } else { 0 };
            let parked = if woken.have_more_threads { PARKED } else { 0 };
            let next = |state| Some((replaced(state) + handed) & !PARKED | parked);
            // `Acquire` is for a handoff to a writer, which must see what the readers did before
            // they left.
            _ = self.state.fetch_update(AcqRel, Relaxed, next);
            if hands_over { HANDED_OFF } else { TRY_AGAIN }
        };
        // SAFETY: only this lock uses the address as a queue, and neither closure panics or parks.
        unsafe { unpark_filter(self.queue(), choose, unlock) };
    }
}

#[cold]
fn wake_writer(queue: usize) {
    // SAFETY: the address was a lock's writer queue, and the closure neither panics nor parks.
    unsafe { unpark_one(queue, |_| TRY_AGAIN) };
}
