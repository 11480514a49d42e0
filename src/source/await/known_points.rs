//! The points at which a busy task has waited before. It recognizes them by a [`Fingerprint`] of the
//! stack, in place of capturing the stack again.

use std::sync::atomic::Ordering::Relaxed;

use super::point::PointRef;
use crate::expert::ProfilerScope;
use crate::labels::LabelStack;
use crate::record::StackInternals;
use crate::unwind::{Fingerprint, Registers};
use crate::{Stack, buffer, os};

/// Of the captures at unknown points, one in this many makes its point known. That costs as much as
/// a few dozen captures, which a task with few waits would never win back.
const LEARN_EVERY: u8 = 16;

/// Those captures must also be within this many nanoseconds, so that a task which seldom waits takes
/// no memory for known points.
const LEARN_WITHIN: u64 = 100_000_000;

/// The most known points of one task. One `select!` may need a dozen: a stack differs with the thread,
/// with the executor's path to the poll, and with the order in which the branches are polled.
const MAX_POINTS: usize = 32;

/// A known point is compared with a real capture after this many nanoseconds. A fingerprint does not
/// show that the thread has a new name, which any other record notices as soon.
const CHECK_AFTER: u64 = 50_000_000;

struct KnownPoint {
    point: PointRef,
    fingerprint: Fingerprint,
    context: u64,
    valid_until: u64,
}

#[derive(Default)]
pub(super) struct KnownPoints {
    list: Vec<KnownPoint>,
    /// How many captures there were at unknown points, and when the first of them was.
    misses: u8,
    first_miss: u64,
    /// The operation that they were in. A point is of no use in the next.
    missed_in: usize,
}

/// The address of the calling thread's operation, or zero. A point's stack keeps it from being reused.
#[inline(always)]
pub(super) fn operation() -> usize {
    os::local().operation.load(Relaxed).addr()
}

/// Changes with what a capture depends on besides the stack: the thread, its labels, its operation
/// and the depth.
#[inline(always)]
fn context() -> u64 {
    let local = os::local();
    // SAFETY: `local` is this thread's.
    let thread = u64::from(unsafe { buffer::recording_thread_id(local) });
    let labels = LabelStack::of(local).map_or(0, LabelStack::hash);
    labels ^ thread ^ (buffer::depth() as u64) << 48 ^ (operation() as u64).rotate_left(16)
}

impl KnownPoints {
    /// A point that has the stack of `regs` and is not lent. `now` is a recent time.
    ///
    /// # Safety
    /// Here and in the other functions, `regs` are those of a live frame of the calling thread.
    #[inline(always)]
    pub unsafe fn find(&self, regs: &Registers, now: u64) -> Option<&PointRef> {
        let context = context();
        for known in &self.list {
            if known.context == context
                && now < known.valid_until
                // SAFETY: the caller passes the registers of a live frame.
                && unsafe { known.is_free_at(regs) }
            {
                return Some(&known.point);
            }
        }
        None
    }

    /// Follows a [`find`](Self::find) that failed, with the `stack` that was captured instead. Gives
    /// a known point that is not lent if there is one after all, or if `new_point` made one.
    pub unsafe fn learn(
        &mut self,
        (stack, regs): (&Stack, &Registers),
        now: u64,
        new_point: impl FnOnce() -> Option<PointRef>,
    ) -> Option<PointRef> {
        let (context, valid_until) = (context(), now + CHECK_AFTER);
        for known in self.list.iter_mut().filter(|known| known.context == context) {
            if now >= known.valid_until
                // SAFETY: the caller passes the registers of a live frame.
                && unsafe { known.is_free_at(regs) }
                && known.point.stack() == stack
            {
                known.valid_until = valid_until;
                return Some(known.point.clone());
            }
        }
        if !self.is_time_to_learn(now) {
            return None;
        }
        if self.list.len() == MAX_POINTS {
            self.forget_unused(now);
        }
        if self.list.len() == MAX_POINTS || stack.site().is_none() {
            return None;
        }
        let _profiler = ProfilerScope::enter();
        // SAFETY: the caller passes the registers of a live frame.
        let fingerprint = unsafe { Fingerprint::new(regs, buffer::depth()) };
        let Some((fingerprint, point)) = fingerprint.and_then(|it| Some((it, new_point()?))) else {
            // The next try would very likely fail too.
            self.first_miss = now + CHECK_AFTER;
            return None;
        };
        self.list.push(KnownPoint { point: point.clone(), fingerprint, context, valid_until });
        Some(point)
    }

    /// Counts a miss.
    fn is_time_to_learn(&mut self, now: u64) -> bool {
        if now < self.first_miss {
            return false;
        }
        if std::mem::replace(&mut self.missed_in, operation()) != operation() {
            self.misses = 0;
        }
        if self.misses == 0 {
            self.first_miss = now;
        }
        self.misses = (self.misses + 1) % LEARN_EVERY;
        self.misses == 0 && now - self.first_miss < LEARN_WITHIN
    }

    /// Makes the misses of a future that has ended count for nothing.
    pub fn forget_misses(&mut self) {
        self.misses = 0;
    }

    pub fn points(&self) -> impl Iterator<Item = &PointRef> {
        self.list.iter().map(|known| &known.point)
    }

    /// Forgets the points that have not been checked for a while, and so have not been used.
    pub fn forget_unused(&mut self, now: u64) {
        self.list.retain(|known| now < known.valid_until + CHECK_AFTER);
        if self.list.is_empty() {
            self.list = Vec::new();
        }
    }
}

impl KnownPoint {
    /// # Safety
    /// `regs` are those of a live frame of the calling thread.
    #[inline(always)]
    unsafe fn is_free_at(&self, regs: &Registers) -> bool {
        // SAFETY: the caller passes the registers of a live frame.
        !self.point.is_lent() && unsafe { self.fingerprint.matches(regs) }
    }
}
