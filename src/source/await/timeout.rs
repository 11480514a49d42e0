//! Records the end of a wait in such a way that a timeout's time can go to the future that timed
//! out.
//!
//! When a timeout fires, its timer wakes the task, but the task was waiting for the future inside
//! the timeout. Only function names tell such a timer from any other *branch* (one of the things
//! that the task waits for), and names are not known while recording. So the recorded stack also
//! carries the frames of the branches that could be that future, and symbolization chooses among
//! them.

use super::branches::{Branches, frames, shared_depth};
use super::point::PointRef;
use crate::Stack;
use crate::buffer::MAX_DEPTH;
use crate::expert::ProfilerScope;
use crate::record::StackInternals;
use crate::symbols::{branch_points, timeouts};
use crate::unwind::{Frame, encoding};

/// Returns the stack of `woken_by` together with the frames of the branches that it could be the
/// timeout of, or `None` if there are no such branches. `woken_by` must be one of `branches`.
pub(super) fn with_candidates(woken_by: &PointRef, branches: &Branches) -> Option<Stack> {
    // A timeout polls its future first and then its timer, so only earlier branches are candidates.
    // An earlier branch with the same frames as `woken_by` is the timer of another timeout, as in
    // `join_all`, and the branches before that belong to the other timeout.
    let (before, woken_by) =
        (branches.polled_before(woken_by).map(PointRef::stack), woken_by.stack());
    let before = before.take_while(|other| frames(other) != frames(woken_by));
    // The stacks of the future and its timer diverge in the timeout's own frame. No other branch
    // shares more frames with the timer.
    let depth_with = |other| shared_depth([woken_by, other].into_iter());
    let depth = before.clone().map(depth_with).max()?;

    let _profiler = ProfilerScope::enter();
    let mut parts: Vec<&[Frame]> = Vec::new();
    for other in before.filter(|&other| depth_with(other) == depth) {
        let own = &frames(other)[..frames(other).len() - depth];
        if !own.is_empty() && !parts.contains(&own) {
            parts.push(own);
        }
        if parts.len() > branch_points::MAX_BRANCHES {
            return None;
        }
    }
    parts.reverse();

    let site = woken_by.site()?;
    let (own, shared) = site.frames().split_at(site.frames().len() - depth);
    // Truncated stacks have lost the outer frames by which they could be aligned.
    if parts.is_empty() || own.is_empty() || matches!(shared, [] | [Frame::TRUNCATED]) {
        return None;
    }
    parts.push(own);
    let leaf = timeouts::leaf_name(parts.iter().map(|part| part.len()));
    parts.push(shared);
    if parts.iter().map(|part| part.len()).sum::<usize>() > MAX_DEPTH {
        return None;
    }
    let leaf = encoding::named_frame(&leaf);
    let mut words = vec![&leaf[..], encoding::split(site.words()).0];
    words.extend(parts.into_iter().map(Frame::as_bits));
    site.derive(&words, site.labels()).map(|site| Stack::from_site(Some(site)))
}
