//! What one task is doing, and where its time goes.
//!
//! A task goes from `Polling` to `Waiting` to `Scheduled` and round again. The branches of a wait are
//! the clones of the waker that the last poll made and that are still alive. Each of them gets the
//! whole wait in `await_branches`. In `await`, the wait counts once:
//!
//! | The wait | Goes to |
//! |---|---|
//! | Has one branch | That branch, however the wait ends |
//! | Has several, and one wakes the task | That one, unless it was left behind (`doubt`) or is a timeout's timer (`deadline`) |
//! | Has several, and the task is dropped or polled without a wake | The frames that they share |
//! | Has several, and goes on | The frames that they share, for now: see [`Owed`] |
//! | Has none | `[no waker]` |
//!
//! [`Clock::flush`] changes when time is recorded, and never where.

use super::branches::{Branches, CloneId, is_same, shared, sole, with_leaf};
use super::charge::{Columns, Owed, Phase, record};
use super::deadline::with_candidates;
use super::doubt::Doubt;
use super::restless::Restlessness;
use crate::Stack;
use crate::expert::now;

const NO_WAKER: &str = "[no waker]";

/// Each `since` is the time up to which the task has been charged.
enum State {
    /// `woken_at` is there if the task will be scheduled as soon as the poll ends. It holds the
    /// waker's stack, if that is known.
    Polling {
        woken_at: Option<Option<Stack>>,
    },
    /// `owed` ends at `since`. It is there if a flush has found several branches.
    Waiting {
        since: u64,
        owed: Option<Owed>,
    },
    Scheduled {
        since: u64,
        by: WokenBy,
    },
}

enum WokenBy {
    /// One of the wait's branches, which has the stack. That saves counting a reference to it.
    Branch(CloneId),
    Other(Stack),
}

impl Default for State {
    fn default() -> Self {
        Self::Polling { woken_at: None }
    }
}

#[derive(Default)]
pub(super) struct Clock {
    state: State,
    /// Those of the present poll or wait, and of the one before.
    branches: Branches,
    earlier: Branches,
    next_id: CloneId,
    doubt: Option<Box<Doubt>>,
    restlessness: Restlessness,
}

impl Clock {
    /// Ends a wait. Gives whether this poll needs the steady waker.
    pub fn begin_poll(&mut self) -> bool {
        match std::mem::take(&mut self.state) {
            State::Polling { .. } => {}
            State::Waiting { since, owed } => {
                self.charge_wait(&shared(self.branches.alive()), (since, now()), owed);
            }
            State::Scheduled { since, by } => self.charge_scheduled(&by, (since, now())),
        }
        std::mem::swap(&mut self.branches, &mut self.earlier);
        self.branches.restart();
        self.restlessness.begin_poll();
        self.restlessness.is_steady()
    }

    /// The poll has given `Pending`. `is_steady_alive` says whether any clone of the steady waker is.
    #[inline(always)]
    pub fn suspend(&mut self, is_steady_alive: bool) {
        self.find_branches(is_steady_alive);
        let woken_at = match &mut self.state {
            State::Polling { woken_at } => woken_at.take(),
            _ => None,
        };
        if self.branches.alive_count() == 0 && !matches!(woken_at, Some(Some(_))) {
            // This is inlined so that the stack is the wrapper's own.
            self.branches.add_unnumbered(with_leaf(&Stack::capture(), NO_WAKER));
        }
        let since = now();
        self.state = match woken_at {
            None => State::Waiting { since, owed: None },
            Some(stack) => {
                let stack = stack.unwrap_or_else(|| shared(self.branches.alive()));
                State::Scheduled { since, by: WokenBy::Other(stack) }
            }
        };
    }

    /// Settles what the task waits for, now that its poll has ended.
    fn find_branches(&mut self, is_steady_alive: bool) {
        if !is_steady_alive {
            self.restlessness.steady_clones.clear();
        }
        if self.restlessness.is_steady() || self.branches.alive_count() == 0 {
            for stack in &self.restlessness.steady_clones {
                self.branches.add_unnumbered(stack.clone());
            }
        }
        if let Some(doubt) = self.doubt.take() {
            doubt.resolve(self.branches.alive());
        }
        if self.branches.alive_count() == 0 {
            // A future that took the waker only in its first poll still waits with that one.
            std::mem::swap(&mut self.branches, &mut self.earlier);
            self.branches.remove_unnumbered();
        }
        self.branches.begin_wait();
    }

    /// The task has finished or is being dropped.
    pub fn finish(&mut self) {
        self.begin_poll();
        if let Some(doubt) = self.doubt.take() {
            doubt.resolve(std::iter::empty());
        }
    }

    /// Records the time so far, or has it shown if its stack is not known yet.
    pub fn flush(&mut self) {
        self.doubt.iter_mut().for_each(|doubt| doubt.show());
        let end = now();
        self.state = match std::mem::take(&mut self.state) {
            polling @ State::Polling { .. } => polling,
            State::Waiting { since, owed } => match sole(self.branches.alive()) {
                Some(stack) => {
                    self.charge_wait(stack, (since, end), owed);
                    State::Waiting { since: end, owed: None }
                }
                None => {
                    let mut owed = self.charge_branches((since, end), owed);
                    owed.show(|| shared(self.branches.alive()));
                    State::Waiting { since: end, owed: Some(owed) }
                }
            },
            State::Scheduled { since, by } => {
                self.charge_scheduled(&by, (since, end));
                State::Scheduled { since: end, by }
            }
        };
    }

    fn charge_scheduled(&self, by: &WokenBy, span: (u64, u64)) {
        let stack = match by {
            WokenBy::Branch(id) => self.branches.stack(*id),
            WokenBy::Other(stack) => Some(stack),
        };
        stack.into_iter().for_each(|stack| record(stack, Phase::Scheduled, Columns::Both, span));
    }

    /// Records a span of the wait in both sample types. `cause` gets it in `await`, with what is owed.
    fn charge_wait(&self, cause: &Stack, span: (u64, u64), owed: Option<Owed>) {
        owed.into_iter().for_each(|owed| owed.pay(cause));
        let mut is_paid = false;
        for branch in self.branches.alive() {
            let is_cause = !is_paid && is_same(branch, cause);
            record(
                branch,
                Phase::Waiting,
                if is_cause { Columns::Both } else { Columns::Branch },
                span,
            );
            is_paid |= is_cause;
        }
        if !is_paid {
            record(cause, Phase::Waiting, Columns::Task, span);
        }
    }

    /// Records a span of the wait in `await_branches` alone, and gives all that is then owed.
    fn charge_branches(&self, span: (u64, u64), owed: Option<Owed>) -> Owed {
        self.branches
            .alive()
            .for_each(|branch| record(branch, Phase::Waiting, Columns::Branch, span));
        let mut owed = owed.unwrap_or(Owed::since(span.0));
        owed.extend(span.1);
        owed
    }

    /// A future has cloned the waker of the present poll.
    pub fn waker_cloned(&mut self, at: Stack) -> CloneId {
        self.branches.add(self.next_id, at);
        self.next_id += 1;
        self.next_id - 1
    }

    /// The same for the steady waker, which may also be cloned between polls. Gives no ID if the
    /// clone must be steady too.
    pub fn steady_waker_cloned(&mut self, at: Stack) -> Option<CloneId> {
        let State::Polling { .. } = self.state else { return None };
        if self.restlessness.needs_steady(&at) {
            self.restlessness.add_steady_clone(at);
            return None;
        }
        Some(self.waker_cloned(at))
    }

    /// A clone was dropped, or consumed by a wake.
    pub fn waker_gone(&mut self, id: CloneId) {
        self.earlier.remove(id);
        let Some(stack) = self.branches.remove(id) else { return };
        let State::Waiting { since, owed } = &mut self.state else { return };
        let (stack, span) = (stack.clone(), (*since, now()));
        if self.branches.alive_count() > 0 {
            return record(&stack, Phase::Waiting, Columns::Branch, span);
        }
        // The task stays where it is, but nothing is left to wake it.
        owed.take().into_iter().for_each(|owed| owed.pay(&stack));
        record(&stack, Phase::Waiting, Columns::Both, span);
        *since = span.1;
        self.branches.add_unnumbered(with_leaf(&stack, NO_WAKER));
    }

    /// A future has woken the poll's own waker, as one does that yields.
    pub fn yielded(&mut self, at: Stack) {
        self.woken_from(Some(at), true);
    }

    /// A clone has woken the task.
    pub fn woken(&mut self, id: CloneId) {
        let branch = self.branches.stack(id);
        // The stack of a clone from before these two polls is no longer known.
        let stack = branch.or(self.earlier.stack(id));
        match (&mut self.state, branch) {
            (State::Waiting { since, owed }, Some(branch)) => {
                let (span, owed) = ((*since, now()), owed.take());
                self.doubt = self.end_wait(branch, true, span, owed);
                self.state = State::Scheduled { since: span.1, by: WokenBy::Branch(id) };
            }
            (State::Polling { .. }, _) => {
                self.restlessness.woken_in_poll(stack);
                self.woken_from(stack.cloned(), false);
            }
            _ => self.woken_from(stack.cloned(), false),
        }
    }

    /// Some clone of the steady waker has woken the task.
    pub fn woken_by_steady(&mut self) {
        if let State::Polling { .. } = self.state {
            self.restlessness.woken_in_poll(None);
        }
        let clones = &self.restlessness.steady_clones;
        let stack = (!clones.is_empty()).then(|| shared(clones.iter()));
        self.woken_from(stack, self.restlessness.is_steady());
    }

    /// A wake by a waker from this stack, if that is known. `is_branch` is false for a waker from
    /// before the last poll.
    fn woken_from(&mut self, stack: Option<Stack>, is_branch: bool) {
        match &mut self.state {
            State::Polling { woken_at } => _ = woken_at.get_or_insert(stack),
            State::Waiting { since, owed } => {
                let (span, owed) = ((*since, now()), owed.take());
                let stack = stack.filter(|_| sole(self.branches.alive()).is_none());
                let stack = stack.unwrap_or_else(|| shared(self.branches.alive()));
                self.doubt = self.end_wait(&stack, is_branch, span, owed);
                self.state = State::Scheduled { since: span.1, by: WokenBy::Other(stack) };
            }
            State::Scheduled { .. } => {}
        }
    }

    /// Charges the last span of a wait that a waker from `by` has ended, unless that is in doubt.
    fn end_wait(
        &self,
        by: &Stack,
        is_branch: bool,
        span: (u64, u64),
        owed: Option<Owed>,
    ) -> Option<Box<Doubt>> {
        let has_several = sole(self.branches.alive()).is_none();
        let cause = has_several.then(|| with_candidates(by, &self.branches)).flatten();
        let cause = cause.as_ref().unwrap_or(by);
        if has_several && Doubt::arises(by, is_branch, &self.branches, &self.earlier) {
            return Some(Doubt::new(self.charge_branches(span, owed), by, cause, &self.branches));
        }
        self.charge_wait(cause, span, owed);
        None
    }
}
