//! Cuts a stack to a recorder's `max_depth`.

use crate::buffer::Sample;
use crate::labels::encoding::Decoded;
use crate::symbols::deadlines;
use crate::unwind::Frame;

/// Calls `add` with the sample, of whose stack only the `depth` frames nearest the leaf are kept.
#[inline]
pub(super) fn cut_to_depth(sample: &Sample<'_>, mut depth: usize, add: impl FnOnce(&Sample<'_>)) {
    if sample.frames.len() > depth && sample.kind.name() == "await" {
        // The stack may hold several branches, of which only one will stay.
        let leaf = Decoded::new(sample.labels).frames.pop();
        depth = leaf.map_or(depth, |leaf| deadlines::frames_to_keep(&leaf, depth));
    }
    if sample.frames.len() > depth {
        let frames = &[&sample.frames[..depth], &[Frame::TRUNCATED]].concat();
        add(&Sample { frames, ..*sample });
    } else {
        add(sample);
    }
}
