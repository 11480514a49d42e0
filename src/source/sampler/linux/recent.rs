//! The CPU samples that a thread has had since a round (the sampler's periodic pass) last polled
//! it. Only [`RecentSamples::add`] runs in a signal handler.
//!
//! A round learns only afterwards that a thread has been running, and some of that time belongs to
//! samples that have been taken already. If the sampler was delayed, that can be most of the time.
//! For example, a long `mmap` by the program stops every thread that needs a new page, including
//! the sampler's.

use std::ops::Range;

use crate::Stack;

/// How many samples are kept. A round that is on time finds one or two. After a delay, those that
/// cover the most time matter most.
const KEPT: usize = 4;

/// Each sample's stack, and the span of wall-clock time that it covers.
#[derive(Default)]
pub(super) struct RecentSamples([Option<(Stack, Range<u64>)>; KEPT]);

impl RecentSamples {
    /// Adds a sample in place of the one that covers the least time, or the oldest of those. That
    /// one's time goes to the shorter of its neighbours, since a thread that was not polled for long
    /// may have no later sample in the same piece of work. Any context.
    pub fn add(&mut self, stack: &Stack, covered: Range<u64>) {
        let rank = |at: usize| self.0[at].as_ref().map(|(_, it)| (it.end - it.start, it.end));
        let mut shortest = 0;
        for at in 1..KEPT {
            if rank(at) < rank(shortest) {
                shortest = at;
            }
        }
        let Some((_, gap)) = self.0[shortest].replace((stack.clone(), covered)) else { return };
        let spans = self.0.iter_mut().flatten().map(|(_, span)| span);
        let neighbours = spans.filter(|span| span.end == gap.start || span.start == gap.end);
        if let Some(span) = neighbours.min_by_key(|span| span.end - span.start) {
            *span = span.start.min(gap.start)..span.end.max(gap.end);
        }
    }

    /// The earliest moment after `time` at which a sample shows that the thread was running.
    pub fn first_after(&self, time: u64) -> Option<u64> {
        self.0.iter().flatten().map(|(_, covered)| covered.end).filter(|&end| end > time).min()
    }

    /// Divides a `span` of running time among the samples. Calls `record` with each one's stack,
    /// the length of its part and the end of that part. Returns the time that no sample covers.
    pub fn distribute(&self, span: &Range<u64>, mut record: impl FnMut(&Stack, u64, u64)) -> u64 {
        let mut rest = span.end.saturating_sub(span.start);
        for (stack, covered) in self.0.iter().flatten() {
            let (start, end) = (covered.start.max(span.start), covered.end.min(span.end));
            if start < end {
                record(stack, end - start, end);
                rest -= end - start;
            }
        }
        rest
    }

    /// Forgets the samples that cover nothing after `time`.
    pub fn forget_until(&mut self, time: u64) {
        self.0.iter_mut().for_each(|slot| drop(slot.take_if(|(_, covered)| covered.end <= time)));
    }
}
