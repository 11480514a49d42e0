//! Tells a wake by one of the task's branches from a wake by a *stale* waker, which a future left
//! behind. A *branch* is one of the things that a task waits for at the same time.
//!
//! A future that is dropped may leave its waker registered. After `timeout(d, receiver.recv())` has
//! fired, the channel still has one, and its next message wakes the task wherever that is by then.
//! Such a wake ends no wait, so the time must not go to its stack. The next poll reveals it: the
//! task goes on waiting for the other branches, and for nothing new.
//!
//! A branch of a `join!` that finishes looks the same. So a wake is suspect only if there is also a
//! sign that the task had moved on from the future that took the waker.

use super::branches::{Branches, frames, is_same, shared_depth, shared_stack};
use super::record::PendingTime;
use crate::Stack;
use crate::expert::ProfilerScope;
use crate::unwind::Frame;

/// The most branches that are compared. The comparison takes quadratic time.
const MAX_BRANCHES: usize = 16;

/// The frames that identify a branch from one poll to the next: all but the `depth` outer frames
/// that it shares with the other branches. The shared frames vary with the executor's path to the
/// poll.
fn own_frames(branch: &Stack, depth: usize) -> &[Frame] {
    &frames(branch)[..frames(branch).len().saturating_sub(depth)]
}

/// A wait that was ended by a waker which may be stale. The next poll decides where its time goes.
pub(super) struct SuspectWake {
    pending: PendingTime,
    woken_by: Stack,
    /// Where the time goes if the waker was not stale.
    cause: Stack,
    /// The wait's other branches.
    others: Vec<Stack>,
    /// How many outer frames all the branches share.
    depth: usize,
}

impl SuspectWake {
    /// Whether the waker that was cloned at `woken_by` may be stale. That is so if it is from
    /// before the last poll. It is also so if the previous wait had the same branch, and the
    /// current wait has a new one beside it. `now` and `before` are the branches of those two
    /// waits, the current one first.
    pub fn may_be_stale(
        woken_by: &Stack,
        is_from_last_poll: bool,
        now: &Branches,
        before: &Branches,
    ) -> bool {
        if !is_from_last_poll {
            return true;
        }
        if now.alive_count() > MAX_BRANCHES || before.awaited().next().is_none() {
            return false;
        }
        // The common case is a loop that waits for the same things again, which needs no further
        // test.
        if now.alive().all(|branch| before.awaited().any(|old| is_same(old, branch))) {
            return false;
        }
        let depth = shared_depth(now.alive());
        let is_old = |branch: &Stack| {
            before.awaited().any(|old| frames(old).starts_with(own_frames(branch, depth)))
        };
        is_old(woken_by) && !now.alive().all(is_old)
    }

    pub fn new(
        pending: PendingTime,
        woken_by: &Stack,
        cause: &Stack,
        branches: &Branches,
    ) -> Box<Self> {
        let _profiler = ProfilerScope::enter();
        let others = branches.alive().filter(|&other| other != woken_by).cloned().collect();
        let depth = shared_depth(branches.alive());
        Box::new(Self { pending, woken_by: woken_by.clone(), cause: cause.clone(), others, depth })
    }

    /// Lets profiles and traces show the time, at the frames that all the branches share.
    pub fn publish(&mut self) {
        self.pending.publish(|| shared_stack(self.others.iter().chain([&self.woken_by])));
    }

    /// Records the wait. `next` is the branches that the task waits for after the next poll.
    pub fn resolve<'a>(self, next: impl Iterator<Item = &'a Stack> + Clone) {
        let continues =
            |other: &Stack, next: &Stack| frames(next).starts_with(own_frames(other, self.depth));
        let is_known = |next: &Stack| self.others.iter().any(|other| continues(other, next));
        let remaining =
            self.others.iter().filter(|other| next.clone().any(|next| continues(other, next)));
        let stack = if self.others.len() > MAX_BRANCHES {
            shared_stack(self.others.iter().chain([&self.woken_by]))
        } else if next.clone().all(is_known) && remaining.clone().next().is_some() {
            shared_stack(remaining)
        } else {
            self.cause.clone()
        };
        self.pending.record_at(&stack);
    }
}
