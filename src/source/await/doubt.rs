//! Tells a wake by a branch of the task from a wake by a waker that was left behind.
//!
//! A future that is dropped may leave its waker in place. After `timeout(d, receiver.recv())` has
//! fired, the channel still has one, and its next message wakes the task wherever that is by then.
//! Such a wake ends nothing, so the wait must not be charged to it. The next poll shows that: the task
//! goes on waiting for the other branches, and for nothing else.
//!
//! A branch of a `join!` that finishes looks the same. So a wake is doubted only if there is also a
//! sign that the task had moved on from the future that took the waker.

use super::branches::{Branches, frames, is_same, shared, shared_depth};
use super::charge::Owed;
use crate::Stack;
use crate::expert::ProfilerScope;
use crate::unwind::Frame;

/// Branches are compared in pairs, so that is not done for more than this many.
const MOST_BRANCHES: usize = 16;

/// The frames by which a branch is known from one poll to the next: those below the `depth` frames
/// that it shares with the others. The shared ones change with the executor's path to the poll.
fn own_frames(branch: &Stack, depth: usize) -> &[Frame] {
    &frames(branch)[..frames(branch).len().saturating_sub(depth)]
}

/// A wait that has ended, whose time goes where the next poll says.
pub(super) struct Doubt {
    owed: Owed,
    woken_by: Stack,
    /// Where the time goes if the wake did end the wait.
    cause: Stack,
    others: Vec<Stack>,
    depth: usize,
}

impl Doubt {
    /// Whether a wake by the waker from `woken_by` is in doubt. It is if an earlier poll cloned that
    /// waker, or if the wait before had that branch too and the task has since begun a new one.
    pub fn arises(
        woken_by: &Stack,
        is_from_last_poll: bool,
        now: &Branches,
        before: &Branches,
    ) -> bool {
        if !is_from_last_poll {
            return true;
        }
        if now.alive_count() > MOST_BRANCHES || before.awaited().next().is_none() {
            return false;
        }
        // A loop that waits for the same things again is the common case, and needs no more.
        if now.alive().all(|branch| before.awaited().any(|old| is_same(old, branch))) {
            return false;
        }
        let depth = shared_depth(now.alive());
        let is_old = |branch: &Stack| {
            before.awaited().any(|old| frames(old).starts_with(own_frames(branch, depth)))
        };
        is_old(woken_by) && !now.alive().all(is_old)
    }

    pub fn new(owed: Owed, woken_by: &Stack, cause: &Stack, branches: &Branches) -> Box<Self> {
        let _profiler = ProfilerScope::enter();
        let others = branches.alive().filter(|&other| other != woken_by).cloned().collect();
        let depth = shared_depth(branches.alive());
        Box::new(Self { owed, woken_by: woken_by.clone(), cause: cause.clone(), others, depth })
    }

    pub fn show(&mut self) {
        self.owed.show(|| shared(self.others.iter().chain([&self.woken_by])));
    }

    /// Charges the wait, given what the task waits for after the next poll.
    pub fn resolve<'a>(self, next: impl Iterator<Item = &'a Stack> + Clone) {
        let goes_on =
            |other: &Stack, next: &Stack| frames(next).starts_with(own_frames(other, self.depth));
        let is_known = |next: &Stack| self.others.iter().any(|other| goes_on(other, next));
        let remaining =
            self.others.iter().filter(|other| next.clone().any(|next| goes_on(other, next)));
        let stack = if self.others.len() > MOST_BRANCHES {
            shared(self.others.iter().chain([&self.woken_by]))
        } else if next.clone().all(is_known) && remaining.clone().next().is_some() {
            shared(remaining)
        } else {
            self.cause.clone()
        };
        self.owed.pay(&stack);
    }
}
