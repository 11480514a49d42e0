//! Records the end of a wait so that a timeout's time can go to the future that timed out.
//!
//! Only names tell a timeout's timer from any other branch, and there are none while recording. So
//! the stack carries the frames of the other candidates too, and `symbols::deadlines` chooses.

use super::branches::{Branches, frames, shared_depth};
use crate::Stack;
use crate::buffer::{MAX_DEPTH, Site};
use crate::expert::ProfilerScope;
use crate::record::StackInternals;
use crate::symbols::{deadlines, forks};
use crate::unwind::{Frame, encoding};

/// The stack of `woken_by`, which is one of `branches`, with the frames of those that it may be the
/// deadline of. `None` if there are none.
pub(super) fn with_candidates(woken_by: &Stack, branches: &Branches) -> Option<Stack> {
    // A timeout polls its future and then its timer. An earlier branch with the frames of `woken_by`
    // is the timer of another timeout, as in `join_all`, and what is before it belongs to that one.
    let before = branches.polled_before(woken_by);
    let before = before.take_while(|other| frames(other) != frames(woken_by));
    // The future parts from its timer in the timeout's frame, and no other branch does so later.
    let depth_with = |other| shared_depth([woken_by, other].into_iter());
    let depth = before.clone().map(depth_with).max()?;

    let _profiler = ProfilerScope::enter();
    let mut parts: Vec<&[Frame]> = Vec::new();
    for other in before.filter(|&other| depth_with(other) == depth) {
        let own = &frames(other)[..frames(other).len() - depth];
        if !own.is_empty() && !parts.contains(&own) {
            parts.push(own);
        }
        if parts.len() > forks::MOST {
            return None;
        }
    }
    parts.reverse();

    let site = woken_by.site()?;
    let (own, shared) = site.frames().split_at(site.frames().len() - depth);
    // Stacks that were cut short have lost the frames by which they could be lined up.
    if parts.is_empty() || own.is_empty() || matches!(shared, [] | [Frame::TRUNCATED]) {
        return None;
    }
    parts.push(own);
    let leaf = deadlines::leaf_name(parts.iter().map(|part| part.len()));
    parts.push(shared);
    if parts.iter().map(|part| part.len()).sum::<usize>() > MAX_DEPTH {
        return None;
    }
    let leaf = encoding::named_frame(&leaf);
    let mut words = vec![&leaf[..], encoding::split(site.words()).0];
    words.extend(parts.into_iter().map(Frame::as_bits));
    Site::new(site.thread(), &words, site.labels()).map(|site| Stack::from_site(Some(site)))
}
