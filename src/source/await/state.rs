//! One task's state machine, which decides where each span of its time goes.
//!
//! A task goes from `Polling` to `Waiting` to `Scheduled`, and back to `Polling`. The *branches* of
//! a wait are the clones of the waker that the last poll made and that are still alive, such as one
//! for each arm of a `select!`. Each has the stack at which it was cloned. In the sample type
//! `await_branches`, each of them gets the whole wait. In the sample type `await`, the wait counts
//! once:
//!
//! | The wait | Goes to |
//! |---|---|
//! | Has one branch | That branch, however the wait ends |
//! | Has several, and one wakes the task | That one, unless its waker is stale (`stale_wake`) or it is a timeout's timer (`timeout`) |
//! | Has several, and the task is dropped or polled without a wake | The frames that they share |
//! | Has several, and has not ended | The frames that they share, until it ends: see [`PendingTime`] |
//! | Has none | `[no waker]` |
//!
//! [`TaskState::flush`] changes when time is recorded, and never where.
//!
//! A task is normally given a new waker at each poll. The *stable waker* stays the same instead,
//! for a task that a new one would keep awake forever (see `self_wake`).

use super::branches::{Branches, CloneId, is_same, shared_stack, single_stack, with_leaf};
use super::record::{PendingTime, SampleTypes, StateLabel, record};
use super::self_wake::SelfWakeDetector;
use super::stale_wake::SuspectWake;
use super::timeout::with_candidates;
use crate::Stack;
use crate::expert::now;

const NO_WAKER: &str = "[no waker]";

/// Each `since` is the time up to which the task's time has been recorded, in nanoseconds on the
/// monotonic clock.
enum Phase {
    /// `woken_at` is `Some` if the task was woken during this poll, and so will be scheduled as
    /// soon as the poll ends. It holds the stack at which that waker was cloned or, for a yield,
    /// called, if that is known.
    Polling {
        woken_at: Option<Option<Stack>>,
    },
    /// `pending` is `Some` if a flush has found several branches. It is the wait before `since`,
    /// which is in `await_branches` but not yet in `await`.
    Waiting {
        since: u64,
        pending: Option<PendingTime>,
    },
    Scheduled {
        since: u64,
        by: WokenBy,
    },
}

enum WokenBy {
    /// One of the wait's branches. Looking its stack up by ID saves an atomic increment of the
    /// stack's reference count.
    Branch(CloneId),
    Other(Stack),
}

impl Default for Phase {
    fn default() -> Self {
        Self::Polling { woken_at: None }
    }
}

#[derive(Default)]
pub(super) struct TaskState {
    phase: Phase,
    /// The branches of the current poll or wait.
    branches: Branches,
    /// The branches of the poll before that.
    earlier: Branches,
    next_id: CloneId,
    /// The last wait, if the next poll must decide where its time goes.
    suspect_wake: Option<Box<SuspectWake>>,
    self_wake: SelfWakeDetector,
}

impl TaskState {
    /// Records the time since the last poll, and begins a new one. Returns whether this poll needs
    /// the stable waker.
    pub fn begin_poll(&mut self) -> bool {
        match std::mem::take(&mut self.phase) {
            Phase::Polling { .. } => {}
            Phase::Waiting { since, pending } => {
                self.record_wait(&shared_stack(self.branches.alive()), (since, now()), pending);
            }
            Phase::Scheduled { since, by } => self.record_scheduled(&by, (since, now())),
        }
        std::mem::swap(&mut self.branches, &mut self.earlier);
        self.branches.restart();
        self.self_wake.begin_poll();
        self.self_wake.is_stable()
    }

    /// Begins a wait, after a poll has returned `Pending`. `is_stable_alive` says whether any clone
    /// of the stable waker is alive.
    #[inline(always)]
    pub fn suspend(&mut self, is_stable_alive: bool) {
        self.find_branches(is_stable_alive);
        let woken_at = match &mut self.phase {
            Phase::Polling { woken_at } => woken_at.take(),
            _ => None,
        };
        if self.branches.alive_count() == 0 && !matches!(woken_at, Some(Some(_))) {
            // `suspend` is always inlined, so that this stack ends in `Tracked`'s own frame.
            self.branches.add_unnumbered(with_leaf(&Stack::capture(), NO_WAKER));
        }
        let since = now();
        self.phase = match woken_at {
            None => Phase::Waiting { since, pending: None },
            Some(stack) => {
                let stack = stack.unwrap_or_else(|| shared_stack(self.branches.alive()));
                Phase::Scheduled { since, by: WokenBy::Other(stack) }
            }
        };
    }

    /// Works out what the task waits for, once its poll has ended.
    fn find_branches(&mut self, is_stable_alive: bool) {
        if !is_stable_alive {
            self.self_wake.stable_clones.clear();
        }
        if self.self_wake.is_stable() || self.branches.alive_count() == 0 {
            for stack in &self.self_wake.stable_clones {
                self.branches.add_unnumbered(stack.clone());
            }
        }
        if let Some(suspect_wake) = self.suspect_wake.take() {
            suspect_wake.resolve(self.branches.alive());
        }
        if self.branches.alive_count() == 0 {
            // A future that took the waker only in its first poll still waits with that one.
            std::mem::swap(&mut self.branches, &mut self.earlier);
            self.branches.remove_unnumbered();
        }
        self.branches.begin_wait();
    }

    /// Records the remaining time of a task that has finished or is being dropped.
    pub fn finish(&mut self) {
        self.begin_poll();
        if let Some(suspect_wake) = self.suspect_wake.take() {
            suspect_wake.resolve(std::iter::empty());
        }
    }

    /// Records the time so far. If its stack is not known yet, publishes it as [`PendingTime`]
    /// instead.
    pub fn flush(&mut self) {
        self.suspect_wake.iter_mut().for_each(|suspect_wake| suspect_wake.publish());
        let end = now();
        self.phase = match std::mem::take(&mut self.phase) {
            polling @ Phase::Polling { .. } => polling,
            Phase::Waiting { since, pending } => match single_stack(self.branches.alive()) {
                Some(stack) => {
                    self.record_wait(stack, (since, end), pending);
                    Phase::Waiting { since: end, pending: None }
                }
                None => {
                    let mut pending = self.record_branches((since, end), pending);
                    pending.publish(|| shared_stack(self.branches.alive()));
                    Phase::Waiting { since: end, pending: Some(pending) }
                }
            },
            Phase::Scheduled { since, by } => {
                self.record_scheduled(&by, (since, end));
                Phase::Scheduled { since: end, by }
            }
        };
    }

    fn record_scheduled(&self, by: &WokenBy, span: (u64, u64)) {
        let stack = match by {
            WokenBy::Branch(id) => self.branches.stack(*id),
            WokenBy::Other(stack) => Some(stack),
        };
        stack
            .into_iter()
            .for_each(|stack| record(stack, StateLabel::Scheduled, SampleTypes::Both, span));
    }

    /// Records a span of the wait in both sample types. In `await`, both the span and the `pending`
    /// time go to `cause`.
    fn record_wait(&self, cause: &Stack, span: (u64, u64), pending: Option<PendingTime>) {
        pending.into_iter().for_each(|pending| pending.record_at(cause));
        let mut is_recorded = false;
        for branch in self.branches.alive() {
            let is_cause = !is_recorded && is_same(branch, cause);
            record(
                branch,
                StateLabel::Waiting,
                if is_cause { SampleTypes::Both } else { SampleTypes::Branch },
                span,
            );
            is_recorded |= is_cause;
        }
        if !is_recorded {
            record(cause, StateLabel::Waiting, SampleTypes::Task, span);
        }
    }

    /// Records a span of the wait in `await_branches` alone. Returns `pending`, extended by that
    /// span.
    fn record_branches(&self, span: (u64, u64), pending: Option<PendingTime>) -> PendingTime {
        self.branches
            .alive()
            .for_each(|branch| record(branch, StateLabel::Waiting, SampleTypes::Branch, span));
        let mut pending = pending.unwrap_or(PendingTime::since(span.0));
        pending.extend(span.1);
        pending
    }

    /// Adds a branch, when a future clones the waker of the current poll.
    pub fn waker_cloned(&mut self, at: Stack) -> CloneId {
        self.branches.add(self.next_id, at);
        self.next_id += 1;
        self.next_id - 1
    }

    /// Reports a clone of the stable waker, which may also be made between polls. Returns an ID if
    /// the clone can be a branch of its own, or `None` if it must be equal to the stable waker.
    pub fn stable_waker_cloned(&mut self, at: Stack) -> Option<CloneId> {
        let Phase::Polling { .. } = self.phase else { return None };
        if self.self_wake.needs_stable(&at) {
            self.self_wake.add_stable_clone(at);
            return None;
        }
        Some(self.waker_cloned(at))
    }

    /// Reports that a clone was dropped, or consumed by a wake.
    pub fn waker_dropped(&mut self, id: CloneId) {
        self.earlier.remove(id);
        let Some(stack) = self.branches.remove(id) else { return };
        let Phase::Waiting { since, pending } = &mut self.phase else { return };
        let (stack, span) = (stack.clone(), (*since, now()));
        if self.branches.alive_count() > 0 {
            return record(&stack, StateLabel::Waiting, SampleTypes::Branch, span);
        }
        // That was the last branch. The task still waits, but nothing is left to wake it.
        pending.take().into_iter().for_each(|pending| pending.record_at(&stack));
        record(&stack, StateLabel::Waiting, SampleTypes::Both, span);
        *since = span.1;
        self.branches.add_unnumbered(with_leaf(&stack, NO_WAKER));
    }

    /// Reports that a future has woken the poll's own waker, as one does to yield.
    pub fn yielded(&mut self, at: Stack) {
        self.woken_from(Some(at), true);
    }

    /// Reports that a clone has woken the task.
    pub fn woken(&mut self, id: CloneId) {
        let branch = self.branches.stack(id);
        // The stack of a clone that is older than the last two polls is not known.
        let stack = branch.or(self.earlier.stack(id));
        match (&mut self.phase, branch) {
            (Phase::Waiting { since, pending }, Some(branch)) => {
                let (span, pending) = ((*since, now()), pending.take());
                self.suspect_wake = self.end_wait(branch, true, span, pending);
                self.phase = Phase::Scheduled { since: span.1, by: WokenBy::Branch(id) };
            }
            (Phase::Polling { .. }, _) => {
                self.self_wake.woken_in_poll(stack);
                self.woken_from(stack.cloned(), false);
            }
            _ => self.woken_from(stack.cloned(), false),
        }
    }

    /// Reports that some clone of the stable waker has woken the task.
    pub fn woken_by_stable(&mut self) {
        if let Phase::Polling { .. } = self.phase {
            self.self_wake.woken_in_poll(None);
        }
        let clones = &self.self_wake.stable_clones;
        let stack = (!clones.is_empty()).then(|| shared_stack(clones.iter()));
        self.woken_from(stack, self.self_wake.is_stable());
    }

    /// Handles a wake by a waker that was cloned at `stack`, if that is known. `is_branch` is false
    /// for a waker from before the last poll.
    fn woken_from(&mut self, stack: Option<Stack>, is_branch: bool) {
        match &mut self.phase {
            Phase::Polling { woken_at } => _ = woken_at.get_or_insert(stack),
            Phase::Waiting { since, pending } => {
                let (span, pending) = ((*since, now()), pending.take());
                // A wait with only one branch goes to that branch, whichever waker ends it.
                let stack = stack.filter(|_| single_stack(self.branches.alive()).is_none());
                let stack = stack.unwrap_or_else(|| shared_stack(self.branches.alive()));
                self.suspect_wake = self.end_wait(&stack, is_branch, span, pending);
                self.phase = Phase::Scheduled { since: span.1, by: WokenBy::Other(stack) };
            }
            Phase::Scheduled { .. } => {}
        }
    }

    /// Records the last span of a wait that was ended by a waker cloned at `by`. If that waker may
    /// be stale, the time is left out of `await`, and returned for the next poll to resolve.
    fn end_wait(
        &self,
        by: &Stack,
        is_branch: bool,
        span: (u64, u64),
        pending: Option<PendingTime>,
    ) -> Option<Box<SuspectWake>> {
        let has_several = single_stack(self.branches.alive()).is_none();
        // `by` may be a timeout's timer, so its stack also carries the branches that may have timed
        // out.
        let cause = has_several.then(|| with_candidates(by, &self.branches)).flatten();
        let cause = cause.as_ref().unwrap_or(by);
        if has_several && SuspectWake::may_be_stale(by, is_branch, &self.branches, &self.earlier) {
            return Some(SuspectWake::new(
                self.record_branches(span, pending),
                by,
                cause,
                &self.branches,
            ));
        }
        self.record_wait(cause, span, pending);
        None
    }
}
