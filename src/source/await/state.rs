//! One task's state machine, which decides where each span of its time goes.
//!
//! A task goes from being polled to waiting, to being scheduled, and back. The *branches* of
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
//! Wakers do not call this state machine. They leave the times of their wakes and drops in the
//! task's [`Status`] and in their points, and the next poll or flush catches up with those.
//!
//! [`TaskState::flush`] changes when time is recorded, and never where.
//!
//! A task is normally given a new waker at each poll. The *stable waker* stays the same instead,
//! for a task that a new one would keep awake forever (see `self_wake`).

use std::sync::Arc;
use std::sync::atomic::Ordering::Acquire;
use std::sync::atomic::fence;

use super::branches::{Branches, is_same, shared_stack, single_stack, with_leaf};
use super::known_points::{self, KnownPoints};
use super::point::PointRef;
use super::recent_points::RecentPoints;
use super::record::{NO_WAKER, PendingTime, SampleTypes, StateLabel};
use super::self_wake::SelfWakeDetector;
use super::stale_wake::SuspectWake;
use super::status::{CloneId, STABLE, Status, Wake};
use super::totals::Totals;
use super::verdict::{Question, Verdict, Verdicts};
use crate::Stack;
use crate::clock::now;
use crate::unwind::Registers;

/// Where a task is. A time is when its last poll ended.
pub(super) enum Position {
    Polled,
    Scheduled(Stack, u64),
    /// With the stack of each branch.
    Waiting(Vec<Stack>, u64),
}

pub(super) struct TaskState {
    /// Whether the task is waiting. If not, it is scheduled if it has a `woken_by`.
    is_waiting: bool,
    /// Where the scheduled time goes. `None` during a poll.
    woken_by: Option<PointRef>,
    /// Where the future has yielded in this poll. That counts only if the poll returns `Pending`,
    /// and not if it finishes or panics.
    yielded_at: Option<PointRef>,
    /// The time up to which the task's time has been recorded, in nanoseconds on the monotonic
    /// clock. It never goes back, so no two spans overlap.
    since: u64,
    /// When the last poll ended, unless that poll only gave a stack to an earlier wait.
    waiting_since: u64,
    /// Whether the next poll, too, comes only from a recorder's wake.
    keeps_age: bool,
    /// `Some` if a flush has found a wait with several branches. It is the wait before `since`,
    /// which is in `await_branches` but not yet in `await`.
    pending: Option<PendingTime>,
    /// The branches of the current poll or wait.
    branches: Branches,
    /// The branches of the poll before that.
    earlier: Branches,
    /// Nearly every wait has one branch, and the same goes for the wait before. Until that changes,
    /// those two are here, and `branches` and `earlier` are empty: see [`Self::list_branches`].
    only_branch: Option<PointRef>,
    only_earlier: Option<PointRef>,
    next_id: CloneId,
    known: KnownPoints,
    /// `Some` once the task has been reused.
    recent: Option<RecentPoints>,
    /// Whether the future has yet to be polled.
    is_new: bool,
    verdicts: Verdicts,
    /// Whether any point was ever given totals.
    has_totals: bool,
    /// The last wait, if the next poll must decide where its time goes.
    pub suspect_wake: Option<Box<SuspectWake>>,
    self_wake: SelfWakeDetector,
    status: Arc<Status>,
}

impl TaskState {
    pub fn new(status: Arc<Status>) -> Self {
        Self {
            is_waiting: false,
            woken_by: None,
            yielded_at: None,
            since: 0,
            waiting_since: 0,
            keeps_age: false,
            pending: None,
            branches: Branches::default(),
            earlier: Branches::default(),
            only_branch: None,
            only_earlier: None,
            next_id: 0,
            known: KnownPoints::default(),
            recent: None,
            is_new: true,
            verdicts: Verdicts::default(),
            has_totals: false,
            suspect_wake: None,
            self_wake: SelfWakeDetector::default(),
            status,
        }
    }

    fn new_point(&self, stack: Stack) -> PointRef {
        PointRef::new(stack, &self.status, None)
    }

    /// Just after [`begin_poll`](Self::begin_poll) or [`suspend`](Self::suspend), the time of that call.
    #[inline(always)]
    pub fn since(&self) -> u64 {
        self.since
    }

    /// Records the time since the last poll, and begins a new one. Returns whether this poll needs
    /// the stable waker.
    #[inline(always)]
    pub fn begin_poll(&mut self) -> bool {
        self.status.set_uncharged_since(0);
        let (end, wake) = (now().max(self.since), self.status.take_wake());
        let (Some(wake), Some(point), true) = (wake, &self.only_branch, self.is_waiting) else {
            if self.is_new {
                (self.is_new, self.since) = (false, end);
                return false;
            }
            return self.begin_any_poll(wake, end);
        };
        if point.dropped_at() < end {
            return self.begin_any_poll(Some(wake), end);
        }
        point.record_woken_wait(self.since, wake.time.get().max(self.since).min(end), end);
        (self.is_waiting, self.since) = (false, end);
        self.only_earlier = self.only_branch.take();
        if !self.earlier.is_empty() {
            self.earlier.restart();
        }
        false
    }

    /// [`begin_poll`](Self::begin_poll), unless the wait had one branch and was ended by a wake.
    #[inline(never)]
    fn begin_any_poll(&mut self, wake: Option<Wake>, end: u64) -> bool {
        self.end_pending(wake, end);
        (self.is_waiting, self.since, self.yielded_at) = (false, end, None);
        std::mem::swap(&mut self.branches, &mut self.earlier);
        self.branches.restart();
        self.self_wake.begin_poll();
        self.self_wake.is_stable()
    }

    /// Moves `only_branch` and `only_earlier` into the lists, which all but the usual cases need.
    #[inline(always)]
    fn list_branches(&mut self) {
        // Each was the only clone of its poll, so they were the last two.
        let mut id = self.next_id;
        for (only, list) in [
            (&mut self.only_branch, &mut self.branches),
            (&mut self.only_earlier, &mut self.earlier),
        ] {
            if let Some(point) = only.take() {
                id -= 1;
                list.add_only(id, point);
            }
        }
    }

    /// Records all of the task's time up to `end`, when it is polled or dropped.
    fn end_pending(&mut self, wake: Option<Wake>, end: u64) {
        self.catch_up(wake, end);
        if self.is_waiting {
            let (cause, pending) = (self.shared_point(), self.pending.take());
            self.record_wait(&cause, (self.since, end), pending);
        } else if let Some(point) = self.woken_by.take() {
            point.record(StateLabel::Scheduled, SampleTypes::Both, (self.since, end));
        }
    }

    /// Begins a wait, after a poll has returned `Pending`. `has_stable_clones` says whether any
    /// clone of the stable waker is alive.
    #[inline(always)]
    pub fn suspend(&mut self, has_stable_clones: impl FnOnce() -> bool) {
        let is_usual = self.only_branch.as_ref().is_some_and(PointRef::is_lent)
            && !self.status.has_wake()
            && self.yielded_at.is_none()
            && self.suspect_wake.is_none()
            && self.self_wake.is_idle();
        if is_usual {
            self.is_waiting = true;
        } else if self.begin_any_wait(has_stable_clones()) {
            // `suspend` is always inlined, so that this stack ends in `Tracked`'s own frame.
            self.wait_without_waker(&Stack::capture());
        }
        self.since = now().max(self.since);
        if !self.keeps_age {
            self.waiting_since = self.since;
        }
        if self.is_waiting {
            self.keeps_age = false;
            self.status.set_uncharged_since(self.since);
        }
    }

    /// After [`suspend`](Self::suspend): the future has been in this wait since `began`, and the time from
    /// `unrecorded` on belongs to it.
    pub fn continue_wait(&mut self, began: u64, unrecorded: u64) {
        // Some futures wake themselves when they are given a new waker, and so are polled again.
        (self.waiting_since, self.keeps_age) = (began, !self.is_waiting);
        self.since = self.since.min(unrecorded);
    }

    /// [`suspend`](Self::suspend), unless the poll has simply left one waker. Returns true if there
    /// is no stack for the task's time.
    #[inline(never)]
    fn begin_any_wait(&mut self, has_stable_clones: bool) -> bool {
        self.list_branches();
        // This comes before `take_wake`, which then sees the wake of any waker that is gone.
        self.branches.begin_wait();
        let wake = self.status.take_wake();
        self.woken_by = self.yielded_at.take();
        if let Some(wake) = wake {
            let points = self.earlier.points().chain(self.branches.points());
            let causes = points.filter(|point| point.take_wake_in_poll());
            self.self_wake.woken_in_poll(causes.map(PointRef::stack));
            self.woken_by = self.woken_by.take().or_else(|| self.point_of(wake.by));
        }
        self.find_branches(has_stable_clones);
        // A task that was woken during its poll is scheduled as soon as the poll ends.
        self.is_waiting = wake.is_none() && self.woken_by.is_none();
        if self.branches.alive_count() == 0 {
            return self.woken_by.is_none();
        }
        if !self.is_waiting && self.woken_by.is_none() {
            self.woken_by = Some(self.shared_point());
        }
        false
    }

    #[inline(never)]
    fn wait_without_waker(&mut self, at: &Stack) {
        let point = self.new_point(with_leaf(at, NO_WAKER));
        self.woken_by = (!self.is_waiting).then(|| point.clone());
        self.branches.add_unnumbered(point, true);
    }

    /// Works out what the task waits for, once its poll has ended.
    fn find_branches(&mut self, has_stable_clones: bool) {
        if !has_stable_clones {
            self.self_wake.stable_clones.clear();
        }
        if self.self_wake.is_stable() || self.branches.alive_count() == 0 {
            for stack in &self.self_wake.stable_clones {
                self.branches.add_unnumbered(self.new_point(stack.clone()), true);
            }
        }
        if let Some(suspect_wake) = self.suspect_wake.take() {
            suspect_wake.resolve(self.branches.alive());
        }
        if self.branches.alive_count() == 0 {
            // A future that took the waker only in its first poll still waits with that one.
            std::mem::swap(&mut self.branches, &mut self.earlier);
            self.branches.remove_unnumbered();
            self.branches.begin_wait();
        }
    }

    /// Records the remaining time of a future that has finished or is being dropped.
    pub fn finish(&mut self) {
        self.status.set_uncharged_since(0);
        if self.is_waiting || self.woken_by.is_some() {
            let end = now().max(self.since);
            self.end_pending(self.status.take_wake(), end);
            self.is_waiting = false;
        }
        if let Some(suspect_wake) = self.suspect_wake.take() {
            suspect_wake.resolve(std::iter::empty());
        }
    }

    /// Whether some of the task's time may be in totals.
    pub fn has_totals(&self) -> bool {
        self.has_totals
    }

    /// Forgets a future after [`finish`](Self::finish), but keeps the points that have totals.
    /// Returns whether another future may have this state. It may not if a point's waker is alive,
    /// whose wake would end a wait of the wrong future.
    pub fn restart(&mut self) -> bool {
        let Self {
            is_waiting,
            woken_by,
            yielded_at,
            since: _,
            waiting_since: _,
            keeps_age,
            pending,
            branches,
            earlier,
            only_branch,
            only_earlier,
            next_id: _,
            known,
            recent,
            is_new,
            verdicts,
            has_totals: _,
            suspect_wake,
            self_wake,
            status,
        } = self;
        (*is_waiting, *is_new, *pending, *suspect_wake) = (false, true, None, None);
        (*woken_by, *yielded_at, *only_branch, *only_earlier) = (None, None, None, None);
        *keeps_age = false;
        branches.restart();
        earlier.restart();
        known.forget_misses();
        verdicts.clear();
        self_wake.restart();
        // `status` is held by the task, by this state, and by each point. The points that are not
        // counted here have lost their last `PointRef`, and so live only if they are lent.
        let mut holders = 2;
        for point in known.points().chain(recent.get_or_insert_default().points()) {
            if point.is_lent() {
                return false;
            }
            point.take_wake_in_poll();
            holders += 1;
        }
        let has_no_wakers = Arc::strong_count(status) == holders;
        // What a waker did before it let go of `status` comes before this.
        fence(Acquire);
        status.take_wake();
        status.causes.clear();
        has_no_wakers
    }

    /// Records the time so far. If its stack is not known yet, publishes it as [`PendingTime`]
    /// instead.
    pub fn flush(&mut self) {
        let end = now().max(self.since);
        self.catch_up(self.status.take_wake(), end);
        self.suspect_wake.iter_mut().for_each(|suspect_wake| suspect_wake.publish());
        let span = (std::mem::replace(&mut self.since, end), end);
        if let Some(point) = &self.woken_by {
            point.record(StateLabel::Scheduled, SampleTypes::Both, span);
        } else if self.is_waiting {
            let pending = self.pending.take();
            match self.single_point() {
                Some(point) => self.record_wait(point, span, pending),
                None => {
                    let mut pending = self.record_branches(span, pending);
                    pending.publish(|| shared_stack(self.branches.alive()));
                    self.pending = Some(pending);
                }
            }
        }
        self.known.forget_unused(end);
        self.recent.iter_mut().for_each(|recent| recent.forget_unused(end));
        self.verdicts = Verdicts::default();
    }

    /// `None` if the future has ended.
    pub fn position(&mut self) -> Option<Position> {
        self.catch_up(self.status.take_wake(), now().max(self.since));
        match &self.woken_by {
            Some(point) => Some(Position::Scheduled(point.stack().clone(), self.waiting_since)),
            None => self.is_waiting.then(|| {
                Position::Waiting(self.branches.alive().cloned().collect(), self.waiting_since)
            }),
        }
    }

    /// Applies what the wakers of a waiting task have done before `end`: their drops, and the `wake`.
    fn catch_up(&mut self, wake: Option<Wake>, end: u64) {
        self.list_branches();
        if !self.is_waiting {
            return;
        }
        let woken = wake.map(|wake| (wake.by, wake.time.get().clamp(self.since, end)));
        let (since, mut last) = (self.since, None);
        self.branches.remove_dropped(
            woken.map_or(end, |(_, time)| time),
            |point, time, is_last| {
                let span = (since, time.max(since));
                match is_last {
                    false => point.record(StateLabel::Waiting, SampleTypes::Branch, span),
                    true => last = Some((point.clone(), span)),
                }
            },
        );
        if let Some((point, span)) = last {
            // The task still waits, but nothing is left to wake it.
            self.pending.take().into_iter().for_each(|pending| pending.record_at(point.stack()));
            point.record(StateLabel::Waiting, SampleTypes::Both, span);
            self.since = span.1;
            self.branches.add_unnumbered(self.new_point(with_leaf(point.stack(), NO_WAKER)), false);
        }
        if let Some((by, time)) = woken {
            self.woken(by, time);
        }
    }

    /// If all the branches have the same stack, returns one of them.
    fn single_point(&self) -> Option<&PointRef> {
        single_stack(self.branches.alive()).and(self.branches.alive_points().next())
    }

    /// A point with the frames that all the branches share.
    fn shared_point(&self) -> PointRef {
        let shared = || self.new_point(shared_stack(self.branches.alive()));
        self.single_point().cloned().unwrap_or_else(shared)
    }

    /// Where a waker was cloned. That is not known for a clone that is older than the last two polls.
    fn point_of(&self, id: CloneId) -> Option<PointRef> {
        if id == STABLE {
            let clones = &self.self_wake.stable_clones;
            return (!clones.is_empty()).then(|| self.new_point(shared_stack(clones.iter())));
        }
        self.branches.point(id).or_else(|| self.earlier.point(id)).cloned()
    }

    /// Records a span of the wait in both sample types. In `await`, both the span and the `pending`
    /// time go to `cause`.
    fn record_wait(&self, cause: &PointRef, span: (u64, u64), pending: Option<PendingTime>) {
        pending.into_iter().for_each(|pending| pending.record_at(cause.stack()));
        let mut is_recorded = false;
        for branch in self.branches.alive_points() {
            let is_cause = !is_recorded && is_same(branch.stack(), cause.stack());
            let sample_types = if is_cause { SampleTypes::Both } else { SampleTypes::Branch };
            branch.record(StateLabel::Waiting, sample_types, span);
            is_recorded |= is_cause;
        }
        if !is_recorded {
            cause.record(StateLabel::Waiting, SampleTypes::Task, span);
        }
    }

    /// Records a span of the wait in `await_branches` alone. Returns `pending`, extended by that
    /// span.
    fn record_branches(&self, span: (u64, u64), pending: Option<PendingTime>) -> PendingTime {
        for branch in self.branches.alive_points() {
            branch.record(StateLabel::Waiting, SampleTypes::Branch, span);
        }
        let mut pending = pending.unwrap_or(PendingTime::since(span.0));
        pending.extend(span.1);
        pending
    }

    /// A known point that has the stack of `regs` and is not lent.
    ///
    /// # Safety
    /// `regs` are those of a live frame of the calling thread.
    #[inline(always)]
    pub unsafe fn known_point(&self, regs: &Registers) -> Option<PointRef> {
        // SAFETY: the caller passes the registers of a live frame.
        unsafe { self.known.find(regs, self.since) }.cloned()
    }

    /// A point that is not lent, for the `stack` that was captured because there was no
    /// [`known_point`](Self::known_point). `new_totals` is called if the point is to be kept.
    ///
    /// # Safety
    /// `regs` are those of a live frame of the calling thread.
    #[inline(never)]
    pub unsafe fn point_at(
        &mut self,
        stack: Stack,
        regs: &Registers,
        new_totals: impl Fn(&Stack) -> Option<Arc<Totals>>,
    ) -> PointRef {
        let mut new_point = || {
            (self.has_totals, self.verdicts) = (true, Verdicts::default());
            Some(PointRef::new(stack.clone(), &self.status, Some(new_totals(&stack)?)))
        };
        // SAFETY: the caller passes the registers of a live frame.
        let known = unsafe { self.known.learn((&stack, regs), self.since, &mut new_point) };
        // A later future is never in the same operation, and so never at the same stack.
        let recent = self.recent.as_mut().filter(|_| known_points::operation() == 0);
        let kept = known.or_else(|| recent?.get(&stack, self.since, new_point));
        kept.unwrap_or_else(|| self.new_point(stack))
    }

    /// Adds a branch, when a future clones the waker of the current poll.
    #[inline(always)]
    pub fn waker_cloned(&mut self, at: PointRef) {
        at.set_id(self.next_id);
        if self.only_branch.is_none() && self.branches.is_empty() {
            self.only_branch = Some(at);
        } else {
            self.add_branch(at);
        }
        self.next_id += 1;
    }

    #[inline(never)]
    fn add_branch(&mut self, at: PointRef) {
        self.list_branches();
        self.branches.add(self.next_id, at);
    }

    /// Reports a clone of the stable waker. Returns whether it must be equal to the stable waker, and
    /// so cannot be a branch of its own.
    pub fn stable_waker_cloned(&mut self, at: &Stack) -> bool {
        let needs_stable = self.self_wake.needs_stable(at);
        if needs_stable {
            self.self_wake.add_stable_clone(at);
        }
        needs_stable
    }

    /// Reports that a future has woken the poll's own waker, as one does to yield.
    pub fn yielded(&mut self, at: PointRef) {
        self.yielded_at.get_or_insert(at);
    }

    /// Ends the wait at `time`, when the clone `id` woke the task.
    fn woken(&mut self, id: CloneId, time: u64) {
        let (by, is_branch) = match self.branches.point(id) {
            Some(branch) => (branch.clone(), true),
            None => {
                // A wait with only one branch goes to that branch, whichever waker ends it.
                let by = self.single_point().cloned().or_else(|| self.point_of(id));
                let is_branch = id == STABLE && self.self_wake.is_stable();
                (by.unwrap_or_else(|| self.shared_point()), is_branch)
            }
        };
        let (branches, earlier) = (&self.branches, &self.earlier);
        let question = Question { woken_by: &by, is_branch, branches, earlier };
        let Verdict { cause, may_be_stale } = self.verdicts.get(question, &self.status);
        let (span, pending) = ((self.since, time), self.pending.take());
        if may_be_stale {
            // The time is left out of `await`, for the next poll to resolve.
            let pending = self.record_branches(span, pending);
            self.suspect_wake =
                Some(SuspectWake::new(pending, by.stack(), cause.stack(), branches));
        } else {
            self.record_wait(&cause, span, pending);
        }
        (self.is_waiting, self.woken_by, self.since) = (false, Some(by), time);
    }
}
