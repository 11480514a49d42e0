//! Cuts a stack to a recorder's `max_depth`.

use crate::buffer::CollectedSample;
use crate::symbols::{sleeps, timeouts};
use crate::unwind::Frame;
use crate::unwind::encoding::{self, DecodedFrame};

/// Calls `add` with the sample, of whose stack only the `depth` addresses nearest the leaf are kept.
#[inline]
pub(super) fn cut_to_depth(
    sample: &CollectedSample<'_>,
    mut depth: usize,
    add: impl FnOnce(&CollectedSample<'_>),
) {
    if sample.frames.len() <= depth {
        return add(sample);
    }
    // The leaf may say that the stack has frames which symbolization will drop: those of a task's
    // other branches, or a sleeper's.
    if let Some(DecodedFrame::Name(leaf)) = encoding::decode(sample.frames).next() {
        depth = timeouts::frames_to_keep(leaf, depth);
        depth += if leaf == sleeps::UNCONFIRMED { sleeps::FRAMES } else { 0 };
    }
    match encoding::cut(sample.frames, depth) {
        Some(kept) => add(&CollectedSample {
            frames: &[kept, &[Frame::TRUNCATED.to_bits()]].concat(),
            ..*sample
        }),
        None => add(sample),
    }
}
