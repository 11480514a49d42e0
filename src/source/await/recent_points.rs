//! The points at which the earlier futures of a reused task have waited.
//!
//! A short-lived future waits too seldom to pay for a fingerprint (see `known_points`), so it captures
//! its stack. But if the capture equals one of these, the wait needs no new point and no records.

use super::branches::is_same;
use super::point::PointRef;
use crate::Stack;
use crate::expert::ProfilerScope;
use crate::hash::mix;
use crate::record::StackInternals;

/// The most points of one task. Stacks may never repeat, as with a label for each request.
const MAX_POINTS: usize = 8;

/// A point that has not been used for this many nanoseconds may be forgotten.
const KEEP_FOR: u64 = 100_000_000;

struct RecentPoint {
    /// A hash of the stack, with its thread and labels.
    hash: u64,
    used_at: u64,
    point: PointRef,
}

#[derive(Default)]
pub(super) struct RecentPoints(Vec<RecentPoint>);

impl RecentPoints {
    /// A point that has this stack and is not lent. If there is none, but there is room for one, it
    /// comes from `new_point`. `now` is a recent time.
    #[inline]
    pub fn get(
        &mut self,
        stack: &Stack,
        now: u64,
        new_point: impl FnOnce() -> Option<PointRef>,
    ) -> Option<PointRef> {
        let site = stack.site()?;
        let hash = mix(site.stack_hash().0, site.context_hash());
        for recent in self.0.iter_mut().filter(|recent| recent.hash == hash) {
            if !recent.point.is_lent() && is_same(recent.point.stack(), stack) {
                recent.used_at = now;
                return Some(recent.point.clone());
            }
        }
        if self.0.len() == MAX_POINTS {
            self.forget_unused(now);
        }
        if self.0.len() == MAX_POINTS {
            return None;
        }
        let _profiler = ProfilerScope::enter();
        let point = new_point()?;
        self.0.push(RecentPoint { hash, used_at: now, point: point.clone() });
        Some(point)
    }

    pub fn points(&self) -> impl Iterator<Item = &PointRef> {
        self.0.iter().map(|recent| &recent.point)
    }

    pub fn forget_unused(&mut self, now: u64) {
        self.0.retain(|recent| now < recent.used_at + KEEP_FOR);
        if self.0.is_empty() {
            self.0 = Vec::new();
        }
    }
}
