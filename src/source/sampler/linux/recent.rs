//! The CPU samples that a thread has had since the last round looked at it.
//!
//! A round learns that a thread has been running only afterwards, and some of that time belongs to
//! samples that have been taken already. If the sampler was held up, that can be most of it: a long
//! `mmap` of the program's, for one, stops every thread that needs a new page.

use std::ops::Range;

use crate::Stack;

/// A round that is on time finds one or two. After a delay the longest matter most.
const KEPT: usize = 4;

/// Each sample's stack, and the stretch of wall-clock time that it stands for.
#[derive(Default)]
pub(super) struct RecentSamples([Option<(Stack, Range<u64>)>; KEPT]);

impl RecentSamples {
    /// Keeps the sample in place of the shortest, which is the oldest among equals. Any context.
    pub fn add(&mut self, stack: &Stack, stretch: Range<u64>) {
        let rank = |at: usize| self.0[at].as_ref().map(|(_, it)| (it.end - it.start, it.end));
        let mut shortest = 0;
        for at in 1..KEPT {
            if rank(at) < rank(shortest) {
                shortest = at;
            }
        }
        self.0[shortest] = Some((stack.clone(), stretch));
    }

    /// Calls `charge` with each sample's part of a span of running time, and the end of that part.
    /// Gives the rest.
    pub fn share(&self, span: &Range<u64>, mut charge: impl FnMut(&Stack, u64, u64)) -> u64 {
        let mut rest = span.end.saturating_sub(span.start);
        for (stack, stretch) in self.0.iter().flatten() {
            let (start, end) = (stretch.start.max(span.start), stretch.end.min(span.end));
            if start < end {
                charge(stack, end - start, end);
                rest -= end - start;
            }
        }
        rest
    }

    /// Forgets the samples that stand for nothing after this time.
    pub fn forget_until(&mut self, time: u64) {
        self.0.iter_mut().for_each(|slot| drop(slot.take_if(|(_, stretch)| stretch.end <= time)));
    }
}
