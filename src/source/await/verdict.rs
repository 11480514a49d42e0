//! Decides where the time of a wait goes once a waker has ended it.
//!
//! With several branches, that means comparing their frames. A `select!` loop asks the same few
//! questions again and again, so a task remembers the answers that concern only its known points.

use std::sync::Arc;

use super::branches::{Branches, single_stack};
use super::point::PointRef;
use super::stale_wake::SuspectWake;
use super::status::Status;
use super::timeout::with_candidates;
use crate::expert::ProfilerScope;
use crate::hash::mix;

/// The most answers that a task remembers. `select!` polls its branches in a random order, and each
/// order of two waits in a row is a question of its own.
const MAX_VERDICTS: usize = 64;

#[derive(Clone)]
pub(super) struct Verdict {
    /// Where the time goes, unless the waker turns out to be stale.
    pub cause: PointRef,
    pub may_be_stale: bool,
}

/// The end of a wait.
#[derive(Clone, Copy)]
pub(super) struct Question<'a> {
    pub woken_by: &'a PointRef,
    /// False for a waker from before the last poll.
    pub is_branch: bool,
    pub branches: &'a Branches,
    /// The branches of the wait before.
    pub earlier: &'a Branches,
}

impl Question<'_> {
    fn answer(self, status: &Arc<Status>) -> Verdict {
        let Self { woken_by, is_branch, branches, earlier } = self;
        let has_several = single_stack(branches.alive()).is_none();
        // `woken_by` may be a timeout's timer, so its stack also carries the branches that may have
        // timed out.
        let cause = has_several.then(|| with_candidates(woken_by, branches)).flatten();
        Verdict {
            cause: cause
                .map_or_else(|| woken_by.clone(), |stack| PointRef::new(stack, status, None)),
            may_be_stale: has_several
                && SuspectWake::may_be_stale(woken_by.stack(), is_branch, branches, earlier),
        }
    }

    /// A hash of all that the answer depends on. `None` unless all its points are known ones.
    #[inline]
    fn key(self) -> Option<u64> {
        let add = |key, point: &PointRef| Some(mix(key, point.known_address()?));
        let key = add(self.is_branch.into(), self.woken_by)?;
        let key = self.branches.alive_points().try_fold(key, add)?;
        self.earlier.awaited_points().try_fold(mix(key, 0), add)
    }
}

/// Must be emptied whenever a point becomes known, since it may have the address of an older one.
#[derive(Default)]
pub(super) struct Verdicts(Vec<(u64, Verdict)>);

impl Verdicts {
    #[inline]
    pub fn clear(&mut self) {
        self.0.clear();
    }

    #[inline]
    pub fn get(&mut self, question: Question<'_>, status: &Arc<Status>) -> Verdict {
        let key = question.key();
        match key.and_then(|key| self.0.iter().find(|(known, _)| *known == key)) {
            Some((_, verdict)) => verdict.clone(),
            None => self.add(key, question.answer(status)),
        }
    }

    #[inline(never)]
    fn add(&mut self, key: Option<u64>, verdict: Verdict) -> Verdict {
        if let Some(key) = key {
            let _profiler = ProfilerScope::enter();
            if self.0.len() == MAX_VERDICTS {
                self.0.clear();
            }
            self.0.push((key, verdict.clone()));
        }
        verdict
    }
}
