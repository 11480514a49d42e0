//! Decides which threads share their tracks.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use foldhash::HashMap;

use super::entries::{Entry, Task};

/// The time from a thread's first sample to its last. If threads are reused, it covers several
/// threads of one name that ran one after another.
#[derive(Clone, Copy)]
pub(super) struct Lifetime<'a> {
    pub process: Task<'a>,
    pub thread: Task<'a>,
    pub start: u64,
    pub end: u64,
}

impl Lifetime<'_> {
    pub fn is_main(&self) -> bool {
        self.thread.id == self.process.id
    }
}

/// Returns the lifetimes in the order of their starts, and for each entry the index of its
/// lifetime.
pub(super) fn lifetimes<'a>(entries: &[Entry<'a>], reuse: bool) -> (Vec<Lifetime<'a>>, Vec<usize>) {
    let (mut lifetimes, mut known) = (Vec::<Lifetime<'_>>::new(), HashMap::default());
    let index_of = |&Entry { process, thread, start, end, .. }: &Entry<'a>| {
        let index = *known.entry((process, thread.id)).or_insert(lifetimes.len());
        match lifetimes.get_mut(index) {
            // The latest name wins, since a thread may record before it is named.
            Some(lifetime) => {
                *lifetime = Lifetime { thread, end: end.max(lifetime.end), ..*lifetime }
            }
            None => lifetimes.push(Lifetime { process, thread, start, end }),
        }
        index
    };
    let indexes: Vec<usize> = entries.iter().map(index_of).collect();
    if !reuse {
        return (lifetimes, indexes);
    }

    let mut merged = Vec::<Lifetime<'_>>::new();
    let mut ends_by_name = HashMap::<_, BinaryHeap<Reverse<(u64, usize)>>>::default();
    let merge = |lifetime: Lifetime<'a>| {
        // A thread that was never named inherits the main thread's name, but must not share its
        // track.
        let ends = ends_by_name
            .entry((lifetime.process, lifetime.thread.name, lifetime.is_main()))
            .or_default();
        let index = match ends.peek() {
            Some(&Reverse((end, index))) if end < lifetime.start => {
                ends.pop();
                merged[index].end = lifetime.end;
                index
            }
            _ => {
                merged.push(lifetime);
                merged.len() - 1
            }
        };
        ends.push(Reverse((lifetime.end, index)));
        index
    };
    let moved_to: Vec<usize> = lifetimes.into_iter().map(merge).collect();
    (merged, indexes.into_iter().map(|index| moved_to[index]).collect())
}
